"""The effect of each knob alone, for the report's table.

Knobs of the balanced design are measured by it. The rest come from a model of all the runs: the
knob is moved through the values that were tried, with every other held at the best settings.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

from autotune.knobs import KERNEL_GROUPS, Knob, Settings, Value, effective_value
from autotune.stats import Estimate, Noise
from autotune.study.method import screen
from autotune.study.method.confirm import SMALLEST_GAIN
from autotune.study.method.live import live_effects
from autotune.study.method.model.axes import Axes
from autotune.study.method.model.surrogate import Surrogate
from autotune.study.runs.run import Run, noise_of
from autotune.study.space.space import Space
from autotune.study.storage.store import Store

MODEL_RISK = 0.005  # stricter, as the search's runs are in no random order and drift can fool it
MOST_RUNS = 300

Source = Literal["design", "model"]


@dataclass(frozen=True)
class Effect:
    """What one value of a knob does to the score."""

    value: Value
    estimate: Estimate  # against the reference, as a logarithm
    margin: float = 0.0  # half its interval, at the risk that decides whether it is clear


@dataclass(frozen=True)
class KnobEffects:
    """One row of the report's table."""

    knob: Knob
    default: Value
    source: Source | None = None  # None if nothing can be said
    reference: Value | None = None  # what effects are against: the default, if it was tried
    best: Effect | None = None
    worst: Effect | None = None
    clear: bool = False  # whether it can be told from noise
    others_failed: bool = False  # every run with another value was infeasible

    @property
    def span(self) -> float:
        if not (self.clear and self.best and self.worst):
            return 0.0
        return self.best.estimate.value - self.worst.estimate.value


def knob_effects(store: Store, space: Space, sign: int) -> list[KnobEffects]:
    """Estimates the effect of each knob that was varied, largest first."""
    design = store.recall("design", screen.Design)
    designed = screen.effects_of(design, store.runs, sign) if design else {}
    if design and design.switched:
        # A client's knobs are switched only near the winner, and so say nothing of the baseline.
        switched = live_effects(design.switched, store.runs, sign)
        designed |= {k.name: switched[k.name] for k in space.kernel_knobs if k.name in switched}
    noise = noise_of(store.runs)
    model = _EffectModel(space, store.runs, sign, noise) if noise and space.varied else None
    rows = []
    for knob in space.varied:
        default = space.baseline.get(knob.name, knob.default)
        row = None
        if knob.name in designed:
            row = _summary(knob, default, default, designed[knob.name], "design")
        elif model and knob.group not in KERNEL_GROUPS:
            row = model.effects(knob, default)
        if row is None:
            others = [run for run in store.runs if run.settings.get(knob.name, default) != default]
            failed = bool(others) and all(run.state == "infeasible" for run in others)
            harmful = any(knob.name in (run.harmful_changes or ()) for run in store.runs)
            row = KnobEffects(knob, default, others_failed=failed or harmful)
        rows.append(row)
    return sorted(rows, key=lambda row: (-row.span, row.source is None))


class _EffectModel:
    def __init__(self, space: Space, runs: Sequence[Run], sign: int, noise: Noise) -> None:
        scored = ("ok", "stopped_early")
        runs = [run for run in runs if run.state in scored and run.is_ordinary][:MOST_RUNS]
        self._space, self._noise = space, noise
        self._points = [run.settings for run in runs]
        merits = [run.merit(sign) for run in runs]
        self._surrogate = Surrogate(Axes(space), self._points, merits, [noise.spread] * len(runs))
        expected = self._surrogate.predict(self._points)[0]
        self._ranked = [self._points[index] for index in (-expected).argsort(kind="stable")]

    def effects(self, knob: Knob, default: Value) -> KnobEffects | None:
        space, name = self._space, knob.name
        if not (tried := [point for point in self._points if name in point]):
            return None
        centre = next(point for point in self._ranked if name in point)
        values = list(dict.fromkeys(point[name] for point in tried))
        reference = space.closest(knob, default, values)

        def moved(value: Value) -> Settings:
            # Knobs that this value switches on take the values that did best.
            like = next((point for point in self._ranked if point.get(name) == value), centre)
            return space.normal(like | centre | {name: value})

        lead, freedom = self._surrogate.difference, self._noise.freedom
        estimates = {
            value: Estimate(*lead(moved(value), moved(reference)), freedom)
            for value in values
            if effective_value(knob, value) != effective_value(knob, reference)
        }
        return _summary(knob, default, reference, estimates, "model") if estimates else None


def _summary(
    knob: Knob, default: Value, reference: Value, estimates: dict[Value, Estimate], source: Source
) -> KnobEffects:
    risk = (screen.RISK if source == "design" else MODEL_RISK) / len(estimates)
    others = [Effect(value, each, each.margin(risk)) for value, each in estimates.items()]
    clear = [e for e in others if abs(e.estimate.value) > max(e.margin, SMALLEST_GAIN)]

    def ends(effects: list[Effect]) -> tuple[Effect, Effect]:
        effects = [Effect(reference, Estimate(0, 0, 1)), *effects]
        effects.sort(key=lambda effect: effect.estimate.value)
        return effects[-1], effects[0]

    best, worst = ends(others)
    if clear and best not in clear and worst not in clear:
        best, worst = ends(clear)  # so that the row shows what makes it clear
    return KnobEffects(knob, default, source, reference, best, worst, bool(clear))
