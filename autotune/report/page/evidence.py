"""What the verdict rests on: the sweep, the pairs and every run."""

from collections.abc import Sequence
from dataclasses import replace
from statistics import fmean
from typing import Any

from autotune.metrics import P99, Metric
from autotune.report.frontier import fair_point, frontier, frontier_in
from autotune.report.headline import bare_name, headline_of
from autotune.report.page.charts import Chart, Series, draw
from autotune.report.page.words import PURPOSES, SIDES
from autotune.report.percentiles import fewest_requests, has_too_few, mark_legend, mark_of
from autotune.report.wording import (
    ROLES,
    UNSET,
    changes_in_full,
    figure_text,
    short_runs_legend,
    signed,
    state_text,
    switch_words,
)
from autotune.stats import percent
from autotune.study.method.sweep import Curve, Sweep, every_start, has_levels, stored_sweep
from autotune.study.results.stored_study import StoredStudy
from autotune.study.runs.merge import merged_metrics
from autotune.study.runs.run import TRIAL_ROLES, Run
from autotune.units import format_duration, format_number

_AXES = {
    "concurrency": "Requests in flight",
    "request_rate": "Requests/s sent",
    "inference_rate": "Inferences/s sent",
}


def _limit_ms(study: StoredStudy, latency: Metric) -> float | None:
    return study.plan.spec.slo.limits().get(latency)


def sweep_section(study: StoredStudy) -> dict[str, Any] | None:
    if study.plan.attachment:  # a server that may be in use gets no other load
        return None
    swept = stored_sweep(study.store)
    curves = {arm: each[-1] for arm in ("baseline", "best") if swept and (each := swept.of(arm))}
    reasons = {arm: curve.run.reason for arm, curve in curves.items() if curve.run.reason}
    notes = [f"With the {SIDES[arm]}: {reason}." for arm, reason in reasons.items()]
    points = [point for curve in curves.values() for point in curve.points]
    if not (swept and any(map(P99.of, points))):
        return {"missing": " ".join(notes) or _why_no_sweep(study)}
    notes += [f"No run of the {side} is here." for arm, side in SIDES.items() if arm not in curves]
    notes += [*short_runs_legend(study.verdict), *mark_legend(points, [P99])]
    headline, axis = headline_of(study.plan), _AXES[swept.axis]

    def chart(name: str, label: str, metric: Metric) -> dict[str, str]:
        series = []
        for arm, curve in curves.items():
            pairs = zip(swept.levels, map(metric.of, curve.points), strict=False)
            drawn = [(x, y) for x, y in pairs if y is not None]
            series.append(Series(f"{arm} line", SIDES[arm], drawn))
        latency, better = ("", "higher") if metric.higher_is_better else ("y", "lower")
        title, limit = f"{name} at each load", _limit_ms(study, metric)
        svg = draw(Chart(title, axis, label, series, swept.levels, latency=latency, limit_ms=limit))
        return {"caption": f"{name}: {better} is better", "svg": svg}

    charts = [chart("Throughput", headline.rate.label, headline.rate)]
    charts += [
        chart(f"{bare_name(m)} latency", f"{bare_name(m)}, ms", m) for m in headline.latencies
    ]
    return {
        "charts": charts,
        "labels": [metric.label for metric in headline.figures],
        "axis": axis,
        "seconds": format_duration(swept.seconds),
        "rows": _sweep_rows(swept, [curves.get("baseline"), curves.get("best")], headline.figures),
        "notes": notes,
    }


def _sweep_rows(
    swept: Sweep, curves: Sequence[Curve | None], figures: Sequence[Metric]
) -> list[list[str]]:
    def cell(metric: Metric, curve: Curve | None, index: int) -> str:
        if not (curve and curve.points[index:]):
            return UNSET
        point = curve.points[index]
        failed = f" ({point.errors:,} failed)" if point.errors and metric is figures[0] else ""
        return figure_text(metric, point) + failed

    return [
        [f"{level:,.10g}", *(cell(metric, curve, index) for metric in figures for curve in curves)]
        for index, level in enumerate(swept.levels)
    ]


