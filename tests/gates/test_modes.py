"""Gates on each way for work to reach a model, with candidates that are several times slower."""

import sys
from pathlib import Path

import pytest

from tests.functions.support import LOAD, write_module
from tests.gates.support import toy_profile, write_profile
from tests.support import REPO, autotune_json

pytestmark = [pytest.mark.studies, pytest.mark.release]


def job(name, seconds):
    Path("lines.txt").write_text("a\nb\n")
    server = {
        "kind": "command",
        "command": ["sh", "-c", f"sleep {seconds}; cat"],
        "protocol": "none",
    }
    return write_profile(name, {"replicas": 1}, server=server, load={"input_data": "lines.txt"})


def function(name, seconds):
    module = name.removesuffix(".yaml")
    write_module(
        f"import time\nload = lambda: lambda x: time.sleep({seconds / 10}) or x", name=module
    )
    server = {"kind": "python", "entry": f"{module}:load", "python": sys.executable}
    return write_profile(name, {"replicas": 1}, server=server, load=LOAD | {"duration": "300ms"})


def open_loop(name, seconds):
    load = {"request_rate": 40, "input_data": "bodies.jsonl", "warmup": "0s", "duration": "500ms"}
    return toy_profile(name, "--reply-ms", 400 * seconds, load=load)


def language_model(name, seconds):
    command = [sys.executable, str(REPO / "tests/llm_server.py"), "--port", "{port}"]
    command += ["--ttft", "0.001", "--tpot", str(seconds / 20)]
    server = {"kind": "command", "command": command, "protocol": "openai-chat"}
    load = {"concurrency": 2, "output_tokens": 8, "warmup": "0s", "duration": "600ms"}
    return write_profile(name, {"replicas": 1}, server=server, load=load)


@pytest.mark.parametrize("profile", [job, function, open_loop, language_model])
def test_a_slower_candidate_fails_for_its_speed(profile):
    old, new = profile("old.yaml", 0.05), profile("new.yaml", 0.4)
    result = autotune_json("verify", new, "--against", old, "--trust", expect=3)
    assert result["gain"]["high"] < -5 and not result["failures"]
