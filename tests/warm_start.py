"""Runs the real command in a fork of a process that has already imported it.

Importing is a second of each command, and was half of the tests' time. The fork has its own
arguments, folder, variables, pipes and exit code. A test that changes what a fork cannot, such as
the locale or a limit, gets a new interpreter. So does every test under AUTOTUNE_TESTS_COLD=1.
"""

import atexit
import multiprocessing.forkserver
import os
import re
import resource
import runpy
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from pathlib import Path
from unittest import mock

IMPORTED = [
    "pytest",  # multiprocessing runs the parent's script again in each fork
    __name__,
    "autotune.cli.main",
    "autotune.cli.bench_run",
    "autotune.cli.doctor_output",
    "autotune.cli.study_document",
    "autotune.cli.study_run",
    "autotune.deploy.apply",
    "autotune.deploy.export",
    "autotune.deploy.run",
    "autotune.discover.doctor",
    "autotune.report.compare",
    "autotune.report.effects",
    "autotune.report.trials",
    "autotune.servers.kinds.command.server",
    "autotune.servers.kinds.tfserving.kind",
    "autotune.servers.kinds.triton.kind",
    "autotune.study.execution.one_host",
    "autotune.study.modes.served",
    "scipy.optimize",
    "scipy.special",
]
READ_AT_START = re.compile("PYTHON|LANG|LC_|LD_|MALLOC|GLIBC|TZ$|HOME$")
LIMITS = (resource.RLIMIT_NOFILE, resource.RLIMIT_AS, resource.RLIMIT_FSIZE, resource.RLIMIT_NPROC)
FORKS = multiprocessing.get_context("forkserver")


def inherited(variables):
    """Gives what a child takes from this thread, and a fork of another process would lack."""
    status = Path("/proc/thread-self/status").read_text()
    return (
        re.findall(r"^(?:Umask|[UG]id|SigBlk|CapEff|Cpus_allowed):.*", status, re.M),
        [os.readlink(f"/proc/thread-self/ns/{name}") for name in ("net", "mnt")],
        [resource.getrlimit(limit) for limit in LIMITS],
        (os.sched_getscheduler(0), os.getpriority(os.PRIO_PROCESS, 0)),
        {name: value for name, value in variables.items() if READ_AT_START.match(name)},
    )


AT_FIRST = inherited(os.environ)


def can_fork(variables):
    # A benchmark is outside pytest, and times the whole command.
    is_wanted = "PYTEST_CURRENT_TEST" in os.environ and not os.environ.get("AUTOTUNE_TESTS_COLD")
    return is_wanted and inherited(variables) == AT_FIRST


@cache
def start_the_parent_of_forks():
    """Starts it outside any one test's host, so that no study takes it for a server there."""
    FORKS.set_forkserver_preload(IMPORTED)
    repo = str(Path(__file__).parent.parent)
    with mock.patch.dict(os.environ, AUTOTUNE_HOST_ROOT="/no-host", PYTHONPATH=repo):
        multiprocessing.forkserver.ensure_running()


def run(command, env=None, cwd=None):
    """Acts as subprocess.run does for `python -m autotune ...` or `python SCRIPT ...`."""
    variables = dict(os.environ if env is None else env)
    if not can_fork(variables):
        return subprocess.run(command, capture_output=True, text=True, env=env, cwd=cwd)
    start_the_parent_of_forks()
    readers, writers = zip(*(FORKS.Pipe(duplex=False) for _ in range(2)), strict=True)
    folder = os.path.abspath(cwd or ".")
    fork = FORKS.Process(target=become, args=(command[1:], variables, folder, writers))
    fork.start()
    for writer in writers:
        writer.close()
    with ThreadPoolExecutor() as threads:
        try:
            stdout, stderr = threads.map(read_all, readers)
            fork.join()
        finally:
            fork.kill()  # if the test has timed out
    return subprocess.CompletedProcess(command, fork.exitcode, stdout, stderr)


def read_all(pipe):
    with pipe, open(pipe.fileno(), closefd=False) as text:
        return text.read()


def become(words, variables, folder, pipes):
    """Turns the fork into the command."""
    os.chdir(folder)
    os.environ.clear()
    os.environ.update(variables)
    for number, pipe in enumerate(pipes, start=1):
        os.dup2(pipe.fileno(), number)
        pipe.close()
    sys.stdout = open(1, "w", closefd=False)  # noqa: SIM115
    sys.stderr = open(2, "w", buffering=1, errors="backslashreplace", closefd=False)  # noqa: SIM115
    try:
        if words[0] == "-m":
            sys.argv = words[1:]
            runpy.run_module(words[1], run_name="__main__", alter_sys=True)
        else:
            sys.argv = words
            runpy.run_path(words[0], run_name="__main__")
    finally:
        atexit._run_exitfuncs()  # multiprocessing ends a fork without them
