"""Asks the user for a yes on the terminal."""

import sys

from rich.console import Console

from autotune.cli.output import open_console
from autotune.report.terminal import say


def can_ask() -> bool:
    """Says whether there is a terminal to read an answer from."""
    return bool(sys.stdin and sys.stdin.isatty())


def is_agreed(console: Console, question: str, *, warning: str | None = None) -> bool:
    """Shows any warning, asks the question, and says whether the answer was yes."""
    # On stderr if the output goes to a file, so that the question is seen.
    asking = console if console.is_terminal else open_console(stderr=True)
    if warning:
        say(asking, warning, "yellow")
    asking.print(f"{question} [y/N] ", end="")
    return sys.stdin.readline().strip().lower() in ("y", "yes")
