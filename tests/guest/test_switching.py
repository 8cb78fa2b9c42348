"""A whole study that switches live knobs on real kernels, which takes minutes under emulation."""

import os
import signal
from itertools import pairwise

import pytest

from tests.guest.test_kernels import BOOT_LIMIT_S, WAYS, boot, on

pytestmark = [pytest.mark.release, pytest.mark.timeout(BOOT_LIMIT_S + 300)]


@pytest.fixture(scope="module", params=[on(series) for series in WAYS])
def kernel(request, tmp_path_factory):
    seen = boot(tmp_path_factory.mktemp("out"), ["-k", request.param], "switched")
    return seen | {"way": WAYS[request.param]}


def switches_of(name, servers):
    """The most times that one server saw a setting change during its life."""
    return max(sum(a[name] != b[name] for a, b in pairwise(seen)) for seen in servers)


def values_of(name, servers):
    return {settings[name] for seen in servers for settings in seen}


def test_a_study_switches_live_knobs_under_one_server_and_restores_them(kernel):
    seen, way = kernel["switched"], kernel["way"]
    assert seen["resumed"]["exit"] == 0, seen["resumed"]
    for name in (f"{way} cost", f"{way} migrate", f"{way} slice", "server's idle"):
        assert switches_of(name, seen["servers"]) >= 3, name
    assert values_of("server's idle", seen["servers"]) == {"0", "n/a", "20"}
    assert values_of("client's idle", seen["servers"]) == {"0"}
    assert seen["after"] == seen["before"]


def test_a_study_switches_the_process_knobs_that_the_kernel_has(kernel):
    servers, plan = kernel["switched"]["servers"], kernel["switched"]["killed"]["out"]
    assert switches_of("policy", servers) >= 3
    assert values_of("policy", servers) == {str(os.SCHED_OTHER), str(os.SCHED_BATCH)}
    has_slices = kernel["way"] == "debugfs"
    assert ("Not tuned: sched_slice_ns: this kernel ignores it" in plan) != has_slices
    if has_slices:
        assert switches_of("se.slice", servers) >= 3
        assert "300000" in values_of("se.slice", servers)  # below every slice of the host's


def test_kill_9_in_a_block_leaves_nothing(kernel):
    seen = kernel["switched"]
    assert seen["killed"]["exit"] == -signal.SIGKILL
    assert seen["at the kill"] != seen["before"]
    assert (seen["after the kill"], seen["left"]) == (seen["before"], [])
