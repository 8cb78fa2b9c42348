import os
import pwd
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import psutil
import pytest

from autotune.errors import BadInput, Voided
from autotune.host.knobs.allocator import installed_allocators, with_allocator
from autotune.host.machine.processes import MARK_VARIABLE, Family, started_at
from autotune.host.owner import owning
from autotune.launch import Launch, MemoryPolicy, Process, Symbol
from tests.host.trees import alive, host_at, put, wait_until

LOG = Path("server.log")
CPU = frozenset({min(os.sched_getaffinity(0))})
SPIN = "while True: pass"


@pytest.fixture
def run(host_root):
    put(host_root, "sys/fs/cgroup/cpu.max", "6400000 100000")
    with owning(host_at(host_root), "study", writes_knobs=False) as owner:
        yield lambda process, limit=None, files=None: owner.running(
            Launch((process,), files or {}), LOG, limit
        )


def python(code, *args, **more):
    return Process((sys.executable, "-S", "-u", "-c", code, *args), **more)


def shell(script, *args, **more):
    return Process(("sh", "-c", script, "sh", *args), **more)


def logged(lines=1):
    wait_until(lambda: LOG.read_text().count("\n") >= lines)
    return LOG.read_text().splitlines()


def measure(server, meanwhile=lambda: None):
    start, before = time.monotonic(), server.counters()
    meanwhile()
    time.sleep(0.5)
    after, seconds = server.counters(), time.monotonic() - start
    return server.usage({name: after[name] - before[name] for name in after}, seconds)


def test_every_descendant_ends_and_the_folder_goes(run):
    script = """
        trap '' TERM; echo "$1"
        (setsid sleep 60 & echo $!)
        (env -i sleep 60 & echo $!)
        env -i setsid sleep 60 & echo $!
        echo $$; wait
    """
    with run(shell(script, (Symbol.FILES,)), files={"a.config": "é"}):
        folder, *pids = logged(5)
        assert Path(folder, "a.config").read_text() == "é"
        assert all(alive(int(pid)) for pid in pids)
    assert not any(alive(int(pid)) for pid in pids)
    assert not Path(folder).exists()


@pytest.mark.parametrize(
    ("process", "death"),
    [
        (shell("exit 255"), "exited with code 255"),
        (shell("ulimit -c 0; kill -SEGV $$"), "was killed by SIGSEGV"),
        (Process(("/no/such/server",)), "exited with code 127"),
    ],
)
def test_a_death_is_put_in_words(run, process, death):
    with run(process) as server:
        assert wait_until(server.death) == death
        assert not server.out_of_memory
        assert not server.listening()


def test_arguments_stay_text(run):
    words = ["$HOME", "a b", "`id`", "'", "*", "-x"]
    with run(Process(("printf", r"%s\n", *words))):
        assert logged(len(words)) == words


def test_memory_is_summed_over_workers_and_limited(run):
    hungry = "import os, time; os.fork(); os.fork(); held = b'x' * (40 << 20); time.sleep(60)"
    with run(python(hungry), 120 << 20) as server:
        assert wait_until(server.death) == "went over the memory limit of 120 MiB"
        assert server.out_of_memory


def test_pages_that_workers_share_count_once(run):
    forked = "import os, time; x = b'x' * (60 << 20); os.fork(); os.fork(); print(); time.sleep(60)"
    with run(python(forked), 120 << 20) as server:
        logged(4)
        assert 60 << 20 < measure(server)[0].peak_memory_bytes < 120 << 20
        assert server.death() is None


def test_with_no_limit_given_a_trial_leaves_room_in_its_cgroup(run, host_root):
    put(host_root, "sys/fs/cgroup/memory.max", 150 << 20)
    put(host_root, "sys/fs/cgroup/memory.current", 50 << 20)
    hungry = "print(open('/proc/self/oom_score_adj').read()); x = b'x' * (90 << 20); "
    with run(python(hungry + "import time; time.sleep(60)")) as server:
        assert wait_until(server.death) == "went over the default memory limit of 80 MiB"
        assert logged()[0] == "1000"


@pytest.mark.parametrize("host", ["127.0.0.1", "0.0.0.0"])
def test_a_listener_must_be_the_trials_own(run, host):
    with run(shell("sleep 60")) as server:
        assert not server.listening()
        port = int(server.address.rpartition(":")[2])
        with (
            socket.create_server((host, port)),
            pytest.raises(Voided, match="not the run's server"),
        ):
            server.listening()


def test_a_grandchild_may_be_the_listener(run):
    listen = (
        "import os, socket, sys, time\n"
        "if not os.fork(): held = socket.create_server(('127.0.0.1', int(sys.argv[1])))\n"
        "time.sleep(60)"
    )
    with run(python(listen, (Symbol.PORT,))) as server:
        assert wait_until(server.listening) is True