def _why_no_sweep(study: StoredStudy) -> str:
    if not has_levels(study.plan):
        return "A job takes its work as fast as it can, so there is no load to vary."
    if study.verdict is None:
        return "This is the last thing that a study measures, and this one has not got there."
    if not study.verdict.recommends:
        return "No change is recommended, so there is nothing to set beside the baseline."
    return "No other load was tried. That is done only where the study has time left for it."


def pairs_section(study: StoredStudy) -> dict[str, Any]:
    objective, pairs = study.plan.objective, _pairs(study)
    if not pairs:
        why = "No settings got that far." if study.verdict else "The study has not got there."
        return {"missing": f"No pairs were run. {why}"}

    def score(run: Run) -> str:
        text = _score_text(study, run)
        return text if run.ok else f"{text} ({state_text(run)})"

    rows, ties = [], []
    for number, (before, after) in enumerate(pairs, start=1):
        gain = UNSET
        if before.score and after.score:
            gain = signed(percent(after.merit(objective.sign) - before.merit(objective.sign)))
            ties.append(Series("tie", "", [(number, before.score), (number, after.score)]))
        first = "baseline" if before.number < after.number else "new"
        first = "in turns" if before.switching else first
        rows.append([str(number), first, score(before), score(after), gain])
    dots = [
        Series(look, label, [(n, run.score) for n, run in enumerate(runs, start=1) if run.score])
        for look, label, runs in zip(
            ("before", "after"), SIDES.values(), zip(*pairs, strict=True), strict=True
        )
    ]
    chart = Chart("Each pair's scores", "Pair", objective.axis_label, [*ties, *dots], counts=True)
    return {
        "chart": any(series.points for series in dots) and draw(chart),
        "candidate": changes_in_full(study.plan.space, pairs[0][1].settings),
        "unit": objective.unit,
        "pair": _pair_words(study),
        "rows": rows,
        "notes": _pair_notes(study, [run for pair in pairs for run in pair]),
    }


def _pair_words(study: StoredStudy) -> str:
    if not study.switched_pairs:
        return "two fresh runs in random order"
    run = "one stretch of the server's life" if study.on_one_start else "one fresh run"
    return f"{run}, in which the settings were switched back and forth"


def _pair_notes(study: StoredStudy, runs: Sequence[Run]) -> list[str]:
    notes = mark_legend((run.metrics for run in runs), [study.plan.objective.metric])
    verdict = study.verdict
    if not (verdict and verdict.gain and verdict.paired):
        return notes
    gain, paired = signed(verdict.gain.percent), verdict.paired
    if verdict.gain_was_lowered:
        average = signed(percent(fmean(paired.ratios)))
        notes.append(
            f"These gains average {average}. The verdict gives {gain}, because the new settings "
            "did less well against the baseline in the sustained runs."
        )
    elif paired.carried_over:
        notes.append(f"The verdict's {gain} is the part of these gains that outlasted a switch.")
    else:
        notes.append(f"The verdict's {gain} is the average of these gains, taken as ratios.")
    if len(paired.ratios) < verdict.pairs:
        notes.append("A pair in which a run failed is left out of the average.")
    return notes


def _score_text(study: StoredStudy, run: Run) -> str:
    if not run.score:
        return UNSET
    return format_number(run.score) + mark_of(study.plan.objective.metric, run.metrics)


def _pairs(study: StoredStudy) -> list[tuple[Run, Run]]:
    """Lists the baseline's run and the candidate's, for each pair of the confirmation."""
    steps = study.paired_runs
    return [
        (before, after)
        for step, before in steps.items()
        if step.endswith("/baseline")
        and (after := steps.get(step.removesuffix("baseline") + "candidate"))
    ]


