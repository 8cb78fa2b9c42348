"""Gives a window's figures, and what a reader should know before trusting them."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

from autotune.files.load_section import LoadSpec
from autotune.load.client.messages import LATE_S
from autotune.load.measure.overload import is_overloaded, overloaded_parts
from autotune.load.measure.shares import kept_up
from autotune.load.measure.window import Window
from autotune.load.protocols.protocol import plain_words
from autotune.measurement import CLIENT_IS_FULL, OVERLOADED, Measurement
from autotune.units import format_duration, format_number


def summarise(
    window: Window,
    load: LoadSpec,
    rates: tuple[float, float],
    words: Mapping[str, str],
    warnings: Sequence[str] = (),
    part_rates: Mapping[str, tuple[float, float]] | None = None,
) -> Measurement:
    """Turns a window into the figures that are shown and stored.

    `rates` are the requests and rows a second, and `words` has a message for each kind of error.
    Without `part_rates`, those of a mix's parts are the replies that came within the window.
    """
    histogram, streams = window.latencies, window.streams
    requests_per_s, inferences_per_s = rates
    errors = dict(window.errors.most_common())
    return Measurement(
        seconds=window.seconds,
        requests=histogram.count,
        requests_per_s=requests_per_s,
        inferences_per_s=inferences_per_s,
        latency_ms=histogram.in_ms(),
        errors=sum(errors.values()),
        errors_by_kind=errors,
        error_messages={kind: plain_words(words.get(kind, "")) for kind in errors},
        concurrency=None if load.request_rate else (load.concurrency or 1),
        request_rate=load.request_rate,
        client_cpu_s=window.client_cpu_s,
        warnings=(*warnings, *(streams.warnings(load) if streams else ())),
        llm=streams.figures(requests_per_s, load) if streams else None,
        goodput_per_s=streams.goodput(requests_per_s, load) if streams else None,
        parts={name: _of_part(window, load, name, part_rates) for name in window.parts},
    )


def _of_part(
    window: Window, load: LoadSpec, name: str, rates: Mapping[str, tuple[float, float]] | None
) -> Measurement:
    part = window.part(name)
    figures = summarise(part, load, rates[name] if rates else part.rates(smooth=False), part.words)
    rate = load.request_rate and load.request_rate * load.shares[name]
    return replace(figures, concurrency=None, request_rate=rate, client_cpu_s=None)


def warnings_for(window: Window, load: LoadSpec, clients: int) -> Iterator[str]:
    """Yields a warning if the client was the limit, the server overloaded or the sends late."""
    if window.client_full_s > window.seconds / 3:
        processes = "its process" if clients == 1 else f"one of its {clients} processes"
        yield (
            f"{CLIENT_IS_FULL}: {processes} used a whole core, so the server may be faster "
            "than this. Give the client more cores."
        )
        return  # a backlog is then no sign of the server's limit
    if not load.request_rate:
        if behind := [name for name, share in kept_up(window).items() if share < 1]:
            yield (
                f"Requests to {', '.join(behind)} piled up while the others were served, so the "
                "total counts only as much of the mix as was served whole. Give a longer --warmup."
            )
        return
    if not (due := window.ended):
        return
    if is_overloaded(window, load.burst):
        behind = overloaded_parts(window, load.burst)
        slowest, whose = (window.part(behind[0]), f" to {behind[0]}") if behind else (window, "")
        served, asked = float(slowest.finished[0]), slowest.ended
        yield (
            f"{OVERLOADED}: it served {format_number(served / window.seconds)} of the "
            f"{format_number(asked / window.seconds)} requests due{whose} each second, so latency "
            "grows with the length of the run. Lower the rate."
        )
    elif window.late > 0.05 * due:
        yield (
            f"{min(window.late / due, 1):.0%} of the requests left over {format_duration(LATE_S)} "
            "late, which their latency includes: the client lacked CPU, or had too many in flight."
        )
