"""A load test's levels, as a table and in perf_analyzer's CSV columns."""

import csv
import io
from collections.abc import Iterator, Sequence
from dataclasses import astuple

from rich.console import Console

from autotune.load.drive.run import LoadResult
from autotune.load.protocols.kserve import STAGES
from autotune.measurement import Measurement
from autotune.metrics import METRICS
from autotune.report.llm import print_llm_levels
from autotune.report.parts import parts_in
from autotune.report.percentiles import mark_legend
from autotune.report.repeats import has_repeats, repeats_text
from autotune.report.terminal import footnotes, say, table
from autotune.report.wording import figure_text

_PERCENTILES = (50, 90, 95, 99)
_MOST_KINDS = 8
_COLUMNS = [
    METRICS[name] for name in ("served", "throughput", "mean", "p50", "p90", "p95", "p99", "errors")
]


def level_name(level: Measurement) -> str:
    if level.request_rate:
        return f"{level.request_rate:,.10g} requests/s"
    return f"concurrency {level.concurrency}"


def print_levels(console: Console, levels: Sequence[Measurement]) -> None:
    first = ">Rate" if levels[0].request_rate else ">Clients"
    if any(level.llm for level in levels):
        print_llm_levels(console, levels, first)
    elif any(level.seconds for level in levels):  # none ran if the first request was refused
        _print_table(console, levels, first)
    if levels[-1].distinct_requests:
        say(console, f"The load had {repeats_text(levels[-1])}.", "dim")
    if has_repeats(levels[-1]):
        say(console, "If the server caches replies, these figures may be the cache's.", "dim")
    for level in levels:
        for note in level_notes(level):
            say(console, f"At {level_name(level)}: {note}" if len(levels) > 1 else note, "yellow")


def _print_table(console: Console, levels: Sequence[Measurement], first: str) -> None:
    # The line under the table gives the latencies' unit, which leaves room for them all.
    headers = [f">{metric.label.removesuffix(' ms')}" for metric in _COLUMNS]
    console.print(table((first, *headers), (row for level in levels for row in _rows(level))))
    say(console, "Latencies are in ms. Inferences are rows.", "dim")
    footnotes(console, mark_legend([*levels, *parts_in(levels)], _COLUMNS))


def _rows(level: Measurement) -> list[list[str]]:
    """Gives a level's row, and under it one for each part of a mix."""
    load = f"{level.request_rate or level.concurrency:,.10g}"
    labelled = [(load, level), *level.parts.items()]
    return [[label, *(figure_text(m, each) for m in _COLUMNS)] for label, each in labelled]


def level_notes(level: Measurement) -> Iterator[str]:
    for name, part in (level.parts or {"": level}).items():
        whose = f" to {name}" if name else ""
        for kind, count in list(part.errors_by_kind.items())[:_MOST_KINDS]:
            said = ": ".join(filter(None, (kind, part.error_messages.get(kind))))
            yield f"{count:,} of {part.requests + part.errors:,}{whose} failed with {said}"
    yield from level.warnings


def as_csv(results: Sequence[LoadResult], verbose: bool) -> str:
    """Times are whole microseconds. A level where nothing succeeded has no row."""
    text = io.StringIO()
    has_tokens = any(result.measurement.llm for result in results)
    of_tokens = [m for m in METRICS.values() if m.csv and m.is_for_llm and has_tokens]
    writer = csv.writer(text, lineterminator="\n")
    writer.writerow(
        [
            "Request Rate" if results[0].measurement.request_rate else "Concurrency",
            *("Inferences/Second", "Client Send", "Network+Server Send/Recv", "Server Queue"),
            *("Server Compute Input", "Server Compute Infer", "Server Compute Output"),
            "Client Recv",
            *(f"p{n} latency" for n in _PERCENTILES),
            *(["Avg latency"] if verbose else []),
            *(metric.csv for metric in of_tokens),
        ]
    )
    for result in results:
        level, served = result.measurement, result.counters.get("success")
        if level.latency_ms is None:
            continue
        mean, *percentiles = (round(1000 * ms) for ms in astuple(level.latency_ms))
        stages = [
            round(result.counters[f"{stage}_ns"] / served / 1000) if served else 0
            for stage in STAGES
        ]
        # Requests are encoded before the clock starts and decoded after it stops: the two zeros.
        times = [0, max(0, mean - sum(stages)), *stages, 0, *percentiles]
        load = f"{level.request_rate or level.concurrency:.10g}"
        row = [load, round(level.inferences_per_s, 2), *times]
        if verbose:
            row.append(mean)
        writer.writerow([*row, *(metric.of(level) for metric in of_tokens)])
    return text.getvalue()
