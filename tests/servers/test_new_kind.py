"""The steps of docs/internals/contributing.md, followed in a copy of the package."""

import os
import shlex
import shutil
import subprocess
import sys
import urllib.request
from contextlib import suppress
from pathlib import Path

import pytest

from tests.host.trees import wait_until
from tests.load.servers import free_ports
from tests.support import AUTOTUNE, REPO, autotune, autotune_json

# The toy server is on loopback anyway, and has no --host.
MY_SERVER = '#!/bin/sh\nexec {toy} "$1" "$2" "$3" "$4"\n'


@pytest.fixture(autouse=True)
def package(package_copy, tmp_path, monkeypatch):
    copy = package_copy
    shutil.copy(REPO / "docs/examples/new_server.py", copy / "servers/kinds/example.py")

    program = tmp_path / "copy" / "my-server"
    toy = shlex.join([sys.executable, "-S", str(REPO / "tests" / "toy_server.py")])
    program.write_text(MY_SERVER.format(toy=toy))
    program.chmod(0o755)
    monkeypatch.setenv("PATH", str(program.parent), prepend=os.pathsep)
    return copy.parent


@pytest.mark.studies
def test_it_passes_the_contract(package, tmp_path):
    contract = REPO / "tests" / "servers" / "test_contract.py"
    paths = shlex.join(map(str, (package, REPO)))
    options = ["-k", "example", "-o", f"pythonpath={paths}", "-p", "no:cacheprovider"]
    command = [sys.executable, "-m", "pytest", contract, *options, "--basetemp", tmp_path / "inner"]
    env = {name: value for name, value in os.environ.items() if not name.startswith("PYTEST_")}
    done = subprocess.run(command, capture_output=True, text=True, env=env)
    assert done.returncode == 0, done.stdout + done.stderr  # it is 5 if no test was chosen


def answer_from(port):
    direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    with suppress(OSError), direct.open(f"http://127.0.0.1:{port}", b'{"x": 2}', 30) as reply:
        return reply.read()


@pytest.mark.engines
def test_every_command_takes_it():
    found = autotune_json("doctor", "--server", "example")
    assert found["servers"]["my-server"] and "workers" in [each["name"] for each in found["knobs"]]
    refused = autotune("study", "--server", "example", "--model", "m", expect=2)
    assert "model does not apply to kind example" in refused.stderr

    Path("bodies.jsonl").write_text('{"x": 1}\n')
    load = ["--input-data", "bodies.jsonl", "--warmup", "0s", "--duration", "200ms"]
    result = autotune_json("study", "--server", "example", "--tune", "server", "--trials", 2, *load)
    assert result["baseline"]["settings"]["workers"] == 1
    assert result["baseline"]["metrics"]["requests"] > 0
    autotune("report", "--html", "page.html")
    autotune("export", "-o", "p.yaml")
    autotune("export", "--format", "server", "-o", "script")
    assert f"--workers {result['best']['settings']['workers']}" in " ".join(
        Path("script/start.sh").read_text().replace("\\\n", "").split()
    )
    autotune("export", "--format", "systemd", "-o", "unit")
    autotune("export", "--format", "docker", "--image", "example/my-server:1", "-o", "compose")

    (port,) = free_ports(1)
    with subprocess.Popen([*AUTOTUNE, "run", "p.yaml", "--port", str(port)]) as server:
        try:
            wait_until(lambda: answer_from(port) or server.poll() is not None)
            assert answer_from(port) == b'{"y": 4}'
        finally:
            server.kill()
