"""What many tests need: the real command, and hosts made of plain files."""

import json
import random
import socket
import subprocess
import sys
from contextlib import contextmanager, suppress
from pathlib import Path

import yaml

from tests import warm_start

REPO = Path(__file__).parent.parent
DATA = REPO / "tests" / "data"
SNAPSHOTS = sorted(path.stem for path in (DATA / "kernel-snapshots").glob("*.json"))
AUTOTUNE = [sys.executable, "-m", "autotune"]
ONE_OR_FOUR = {"space": {"workers": [1, 4]}}  # the toy server's baseline, and its best


@contextmanager
def with_known_scores():
    """Makes every command in this block the one of tests/known_scores.py."""
    usual = AUTOTUNE[:]
    AUTOTUNE[1:] = [str(REPO / "tests" / "known_scores.py")]
    try:
        yield
    finally:
        AUTOTUNE[:] = usual


def autotune(*args, expect=0, **options):
    """Runs the real command, and checks its exit code and that it showed no traceback."""
    command = [*AUTOTUNE, *map(str, args)]
    if options.keys() <= {"env", "cwd"}:
        done = warm_start.run(command, **options)
    else:
        done = subprocess.run(command, capture_output=True, text=True, **options)
    assert "Traceback" not in done.stderr, done.stderr
    codes = expect if isinstance(expect, tuple) else (expect,)
    assert done.returncode in codes, f"exit {done.returncode}\n{done.stdout}\n{done.stderr}"
    return done


def autotune_json(*args, **options):
    return json.loads(autotune(*args, "--json", **options).stdout)


def first_of_free_ports(count):
    """Finds free ports in a row, below those that the kernel gives to clients' connections."""
    while True:
        first = random.SystemRandom().randrange(20_000, 30_000)
        with suppress(OSError):
            for port in range(first, first + count):
                socket.create_server(("127.0.0.1", port)).close()
            return first


def make_host_root(root, snapshot):
    """A file that the real kernel refused to show is left empty."""
    files = json.loads((DATA / "kernel-snapshots" / f"{snapshot}.json").read_text())
    for name, entry in files.items():
        path = root / name.lstrip("/")
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(entry["content"] or "")
    return root


def toy_study(folder, *flags, duration="200ms", **keys):
    """Writes a study file for tests/toy_server.py with its extra `flags`; `keys` replace ours."""
    (folder / "bodies.jsonl").write_text("".join(f'{{"x": {x}}}\n' for x in range(1, 5)))
    command = [sys.executable, "-S", REPO / "tests" / "toy_server.py", "--port", "{port}"]
    command += ["--workers", "{workers}", *flags]
    study = {
        "server": {"kind": "command", "command": list(map(str, command)), "protocol": "http"},
        "tune": ["server"],
        "space": {"workers": [1, 2, 4]},
        "baseline": {"workers": 1},
        "load": {
            "concurrency": 4,
            "input_data": "bodies.jsonl",
            "warmup": "0s",
            "duration": duration,
        },
        "trials": 3,
    }
    path = folder / "study.yaml"
    path.write_text(yaml.safe_dump(study | keys, sort_keys=False))
    return path