def frontier_section(study: StoredStudy) -> dict[str, Any] | None:
    if study.plan.verifies:
        return {"missing": "A verification tries no other settings, so there are none to draw."}
    if study.plan.attachment:  # it has no trials of other settings
        return None
    sign = study.plan.objective.sign
    trials = [run for run in study.runs if run.role in TRIAL_ROLES and run.finished]
    if not (drawn := sum(bool(fair_point(run, sign)) for run in trials)):
        return {"missing": "No trial has answered a request."}
    verdict, edge = study.verdict, frontier(trials, sign)
    headline = headline_of(study.plan)
    best = []
    if verdict and verdict.recommends:
        best.append(replace(verdict.best_runs[0], metrics=merged_metrics(verdict.best_runs)))
    notes = short_runs_legend(verdict)
    if best:
        notes.append("The star is the average of the new settings' runs in the pairs.")
    if rough := sum(has_too_few(P99, run.metrics) for run in trials):
        fewest = fewest_requests(P99)
        notes.append(f"Drawn with a rough p99, as they had under {fewest:,} requests: {rough:,}.")
    notes += mark_legend((run.metrics for run in edge), [P99])
    if drawn < len(trials):
        notes.append(f"Not drawn, as they answered no request: {len(trials) - drawn:,}.")
    if study.plan.mode.latency_note:
        notes.append(study.plan.mode.latency_note)
    if len({run.host for run in trials}) > 1:
        notes.append(
            "The chart evens out the hosts' speeds, by their baselines. The tables do not."
        )
    return {
        "charts": [_frontier_chart(study, each, trials, best) for each in headline.latencies],
        "labels": [metric.label for metric in headline.figures],
        "rows": [_trial(study, run) for run in edge],
        "notes": notes,
    }


def _frontier_chart(
    study: StoredStudy, latency: Metric, trials: Sequence[Run], best: Sequence[Run]
) -> str:
    sign = study.plan.objective.sign

    def points(runs: Sequence[Run]) -> list[tuple[float, float]]:
        return [point for run in runs if (point := fair_point(run, sign, latency))]

    def having(state: str) -> list[tuple[float, float]]:
        return points([run for run in trials if run.state == state])

    series = [
        Series("trial", "trial", having("ok")),
        Series("stopped", "stopped early", having("stopped_early")),
        Series("failed", "failed", having("infeasible")),
        Series("frontier", "best trade-off", points(frontier_in(latency, trials, sign))),
        Series("baseline", "baseline", points([run for run in trials if run.role == "baseline"])),
        Series("best", "new settings", points(best)),
    ]
    name, rate = bare_name(latency), headline_of(study.plan).rate.label
    title, limit = f"Every trial's throughput against its {name}", _limit_ms(study, latency)
    return draw(Chart(title, f"{name}, ms", rate, series, latency="x", limit_ms=limit))


def trials_section(study: StoredStudy) -> dict[str, Any]:
    runs, objective = every_start(study.store), study.plan.objective
    figures = headline_of(study.plan).figures
    own_column = objective.metric not in figures
    roles = dict.fromkeys(run.role for run in runs)
    notes = mark_legend((run.metrics for run in runs), [P99, objective.metric])
    notes += short_runs_legend(study.verdict)
    notes += [f"{PURPOSES.get(role, role)}: {ROLES[role]}." for role in roles]
    return {
        "rows": [_trial(study, run) for run in runs],
        "notes": notes,
        "trials": sum(run.role in TRIAL_ROLES for run in runs),
        "failed": sum(run.state == "infeasible" for run in runs),
        "hosts": len({run.host for run in runs}) > 1,
        "labels": [metric.label for metric in figures],
        "score": objective.heading if own_column else None,
    }


def _trial(study: StoredStudy, run: Run) -> dict[str, Any]:
    return {
        "number": run.number,
        "purpose": PURPOSES.get(run.role, run.role),
        "host": run.host,
        "state": state_text(run),
        "reason": run.reason,
        "score": _score_text(study, run),
        "figures": [figure_text(metric, run.metrics) for metric in headline_of(study.plan).figures],
        "changes": " ".join([changes_in_full(study.plan.space, run.settings), *switch_words(run)]),
    }
