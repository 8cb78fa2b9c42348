"""How often the gate of `verify --against` fails a candidate, in simulation.

    python -m tests.benchmarks.gate [GATES]

It drives the real pairs, stopping rule and verdict with simulated readings, at 5% noise, with
twelve pairs at most and an allowed drop of 5%. It exits 1 if a target is missed.
"""

import sys
from dataclasses import dataclass
from statistics import fmean

import optuna

from autotune.measurement import Measurement
from autotune.study.method.gate import gate_verdict, run_gate
from autotune.study.method.lab import Lab
from autotune.study.plan.budget import Budget
from autotune.study.plan.gate import Gate, Side
from autotune.study.plan.verification import DEFAULT_STARTS
from autotune.study.runs.run import Outcome
from autotune.study.space.space import Space
from autotune.study.storage.store import Store
from tests.simulation import reading

NOISE = 0.05
GATE = Gate(Side("old", {}, ""), Side("new", {}, ""), max_drop=0.05, compares_answers=False)
TWELVE_PAIRS = Budget(3600, starts=DEFAULT_STARTS)
LEAST_CAUGHT, MOST_FALSE_ALARMS = 0.95, 0.05


def served(score, **metrics):
    return Outcome(state="ok", score=score, metrics=Measurement(1, 1, 1, 1, None, **metrics))


def lab_for(outcome_of, seed=0, sign=1, budget=TWELVE_PAIRS, store=None):
    """Each run takes a second, and ends as `outcome_of(run)` says."""
    store = store or Store(optuna.create_study())
    before = len(store.runs)
    return Lab(
        store,
        Space((), {}),
        sign,
        budget,
        seed,
        measure=lambda run, rival: outcome_of(run),
        clock=lambda: len(store.runs) - before,
    )


def verdict_from(lab):
    run_gate(lab, GATE)
    return gate_verdict(lab.store, GATE, lab.sign)


def simulated(drop, seed, *, noise=NOISE, sign=1, drift=False, budget=TWELVE_PAIRS):
    def outcome_of(run):
        speed = 1 - drop if run.arm == "candidate" else 1
        return served(reading(100 * speed**sign, seed, run.number, noise, drift))

    return verdict_from(lab_for(outcome_of, seed, sign, budget))


@dataclass(frozen=True)
class Rates:
    failed: float
    passed: float
    pairs: float

    def __str__(self):
        shares = f"{self.failed:7.1%} {self.passed:7.1%} {1 - self.failed - self.passed:13.1%}"
        return f"{shares} {self.pairs:6.1f}"


def rates(drop, gates, **options):
    verdicts = [simulated(drop, seed, **options) for seed in range(gates)]
    return Rates(
        failed=fmean(each.exit_code == 3 for each in verdicts),
        passed=fmean(each.conclusive and each.exit_code == 0 for each in verdicts),
        pairs=fmean(each.pairs for each in verdicts),
    )


def main(gates):
    cases = {
        "15% slower": (0.15, {}),
        "10% slower": (0.10, {}),
        "5% slower": (0.05, {}),
        "unchanged": (0, {}),
        "15% slower, drifting host": (0.15, {"drift": True}),
        "unchanged, drifting host": (0, {"drift": True}),
        "unchanged, 2% noise": (0, {"noise": 0.02}),
        "unchanged, up to 48 pairs": (0, {"budget": Budget(3600)}),
    }
    print(f"{f'{gates:,} gates each':26} {'failed':>7} {'passed':>7} {'inconclusive':>13}  pairs")
    found = {}
    for name, (drop, options) in cases.items():
        found[name] = rates(drop, gates, **options)
        print(f"{name:26} {found[name]}", flush=True)
    is_caught = found["15% slower"].failed >= LEAST_CAUGHT
    return is_caught and found["unchanged"].failed <= MOST_FALSE_ALARMS


if __name__ == "__main__":
    sys.exit(not main(int(sys.argv[1]) if sys.argv[1:] else 1000))
