"""What a gate compares, as its plan and its verdict both show it."""

from dataclasses import asdict
from typing import Any

from rich.console import Console

from autotune.report.summary import Figures
from autotune.report.terminal import facts, say_warnings, table
from autotune.report.wording import goal_text, share_text
from autotune.study.method.confirm import MOST_PAIRS
from autotune.study.plan.gate import Gate
from autotune.study.plan.plan import Plan
from autotune.units import format_duration

_EACH_SIDES_OWN = ("Engine", "Model")


def gate_facts(plan: Plan, gate: Gate, conditions: list[tuple[str, str]]) -> list[tuple[str, str]]:
    """Words the sides, the rule, and those of the `conditions` that both sides share."""
    allowed = f"a drop of {share_text(gate.max_drop)}"
    if plan.objective.sign < 0:
        rise = share_text(gate.max_drop / (1 - gate.max_drop))
        allowed += f" in speed, which is {rise} more {plan.objective.gain_in}"
    answers = "not compared, since the models may differ"
    if gate.compares_answers:
        answers = "must agree with the baseline's, within --tolerance"
    return [
        ("Candidate", f"{gate.candidate.profile}: {gate.candidate.description}"),
        ("Baseline", f"{gate.baseline.profile}: {gate.baseline.description}"),
        *(row for row in conditions if row[0] not in _EACH_SIDES_OWN),
        ("Goal", goal_text(plan)),
        ("Allowed", allowed),
        ("Answers", answers),
    ]


def differences_table(gate: Gate) -> Figures:
    rows = [[each.what, each.baseline, each.candidate] for each in gate.differences]
    return Figures(["Differs in", "Baseline", "Candidate"], rows)


def rule_json(gate: Gate) -> dict[str, Any]:
    return {
        "max_drop_percent": round(100 * gate.max_drop, 9),
        "candidate": gate.candidate.profile,
        "baseline": gate.baseline.profile,
        "differences": list(map(asdict, gate.differences)),
        "answers_compared": gate.compares_answers,
    }


def show_gate_plan(
    console: Console, name: str, plan: Plan, conditions: list[tuple[str, str]]
) -> None:
    assert plan.gate
    pairs = plan.budget.starts // 2 if plan.budget.starts else MOST_PAIRS
    budget = f"at most {pairs} pairs, and {format_duration(plan.budget.seconds)}"
    rows = gate_facts(plan, plan.gate, conditions)
    facts(console, [("Gate", name), *rows, ("Budget", f"{budget}; seed {plan.spec.seed}")])
    if (differences := differences_table(plan.gate)).rows:
        console.print()
        console.print(table(differences.headers, differences.rows))
    say_warnings(console, [*plan.gate.warnings, *map(str, plan.problems)])
    console.print()
