"""SmolLM2 on llama-server: the defaults, the pick of a llama-bench sweep, and our profile.

    python -m tests.benchmarks.llama [BUDGET [ROUNDS]]

The study seeks the most output tokens a second within limits on both of a token's times. The limits
are set from the baseline's own times, so that they bind alike on any machine. All are then
started in turn with `autotune run` and loaded by `autotune bench`. No kernel knob is written.
"""

import json
import math
import os
import random
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from statistics import fmean

import psutil
import yaml

from autotune.host.knobs.placement import split_cpus
from autotune.host.machine.listener import free_ports
from autotune.host.machine.topology import read_topology
from autotune.servers.kinds.llama_cpp.knobs import USUAL_SLOTS
from autotune.stats import mean_of, percent
from autotune.units import format_cpus
from tests import llama_server
from tests.benchmarks.demos import host_without_knobs
from tests.host.trees import host_at
from tests.support import AUTOTUNE, autotune_json

CONCURRENCY, PROMPT_TOKENS, OUTPUT_TOKENS = 8, 8, 8  # as in the demo
LOAD = ["--concurrency", CONCURRENCY, "--prompt-tokens", PROMPT_TOKENS]
LOAD += ["--output-tokens", OUTPUT_TOKENS, "--warmup", "1s", "--duration", "4s"]
# Times the baseline's means. Twice the slots about double the time for each token.
ALLOWED = {"ttft": 1.5, "tpot": 2.5}


def write_profile(name, model, settings, pools):
    server = {"kind": "llama.cpp", "model": str(model), "binary": str(llama_server.SERVER)}
    profile = {"format": 1, "server": server, "settings": settings}
    Path(name).write_text(yaml.safe_dump(profile | {"server_cpus": format_cpus(pools.server)}))
    return name


def measure(profile, pools):
    """Starts a profile, and gives its output tokens a second and its two mean times."""
    port = free_ports(1)[0]
    address = f"127.0.0.1:{port}"
    command = [*AUTOTUNE, "run", profile, "--port", str(port), "--trust"]
    with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as server:
        try:
            llama_server.wait_until_ready(address, server)
            [level] = autotune_json(
                *("bench", "-u", address, "--protocol", "openai-chat", *LOAD),
                preexec_fn=lambda: os.sched_setaffinity(0, pools.client),
            )["levels"]
        finally:
            server.kill()
    assert not level["errors"], level["error_messages"]
    llm = level["llm"]
    times = {name: llm[f"{name}_ms"]["mean"] for name in ALLOWED}
    return {"tokens": llm["output_tokens_per_s"], **times}


def sweep(model, pools):
    """Gives the settings with which llama-bench reads and answers one such request soonest."""
    threads = sorted({1, max(1, len(pools.server) // 2), len(pools.server)})
    command = [llama_server.SERVER.with_name("llama-bench"), "-m", model, "-o", "json", "-r", "3"]
    command += ["-p", "0", "-n", "0", "-pg", f"{PROMPT_TOKENS},{OUTPUT_TOKENS}", "-fa", "0,1"]
    command += ["-b", "256,2048", "-ub", "64,256", "-t", ",".join(map(str, threads))]
    done = subprocess.run(
        command,
        capture_output=True,
        check=True,
        preexec_fn=lambda: os.sched_setaffinity(0, pools.server),
    )
    best = max(json.loads(done.stdout), key=lambda row: row["avg_ts"])
    settings = {name: best[name] for name in ("n_batch", "n_ubatch")}
    return settings | {"threads": best["n_threads"], "flash_attn": bool(best["flash_attn"])}


def study(model, limits, budget):
    words = ["--server", "llama.cpp", "--model", model, "--server-binary", llama_server.SERVER]
    words += ["--objective", "tokens", "--time-budget", budget, "--tune", "server", *LOAD]
    for name, limit in limits.items():
        words += ["--slo", f"{name}.mean={limit}ms"]
    verdict = autotune_json("study", *words, expect=(0, 3))
    print(f"study: {verdict['verdict']}, gain {verdict['gain']}, changes {verdict['changes']}")
    print(f"  {verdict['server_starts']} starts; answers moved {verdict['moved_answers']}")
    print("".join(f"  {note}\n" for note in verdict["notes"]), end="", flush=True)
    if verdict["profile"]:
        return {"ours": verdict["profile"]}
    # The study keeps the baseline. Its leader shows whether that passed over a gain.
    trials = autotune_json("trials", "--state", "ok", "--top", 2)["trials"]
    if not (leader := next((run for run in trials if run["role"] == "search"), None)):
        return {}
    print(f"  its leading trial: {leader['settings']}")
    autotune_json("export", "--trial", leader["number"], "-o", "leader.yaml")
    return {"our leading trial, unconfirmed": "leader.yaml"}


def print_table(readings, limits):
    print("| Settings | Output tokens/s | Against the defaults | TTFT ms | TPOT ms | In limits |")
    print("|---|--:|---|--:|--:|--:|")
    for arm, runs in readings.items():
        means = {name: fmean(run[name] for run in runs) for name in runs[0]}
        kept = sum(all(run[name] <= limit for name, limit in limits.items()) for run in runs)
        change = ""
        if arm != "defaults":
            pairs = zip(runs, readings["defaults"], strict=True)
            gain = mean_of([math.log(run["tokens"] / base["tokens"]) for run, base in pairs])
            low, high = map(percent, gain.interval(0.05))
            change = f"{percent(gain.value):+.1f}% ({low:+.1f}% to {high:+.1f}%)"
        times = f"{means['ttft']:.0f} | {means['tpot']:.1f}"
        print(f"| {arm} | {means['tokens']:.1f} | {change} | {times} | {kept} of {len(runs)} |")


def compare(model, host_root, budget="16m", rounds="5"):
    pools = split_cpus(read_topology(host_at(host_root)), None, None)
    # By itself the server counts the host's cores. A study's baseline has those of its own CPUs.
    own_choice = {"parallel": USUAL_SLOTS, "threads": psutil.cpu_count(logical=False)}
    arms = {
        "defaults": write_profile("defaults.yaml", model, own_choice, pools),
        "our baseline": write_profile("baseline.yaml", model, {"parallel": USUAL_SLOTS}, pools),
    }
    first = measure(arms["our baseline"], pools)
    limits = {name: round(times * first[name]) for name, times in ALLOWED.items()}
    print(f"server on CPUs {format_cpus(pools.server)}; limits on the means, in ms: {limits}")
    began = time.monotonic()
    pick = sweep(model, pools)
    print(f"llama-bench: {pick}, in {time.monotonic() - began:.0f} s", flush=True)
    arms["llama-bench"] = write_profile("sweep.yaml", model, pick, pools)
    arms |= study(model, limits, budget)
    readings = {arm: [] for arm in arms}
    for number in range(int(rounds)):
        for arm in random.Random(number).sample(list(arms), len(arms)):
            readings[arm].append(measure(arms[arm], pools))
    print_table(readings, limits)


if __name__ == "__main__":
    llama_server.install()
    smollm2 = llama_server.smollm2()
    with tempfile.TemporaryDirectory() as folder:
        os.chdir(folder)
        root = host_without_knobs(Path(folder, "host"))
        os.environ["AUTOTUNE_HOST_ROOT"] = str(root)
        os.environ["AUTOTUNE_STATE_DIR"] = str(Path(folder, "state"))
        compare(smollm2, root, *sys.argv[1:])
