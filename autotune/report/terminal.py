"""The look of every table and line. Text from outside passes through `printable`."""

from collections.abc import Iterable, Sequence

from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text


def printable(text: str) -> str:
    """Control characters are shown as escapes, so that no text can drive the terminal."""
    if text.isprintable():
        return text
    return "".join(c if c.isprintable() or c == "\n" else ascii(c)[1:-1] for c in text)


def say(console: Console, text: str, style: str = "") -> None:
    """One paragraph: wrapped in a terminal, and left on one line in a pipe."""
    console.print(Text(printable(text), style), soft_wrap=not console.is_terminal)


def say_warnings(console: Console, warnings: Sequence[str]) -> None:
    """Prints the warnings after a blank line, if there are any."""
    if warnings:
        console.print()
    for warning in warnings:
        say(console, warning, "yellow")


def say_next(console: Console, command: str) -> None:
    """Prints the command to run next. It is never wrapped, so that it can be pasted."""
    console.print(printable(f"Next: {command}"), style="bold", soft_wrap=True)


def footnotes(console: Console, lines: Iterable[str]) -> None:
    """The lines under a table that explain its marks and words."""
    for line in lines:
        say(console, line, "dim")


def table(headers: Sequence[str], rows: Iterable[Sequence[str | Text]]) -> Table:
    """A header that starts with `>` aligns its column to the right."""
    result = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, padding=(0, 0, 0, 1))
    for header in headers:
        result.add_column(
            Text(printable(header.removeprefix(">"))),
            justify="right" if header.startswith(">") else "left",
            overflow="fold",
        )
    for row in rows:
        result.add_row(*(cell if isinstance(cell, Text) else Text(printable(cell)) for cell in row))
    return result


def facts(console: Console, rows: Iterable[tuple[str, str]]) -> None:
    """Labelled lines, with the labels aligned."""
    rows = list(rows)
    if not console.is_terminal:
        width = max(len(label) for label, _ in rows)
        for label, text in rows:
            say(console, f"{label:{width}}  " + text.replace("\n", "\n" + " " * (width + 2)))
        return
    grid = Table.grid(padding=(0, 2))
    grid.add_column(style="bold", no_wrap=True)
    grid.add_column(overflow="fold")
    for label, text in rows:
        grid.add_row(Text(printable(label)), Text(printable(text)))
    console.print(grid)
