"""The keys that the JSON of a plan, a verdict, a gate and a comparison have in common."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict
from typing import Any

from autotune.knobs import Value
from autotune.study.method.verdict import Verdict
from autotune.study.plan.plan import Plan
from autotune.study.runs.merge import merged_metrics
from autotune.study.runs.run import Run


def subject_json(name: str, plan: Plan) -> dict[str, Any]:
    return {
        "study": name,
        "engine": plan.engine.name,
        "objective": {"name": plan.objective.name, "unit": plan.objective.unit},
    }


def outcome_json(verdict: Verdict | None) -> dict[str, Any]:
    return {
        "verdict": verdict and verdict.kind,
        "conclusive": verdict and verdict.conclusive,
        "gain": verdict and verdict.gain and verdict.gain.model_dump(),
    }


def side_json(settings: Mapping[str, Value | None], runs: Sequence[Run]) -> dict[str, Any]:
    metrics = merged_metrics(runs)
    return {"settings": settings, "metrics": metrics and asdict(metrics)}


def places_json(plan: Plan) -> dict[str, Any]:
    """Says where the server and the client run."""
    spec = plan.spec
    return {
        "server_cpus": spec.server_cpus,
        "client_cpus": spec.client_cpus,
        "client_host": spec.client_host,
    }
