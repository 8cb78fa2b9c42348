"""Where output goes. With --json, stdout holds one document and all else goes to stderr."""

import json
import sys

from rich.console import Console

from autotune.errors import AutotuneError
from autotune.report.terminal import say

PIPED_WIDTH = 160


def open_console(stderr: bool = False) -> Console:
    # Markup is off, so that brackets in a user's text stay text.
    console = Console(stderr=stderr, markup=False, emoji=False, highlight=False)
    if not console.is_terminal:
        console.width = max(console.width, PIPED_WIDTH)
    return console


def print_json(document: object) -> None:
    json.dump(document, sys.stdout, indent=2, allow_nan=False)
    print()


def print_error(error: AutotuneError) -> None:
    console = open_console(stderr=True)
    say(console, f"Error: {error.message}", "red")
    if error.remedy:
        say(console, error.remedy)
