"""Writes tests/data/release-0.2.0/, a sample of each thing that this release stores.

    python -m tests.release.make_fixtures [NAME...]

Each function below makes one fixture with the real command, in an empty folder and on a host of
plain files. Once the release is out, its folder is never written again. It needs Linux 6.12,
and what the tests of llama.cpp, Triton and client hosts need.
"""

import json
import os
import subprocess
import sys
import tempfile
from contextlib import contextmanager
from multiprocessing import Pool
from pathlib import Path

import psutil
import yaml

from tests import llm_server
from tests.access.support import write_certificates
from tests.attach.support import live_server
from tests.functions.support import write_module, write_study
from tests.host.threads import OURS
from tests.host.trees import BOOT_ID, add_power_drivers, put, wait_until
from tests.language.support import LOAD as LLM_LOAD
from tests.language.support import section
from tests.mix.support import routes_study, two_routes
from tests.release import fixture_files
from tests.release.fixture_files import keep_host_record, keep_study
from tests.remote.machines import two_machines
from tests.remote.support import LOAD as REMOTE_LOAD
from tests.remote.support import remote_study
from tests.servers.triton_models import ensemble
from tests.support import ONE_OR_FOUR, REPO, autotune, make_host_root, toy_study, with_known_scores

FIXTURES = {}
HERE = Path()
TWO_TRIALS = ONE_OR_FOUR | {"trials": 2}


def fixture(make):
    """Registers a function, which is given the name to store its fixture under."""
    FIXTURES[make.__name__.replace("_", "-")] = make
    return make


def study(name, *flags):
    """Runs the study of study.yaml, with a verdict that no noise can change, and keeps it."""
    with with_known_scores():
        autotune("study", "--config", "study.yaml", "--name", name, *flags)
    keep_study(name)


@fixture
def sustained(name):
    """It has a rehearsal too, and a file that its server writes."""
    Path("starts.jsonl").touch()
    toy_study(HERE, "--record", Path("starts.jsonl").absolute(), **TWO_TRIALS, time_budget="2m")
    study(name)


@fixture
def failed_rehearsal(name):
    toy_study(HERE, "--admits", 5, **TWO_TRIALS)
    study(name)


@fixture
def slow_starts(name):
    os.environ["TOY_STARTS_ARE_SLOW"] = "1"
    toy_study(HERE, **TWO_TRIALS, time_budget="3m")
    study(name)


@fixture
def switched(name):
    space = {"workers": 4, "sched_policy": ["other", "batch"], "kernel.numa_balancing": [0, 1]}
    flags = ("--reply-ms", 20, "--under-batch", 2)
    toy_study(HERE, *flags, space=space, baseline={"workers": 4}, tune=[], trials=4)
    autotune("study", "--config", "study.yaml", "--name", name)
    keep_study(name)


@fixture
def constraints(name):
    """It has a real range too, a stepped one and an optional flag."""
    space = {
        "workers": [1, 4],
        "share": {"low": 0.0, "high": 1.0},
        "wait": {"low": 0.0, "high": 0.02, "step": 0.01},
        "colour": ["off", "red"],
    }
    baseline = {"workers": 1, "share": 0.5, "wait": 0.0, "colour": "red"}
    flags = ("--say", "{share}", "--start-s", "{wait}", "{colour?--colour}", "{colour?}")
    rule = "workers < 4 or colour == 'off'"
    toy_study(HERE, *flags, space=space, baseline=baseline, constraints=rule, trials=6, seed=1)
    study(name)


@fixture
def max_rate(name):
    """Each of its runs searches for a rate, so it takes minutes."""
    flags = ("--slots", 4, "--reply-ms", 20)
    toy_study(HERE, *flags, **TWO_TRIALS, slo={"p50": "200ms"})
    study(name)


@fixture
def mix(name):
    routes_study(mix=two_routes(search={"slo": {"p50": "5s"}}), objective="throughput")
    study(name, "--concurrency", 20)


@fixture
def language_model(name):
    command = [sys.executable, "-S", llm_server.__file__, "--port", "{port}"]
    command += ["--slots", "{workers}", "--ttft", "0.005"]
    server = {"kind": "command", "command": command, "protocol": "openai-chat"}
    limits = {"objective": "tokens", "slo": {"ttft.p50": "5s"}}
    toy_study(HERE, server=server, load=LLM_LOAD, **limits, **TWO_TRIALS)
    study(name)


@fixture
def llama_cpp(name):
    """Its answers are a real model's predictions."""
    server = section("llama.cpp", Path.cwd())
    document = {"server": server, "load": LLM_LOAD, "tune": ["server"], "trials": 2, "seed": 1}
    Path("study.yaml").write_text(yaml.safe_dump(document))
    autotune("study", "--config", "study.yaml", "--name", name)
    keep_study(name)


@fixture
def attached(name):
    """It reads the server's own counters, under the server's own traffic."""
    gain = ("--reply-ms", 30, "--batch", 0.3, "--batch-rate", 1.1)
    with live_server("--rate", 100, *gain) as server:
        autotune(*server.counted, "--time-budget", "60s", "--yes", "--name", name)
    keep_study(name)


