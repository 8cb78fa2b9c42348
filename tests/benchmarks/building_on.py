"""Simulated studies that build on an old one, against cold starts. Exits 1 on a missed target."""

import argparse
import os
import sys
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from itertools import product
from statistics import fmean, median

os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # the matrices are tiny; use processes instead

from tests import shifts

FIRST_SEED = 100  # the search was tuned on seeds below it
MOST_COST = 4


def race(name, case):
    return shifts.race(name, *case)


def report(name, results):
    """Prints one shift's figures, and says whether they meet its target."""
    cold, warm = zip(*results, strict=True)
    costs = [after - before for before, after in results]
    if name in shifts.MISLEADING:
        target, met = f"costs at most {MOST_COST}", median(costs) <= MOST_COST
    else:
        target, met = "at most half", median(warm) <= median(cold) / 2
    figures = "".join(
        f"{f'{median(each):g} ({fmean(each):.1f})':>14}" for each in (cold, warm, costs)
    )
    print(f"{name:18}{figures}  {target}{'' if met else '  MISSED'}", flush=True)
    return met


if __name__ == "__main__":
    every = [*shifts.SHIFTS, *shifts.MISLEADING]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", choices=every, action="append")
    parser.add_argument("--seeds", type=int, default=10, help="for each family")
    args = parser.parse_args()
    cases = list(product(shifts.FAMILIES, range(FIRST_SEED, FIRST_SEED + args.seeds)))
    print(f"Trials to 95% of the best: the median (and the mean) of {len(cases)} studies.")
    print(f"One that has not got there in {shifts.MOST_TRIALS} counts as {shifts.MOST_TRIALS + 1}.")
    print(f"{'':18}{'cold':>14}{'built on':>14}{'difference':>14}")
    with ProcessPoolExecutor() as pool:
        met = [
            report(name, list(pool.map(partial(race, name), cases))) for name in args.only or every
        ]
    sys.exit(not all(met))
