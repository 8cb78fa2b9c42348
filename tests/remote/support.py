"""Studies of tests/remote/server.py whose load comes from the client host."""

import json
import sys
from pathlib import Path

import yaml

from tests.host.trees import wait_until
from tests.remote.machines import NAME

LOAD = {"concurrency": 4, "input_data": "bodies.jsonl", "warmup": "0s", "duration": "200ms"}


def remote_study(*flags, address=("--host", "127.0.0.1"), server=None, **keys):
    """Writes the study file, and gives the words that run it. `keys` replace ours."""
    Path("bodies.jsonl").write_text('{"x": 1}\n{"x": 2}\n')
    command = [sys.executable, "-S", Path(__file__).with_name("server.py"), *address]
    command += ["--port", "{port}", "--workers", "{workers}", *flags]
    ours = {"kind": "command", "command": list(map(str, command)), "protocol": "http"}
    study = {
        "server": ours | (server or {}),
        "client_host": NAME,
        "tune": ["server"],
        "space": {"workers": [1, 4]},
        "baseline": {"workers": 1},
        "load": LOAD,
        "trials": 1,
    }
    Path("study.yaml").write_text(yaml.safe_dump(study | keys))
    return "study", "--config", "study.yaml"


def held_midway(machines, *words, **options):
    """Starts a study, and returns once its server is holding the client's requests."""
    Path("hold").touch()
    study = machines.start(*words, **options)
    wait_until(lambda: Path("held").exists() or study.poll() is not None, 120)
    assert study.poll() is None, study.communicate()
    return study


def asked(key, **where):
    """Gives the values of a key among the server's notes that have these others."""
    notes = map(json.loads, Path("asked.jsonl").read_text().splitlines())
    return [note[key] for note in notes if where.items() <= note.items()]


def words_of(text):
    return " ".join(text.split())
