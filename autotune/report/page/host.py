"""The page's section on the host, the versions and the knobs that were not searched."""

from collections.abc import Mapping
from typing import Any

from autotune.errors import Problem
from autotune.report.plan import budget_text
from autotune.report.wording import pages_text
from autotune.study.results.stored_study import StoredStudy
from autotune.units import counted, format_duration


def _by_cause(label: str, problems: Mapping[str, Problem]) -> list[str]:
    """Gives a line for each cause, with the knobs that share it."""
    knobs: dict[str, list[str]] = {}
    for name, problem in problems.items():
        knobs.setdefault(problem.cause, []).append(name)
    return [f"{label}: {', '.join(names)}: {cause}." for cause, names in knobs.items()]


def host_section(study: StoredStudy) -> dict[str, Any]:
    plan, spec, host, shape = study.plan, study.plan.spec, study.plan.host, study.plan.host.shape
    cpus = (
        shape.architecture,
        counted(shape.cpus, "CPU"),
        f"{counted(shape.nodes, 'memory node')} (NUMA)",
        f"{counted(shape.threads_per_core, 'thread')} a core",
    )
    names = list(dict.fromkeys(run.host for run in study.runs))
    spent = max((run.spent_s for run in study.runs), default=0)
    machine = [
        ("Hosts", ", ".join(names)) if names[1:] else ("Host", host.name),
        ("Processor", host.cpu_model),
        ("Layout", ", ".join(cpus)),
        ("Memory page size", pages_text(shape)),
        ("Kernel", host.kernel),
        ("TuneD profile", host.tuned_profile),
        ("GPUs", ", ".join(spec.server.gpus)),
    ]
    software = [
        ("Software", plan.engine.description),
        ("Versions", ", ".join(map(" ".join, study.versions.items()))),
        ("Checksums", ", ".join(f"{k} {mark}" for k, mark in plan.fingerprints.items() if mark)),
        ("Budget", budget_text(plan)),
        ("Time taken", spent and format_duration(spent)),
        ("Random seed", str(spec.seed)),
    ]
    notes = [*_by_cause("Not tuned", plan.untunable), *_by_cause("Not searched", plan.left_out)]
    return {
        "lists": [[row for row in rows if row[1]] for rows in (machine, software)],
        "notes": [*notes, *map(str, plan.problems)],
    }
