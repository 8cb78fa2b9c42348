"""Says that something else competed with the server in the runs behind a figure."""

from collections.abc import Sequence

from autotune.measurement import DISTURBED
from autotune.study.runs.run import Run
from autotune.units import counted

_LABEL = "Disturbed"


def disturbed_text(runs: Sequence[Run]) -> str | None:
    """Counts the disturbed runs and gives their commonest cause, or None if there are none."""
    disturbed = [causes for run in runs if (causes := _causes(run))]
    if not disturbed:
        return None
    every = [cause for causes in disturbed for cause in causes]
    kinds = ([cause for cause in every if cause.startswith(kind)] for kind in DISTURBED)
    latest = max(kinds, key=len)[-1]
    return f"{len(disturbed)} of {counted(len(runs), 'run')} did not have the CPUs alone. {latest}"


def disturbed_facts(runs: Sequence[Run]) -> list[tuple[str, str]]:
    """Gives the row of a verdict that says so, if any run was disturbed."""
    text = disturbed_text(runs)
    return [(_LABEL, text)] if text else []


def notes_beside(rows: Sequence[tuple[str, str]], notes: Sequence[str]) -> list[str]:
    """Leaves out the notes on the disturbance that one of a verdict's rows already names."""
    named = [kind for kind in DISTURBED if kind in dict(rows).get(_LABEL, "")]
    return [note for note in notes if not any(kind in note for kind in named)]


def _causes(run: Run) -> list[str]:
    return run.metrics.warnings_starting(*DISTURBED) if run.metrics else []
