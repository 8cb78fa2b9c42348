"""The FastAPI recipe, as it is written."""

import os
import re
import subprocess
from pathlib import Path

import pytest

from tests.service.support import BIN
from tests.support import REPO, autotune_json


@pytest.mark.release
@pytest.mark.timeout(900)
def test_the_recipe_finds_three_workers():
    blocks = dict(
        re.findall(r"```(\w+)\n(.*?)```", (REPO / "docs/guides/fastapi.md").read_text(), re.S)
    )
    Path("main.py").write_text(blocks["python"])
    Path("study.yaml").write_text(blocks["yaml"])
    env = os.environ | {"PATH": f"{BIN}:{os.environ['PATH']}"}
    subprocess.run(["bash", "-ec", blocks["sh"]], env=env, check=True)

    verdict = autotune_json("report")
    assert (verdict["verdict"], verdict["changes"]) == ("gain", {"workers": 3})
    script = Path("tuned/start.sh").read_text()
    assert re.search(r"--workers\W+3", script) and "try-it-with-this-key" not in script
