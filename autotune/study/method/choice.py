"""Turns the search's trials into one candidate: it re-tests, prunes, and screens."""

from dataclasses import dataclass

from autotune.knobs import Settings
from autotune.study.method import live, screen
from autotune.study.method.balance import Factors
from autotune.study.method.block_timing import timing_for
from autotune.study.method.confirm import reserved_starts
from autotune.study.method.failures import may_be_chance, mostly_failed
from autotune.study.method.lab import Lab
from autotune.study.method.model.sampler import Sampler, finished_trials
from autotune.study.method.prune import READINGS, Pruned, changed_knobs, prune
from autotune.study.method.retest import retest
from autotune.study.method.screen import Design
from autotune.study.method.screen_size import seconds_to_keep, size_design, size_recheck
from autotune.study.plan.budget import LONGER, start_seconds
from autotune.study.runs.run import best_of

RECHECK_RISK = 0.05
# What is stored on the way from the search to the candidate.
CHOICES = (
    *("baseline is sound", "retest starts", "winner", "design will fit", "pruned", "design"),
    *("screened", "recheck"),
)


@dataclass(frozen=True)
class Selection:
    """The settings that a phase hands on, with what the verdict must say of them."""

    settings: Settings | None
    notes: tuple[str, ...] = ()


@dataclass(frozen=True)
class _Screened:
    settings: Settings
    live_values: Settings


def kept_for_screen(lab: Lab) -> float:
    """Gives the seconds that the phases before the screen must leave to it."""
    timing = timing_for(lab, lab.space.baseline)
    return seconds_to_keep(lab.space, lab.budget, timing, start_seconds(lab.runs))


def choose(lab: Lab, sampler: Sampler) -> Selection:
    """Re-tests the search's leaders, prunes the winner, and screens the small knobs around it."""
    space, decide = lab.space, lab.store.decide
    # When the baseline fails, a kernel knob may be the very thing that mends it.
    sound = decide("baseline is sound", bool, lambda: _baseline_is_sound(lab))
    held_back = space.kernel_knobs if sound else []
    with lab.keeping(kept_for_screen(lab) if sound else 0):
        winner = decide(
            "winner", Selection, lambda: Selection(retest(lab, sampler, held_back))
        ).settings
        if not winner and not sound:
            return Selection(None)
        winner = winner or space.origin
        good = [run for run in finished_trials(lab.runs) if run.ok]
        picked = best_of(good, lab.sign).settings if good else winner
        factors = screen.kernel_factors(space, picked) if sound else {}
        last_word = not decide("design will fit", bool, lambda: _will_fit(lab, winner, factors))
        pruned = decide("pruned", Pruned, lambda: prune(lab, winner, sampler.model(), last_word))
    notes = []
    if pruned.untested:
        notes.append(f"The budget ran out before testing alone: {', '.join(pruned.untested)}.")
    if not last_word:
        # A design needs each value as it asks for it, which a tied knob cannot promise.
        free = pruned.doubtful.keys() - space.tied
        factors |= {n: [space.origin[n], v] for n, v in pruned.doubtful.items() if n in free}
    # A client's knobs are refined also where the baseline fails, as a bulk job's often does.
    switches = bool(space.live_knobs) and (sound or live.changes_the_client(pruned.settings))
    if not (factors or switches):
        return Selection(pruned.settings, tuple(notes))
    screened = choose_by_screen(lab, pruned.settings, factors, switches=switches)
    return Selection(screened.settings, (*notes, *(screened.notes if sound else ())))


def _will_fit(lab: Lab, winner: Settings, factors: Factors) -> bool:
    """Says whether the screen could give each of the winner's changes a second hearing."""
    changed = changed_knobs(lab, winner)
    most = factors | {k.name: [lab.space.origin[k.name], winner[k.name]] for k in changed}
    free = lab.starts_left() - reserved_starts(lab) - READINGS * len(changed)
    return free >= screen.fewest_runs(most)


def _baseline_is_sound(lab: Lab) -> bool:
    """Says whether the baseline keeps the limits. A failure may be chance, so it has two tries."""
    first = lab.runs_of(lab.space.baseline)[:1]
    if first and may_be_chance(first[0]):
        first = [lab.run_again(first[0], has_room=lab.starts_left() > reserved_starts(lab))]
    return not mostly_failed(first)


def choose_by_screen(lab: Lab, centre: Settings, factors: Factors, *, switches: bool) -> Selection:
    """Screens the start-time `factors` and the live knobs, and keeps the values that hold up."""
    decide = lab.store.decide
    design = decide("design", Design, lambda: size_design(lab, centre, factors, switches=switches))
    screened = decide("screened", _Screened, lambda: _Screened(*screen.screen(lab, design)))
    notes, chosen = _unmeasured(lab, design), screened.live_values
    # With nothing else changed, the confirmation is itself the second look.
    if design.switched and chosen and screened.settings != lab.space.baseline:
        chosen = _recheck(lab, design.switched, screened)
        if dropped := [name for name in screened.live_values if name not in chosen]:
            notes.append(
                f"A second set of blocks did not confirm the gain of {', '.join(dropped)}, "
                "or did not fit in the budget."
            )
    return Selection(lab.space.normal(screened.settings | chosen), tuple(notes))


def _recheck(lab: Lab, first: live.LiveDesign, screened: _Screened) -> Settings:
    """Measures the chosen live values on new starts, since they were chosen partly for luck."""
    centre, timing = screened.settings, live.timing_after(first, lab.runs, lab.sign)
    factors = {n: [first.factors[n][0], value] for n, value in screened.live_values.items()}
    plan = lab.store.decide("recheck", Design, lambda: size_recheck(lab, factors, timing, first))
    if not (design := plan.switched):
        return {}
    for number in range(design.starts):
        if not screen.has_room(lab, design, number):
            break
        live.switched_start(lab, design, number, centre)
    effects = live.live_effects(design, lab.runs, lab.sign)
    kept = screen.better_values(effects, lambda name: RECHECK_RISK)
    # Blocks cannot show the memory that a client's larger requests take on their own.
    whole = lab.space.normal(centre | kept)
    if live.changes_the_client(kept) and not lab.run("retest", "retest/client", whole).ok:
        return {}
    return kept


def _unmeasured(lab: Lab, design: Design) -> list[str]:
    """Says which kernel knobs the screen had no room for, and which values did harm."""
    knobs = lab.space.kernel_knobs
    left = [k.name for k in knobs if not (design.switched if k.live else design.blocks)]
    notes = []
    if left and not lab.block_rules.is_cautious:  # there, the verdict itself says so
        subject = "Kernel knobs" if len(left) == len(knobs) else ", ".join(left)
        verb = "stays" if len(left) == 1 < len(knobs) else "stay"
        runs = screen.fewest_runs(design.factors)
        notes.append(
            f"{subject} {verb} at the baseline: measuring effects that small takes at least "
            f"{runs} more runs. {LONGER}"
        )
    harmful = live.harmful_values(design.switched, lab.runs) if design.switched else {}
    for (name, value), run in harmful.items():
        notes.append(f"{name}={value} was undone at once, and not tried again: {run.reason}")
    return notes
