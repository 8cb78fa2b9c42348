"""A long table whose last column wraps, laid out here as rich takes seconds over 1,000 rows."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import accumulate

from rich.cells import cell_len, chop_cells
from rich.console import Console
from rich.segment import Segment, Segments
from rich.style import Style

from autotune.report.terminal import printable

GAP = "  "
LEAST_ROOM = 32  # for the last column, or else it goes under the others
INDENT = 6
MOST_CELL = 24


@dataclass(frozen=True)
class Row:
    cells: Sequence[str]
    # The last column: each paragraph's words, which are never split while they fit, and its style.
    paragraphs: Sequence[tuple[Sequence[str], str]]


def print_rows(console: Console, headers: Sequence[str], rows: Sequence[Row]) -> None:
    """A header that starts with `>` aligns its column to the right. The last is the paragraphs'."""
    *heads, last = (header.removeprefix(">") for header in headers)
    table = [[_cut(_flat(cell)) for cell in cells] for cells in (heads, *(r.cells for r in rows))]
    widths = [max(map(cell_len, column)) for column in zip(*table, strict=True)]

    # Columns that do not fit are written out under the row, so that no line runs over.
    ends = list(accumulate(width + len(GAP) for width in widths))
    fit = max(1, sum(end - len(GAP) <= console.width for end in ends))

    def aligned(cells: Sequence[str]) -> str:
        fills = (" " * (width - cell_len(cell)) for cell, width in zip(cells, widths, strict=True))
        parts = zip(headers[:fit], cells, fills, strict=False)
        return GAP.join(fill + c if head[:1] == ">" else c + fill for head, c, fill in parts)

    start = ends[fit - 1]
    beside = console.width - start >= LEAST_ROOM
    indent = start if beside else INDENT
    body, widest = [], start + len(last) if beside else start - len(GAP)
    for cells, row in zip(table[1:], rows, strict=True):
        spilt = [f"{head}={cell}" for head, cell in zip(heads[fit:], cells[fit:], strict=True)]
        lines = [
            (line, style)
            for words, style in [(spilt, ""), *row.paragraphs]
            for line in _wrap(words, max(console.width - indent, 10))
        ]
        lead = aligned(cells) + GAP
        if not (beside and lines):
            body.append(Segment(lead.rstrip() + "\n"))
            lead = " " * indent
        for line, style in lines:
            body += [Segment(lead), Segment(line, Style.parse(style or "none")), Segment.line()]
            lead, widest = " " * indent, max(widest, indent + cell_len(line))
    head = (aligned(table[0]) + (GAP + last) * beside).rstrip()
    rule = ("-" if console.options.ascii_only else "─") * min(widest, console.width)
    top = [Segment(head, Style(bold=True)), Segment.line(), Segment(rule), Segment.line()]
    console.print(Segments([*top, *body]), crop=False)


def _flat(text: str) -> str:
    return printable(text).replace("\n", "\\n")


def _cut(text: str) -> str:
    return text if cell_len(text) <= MOST_CELL else chop_cells(text, MOST_CELL - 3)[0] + "..."


def _wrap(words: Sequence[str], room: int) -> Iterator[str]:
    line, used = "", 0
    for word in map(_flat, words):
        for part in [word] if cell_len(word) <= room else chop_cells(word, room):
            size = cell_len(part)
            if line and used + 1 + size > room:
                yield line
                line = ""
            line, used = (f"{line} {part}", used + 1 + size) if line else (part, size)
    if line:
        yield line
