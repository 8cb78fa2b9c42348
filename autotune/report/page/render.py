"""Fills the page's template. Every text is escaped, and no password gets through."""

from collections.abc import Mapping, Sequence
from importlib.metadata import version
from pathlib import Path
from typing import Any

from jinja2 import Environment, FileSystemLoader, StrictUndefined
from markupsafe import Markup

from autotune.errors import Problem
from autotune.report.findings import NOTHING_FOUND, findings_by_side
from autotune.report.gate import gate_summary
from autotune.report.mixes import mixes_table
from autotune.report.page import decision, evidence, words
from autotune.report.page.sizing import sizing_section
from autotune.report.page.sustained import sustained_section
from autotune.report.plan import budget_text
from autotune.report.sizing.result import Sizing
from autotune.report.terminal import printable
from autotune.report.wording import pages_text
from autotune.secrets import masked
from autotune.study.results.effects import KnobEffects
from autotune.study.results.stored_study import Ending, StoredStudy
from autotune.units import counted, format_duration


def page_of(
    study: StoredStudy, effects: Sequence[KnobEffects], sizing: Sizing | None = None
) -> str:
    templates = Environment(
        loader=FileSystemLoader(Path(__file__).parent),
        autoescape=True,
        undefined=StrictUndefined,
        finalize=_fit_to_share,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    ending = study.store.recall("ending", Ending)
    if study.plan.gate:
        return templates.get_template("gate.html").render(
            name=study.name,
            date=ending and ending.date,
            version=version("autotune"),
            summary=gate_summary(study),
        )
    return templates.get_template("page.html").render(
        name=study.name,
        kind="Verification" if study.plan.verifies else "Study",
        date=ending and ending.date,
        version=version("autotune"),
        counted=counted,
        verdict=decision.verdict_section(study),
        findings=findings_by_side(study),
        nothing_found=NOTHING_FOUND,
        sizing=sizing and sizing_section(sizing),
        changes=decision.changes_section(study),
        sustained=sustained_section(study),
        effects=decision.effects_section(study, effects),
        mixes=mixes_table(study),
        sweep=evidence.sweep_section(study),
        pairs=evidence.pairs_section(study),
        frontier=evidence.frontier_section(study),
        trials=evidence.trials_section(study),
        host=_host_section(study),
        glossary=words.GLOSSARY + (words.LLM_GLOSSARY if study.plan.streamed else []),
    )


def _fit_to_share(value: object) -> object:
    if isinstance(value, Markup) or not isinstance(value, str):
        return value
    # The page is passed on, and a server's command or its last words may hold a password.
    return printable(masked(value))


def _by_cause(label: str, problems: Mapping[str, Problem]) -> list[str]:
    """Gives a line for each cause, with the knobs that share it."""
    knobs: dict[str, list[str]] = {}
    for name, problem in problems.items():
        knobs.setdefault(problem.cause, []).append(name)
    return [f"{label}: {', '.join(names)}: {cause}." for cause, names in knobs.items()]


def _host_section(study: StoredStudy) -> dict[str, Any]:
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
