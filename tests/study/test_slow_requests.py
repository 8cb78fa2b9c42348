"""Requests that take seconds, so that every load runs well past its measured time."""

from dataclasses import dataclass, replace

import pytest

from autotune.measurement import Latency
from autotune.study.method.phases import tune
from autotune.study.method.sweep import KEPT_SHARE
from autotune.study.method.verdict import verdict_of
from autotune.study.plan.budget import FEWEST_PAIRS, Budget
from tests.simulation import Troubled
from tests.slow_starts import token_server

LATENCY_S = 6


@dataclass
class SlowRequests(Troubled):
    """Times as llama-server had them: a run takes 35 s, and each further load four rounds more."""

    rounds: int = 4

    def measure(self, run, rival):
        self.now += 34 + (self.rounds * LATENCY_S if run.role in ("rehearse", "sustain") else 0)
        outcome = super().measure(run, rival)
        metrics = replace(outcome.metrics, latency_ms=Latency(1000 * LATENCY_S))
        return replace(outcome, metrics=metrics)


@pytest.mark.parametrize("rounds", [4, 7], ids=["as foreseen", "longer still"])
@pytest.mark.parametrize("seconds", [720, 900])
def test_the_last_checks_leave_room_for_the_pairs(seconds, rounds):
    host = SlowRequests(token_server(0, gain=1.0), 0, 0.01, p99_limit=100, rounds=rounds)
    lab = host.lab(Budget(seconds * (1 - KEPT_SHARE)))
    lab.whole_budget, lab.rehearsal_starts = Budget(seconds), 1

    tune(lab)

    assert len(verdict_of(lab.store, lab.space, 1).paired.ratios) >= FEWEST_PAIRS
    assert sum(run.role == "sustain" for run in lab.runs) == 2
    assert host.now <= seconds
