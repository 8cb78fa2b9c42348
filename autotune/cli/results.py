"""`trials`, `compare` and `report`: the commands that only read what is stored."""

import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from autotune.cli import options as o
from autotune.cli.sources import is_profile
from autotune.errors import BadInput

if TYPE_CHECKING:
    from autotune.report.compare import Side


def trials(
    study: o.StudyName = None,
    all: Annotated[bool, Option("--all", help="Include re-tests and confirmation runs.")] = False,
    csv: Annotated[bool, Option("--csv", help="Print CSV.")] = False,
    json: o.Json = False,
    results_dir: o.ResultsDir = o.RESULTS,
) -> None:
    """List a study's trials."""
    from autotune.cli.output import open_console, print_json
    from autotune.report.trials import show_trials, trials_json, write_csv
    from autotune.study.runs import TRIAL_ROLES
    from autotune.study.stored import open_study

    if csv and json:
        raise BadInput("Both --csv and --json were given.", "Choose one.")
    stored = open_study(results_dir, study)
    runs = [run for run in stored.runs if all or run.role in TRIAL_ROLES]
    if json:
        print_json(trials_json(stored, runs))
    elif csv:
        write_csv(sys.stdout, stored, runs)
    else:
        show_trials(open_console(), stored, runs)


def compare(
    items: Annotated[
        list[str],
        Argument(
            metavar="A B...", help="A trial's number, baseline, best, STUDY:TRIAL or a profile."
        ),
    ],
    study: Annotated[
        str | None, Option(metavar="NAME", help="Whose trials are meant. Default: the latest.")
    ] = None,
    json: o.Json = False,
    results_dir: o.ResultsDir = o.RESULTS,
) -> None:
    """Show trials and profiles side by side, differences only."""
    from autotune.cli.output import open_console, print_json
    from autotune.report.compare import comparison_json, show_comparison

    if len(items) < 2:
        raise BadInput("There is only one thing to compare.", "Try `compare baseline best`.")
    sides = [_side(item, study, results_dir) for item in items]
    if json:
        print_json(comparison_json(sides))
    else:
        show_comparison(open_console(), sides)


def _side(item: str, default_study: str | None, results: Path) -> "Side":
    from autotune.deploy.profiles import load_profile
    from autotune.report.compare import Side
    from autotune.study.stored import open_study

    name, _, trial = item.rpartition(":")
    if not (trial.isdecimal() or trial in ("baseline", "best")) or (name and Path(item).is_file()):
        if is_profile(item, results):
            return Side(item, load_profile(item).settings)
        name, trial = item, "best"
    study = open_study(results, name or default_study)
    if trial.isdecimal():
        run = study.run(int(trial))
        return Side(item, run.settings, study, [run])
    settings = study.plan.space.baseline if trial == "baseline" else study.best_settings()
    runs = study.runs_of(settings)
    if study.verdict:
        runs = study.verdict.baseline_runs if trial == "baseline" else study.verdict.best_runs
    return Side(item, settings, study, runs)


def report(
    study: o.StudyName = None, json: o.Json = False, results_dir: o.ResultsDir = o.RESULTS
) -> None:
    """Show a study's verdict, and the effect of each knob."""
    from autotune.cli.output import open_console, print_json
    from autotune.report.effects import effects_json, frontier, show_effects, show_frontier
    from autotune.report.verdict import show_verdict, verdict_json
    from autotune.study.effects import knob_effects
    from autotune.study.stored import open_study

    stored = open_study(results_dir, study)
    effects = knob_effects(stored.store, stored.plan.space, stored.plan.objective.sign)
    edge = frontier(stored.runs)
    if json:
        more = {"knobs": effects_json(stored, effects), "frontier": [run.number for run in edge]}
        print_json(verdict_json(stored) | more)
        return
    console = open_console()
    show_verdict(console, stored)
    if effects:
        console.print()
        show_effects(console, effects)
    if len(edge) > 1:
        console.print()
        show_frontier(console, stored, edge)
