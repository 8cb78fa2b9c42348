"""The table of metrics: each figure's name, unit, direction, and how several runs' are merged.

Limits, sorting, CSV, the tables and the page all read it, so a new metric is one row here.
"""

from collections.abc import Callable, Container, Sequence
from dataclasses import dataclass, fields
from enum import Flag, auto
from statistics import fmean
from typing import Any

from autotune.measurement import Activity, Measurement, Queue
from autotune.units import format_number, format_size, parse_duration, parse_number, parse_size


@dataclass(frozen=True)
class Unit:
    """How a figure is shown in a table's cell, and read from what a user typed."""

    name: str
    show: Callable[[float], str] = format_number
    parse: Callable[[str], float] = parse_number


def _parse_milliseconds(text: str) -> float:
    return 1000 * parse_duration(text) if text[-1:].isalpha() else parse_number(text)


MILLISECONDS = Unit("ms", parse=_parse_milliseconds)
SECONDS = Unit("s", parse=parse_duration)
BYTES = Unit("bytes", format_size, parse_size)
COUNT = Unit("", "{:,}".format)
SHARE = Unit("", "{:.0%}".format)
CPUS = Unit("CPUs", "{:.2f}".format)
ROWS = Unit("rows")
REQUEST_RATE = Unit("requests/s")
INFERENCE_RATE = Unit("inferences/s")
TOKENS = Unit("tokens")
TOKENS_PER_S = Unit("tokens/s")

# The times of a language model's reply that a limit may name.
TOKEN_TIMES = {"ttft": "time to the first token", "tpot": "time for each later token"}


class Place(Flag):
    """Where a metric appears, beside the JSON."""

    NOWHERE = 0
    TRIALS = auto()  # --sort, --where and --show
    TABLES = auto()  # the verdict's, and compare's
    PAGE = auto()  # a tile beside the verdict
    EVERYWHERE = TRIALS | TABLES | PAGE


Merge = Callable[[Sequence[float]], float | None]


def mean(values: Sequence[float]) -> float | None:
    return fmean(values) if values else None


def highest(values: Sequence[float]) -> float | None:
    return max(values, default=None)


def first(values: Sequence[float]) -> float | None:
    return values[0] if values else None


@dataclass(frozen=True)
class Metric:
    """One figure of a measurement. Lower is better, unless it says otherwise."""

    name: str
    label: str
    unit: Unit
    # The path of a field of Measurement, or a function that works the figure out from the fields.
    source: str | Callable[[Measurement], float | None]
    merge: Merge | None = None  # for a field. A function is given the merged fields instead
    higher_is_better: bool = False
    places: Place = Place.NOWHERE
    only_with: str = ""  # tables leave it out unless the metric of this name is above zero
    only_without: str = ""  # or else unless the metric of this name is missing
    short_label: str = ""  # for a column of trials, where the label is too wide
    csv: str = ""  # the name of its column in `trials --csv`
    limit: str = ""  # if `slo` may name it, the description of that key
    percentile: float | None = None  # a limit on it is then proved by counting late requests
    token_time: str = ""  # ttft, tpot or itl, if it is a figure of one of those

    @property
    def is_for_llm(self) -> bool:
        return self.only_with == "tokens"

    def of(self, measurement: Measurement | None) -> float | None:
        """Reads the figure, or gives None if the measurement lacks it."""
        if measurement is None:
            return None
        if callable(self.source):
            return self.source(measurement)
        found: Any = measurement
        for name in self.source.split("."):
            if (found := getattr(found, name)) is None:
                return None
        value: float = found
        return value


def _percentile(percent: int, limit: str, places: Place, csv: str = "") -> Metric:
    name = f"p{percent}"
    return Metric(
        name,
        f"{name} ms",
        MILLISECONDS,
        f"latency_ms.{name}",
        mean,
        places=places,
        csv=csv,
        limit=limit,
        percentile=percent,
    )


def _token_time(time: str, **places: Place) -> list[Metric]:
    """Makes a row for each figure of one of a language model's times, such as ttft.p99."""
    rows = []
    for figure in ("mean", "p50", "p90", "p95", "p99"):
        limit = f"The limit on the {figure} of the {TOKEN_TIMES.get(time)}."
        row = Metric(
            f"{time}.{figure}",
            f"{time.upper()} {figure} ms",
            MILLISECONDS,
            f"llm.{time}_ms.{figure}",
            mean,
            places=places.get(figure, Place.NOWHERE),
            only_with="tokens",
            short_label=f"{time.upper()} {figure}",
            csv=f"{time}_{figure}_ms" if figure in ("p50", "p99") else "",
            limit=limit if time in TOKEN_TIMES else "",
            # Gaps are far more than requests, so a count of requests says nothing about them.
            percentile=int(figure[1:]) if figure != "mean" and time in TOKEN_TIMES else None,
            token_time=time,
        )
        rows.append(row)
    return rows


def _evidence(path: str, record: type) -> list[Metric]:
    """Makes a row for each figure of a record that only the findings read. All are averaged."""
    paths = [f"{path}.{field.name}" for field in fields(record) if field.type is not str]
    return [Metric(name, name, Unit(""), name, mean) for name in paths]


def _cpus_busy(measurement: Measurement) -> float | None:
    return measurement.server.cpu_s / measurement.seconds if measurement.server else None


def _per_cpu_second(measurement: Measurement) -> float | None:
    if not measurement.server:
        return None
    # CPU time is counted in ticks of 10 ms, and an idle server may not reach one.
    cpu_s = max(measurement.server.cpu_s, 0.01)
    return measurement.inferences_per_s * measurement.seconds / cpu_s


