"""Figures, knobs and loads in words, the same in every table."""

from collections.abc import Collection, Iterable, Sequence
from functools import cache
from typing import TYPE_CHECKING

from autotune.choices import SERVER_KINDS
from autotune.files.load_section import LoadSpec, PartSpec
from autotune.files.profile import Gain, HostShape
from autotune.files.study_file import Conditions
from autotune.knobs import BATCH_LIMIT, BATCH_SIZE, IN_FLIGHT, Settings, Value, changes_from, spell
from autotune.load.inputs.prompts import lengths_text
from autotune.measurement import Measurement
from autotune.metrics import METRICS, THROUGHPUT, Metric, Place, metrics_in
from autotune.report.access import access_words
from autotune.report.percentiles import mark_of
from autotune.servers.catalog import kind_named
from autotune.study.runs.run import Run
from autotune.study.space.space import Space
from autotune.units import counted, format_size, parse_cpus

if TYPE_CHECKING:
    from autotune.study.method.verdict import Verdict
    from autotune.study.plan.plan import Plan

UNSET = "-"
GAIN_LOWERED = "The gain is lower than these figures suggest, to fit the sustained runs."
ROLES = {
    "baseline": "the settings that the study began with",
    "search": "a try at other settings",
    "retest": "a leader of the search, measured again",
    "prune": "the leader with one change undone, to see if it is missed",
    "screen": "one of many runs that together measure small effects",
    "confirm": "one side of a pair that the verdict rests on, or both if it is switched",
    "rehearse": "the export's own launch, probed for all that it must serve",
    "sustain": "a long run, to see if the speed lasts",
    "sweep": "a run under lighter and heavier loads",
}
_GENERATED = {"random": "random inputs", "zero": "inputs of zeros"}


@cache
def _short_names() -> dict[str, str]:
    """Gathers names for a line that holds many knobs. Every table of knobs gives the whole name."""
    names = {BATCH_LIMIT: "batch", IN_FLIGHT: "in_flight", "transparent_hugepage_mode": "thp"}
    for kind in SERVER_KINDS:
        names.update(kind_named(kind).short_names)
    return names


def shown(value: Value | None) -> str:
    return UNSET if value is None else spell(value)


def short_name(knob: str) -> str:
    model, dot, own = knob.rpartition(".")
    if own in _short_names():
        return model + dot + _short_names()[own]
    return knob.removeprefix("kernel.sched_")


def change_words(space: Space, settings: Settings, leave_out: Collection[str] = ()) -> list[str]:
    changes = changes_from(space.baseline, space.simplest(settings))
    words = [
        f"{short_name(k)}={spell(value)}" for k, value in changes.items() if k not in leave_out
    ]
    return words if changes else ["baseline"]


def changes_text(space: Space, settings: Settings) -> str:
    return " ".join(change_words(space, settings))


def switch_words(run: Run) -> list[str]:
    """Says that a run switched live knobs, if it did. Its settings are only what it began with."""
    if not run.switching:
        return []
    if (harmful := run.harmful_changes) is not None:
        changes = " ".join(f"{name}={spell(value)}" for name, value in harmful.items())
        return f"(ended in a block with {changes or 'nothing switched'})".split()
    knobs = counted(len({name for block in run.switching.blocks for name in block}), "knob")
    return f"(switched {knobs} in {len(run.switching.blocks)} blocks)".split()


def changes_in_full(space: Space, settings: Settings) -> str:
    """Words the changes by each knob's whole name, for a reader who knows no short ones."""
    changes = changes_from(space.baseline, space.simplest(settings))
    return " ".join(f"{name}={spell(value)}" for name, value in changes.items()) or "baseline"


def short_names_legend(space: Space, runs: Iterable[Run]) -> list[str]:
    """Spells out the short names in these runs' changes, unless they are part of the whole name."""
    names = dict.fromkeys(
        name for run in runs for name in changes_from(space.baseline, space.simplest(run.settings))
    )
    own = dict.fromkeys(name.rpartition(".")[2] for name in names)  # once for all models
    obscure = [f"{short_name(n)} is {n}" for n in own if short_name(n).lower() not in n.lower()]
    return [f"{', '.join(obscure)}."] if obscure else []


def signed(percent: float) -> str:
    return f"{percent:+,.0f}%" if abs(percent) >= 100 else f"{round(percent, 1) + 0.0:+.1f}%"


def gain_text(gain: Gain) -> str:
    return f"{signed(gain.percent)} (95% interval {signed(gain.low)} to {signed(gain.high)})"


def lower_is_better_text(plan: "Plan") -> str:
    """Explains a gain in a figure that falls, which is not the share that it falls by."""
    return f"A gain counts speed, so +100% means half the {plan.objective.gain_in}."


def short_runs_legend(verdict: "Verdict | None") -> list[str]:
    """Warns that a trial's figure is not the verdict's, where a side's speed did not last."""
    if not (verdict and (verdict.sustained.settles_s or verdict.gain_was_lowered)):
        return []
    return [
        "Speed changed under sustained load. The verdict's gain allows for that, and figures from "
        "short runs do not."
    ]


