"""Turns a measurement into an outcome: its score, the limits that it broke, and wrong answers."""

import os
from dataclasses import replace
from pathlib import Path

from autotune.errors import Infeasible
from autotune.knobs import Settings
from autotune.study.mode import Readable
from autotune.study.objective import Reading
from autotune.study.plan.plan import Plan
from autotune.study.runs.answers import ANSWERS, DEFAULT_TOLERANCE, Answers, Seen
from autotune.study.runs.language_answers import Checked, LanguageAnswers
from autotune.study.runs.limits import describe
from autotune.study.runs.run import Outcome, State

_TF32_SWITCH = "NVIDIA_TF32_OVERRIDE"
# TF32 keeps 10 of a float's 23 bits. A difference beyond the last of these has another cause.
_TF32_TOLERANCES = (0.001, 0.002, 0.005, 0.01, 0.02, 0.05, 0.1)


class Judge:
    """Judges the measurements of one study, against the right answers kept in `folder`."""

    def __init__(self, plan: Plan, folder: Path) -> None:
        self.objective = plan.objective
        self._answer_knobs = [knob.name for knob in plan.space.knobs if knob.changes_answers]
        tolerance = DEFAULT_TOLERANCE if plan.spec.tolerance is None else plan.spec.tolerance
        self._answers = Answers(folder / ANSWERS, tolerance)
        self._language = LanguageAnswers(folder / ANSWERS, plan.spec.tolerance, self._answer_knobs)
        self._allows_tf32 = (os.environ | plan.spec.server.env).get(_TF32_SWITCH) != "0"
        self._saw_gpu = False  # in any run, since the right answers may be the ones from a GPU

    def measure(self, server: Readable, settings: Settings, rival: float | None) -> Outcome:
        """Measures a started server once more, and judges that measurement alone."""
        context = self._context_of(server)
        reading = server.read(rival)
        score = self.objective.score(reading.metrics) or None
        if reading.timeline:
            score = self.objective.sustained_metric.of(reading.metrics) or None
        usage = reading.metrics.server
        self._saw_gpu |= bool(usage and usage.gpu_memory_bytes)
        wrong = changed = compared = None
        try:
            seen = server.answers()
            if self._answers.differ_by_design(settings, self._answer_knobs):
                changed = self._answers.count_changed(seen)
            else:
                wrong = self._answers.check(settings, seen)
            if wrong:
                wrong += self._tf32_advice(seen)
            compared = self._answers.count_compared(seen)
        except ValueError as error:
            wrong = f"a reply cannot be read: {error}"
        varying, moved = tuple(sorted(self._answers.varying)), None
        # A sustained run is always asked, as it has had the most time to go wrong.
        checked = None if reading.timeline else self._language.known(settings)
        checked = checked or self._examine(server, settings, context)
        if checked:
            wrong, compared = checked.wrong, checked.compared
            varying, moved = checked.varying, checked.moved
        # The replies of a switched run are mixed, so the candidate's side answers for them all.
        wrongs = (None, wrong)
        return replace(
            _outcome_of(reading, score, wrong),
            unchecked_outputs=varying,
            moved_answers=moved,
            changed_answers=changed,
            timeline=reading.timeline,
            caveat=reading.caveat,
            opening=self._side(reading.opening, wrong) if reading.opening else None,
            compared_answers=compared,
            block_scores=tuple(self.objective.score(each) or None for each in reading.blocks),
            sides=tuple(map(self._side, reading.sides, wrongs)),
            harmed_in=reading.harmed_in,
        )

    def _context_of(self, server: Readable) -> int | None:
        """Reads a language model's context, and refuses one that has shrunk before any load."""
        with server.examined() as examiner:
            tokens = examiner.context_tokens() if examiner else None
        if lost := self._language.lost_context(tokens):
            raise Infeasible(lost)
        return tokens

    def _examine(self, server: Readable, settings: Settings, context: int | None) -> Checked | None:
        """Checks a language model's answers, after the load has had its chance to spoil them."""
        with server.examined() as examiner:
            if examiner is None:
                return None
            predictions = examiner.predictions(self._language.way)
        return self._language.check(settings, predictions, context)

    def _side(self, reading: Reading, wrong: str | None) -> Outcome:
        """Judges a part of a run that counts as one side of a pair."""
        return _outcome_of(reading, self.objective.score(reading.metrics) or None, wrong)

    def _tf32_advice(self, seen: Seen) -> str:
        """Words what to do about wrong answers, if a GPU's rounding can explain them."""
        if not (self._saw_gpu and self._allows_tf32):
            return ""
        enough = self._answers.least_tolerance(seen, _TF32_TOLERANCES)
        if enough is None:
            return ""
        return (
            f" (a GPU's TF32 rounding can do that: allow it with --tolerance {enough * 100:g}%, "
            f"or turn it off with {_TF32_SWITCH}=0 in server.env)"
        )


def _outcome_of(reading: Reading, score: float | None, wrong: str | None) -> Outcome:
    state, reason = _state_of(reading, score, wrong)
    return Outcome(
        state=state,
        reason=reason,
        score=score,
        metrics=reading.metrics,
        at_full_load=reading.at_full_load,
        checks=reading.checks,
        wrong_answers=bool(wrong),
    )


def _state_of(reading: Reading, score: float | None, wrong: str | None) -> tuple[State, str | None]:
    broken = [check for check in reading.checks if check.broken]
    faults = list(map(describe, broken))
    blamed = reading.metrics.parts.get(broken[0].part) if broken else None
    servers_words = list((blamed or reading.metrics).error_messages.values())
    if faults and servers_words:
        faults[0] += f" ({servers_words[0]})"
    if wrong:
        faults.insert(0, f"wrong answers: {wrong}")
    if faults:
        return "infeasible", "; ".join(faults)
    if not score:
        return "infeasible", "no request was answered in the measured time"
    if reading.gave_up:
        return "stopped_early", "it trailed far behind the best"
    return "ok", None
