"""Runs as root inside the guest, and writes what it sees to /out/seen.json for the tests to judge.

Each argument names a function below. A boot is slow, so one boot runs several.
"""

import json
import os
import re
import signal
import subprocess
import sys
import time
from contextlib import contextmanager
from importlib import import_module
from pathlib import Path

from autotune.cli.main import main
from tests.support import REPO, toy_study

assert os.environ.get("IN_TEST_GUEST") == "1", "this writes the kernel's knobs"

FILES = {
    "sysctl cost": "/proc/sys/kernel/sched_migration_cost_ns",
    "sysctl migrate": "/proc/sys/kernel/sched_nr_migrate",
    "sysctl slice": "/proc/sys/kernel/sched_min_granularity_ns",
    "debugfs cost": "/sys/kernel/debug/sched/migration_cost_ns",
    "debugfs migrate": "/sys/kernel/debug/sched/nr_migrate",
    "debugfs slice": "/sys/kernel/debug/sched/base_slice_ns",
    "balancing": "/proc/sys/kernel/numa_balancing",
    "thp": "/sys/kernel/mm/transparent_hugepage/enabled",
    "defrag": "/sys/kernel/mm/transparent_hugepage/defrag",
    "min free": "/proc/sys/vm/min_free_kbytes",
    "client's idle": "/sys/devices/system/cpu/cpu0/power/pm_qos_resume_latency_us",
    "server's idle": "/sys/devices/system/cpu/cpu3/power/pm_qos_resume_latency_us",
}
IDLE_DRIVER = "/sys/devices/system/cpu/cpuidle/current_driver"
PROFILE = Path(__file__).with_name("profile.yaml")
WATCHED_SERVER = Path(__file__).with_name("watched_server.py")
# Notes what the process that becomes the server was given.
WITNESS = """
    cpus=$(awk '/Cpus_allowed_list/ {print $2}' /proc/$$/status)
    policy=$(awk 'NR == 1 {print $2}' /proc/$$/numa_maps)
    echo $cpus $policy $(grep -o '\\[.*\\]' /sys/kernel/mm/transparent_hugepage/enabled) >>starts
    exec "$@"
"""


def knobs():
    return {name: Path(at).read_text().strip() for name, at in FILES.items() if Path(at).exists()}


def noted(argv, code, out, err):
    print("$", *argv, f"\n{out}{err}exit {code} at {time.monotonic():.0f} s", flush=True)
    return {"exit": code, "out": out, "err": err}


def run(*argv):
    done = subprocess.run(list(map(str, argv)), capture_output=True, text=True)
    return noted(argv, done.returncode, done.stdout, done.stderr)


def start_autotune(*args):
    """The real entry point in a forked process, as importing takes half a minute here."""
    if not (pid := os.fork()):
        sys.argv[1:] = map(str, args)
        for number, name in ((1, "out"), (2, "err")):
            os.dup2(os.open(name, os.O_WRONLY | os.O_CREAT | os.O_TRUNC), number)
        sys.exit(main())
    return pid


def ended(pid, *args):
    code = os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])
    return noted(args, code, Path("out").read_text(), Path("err").read_text())


def autotune(*args):
    return ended(start_autotune(*args), *args)


@contextmanager
def an_idle_driver():
    """Pretends to have one, as emulated CPUs do not. Their limits are still the kernel's files."""
    Path("idle-driver").write_text("acpi_idle\n")
    run("mount", "--bind", "idle-driver", IDLE_DRIVER)
    yield
    run("umount", IDLE_DRIVER)


def causes(uid):
    survey = (
        "import json, os, sys\n"
        "from autotune.host import root\n"
        "from autotune.host.knobs import kernel_state\n"
        "os.setuid(int(sys.argv[1]))\n"  # after the imports, as the checkout may be root's alone
        "states = kernel_state.survey(root.open_host(None, None))\n"
        "print(json.dumps({s.name: s.problem and s.problem.cause for s in states}))"
    )
    return json.loads(run(sys.executable, "-c", survey, uid)["out"])


def apply_and_revert():
    Path(FILES["min free"]).write_text("9000")
    Path("awake.yaml").write_text("{format: 1, settings: {cpu_idle_latency_us: 0}}")
    seen = {"before": knobs(), "without a driver": autotune("apply", "awake.yaml")}
    with an_idle_driver():
        autotune("apply", "awake.yaml")
    seen |= {"apply": autotune("apply", PROFILE), "applied": knobs()}
    Path(FILES["balancing"]).write_text("1")
    return seen | {"status": autotune("status"), "revert": autotune("revert"), "after": knobs()}


def living(pids):
    states = [Path(f"/proc/{pid}/stat") for pid in pids]
    return [path.read_text() for path in states if path.exists() and ") Z" not in path.read_text()]


def killed():
    before, log = knobs(), Path("server.log")
    tuner = subprocess.Popen(
        [sys.executable, REPO / "tests/host/tuner.py", "/"], start_new_session=True
    )
    while tuner.poll() is None and not (log.exists() and log.read_text().count("\n") == 4):
        time.sleep(0.2)
    during, pids = knobs(), log.read_text().split()[:3]
    os.killpg(tuner.pid, signal.SIGKILL)
    time.sleep(5)
    after = knobs()
    return {"before": before, "during": during, "after": after, "left": living(pids)}


