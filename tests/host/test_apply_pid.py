"""`apply --pid`, with `status` and `revert`."""

import os
import shutil
import subprocess
import tempfile
from pathlib import Path

import pytest
import yaml

from autotune import api
from autotune.deploy import apply_to_process, persist
from autotune.deploy.apply import read_status
from autotune.errors import BadInput, DoesNotFit, RunFailed
from autotune.host.machine.attached import attach_to
from autotune.host.owner import owning
from autotune.host.undo import claims
from autotune.host.undo.lock import InUse
from tests.host.test_not_root import AS_NOBODY, NOBODY
from tests.host.threads import OURS, has_ours, settings_of, threaded_server, with_slices
from tests.host.trees import BOOT_ID, NR_MIGRATE, host_at, kernel_files, put, value
from tests.support import AUTOTUNE, autotune, autotune_json, make_host_root

MIGRATE = {"kernel.sched_nr_migrate": 8}


def profile(settings, path="p.yaml"):
    Path(path).write_text(yaml.safe_dump({"format": 1, "settings": settings}))
    return path


@pytest.fixture
def server():
    with threaded_server() as server:
        yield server


@pytest.fixture
def apply(host_root):
    def apply(settings, pid, **flags):
        host = host_at(host_root)
        where = {"host_root": host.root, "state_dir": host.state_dir}
        return api.apply_profile(profile(settings), pid=pid, **where, **flags)

    return apply


@pytest.fixture
def revert(host_root):
    return lambda: api.revert_profile(host_root=host_root, state_dir=host_at(host_root).state_dir)


@pytest.mark.studies
def test_apply_status_and_revert_as_typed(server, host_root):
    before = kernel_files(host_root)
    profile(OURS | MIGRATE | {"max_batch_size": 64})
    said = autotune("apply", "p.yaml", "--dry-run").stdout
    assert f"Add --pid PID to set {' and '.join(OURS)} on a server that is running." in said
    assert autotune_json("apply", "p.yaml", "--pid", server.pid, "--dry-run")["changed"] is True
    assert (kernel_files(host_root), server.changed()) == (before, {})

    said = autotune("apply", "p.yaml", "--pid", server.pid).stdout
    assert f"sched_policy of process {server.pid} other batch" in " ".join(said.split())
    assert "only when a server starts, and are not set: max_batch_size=64." in said
    assert value(host_root, NR_MIGRATE) == "8"
    assert all(has_ours(server.make(what)) for what in ("thread", "child"))
    said = " ".join(autotune("status").stdout.split())
    assert f"Process {server.pid} (plain)" in said
    assert "sched_policy other batch batch ok" in said

    assert autotune_json("revert")["changes"]["sched_policy"] == "other"
    assert (kernel_files(host_root), server.changed()) == (before, {})
    assert server.is_unharmed()
    assert autotune_json("status")["applied"] is False


@with_slices
def test_applying_again_keeps_the_first_originals(server, apply, revert, host_root):
    apply(OURS, server.pid)
    assert apply(OURS, server.pid)["changed"] is False
    server.make("thread", by="sliced")
    apply({"sched_policy": "other", "sched_slice_ns": 300_000}, server.pid)
    assert settings_of(server.make("thread", by="batch")) == (os.SCHED_OTHER, 0, 0, 300_000)
    (found,) = read_status(host_at(host_root)).processes
    assert [(k.original, k.now) for k in found.knobs] == [("other", "other"), (0, 300_000)]
    revert()
    assert server.changed() == {}


@with_slices
def test_a_server_and_its_child_are_reverted_together(server, apply, revert):
    child = server.make("child")
    apply({"sched_slice_ns": 300_000}, child)
    apply(OURS, server.pid)
    revert()
    assert server.changed() == {}


@pytest.mark.alone  # since another test's undo would take the orphaned child for its own
def test_a_restart_is_drift_until_the_successor_has_the_profile(server, apply, revert, host_root):
    child = server.make("child")
    apply(OURS, server.pid)
    server.process.kill()
    server.process.wait()
    assert "which has ended" in autotune("status", expect=3).stdout
    with threaded_server() as successor:
        apply(OURS, successor.pid)
        status = read_status(host_at(host_root))
        assert ([each.pid for each in status.processes], status.drifted) == ([successor.pid], [])
        assert has_ours(child)
        revert()
        assert server.changed() == successor.changed() == {}


