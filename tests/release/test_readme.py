"""The README's commands as they are written, in a fresh clone, by a user who is not root."""

import os
import re
import shutil
import signal
import subprocess
import tempfile
import time
from pathlib import Path

import pytest

from tests.host.trees import kernel_files
from tests.support import REPO, make_host_root

NOBODY = 65534
USUAL_PATH = "/usr/local/bin:/usr/bin:/bin"  # root's own may lead into its home
ACTIVATE = ". .venv/bin/activate"


@pytest.fixture
def home():
    """With a host of plain files that its user may write, so that `sudo` need raise nothing."""
    with tempfile.TemporaryDirectory() as name:
        home = Path(name)
        subprocess.run(["git", "clone", "--quiet", REPO, home / "clone"], check=True)
        make_host_root(home / "host", "debian-6.1")
        (home / "bin").mkdir()
        (home / "bin/sudo").write_text(f'#!/bin/sh\nPATH={USUAL_PATH} exec "$@"\n')
        (home / "bin/sudo").chmod(0o755)
        if os.geteuid() == 0:
            subprocess.run(["chown", "-R", f"{NOBODY}:{NOBODY}", home], check=True)
        yield home


def start(home, script):
    root = os.geteuid() == 0
    env = {k: v for k, v in os.environ.items() if not re.match("XDG_|PYTEST_|PYTHON|MAKE", k)}
    env |= {
        "HOME": str(home),
        "PATH": f"{home}/bin:{USUAL_PATH if root else os.environ['PATH']}",
        "AUTOTUNE_HOST_ROOT": str(home / "host"),
        "AUTOTUNE_STATE_DIR": str(home / "state"),
    }
    user = {"user": NOBODY, "group": NOBODY, "extra_groups": []} if root else {}
    return subprocess.Popen(
        ["bash", "-ec", script], cwd=home / "clone", env=env, start_new_session=True, **user
    )


def serve_then_stop(home, server):
    bench = ".venv/bin/autotune bench --protocol tfserving-grpc -m ranker --duration 1s"
    try:
        deadline = time.monotonic() + 120
        while start(home, bench).wait():
            assert server.poll() is None
            assert time.monotonic() < deadline
    finally:
        os.killpg(server.pid, signal.SIGTERM)
        server.wait(30)


@pytest.mark.release
@pytest.mark.timeout(2400)
def test_the_readmes_commands_run_as_written(home):
    blocks = re.findall(r"```sh\n(.*?)```", (home / "clone/README.md").read_text(), re.S)
    commands = re.findall(r"(?:.*\\\n)*.+", "".join(blocks))
    assert {"make", "sudo", "autotune"} <= {command.split()[0] for command in commands}
    before, activate = kernel_files(home / "host"), ""
    for command in commands:
        print(f"\n$ {command}", flush=True)
        if command.startswith(ACTIVATE):
            activate = f"{ACTIVATE}\n"
            # The reader's own model, for which the demo's stands in.
            built = next((home / ".cache").rglob("saved_model.pb")).parent.parent
            shutil.copytree(built, home / "clone/ranker")
            (home / "clone/ranker").chmod(0o755)
        process = start(home, activate + command)
        if command.startswith("autotune run "):
            serve_then_stop(home, process)
        else:
            assert process.wait() == 0, command
    assert kernel_files(home / "host") == before
