"""The threads of a server that is not ours are changed, and come back however the tuner ends."""

import json
import os
import signal
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

import psutil
import pytest

from autotune.errors import Infeasible
from autotune.host.machine.attached import attach_to
from autotune.host.machine.host_slices import note_hosts_slices
from autotune.host.machine.scheduling import Schedule, hosts_slice_ns, set_schedule
from autotune.host.owner import owning
from autotune.host.undo import claims
from autotune.host.undo.lock import InUse
from tests.host.threads import (
    LEFT_ALONE,
    OUR_SLICE,
    OURS,
    has_ours,
    settings_of,
    threaded_server,
    usual_for,
    with_slices,
)
from tests.host.trees import alive, host_at, wait_until
from tests.support import autotune

# An undo cannot tell whose an orphan is, so that of any test beside these would reset theirs.
pytestmark = pytest.mark.alone


@pytest.fixture
def server():
    with threaded_server() as server:
        yield server


@pytest.fixture
def owner(host_root):
    with owning(host_at(host_root), "study one", writes_knobs=False) as owner:
        yield owner


@pytest.fixture
def tuner(server, host_root):
    script = Path(__file__).with_name("attached_tuner.py")
    argv = [sys.executable, script, host_root, str(server.pid), json.dumps(OURS)]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen(argv, preexec_fn=os.setpgrp, **pipes) as tuner:
        assert tuner.stdout.readline() == "changed\n"
        (tuner.guard,) = psutil.Process(tuner.pid).children()
        assert all(has_ours(server.make(what)) for what in ("thread", "child", "orphan"))
        yield tuner
        tuner.kill()


@contextmanager
def stranger(*prefix):
    with subprocess.Popen([*prefix, "sleep", "60"]) as process:
        wait_until(lambda: psutil.Process(process.pid).name() == "sleep")
        try:
            yield process.pid
        finally:
            process.kill()


def test_every_ordinary_thread_is_changed_and_gets_its_own_settings_back(server, owner):
    server.make("child")
    before = server.threads()
    with owner.threads_changed(attach_to(server.pid), OURS):
        for id, (name, settings) in server.threads().items():
            assert settings == before[id][1] if name in LEFT_ALONE else has_ours(id)
            assert settings[1:3] == before[id][1][1:3]  # its flags and its nice value
    assert server.threads() == before
    assert server.is_unharmed()


@pytest.mark.parametrize("own_session", [True, False])
def test_what_is_born_meanwhile_gets_what_it_would_have_inherited(owner, own_session):
    with threaded_server(own_session=own_session) as server:
        with owner.threads_changed(attach_to(server.pid), OURS):
            born = [server.make("thread", by=kind) for kind in ("batch", "sliced", "nice")]
            born += [server.make(what) for what in ("thread", "child", "orphan", "daemon")]
            assert all(map(has_ours, born))
        assert set(born) <= server.threads().keys()
        assert server.changed() == {}


@with_slices
@pytest.mark.parametrize("what", ["orphan", "daemon"])
def test_an_orphan_that_takes_another_policy_still_loses_our_slice(owner, what):
    with threaded_server(own_session=False) as server:
        with owner.threads_changed(attach_to(server.pid), OURS):
            born = server.make(what)
            os.sched_setscheduler(born, os.SCHED_OTHER, os.sched_param(0))
        assert settings_of(born) == usual_for("plain")


def test_threads_that_keep_handing_our_values_on_are_caught(owner):
    with threaded_server("--churn") as server:
        attached = attach_to(server.pid)
        for _ in range(5):
            with owner.threads_changed(attached, OURS):
                first = set(server.threads())
                wait_until(lambda: len(server.threads().keys() - first) > 2)  # noqa: B023
            assert server.changed() == {}


def test_what_the_server_sets_meanwhile_stays(server, owner):
    with owner.threads_changed(attach_to(server.pid), OURS):
        made = {kind: server.make(f"becoming {kind}") for kind in ("sliced", "nice", "idle")}
        os.setpriority(os.PRIO_PROCESS, server.pid, 3)
    for kind, thread in made.items():
        assert settings_of(thread)[:3] == usual_for(kind)[:3]
    assert settings_of(made["sliced"]) == usual_for("sliced")
    assert settings_of(server.pid) == (os.SCHED_OTHER, 0, 3, 0)


def test_a_child_that_outlives_the_server_is_restored(server, owner):
    child = server.make("child")
    with owner.threads_changed(attach_to(server.pid), OURS):
        server.process.kill()
        server.process.wait()
        assert has_ours(child)
    assert settings_of(child) == usual_for("plain")


