"""The tuner is stopped in the middle of a trial, in each way that it can be."""

import fcntl
import os
import shutil
import signal
import subprocess
import sys
from contextlib import suppress
from pathlib import Path
from types import SimpleNamespace

import psutil
import pytest

from autotune.host.machine.processes import KEEPER_NAME
from autotune.host.owner import owning
from autotune.host.root import open_host
from autotune.host.undo.recovery import recover
from tests.host.trees import (
    BOOT_ID,
    NR_MIGRATE,
    alive,
    as_root,
    host_at,
    kernel_files,
    put,
    value,
    wait_until,
)
from tests.support import autotune


@pytest.fixture
def trial(host_root):
    put(host_root, BOOT_ID, "first boot")
    before, log = kernel_files(host_root), Path("server.log")
    script = Path(__file__).with_name("tuner.py")
    with subprocess.Popen([sys.executable, script, host_root], start_new_session=True) as tuner:
        wait_until(lambda: log.exists() and log.read_text().count("\n") == 4)
        *pids, folder = log.read_text().splitlines()
        pids += [wait_until(Path(f"server.replica-{n}.log").read_text) for n in range(1, 8)]
        servers = [psutil.Process(int(pid)) for pid in pids]
        (guard,) = (c for c in psutil.Process(tuner.pid).children() if c.name() != KEEPER_NAME)
        assert value(host_root, NR_MIGRATE) == "8"
        yield SimpleNamespace(
            tuner=tuner,
            guard=guard,
            daemon=servers[0],
            folder=Path(folder),
            restored=lambda: kernel_files(host_root) == before,
            serving=lambda: any(alive(server.pid) for server in servers),
        )
        tuner.kill()
        for server in servers:
            with suppress(psutil.NoSuchProcess):  # the guard is ending them too
                server.kill()
    shutil.rmtree(folder, ignore_errors=True)


def kill_both(trial):
    trial.guard.kill()
    trial.tuner.kill()
    trial.tuner.wait()
    wait_until(lambda: not alive(trial.guard.pid))
    assert not trial.restored()


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGKILL])
def test_knobs_go_back_first_and_then_everything_ends(trial, number, tmp_path):
    os.killpg(trial.tuner.pid, number)
    wait_until(lambda: trial.restored() or not trial.serving(), 5)
    assert trial.restored()
    with suppress(psutil.NoSuchProcess):  # a second signal cuts no undo short
        (trial.guard if number == signal.SIGKILL else trial.tuner).terminate()
    wait_until(lambda: not (trial.serving() or alive(trial.guard.pid)), 5)
    assert trial.tuner.wait() == (-number if number == signal.SIGKILL else 130)
    assert not trial.folder.exists()
    assert not list(tmp_path.glob("state/*/*"))


def test_servers_end_even_when_their_keepers_are_killed_with_the_tuner(trial):
    keepers = set(psutil.Process(trial.tuner.pid).children()) - {trial.guard}
    for process in (trial.daemon, *keepers, trial.tuner):  # only its keeper knew the daemon
        process.kill()
    wait_until(lambda: not alive(trial.guard.pid))
    assert trial.restored() and not trial.serving()


def test_the_lock_is_held_until_the_guard_has_done(trial, host_root):
    trial.tuner.kill()
    trial.tuner.wait()
    with owning(host_at(host_root), "study two", writes_knobs=True) as owner:
        assert trial.restored()
        assert not trial.serving()
        assert owner.problems == []


def test_without_a_guard_the_next_owner_restores_from_any_state_folder(trial, host_root, tmp_path):
    kill_both(trial)
    (journal,) = tmp_path.glob("state/*/*.jsonl")
    with journal.open("a") as file:
        file.write('{"kind": "RestoreKnob", "path": "sys/ker')
    elsewhere = open_host(host_root, tmp_path / "elsewhere")
    onlooker = journal.open()  # such as a `status` of another terminal
    fcntl.flock(onlooker, fcntl.LOCK_EX)
    with onlooker, owning(elsewhere, "study two", writes_knobs=True) as owner:
        assert "study one left changed" in owner.problems[0].cause
        assert trial.restored()
        assert not trial.serving()


def test_without_a_guard_status_restores_too(trial):
    kill_both(trial)
    assert "Restored the host" in autotune("status").stdout
    assert trial.restored()


def test_a_living_owners_journal_is_left_alone(trial, host_root):
    assert recover(host_at(host_root)) == []
    assert value(host_root, NR_MIGRATE) == "8"


def test_a_journal_from_before_a_reboot_is_dropped(trial, host_root, tmp_path):
    kill_both(trial)
    put(host_root, BOOT_ID, "second boot")
    put(host_root, NR_MIGRATE, 64)
    assert recover(host_at(host_root)) == []
    assert value(host_root, NR_MIGRATE) == "64"
    assert not list(tmp_path.glob("state/*/*"))


@as_root
def test_a_journal_that_others_can_write_is_not_replayed(trial, tmp_path):
    kill_both(trial)
    next(tmp_path.glob("state/*/*.jsonl")).chmod(0o666)
    assert "Another user can write" in autotune("revert", expect=2).stderr
    assert not trial.restored()
