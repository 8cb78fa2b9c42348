"""Runs one stretch of load: it sets the senders up, and gathers what they measured."""

import math
from collections.abc import Callable, Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass, field
from functools import partial

from autotune.files.load_section import MOST_CONCURRENCY, LoadSpec
from autotune.files.slo import NO_LIMITS, Slo
from autotune.load.client.messages import UNSENT, Job, Mix, Pace
from autotune.load.drive.blocks import Blocks, BlockStages
from autotune.load.drive.client_limits import Ceiling, check_concurrency
from autotune.load.drive.destinations import Destination
from autotune.load.drive.laps import Extent, fitted, pattern_of
from autotune.load.drive.recorder import Recorder
from autotune.load.drive.silence import Silence
from autotune.load.drive.stages import Stages
from autotune.load.measure.histogram import Histogram
from autotune.load.measure.overload import is_overloaded
from autotune.load.measure.steady import Steadiness
from autotune.load.measure.summary import summarise, warnings_for
from autotune.load.measure.window import Window, joined, pooled
from autotune.load.replies.kept import Reply
from autotune.load.traffic import Traffic
from autotune.measurement import CLIENT_HELD_BACK, Measurement
from autotune.units import counted

TIMEOUT_S = 20.0
STREAM_TIMEOUT_S = 300.0  # a language model's reply takes seconds, and may wait for many others
_MOST_FIRST_SLOTS = 1024


@dataclass(frozen=True)
class Slice:
    """Holds the figures of one part of the measured time."""

    measurement: Measurement
    latencies: Histogram
    counters: dict[str, float]  # their increase
    counters_at_end: Mapping[str, float]


@dataclass(frozen=True)
class BlockResults:
    """Holds the blocks of a load that were measured to their end."""

    count: int
    figures_of: Callable[[Sequence[int]], Slice]  # pools the blocks of these numbers
    harmed_in: int | None  # the block that ended the load


@dataclass(frozen=True)
class LoadResult:
    """Holds the figures of one load, and what else its caller needs to judge the run."""

    measurement: Measurement
    counters: dict[str, float]  # their increase over the measured time
    replies: dict[int, tuple[Reply, ...]]  # request -> its first good reply, its last, and others
    gave_up: bool
    lost: str | None  # why the server stopped answering
    latencies: Histogram = field(default_factory=Histogram)
    overloaded: bool = False  # an open loop's queue grew
    slices: tuple[Slice, ...] = ()  # the measured time, in the parts that were asked for
    last_third: Slice | None = None  # of several slices
    blocks: "BlockResults | None" = None

    def slower_than(self, seconds: float, part: str = "") -> int:
        """Counts the measured replies that took longer than `seconds`."""
        return self.latencies.above(seconds, part)


def usual_timeout(traffic: Traffic, otherwise: float = TIMEOUT_S) -> float:
    """Says how long one of these requests may take, where the user has not."""
    return STREAM_TIMEOUT_S if traffic.protocol.streams else otherwise


def first_slots(load: LoadSpec) -> int:
    """Says how many requests the load may have in flight before its latency is known.

    An open loop may have two seconds of its schedule, within bounds, and two whole bursts.
    """
    if not load.request_rate:
        return load.concurrency or 1
    if load.arrivals_file:
        return _MOST_FIRST_SLOTS  # a log's mean rate says nothing of its peaks
    usual = min(max(math.ceil(2 * load.request_rate), 64), _MOST_FIRST_SLOTS)
    return max(usual, 2 * (load.burst or 0))


def most_in_flight(load: LoadSpec) -> int:
    """Says how many requests at once a server is sized for.

    A timeout of the user's says that requests may be slow, so it makes room for all that long.
    """
    slow = math.ceil((load.request_rate or 0) * (load.timeout or 0))
    return max(first_slots(load), min(slow, MOST_CONCURRENCY))


def _ceiling(clients: Ceiling | None, load: LoadSpec, sized_for: int | None) -> Ceiling | None:
    """Gives the lower of the client's ceiling and the one that the server was sized by."""
    if not (clients and sized_for):
        return clients
    cause, remedy = "the server was sized for no more", "A longer --timeout makes room for more"
    sized = Ceiling(max(sized_for, first_slots(load)), cause, remedy)
    return sized if sized.requests < clients.requests else clients


def _pace(load: LoadSpec, ceiling: Ceiling | None) -> Pace:
    if not ceiling:
        return Pace(first_slots(load), load.request_rate)
    check_concurrency(load.concurrency, ceiling)
    slots = min(first_slots(load), ceiling.requests)
    return Pace(slots, load.request_rate, most_slots=ceiling.requests)


