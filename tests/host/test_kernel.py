import shutil

import pytest

from autotune.errors import BadInput
from autotune.host.knobs.kernel_state import survey
from autotune.host.root import open_host
from tests.host.trees import COST, THP, add_governors, host_at, kernel_files, put
from tests.support import autotune, make_host_root, toy_study

SCHEDULER = {"kernel.sched_migration_cost_ns": 500000, "kernel.sched_nr_migrate": 32}
CHILD = {"kernel.sched_child_runs_first": 0}
MEMORY = {"transparent_hugepage_mode": "always", "kernel.numa_balancing": 1}
SLICE = "kernel.sched_min_granularity_ns"


def states(root):
    return {state.name: state for state in survey(host_at(root))}


@pytest.mark.parametrize(
    ("snapshot", "tunable", "slice_file"),
    [
        ("debian-5.10", SCHEDULER | CHILD | MEMORY | {SLICE: 2250000}, "sched_min_granularity_ns"),
        ("debian-6.1", SCHEDULER | CHILD | MEMORY | {SLICE: 2250000}, "min_granularity_ns"),
        ("debian-6.12", SCHEDULER | MEMORY | {SLICE: 2100000}, "base_slice_ns"),
        ("debian-6.12-lockdown-memoryless", MEMORY, None),
    ],
)
def test_each_kernel_offers_the_knobs_that_it_has(tmp_path, snapshot, tunable, slice_file):
    root = make_host_root(tmp_path / "tree", snapshot)
    before, found = kernel_files(root), states(root)
    usual = (s for s in found.values() if not s.problem and not s.row.named_only)
    assert {state.name: state.knob().default for state in usual} == tunable
    files = found[SLICE].files
    assert [path.name for path in files] == ([slice_file] if slice_file else [])
    assert all(state.problem.remedy for state in found.values() if state.problem)
    assert kernel_files(root) == before


def test_a_vendor_kernel_has_sched_cluster(tmp_path):
    root = make_host_root(tmp_path / "tree", "debian-5.10")
    assert "absent" in states(root)["kernel.sched_cluster"].problem.cause
    put(root, "proc/sys/kernel/sched_cluster", 0)
    state = states(root)["kernel.sched_cluster"]
    assert (state.value, state.problem) == (0, None)


def test_lockdown_is_the_cause_whatever_debugfs_holds(host_root):
    put(host_root, "sys/kernel/security/lockdown", "none [integrity] confidentiality")
    assert "lockdown" in states(host_root)["kernel.sched_nr_migrate"].problem.cause
    assert states(host_root)["transparent_hugepage_mode"].problem is None


def test_unmounted_debugfs_is_told_from_an_absent_knob(host_root):
    (host_root / COST).unlink()
    assert "absent" in states(host_root)["kernel.sched_migration_cost_ns"].problem.cause
    shutil.rmtree(host_root / "sys/kernel/debug/sched")
    assert "not mounted" in states(host_root)["kernel.sched_migration_cost_ns"].problem.cause


def test_a_read_only_knob_shows_its_value_and_is_not_tuned(host_root):
    (host_root / THP).chmod(0o444)
    state = states(host_root)["transparent_hugepage_mode"]
    assert state.value == "always"
    assert state.problem.cause in ("read-only, as in a container", "not root")


def test_the_dummy_of_6_6_is_not_tuned(host_root):
    put(host_root, "proc/sys/kernel/osrelease", "6.6.13-amd64")
    assert "does nothing" in states(host_root)["kernel.sched_child_runs_first"].problem.cause


def test_the_governor_searches_what_the_driver_offers(host_root):
    add_governors(host_root)
    assert states(host_root)["cpu_governor"].knob().search.values == ("performance", "powersave")
    put(host_root, "sys/devices/system/cpu/cpu2/cpufreq/scaling_governor", "performance")
    assert "differs between CPUs" in states(host_root)["cpu_governor"].problem.cause


def test_a_wrong_root_is_refused(tmp_path):
    with pytest.raises(BadInput, match="neither proc/sys nor sys"):
        open_host(tmp_path, None)
    with pytest.raises(BadInput, match="not a folder"):
        open_host(tmp_path / "absent", None)


@pytest.mark.parametrize("with_memory", ["0", "0-1"])
def test_a_study_searches_the_slice_and_on_several_nodes_the_balancing(host_root, with_memory):
    put(host_root, "sys/devices/system/node/has_memory", with_memory)
    study = toy_study(host_root.parent, tune=["host"], space={"workers": 1})
    searched, left_out = autotune("study", "--config", study, "--dry-run").stdout.split(
        "Not searched", 1
    )
    assert SLICE in searched
    assert "autogroup" in left_out
    assert ("numa_balancing" in searched) == (with_memory == "0-1")
    assert ("numa_balancing" in left_out) == (with_memory == "0")


def test_the_slice_may_be_named_as_since_6_6(tmp_path):
    study = toy_study(tmp_path, space={"kernel.sched_base_slice_ns": [1e6, 3e6], "workers": 1})
    said = " ".join(autotune("study", "--config", study, "--dry-run").stdout.split())
    assert f"{SLICE} 2250000 1000000, 3000000" in said
