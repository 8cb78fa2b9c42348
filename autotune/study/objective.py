"""What a study optimises: the interface of the modules in objectives/, and how one is chosen."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache
from importlib import import_module
from typing import Protocol

from autotune.choices import OBJECTIVES
from autotune.errors import BadInput, Problem
from autotune.files.load_section import LoadSpec
from autotune.files.study_file import Conditions, StudySpec
from autotune.knobs import Knob, Settings, is_batch_limit
from autotune.load.drive.run import TIMEOUT_S, most_in_flight
from autotune.load.inputs.prompts import USUAL_OUTPUT
from autotune.load.inputs.replay import with_replay_settled
from autotune.load.traffic import Traffic
from autotune.measurement import Measurement, ServerUsage
from autotune.metrics import TOKEN_TIMES, Metric
from autotune.servers.server import Batches, Demand, Server, default_concurrency
from autotune.study.runs.run import Check, Moment

USUAL_LATENCY_S = 0.05  # stands in for a latency limit, where there is none
PEAK_OVER_MEAN = 4  # assumed of a replay, since an export is sized without its log
LEAST_TO_JUDGE = 20  # requests, before a run may be given up

GiveUp = Callable[[Measurement], bool]  # shown the figures so far, it may end a load early
Hopeless = Callable[[float | None], bool]  # whether a score trails the best by too much to go on


@dataclass(frozen=True)
class Reading:
    """One measurement, held to the study's limits."""

    metrics: Measurement
    checks: tuple[Check, ...]
    gave_up: bool = False
    overloaded: bool = False
    at_full_load: Measurement | None = None  # as for an Outcome
    timeline: tuple[Moment, ...] = ()  # of a sustained run
    caveat: str | None = None  # likewise: what `check_over_time` found
    opening: "Reading | None" = None  # likewise, as for an Outcome
    # Of a switched run, as for an Outcome:
    blocks: tuple[Measurement, ...] = ()
    sides: tuple["Reading", ...] = ()
    harmed_in: int | None = None


class LoadTarget(Protocol):
    """A server that is ready, as an objective drives it."""

    traffic: Traffic  # of this run
    rows: int | None  # of each request, where that is a knob
    idle_bytes: int  # its memory before its first request
    traffic_with: Callable[[int | None], Traffic]  # cuts the same inputs into other requests
    batches: Callable[[], Batches]  # how much all its replicas can run at once

    def drive(self, load: LoadSpec, give_up: GiveUp | None, *, prove_limits: bool) -> Reading:
        """Measures it under a load. With `prove_limits`, that lasts long enough to test them."""

    def send(self, traffic: Traffic, load: LoadSpec, requests: int) -> Measurement:
        """Sends at least this many other requests, whose answers are not kept."""

    def memory_usage(self) -> ServerUsage: ...

    def memory_limit(self) -> int: ...


@dataclass(frozen=True)
class Search:
    """What an objective may size its own knobs by."""

    conditions: Conditions
    demand: Demand
    cpus: int
    has_client: bool
    traffic: Traffic | None  # None until the model is built, or the server has described it


@dataclass(frozen=True)
class Advice:
    """What a job's client should do, and what it can expect."""

    rows: int
    chunk_size: int
    requests_in_flight: int | None  # None where there is no client
    expected_seconds: float
    peak_memory_bytes: int | None


