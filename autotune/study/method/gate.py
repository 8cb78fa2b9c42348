"""A gate: pairs of fresh runs of two servers, until a drop is confirmed or ruled out.

Its looks share one risk, as a confirmation's do. A candidate that is just at the allowed drop
therefore fails at most one time in forty, and passes no more often.
"""

import math
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass

from autotune.errors import OutOfTime, RunFailed
from autotune.files.profile import Gain
from autotune.measurement import CLIENT_IS_FULL
from autotune.metrics import METRICS
from autotune.stats import mean_of, percent
from autotune.study.method import failures
from autotune.study.method.confirm import MOST_PAIRS, Look, PairedResult, looks_for
from autotune.study.method.doubt import Doubt
from autotune.study.method.lab import Lab
from autotune.study.method.sustain import sustained_in
from autotune.study.method.verdict import Verdict
from autotune.study.plan.budget import FEWEST_PAIRS
from autotune.study.plan.gate import Gate
from autotune.study.runs.limits import ERRORS, MEMORY, unproven
from autotune.study.runs.run import NO_SERVICE, WRONG_ANSWERS, Run
from autotune.study.storage.store import Store

OPENING = "opening/baseline"
_SCHEDULE = "the gate's pairs"
_SPOIL_A_SCORE = (ERRORS, NO_SERVICE, WRONG_ANSWERS)

TOO_FEW_PAIRS = Doubt(f"the time budget did not hold {FEWEST_PAIRS} pairs of runs", "time")
TOO_NOISY = Doubt("the pairs can neither confirm the drop nor rule it out", "time")
BASELINE_FAILED = Doubt("the baseline failed too often to be compared with", "a steady server")
FAILED_BY_CHANCE = Doubt("the candidate failed, but chance could explain that", "a steady server")
CLIENT_WAS_FULL = Doubt("the client was the limit, and not the server", "a steady server")


@dataclass(frozen=True)
class Schedule:
    """The order of the runs and the stopping rule, which are stored before the first pair."""

    looks: tuple[Look, ...]
    candidate_first: tuple[bool, ...]


def run_gate(lab: Lab, gate: Gate) -> None:
    """Runs whatever pairs the stored gate still lacks."""
    arms = [("baseline", gate.baseline.settings), ("candidate", gate.candidate.settings)]
    with suppress(OutOfTime):
        # It counts in no pair: it warms the host, and shows the right answers and a run's length.
        lab.run("baseline", OPENING, gate.baseline.settings)
        schedule = lab.store.decide(_SCHEDULE, Schedule, lambda: _schedule(lab, gate))
        for pair, candidate_first in enumerate(schedule.candidate_first):
            for arm, settings in reversed(arms) if candidate_first else arms:
                lab.run("confirm", f"confirm/{pair}/{arm}", settings)
            if _is_settled(schedule, lab.runs, pair + 1, gate, lab.sign):
                break
    if not _runs_of("candidate", lab.runs):
        # "Cannot tell" exits 0, and a candidate that hangs as it starts must not.
        raise RunFailed(
            "The time budget ended before the candidate had been measured once.",
            "Give a longer --time-budget, or see in its log whether it hangs.",
        )
    lab.store.keep("finished", True)


def _schedule(lab: Lab, gate: Gate) -> Schedule:
    pairs = max(FEWEST_PAIRS, min(MOST_PAIRS, lab.pairs_left(gate.candidate.settings)))
    # Two pairs at a time take opposite orders, so that steady drift cancels. The baseline leads,
    # since its second start shows which answers vary before the candidate is held to them.
    rng, order = lab.rng("gate"), [False, True]
    while len(order) < pairs:
        order += rng.sample([True, False], 2)
    return Schedule(looks_for(pairs), tuple(order[:pairs]))


def _is_settled(schedule: Schedule, runs: Sequence[Run], pairs: int, gate: Gate, sign: int) -> bool:
    """Says whether to stop after this many pairs. A resumed gate's later runs have no say."""
    baseline, candidate = (_runs_of(arm, runs)[:pairs] for arm in ("baseline", "candidate"))
    failed = failures.failed(candidate)
    if failures.unexcused(candidate, baseline):
        # After one failure, the baseline may yet show that the host is to blame.
        return len(failed) > 1 or not failures.may_be_chance(failed[0])
    look = next((look for look in schedule.looks if look.pairs == pairs), None)
    return bool(look and _judge(baseline, candidate, look.risk, gate, sign).conclusive)


