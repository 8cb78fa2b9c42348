"""The result of a gate, in one form that the terminal, Markdown and the page all show."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

from rich.console import Console

from autotune.report.terminal import facts, footnotes, say, say_warnings, table

Tone = Literal["good", "bad", "unsure"]
_STYLES = {"good": "bold green", "bad": "bold red", "unsure": "bold yellow"}


@dataclass(frozen=True)
class Figures:
    """A table. A header that starts with `>` aligns its column to the right."""

    headers: Sequence[str]
    rows: Sequence[Sequence[str]]
    legend: Sequence[str] = ()


@dataclass(frozen=True)
class Summary:
    """A verdict in a sentence, and what it rests on. All of it is plain text."""

    title: str
    tone: Tone
    facts: Sequence[tuple[str, str]]
    tables: Sequence[Figures]
    notes: Sequence[str]


def show_summary(console: Console, summary: Summary) -> None:
    say(console, summary.title, _STYLES[summary.tone])
    facts(console, summary.facts)
    for figures in summary.tables:
        console.print()
        console.print(table(figures.headers, figures.rows))
        footnotes(console, figures.legend)
    say_warnings(console, summary.notes)
