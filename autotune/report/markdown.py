"""A summary as Markdown for a pull request, in which text from outside stays text."""

import re
from collections.abc import Iterable

from autotune.report.summary import Figures, Summary
from autotune.report.terminal import printable
from autotune.secrets import masked

_WORD = re.compile(r"([A-Za-z0-9_@#:/.%?=+-]+)")
# GitHub makes links, mentions and emoji of these even if they are escaped, but never in code.
_LIVE = re.compile(r"@|#\d|://|www\.|:[\w+-]+:|\bGH-\d", re.IGNORECASE)
_MARKUP = re.compile(r"[\\*\[\]<>&|~$#]|(?<![A-Za-z0-9])_|_(?![A-Za-z0-9])")
_OPENS_A_BLOCK = re.compile(r"^(\d*)([-+=.)])(?=[-=\s]|$)")


def as_markdown(summary: Summary) -> str:
    blocks = [
        f"### {as_text(summary.title)}",
        "\n".join(f"- **{label}:** {as_text(text)}" for label, text in summary.facts),
        *(block for figures in summary.tables for block in _table(figures)),
        *(f"> {as_text(note)}" for note in summary.notes),
    ]
    return "\n\n".join(blocks) + "\n"


def as_text(text: str) -> str:
    """Spells a text so that it is shown as it is, on one line of Markdown and without secrets."""
    lines = printable(masked(text)).strip().split("\n")
    spelt = "<br>".join("".join(map(_piece, _WORD.split(line))) for line in lines)
    return _OPENS_A_BLOCK.sub(r"\1\\\2", spelt)


def _piece(piece: str) -> str:
    if _LIVE.search(piece):
        return f"`{piece}`"
    return _MARKUP.sub(r"\\\g<0>", piece).replace("`", "&#96;")


def _table(figures: Figures) -> list[str]:
    def line(cells: Iterable[str]) -> str:
        return f"| {' | '.join(cells)} |"

    lines = [
        line(as_text(header.removeprefix(">")) for header in figures.headers),
        line("---:" if header.startswith(">") else "---" for header in figures.headers),
        *(line(map(as_text, row)) for row in figures.rows),
    ]
    return ["\n".join(lines), *map(as_text, figures.legend)]
