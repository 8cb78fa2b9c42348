"""Says that something else competed with the server in the runs behind a figure."""

from collections.abc import Sequence

from autotune.measurement import DISTURBED
from autotune.study.runs.run import Run
from autotune.units import counted


def disturbed_text(runs: Sequence[Run]) -> str | None:
    """Counts the disturbed runs and gives the last one's cause, or None if there are none."""
    causes = [cause for run in runs if (cause := _cause(run))]
    if not causes:
        return None
    return f"{len(causes)} of {counted(len(runs), 'run')} did not have the CPUs alone. {causes[-1]}"


def _cause(run: Run) -> str | None:
    warnings = run.metrics.warnings_starting(*DISTURBED) if run.metrics else []
    return warnings[0] if warnings else None