def gate_verdict(store: Store, gate: Gate, sign: int) -> Verdict | None:
    """Concludes from the stored runs. It gives None until the gate has finished."""
    schedule = store.recall(_SCHEDULE, Schedule)
    if not (schedule and store.recall("finished", bool)):
        return None
    baseline, candidate = _runs_of("baseline", store.runs), _runs_of("candidate", store.runs)
    pairs = min(len(baseline), len(candidate))
    # Pairs that ended between two looks have all the risk that no earlier look has used.
    later = [look for look in schedule.looks if look.pairs >= pairs]
    risk = later[0].risk if later[0].pairs == pairs else sum(look.risk for look in later)
    return _judge(baseline, candidate, risk, gate, sign)


def _runs_of(arm: str, runs: Sequence[Run]) -> list[Run]:
    """Lists one side's finished runs, in the order of their pairs."""
    return [run for run in runs if run.role == "confirm" and run.finished and run.arm == arm]


def _judge(
    baseline: list[Run], candidate: list[Run], risk: float, gate: Gate, sign: int
) -> Verdict:
    pairs = list(zip(baseline, candidate, strict=False))
    ratios = [
        after.merit(sign) - before.merit(sign)
        for before, after in pairs
        if _has_fair_score(before) and _has_fair_score(after)
    ]
    interval = None
    if len(ratios) >= FEWEST_PAIRS:
        estimate = mean_of(ratios)
        interval = (estimate.value, *estimate.interval(risk))
    floor = math.log1p(-gate.max_drop)
    is_slower = bool(interval and interval[2] < floor)
    fault = _fault(baseline, candidate)
    if fault:
        doubt = None
    elif is_slower:
        doubt = CLIENT_WAS_FULL if _client_was_full(candidate) else None
    else:
        doubt = _why_no_pass(baseline, candidate, interval[1] - floor if interval else None)
    is_worse = bool(fault) or (is_slower and not doubt)
    gain = None
    if interval:
        value, low, high = map(percent, interval)
        gain = Gain(percent=value, low=low, high=high)
    return Verdict(
        "worse" if is_worse else "no_drop_shown",
        best=gate.candidate.settings,
        baseline_runs=baseline,
        best_runs=candidate,
        sustained=sustained_in([], sign),
        paired=PairedResult(
            baseline[: len(pairs)],
            candidate[: len(pairs)],
            ratios,
            interval,
            candidate_fault=fault,
            baseline_fails=failures.mostly_failed(baseline),
            is_worse=is_worse,
        ),
        gain=gain,
        doubt=doubt,
    )


def _has_fair_score(run: Run) -> bool:
    """Says whether a run's score is that of right answers. It may have broken another limit."""
    return bool(run.score) and not any(fault.endswith(_SPOIL_A_SCORE) for fault in run.faults)


def _fault(baseline: Sequence[Run], candidate: Sequence[Run]) -> str | None:
    """Gives the failure that the candidate is to blame for, if there is one."""
    if not (run := failures.unexcused(candidate, baseline)):
        return None
    broken = {check.name for check in run.checks if check.broken}
    was_only_late = bool(broken) and broken <= METRICS.keys() - {ERRORS, MEMORY}
    is_lone = len(failures.failed(candidate)) == 1 and len(candidate) > FEWEST_PAIRS
    # One stall of a shared host is enough to break a limit on latency once.
    return None if is_lone and was_only_late and not run.wrong_answers else run.reason


def _why_no_pass(baseline: list[Run], candidate: list[Run], margin: float | None) -> Doubt | None:
    """Finds what stands in the way of a pass. `margin` is the interval's, above the worst drop."""
    if failures.failed(candidate):
        return FAILED_BY_CHANCE
    if margin is None:
        return TOO_FEW_PAIRS if all(map(_has_fair_score, baseline)) else BASELINE_FAILED
    if margin <= 0:
        return TOO_NOISY
    if _client_was_full(baseline):
        return CLIENT_WAS_FULL
    cause = unproven(candidate)
    return Doubt(f"with the candidate, {cause}", "time") if cause else None


def _client_was_full(runs: Sequence[Run]) -> bool:
    """Says whether a side may be faster than it read, in half its runs or more."""
    full = [run for run in runs if run.metrics and run.metrics.warnings_starting(CLIENT_IS_FULL)]
    return 2 * len(full) >= len(runs)
