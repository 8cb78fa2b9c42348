"""A runtime in a plain loop, with no code of autotune's. It prints the inferences a second.

python plain_loop.py JOB, where JOB is JSON: kind, model, settings, cpus, seconds, and the input.
"""

import itertools
import json
import multiprocessing
import os
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

WARMUP_S = 1


def onnxruntime_call(job, cores):
    import numpy as np
    import onnxruntime as ort

    settings, options = job["settings"], ort.SessionOptions()
    options.intra_op_num_threads = settings["intra_op_num_threads"] or cores
    options.inter_op_num_threads = settings.get("inter_op_num_threads") or cores
    options.execution_mode = getattr(ort.ExecutionMode, settings["execution_mode"])
    level = settings["graph_optimization_level"]
    options.graph_optimization_level = getattr(ort.GraphOptimizationLevel, level)
    options.enable_cpu_mem_arena = settings["enable_cpu_mem_arena"]
    spin = "1" if settings["allow_spinning"] else "0"
    options.add_session_config_entry("session.intra_op.allow_spinning", spin)
    options.add_session_config_entry("session.inter_op.allow_spinning", spin)
    provider = settings.get("provider", "CPUExecutionProvider")
    session = ort.InferenceSession(job["model"], options, [provider])
    ids = np.random.default_rng(0).integers(1000, 20_000, (job["rows"], job["tokens"]))
    feed = {"input_ids": ids, "attention_mask": ids * 0 + 1, "token_type_ids": ids * 0}
    return lambda: len(session.run(None, feed)[0])


def ctranslate2_call(job, cores):
    import ctranslate2

    settings = job["settings"]
    threads = {name: settings[name] for name in ("inter_threads", "intra_threads")}
    if not threads["intra_threads"]:
        threads["intra_threads"] = min(4, max(1, cores // threads["inter_threads"]))
    translator = ctranslate2.Translator(job["model"], **threads)
    lines = Path(job["source"]).read_text(encoding="utf-8").splitlines()
    sentences = itertools.cycle([line.split() for line in lines])
    rows = settings["batch_size"]
    return lambda: len(translator.translate_batch(list(itertools.islice(sentences, rows))))


def worker(job, cores, together):
    os.sched_setaffinity(0, itertools.chain(*cores))
    make = onnxruntime_call if job["kind"] == "onnxruntime" else ctranslate2_call
    call = make(job, len(cores))

    def rate_over(seconds):
        start, rows = time.perf_counter(), 0
        while time.perf_counter() - start < seconds:
            rows += call()
        return rows / (time.perf_counter() - start)

    def loop(_=None):
        rate_over(WARMUP_S)
        rate = rate_over(job["seconds"])
        call()  # so that no other loop ends its count on a quieter machine
        return rate

    together.wait(600)
    if (loops := job["settings"].get("inter_threads", 1)) == 1:
        return loop()
    with ThreadPoolExecutor(loops) as threads:
        return sum(threads.map(loop, range(loops)))


def cores_of(cpus, physical):
    cores = {}
    for cpu in cpus:
        siblings = Path(f"/sys/devices/system/cpu/cpu{cpu}/topology/thread_siblings_list")
        cores.setdefault(siblings.read_text(), []).append(cpu)
    return [core[:1] if physical else core for core in cores.values()]


if __name__ == "__main__":
    job = json.loads(sys.argv[1])
    cores = cores_of(job["cpus"], job["settings"].get("cpu_binding") == "physical")
    count = job["settings"]["replicas"]
    each = len(cores) // count
    spawn = multiprocessing.get_context("spawn")
    with spawn.Manager() as manager, spawn.Pool(count) as pool:
        together = manager.Barrier(count)
        shares = [(job, cores[n * each : (n + 1) * each], together) for n in range(count)]
        print(sum(pool.starmap(worker, shares, 1)))
