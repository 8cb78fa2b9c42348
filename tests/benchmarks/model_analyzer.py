"""NVIDIA's Model Analyzer and a whole study of ours on one model: the time, then the configs.

    python -m tests.benchmarks.model_analyzer [--work FOLDER] [--again study] [--time-budget TIME]

Both get the same Triton, model folder and requests, with the server on one half of the CPUs and
the client on the other. Model Analyzer runs in quick mode at its default stability, and our study
then gets a fifth of the time that it took. The two configs are started afresh in pairs, under our
study's load and under the one that it chose.

The work folder keeps each stage's result, and only the pairs are measured anew. The exit code is 1
if our study takes over a third of its time, or our config is shown to be slower.
"""

import argparse
import csv
import json
import math
import os
import random
import re
import secrets
import shlex
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path
from statistics import fmean

import yaml

from autotune.files.load_section import LoadSpec
from autotune.files.server_section import ServerSpec
from autotune.host.knobs.placement import split_cpus
from autotune.host.machine.listener import LOOPBACK
from autotune.host.machine.processes import MARK_VARIABLE, Family, started_at
from autotune.host.machine.topology import read_topology
from autotune.host.owner import owning
from autotune.host.root import open_host
from autotune.load.drive.destinations import Listeners
from autotune.load.drive.probe import probe
from autotune.load.drive.run import run_load
from autotune.load.preparing import prepare
from autotune.servers.assemble import assemble
from autotune.servers.cache import make_once
from autotune.servers.catalog import kind_named
from autotune.servers.demos import find_demo
from autotune.servers.kinds.triton.demo import CONFIGS
from autotune.servers.kinds.triton.program import ONNX_BACKEND
from autotune.servers.kinds.triton.server import Triton
from autotune.servers.server import Demand
from autotune.stats import mean_of, percent
from autotune.units import format_cpus
from tests import triton_wheel
from tests.benchmarks.demos import host_without_knobs
from tests.load.servers import free_ports
from tests.support import autotune_json
from tests.triton_wheel import PERF_ANALYZER, WHEEL

NAME = "wide-deep"
VERSION = "1.58.0"
ANALYZER = WHEEL.folder.with_name(f"model-analyzer-{VERSION}")
MOST_SHARE, AIM = 1 / 3, 1 / 5
RISK = 0.05
# The baseline keeps each request waiting for most of a second, so it is slow to count as steady.
TIMING = "--warmup 0.5s --duration 1.5s"
# Only to see that this script works.
TINY = {
    "run_config_search_max_model_batch_size": 2,
    "run_config_search_max_instance_count": 1,
    "run_config_search_max_concurrency": 2,
    "num_configs_per_model": 1,
    "skip_detailed_reports": True,
}


def install():
    def make(draft, lock):
        subprocess.run([sys.executable, "-m", "venv", "--without-pip", draft], check=True)
        uv = [sys.executable, "-m", "uv", "pip", "install", "--quiet", "--compile-bytecode"]
        package = f"triton-model-analyzer=={VERSION}"
        subprocess.run([*uv, "--python", draft / "bin/python", package], check=True)

    WHEEL.install(print)
    triton_wheel.install_perf_analyzer()
    make_once(ANALYZER, make)


def model_folder(repository, config):
    demo = find_demo(kind_named("triton").demos, f"demo:{NAME}")
    demo.build(demo.base(), print)
    shutil.copytree(demo.base(), repository / NAME, dirs_exist_ok=True)
    (repository / NAME / "config.pbtxt").write_text(config)
    return repository / NAME


def write_requests(path):
    """perf_analyzer's own random bytes are no ids that an embedding has."""
    draw = random.Random(0)
    steps = [
        {
            "wide_ids": draw.choices(range(100_000), k=8),
            "deep_ids": draw.choices(range(100_000), k=26),
            "dense": [draw.random() for _ in range(13)],
        }
        for _ in range(64)
    ]
    path.write_text(json.dumps({"data": steps}))


def script(path, cpus, environment, *argv):
    words = ["env", *(f"{name}={value}" for name, value in environment.items())]
    words += ["taskset", "-c", format_cpus(cpus), *map(str, argv)]
    path.write_text(f'#!/bin/sh\nexec {shlex.join(words)} "$@"\n')
    path.chmod(0o755)
    return str(path)


