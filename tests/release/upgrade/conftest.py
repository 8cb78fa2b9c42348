"""Installs the first release beside today's code. It needs a package index, and git's history."""

import shutil
import subprocess
import sys
from importlib.metadata import version

import pytest

from tests.release.upgrade.releases import FIRST_RELEASE, Release
from tests.support import REPO

UV = [sys.executable, "-m", "uv", "--quiet"]


@pytest.fixture(scope="session")
def old(tmp_path_factory):
    folder = tmp_path_factory.mktemp("first-release")
    source, environment = folder / "source", folder / "env"
    source.mkdir()
    archive = subprocess.check_output(["git", "archive", FIRST_RELEASE], cwd=REPO)
    subprocess.run(["tar", "--extract"], input=archive, cwd=source, check=True)
    subprocess.run([*UV, "venv", "--python", sys.executable, environment], check=True)
    release = Release(str(environment / "bin/python"), source, is_installed=True)
    typer = f"typer=={version('typer')}"  # so that both describe their flags in the same words
    subprocess.run([*UV, "pip", "install", "--python", release.python, source, typer], check=True)
    found = release.script("-c", "import autotune; print(autotune.__file__)", cwd=folder)
    assert found.startswith(str(environment))
    yield release
    shutil.rmtree(environment)  # it is over 2 GB


@pytest.fixture(scope="session")
def new():
    return Release(sys.executable, REPO, is_installed=False)
