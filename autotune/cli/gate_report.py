"""What `report` does for a stored gate."""

from pathlib import Path

from autotune.cli.markdown_file import append_summary, check_appendable
from autotune.cli.output import open_console, print_json
from autotune.deploy.writing import write_all
from autotune.errors import BadInput
from autotune.report.gate import gate_json, gate_summary
from autotune.report.summary import show_summary
from autotune.report.terminal import say
from autotune.study.results.stored_study import StoredStudy


def report_gate(
    study: StoredStudy, *, html: Path | None, markdown: str | None, force: bool, as_json: bool
) -> None:
    """Shows a stored gate, or writes it as a page, as Markdown or as JSON."""
    if not study.plan.gate:
        raise BadInput(
            f"--markdown is for a gate, and {study.name} is none.",
            "Name the result of `autotune verify --against`, or use --html.",
        )
    console, summary = open_console(stderr=as_json), gate_summary(study)
    if markdown is not None:
        check_appendable(markdown)
    if html:
        from autotune.report.page.render import page_of

        write_all(html.parent, {html.name: page_of(study, [])}, {}, force)
        say(console, summary.title)
        say(console, f"Wrote {html}")
    if markdown:
        append_summary(markdown, summary)
    if as_json:
        print_json(gate_json(study) | {"html": html and str(html)})
    elif not html:
        show_summary(console, summary)