def analyzer_settings(folder, work, pools):
    backends = folder / "backends"
    (backends / "onnxruntime").mkdir(parents=True)
    (backends / "python").symlink_to(WHEEL.home / "backends" / "python")
    shutil.copy(ONNX_BACKEND, backends / "onnxruntime" / "model.py")
    server = [WHEEL.program, f"--backend-directory={backends}"]
    server += [f"--{endpoint}-address={LOOPBACK}" for endpoint in ("http", "grpc", "metrics")]
    client = PERF_ANALYZER / "bin" / "perf_analyzer"
    http, grpc, metrics = free_ports(3)
    return {
        "model_repository": str(work / "models"),
        "profile_models": {NAME: {"cpu_only": True}},
        "run_config_search_mode": "quick",
        "perf_analyzer_flags": {"input-data": [str(work / "requests.json")]},
        "triton_server_path": script(
            folder / "tritonserver", pools.server, WHEEL.environment(os.environ), *server
        ),
        "perf_analyzer_path": script(
            folder / "perf_analyzer", pools.client, {"LD_LIBRARY_PATH": PERF_ANALYZER}, client
        ),
        "triton_http_endpoint": f"{LOOPBACK}:{http}",
        "triton_grpc_endpoint": f"{LOOPBACK}:{grpc}",
        "triton_metrics_url": f"http://{LOOPBACK}:{metrics}/metrics",
        "triton_output_path": str(folder / "triton.log"),
    }


def run_analyzer(work, pools, tiny):
    folder = work / "analyzer"
    shutil.rmtree(folder, ignore_errors=True)  # from a checkpoint it would measure nothing
    settings = analyzer_settings(folder, work, pools)
    if tiny:
        settings |= TINY
        settings["perf_analyzer_flags"]["stability-percentage"] = 999
    (folder / "profile.yaml").write_text(yaml.safe_dump(settings))
    print(f"Model Analyzer is running; its log is {folder / 'log'}", flush=True)
    start = "from model_analyzer.entrypoint import main; main()"
    command = [ANALYZER / "bin/python", "-c", start, "profile", "-f", "profile.yaml"]
    mark, began = secrets.token_hex(8), time.monotonic()
    environment = os.environ | {MARK_VARIABLE: mark, "no_proxy": LOOPBACK}
    with (folder / "log").open("wb") as log:
        child = subprocess.Popen(
            command, cwd=folder, env=environment, stdout=log, stderr=log, start_new_session=True
        )
    family = Family(started_at(child.pid), mark)
    family.add(child.pid, started_at(child.pid))
    try:
        child.wait()
        seconds = time.monotonic() - began
    finally:
        family.end()  # when it is ended early, it leaves its server running
    table = folder / "results" / "metrics-model-inference.csv"
    if not table.exists():
        sys.exit(f"Model Analyzer gave no result (exit {child.returncode}). See {folder / 'log'}.")
    with table.open() as file:
        rows = list(csv.DictReader(file))
    best = max(rows, key=lambda row: float(row["Throughput (infer/sec)"]))
    config = folder / "output_model_repository" / best["Model Config Path"] / "config.pbtxt"
    return {
        "seconds": seconds,
        "exit": child.returncode,
        "measurements": len(rows),
        "configs": len({row["Model Config Path"] for row in rows}),
        "best": best,
        "config": re.sub(r"(?m)^name: .*", f'name: "{NAME}"', config.read_text()),
    }


def run_study(work, options):
    print("Our study is running", flush=True)
    words = ["--server", "triton", "--embedded", "--model", work / "models" / NAME]
    words += ["--input-data", work / "requests.json", "--concurrency", options.concurrency]
    words += ["--tune", "server", "--time-budget", options.time_budget]
    words += shlex.split(options.study_flags)
    began = time.monotonic()
    study = autotune_json("study", *words, "--results-dir", work / "studies")
    seconds, flags = time.monotonic() - began, shlex.join(map(str, words))
    return {**study, "seconds": seconds, "flags": flags, "concurrency": options.concurrency}


def kept(path, again, run):
    if again or not path.exists():
        path.write_text(json.dumps(run(), indent=2))
    return json.loads(path.read_text())


def measure(host, pools, model, settings, load):
    server = Triton(ServerSpec(kind="triton", model=str(model), embedded=True))
    demand = Demand(1, load.concurrency, load.concurrency)
    launch = assemble(server, settings, read_topology(host), pools.server, demand, for_trial=True)
    traffic, log = prepare(server.target, load, server.signature(), 0), model.parent / "log"
    with owning(host, "a benchmark", False) as owner, owner.running(launch, log, None) as running:
        while not running.listening():
            assert not running.death(), f"the server {running.death()}; see {log}"
            time.sleep(0.02)
        probe(traffic, running.address, 60)
        result = run_load(traffic, Listeners([running.address], pools.client), load).measurement
    assert result.requests and not result.errors, result
    return result


