"""Fills the page's template. Every text is escaped, and no password gets through."""

from collections.abc import Sequence
from importlib.metadata import version
from pathlib import Path

from jinja2 import Environment, FileSystemLoader, StrictUndefined
from markupsafe import Markup

from autotune.report.findings import NOTHING_FOUND, findings_by_side
from autotune.report.gate import gate_summary
from autotune.report.mixes import mixes_table
from autotune.report.page import decision, evidence, words
from autotune.report.page.host import host_section
from autotune.report.page.sizing import sizing_section
from autotune.report.page.sustained import sustained_section
from autotune.report.sizing.result import Sizing
from autotune.report.terminal import printable
from autotune.secrets import masked
from autotune.study.results.effects import KnobEffects
from autotune.study.results.stored_study import Ending, StoredStudy
from autotune.units import counted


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
    frame = {"name": study.name, "date": ending and ending.date, "version": version("autotune")}
    if study.plan.gate:
        gate = templates.get_template("gate.html")
        return gate.render(frame, kind="gate", summary=gate_summary(study))
    return templates.get_template("page.html").render(
        frame,
        kind="verification" if study.plan.verifies else "study",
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
        host=host_section(study),
        glossary=words.GLOSSARY + (words.LLM_GLOSSARY if study.plan.streamed else []),
    )


def _fit_to_share(value: object) -> object:
    if isinstance(value, Markup) or not isinstance(value, str):
        return value
    # The page is passed on, and a server's command or its last words may hold a password.
    return printable(masked(value))
