"""The rehearsal: the export's own launch must serve all that the baseline's serves.

A trial opens one protocol, loads one model and sends one load. Production asks for more, so the
candidate is started as it would ship and probed. What it lacks is then asked of the baseline.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from statistics import fmean

from autotune.knobs import Settings
from autotune.study.method.lab import REHEARSED, Lab
from autotune.study.plan.budget import FEWEST_PAIRS
from autotune.study.runs.run import Probe, Run
from autotune.study.storage.store import Store

ROUNDS = 3
MOST_RUNNERS_UP = 2
SLOWER = 0.8  # of the baseline's speed. Like starts seldom differ so much three times running
MORE_FAILURES = 10  # times the baseline's share, where that fails some requests too
STARTING = "its first request"


@dataclass(frozen=True)
class RuledOut:
    """A candidate that does not serve something that the baseline serves."""

    settings: Settings
    what: str
    how: str
    rows: int | None = None  # of the request, if that is what it was


@dataclass(frozen=True)
class Rehearsed:
    """What the rehearsals found."""

    candidate: Settings | None  # the one that passed
    ruled_out: tuple[RuledOut, ...] = ()
    served: tuple[str, ...] = ()  # by that candidate
    unprobed: tuple[str, ...] = ()  # each with the reason


@dataclass(frozen=True)
class _Round:
    """One start of the candidate, and one of the baseline if there was anything to compare."""

    after: dict[str, Probe]
    before: dict[str, Probe]
    unprobed: tuple[str, ...]

    def lack(self, what: str, slowest: float) -> str | None:
        """Says how the candidate did worse at something than the baseline, if it did."""
        after, before = self.after.get(what), self.before.get(what)
        if not (after and before):
            return None
        if after.fault:
            fails_more = after.failed_share > MORE_FAILURES * before.failed_share
            return after.fault if fails_more else None
        if after.at_capacity and before.speed and (after.speed or 0) < slowest * before.speed:
            return f"it took {after.speed:,.0f} requests/s, and the baseline {before.speed:,.0f}"
        return None

    def is_open(self, what: str) -> bool:
        """Says whether the candidate failed at something that the baseline never came to."""
        return what in self.after and bool(self.after[what].fault) and what not in self.before


def stored_rehearsal(store: Store) -> Rehearsed | None:
    return store.recall(REHEARSED, Rehearsed)


def rehearse(
    lab: Lab, candidate: Settings, others: Callable[[], list[Settings]]
) -> Settings | None:
    """Gives the candidate if it passes, or else the first of the `others` that does."""

    def find() -> Rehearsed:
        ruled_out: list[RuledOut] = []
        queue = [candidate, *(each for each in others() if each != candidate)]
        for index, settings in enumerate(queue[: 1 + MOST_RUNNERS_UP]):
            if index and not _has_room(lab, index, settings):
                break
            rounds, objection = _rehearse_one(lab, index, settings)
            if not objection:
                return Rehearsed(settings, tuple(ruled_out), _served(rounds), _unprobed(rounds))
            ruled_out.append(objection)
        return Rehearsed(None, tuple(ruled_out))

    return lab.store.decide(REHEARSED, Rehearsed, find).candidate


def _has_room(lab: Lab, index: int, settings: Settings) -> bool:
    if lab.stored(f"rehearse/{index}/0/candidate"):
        return True
    return lab.pairs_left(settings, after_s=lab.rehearsal_seconds()) >= FEWEST_PAIRS


def _rehearse_one(lab: Lab, index: int, settings: Settings) -> tuple[list[_Round], RuledOut | None]:
    """Runs rounds until nothing is suspect, or a suspicion has outlasted them all."""
    slowest = SLOWER * min(1.0, _speed_ratio(lab, settings))
    rounds: list[_Round] = []
    suspects: list[str] = []
    for number in range(ROUNDS):
        rounds.append(_run_round(lab, f"rehearse/{index}/{number}", settings))
        asked = dict.fromkeys(what for each in rounds for what in each.after)
        suspects = [what for what in asked if _is_suspect(rounds, what, slowest)]
        # A candidate that did not start has shown nothing yet.
        if not suspects and any(not each.after[STARTING].fault for each in rounds):
            break
    for what in suspects:
        hows = [how for each in rounds if (how := each.lack(what, slowest))]
        if hows and _is_proven(rounds, what, slowest):
            rows = next(each.after[what].rows for each in rounds if what in each.after)
            return rounds, RuledOut(settings, what, hows[0], rows)
    return rounds, None


def _run_round(lab: Lab, step: str, settings: Settings) -> _Round:
    run = lab.run("rehearse", f"{step}/candidate", settings)
    after, before = _probes_of(run), {}
    if any(probe.fault or probe.at_capacity for probe in after.values()):
        baseline = lab.run("rehearse", f"{step}/baseline", lab.space.baseline)
        before = _probes_of(baseline) if baseline.ok else {}
    return _Round(after, before, run.unprobed)


def _probes_of(run: Run) -> dict[str, Probe]:
    first = Probe(STARTING) if run.ok else Probe(STARTING, run.reason, failed_share=1)
    return {probe.what: probe for probe in (first, *run.probes)}


def _is_suspect(rounds: Sequence[_Round], what: str, slowest: float) -> bool:
    """Says whether further rounds may yet prove that the candidate lacks something."""
    passes = sum(what in each.after and not each.after[what].fault for each in rounds)
    if _fails_requests(rounds, what):
        lacks = any(each.lack(what, slowest) or each.is_open(what) for each in rounds)
        return lacks and passes < 2
    tried = [each for each in rounds if what in each.after]
    return all(each.lack(what, slowest) or each.is_open(what) for each in tried)


def _is_proven(rounds: Sequence[_Round], what: str, slowest: float) -> bool:
    """Says whether a lack is more than chance.

    Failed requests count if they come on two starts, since a limit may be met only now and then.
    A lower speed or a failed start must come on every one.
    """
    against = sum(bool(each.lack(what, slowest)) or each.is_open(what) for each in rounds)
    return against >= (2 if _fails_requests(rounds, what) else ROUNDS)


def _fails_requests(rounds: Sequence[_Round], what: str) -> bool:
    return what != STARTING and any(what in r.after and r.after[what].fault for r in rounds)


def _speed_ratio(lab: Lab, settings: Settings) -> float:
    """Gives the candidate's speed over the baseline's, under the study's own load.

    An objective or a limit may give speed away, which other protocols then lose too.
    """
    after, before = (
        [run.metrics.requests_per_s for run in lab.runs_of(side) if run.metrics and run.score]
        for side in (settings, lab.space.baseline)
    )
    return fmean(after) / fmean(before) if after and before else 1.0


def _served(rounds: Sequence[_Round]) -> tuple[str, ...]:
    """Words what the candidate served, with both sides' speeds where they were compared."""
    good = {
        what: probe
        for each in rounds
        for what, probe in each.after.items()
        if what != STARTING and not (probe.fault or probe.is_detail)
    }
    largest = max((probe.rows or 0 for probe in good.values()), default=0)
    words = []
    for what, probe in good.items():
        speeds = [
            (each.before[what].speed, each.after[what].speed)
            for each in rounds
            if what in each.before and what in each.after and each.after[what].at_capacity
        ]
        both = [(before, after) for before, after in speeds if before and after]
        if both:
            before, after = (fmean(side) for side in zip(*both, strict=True))
            words.append(f"{what} ({before:,.0f} to {after:,.0f} requests/s)")
        elif probe.rows in (None, largest):
            words.append(what)
    return tuple(words)


def _unprobed(rounds: Sequence[_Round]) -> tuple[str, ...]:
    """Words what could not be tried, or failed on both sides and so shows nothing."""
    passed = {what for each in rounds for what, probe in each.after.items() if not probe.fault}
    failed = {
        what: probe
        for each in rounds
        for what, probe in each.after.items()
        if what not in passed and not (probe.is_detail or probe.rows)
    }
    words = [reason for each in rounds for reason in each.unprobed]
    for what, probe in failed.items():
        subject = "the export's launch" if what == STARTING else what
        words.append(f"{subject}, which failed with the baseline too ({probe.fault})")
    return tuple(dict.fromkeys(words))
