"""A gate between two versions of a model on real Triton."""

from pathlib import Path

import pytest

from tests import triton_wheel
from tests.gates.support import differences, write_profile
from tests.servers.triton_models import ECHO, PYTHON, model
from tests.support import autotune_json

pytestmark = [pytest.mark.engines, pytest.mark.release, pytest.mark.timeout(600)]


def sleeping(seconds, answer):
    code = ECHO.replace("x.as_numpy()", f"time.sleep({seconds}) or {answer}")
    return f"import time\n{code}"


def test_a_slower_version_with_other_answers_fails_for_its_speed(demo_cache):
    triton_wheel.need()
    folder = Path("models/m").absolute()
    model(folder, PYTHON, "model.py", sleeping(0.01, "x.as_numpy()"))
    model(folder, PYTHON, "model.py", sleeping(0.04, "-x.as_numpy()"), version=2)
    server = {"kind": "triton", "model": str(folder), "embedded": True}
    load = {"concurrency": 2, "shape": {"x": [4]}, "warmup": "0.2s", "duration": "0.5s"}
    profile = write_profile("p.yaml", {"replicas": 1}, server=server, load=load)
    result = autotune_json("verify", profile, "--against-version", 1, "--trust", expect=3)
    assert differences(result)["server.model_version"] == ("1", "2")
    assert result["gain"]["high"] < -5 and not result["failures"]
