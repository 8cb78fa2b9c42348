"""How near a sizing comes to the truth, and how often its interval holds it, on the made-up clock.

Usage: python -m tests.benchmarks.sizing [SIZINGS [QUEUE...]]. Each sizing has four runs of its own.
"""

import os
import sys
from statistics import median
from tempfile import TemporaryDirectory

from tests.sizing.queues import Queue, sized

RUNS = 4
QUEUES = [
    Queue(1, 0.005, 0, "p99", 0.025),
    Queue(1, 0.005, 0, "p99", 0.1),
    Queue(1, 0.005, 1, "p99", 0.1),
    Queue(4, 0.02, 0.5, "p99", 0.1),
    Queue(2, 0.2, 0.5, "p90", 1),
    Queue(1, 0.1, 0, "mean", 0.5),
]


def measure(queue, sizings):
    truth = queue.true_rate(200_000)
    found = [sized([queue.run(RUNS * each + n) for n in range(RUNS)]) for each in range(sizings)]
    errors = [each.host_rate / truth - 1 for each in found]
    near = sum(abs(error) <= 0.1 for error in errors)
    covered = sum(each.host_rate_low <= truth <= each.host_rate_high for each in found)
    return (
        f"{queue}: truth {truth:.3g}/s, median error {median(errors):+.1%} "
        f"({min(errors):+.1%} to {max(errors):+.1%}), within 10% in {near} of {sizings}, "
        f"inside the interval in {covered}"
    )


if __name__ == "__main__":
    sizings, *chosen = list(map(int, sys.argv[1:])) or [20]
    with TemporaryDirectory() as folder:
        os.chdir(folder)
        for number in chosen or range(len(QUEUES)):
            print(measure(QUEUES[number], sizings), flush=True)
