"""Checks a language model against a study's first run, so that a degraded one never wins."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from pydantic import TypeAdapter

from autotune.knobs import Settings, Value
from autotune.load.protocols.predictions import Predictions, Way
from autotune.study.runs import answers_file
from autotune.study.runs.movement import Movement, movement
from autotune.study.runs.run import key_of

# docs/results.md has the measurements that these were chosen by.
USUAL_TOLERANCE = 0.05
LOSSY_TOLERANCE = 0.1  # under a knob that is known to change the answers
FIRST_WORDS_TOLERANCE = 0.3
ENOUGH_PASSES = 2


@dataclass(frozen=True)
class _Reference:
    settings: Settings
    predictions: Predictions | None = None
    context_tokens: int | None = None
    varies: bool = False  # by more than the tolerance, under those same settings


_STORED = TypeAdapter(_Reference)


@dataclass(frozen=True)
class Checked:
    """What the answers of one run turned out to be."""

    moved: Movement | None = None
    wrong: str | None = None
    compared: int = 0
    varying: tuple[str, ...] = ()


class LanguageAnswers:
    """The right answers of a study, kept in one file. `tolerance` is the user's own."""

    def __init__(self, path: Path, tolerance: float | None, lossy_knobs: Sequence[str]) -> None:
        self._path, self._tolerance, self._lossy_knobs = path, tolerance, lossy_knobs
        stored = answers_file.load(path).language if path.exists() else None
        self._right = _STORED.validate_python(stored) if stored else None
        self._passed: dict[object, list[Checked]] = {}  # by their settings

    @property
    def way(self) -> Way | None:
        """The way in which the right answers were asked for, once there are any."""
        return self._right.predictions.way if self._right and self._right.predictions else None

    def lost_context(self, tokens: int | None) -> str | None:
        """Says how a server's context falls short of the first run's, if it does."""
        before = self._right and self._right.context_tokens
        if not (before and tokens and tokens < before):
            return None
        return f"a request may have only {tokens:,} tokens, and with the baseline {before:,}"

    def known(self, settings: Settings) -> Checked | None:
        """Vouches for settings that have passed often enough, since asking takes seconds."""
        passed = self._passed.get(key_of(settings), [])
        return replace(passed[-1], moved=None) if len(passed) >= ENOUGH_PASSES else None

    def check(self, settings: Settings, got: Predictions | None, context: int | None) -> Checked:
        """Compares a run's answers with the right ones. The first run's are right."""
        checked = self._compare(settings, got, context)
        passed = self._passed.setdefault(key_of(settings), [])
        if checked.wrong:
            passed.clear()
        else:
            passed.append(checked)
        return checked

    def _compare(self, settings: Settings, got: Predictions | None, context: int | None) -> Checked:
        right = self._right or _Reference(settings, context_tokens=context)
        if settings == right.settings and not right.predictions:
            self._keep(replace(right, predictions=got))
            return Checked(compared=movement(got, got).prompts if got else 0)
        if not (right.predictions and got):
            return Checked()
        moved = movement(right.predictions, got)
        limit = self._limit(moved, settings, right.settings)
        if settings == right.settings and moved.share > limit:
            self._keep(replace(right, varies=True))
        if self._right and self._right.varies:
            return Checked(varying=("the reply to a fixed prompt",))
        wrong = None
        if settings != right.settings:
            wrong = _unanswered(right.predictions, got) or _too_far(moved, limit)
        return Checked(moved, wrong, moved.prompts)

    def _limit(self, moved: Movement, settings: Mapping[str, Value], source: Settings) -> float:
        if moved.of == "first words":
            return max(FIRST_WORDS_TOLERANCE, self._tolerance or 0)
        if self._tolerance is not None:
            return self._tolerance
        is_lossy = any(settings.get(name) != source.get(name) for name in self._lossy_knobs)
        return LOSSY_TOLERANCE if is_lossy else USUAL_TOLERANCE

    def _keep(self, right: _Reference) -> None:
        self._right = right
        language = _STORED.dump_python(right, mode="json")
        answers_file.save(answers_file.RightAnswers(language=language), self._path)


def _unanswered(right: Predictions, got: Predictions) -> str | None:
    pairs = zip(right.replies, got.replies, strict=True)
    fault = next((other.fault for one, other in pairs if other.fault and not one.fault), None)
    return fault and f"a fixed prompt that the baseline answers failed ({fault})"


def _too_far(moved: Movement, limit: float) -> str | None:
    if moved.share <= limit:
        return None
    return f"{moved}, and --tolerance allows {100 * limit:g}%"