# In the order in which tables show them.
_ROWS = (
    Metric(
        "served", "Requests/s", REQUEST_RATE, "requests_per_s", mean,
        higher_is_better=True, places=Place.TABLES, csv="requests_per_s",
    ),
    Metric(
        "throughput", "Inferences/s", INFERENCE_RATE, "inferences_per_s", mean,
        higher_is_better=True, places=Place.EVERYWHERE, csv="inferences_per_s",
    ),
    Metric(
        "tokens", "Output tokens/s", TOKENS_PER_S, "llm.output_tokens_per_s", mean,
        higher_is_better=True, places=Place.EVERYWHERE, only_with="tokens",
        short_label="Tokens/s", csv="output_tokens_per_s",
    ),
    Metric(
        "prompt_rate", "Prompt tokens/s", TOKENS_PER_S, "llm.prompt_tokens_per_s", mean,
        higher_is_better=True, places=Place.TABLES, only_with="tokens", csv="prompt_tokens_per_s",
    ),
    Metric(
        "goodput", "Goodput/s", REQUEST_RATE, "goodput_per_s", mean, higher_is_better=True,
        places=Place.TRIALS | Place.TABLES, only_with="tokens", csv="goodput_per_s",
    ),
    *_token_time("ttft", p50=Place.TRIALS | Place.TABLES, p90=Place.TRIALS, p99=Place.EVERYWHERE),
    *_token_time("tpot", p50=Place.TRIALS | Place.TABLES, p90=Place.TRIALS, p99=Place.EVERYWHERE),
    *_token_time("itl", p99=Place.TRIALS | Place.TABLES),
    Metric(
        "mean", "Mean ms", MILLISECONDS, "latency_ms.mean", mean,
        places=Place.TABLES | Place.PAGE, only_without="p50",
        limit="The limit on the mean latency, like 5ms.",
    ),
    _percentile(
        50, "The limit on the median latency, like 5ms.", Place.TRIALS | Place.TABLES, "p50_ms"
    ),
    _percentile(90, "The limit on the 90th percentile of latency.", Place.TRIALS),
    _percentile(95, "The limit on the 95th percentile of latency.", Place.TRIALS),
    _percentile(
        99, "The limit on the 99th percentile of latency, like 20ms.", Place.EVERYWHERE, "p99_ms"
    ),
    Metric(
        "errors", "Errors", COUNT, "errors", sum,
        places=Place.TRIALS | Place.TABLES, csv="errors",
    ),
    Metric(
        "prompt_length", "Tokens a prompt", TOKENS, "llm.mean_prompt_tokens", mean,
        places=Place.TABLES, only_with="tokens",
    ),
    Metric(
        "reply_length", "Tokens a reply", TOKENS, "llm.mean_output_tokens", mean,
        places=Place.TABLES, only_with="tokens",
    ),
    Metric(
        "cached", "Prompt cached", SHARE, "llm.cached_share", mean,
        higher_is_better=True, places=Place.TABLES, only_with="tokens", csv="cached_share",
    ),
    Metric("cpu", "CPUs busy", CPUS, _cpus_busy, places=Place.EVERYWHERE),
    Metric("cpu_time", "CPU seconds", SECONDS, "server.cpu_s", sum, csv="cpu_s"),
    Metric(
        "memory", "Peak memory", BYTES, "server.peak_memory_bytes", highest,
        places=Place.EVERYWHERE, short_label="Memory", csv="peak_memory_bytes",
    ),
    Metric(
        "huge_pages", "In huge pages", BYTES, "server.huge_page_bytes", highest,
        higher_is_better=True, places=Place.TABLES, only_with="huge_pages",
    ),
    Metric(
        "batch", "Rows a batch", ROWS, "rows_per_batch", mean,
        higher_is_better=True, places=Place.TABLES, only_with="batch",
    ),
    Metric(
        "gpu_memory", "GPU memory", BYTES, "server.gpu_memory_bytes", highest,
        places=Place.TABLES, only_with="gpu_memory",
    ),
    Metric(
        "gpu_load", "GPU load", SHARE, "server.gpu_load", mean,
        places=Place.TABLES, only_with="gpu_memory",
    ),
    Metric(
        "efficiency", "Inferences/CPU s", Unit("inferences/CPU s"), _per_cpu_second,
        higher_is_better=True,
    ),
    Metric("rate", "Requests/s", REQUEST_RATE, "request_rate", mean, higher_is_better=True),
    Metric("concurrency", "In flight", COUNT, "concurrency", first),
    Metric("requests", "Requests", COUNT, "requests", sum, higher_is_better=True),
    Metric("sent", "Requests sent", COUNT, "requests_sent", highest),
    Metric("distinct", "Distinct requests", COUNT, "distinct_requests", highest),
    Metric("seconds", "Seconds", SECONDS, "seconds", sum),
    Metric("client_cpu_time", "Client's CPU seconds", SECONDS, "client_cpu_s", sum),
    Metric("switches", "Context switches", COUNT, "server.context_switches", sum),
    Metric("steal", "Stolen", SHARE, "disturbance.steal", mean),
    Metric("throttled", "Throttled", SHARE, "disturbance.throttled", mean),
    Metric("neighbours", "Other processes", SHARE, "disturbance.other_processes", mean),
    *_evidence("server.activity", Activity),
    *_evidence("queue", Queue),
)  # fmt: skip

METRICS = {metric.name: metric for metric in _ROWS}
THROUGHPUT, P99 = METRICS["throughput"], METRICS["p99"]
TOKEN_RATE, TTFT_P99, TPOT_P99 = METRICS["tokens"], METRICS["ttft.p99"], METRICS["tpot.p99"]


def metrics_in(place: Place, also: Container[Metric] = ()) -> list[Metric]:
    return [metric for metric in METRICS.values() if place in metric.places or metric in also]
