"""Lays a sizing out, for the terminal and for the page."""

from collections.abc import Callable

from rich.console import Console

from autotune.report.sizing.result import Sizing
from autotune.report.terminal import facts, say, say_next, say_warnings, table
from autotune.report.wording import UNSET, share_text
from autotune.study.results.capacity import Capacity
from autotune.units import counted, format_number


def headline(sizing: Sizing) -> str:
    """Gives the answer in a sentence."""
    target, before, after = sizing.target, sizing.baseline, sizing.best
    asked = f"{target.rate:,.12g} {sizing.unit} with {share_text(target.headroom)} headroom"
    if not after:
        return f"The study cannot be sized. {sizing.missing or ''}".strip()
    need = f"For {asked}: {counted(after.hosts, 'host')}"
    if not sizing.recommends:
        return f"{need} with the baseline, as no better settings were confirmed."
    if not before:
        return f"{need} with the best settings."
    if before.hosts == after.hosts:
        return f"{need}, with the best settings as with the baseline."
    return f"{need} with the best settings, against {before.hosts:,} with the baseline."


def columns(sizing: Sizing) -> dict[str, Capacity | None]:
    """Gives each side that is shown, under its heading."""
    if sizing.recommends:
        return {"Baseline": sizing.baseline, "Best": sizing.best}
    return {"Baseline": sizing.baseline}


def rows_of(sizing: Sizing) -> list[list[str]]:
    """Gives each figure's label, and then its value on each side. Empty rows are left out."""
    figures: dict[str, Callable[[Capacity], str | None]] = {
        "Hosts": lambda side: f"{side.hosts:,}",
        "Hosts, 95% interval": lambda side: _span(side.low, side.high, "{:,}".format),
        f"{sizing.unit.capitalize()} a host": lambda side: format_number(side.host_rate),
        f"{sizing.unit.capitalize()}, 95% interval": lambda side: _span(
            side.host_rate_low, side.host_rate_high, format_number
        ),
        "Runs measured": lambda side: str(side.runs),
        "Cost an hour": lambda side: _money(side.cost_per_hour),
        "Cost of a million inferences": lambda side: _money(side.cost_per_million),
        "Cost of a million output tokens": lambda side: _money(side.cost_per_million_tokens),
    }
    sides = columns(sizing).values()
    cells = {label: [show(s) if s else None for s in sides] for label, show in figures.items()}
    return [[label, *(c or UNSET for c in row)] for label, row in cells.items() if any(row)]


def _span(low: float | None, high: float | None, show: Callable[[float], str]) -> str | None:
    return f"{show(low)} to {show(high)}" if low and high else None


def _money(amount: float | None) -> str | None:
    """Shows two decimals, or as many more as three digits take."""
    if amount is None:
        return None
    exponent = int(f"{amount:e}".partition("e")[2])
    return f"{amount:,.{max(2, 2 - exponent)}f}"


def show_sizing(console: Console, sizing: Sizing) -> None:
    say(console, headline(sizing), "bold" if sizing.best else "bold yellow")
    if rows := rows_of(sizing):
        console.print()
        console.print(table(["", *(f">{heading}" for heading in columns(sizing))], rows))
        console.print()
        say(console, "This assumes:")
        facts(console, sizing.assumes)
    say_warnings(console, sizing.warnings)
    if step := sizing.next_step:
        say(console, step.remedy)
        if step.command:
            say_next(console, step.command)