def state_text(run: Run) -> str:
    """Words how a run ended, for a reader who does not know the names of the states."""
    if run.state != "infeasible":
        return "disturbed, so set aside" if run.state == "voided" else run.state.replace("_", " ")
    if run.wrong_answers:
        return "gave wrong answers"
    return "broke a limit" if any(check.broken for check in run.checks) else "failed"


def rows_vary(plan: "Plan") -> bool:
    """Says whether the rows of each call are a knob, as they may be where there is no client."""
    return not plan.mode.has_client and len(plan.space.values.get(BATCH_SIZE, ())) > 1


def load_text(plan: "Plan") -> str:
    """Words the load that a study's result holds for."""
    spec, load = plan.spec, plan.spec.load
    if whole := plan.mode.load_words(load):
        return whole
    if load.request_rate:
        arrivals = f"{load.request_rate:g} requests/s, {load.arrivals_in_words()}"
    elif load.concurrency:
        arrivals = f"{counted(load.concurrency, 'request')} in flight"
    else:
        arrivals = "one call after another"
    parts = [plan.objective.load_words(spec, arrivals)]
    access = access_words(load.headers, spec.server.tls)
    if load.keep_connections:
        parts.append("on connections that are kept")
    if load.mix:
        whole = ", ".join([*parts, *access, "shared by"])
        return "\n".join([whole, *(_part_text(load, p) for p in load.mix)])
    if plan.streamed:
        parts += filter(None, [lengths_text(load)])
    with_rows = not (rows_vary(plan) or plan.streamed)
    text = ", ".join([*parts, *_request_words(load, with_rows=with_rows), *access])
    return f"{text} (a guess, as no load was given)" if plan.default_load else text


def _request_words(load: LoadSpec, *, with_rows: bool) -> list[str]:
    words = []
    if with_rows and (load.batch_size or not load.input_data):
        words.append(f"{counted(load.batch_size or 1, 'row')} each")
    words += [f"{name} of shape {'x'.join(map(str, sizes))}" for name, sizes in load.shape.items()]
    if load.input_data:
        words.append(_GENERATED.get(str(load.input_data), f"inputs from {load.input_data}"))
    return words


def _part_text(load: LoadSpec, part: PartSpec) -> str:
    words = (
        part.path,
        part.model_name and f"model {part.model_name}",
        part.signature and f"signature {part.signature}",
        *_request_words(load.of_part(part), with_rows=True),
    )
    return f"{share_text(load.shares[part.name])} {part.name}: {', '.join(filter(None, words))}"


def share_text(share: float) -> str:
    return f"{100 * share:.3g}%"


def cpus_text(cpus: str, user: str) -> str:
    """Gives a count before the CPUs' numbers, as "CPU 0" alone reads as none."""
    count = len(parse_cpus(cpus))
    return f"{count} for {user} ({'CPU' if count == 1 else 'CPUs'} {cpus})"


def limits_text(conditions: Conditions) -> str:
    slos = conditions.slos().items()
    limits = [f"{part} {phrase}".strip() for part, slo in slos for phrase in slo.phrases()]
    if conditions.memory_limit:
        limits.append(f"memory <= {format_size(conditions.memory_limit)}")
    if conditions.gpu_memory_limit:
        limits.append(f"GPU memory <= {format_size(conditions.gpu_memory_limit)}")
    errors = conditions.max_error_rate
    return ", ".join([*limits, f"errors <= {errors * 100:g}%" if errors else "no failed request"])


def goal_text(plan: "Plan") -> str:
    return f"{plan.objective.name} ({plan.objective.unit}), with {limits_text(plan.spec)}"


def pages_text(shape: HostShape) -> str:
    huge = f", huge {format_size(shape.huge_page_bytes)}" if shape.huge_page_bytes else ""
    return f"{shape.page_bytes // 1024} KiB{huge}"


def figure_text(metric: Metric, metrics: Measurement | None) -> str:
    """Formats one figure of a measurement as a table's cell, marked if it is not to be trusted."""
    value = metric.of(metrics)
    return UNSET if value is None else metric.unit.show(value) + mark_of(metric, metrics)


def metric_rows(
    sides: Sequence[Measurement | None],
    place: Place = Place.TABLES,
    limited: Collection[Metric] = (),
) -> list[list[str]]:
    """Lays measurements side by side: each row is a metric's label, then each side's figure.

    A metric that is `limited`, or the objective, gets a row even if the place has none for it.
    """
    metrics = metrics_in(place, limited)
    cells = [
        {m.label: figure_text(m, side) for m in metrics if m in limited or _applies(m, side)}
        for side in sides
    ]
    labels = dict.fromkeys(label for each in cells for label in each)
    return [[label, *(each.get(label, UNSET) for each in cells)] for label in labels]


def _applies(metric: Metric, metrics: Measurement | None) -> bool:
    """Says whether a metric that only some hosts or servers have is worth a row."""
    if metric is THROUGHPUT and metrics and metrics.llm:
        return False  # it only repeats the requests a second
    if metric.only_without:
        return METRICS[metric.only_without].of(metrics) is None and bool(metric.of(metrics))
    if not metric.only_with:
        return True
    return bool(METRICS[metric.only_with].of(metrics)) and metric.of(metrics) is not None
