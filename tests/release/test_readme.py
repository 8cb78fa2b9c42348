"""The README's and the tutorial's commands as written, in a fresh clone, without root."""

import os
import re
import shutil
import signal
import subprocess
import tempfile
import time
from pathlib import Path

import pytest
import yaml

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
    ours = "XDG_|PYTEST_|PYTHON|MAKE|AUTOTUNE_"
    env = {name: value for name, value in os.environ.items() if not re.match(ours, name)}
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


def serve_then_stop(home, server, profile):
    model = yaml.safe_load((home / "clone" / profile).read_text())["server"]["model_name"]
    bench = f".venv/bin/autotune bench --protocol tfserving-grpc -m {model} --duration 1s"
    try:
        deadline = time.monotonic() + 120
        while start(home, bench).wait():
            assert server.poll() is None
            assert time.monotonic() < deadline
    finally:
        os.killpg(server.pid, signal.SIGTERM)
        server.wait(30)


def commands_in(page):
    blocks = re.findall(r"```sh\n(.*?)```", page.read_text(), re.S)
    return re.findall(r"(?:.*\\\n)*.+", "".join(blocks))


def follow(home, commands):
    activate = ""
    for command in commands:
        print(f"\n$ {command}", flush=True)
        if command.startswith(ACTIVATE):
            activate = f"{ACTIVATE}\n"
        process = start(home, activate + command)
        if command.startswith("autotune run "):
            serve_then_stop(home, process, profile=command.split()[2])
        else:
            assert process.wait() == 0, command


@pytest.mark.release
@pytest.mark.alone
@pytest.mark.timeout(2400)
def test_the_tutorials_and_the_readmes_commands_run_as_written(home):
    tutorial = commands_in(home / "clone/docs/start/tutorial.md")
    demo, *readme = commands_in(home / "clone/README.md")
    assert tutorial[0] == demo.partition("#")[0].strip() == "make demo"  # so once is enough
    assert {"make", "sudo", "autotune"} <= {command.split()[0] for command in readme}
    before = kernel_files(home / "host")

    follow(home, tutorial)
    # The reader's own model, for which the demo's stands in.
    built = next((home / ".cache").rglob("saved_model.pb")).parent.parent
    shutil.copytree(built, home / "clone/ranker")
    (home / "clone/ranker").chmod(0o755)
    follow(home, readme)

    assert kernel_files(home / "host") == before
