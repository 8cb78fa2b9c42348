"""The recipe in the manual's page on Python functions."""

import os
import re
import shlex
import subprocess
import sys
from pathlib import Path

import pytest

from tests.functions.support import BRIEFLY
from tests.support import AUTOTUNE, REPO

PAGE = (REPO / "docs/guides/python-function.md").read_text()
BUDGET = "--time-budget 10m"


@pytest.mark.parametrize(
    "budget",
    [
        pytest.param(BRIEFLY, id="with a study of one trial", marks=pytest.mark.engines),
        pytest.param(BUDGET, id="in full", marks=[pytest.mark.release, pytest.mark.timeout(900)]),
    ],
)
def test_the_recipe_runs_as_written(budget, monkeypatch):
    for text, name in re.findall(r"```\w+\n(# (\S+)\n.*?)```", PAGE, re.S):
        Path(name).write_text(text)
    commands = re.findall(r"```sh\n(.*?)```", PAGE, re.S)[0]
    assert BUDGET in commands
    script = f'autotune() {{ {shlex.join(AUTOTUNE)} "$@"; }}\n{commands.replace(BUDGET, budget)}'
    monkeypatch.setenv("PATH", f"{Path(sys.executable).parent}:{os.environ['PATH']}")
    done = subprocess.run(
        ["sh", "-ec", f"{script}python3 serve.py"], capture_output=True, text=True
    )
    assert done.returncode == 0, done.stdout + done.stderr
    assert re.search(r"^Worker 0 on CPUs .*: array", done.stdout, re.M)
    assert re.search(r"(\[\[[\d. ]+\]\]\n){3}\Z", done.stdout)
