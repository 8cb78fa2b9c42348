"""Connects a study to its client host, once the user has agreed to what that opens."""

import sys
from collections.abc import Iterator
from contextlib import closing, contextmanager

from rich.console import Console

from autotune.cli.output import open_console
from autotune.errors import BadInput, Problem
from autotune.load.remote.client_host import is_this_machine
from autotune.report.terminal import say
from autotune.study.plan.setup import Setup
from autotune.study.trial.ports import why_open_to_all
from autotune.units import counted

_SAME_MACHINE = Problem(
    "The client host is this machine, so the client's own work lowers the figures.",
    "Name another, or leave out --client-host.",
)


def exposure_warnings(setup: Setup) -> list[Problem]:
    """Says for the plan that others will be able to reach the trials, if they will."""
    exposure = why_open_to_all(setup)
    return [exposure] if exposure else []


@contextmanager
def connected(setup: Setup, console: Console, *, yes: bool) -> Iterator[list[Problem]]:
    """Keeps the study's client host connected, and gives warnings for the plan."""
    client = setup.client
    assert client
    has_terminal = bool(sys.stdin and sys.stdin.isatty())
    if exposure := why_open_to_all(setup):
        if not yes:
            _ask(console, exposure, has_terminal=has_terminal)
        client.may_listen_everywhere = True
    with closing(client):
        facts = client.connect(may_prompt=has_terminal)
        where = "every interface" if exposure else f"{client.address} only"
        cpus = counted(facts.cpus, "CPU")
        say(console, f"Connected to {client.name}, which has {cpus}. Runs listen on {where}.")
        yield exposure_warnings(setup) + ([_SAME_MACHINE] if is_this_machine(facts) else [])


def _ask(console: Console, exposure: Problem, *, has_terminal: bool) -> None:
    """Goes on only after a yes on a terminal."""
    if not has_terminal:
        raise BadInput(
            f"{exposure.cause} That needs a yes, and there is no terminal to ask on.",
            f"{exposure.remedy} To go on as it is, add --yes.",
        )
    # On stderr if the output goes to a file, so that the question is seen.
    asking = console if console.is_terminal else open_console(stderr=True)
    say(asking, str(exposure), "yellow")
    asking.print("Go on? [y/N] ", end="")
    if sys.stdin.readline().strip().lower() not in ("y", "yes"):
        raise BadInput("Nothing was started, as the answer was not yes.")
