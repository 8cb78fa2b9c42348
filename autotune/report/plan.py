"""The plan, shown before anything is started."""

from typing import Any

from rich.console import Console

from autotune.errors import Problem
from autotune.knobs import changes_from
from autotune.report.attached import attached_facts, attached_json
from autotune.report.built_on import built_on_facts, built_on_json
from autotune.report.gate_plan import rule_json, show_gate_plan
from autotune.report.shared_json import places_json, subject_json
from autotune.report.terminal import facts, say, table
from autotune.report.wording import cpus_text, goal_text, load_text, shown
from autotune.secrets import masked
from autotune.study.method.forecast import Forecast, forecast, quickest_run_s
from autotune.study.plan.plan import Plan
from autotune.units import counted, format_duration


def conditions_of(plan: Plan) -> list[tuple[str, str]]:
    """What a result holds for."""
    spec = plan.spec
    rows = [("Engine", masked(plan.engine.description))]
    if spec.server.model:
        version = spec.server.model_version
        about = (
            spec.server.model,
            None if version is None else f"version {version}",
            spec.server.signature and f"signature {spec.server.signature}",
        )
        rows.append(("Model", ", ".join(filter(None, about))))
    rows.append(("Load", load_text(plan)))
    users = {"the server": spec.server_cpus, "the test load": spec.client_cpus}
    if not (spec.client_cpus or spec.client_host):
        users = {"the model": spec.server_cpus}
    rows.append(("CPUs", ", ".join(cpus_text(cpus, user) for user, cpus in users.items() if cpus)))
    if spec.client_host:
        rows.append(("Client", f"on {spec.client_host}, over the network"))
    if spec.server.gpus:
        rows.append(("GPUs", ", ".join(spec.server.gpus)))
    return rows


def budget_text(plan: Plan) -> str:
    """Words the limits on a study's trials and time."""
    budget, parts = plan.budget, []
    if budget.trials:
        parts.append(f"{counted(budget.trials, 'trial')}, then the confirmation")
    if budget.is_timed:
        parts.append(f"at most {format_duration(budget.seconds)}")
    return "; ".join(parts)


def _room_text(plan: Plan, ahead: Forecast) -> str:
    if not ahead.confirms:
        return "no room to confirm a gain"
    if plan.verifies:
        return "room to confirm the profile"
    return f"room for {counted(ahead.trials, 'trial')} and the confirmation"


def forecast_text(plan: Plan, ahead: Forecast) -> str:
    """Says what the time budget holds, and what to do if that is too little."""
    text = (
        f"At {format_duration(ahead.run_s)} a run, the time budget has {_room_text(plan, ahead)}."
    )
    if ahead.too_few or not ahead.confirms:
        text += " That is too little for a fair look: give a longer --time-budget."
    return text


def _warnings(plan: Plan) -> list[str]:
    warnings = [str(problem) for problem in plan.problems]
    warnings += plan.gate.warnings if plan.gate else ()
    if plan.on_plain_files:
        warnings.append("The host is a tree of plain files, so kernel knobs can have no effect.")
    at_best = forecast(plan, quickest_run_s(plan))
    if at_best and (at_best.too_few or not at_best.confirms):
        warnings.append(forecast_text(plan, at_best))
    return warnings


def _reasons(label: str, problems: dict[str, Problem]) -> list[str]:
    """Gives a line for each reason, with the knobs that share it."""
    alike: dict[Problem, list[str]] = {}
    for knob, problem in problems.items():
        alike.setdefault(problem, []).append(knob)
    lines = (f"{label}: {', '.join(names)}: {p.cause}. {p.remedy}" for p, names in alike.items())
    return [line.strip() for line in lines]


def show_plan(console: Console, name: str, plan: Plan) -> None:
    if plan.gate:
        return show_gate_plan(console, name, plan, conditions_of(plan))
    spec, space = plan.spec, plan.space
    start = plan.mode.start_words(spec.start_timeout or 0)
    budget = filter(None, (budget_text(plan), start, f"seed {spec.seed}"))
    about = [
        ("Verify", plan.verifies) if plan.verifies else ("Study", name),
        *conditions_of(plan),
        ("Goal", goal_text(plan)),
        ("Budget", "; ".join(budget)),
        *attached_facts(plan),
        *built_on_facts(plan),
    ]
    if not plan.verifies and (at_best := forecast(plan, quickest_run_s(plan))):
        about.append(("Fits", f"at most {counted(at_best.trials, 'trial')}, if starts are quick"))
    facts(console, about)
    pinned = changes_from(space.baseline, space.origin)
    rows = [
        (knob.name, shown(space.baseline.get(knob.name)), str(knob.search))
        for knob in space.knobs
        if knob in space.varied or knob.name in pinned
    ]
    console.print()
    if rows:
        console.print(table(["Knob", "Baseline", "Profile" if plan.verifies else "Search"], rows))
    else:
        say(console, "No knob here can take another value than the baseline's.")
    for constraint in space.constraints:
        say(console, f"Every candidate keeps: {constraint}")
    left_out = _reasons("Not searched", plan.left_out)
    warnings = [*_reasons("Not tuned", plan.untunable), *_warnings(plan)]
    if left_out or warnings:
        console.print()
    for line in left_out:
        say(console, line, "dim")
    for line in warnings:
        say(console, line, "yellow")
    console.print()


def unsearched_json(plan: Plan) -> dict[str, Any]:
    """Gives the knobs that cannot be tuned, and the others that are not searched."""
    return {
        "not_tuned": {knob: vars(problem) for knob, problem in plan.untunable.items()},
        "left_out": {knob: vars(problem) for knob, problem in plan.left_out.items()},
    }


def plan_json(name: str, plan: Plan) -> dict[str, Any]:
    spec, at_best = plan.spec.plain(), forecast(plan, quickest_run_s(plan))
    return {
        **subject_json(name, plan),
        **{key: spec.get(key) for key in ("server", "load", "seed")},
        **places_json(plan),
        "trials": plan.budget.trials,
        "time_budget_s": plan.budget.seconds,
        "most_trials": at_best.trials if at_best else plan.budget.trials,
        "baseline": plan.space.baseline,
        "space": {knob.name: plan.space.values[knob.name] for knob in plan.space.varied},
        "constraints": plan.space.constraints,
        "attached": attached_json(plan),
        "gate": plan.gate and rule_json(plan.gate),
        "built_on": built_on_json(plan),
        **unsearched_json(plan),
        "warnings": _warnings(plan),
    }