class Objective:
    """Scores a run by one metric, under the user's own load. A subclass changes what it must.

    Its module in objectives/ names an instance `OBJECTIVE`.
    """

    has_levels = True  # whether a lighter or heavier load means anything, for the sweep
    needs_one_load = True  # for a score, so that a block of time in an unbroken load has one too
    chooses_rate = False  # it finds the rate of an open loop itself
    checking_share = 0.0  # of a sustained run, for `check_over_time`

    def __init__(self, name: str, metric: Metric) -> None:
        self.name, self.metric = name, metric
        self.unit = metric.unit.name
        self.sign = 1 if metric.higher_is_better else -1
        self.sustained_metric = metric  # what is watched over time, under the user's own load
        self.gain_in = name  # completes "Confirmed gain in ..."
        self.heading = metric.label  # of a column of scores
        self.axis_label = metric.label  # of a chart of scores

    def is_implied(self, conditions: Conditions) -> bool:
        """Says whether a user who names no objective means this one. Only one may say so."""
        return False

    def for_replies(self, *, streamed: bool) -> "Objective":
        """Gives what it means for a language model's streams, or for whole replies."""
        return self

    def validate(self, conditions: Conditions) -> None:
        """Raises BadInput for conditions under which its score would mean nothing."""
        if conditions.rows:
            raise BadInput(
                f"--rows is the size of a bulk job, but the objective is {self.name}.",
                "Use --objective bulk, or give the rows of one request with --batch-size.",
            )

    def refuse_set_rate(self, conditions: Conditions) -> None:
        """Refuses a request rate, for a score that the rate itself would decide."""
        if conditions.load.request_rate:
            is_replayed = conditions.load.arrivals_file and not self.chooses_rate
            setter = "the replay" if is_replayed else "--request-rate"
            raise BadInput(
                f"At a set request rate, every server that keeps up has the same {self.name}.",
                f"Leave out {setter}, or use --objective p99 or efficiency.",
            )

    def problems(self, conditions: Conditions, traffic: Traffic | None) -> list[Problem]:
        """Says what the user should know of it before a study."""
        return []

    def default_load(self, server: Server) -> LoadSpec:
        return server.default_load()

    def load_words(self, conditions: Conditions, usual: str) -> str:
        """Words how requests arrive, given the `usual` words for the load's own keys."""
        return usual

    def least_batch_limit(self, largest_request: int) -> int:
        """Gives the rows that the server must accept in one request, for the load's sake."""
        return largest_request

    def most_in_flight(self, load: LoadSpec) -> int:
        """Gives the most requests at once that a server must be sized for."""
        return most_in_flight(load)

    def demand(self, conditions: Conditions, rows: int) -> Demand:
        """Says what it asks of a server that must take requests of `rows` rows."""
        load = conditions.load
        in_flight = self.most_in_flight(load)
        # Little's law: an open loop holds its rate times its latency.
        latency = _allowed_seconds(conditions) or USUAL_LATENCY_S
        waiting = math.ceil((load.request_rate or 0) * latency)
        if load.arrivals_file:
            waiting = max(PEAK_OVER_MEAN * waiting, default_concurrency())
        concurrency = load.concurrency or min(in_flight, max(4, waiting))
        concurrency = max(concurrency, load.burst or 0)
        usual_rows = load.batch_size or (rows if load.input_data else 1)
        return Demand(rows, in_flight, concurrency, usual_rows=min(rows, usual_rows))

    def may_refuse(self, asked: StudySpec) -> bool:
        """Says whether the user lets a tuned server refuse requests that the baseline takes."""
        names_the_limit = any(map(is_batch_limit, asked.space))
        return asked.server.max_rows is not None or names_the_limit

    def knobs(self, servers: list[Knob], search: Search) -> list[Knob]:
        """Adds its own knobs to the server's."""
        return servers

    def guesses(self, servers: list[Settings], cpus: int) -> list[Settings]:
        """Adds values for its own knobs to the server's first guesses."""
        return servers

    def client_load(self, settings: Settings) -> dict[str, int]:
        """Gives the keys of the client's load that its own knobs set."""
        return {}

    def request_timeout(self, conditions: Conditions) -> float:
        """Says how long a request may take, where the user has not."""
        return TIMEOUT_S

    def read(
        self, server: LoadTarget, conditions: Conditions, hopeless: Hopeless, *, final: bool
    ) -> Reading:
        """Drives the load that gives a run its score. A `final` run is part of the confirmation."""
        patience = max(0.4, (conditions.load.duration or 3) / 3)

        def give_up(so_far: Measurement) -> bool:
            seen_enough = so_far.seconds >= patience and so_far.requests >= LEAST_TO_JUDGE
            return seen_enough and hopeless(self.score(so_far))

        return server.drive(conditions.load, give_up, prove_limits=final)

    def check_over_time(
        self, server: LoadTarget, conditions: Conditions, seconds: float
    ) -> str | None:
        """Holds a load that it chose itself for `seconds`, and says what then went wrong."""
        return None

    def score(self, metrics: Measurement) -> float | None:
        return self.metric.of(metrics)

    def rates_found(self, sides: Sequence[Measurement]) -> list[float]:
        """Gives the request rate that it chose for each side, if it chooses one."""
        return []

    def advice(
        self, conditions: Conditions, settings: Settings, metrics: Measurement
    ) -> Advice | None:
        """Says what the user's own client must do to get this result, if anything."""
        return None


def _allowed_seconds(conditions: Conditions) -> float:
    """Gives the longest that the limits let a request take, or 0 if there are none."""
    loosest = dict.fromkeys(("", *TOKEN_TIMES), 0.0)
    for metric, seconds in conditions.slo.times().items():
        loosest[metric.token_time] = max(loosest[metric.token_time], seconds)
    tokens = conditions.load.output_tokens or USUAL_OUTPUT
    return loosest[""] or loosest["ttft"] + tokens.high * loosest["tpot"]


@cache
def objective_named(name: str) -> Objective:
    module = import_module(f"autotune.study.objectives.{name.replace('-', '_')}")
    objective: Objective = module.OBJECTIVE
    return objective


def implied_objective(conditions: Conditions) -> Objective:
    """Finds the objective that the other keys point to."""
    return next(each for each in map(objective_named, OBJECTIVES) if each.is_implied(conditions))


def with_arrivals_settled(asked: StudySpec) -> StudySpec:
    """Reads the log that a load replays, since its rate has a say in the objective."""
    if asked.objective:
        chooses_rate = objective_named(asked.objective).chooses_rate
    else:
        chooses_rate = implied_objective(asked).chooses_rate and not asked.load.arrivals_file
    return asked.model_copy(
        update={"load": with_replay_settled(asked.load, chooses_rate=chooses_rate)}
    )


def objective_for(conditions: Conditions, *, streamed: bool = False) -> Objective:
    """Gives the objective that was named or implied, once it has accepted the conditions."""
    name = conditions.objective
    objective = objective_named(name) if name else implied_objective(conditions)
    objective = objective.for_replies(streamed=streamed)
    objective.validate(conditions)
    return objective