def _mix_of(traffic: Traffic, load: LoadSpec) -> Mix | None:
    if not traffic.parts:
        return None
    is_poisson = bool(load.request_rate) and load.request_distribution == "poisson"
    return Mix(
        shares=tuple(part.share for part in traffic.parts),
        sent=tuple(each.history.sent for each in traffic.each_part),
        by_content=tuple(each.knows_answers for each in traffic.each_part),
        # Every run of a replay must meet the same work.
        by_chance=is_poisson and not load.arrivals_file,
    )


def run_load(
    traffic: Traffic,
    destination: Destination,
    load: LoadSpec,
    *,
    seed: int = 0,
    min_requests: int = 0,
    counters: Callable[[], Mapping[str, float]] | None = None,
    give_up: Callable[[Measurement], bool] | None = None,
    steadiness: Steadiness | None = None,
    timeout: float = TIMEOUT_S,
    sized_for: int | None = None,
    on_measuring: Callable[[], None] = lambda: None,
    slices: int = 1,
    blocks: Blocks | None = None,
    slo: Slo = NO_LIMITS,
) -> LoadResult:
    """Warms the destination up, measures it under `load`, and lets it drain.

    `counters` are cumulative, and are read at the edges of the measured time. `give_up` is shown
    the figures so far, and may end the run early. The load's own timeout beats `timeout`. A server
    that is `sized_for` so many requests at once gets no more because it is slow. A load with a
    duration is measured in this many `slices`, without a pause. `blocks` take the place of its
    duration. A language model's replies are each held to `slo`.
    """
    extent = fitted(Extent(load, min_requests, slices, blocks, give_up))
    load, slices, blocks = extent.load, extent.slices, extent.blocks
    routes = destination.routes(traffic)
    timeout = load.timeout or destination.timeout(usual_timeout(traffic, timeout))
    ceiling = _ceiling(destination.ceiling(traffic), load, sized_for)
    pace = _pace(load, ceiling)
    job = Job(
        route=routes[0],
        other_routes=tuple(routes[1:]),
        payloads=traffic.payloads,
        first_payload=traffic.history.sent,
        seed=str(seed),
        poisson=load.request_distribution == "poisson",
        pattern=pattern_of(load, seed),
        timeout=timeout,
        by_content=traffic.knows_answers,
        # gRPC's calls share a connection, and a lone request has no others to be spread from.
        turns_over=not (load.keep_connections or routes[0].grpc or pace.slots == 1),
        warmup_s=load.warmup,
        mix=_mix_of(traffic, load),
    )
    with closing(destination.senders(job, pace.slots)) as senders:
        senders.grow(senders.first)
        silence = Silence(timeout, pace.slots, destination.first_reply_s)
        recorder = Recorder(traffic, senders, silence, counters, slo)
        stages = partial(BlockStages, blocks=blocks) if blocks else Stages
        run = stages(
            recorder,
            load,
            steadiness or Steadiness(),
            pace=pace,
            timeout=timeout,
            min_requests=extent.min_requests,
            give_up=extent.give_up,
            queues=destination.queues,
            on_measuring=on_measuring,
            slices=slices,
        )
        window = run.drive()
        warnings, words = list(warnings_for(window, load, len(senders))), recorder.words
    if ceiling and senders.out_of_slots and (window.late or window.errors[UNSENT]):
        held_back = f"the client keeps at most {ceiling.requests:,} in flight, as {ceiling.cause}"
        words = words | {UNSENT: f"{held_back}. {ceiling.remedy}"}
        # In place of the others, which would take the client's backlog for the server's.
        warnings = [f"{CLIENT_HELD_BACK}: {words[UNSENT]}."]
    if senders.resent:
        warnings.append(
            f"{counted(senders.resent, 'request')} met a connection that the server had closed, "
            "and had to be sent again. The latency includes both tries."
        )

    def slice_of(parts: Sequence[Window]) -> Slice:
        part = joined(parts)
        figures = summarise(part, load, run.rates(parts), words, part_rates=run.part_rates(parts))
        return Slice(figures, part.latencies, part.increase(), part.end.counters)

    by_block = None
    if isinstance(run, BlockStages):
        kept = run.block_windows
        by_block = BlockResults(
            len(kept), lambda numbers: slice_of([pooled([kept[n] for n in numbers])]), run.harmed_in
        )
    parts = run.measured if slices > 1 else ()
    rates, part_rates = run.rates(run.measured), run.part_rates(run.measured)
    measurement = summarise(window, load, rates, words, [*run.warnings, *warnings], part_rates)
    return LoadResult(
        traffic.with_repeats(measurement),
        counters=window.increase(),
        replies=recorder.replies,
        gave_up=run.gave_up,
        lost=recorder.lost,
        latencies=window.latencies,
        overloaded=bool(load.request_rate) and is_overloaded(window, load.burst),
        slices=tuple(slice_of([part]) for part in parts),
        last_third=slice_of(parts[-max(1, len(parts) // 3) :]) if parts else None,
        blocks=by_block,
    )