def test_a_socket_fits_however_long_tmpdir_is(run, tmp_path, monkeypatch):
    (long := tmp_path / ("x" * 120)).mkdir()
    monkeypatch.setattr(tempfile, "tempdir", os.fspath(long))
    listen = (
        "import socket, sys, time\n"
        "held = socket.create_server(sys.argv[1], family=socket.AF_UNIX); time.sleep(60)"
    )
    with run(python(listen, (Symbol.SOCKET,), address=Symbol.SOCKET)) as server:
        wait_until(server.listening)
        assert len(server.address.removeprefix("unix:")) < 107


@pytest.mark.skipif(not shutil.which("numactl"), reason="needs numactl")
def test_the_binding_is_real(run):
    script = "grep Cpus_allowed_list /proc/self/status; head -1 /proc/self/numa_maps"
    with run(shell(script, cpus=CPU, memory_policy=MemoryPolicy("bind", frozenset({0})))):
        affinity, maps = logged(2)
    assert (affinity.split()[1], maps.split()[1]) == (str(min(CPU)), "bind:0")


@pytest.mark.skipif("jemalloc" not in installed_allocators(), reason="needs jemalloc")
def test_an_allocator_is_added_to_the_users_own_preload(run):
    process = shell('echo "$LD_PRELOAD"; sleep 60 & wait', env={"LD_PRELOAD": "libm.so.6"})
    with run(with_allocator(process, {"allocator": "jemalloc"})) as server:
        assert logged() == [f"{installed_allocators()['jemalloc']}:libm.so.6"]
        assert server.missing_preloads() == []


def test_a_preload_that_did_not_load_is_named(run):
    with run(shell("sleep 60", preload=("libabsent.so.1",))) as server:
        logged()
        assert server.missing_preloads() == ["libabsent.so.1"]


def test_the_server_runs_under_the_named_account(run):
    with pytest.raises(BadInput, match="no account"), run(shell(":", user="no-such-user")):
        pass
    if os.geteuid() != 0:
        with pytest.raises(BadInput, match="only root"), run(shell(":", user="root")):
            pass
        return
    process = shell('id -u; cat "$1/a"', (Symbol.FILES,), user="nobody")
    with run(process, files={"a": "readable\n"}):
        assert logged(2) == [str(pwd.getpwnam("nobody").pw_uid), "readable"]


def test_a_neighbour_is_noticed(run):
    # Its parent leaves at once, so it is no child of ours.
    script = f"taskset -c {min(CPU)} timeout 20 {sys.executable} -c '{SPIN}' >/dev/null & echo $!"
    neighbour = int(subprocess.check_output(["sh", "-c", script]))
    try:
        with run(shell("sleep 60", cpus=CPU)) as server:
            assert measure(server)[1].other_processes > 0.3
    finally:
        os.kill(neighbour, signal.SIGTERM)


def test_our_own_client_and_the_server_are_not_others(run):
    with subprocess.Popen(["taskset", "-c", str(min(CPU)), sys.executable, "-c", SPIN]) as client:
        try:
            with run(python(SPIN, cpus=CPU)) as server:
                before, spun = server.counters(), psutil.Process(client.pid).cpu_times().user
                wait_until(lambda: server.counters()["server_cpu_s"] > before["server_cpu_s"] + 0.2)
                wait_until(lambda: psutil.Process(client.pid).cpu_times().user > spun + 0.2)
                increase = {name: n - before[name] for name, n in server.counters().items()}
                usage, disturbance = server.usage(increase, 100)
        finally:
            client.kill()
    assert usage.cpu_s > 0.2
    assert usage.context_switches > 0
    # Each has had 0.2 s of that one CPU, whatever else runs on it.
    assert disturbance.other_processes * 100 < max(0, increase["busy_s"] - 0.3) + 0.01


def test_throttled_and_stolen_time_are_recorded(run, host_root):
    statistics = "sys/fs/cgroup/cpu.stat"
    put(host_root, statistics, "throttled_usec 1000000")
    put(host_root, "proc/stat", f"cpu 9 9 9 9 9 9 9 9\ncpu{min(CPU)} 0 0 0 0 0 0 0 50 0 0")
    with run(shell("sleep 60", cpus=CPU)) as server:
        before = server.counters()
        put(host_root, statistics, "throttled_usec 3500000")
        put(host_root, "proc/stat", f"cpu 9 9 9 9 9 9 9 9\ncpu{min(CPU)} 0 0 0 0 0 0 0 150 0 0")
        increase = {name: count - before[name] for name, count in server.counters().items()}
        disturbance = server.usage(increase, 10)[1]
    assert disturbance.throttled == pytest.approx(0.25, abs=0.05)
    assert disturbance.steal == pytest.approx(0.1)


def test_a_process_that_gets_the_mark_only_when_it_execs_is_found():
    family = Family(started_at(os.getpid()), mark := os.urandom(8).hex())
    script = f"read -r _; exec env {MARK_VARIABLE}={mark} sleep 60"
    with subprocess.Popen(["sh", "-c", script], stdin=subprocess.PIPE) as process:
        try:
            assert family.members() == []
            process.stdin.close()
            wait_until(lambda: psutil.Process(process.pid).name() == "sleep")
            assert wait_until(family.members, 5) == [process.pid]
        finally:
            process.kill()
