"""A user's program: python pool_user.py MODULE START_METHOD PROCESSES [FIRST_IMPORT]."""

import importlib
import json
import multiprocessing
import os
import sys
from pathlib import Path

name, method, count, *first = sys.argv[1:]
sys.path.insert(0, "out")
tuned = importlib.import_module(name)
for each in first:
    importlib.import_module(each)


def task(barrier):
    """The CPUs of every thread, after a call."""
    barrier.wait(60)  # so that each process gets one task
    try:
        if name == "tuned_ctranslate2":
            assert tuned.translate([["bake", "milo"]] * 40) == [["ekab", "olim"]] * 40
        else:
            import numpy

            assert tuned.infer({"x": -numpy.ones((2, 300), "float32")})[0].max() == 0
    except RuntimeError as error:
        return {"error": str(error)}
    threads = [sorted(os.sched_getaffinity(int(each))) for each in os.listdir("/proc/self/task")]
    maps = Path("/proc/self/numa_maps")
    return {
        "pid": os.getpid(),
        "threads": threads,
        "bound": maps.exists() and "bind:" in maps.read_text(),
    }


if __name__ == "__main__":
    context = multiprocessing.get_context(method)
    # Every process is replaced after its task.
    with context.Manager() as manager, context.Pool(int(count), tuned.start, (), 1) as pool:
        barrier = manager.Barrier(int(count))
        print(json.dumps([pool.map(task, [barrier] * int(count), 1) for _ in range(2)]))
