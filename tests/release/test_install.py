"""Fresh installs, outside the checkout. They need a package index."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support import REPO

pytestmark = [pytest.mark.release, pytest.mark.timeout(1500)]

PYTHONS = ("3.10", "3.11", "3.12", "3.13", "3.14")
UV = [sys.executable, "-m", "uv"]


def run(*words, **options):
    done = subprocess.run(list(map(str, words)), capture_output=True, text=True, **options)
    assert done.returncode == 0, f"{words}\n{done.stdout[-3000:]}\n{done.stderr[-3000:]}"
    return done.stdout


@pytest.fixture(autouse=True)
def on_its_own(tmp_path, monkeypatch):
    """Nothing of the checkout's may help, and each environment is over 2 GB."""
    monkeypatch.delenv("PYTHONPATH", raising=False)
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    yield
    for name in ("env", "cache"):
        shutil.rmtree(tmp_path / name, ignore_errors=True)


@pytest.fixture(scope="module")
def wheel(tmp_path_factory):
    """Built from the source archive, so that a file which either leaves out is missed."""
    folder = tmp_path_factory.mktemp("dist")
    run(*UV, "build", "--quiet", "--out-dir", folder, REPO)
    return next(folder.glob("*.whl"))


def installed_with_pip(requirement):
    run(sys.executable, "-m", "venv", "env")
    run("env/bin/pip", "install", "--quiet", requirement)
    return Path("env/bin/autotune").absolute()


def check_the_demo(autotune):
    said = run(autotune, "study", "--server", "tfserving")
    print(said[said.rindex("\n", 0, said.index("\nEvidence")) :])
    result = json.loads(run(autotune, "report", "--json", "--html", "page.html"))
    assert result["verdict"] in ("gain", "no_gain_shown")
    assert result["server_starts"] >= 10
    assert "<svg" in Path("page.html").read_text()


def check_the_shipped_files(autotune):
    run(autotune, "export", "--format", "systemd", "-o", "units")
    assert list(Path("units").glob("*.service"))
    run(autotune, "apply", "guide", "--dry-run", "--force")
    for name in ("study", "profile"):
        assert json.loads(run(autotune, "schema", name))["properties"]["server"]


def test_the_wheel_runs_the_demo(wheel):
    autotune = installed_with_pip(wheel)
    check_the_demo(autotune)
    check_the_shipped_files(autotune)
    # No extra is installed, so this is what its users meet first.
    done = subprocess.run([autotune, "study", "--server", "onnxruntime"], capture_output=True)
    assert (done.returncode, b"pip install" in done.stderr) == (2, True)


def test_a_git_url_runs_the_demo_and_brings_the_extras():
    autotune = installed_with_pip(f"git+{REPO.as_uri()}")
    check_the_demo(autotune)
    url = REPO.as_uri().replace("://", "://localhost")
    run("env/bin/pip", "install", "--quiet", f"autotune[all] @ git+{url}")
    check_short_study(autotune, "ctranslate2")


def check_short_study(autotune, kind):
    flags = ("--trials", 2, "--warmup", "0s", "--duration", "300ms", "--json")
    result = json.loads(run(autotune, "study", "--server", kind, *flags))
    assert result["verdict"]
    assert result["baseline"]["metrics"]["requests"] > 0


@pytest.mark.parametrize(
    ("version", "resolution"), [*((each, "highest") for each in PYTHONS), ("3.10", "lowest-direct")]
)
def test_each_python_runs_a_study_and_so_do_the_oldest_dependencies(wheel, version, resolution):
    found = subprocess.run([*UV, "python", "find", "--system", version], capture_output=True)
    if found.returncode:
        pytest.skip(f"no python{version} is on PATH")
    run(*UV, "venv", "--python", os.fsdecode(found.stdout.strip()), "env")
    install = [*UV, "pip", "install", "--python", "env/bin/python", "--compile-bytecode"]
    run(*install, "--resolution", resolution, "-r", REPO / "pyproject.toml", "--extra", "all")
    run(*install, "--no-deps", wheel)
    autotune = Path("env/bin/autotune").absolute()
    for kind in ("ctranslate2", "onnxruntime", "tfserving"):
        check_short_study(autotune, kind)
    run(autotune, "report", "--html", "page.html")
    assert "Example:" in run(autotune, "study", "--help")
    check_the_shipped_files(autotune)


@pytest.mark.parametrize("version", PYTHONS)
def test_every_dependency_has_a_wheel_for_arm(version):
    target = ("--python-version", version, "--python-platform", "aarch64-manylinux_2_28")
    project = (REPO / "pyproject.toml", "--extra", "all")
    resolved = run(*UV, "pip", "compile", *project, *target, "--only-binary", ":all:")
    assert "tensorflow==" in resolved
    assert "ctranslate2==" in resolved
    assert "autotune==" not in resolved  # `all` names this project, and not one on the index
