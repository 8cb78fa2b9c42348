"""Measures the baseline a few times where no pairs did, so that its own rate has an interval."""

from autotune.study.method.lab import Lab

RUNS_FOR_SIZING = 4


def repeat_baseline(lab: Lab) -> None:
    """Adds runs until the baseline has as many as the lab asks for, or the budget ends."""
    baseline = lab.space.baseline
    while len(runs := lab.runs_of(baseline)) < lab.least_baseline_runs:
        # The second start is slack, since a run that is cut short would count as a failure.
        if not (runs and runs[-1].ok and lab.starts_left() >= 2):
            return
        lab.run("retest", f"retest/baseline/{len(lab.runs)}", baseline)