def study():
    Path("witness.sh").write_text(WITNESS)
    command = ["sh", "witness.sh", sys.executable, "-S", str(REPO / "tests/toy_server.py")]
    path = toy_study(
        Path.cwd(),
        server={"kind": "command", "protocol": "http", "command": [*command, "--port", "{port}"]},
        tune=["placement"],
        space={
            "cpu_binding": "node1",
            "memory_policy": "bind",
            "transparent_hugepage_mode": "never",
        },
        baseline={},
        client_cpus="0",
        trials=2,
    )
    seen = {"before": knobs(), "study": autotune("study", "--config", path), "after": knobs()}
    return seen | {"starts": Path("starts").read_text().splitlines()}


def changes_by_server():
    servers = {}
    for line in Path("changes").read_text().split("\n")[:-1]:
        seen = json.loads(line)
        servers.setdefault(seen.pop("pid"), []).append(seen)
    return servers


def wait_for_a_block(tuner, before):
    """Returns the knobs once a server has seen several changes, and a block has just begun."""
    last = None
    while not os.waitid(os.P_PID, tuner, os.WEXITED | os.WNOHANG | os.WNOWAIT):
        if last is None and max(map(len, changes_by_server().values()), default=0) <= 3:
            time.sleep(0.5)
            continue
        now = knobs()
        if last and now not in (before, last):
            return now
        last = now
    return before


@an_idle_driver()
def switched():
    """Kills a study in one of its blocks, and then lets it go on to its end."""
    before = knobs()
    Path("changes").touch()
    watched = {name: FILES[name] for name in before if re.search("cost|migrate|slice|idle", name)}
    Path("watched.json").write_text(json.dumps(watched))
    server = {
        "kind": "command",
        "protocol": "http",
        "command": [sys.executable, "-S", str(WATCHED_SERVER), "--port", "{port}"],
    }
    # Each start-time knob would take more starts.
    pinned = {
        "transparent_hugepage_mode": "always",
        "kernel.numa_balancing": 1,
        "process_huge_pages": "default",
    }
    path = toy_study(
        Path.cwd(),
        duration="500ms",
        server=server,
        tune=["host", "process"],
        space={"cpu_idle_latency_us": [-1, 0, 20], **pinned},
        baseline={},
        client_cpus="0",
        trials=2,
    )
    study = ("study", "--config", path, "--name", "switched")
    tuner = start_autotune(*study)
    seen = {"before": before, "at the kill": wait_for_a_block(tuner, before)}
    os.kill(tuner, signal.SIGKILL)
    seen["killed"] = ended(tuner, *study)
    time.sleep(5)
    seen |= {"after the kill": knobs(), "left": living(changes_by_server())}
    Path("changes").write_text("")
    seen |= {"resumed": autotune(*study), "after": knobs()}
    return seen | {"servers": list(changes_by_server().values())}


def obstacles():
    seen = {"nobody": causes(65534)}
    run("mount", "-o", "remount,ro", "/sys")
    run("umount", "/sys/kernel/debug")
    return seen | {"container": causes(0)}


def locked_down():
    Path("witness.sh").write_text(WITNESS)
    on_node1 = {
        "format": 1,
        "settings": {"cpu_binding": "node1", "memory_policy": "bind"},
        "server": {
            "kind": "command",
            "protocol": "http",
            "command": ["sh", "witness.sh", "echo", "{port}"],
        },
        "server_cpus": "1-3",
    }
    Path("node1.yaml").write_text(json.dumps(on_node1))
    return {
        "doctor": autotune("doctor"),
        "run": autotune("run", "node1.yaml", "--trust"),
        "starts": Path("starts").read_text().splitlines(),
        "apply": autotune("apply", PROFILE),
        "forced": autotune("apply", PROFILE, "--force"),
        "thp": Path(FILES["thp"]).read_text(),
    }


def booted():
    unit = "autotune-apply.service"
    run("journalctl", "--no-pager", "-u", unit, "-u", "autotune-server.service")
    for _ in range(120):
        if ran := Path("/run/profile-server-ran").exists():
            break
        time.sleep(1)
    return {
        "unit": run("systemctl", "is-active", unit),
        "server saw": Path("/run/server-saw").read_text().splitlines(),
        "status": autotune("status", "--json"),
        "revert": autotune("revert"),
        "reverted": knobs(),
        "enabled after revert": run("systemctl", "is-enabled", unit),
        "persist": autotune("apply", PROFILE, "--persist"),
        "enabled after persist": run("systemctl", "is-enabled", unit),
        "profile's server": ran,
    }


for module in ("autotune.deploy.apply", "autotune.cli.output"):
    import_module(module)
os.makedirs("/root/job")
os.chdir("/root/job")
Path("/out/seen.json").write_text(json.dumps({name: globals()[name]() for name in sys.argv[1:]}))
