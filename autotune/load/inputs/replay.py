"""Picks the stretch of a log of arrivals that a load replays, over and over.

Any time of one lap's length holds each of its requests once. Runs that last whole laps therefore
all meet the same traffic, wherever in the lap they begin.
"""

from dataclasses import dataclass
from functools import cache
from pathlib import Path

import numpy as np

from autotune.errors import BadInput
from autotune.files.load_section import LEAST_RATE, MOST_RATE, LoadSpec
from autotune.load.inputs.arrival_log import ArrivalLog, read_intervals, read_timestamps
from autotune.load.tensors import Array

USUAL_SPAN_S = 10.0


@dataclass(frozen=True)
class Lap:
    """A stretch of a log."""

    places: tuple[float, ...]  # of each request, as a share of the lap
    seconds: float  # in the log

    @property
    def rate(self) -> float:
        return len(self.places) / self.seconds


def lap_of(load: LoadSpec) -> Lap | None:
    """Gives the lap of a load that replays a log."""
    if not (path := load.arrivals_file):
        return None
    changed_ns = path.stat().st_mtime_ns if path.exists() else 0
    return _lap(path, changed_ns, bool(load.request_intervals), _span_of(load))


def lap_seconds(load: LoadSpec) -> float:
    """Says how long a lap takes at the load's rate. It gives 0 where nothing is replayed."""
    if not (load.request_rate and (lap := lap_of(load))):
        return 0.0
    return len(lap.places) / load.request_rate


def with_replay_settled(load: LoadSpec, *, chooses_rate: bool = False) -> LoadSpec:
    """Fixes the stretch that is replayed, and gives the load that stretch's rate if it has none.

    With `chooses_rate`, the caller will set a rate of its own for each measurement.
    """
    is_open_loop = bool(load.request_rate or chooses_rate)
    if load.burst and not is_open_loop:
        raise BadInput(
            "Bursts need an open loop.",
            "Add --request-rate. A study can also take --objective max-rate.",
        )
    if not (lap := lap_of(load)):
        return load
    load = load.model_copy(update={"replay_span": _span_of(load)})
    if is_open_loop:
        return load
    if load.concurrency:
        raise BadInput("A replay sets the load itself.", "Leave out the concurrency.")
    if not LEAST_RATE <= lap.rate <= MOST_RATE:
        raise BadInput(
            f"{load.arrivals_file} has {lap.rate:.3g} requests a second, which cannot be sent.",
            "Check the unit of its times, or change its speed with --request-rate.",
        )
    return load.model_copy(update={"request_rate": float(f"{lap.rate:.6g}")})


def _span_of(load: LoadSpec) -> float:
    return load.replay_span or load.duration or USUAL_SPAN_S


@cache
def _lap(path: Path, changed_ns: int, of_intervals: bool, span_s: float) -> Lap:
    log = read_intervals(path) if of_intervals else read_timestamps(path)
    times, seconds = _busiest(log, span_s)
    if len(times) == 1 < len(log.times):
        raise BadInput(
            f"No {span_s:g}s of {path} hold more than one request.",
            "Check the unit of its times, or replay more of it with a longer --duration.",
        )
    return Lap(tuple((_from_the_lull(times, seconds) / seconds).tolist()), seconds)


def _busiest(log: ArrivalLog, span_s: float) -> tuple[Array, float]:
    """Cuts out the stretch with the most requests, since that is where limits break."""
    if log.seconds <= span_s:
        return log.times, log.seconds
    ends = np.searchsorted(log.times, log.times + span_s)
    first = int(np.argmax(ends - np.arange(len(ends))))
    return log.times[first : ends[first]] - log.times[first], span_s


def _from_the_lull(times: Array, seconds: float) -> Array:
    """Turns a lap so that it begins after its longest gap, where an empty queue is no flattery."""
    gaps = np.diff(times, prepend=times[-1] - seconds)
    return np.sort((times - times[np.argmax(gaps)]) % seconds)
