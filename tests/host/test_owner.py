import os
import resource

import pytest

from autotune.errors import BadInput, Infeasible, RunFailed, Voided
from autotune.host.owner import owning
from autotune.host.root import open_host
from tests.host.trees import (
    COST,
    MIN_FREE,
    NR_MIGRATE,
    THP,
    add_governors,
    as_root,
    host_at,
    kernel_files,
    put,
    value,
)

TRIAL = {"transparent_hugepage_mode": "never", "kernel.sched_nr_migrate": 8, "workers": 3}


@pytest.fixture
def owner(host_root):
    put(host_root, MIN_FREE, 9000)
    add_governors(host_root)
    with owning(host_at(host_root), "study one", writes_knobs=True) as owner:
        yield owner


def test_a_trial_leaves_the_same_bytes_even_when_it_fails(owner, host_root):
    before = kernel_files(host_root)
    preference = "sys/devices/system/cpu/cpu3/cpufreq/energy_performance_preference"
    with pytest.raises(ZeroDivisionError), owner.changed(TRIAL | {"cpu_governor": "performance"}):
        assert (value(host_root, THP), value(host_root, NR_MIGRATE)) == ("never", "8")
        assert (
            value(host_root, "sys/devices/system/cpu/cpu3/cpufreq/scaling_governor")
            == "performance"
        )
        put(host_root, MIN_FREE, 5500)  # as the kernel does
        put(host_root, preference, "performance")
        raise ZeroDivisionError
    assert kernel_files(host_root) == before


def test_a_knob_that_has_the_value_is_not_written(owner, host_root):
    os.utime(host_root / THP, ns=(1, 1))
    with owner.changed({"transparent_hugepage_mode": "always"}):
        pass
    assert (host_root / THP).stat().st_mtime_ns == 1


def test_minus_one_is_spelled_as_debugfs_wants_it(owner, host_root):
    with owner.changed({"kernel.sched_migration_cost_ns": -1}):
        assert value(host_root, COST) == "4294967295"


@pytest.mark.parametrize("name", [NR_MIGRATE, COST])
def test_an_outside_write_voids_that_trial_only(owner, host_root, name):
    with pytest.raises(Voided, match=r"changed kernel\S+ from \d+ to 77"), owner.changed(TRIAL):
        put(host_root, name, 77)
    # A knob of the trial goes back. One that it never named is not ours to undo.
    assert value(host_root, name) == {NR_MIGRATE: "32", COST: "77"}[name]
    with owner.changed(TRIAL):
        assert value(host_root, NR_MIGRATE) == "8"


def test_an_outside_write_between_trials_is_reported_and_kept(owner, host_root):
    put(host_root, NR_MIGRATE, 77)
    with pytest.raises(Voided, match="from 32 to 77"), owner.changed(TRIAL):
        pass
    with owner.changed(TRIAL):
        pass
    assert value(host_root, NR_MIGRATE) == "77"


def test_a_value_that_does_not_read_back_undoes_the_others(owner, host_root):
    (host_root / THP).unlink()
    (host_root / THP).symlink_to(os.devnull)
    with pytest.raises(Voided), owner.changed({}):
        pass
    with pytest.raises(Infeasible, match="refused transparent_hugepage_mode"), owner.changed(TRIAL):
        pass
    assert value(host_root, NR_MIGRATE) == "32"


def test_nothing_is_changed_when_the_journal_cannot_grow(owner, host_root):
    before, limits = kernel_files(host_root), resource.getrlimit(resource.RLIMIT_FSIZE)
    (journal,) = host_root.parent.glob("state/*/*.jsonl")
    resource.setrlimit(resource.RLIMIT_FSIZE, (journal.stat().st_size + 20, limits[1]))
    try:
        with pytest.raises(RunFailed, match="Cannot write the undo journal"), owner.changed(TRIAL):
            pass
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert kernel_files(host_root) == before


def test_a_second_comer_is_told_who_holds_the_lock(owner, host_root, tmp_path):
    elsewhere = open_host(host_root, tmp_path / "another state")
    holder = rf"study one \(pid {os.getpid()}, "
    with pytest.raises(RunFailed, match=holder), owning(elsewhere, "two", writes_knobs=True):
        pass
    with (
        owning(elsewhere, "three", writes_knobs=False) as reader,
        pytest.raises(Infeasible, match="lock"),
        reader.changed(TRIAL),
    ):
        pass


@as_root
def test_a_state_folder_that_others_can_write_is_refused(host_root, tmp_path):
    (tmp_path / "state").mkdir()
    (tmp_path / "state").chmod(0o1777)
    with pytest.raises(BadInput, match="Another user"), owning(host_at(host_root), "x", True):
        pass


def test_tuned_is_noticed(host_root):
    put(host_root, "run/tuned/tuned.pid", 812)
    put(host_root, "etc/tuned/active_profile", "throughput-performance")
    with owning(host_at(host_root), "study", writes_knobs=True) as owner:
        (problem,) = owner.problems
    assert "TuneD is running here with profile throughput-performance" in problem.cause
