"""The effect of each knob alone, for the report's table.

Knobs of the balanced design are measured by it. The rest come from a model of all the runs: the
knob is moved through the values that were tried, with every other held at the best settings.
"""

from dataclasses import dataclass

from autotune.knobs import Knob, Settings, Value
from autotune.stats import Estimate
from autotune.study import screen
from autotune.study.axes import Axes
from autotune.study.confirm import SMALLEST_GAIN
from autotune.study.runs import Run, noise_of
from autotune.study.space import Space, acting
from autotune.study.store import Store
from autotune.study.surrogate import Surrogate

RISK = 0.05
MODEL_RISK = 0.01  # stricter, as the search's runs are in no random order and drift can fool it
MOST_RUNS = 300


@dataclass(frozen=True)
class Effect:
    value: Value
    estimate: Estimate  # against the baseline's value, as a logarithm


@dataclass(frozen=True)
class KnobEffects:
    knob: Knob
    default: Value
    source: str | None = None  # "design" or "model"; None if nothing can be said
    best: Effect | None = None
    worst: Effect | None = None
    clear: bool = False  # whether it can be told from noise

    @property
    def span(self) -> float:
        if not (self.clear and self.best and self.worst):
            return 0.0
        return self.best.estimate.value - self.worst.estimate.value


def knob_effects(store: Store, space: Space, sign: int) -> list[KnobEffects]:
    """Largest first."""
    design = store.recall("design", screen.Design)
    designed = screen.effects_of(design, store.runs, sign) if design else {}
    runs = [run for run in store.runs if run.score and not run.wrong_answers][:MOST_RUNS]
    good = [run for run in runs if run.ok]
    model, centre = None, space.baseline
    if noise := noise_of(store.runs):
        points, merits = [run.settings for run in runs], [run.merit(sign) for run in runs]
        model = Surrogate(Axes(space), points, merits, [noise.spread] * len(runs))
        centre = good[int(model.predict([run.settings for run in good])[0].argmax())].settings

    rows = []
    for knob in space.varied:
        default = space.baseline.get(knob.name, knob.default)
        if knob.name in designed:
            rows.append(_summary(knob, default, designed[knob.name], "design", screen.RISK))
        elif (
            model
            and noise
            and knob.group != "host"
            and (found := _modelled(model, space, knob, centre, runs, noise.freedom))
        ):
            default, estimates = found
            rows.append(_summary(knob, default, estimates, "model", MODEL_RISK / 2))
        else:
            rows.append(KnobEffects(knob, default))
    return sorted(rows, key=lambda row: (-row.span, row.source is None))


def _modelled(
    model: Surrogate, space: Space, knob: Knob, centre: Settings, runs: list[Run], freedom: int
) -> tuple[Value, dict[Value, Estimate]] | None:
    tried = [run.settings for run in runs if knob.name in run.settings]
    if tried and knob.name not in centre:
        centre = tried[int(model.predict(tried)[0].argmax())]
    # A knob that the baseline leaves unset is compared with its default, or the nearest in range.
    default = space.baseline.get(
        knob.name, space.nearest(centre | {knob.name: knob.default}).get(knob.name)
    )
    if default is None:
        return None

    def moved(value: Value) -> Settings:
        # Knobs that this one switches on take the values that did best.
        like = [settings for settings in tried if settings[knob.name] == value] or [centre]
        return space.normal(
            like[int(model.predict(like)[0].argmax())] | centre | {knob.name: value}
        )

    values = dict.fromkeys(settings[knob.name] for settings in tried)
    estimates = {
        value: Estimate(*model.difference(moved(value), moved(default)), freedom=freedom)
        for value in values
        if acting(knob, value) != acting(knob, default)
    }
    return (default, estimates) if estimates else None


def _summary(
    knob: Knob, default: Value, estimates: dict[Value, Estimate], source: str, risk: float
) -> KnobEffects:
    clear = any(
        abs(estimate.value) > max(estimate.margin(risk / len(estimates)), SMALLEST_GAIN)
        for estimate in estimates.values()
    )
    effects = [Effect(default, Estimate(0, 0, 1)), *(Effect(*item) for item in estimates.items())]
    effects.sort(key=lambda effect: effect.estimate.value)
    return KnobEffects(knob, default, source, effects[-1], effects[0], clear)
