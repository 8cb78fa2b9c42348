"""Confirms a candidate whose changes are all live: each start is a pair, of switched blocks."""

import random
from collections.abc import Sequence
from dataclasses import dataclass, replace

from autotune.knobs import CLIENT_KNOBS, Settings, changes_from
from autotune.stats import Estimate
from autotune.study.method.block_effects import block_effects
from autotune.study.method.block_timing import Timing
from autotune.study.method.lab import Lab
from autotune.study.plan.budget import FEWEST_PAIRS, start_seconds
from autotune.study.runs.limits import GPU_MEMORY, MEMORY
from autotune.study.runs.run import Outcome, Run, Switching

# Each side has two blocks running, so that the second shows what outlasts the switch.
ROUND = 4
MOST_STARTS = 14
FAIR_STARTS = 6
SWITCHING_PER_STARTING = 4
FADING_RISK = 0.2  # generous, since taking a carry-over off costs little here
_CANDIDATE = "candidate"


@dataclass(frozen=True)
class SwitchedPairs:
    """The blocks of each start of a confirmation."""

    blocks: int
    timing: Timing

    def switching(self, baseline: Settings, candidate: Settings, rng: random.Random) -> Switching:
        """Draws one start's order. Two rounds at a time take opposite ones, so drift cancels."""
        after = changes_from(baseline, candidate)
        before = {name: baseline[name] for name in after if name in baseline}
        orders = ([before, before, after, after], [after, after, before, before])
        rounds = [
            order for _ in range(0, self.blocks, 2 * ROUND) for order in rng.sample(orders, 2)
        ]
        blocks = [block for order in rounds for block in order]
        return self.timing.switching(blocks[: self.blocks], ROUND)


def can_be_switched(lab: Lab, candidate: Settings) -> bool:
    """Says whether one running server can be both the baseline and the candidate."""
    changes = changes_from(lab.space.baseline, candidate)
    if not changes.keys() <= {knob.name for knob in lab.space.knobs if knob.live}:
        return False
    # A start is lost to both sides if the baseline fails, and its peak memory is theirs together.
    runs = [run for run in lab.runs if run.settings == lab.space.baseline and run.is_ordinary]
    limits_memory = any(check.name in (MEMORY, GPU_MEMORY) for run in runs for check in run.checks)
    return any(run.ok for run in runs) and not (limits_memory and changes.keys() & CLIENT_KNOBS)


def size_pairs(lab: Lab, timing: Timing, pairs: int, held_s: float) -> tuple[int, SwitchedPairs]:
    """Divides the time that is left into starts and blocks. `pairs` fresh ones would fit in it."""
    timing = replace(timing, overhead_s=timing.overhead_s + held_s)
    if lab.budget.starts:  # it counts starts, and leaves their length to us
        each_s = timing.cost_s(SWITCHING_PER_STARTING * start_seconds(lab.runs) / timing.block_s)
        return min(pairs, MOST_STARTS), SwitchedPairs(timing.blocks_in(each_s, ROUND), timing)
    seconds = lab.budget.seconds - lab.spent()
    usual = max(2 * ROUND, SWITCHING_PER_STARTING * timing.overhead_s / timing.block_s)
    fair = min(FAIR_STARTS, int(seconds / timing.cost_s(ROUND)))
    starts = min(MOST_STARTS, max(FEWEST_PAIRS, fair, int(seconds / timing.cost_s(usual))))
    return starts, SwitchedPairs(timing.blocks_in(seconds / starts, ROUND), timing)


def as_pair(run: Run, candidate: Settings) -> tuple[Run, Run]:
    """Reads a switched start as a run of the baseline and a run of the candidate."""

    def side(outcome: Outcome, arm: str, settings: Settings) -> Run:
        others_s = 0.0
        if run.metrics and outcome.metrics:
            others_s = run.metrics.seconds - outcome.metrics.seconds
        return replace(
            run,
            step=f"{run.step.rpartition('/')[0]}/{arm}",
            settings=settings,
            seconds=run.seconds - others_s,
            state=outcome.state,
            reason=outcome.reason,
            score=outcome.score,
            metrics=outcome.metrics,
            at_full_load=outcome.at_full_load,
            checks=outcome.checks,
            wrong_answers=outcome.wrong_answers,
            harmed_in=outcome.harmed_in,
        )

    before, after = run.sides if run.sides and run.harmed_in is None else _blamed(run)
    return side(before, "baseline", run.settings), side(after, _CANDIDATE, candidate)


def _blamed(run: Run) -> tuple[Outcome, Outcome]:
    """Puts a failure down to the candidate, unless a block of the baseline's is known to be it."""
    spared = Outcome(state="stopped_early", reason="the other side failed")
    return (run, spared) if run.harmful_changes == {} else (spared, run)


def lasting_gain(runs: Sequence[Run], sign: int) -> Estimate | None:
    """Gives the gain that outlasts a switch, if the blocks show that some of it does not."""
    marked = []
    for run in runs:
        if run.switching:
            blocks: list[Settings] = [
                {_CANDIDATE: not run.is_baseline_block(b)} for b in run.switching.blocks
            ]
            marked.append(replace(run, switching=replace(run.switching, blocks=tuple(blocks))))
    effect = block_effects({_CANDIDATE: [False, True]}, marked, sign).get(_CANDIDATE, {}).get(True)
    return effect.lasting if effect and effect.fades(FADING_RISK) else None