def test_a_stranger_with_the_same_policy_keeps_it(server, owner):
    change = owner.threads_changed(attach_to(server.pid), {"sched_policy": "batch"})
    change.__enter__()
    with stranger("chrt", "-b", "0") as other:
        change.__exit__(None, None, None)
        assert os.sched_getscheduler(other) == os.SCHED_BATCH
    assert server.changed() == {}


@with_slices
def test_a_policy_alone_leaves_each_slice_as_it_is(server, owner):
    with owner.threads_changed(attach_to(server.pid), {"sched_policy": "batch"}):
        for name, settings in server.threads().values():
            assert settings[1:] == usual_for(name)[1:]
    assert server.changed() == {}


@with_slices
def test_the_hosts_slice_is_journalled_as_none_so_that_it_is_not_pinned(server, owner, tmp_path):
    with owner.threads_changed(attach_to(server.pid), OURS):
        (journal,) = tmp_path.glob("state/*/*.jsonl")
        step = json.loads(journal.read_text().splitlines()[-1])
    assert hosts_slice_ns() > 0
    assert {slice_ns for *_, slice_ns in step["threads"]} == {0, usual_for("sliced")[3]}


@with_slices
def test_a_slice_that_the_host_once_had_is_a_servers_own_if_all_its_threads_have_it(
    owner, host_root
):
    (host_root / "run").mkdir(exist_ok=True)
    note_hosts_slices(host_root, [str(hosts_slice_ns()), str(OUR_SLICE)])
    with stranger() as pid:
        set_schedule(pid, Schedule(os.SCHED_OTHER, OUR_SLICE))
        attached = attach_to(pid)
        assert attached.settings(host_root)["sched_slice_ns"] == OUR_SLICE
        for slice_ns in (0, 300_000):
            with owner.threads_changed(attached, {"sched_slice_ns": slice_ns}):
                assert settings_of(pid)[3] == slice_ns
            assert settings_of(pid)[3] == OUR_SLICE


@with_slices
def test_a_slice_that_the_kernel_would_clamp_changes_nothing(server, owner):
    change = owner.threads_changed(attach_to(server.pid), OURS | {"sched_slice_ns": 5})
    with pytest.raises(Infeasible, match="takes no sched_slice_ns of 5"), change:
        pass
    assert server.changed() == {}


def test_no_two_owners_change_one_tree(server, owner, host_root, monkeypatch):
    monkeypatch.setattr(claims, "WAIT_S", 0)
    child = server.make("child")
    owner.claim(attach_to(server.pid))
    with owning(host_at(host_root), "study two", writes_knobs=False) as second, stranger() as other:
        for pid in (server.pid, child):
            with pytest.raises(InUse, match="another autotune is changing its threads"):
                second.claim(attach_to(pid))
        second.claim(attach_to(other))


@pytest.mark.parametrize("name", ["INT", "TERM", "HUP", "USR1", "KILL"])
def test_a_signal_to_the_tuners_group_leaves_the_server_as_it_was(server, tuner, name, tmp_path):
    os.killpg(tuner.pid, signal.Signals[f"SIG{name}"])
    tuner.wait()
    wait_until(lambda: not alive(tuner.guard.pid))
    assert server.changed() == {}
    assert server.is_unharmed()
    assert not list(tmp_path.glob("state/*/*"))


def test_without_a_guard_the_next_command_restores_the_threads(server, tuner):
    tuner.guard.kill()
    tuner.kill()
    tuner.wait()
    wait_until(lambda: not alive(tuner.guard.pid))
    assert has_ours(server.make("thread"))
    assert "study one left changed" in autotune("status").stdout
    assert server.changed() == {}
    assert server.is_unharmed()


@pytest.mark.parametrize("number", [signal.SIGTSTP, signal.SIGSTOP])
def test_a_stopped_tuner_leaves_the_server_as_it_was_and_its_block_is_void(server, tuner, number):
    tuner.send_signal(number)
    wait_until(lambda: psutil.Process(tuner.pid).status() == psutil.STATUS_STOPPED)
    if number == signal.SIGSTOP:  # which only the guard can notice
        wait_until(lambda: not server.changed())
    assert server.changed() == {}
    tuner.send_signal(signal.SIGCONT)
    assert tuner.communicate("\n")[0] == "voided\n"
    assert server.changed() == {}
    assert server.is_unharmed()
