"""The verdict, as a pure function of what a study stored."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

from autotune.files.profile import Gain
from autotune.knobs import Settings
from autotune.stats import percent
from autotune.study.method import doubt as doubts
from autotune.study.method import screen
from autotune.study.method.choice import Selection
from autotune.study.method.confirm import (
    SMALLEST_GAIN,
    Confirmation,
    PairedResult,
    final_result,
    looks_for,
    reserved_pairs,
)
from autotune.study.method.doubt import Doubt
from autotune.study.method.failures import failed, mostly_failed
from autotune.study.method.first_release import FirstReleaseResult, first_release_result
from autotune.study.method.live import live_effects
from autotune.study.method.phases import CANNOT_TELL, ONE_START
from autotune.study.method.rehearsal import stored_rehearsal
from autotune.study.method.sustain import Sustained, sustained_in
from autotune.study.runs.run import Run, best_of, noise_of
from autotune.study.space.space import Space
from autotune.study.storage.store import Store

VerdictKind = Literal[
    "gain", "meets_limits", "no_gain_shown", "infeasible", "worse", "no_drop_shown"
]


@dataclass(frozen=True)
class Verdict:
    """What a finished study concludes, and the runs that it rests on."""

    kind: VerdictKind
    best: Settings  # the baseline, unless something else was confirmed
    baseline_runs: list[Run]
    best_runs: list[Run]
    sustained: Sustained
    paired: PairedResult | None = None
    gain: Gain | None = None
    smallest_detectable_percent: float | None = None
    nearest_miss: Run | None = None
    doubt: Doubt | None = None
    notes: tuple[str, ...] = ()

    @property
    def pairs(self) -> int:
        return len(self.paired.candidate) if self.paired else 0

    @property
    def recommends(self) -> bool:
        return self.kind in ("gain", "meets_limits")

    @property
    def gain_was_lowered(self) -> bool:
        """Whether the gain is below that of the pairs alone, to fit the sustained runs."""
        return bool(self.gain and self.paired and self.paired.drift_taken_off)

    @property
    def conclusive(self) -> bool:
        return self.doubt is None

    @property
    def exit_code(self) -> int:
        return 3 if self.kind in ("infeasible", "worse") else 0


def verdict_of(store: Store, space: Space, sign: int) -> Verdict | None:
    """Concludes from the stored runs. It gives None until the study has finished."""
    if not store.recall("finished", bool):
        return None
    runs = [run for run in store.runs if run.finished and run.role != "rehearse"]
    rehearsed = stored_rehearsal(store)
    all_ruled_out = bool(rehearsed and not rehearsed.candidate)
    choice = store.recall("candidate", Selection)  # `verify` has none: its candidate was given
    plan = store.recall("confirmation", Confirmation)
    cannot_tell = store.recall(CANNOT_TELL, str)
    result = None
    if plan and not cannot_tell:
        result = first_release_result(store, plan, sign) or final_result(plan, runs, sign)
    held = sustained_in(runs, sign)
    own = [run for run in runs if run.settings == space.baseline and run.role != "sustain"]
    own = [run for run in own if not run.switching]
    kind = _kind(result, held, own, is_verification=not choice)
    if all_ruled_out and kind == "no_gain_shown" and not choice:
        kind = "worse"
    recommends = kind in ("gain", "meets_limits")

    gain = None
    if result and result.gain and not result.candidate_fault:
        value, low, high = map(percent, result.gain)
        gain = Gain(percent=value, low=low, high=high)
    smallest = _smallest_visible(plan, result, runs)
    if not plan and _only_live(space):
        smallest = _smallest_screened(store, sign)
    doubt = None
    if cannot_tell:
        kind, doubt = "no_gain_shown", Doubt(cannot_tell, "a steady server")
    elif kind in ("no_gain_shown", "infeasible") and not all_ruled_out:
        doubt = _doubt(store, space, runs, result, held)
        if kind == "no_gain_shown" and not (doubt or (result and result.candidate_fault)):
            doubt = doubts.too_noisy(smallest, gain.high if gain else None)

    notes = list(choice.notes if choice else ())
    if recommends and rehearsed and rehearsed.ruled_out:
        notes.append("These settings are a runner-up's, so no change in them was tested alone.")
    if result and result.candidate_fault:
        only_held = failed(held.candidate.runs) and not failed(result.candidate)
        what = "under sustained load" if only_held else "its confirmation"
        notes.append(f"The candidate failed {what}: {result.candidate_fault}")
    passed = [run for run in runs if run.ok and run.is_ordinary]
    if kind == "infeasible" and passed:
        best_once = best_of(passed, sign)
        notes.append(f"Trial {best_once.number} kept the limits, but that was not confirmed.")
    # The confirmation's runs played no part in any choice, so they are the ones to show.
    before = result.baseline if result else own
    return Verdict(
        kind,
        best=plan.candidate if plan and recommends else space.baseline,
        baseline_runs=before,
        best_runs=result.candidate if result and recommends else before,
        sustained=held,
        paired=result,
        gain=gain,
        smallest_detectable_percent=smallest,
        nearest_miss=_nearest_miss(runs, doubt) if kind == "infeasible" else None,
        doubt=doubt,
        notes=tuple(note.rstrip(".") + "." for note in notes),
    )


def _nearest_miss(runs: Sequence[Run], doubt: Doubt | None) -> Run:
    """Gives the run that came closest. A doubt about the candidates is shown by one of them."""
    if doubt and doubt.example:
        return doubt.example
    return min(failed(runs), key=lambda run: run.excess)


def _kind(
    result: PairedResult | None, held: Sustained, baseline: Sequence[Run], *, is_verification: bool
) -> VerdictKind:
    if result and result.favours_candidate and not held.objection:
        return "meets_limits" if result.baseline_fails else "gain"
    if isinstance(result, FirstReleaseResult):
        baseline = result.baseline  # its earlier runs had no say
    if mostly_failed(baseline) and (not result or mostly_failed(result.baseline)):
        return "infeasible"
    return "worse" if result and result.is_worse and is_verification else "no_gain_shown"


def _smallest_visible(
    plan: Confirmation | None, result: PairedResult | None, runs: Sequence[Run]
) -> float | None:
    """Gives the gain, in percent, that the planned pairs would confirm four times in five."""
    noise = (result.noise if result else None) or noise_of(runs)
    if not noise:
        return None
    last = (plan.looks if plan else looks_for(reserved_pairs(len(runs))))[-1]
    pairs = len(result.ratios) if result and result.gain and result.cut_short else last.pairs
    return percent(max(noise.smallest_visible(pairs, last.risk), SMALLEST_GAIN))


def _only_live(space: Space) -> bool:
    return bool(space.kernel_knobs) and all(
        k.live and k in space.kernel_knobs for k in space.varied
    )


def _smallest_screened(store: Store, sign: int) -> float | None:
    """Gives the gain, in percent, that the blocks would have shown of any value, likewise."""
    design = store.recall("design", screen.Design)
    effects = live_effects(design.switched, store.runs, sign) if design and design.switched else {}
    visible = [
        estimate.margin(screen.LIVE_RISK / len(by_value)) + estimate.margin(0.2)
        for by_value in effects.values()
        for estimate in by_value.values()
    ]
    return percent(max(*visible, SMALLEST_GAIN)) if visible else None


def _doubt(
    store: Store, space: Space, runs: Sequence[Run], result: PairedResult | None, held: Sustained
) -> Doubt | None:
    """Finds why a study that recommends nothing could not tell, noise apart."""
    if not runs:
        return doubts.OUT_OF_TIME_AT_ONCE
    if doubt := doubts.one_cause_of_failure(runs, space.baseline):
        return doubt
    choice = store.recall("candidate", Selection)
    if result and not choice and result.may_be_slower:
        return doubts.SLOWER_IF_HELD if result.drift_taken_off else doubts.MAY_BE_SLOWER
    if result:
        return doubts.about_the_pairs(result, held)
    if not choice and space.origin == space.baseline:
        return doubts.SAME_AS_BASELINE
    if not choice or choice.settings not in (None, space.baseline):
        return doubts.NO_ROOM_TO_CONFIRM
    if store.recall(ONE_START, bool) and not any(run.switching for run in runs):
        return doubts.NO_ROOM_TO_SWITCH if runs[0].ok else None
    if all(run.settings == space.baseline and not run.switching for run in runs):
        return doubts.only_the_baseline(str(store.recall("search ended", str)))
    return None
