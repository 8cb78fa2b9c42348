"""Runs the sweep that `autotune bench` was asked for, and shows it."""

import os
from dataclasses import asdict
from functools import partial
from pathlib import Path
from typing import Any

from rich.console import Console

from autotune.cli.bench_flags import BenchFlags, check_flags
from autotune.cli.markdown_file import append_summary, check_appendable
from autotune.cli.output import open_console, print_json
from autotune.errors import BadInput, DoesNotFit
from autotune.files.load_section import LoadSpec
from autotune.files.study_file import Conditions
from autotune.load.drive.client_limits import check_concurrency, connection_ceiling
from autotune.load.drive.destinations import Listeners
from autotune.load.drive.levels import LevelSeries
from autotune.load.drive.run import LoadResult, run_load
from autotune.load.mix import prepare_load
from autotune.load.preparing import fetch_signature
from autotune.load.traffic import Traffic
from autotune.report.access import access_words
from autotune.report.bench import as_csv, level_name, print_levels
from autotune.report.bench_limits import (
    HeldLevel,
    bench_summary,
    held_to_limits,
    kept_text,
    limits_json,
)
from autotune.report.terminal import facts, say
from autotune.report.wording import share_text
from autotune.units import format_duration, format_number

_METADATA_S = 10.0


def run_bench(given: dict[str, Any]) -> None:
    flags = check_flags(given)
    target, address = flags.endpoint()
    levels, steadiness = flags.levels(), flags.steadiness()
    if flags.csv:
        _check_writable(flags.csv, flags.force)
    if given["markdown"] is not None:
        _check_markdown(given["markdown"], flags)
    grpc, processes = target.protocol.endswith("grpc"), flags.client_processes or 1
    check_concurrency(levels[0].concurrency, connection_ceiling(grpc=grpc, processes=processes))
    fetched = partial(fetch_signature, address=address, timeout=min(flags.timeout, _METADATA_S))
    traffic = prepare_load(target, flags.load, fetched, flags.seed)

    console, progress = open_console(stderr=given["json"]), open_console(stderr=True)
    model = f"{_asked(traffic)} at {address}, over {target.protocol}"
    model = ", ".join([model, *access_words(flags.load.headers, target.access.tls)])
    about = [("Server", model), ("Input", _inputs(traffic)), ("Load", _plan(levels))]
    facts(console, about)
    run = partial(
        run_load,
        traffic,
        Listeners([address], flags.client_cpus, flags.client_processes),
        seed=flags.seed,
        counters=partial(_statistics, traffic, address),
        steadiness=steadiness,
        slo=flags.slo,
    )
    sweep = LevelSeries(traffic, address, run, steadiness, flags.latency_threshold, flags.timeout)
    results: list[LoadResult] = []
    conditions = Conditions().model_copy(update={"slo": flags.slo, "load": flags.load})
    held: list[HeldLevel] = []
    reached_its_end = False
    try:
        for result in sweep.results(levels):
            result.replies.clear()
            results.append(result)
            if flags.slo.limits():
                held.append(held_to_limits(result, conditions))
            if len(levels) > 1:
                level = result.measurement
                served = format_number(level.requests_per_s)
                say(progress, f"At {level_name(level)}: served {served} requests/s", "dim")
        reached_its_end = not sweep.failure
    finally:
        # The levels that ended are worth having, whatever stopped the next one.
        if results:
            console.print()
            print_levels(console, [result.measurement for result in results])
            limits = limits_json(held, was_cut_short=not reached_its_end) if held else None
            _write(results, limits, flags, as_json=given["json"])
    if held and given["markdown"]:
        failure = sweep.failure.message if sweep.failure else None
        append_summary(given["markdown"], bench_summary(held, conditions, about, failure))
    if sweep.failure:
        raise sweep.failure
    if held:
        _hold_to_limits(console, held)


def _check_markdown(name: str, flags: BenchFlags) -> None:
    if not flags.slo.limits():
        raise BadInput("--markdown does nothing without --slo.", "Add a limit, like p99=20ms.")
    check_appendable(name)


def _hold_to_limits(console: Console, levels: list[HeldLevel]) -> None:
    """Says which levels kept the limits, and raises DoesNotFit if none did."""
    broken = [str(level) for level in levels if level.faults]
    if not (kept := kept_text(levels)):
        raise DoesNotFit(broken[0], "Lighten the load, or tune the server with `autotune study`.")
    say(console, kept, "green")
    for line in broken:
        say(console, line, "yellow")


def _asked(traffic: Traffic) -> str:
    """Names each model or route that the load asks."""
    names = (each.protocol.target.model_name or each.protocol.path() for each in traffic.each_part)
    return ", ".join(dict.fromkeys(names))


def _inputs(traffic: Traffic) -> str:
    parts = [f"{share_text(part.share)} {part.traffic.description}" for part in traffic.parts]
    return "\n".join(parts) or traffic.description


def _statistics(traffic: Traffic, address: str) -> dict[str, float]:
    """Sums the server's own totals over the models that the load asks."""
    by_model = {each.protocol.target.model_name: each.protocol for each in traffic.each_part}
    totals: dict[str, float] = {}
    for protocol in by_model.values():
        for name, count in protocol.statistics(address).items():
            totals[name] = totals.get(name, 0) + count
    return totals


def _write(
    results: list[LoadResult], limits: dict[str, Any] | None, flags: BenchFlags, *, as_json: bool
) -> None:
    if as_json:
        print_json({"levels": [asdict(result.measurement) for result in results], "limits": limits})
    if flags.csv and any(result.measurement.requests for result in results):
        with flags.csv.open("w" if flags.force else "x") as file:
            file.write(as_csv(results, flags.verbose_csv))


def _check_writable(path: Path, force: bool) -> None:
    """Before the load, so that no measurement is lost for want of a place to put it."""
    if path.is_dir():
        raise BadInput(f"{path} is a folder.", "Give -f the name of a file.")
    if os.path.lexists(path) and not force:
        raise BadInput(f"{path} exists.", "Choose another name, or replace it with --force.")
    if not os.access(path if path.exists() else path.parent, os.W_OK):
        raise BadInput(f"Cannot write {path}.", "Check that its folder exists and is writable.")


def _plan(levels: list[LoadSpec]) -> str:
    first, last = levels[0], levels[-1]
    ends = dict.fromkeys(f"{each.request_rate or each.concurrency:,.10g}" for each in (first, last))
    span = " to ".join(ends)
    if first.request_rate:
        is_plain = not (first.burst or first.arrivals_file)
        arrivals = first.request_distribution if is_plain else first.arrivals_in_words()
        loop = f"open loop, {span} requests/s, {arrivals}"
    else:
        loop = f"closed loop, concurrency {span}"
    if first.arrivals_file:
        return f"{loop}, in whole laps"
    time = f"for {format_duration(first.duration)}" if first.duration else "until steady"
    return f"{loop}, {time}"
