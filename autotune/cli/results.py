"""`studies`, `trials`, `compare` and `report`: the commands that only read what is stored."""

import gc
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from autotune.cli import options as o
from autotune.cli.sources import is_profile
from autotune.errors import BadInput
from autotune.metrics import Place, metrics_in

if TYPE_CHECKING:
    from autotune.report.compare_sides import Side
    from autotune.study.results.capacity import Target
    from autotune.study.results.stored_study import StoredStudy

_FIGURES = ", ".join(metric.name for metric in metrics_in(Place.TRIALS))
_FIELDS = f"a knob, score, {_FIGURES}, number or host"


@contextmanager
def _without_collecting() -> Iterator[None]:
    """Reading a large study makes many objects, and little garbage for Python to look for."""
    gc.disable()
    try:
        yield
    finally:
        gc.enable()


def studies(
    json: o.Json = False, results_dir: o.ResultsDir = o.RESULTS, storage: o.Storage = None
) -> None:
    """List the stored studies, latest first."""
    from autotune.cli.output import open_console, print_json
    from autotune.report.studies import show_studies, studies_json
    from autotune.study.results.lookup import list_studies

    damaged: dict[str, str] = {}
    found = list_studies(
        results_dir, storage, on_damaged=lambda name, error: damaged.update({name: error.message})
    )
    if json:
        print_json(studies_json(found, damaged))
    else:
        show_studies(
            open_console(), found, damaged, "the database" if storage else str(results_dir)
        )


@_without_collecting()
def trials(
    study: o.StudyName = None,
    all: Annotated[bool, Option("--all", help="Include the runs of the later phases.")] = False,
    csv: Annotated[bool, Option("--csv", help="Print CSV.")] = False,
    json: o.Json = False,
    results_dir: o.ResultsDir = o.RESULTS,
    sort: Annotated[str | None, Option(metavar="NAME", help=f"Best first, by {_FIELDS}.")] = None,
    reverse: Annotated[bool, Option("--reverse", help="In the opposite order.")] = False,
    top: Annotated[
        int | None, Option(metavar="N", min=1, help="Only the first N; by score, without --sort.")
    ] = None,
    state: Annotated[
        list[str] | None, Option(metavar="NAMES", help="Only these states, like ok or infeasible.")
    ] = None,
    role: Annotated[
        list[str] | None, Option(metavar="NAMES", help="Only these roles, like search or confirm.")
    ] = None,
    where: Annotated[
        list[str] | None,
        Option(metavar="NAME=VALUE", help="Only where this holds. Also != < <= > >=. Repeatable."),
    ] = None,
    show: Annotated[
        list[str] | None, Option(metavar="NAMES", help="Knobs or figures to give a column each.")
    ] = None,
    storage: o.Storage = None,
) -> None:
    """List a study's trials, sorted and filtered."""
    from autotune.cli.output import open_console, print_json
    from autotune.report.selection import Query, fields_of, find_field, select, split_words
    from autotune.report.trials import show_trials, trials_json, write_csv
    from autotune.study.results.lookup import open_study

    if csv and json:
        raise BadInput("Both --csv and --json were given.", "Choose one.")
    stored = open_study(results_dir, study, storage)
    runs = select(stored, Query(all, state or (), role or (), where or (), sort, reverse, top))
    names = [*split_words(show or ()), *filter(None, [sort])]
    columns = [find_field(fields_of(stored), name, "--show") for name in names]
    if json:
        print_json(trials_json(stored, runs))
    elif csv:
        write_csv(sys.stdout, stored, runs)
    else:
        show_trials(open_console(), stored, runs, columns)


@_without_collecting()
def compare(
    items: Annotated[
        list[str],
        Argument(
            metavar="A B...",
            help="A trial's number, baseline, best, a study, STUDY:TRIAL or a profile.",
        ),
    ],
    study: Annotated[
        str | None, Option(metavar="NAME", help="Whose trials are meant. Default: the latest.")
    ] = None,
    json: o.Json = False,
    results_dir: o.ResultsDir = o.RESULTS,
    storage: o.Storage = None,
) -> None:
    """Show trials, studies and profiles side by side, differences only."""
    from autotune.cli.output import open_console, print_json
    from autotune.report.compare import comparison_json, show_comparison
    from autotune.study.results.lookup import open_study

    if len(items) < 2:
        raise BadInput("There is only one thing to compare.", "Try `compare baseline best`.")
    opened = cache(lambda name: open_study(results_dir, name or study, storage))
    sides = [_side(item, opened, results_dir) for item in items]
    if json:
        print_json(comparison_json(sides))
    else:
        show_comparison(open_console(), sides)