def side_by_side(host, pools, arms, load, pairs):
    """Whether ours is no slower."""
    readings = {arm: [] for arm in arms}
    for number in range(pairs):
        for arm in list(arms)[:: -1 if number % 2 else 1]:
            readings[arm].append(measure(host, pools, *arms[arm], load))
    print(f"{load.concurrency} requests in flight, {pairs} pairs of fresh starts")
    for arm, results in readings.items():
        rate = fmean(each.inferences_per_s for each in results)
        p99 = fmean(each.latency_ms.p99 for each in results)
        print(f"  {arm:15}{rate:7,.0f} inferences/s, p99 {p99:,.0f} ms")
    both = zip(*readings.values(), strict=True)
    gain = mean_of([math.log(ours.inferences_per_s / its.inferences_per_s) for its, ours in both])
    low, high = map(percent, gain.interval(RISK))
    print(f"  ours against its: {percent(gain.value):+.1f}% ({low:+.1f}% to {high:+.1f}%)")
    return high >= 0


def parse_options():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--work", type=Path, default=Path("results", ".model-analyzer"))
    parser.add_argument("--again", choices=("analyzer", "study"), action="append", default=[])
    parser.add_argument("--time-budget", help="default: a fifth of Model Analyzer's time")
    parser.add_argument("--concurrency", type=int, default=256, help="of our study's load")
    parser.add_argument("--study-flags", default=TIMING, help=f"default: '{TIMING}'")
    parser.add_argument("--pairs", type=int, default=6)
    parser.add_argument("--duration", default="4s", help="of each reading of a pair")
    parser.add_argument("--tiny", action="store_true", help="a search too small to mean anything")
    return parser.parse_args()


def main():
    options = parse_options()
    if reason := triton_wheel.why_not_here():
        sys.exit(f"Cannot run this benchmark: {reason}.")
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    sys.stdout.reconfigure(line_buffering=True)
    install()
    work = options.work.absolute()
    work.mkdir(parents=True, exist_ok=True)
    write_requests(work / "requests.json")
    if not (work / "host").exists():
        host_without_knobs(work / "host")
    os.environ["AUTOTUNE_HOST_ROOT"] = str(work / "host")
    os.environ["AUTOTUNE_STATE_DIR"] = str(work / "state")
    host = open_host(work / "host", work / "state")
    pools = split_cpus(read_topology(host), None, None)
    print(f"Server on CPUs {format_cpus(pools.server)}, client on {format_cpus(pools.client)}")
    # Without a count the runtime leaves the server's CPUs. Our own trials would be given this one.
    cores = len(read_topology(host).cores(pools.server))
    threads = f'parameters {{ key: "intra_op_thread_count" value {{ string_value: "{cores}" }} }}\n'
    model = model_folder(work / "models", CONFIGS[NAME] + threads)

    again = options.again
    its = kept(
        work / "analyzer.json", "analyzer" in again, lambda: run_analyzer(work, pools, options.tiny)
    )
    print(f"Model Analyzer {VERSION}: {its['seconds']:.0f} s, exit {its['exit']}, ", end="")
    print(f"{its['measurements']} measurements of {its['configs']} configs")
    print("  " + ", ".join(f"{name} {value}" for name, value in its["best"].items()))
    options.time_budget = options.time_budget or f"{int(AIM * its['seconds'])}s"
    ours = kept(work / "study.json", "study" in again, lambda: run_study(work, options))
    print(f"Our study: {ours['seconds']:.0f} s, {ours['server_starts']} starts")
    print(f"  autotune study {ours['flags']}")
    print(f"  {ours['verdict']} {ours['gain']} {ours['changes']}")
    share = ours["seconds"] / its["seconds"]
    print(f"Ours took {share:.2f} of its time ({1 / share:.1f} times as fast)")

    arms = {
        "Model Analyzer": (model_folder(work / "chosen", its["config"]), {}),
        "ours": (model, ours["best"]["settings"]),
    }
    misses = ["the time"] if share > MOST_SHARE else []
    for in_flight in dict.fromkeys((ours["concurrency"], int(its["best"]["Concurrency"]))):
        load = LoadSpec(
            concurrency=in_flight,
            input_data=str(work / "requests.json"),
            warmup="2s",
            duration=options.duration,
        )
        if not side_by_side(host, pools, arms, load, options.pairs):
            misses.append(f"the throughput at {in_flight} in flight")
    sys.exit(f"Missed: {' and '.join(misses)}." if misses else 0)


if __name__ == "__main__":
    main()
