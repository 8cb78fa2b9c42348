"""How commands show what is worth knowing but stops nothing."""

from collections.abc import Iterable

from rich.console import Console

from autotune.errors import Problem
from autotune.report.terminal import say


def say_problems(console: Console, problems: Iterable[Problem]) -> None:
    for problem in problems:
        say(console, str(problem), "yellow")