def _side(item: str, opened: Callable[[str], "StoredStudy"], results: Path) -> "Side":
    from autotune.deploy.model_changes import profile_caveats
    from autotune.deploy.profiles import load_profile
    from autotune.report.compare_sides import Side

    name, _, trial = item.rpartition(":")
    if not (trial.isdecimal() or trial in ("baseline", "best")) or (name and Path(item).is_file()):
        if is_profile(item, results):
            profile = load_profile(item)
            return Side(item, profile.settings, profile=profile, caveats=profile_caveats(profile))
        if name:
            raise BadInput(f"{item}: {trial} is no trial.", "Give a number, baseline or best.")
        name, trial = item, "best"
    study = opened(name)
    if trial.isdecimal():
        run = study.run(int(trial))
        return Side(item, run.settings, study, [run])
    settings = study.plan.space.baseline if trial == "baseline" else study.best_settings()
    runs = study.runs_of(settings)
    if study.verdict:
        runs = study.verdict.baseline_runs if trial == "baseline" else study.verdict.best_runs
    return Side(item, settings, study, runs)


@_without_collecting()
def report(
    study: o.StudyName = None,
    json: o.Json = False,
    results_dir: o.ResultsDir = o.RESULTS,
    html: Annotated[
        Path | None, Option(metavar="FILE", help="Write it as one page, which needs no network.")
    ] = None,
    markdown: o.Markdown = None,
    force: o.Force = False,
    target_rate: Annotated[
        str | None, o.text_flag("R", "Count the hosts for this many requests a second.")
    ] = None,
    headroom: Annotated[
        str | None, o.text_flag("SHARE", "How far that rate must be able to grow. Default: 30%.")
    ] = None,
    host_cost: Annotated[
        str | None, o.text_flag("PER_HOUR", "The price of a host, to give the cost of inferences.")
    ] = None,
    storage: o.Storage = None,
) -> None:
    """Show a study's verdict, and the effect of each knob."""
    from autotune.cli.output import open_console, print_json
    from autotune.report.effects import effects_json, show_effects
    from autotune.report.frontier import frontier, show_frontier
    from autotune.report.sizing.result import sizing_json, sizing_of
    from autotune.report.sizing.show import show_sizing
    from autotune.report.terminal import say
    from autotune.report.verdict import headline, show_verdict
    from autotune.report.verdict_json import sweep_json, verdict_json
    from autotune.study.results.effects import knob_effects
    from autotune.study.results.lookup import open_study

    target = _target(target_rate, headroom, host_cost)
    stored, console = open_study(results_dir, study, storage), open_console(stderr=json)
    if stored.plan.gate or markdown is not None:
        from autotune.cli.gate_report import report_gate

        if target:
            remedy = "Give --target-rate for a study or a plain verification, without --markdown."
            raise BadInput("A gate's report does not count hosts.", remedy)
        return report_gate(stored, html=html, markdown=markdown, force=force, as_json=json)
    sizing = sizing_of(stored, target) if target else None
    sign = stored.plan.objective.sign
    effects, edge = knob_effects(stored.store, stored.plan.space, sign), frontier(stored.runs, sign)
    if html:
        from autotune.deploy.writing import write_all
        from autotune.report.page.render import page_of

        write_all(html.parent, {html.name: page_of(stored, effects, sizing)}, {}, force)
        say(console, *headline(stored))
        say(console, f"Wrote {html}")
    if json:
        more = {
            "knobs": effects_json(stored, effects),
            "frontier": [run.number for run in edge],
            "sweep": sweep_json(stored),
            "capacity": sizing and sizing_json(sizing),
            "html": html and str(html),
        }
        print_json(verdict_json(stored) | more)
    elif not html:
        show_verdict(console, stored)
        if effects:
            console.print()
            show_effects(console, stored, effects)
        if len(edge) > 1:
            console.print()
            show_frontier(console, stored, edge)
    if sizing and not json:
        console.print()
        show_sizing(console, sizing)


def _target(rate: str | None, headroom: str | None, host_cost: str | None) -> "Target | None":
    from autotune.study.results.capacity import read_target

    if rate is not None:
        return read_target(rate, headroom, host_cost)
    for flag, value in (("--headroom", headroom), ("--host-cost", host_cost)):
        if value is not None:
            remedy = "Add the requests a second to size for, like --target-rate 2000."
            raise BadInput(f"{flag} does nothing without --target-rate.", remedy)
    return None
