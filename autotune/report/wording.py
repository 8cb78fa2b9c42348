"""Figures, knobs and loads in words, the same in every table."""

from autotune.files.profile import Gain
from autotune.files.study_file import Conditions
from autotune.knobs import Settings, Value, changes_from, spell
from autotune.measurement import Measurement
from autotune.study.space import Space
from autotune.units import format_duration, format_number, format_size

UNSET = "-"
# Only where a line holds many knobs. Every table of knobs gives the whole name.
_SHORT = {
    "tensorflow_intra_op_parallelism": "intra_op",
    "tensorflow_inter_op_parallelism": "inter_op",
    "enable_batching": "batching",
    "max_batch_size": "batch",
    "batch_timeout_micros": "timeout_us",
    "num_batch_threads": "batch_threads",
    "transparent_hugepage_mode": "thp",
    "TF_ENABLE_ONEDNN_OPTS": "onednn",
}


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'s' * (number != 1)}"


def shown(value: Value | None) -> str:
    return UNSET if value is None else spell(value)


def changes_text(space: Space, settings: Settings) -> str:
    changes = changes_from(space.baseline, space.simplest(settings))
    text = " ".join(
        f"{_SHORT.get(name, name.removeprefix('kernel.sched_'))}={spell(value)}"
        for name, value in changes.items()
    )
    return text or "baseline"


def signed(percent: float) -> str:
    return f"{percent:+,.0f}%" if abs(percent) >= 100 else f"{round(percent, 1) + 0.0:+.1f}%"


def gain_text(gain: Gain) -> str:
    return f"{signed(gain.percent)} (95% interval {signed(gain.low)} to {signed(gain.high)})"


def load_text(conditions: Conditions, default: bool) -> str:
    load = conditions.load
    if conditions.objective == "max-rate":
        parts = [f"{load.request_distribution} arrivals at the highest rate within the limits"]
    elif load.request_rate:
        parts = [f"{load.request_rate:g} requests/s, {load.request_distribution} arrivals"]
    else:
        parts = [f"{counted(load.concurrency or 0, 'request')} in flight"]
    if load.batch_size or not load.input_data:
        parts.append(f"{counted(load.batch_size or 1, 'row')} each")
    if load.input_data:
        parts.append(f"inputs from {load.input_data}")
    return ", ".join(parts) + (" (our default; give your own)" if default else "")


def limits_text(conditions: Conditions) -> str:
    limits = [f"p{p} <= {format_duration(s)}" for p, s in conditions.slo.limits().items()]
    if conditions.memory_limit:
        limits.append(f"memory <= {format_size(conditions.memory_limit)}")
    errors = conditions.max_error_rate
    return ", ".join([*limits, f"errors <= {errors * 100:g}%" if errors else "no failed request"])


def metric_cells(metrics: Measurement | None) -> dict[str, str]:
    latency, server = metrics and metrics.latency_ms, metrics and metrics.server
    cells = {
        "Requests/s": metrics and format_number(metrics.requests_per_s),
        "Inferences/s": metrics and format_number(metrics.inferences_per_s),
        "p50 ms": latency and format_number(latency.p50),
        "p99 ms": latency and format_number(latency.p99),
        "Errors": metrics and f"{metrics.errors:,}",
        "CPUs busy": metrics and server and f"{server.cpu_s / metrics.seconds:.2f}",
        "Peak memory": server and format_size(server.peak_memory_bytes),
    }
    return {label: cell or UNSET for label, cell in cells.items()}
