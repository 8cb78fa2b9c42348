"""`autotune bench` against the real perf_analyzer, in turn, on the same Triton.

    python -m tests.benchmarks.load [CASE...]

Triton has half of the CPUs and the client the rest. Neither tool's own figures are used: requests
are counted by Triton, and CPU time by the kernel, over the tool's whole process tree.
"""

import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import psutil

from autotune.load.protocols.kserve_http import KserveHttp
from autotune.load.traffic import Target
from autotune.units import format_cpus
from tests import triton_wheel
from tests.load.triton import serving
from tests.support import AUTOTUNE

CASES = {
    f"{model}-{transport}": (model, rows, transport)
    for model, rows in (("tiny", 1), ("criteo", 64))
    for transport in ("http", "grpc")
}
CONCURRENCY = 16
ROUNDS = 7
SPAN_S = 3
POINTS = 3  # of ours; perf_analyzer cannot take under 18 s, so one of its points will do
MOST_CPU, LEAST_THROUGHPUT, MOST_TIME = 0.5, 0.95, 0.25


def write_steps(path, model):
    random = np.random.default_rng(0)
    steps = [
        {"X": random.random(4).tolist()}
        if model == "tiny"
        else {"ids": random.integers(1000, size=26).tolist(), "dense": random.random(13).tolist()}
        for _ in range(256)
    ]
    path.write_text(json.dumps({"data": steps}))


def tree_cpu_s(pid):
    root = psutil.Process(pid)
    return sum(sum(each.cpu_times()[:2]) for each in (root, *root.children(recursive=True)))


def under_load(argv, environment, served):
    """CPU µs a request and requests a second, once the tool has run for half a second."""
    before = served()
    with subprocess.Popen(argv, env=environment, stdout=subprocess.DEVNULL) as tool:
        try:
            while served() < before + 100:
                assert tool.poll() is None, f"{argv} ended early"
                time.sleep(0.05)
            time.sleep(0.5)
            first = np.array([served(), time.monotonic(), tree_cpu_s(tool.pid)])
            time.sleep(SPAN_S)
            last = np.array([served(), time.monotonic(), tree_cpu_s(tool.pid)])
        finally:
            tool.kill()
    time.sleep(0.2)
    requests, seconds, cpu_s = last - first
    return 1e6 * cpu_s / requests, requests / seconds


def one_point(argv, environment):
    """Seconds from start to exit with the tool's default settings, and whether it got steady."""
    start = time.monotonic()
    done = subprocess.run(argv, env=environment, capture_output=True, text=True)
    unsteady = "not steady" in done.stdout or "Failed to obtain stable" in done.stderr
    assert done.returncode == 0 or unsteady, done.stderr
    return time.monotonic() - start, not unsteady


def compare(name, triton, folder, pin):
    model, rows, transport = CASES[name]
    write_steps(folder / "steps.json", model)
    flags = [
        *("-m", model, "-u", triton.addresses[f"kserve-{transport}"], "-i", transport),
        *("-b", str(rows), "--concurrency-range", str(CONCURRENCY)),
        *("--input-data", folder / "steps.json"),
    ]
    peer, peer_environment = triton_wheel.perf_analyzer_command()
    tools = {
        "ours": ([*pin, *AUTOTUNE, "bench", *flags], None),
        "peer": ([*pin, *peer, *flags], peer_environment),
    }
    long_enough = {"ours": ["--warmup", "0s", "--duration", "60s"], "peer": ["-p", "20000"]}

    def served():
        protocol = KserveHttp(Target("kserve-http", model))
        return protocol.statistics(triton.addresses["kserve-http"])["success"]

    readings = {"ours": [], "peer": []}
    for number in range(ROUNDS):
        for tool in sorted(tools, reverse=number % 2 == 1):
            argv, environment = tools[tool]
            readings[tool].append(under_load([*argv, *long_enough[tool]], environment, served))
    ours, peers = np.array(readings["ours"]), np.array(readings["peer"])
    points = [one_point(*tools["ours"]) for _ in range(POINTS)]
    peer_s, peer_steady = one_point(*tools["peer"])
    our_s = statistics.median(seconds for seconds, _ in points)

    cpu, throughput = np.median(ours / peers, axis=0)
    low, high = (ours / peers).min(axis=0), (ours / peers).max(axis=0)
    (our_cpu, our_rate), (peer_cpu, peer_rate) = np.median(ours, axis=0), np.median(peers, axis=0)
    times = ", ".join(f"{seconds:.1f}{'' if steady else ' unsteady'}" for seconds, steady in points)
    lines = [
        (
            "CPU µs a request",
            our_cpu,
            peer_cpu,
            cpu,
            cpu <= MOST_CPU,
            f"{low[0]:.2f} to {high[0]:.2f}",
        ),
        (
            "Requests/s",
            our_rate,
            peer_rate,
            throughput,
            throughput >= LEAST_THROUGHPUT,
            f"{low[1]:.2f} to {high[1]:.2f}",
        ),
        (
            "Seconds a point",
            our_s,
            peer_s,
            our_s / peer_s,
            our_s / peer_s <= MOST_TIME,
            times + ("" if peer_steady else "; perf_analyzer unsteady"),
        ),
    ]
    print(f"\n{name:18}{'autotune':>10}{'perf_analyzer':>15}{'ratio':>7}")
    for label, our, theirs, ratio, met, detail in lines:
        verdict = "ok" if met else "MISSED"
        print(
            f"{label:18}{our:10,.1f}{theirs:15,.1f}{ratio:7.2f}  {verdict} ({detail})", flush=True
        )
    return all(line[4] for line in lines)


def main():
    if reason := triton_wheel.why_not_here():
        sys.exit(f"Cannot run this benchmark: {reason}.")
    cpus = sorted(os.sched_getaffinity(0))
    halves = cpus[: len(cpus) // 2] or cpus, cpus[len(cpus) // 2 :]
    server, client = (("taskset", "-c", format_cpus(half)) for half in halves)
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        with serving(folder, ("tiny", "criteo"), server) as triton:
            met = [compare(case, triton, folder, client) for case in sys.argv[1:] or CASES]
    sys.exit(0 if all(met) else 1)


if __name__ == "__main__":
    main()