@fixture
def function(name):
    write_module("def load(workers):\n  return lambda request: request * 2")
    write_study(baseline={"workers": 1}, **TWO_TRIALS)
    study(name)


@fixture
def headers(name):
    """Its load also replays a log of arrivals."""
    os.environ["API_KEY"] = fixture_files.SECRET
    Path("arrivals.txt").write_text("".join(f"{n / 100}\n" for n in range(100)))
    toy_study(HERE, **TWO_TRIALS, objective="p99")
    document = yaml.safe_load(Path("study.yaml").read_text())
    document["server"] |= {"env": {"SERVER_KEY": "${API_KEY}"}, "url_prefix": "/api"}
    document["load"] |= {"headers": {"X-API-Key": "${API_KEY}"}, "timeout": "5s"}
    document["load"] |= {"concurrency": None, "request_timestamps": "arrivals.txt"}
    Path("study.yaml").write_text(yaml.safe_dump(document))
    study(name)


@fixture
def client_host(name):
    """Its load comes in bursts, over TLS with a certificate of the client's."""
    files = write_certificates(Path.cwd(), "localhost")
    server = {"tls": {"cacert": files.ca, "cert": files.client}}
    bursts = {"concurrency": None, "request_rate": 200, "burst": 2, "keep_connections": True}
    flags = ("--tls", files.server, files.ca)
    words = remote_study(*flags, server=server, load=REMOTE_LOAD | bursts, trials=2)
    with two_machines() as machines, with_known_scores():
        machines.autotune(*words, "--name", name)
    keep_study(name)


@fixture
def triton(name):
    """It has what the real server says of its queues, and a repository of several models."""
    repository = Path("repository").absolute()
    server = {"kind": "triton", "model": str(ensemble(repository)), "embedded": True}
    server |= {"repositories": [str(repository)], "load_models": ["chain"]}
    load = {"shape": {"x": [4]}, "concurrency": 4, "warmup": "0s", "duration": "300ms"}
    document = {"server": server, "load": load, "tune": ["server"], "trials": 1}
    Path("study.yaml").write_text(yaml.safe_dump(document))
    autotune("study", "--config", "study.yaml", "--name", name)
    keep_study(name)


@fixture
def built_on(name):
    toy_study(HERE, **TWO_TRIALS)
    with with_known_scores():
        autotune("study", "--config", "study.yaml", "--name", "old")
    study(name, "--from", "old")


@fixture
def gate(name):
    """Its candidate is a profile with one worker, and its baseline one with four."""
    toy_study(HERE, **TWO_TRIALS)
    with with_known_scores():
        autotune("study", "--config", "study.yaml", "--name", "old")
        autotune("export", "-o", "old.yaml")
        autotune("export", "--trial", 0, "-o", "new.yaml")
        autotune("verify", "new.yaml", "--against", "old.yaml", "--trust", "--name", name, expect=3)
    keep_study(name)


@contextmanager
def sleeper():
    with subprocess.Popen(["sleep", "600"], start_new_session=True) as process:
        try:
            yield process.pid
        finally:
            process.kill()


@fixture
def undo(name):
    """The journal of a tuner that was killed, with its guard, while it held a server's threads."""
    with sleeper() as pid:
        script = REPO / "tests/host/attached_tuner.py"
        command = [sys.executable, script, "host", str(pid), json.dumps(OURS)]
        with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as tuner:
            assert tuner.stdout.readline() == b"changed\n"
            (guard,) = psutil.Process(tuner.pid).children()
            guard.kill()
            wait_until(lambda: guard.status() == psutil.STATUS_ZOMBIE)
            tuner.kill()
        (journal,) = Path("state").glob("*-undo/*.jsonl")
        keep_host_record(journal, f"{name}.jsonl", pid)


@fixture
def applied_threads(name):
    Path("ranker.yaml").write_text(yaml.safe_dump({"format": 1, "settings": OURS}))
    with sleeper() as pid:
        autotune("apply", "ranker.yaml", "--pid", pid)
        (record,) = Path("state").glob("*-applied-threads/*.json")
        keep_host_record(record, f"{name}.json", pid)


def make(name):
    """Makes one fixture. It is given a process of its own, whose folder and variables it sets."""
    with tempfile.TemporaryDirectory() as folder:
        os.chdir(folder)
        host = make_host_root(Path(folder, "host"), "debian-6.1")
        put(host, BOOT_ID, fixture_files.BOOT)
        add_power_drivers(host)
        os.environ["AUTOTUNE_HOST_ROOT"] = str(host)
        os.environ["AUTOTUNE_STATE_DIR"] = f"{folder}/state"
        FIXTURES[name](name)
    print(name, flush=True)


if __name__ == "__main__":
    os.environ |= {"PYTHONPATH": str(REPO), "OPENBLAS_NUM_THREADS": "1"}
    with Pool(3, maxtasksperchild=1) as pool:  # the servers mostly sleep
        pool.map(make, sys.argv[1:] or FIXTURES, chunksize=1)
