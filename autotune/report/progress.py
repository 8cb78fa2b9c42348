"""A study as it runs: a line for each run, and in a terminal a live line under them."""

import math
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace

from rich.console import Console
from rich.live import Live
from rich.table import Table
from rich.text import Text

from autotune.report.findings import steering_news
from autotune.report.percentiles import mark_legend, mark_of
from autotune.report.plan import forecast_text, show_plan
from autotune.report.terminal import printable, say
from autotune.report.wording import changes_text, signed, switch_words
from autotune.stats import percent
from autotune.study.method.forecast import forecast
from autotune.study.method.gate import OPENING
from autotune.study.method.lab import Lab
from autotune.study.mode import Stage
from autotune.study.plan.budget import start_seconds, unmeasured_seconds
from autotune.study.plan.plan import Plan
from autotune.study.runs.run import TRIAL_ROLES, Run, best_of
from autotune.units import counted, format_duration, format_number

_DOING = {
    "baseline": "Baseline",
    "search": "Searching",
    "retest": "Re-testing",
    "prune": "Testing changes",
    "screen": "Testing small knobs",
    "rehearse": "Probing the export",
    "sustain": "Holding under load",
    "confirm": "Confirming",
    "sweep": "Sweeping the load",
}
# When single readings are beside the point.
_AFTER_CHOOSING = ("rehearse", "sustain", "confirm", "sweep")


@dataclass(frozen=True)
class _OpenRun:
    """What the live line says of the run that is under way. Times are on the monotonic clock."""

    doing: str
    best: str
    study_ends: float
    stage_began: float
    stage: Stage = "starting"


class Progress:
    """Watches a study. With `is_live`, it is also what the live line is drawn from."""

    def __init__(self, console: Console, plan: Plan | None = None, *, is_live: bool) -> None:
        self._console, self._is_live = console, is_live
        self._plan = plan
        self._open: _OpenRun | None = None
        self._explained_mark = False
        self.live: Live | None = None  # that draws the last line, on a terminal

    def say(self, text: str) -> None:
        say(self._console, text)

    @contextmanager
    def paused(self) -> Iterator[None]:
        """Draws nothing during the block, so that a question stays on the screen."""
        if self.live:
            self.live.stop()
        yield
        if self.live:
            self.live.start()

    def planned(self, name: str, plan: Plan, finished_runs: int) -> None:
        self._plan = plan
        show_plan(self._console, name, plan)
        if finished_runs:
            self.say(f"Resuming after {counted(finished_runs, 'finished run')}.")

    def changed(self, lab: Lab, run: Run) -> None:
        if run.state == "running":
            now = time.monotonic()
            self._open = _OpenRun(_DOING[run.role], _best_text(lab, run), now + _left_s(lab), now)
            return
        self._open = None
        self._show_run(lab, run)
        if news := steering_news(lab.space, lab.runs, run, lab.sign):
            say(self._console, news, "yellow")
        if run.role == "baseline" and run.metrics and self._plan and not self._plan.gate:
            self._show_forecast(self._plan, lab, run)

    def staged(self, stage: Stage) -> None:
        if self._open and stage != self._open.stage:
            self._open = replace(self._open, stage=stage, stage_began=time.monotonic())

    def live_line(self) -> Text:
        """Words the open run. Another thread calls this, so it reads nothing of the lab."""
        if not (run := self._open):
            return Text("")
        now = time.monotonic()
        stage = f"{run.stage} {format_duration(max(1, round(now - run.stage_began)))}"
        parts = filter(None, (stage, _left_text(run.study_ends - now), run.best))
        return Text(f"{run.doing}: {', '.join(parts)}", "bold", no_wrap=True, overflow="ellipsis")

    def _show_forecast(self, plan: Plan, lab: Lab, baseline: Run) -> None:
        """Says what fits, now that a run's length is known."""
        ahead = forecast(
            plan,
            baseline.seconds,
            baseline.spent_s - baseline.seconds,
            are_slow=lab.has_slow_starts,
            unmeasured_s=unmeasured_seconds([baseline]),
            rehearsal_s=lab.rehearsal_seconds(),
        )
        if ahead:
            short = ahead.too_few or not ahead.confirms
            say(self._console, forecast_text(plan, ahead), "yellow" if short else "dim")

    def _show_run(self, lab: Lab, run: Run) -> None:
        score = format_number(run.score) if run.score else "-"
        if run.score and self._plan and (mark := mark_of(self._plan.objective.metric, run.metrics)):
            score += mark
            if not self._explained_mark:
                (legend,) = mark_legend([run.metrics], [self._plan.objective.metric])
                say(self._console, legend, "dim")
                self._explained_mark = True
        head = f"{run.number:>3} {run.role:8} {score:>7}"
        settings = changes_text(lab.space, run.settings)
        if self._plan and self._plan.gate:
            settings = run.arm
        elif run.role == "sweep":
            settings += " (at several loads)"
        elif run.role == "rehearse":
            settings += " (as exported)"
        elif run.switching:
            settings = " ".join([settings, *switch_words(run)])
        elif run.held_s:
            settings += f" (held {format_duration(run.held_s)})"
        outcome = "" if run.ok else f"{run.state.replace('_', ' ')}: {run.reason}"
        if not self._is_live:
            standing = ", ".join(filter(None, (_best_text(lab, run), _left_text(_left_s(lab)))))
            details = " | ".join(filter(None, (settings, outcome, standing)))
            self.say(f"{head} {self._plan.objective.unit if self._plan else ''}  {details}")
            return
        line = Table.grid(padding=(0, 2))
        line.add_column(no_wrap=True)
        line.add_column(overflow="fold")
        stopped = " (stopped early)" if run.state == "stopped_early" else ""
        line.add_row(head, Text(printable(settings + stopped)), style="" if run.ok else "dim")
        self._console.print(line)
        if run.state in ("infeasible", "voided", "interrupted"):
            say(self._console, f"    {outcome}", "yellow")


def _left_s(lab: Lab) -> float:
    """Estimates the most time that the study has left. It is infinite while that is unknown."""
    left = lab.ceiling_s - lab.spent() if lab.budget.is_timed else math.inf
    if lab.budget.starts and len(lab.runs) > 1:
        left = min(left, lab.starts_left() * start_seconds(lab.runs) + lab.kept_for_last_checks())
    return left


def _left_text(seconds: float) -> str:
    return f"at most {format_duration(max(round(seconds), 0))} left" if seconds < math.inf else ""


def _best_text(lab: Lab, run: Run) -> str:
    good = [run for run in lab.runs if run.ok and run.role in TRIAL_ROLES]
    if not good or run.role in _AFTER_CHOOSING or run.step == OPENING:
        return ""
    best = best_of(good, lab.sign)
    text = f"best so far {format_number(best.fair_score or 0)}"
    if good[0].role == "baseline" and best is not good[0]:
        text += f" ({signed(percent(best.merit(lab.sign) - good[0].merit(lab.sign)))})"
    return text


@contextmanager
def watching(console: Console, shown: Plan | None = None) -> Iterator[Progress]:
    """Shows a study's progress for as long as it is entered. Its plan may have been `shown`."""
    progress = Progress(console, shown, is_live=console.is_terminal)
    if not console.is_terminal:
        yield progress
        return
    # Once a second is seldom enough that drawing takes nothing from a measurement.
    with Live(
        console=console,
        get_renderable=progress.live_line,
        refresh_per_second=1,
        transient=True,
        redirect_stdout=False,
    ) as progress.live:
        yield progress