def test_a_change_from_outside_is_drift(server, apply, host_root):
    child = server.make("child")
    apply({"sched_policy": "batch"}, child)
    os.sched_setscheduler(child, os.SCHED_OTHER, os.sched_param(0))
    assert read_status(host_at(host_root)).drifted == ["sched_policy"]


def test_a_reboot_voids_the_record(server, apply, host_root):
    apply(OURS, server.pid)
    put(host_root, BOOT_ID, "second boot")
    assert read_status(host_at(host_root)).processes == []


def test_the_host_and_the_server_are_set_both_or_neither(server, apply, host_root):
    before = kernel_files(host_root)
    put(host_root, "etc/systemd/system", f"a file, so that {persist.UNIT} cannot be written")
    with pytest.raises(RunFailed):
        apply(OURS | MIGRATE, server.pid, persist=True)
    assert (kernel_files(host_root), server.changed()) == (before, {})
    assert read_status(host_at(host_root)).processes == []


def test_a_kernel_without_slices_is_a_misfit(server, apply, monkeypatch):
    monkeypatch.setattr(apply_to_process, "takes_slices", lambda: False)
    settings = {"sched_policy": "batch", "sched_slice_ns": 300_000}
    with pytest.raises(DoesNotFit, match=r"sched_slice_ns cannot be set \(it needs Linux 6.12"):
        apply(settings, server.pid)
    assert server.changed() == {}
    assert apply(settings, server.pid, force=True)["changes"] == {"sched_policy": "batch"}


def test_a_server_under_study_is_neither_set_nor_reverted(
    server, apply, revert, host_root, monkeypatch
):
    monkeypatch.setattr(claims, "WAIT_S", 0)
    apply(OURS, server.pid)
    with owning(host_at(host_root), "study one", writes_knobs=False) as owner:
        owner.claim(attach_to(server.pid))
        for command in (revert, lambda: apply({"sched_policy": "other"}, server.pid)):
            with pytest.raises(InUse):
                command()
    assert has_ours(server.pid)


def test_what_is_no_server_is_refused(server, apply):
    refusals = {
        0: "There is no process 0",
        -1: "There is no process -1",
        2**40: "There is no process",
        server.make("thread"): f"is a thread of process {server.pid}",
        os.getpid(): "is autotune itself",
    }
    for pid, words in refusals.items():
        with pytest.raises(BadInput, match=words):
            apply(OURS, pid)
    assert server.changed() == {}


@pytest.mark.studies
def test_a_user_needs_no_root_for_their_own_server_alone(server):
    if not shutil.which("setpriv") or subprocess.run([*AS_NOBODY, "true"]).returncode:
        pytest.skip("needs root, to become another user")
    with tempfile.TemporaryDirectory() as name, threaded_server(prefix=AS_NOBODY) as own:
        os.chown(name, NOBODY, NOBODY)
        root = make_host_root(Path(name, "host"), "debian-6.1")

        def as_user(*args, expect=0):
            argv = [*AS_NOBODY, *AUTOTUNE, *map(str, args), "--host-root", root]
            argv += ["--state-dir", Path(name, "state")]
            done = subprocess.run(argv, capture_output=True, text=True)
            assert done.returncode == expect, done.stderr
            return " ".join((done.stdout + done.stderr).split())

        with_host = profile(OURS | MIGRATE, f"{name}/host.yaml")
        held = profile(OURS | {"kernel.sched_nr_migrate": 32}, f"{name}/held.yaml")
        assert "may not be changed" in as_user("apply", held, "--pid", server.pid, expect=2)
        assert "sudo" in as_user("apply", with_host, "--pid", own.pid, expect=1)
        assert server.changed() == own.changed() == {}
        as_user("apply", held, "--pid", own.pid)
        assert has_ours(own.make("thread", by="nice"))
        assert "sched_policy other batch batch ok" in as_user("status")
        assert "Reverted" in as_user("revert")
        assert own.changed() == {}
        assert "nothing to revert" in as_user("revert")
