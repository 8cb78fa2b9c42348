"""The table of metrics, and how it merges runs."""

from dataclasses import fields, is_dataclass

from autotune.measurement import (
    Activity,
    Disturbance,
    Latency,
    LlmFigures,
    Measurement,
    Queue,
    ServerUsage,
)
from autotune.metrics import METRICS
from autotune.study.runs.merge import merged_metrics
from autotune.study.runs.run import Run


def measured(n):
    """Every figure is `n`."""
    return Measurement(
        *(n, n, n, n, Latency(n, n, n, n, n)),
        errors=n,
        errors_by_kind={"HTTP 500": n},
        concurrency=n,
        request_rate=n,
        client_cpu_s=n,
        rows_per_batch=n,
        requests_sent=n,
        distinct_requests=n,
        server=ServerUsage(n, n, n, n, n, n, Activity(*[n] * 8)),
        disturbance=Disturbance(n, n, n),
        llm=LlmFigures(*[Latency(n, n, n, n, n)] * 3, n, n, n, n, n, {"ttft.p99": n}),
        goodput_per_s=n,
        queue=Queue("ranker", *[n] * 8),
    )


def merged(*parts):
    usual = {"state": "ok", "number": 0, "role": "confirm", "step": "", "host": "", "settings": {}}
    return merged_metrics([Run(**usual, metrics=part) for part in parts])


def paths_in(record, prefix=""):
    for field in fields(record):
        value = getattr(record, field.name)
        assert value is not None, f"give {field.name} a value in measured()"
        if is_dataclass(value):
            yield from paths_in(value, f"{prefix}{field.name}.")
        elif isinstance(value, int | float):
            yield prefix + field.name


def test_every_stored_figure_has_a_row_that_says_how_it_merges():
    rows = [metric.source for metric in METRICS.values() if metric.merge]
    assert sorted(rows) == sorted(paths_in(measured(1)))


def test_counts_add_up_rates_average_and_peaks_keep_the_highest():
    both = merged(measured(2), measured(6))
    assert (both.seconds, both.requests, both.errors, both.server.cpu_s) == (8, 8, 8, 8)
    assert (both.inferences_per_s, both.latency_ms.p99, both.disturbance.steal) == (4, 4, 4)
    assert (both.server.peak_memory_bytes, both.server.gpu_memory_bytes) == (6, 6)
    assert both.errors_by_kind == {"HTTP 500": 8}
    assert (both.llm.ttft_ms.p99, both.llm.late_requests) == (4, {"ttft.p99": 8})


def test_a_figure_that_the_first_run_lacks_comes_from_the_others():
    both = merged(Measurement(1, 0, 0, 0, None), measured(6))
    assert (both.latency_ms.p99, both.server.peak_memory_bytes, both.rows_per_batch) == (6, 6, 6)
