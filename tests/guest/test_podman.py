"""The real Podman on a real kernel, under emulation. inside_podman.py acts, and these judge."""

import compileall
import json
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import yaml

from tests.support import REPO

BOOT_LIMIT_S = 1200
pytestmark = [
    pytest.mark.release,
    pytest.mark.xdist_group("podman"),  # or each worker would boot again
    pytest.mark.timeout(BOOT_LIMIT_S + 300),
    pytest.mark.skipif(
        not (shutil.which("podman") and Path("/usr/lib/cni/bridge").exists()),
        reason="needs podman, crun and containernetworking-plugins",
    ),
]


@pytest.fixture(scope="module")
def seen(tmp_path_factory):
    compileall.compile_dir(REPO / "autotune", quiet=1)  # far quicker here than in the guest
    out = tmp_path_factory.mktemp("out")
    guest = ["bash", REPO / "tests/guest/guest.sh", "-k", "6.12", "-t", str(BOOT_LIMIT_S)]
    job = [sys.executable, "-m", "tests.guest.inside_podman"]
    subprocess.run([*guest, "-o", out, "--", *job], cwd=REPO, check=True)
    return json.loads((out / "seen.json").read_text()) | {"out": out}


def test_a_study_runs_in_the_container_that_was_described(seen):
    metrics, stub = seen["study"]["metrics"], seen["study"]["stub"]
    assert metrics["requests"] > 0 == metrics["errors"]
    assert metrics["server"]["cpu_s"] > 0 < metrics["server"]["peak_memory_bytes"]
    assert (stub["cpus"], stub["nodes"]) == ([2, 3], "1")
    assert (stub["shm"], stub["open files"]) == (32 * 2**20, [500, 600])
    assert stub["read-only"] == ['/a, "b"']
    assert stub["env"]["API_KEY"] == "hush" and "http_proxy" not in stub["env"]


def test_the_exported_script_starts_the_same_container(seen):
    shipped = seen["shipped"]
    server = yaml.safe_load((seen["out"] / "p.yaml").read_text())["server"]
    assert (shipped["reply"], shipped["digest"]) == ("{}", server["image"])
    for key in ("entrypoint", "shm_size", "cpus", "cap_add"):
        assert shipped["spec"][key] == server["container"][key]
    assert shipped["spec"]["ulimits"]["nofile"] == "500:600"
    assert shipped["env"]["API_KEY"] == "hush"


def test_a_socket_reaches_a_container_without_a_network(seen):
    assert seen["socket"]["inputs"] > 0


def test_each_failure_is_named(seen):
    failures = seen["failures"]
    assert "ran out of memory" in failures["memory"]
    assert "where others could reach it" in failures["exposed"]
    assert "its container's loopback" in failures["loopback"]
    assert "podman could not start the server" in failures["program"]
    assert "podman has no image absent" in failures["image"]


def test_no_container_is_left_even_after_kill_9(seen):
    assert seen["killed"]["during"] == 1
    for job in ("study", "shipped", "socket", "failures", "killed"):
        assert seen[job]["left"] == []
