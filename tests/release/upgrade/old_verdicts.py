"""Prints, as JSON, many made-up confirmations as the first release stores and judges them.

Real studies of a toy have plain results. These are near each edge of the rule: small gains, and
sides that fail now and then. Only the first release can run this.
"""

import json
import random
from types import SimpleNamespace

from autotune.study.confirm import Confirmation, looks_for, standing
from autotune.study.verdict import verdict_of
from pydantic import TypeAdapter

from autotune.study.method import Pick
from autotune.study.runs import Run

BASELINE, CANDIDATE = {"workers": 1}, {"workers": 4}


def stored(record):
    return TypeAdapter(type(record)).dump_python(record, mode="json")


def confirmation(seed):
    rng = random.Random(seed)
    pairs, noise = rng.choice([3, 6, 12]), rng.choice([0.001, 0.02])
    worth = {"baseline": 100, "candidate": rng.choice([90, 99.5, 100, 100.5, 103, 150])}
    failing = {"baseline": rng.choice([0, 0, 0.5, 1]), "candidate": rng.choice([0, 0, 0.2])}
    plan, runs = Confirmation(CANDIDATE, looks_for(pairs), (False,) * pairs), []

    def run(arm, role, step):
        outcome = {"state": "ok", "score": worth[arm] * rng.lognormvariate(0, noise)}
        if rng.random() < failing[arm]:
            score = rng.choice([None, outcome["score"]])
            outcome = {"state": "infeasible", "reason": "it failed", "score": score}
        settings = BASELINE if arm == "baseline" else CANDIDATE
        runs.append(
            Run(number=len(runs), role=role, step=step, host="", settings=settings, **outcome)
        )

    run("baseline", "baseline", "baseline")
    while not standing(plan, runs, 1):
        pair = len(runs) // 2
        for arm in worth:
            run(arm, "confirm", f"confirm/{pair}/{arm}")
    decisions = {"finished": True, "confirmation": plan}
    if seed % 2:  # the others are verifications
        decisions["candidate"] = Pick(CANDIDATE)
    store = SimpleNamespace(runs=runs, recall=lambda name, kind: decisions.get(name))
    verdict = verdict_of(store, SimpleNamespace(baseline=BASELINE), 1)
    return {
        "decisions": {name: stored(each) for name, each in decisions.items()},
        "runs": [stored(each) for each in runs],
        "verdict": [verdict.kind, verdict.best, verdict.pairs, stored(verdict.gain)],
    }


if __name__ == "__main__":
    print(json.dumps([confirmation(seed) for seed in range(500)]))
