"""Connects a study to its client host, once the user has agreed to what that opens."""

from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager

from rich.console import Console

from autotune.cli.asking import can_ask, is_agreed
from autotune.cli.study_flags import StudyFlags
from autotune.errors import BadInput, Problem
from autotune.load.remote.client_host import is_this_machine
from autotune.report.progress import Progress
from autotune.report.terminal import say
from autotune.study.plan.setup import Setup
from autotune.study.trial.ports import why_open_to_all
from autotune.units import counted

_SAME_MACHINE = Problem(
    "The client host is this machine, so the client's own work lowers the figures.",
    "Name another, or leave out --client-host.",
)


@contextmanager
def connected(
    setups: Sequence[Setup], flags: StudyFlags, console: Console, progress: Progress
) -> Iterator[list[Problem]]:
    """Keeps the client host of these setups connected, and gives warnings for the plan.

    Without a client host, or in a dry run, it starts nothing.
    """
    client = setups[0].client
    exposure = next(filter(None, map(why_open_to_all, setups)), None)
    warnings = [exposure] if exposure else []
    if not client or flags.dry_run:
        yield warnings
        return
    with closing(client):
        with progress.paused():
            if exposure and not flags.yes:
                _ask(console, exposure)
            client.may_listen_everywhere = bool(exposure)
            facts = client.connect(may_prompt=can_ask())
        where = "every interface" if exposure else f"{client.address} only"
        cpus = counted(facts.cpus, "CPU")
        say(console, f"Connected to {client.name}, which has {cpus}. Runs listen on {where}.")
        if is_this_machine(facts):
            warnings.append(_SAME_MACHINE)
        yield warnings


def _ask(console: Console, exposure: Problem) -> None:
    """Goes on only after a yes on a terminal."""
    if not can_ask():
        raise BadInput(
            f"{exposure.cause} That needs a yes, and there is no terminal to ask on.",
            f"{exposure.remedy} To go on as it is, add --yes.",
        )
    if not is_agreed(console, "Go on?", warning=str(exposure)):
        raise BadInput("Nothing was started, as the answer was not yes.")
