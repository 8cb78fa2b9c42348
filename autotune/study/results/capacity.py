"""What one host can serve within the limits, and so how many hosts a target rate takes."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import fmean

from autotune.errors import BadInput
from autotune.metrics import METRICS, THROUGHPUT, Metric
from autotune.stats import mean_of
from autotune.study.method.confirm import RISK
from autotune.study.method.course import Course
from autotune.study.method.failures import mostly_failed
from autotune.study.runs.run import Run
from autotune.units import parse_number

USUAL_HEADROOM = "30%"
MOST_HEADROOM = 10.0
LEAST_TARGET, MOST_TARGET = 1e-6, 1e12
MOST_HOST_COST = 1e12
# As a logarithm: how far the search for a rate may be off in all runs alike. More runs do not
# shrink it. tests/benchmarks/sizing.py measures it.
SEARCH_ERROR = 0.08
REQUESTS = METRICS["rate"]


@dataclass(frozen=True)
class Target:
    """What the user wants served."""

    rate: float
    headroom: float  # the share by which that rate must be able to grow
    host_cost: float | None  # an hour

    @property
    def with_headroom(self) -> float:
        return self.rate * (1 + self.headroom)

    def hosts_at(self, host_rate: float) -> int:
        # Rounded first, or a float's last digit could buy a host.
        return max(1, math.ceil(round(self.with_headroom / host_rate, 9)))


@dataclass(frozen=True)
class Capacity:
    """The hosts that one side needs. The ends of its intervals are None after a single run."""

    hosts: int
    low: int | None
    high: int | None
    cost_per_million: float | None  # inferences
    cost_per_million_tokens: float | None  # of a language model's output
    cost_per_hour: float | None
    host_rate: float  # in the target's unit
    host_rate_low: float | None
    host_rate_high: float | None
    runs: int


def read_target(rate: object, headroom: object = None, host_cost: object = None) -> Target:
    """Checks the values of --target-rate, --headroom and --host-cost."""
    target = _number("--target-rate", rate, "Give the requests a second, like 2000.")
    if not LEAST_TARGET <= target <= MOST_TARGET:
        remedy = f"Give from {LEAST_TARGET:f} to {MOST_TARGET:,.0f} a second."
        raise BadInput(f"--target-rate: {rate} is out of range.", remedy)
    cost, remedy = None, "Give the price of one host for an hour as a bare number, like 1.20."
    if host_cost is not None:
        cost = _number("--host-cost", host_cost, remedy)
        if not 0 < cost <= MOST_HOST_COST:
            raise BadInput(f"--host-cost: {host_cost} is out of range.", remedy)
    return Target(target, _headroom(USUAL_HEADROOM if headroom is None else headroom), cost)


def _headroom(given: object) -> float:
    text, remedy = str(given).strip(), f"Give from 0% to {MOST_HEADROOM:.0%}, like 30%."
    share = _number("--headroom", text.removesuffix("%"), remedy)
    if text.endswith("%"):
        share /= 100
    elif share >= 1:
        raise BadInput(f"--headroom: {text} is ambiguous without a percent sign.", remedy)
    if not 0 <= share <= MOST_HEADROOM:
        raise BadInput(f"--headroom: {text} is out of range.", remedy)
    return share


def _number(flag: str, given: object, remedy: str) -> float:
    try:
        return parse_number(given)
    except ValueError as error:
        raise BadInput(f"{flag}: {error}.", remedy) from None


def on_one_host(runs: Sequence[Run]) -> list[Run]:
    """Keeps the runs of the host that ran last, since hosts that share a study differ in speed."""
    return [run for run in runs if run.host == runs[-1].host]


def lasting_share(course: Course | None, *, waited: bool) -> float:
    """Says how much of its speed in the pairs a side kept under sustained load, up to 1."""
    if not course:
        return 1.0
    return math.exp(min(0, course.late_drift if waited else course.drift))


def capacity_of(
    runs: Sequence[Run], target: Target, metric: Metric, *, lasting: float, error: float
) -> Capacity | None:
    """Sizes one side from its runs. It gives None if they do not, as a rule, keep the limits.

    `metric` is the rate that the target counts, `lasting` the share of it that lasts, and `error`
    what all the runs may be off by, as a logarithm.
    """
    kept = [run.metrics for run in runs if run.ok and run.metrics and metric.of(run.metrics)]
    if not kept or mostly_failed(runs):
        return None
    logs = [math.log(lasting * (metric.of(each) or 0)) for each in kept]
    rate, slowest, fastest = math.exp(fmean(logs)), None, None
    if len(logs) > 1:
        margin = math.hypot(mean_of(logs).margin(RISK / 2), error)
        slowest, fastest = rate * math.exp(-margin), rate * math.exp(margin)
    hosts = target.hosts_at(rate)
    hourly = hosts * target.host_cost if target.host_cost else None

    def cost_of_a_million(in_each: float) -> float | None:
        return 1e6 * hourly / (3600 * target.rate * in_each) if hourly and in_each else None

    # A request that fails, where some may, gives no inference.
    requests = 1.0 if metric is THROUGHPUT else fmean(1 - each.error_rate for each in kept)
    rows = fmean(each.inferences_per_s / each.requests_per_s for each in kept)
    tokens = fmean(each.llm.mean_output_tokens if each.llm else 0 for each in kept)
    return Capacity(
        hosts=hosts,
        low=target.hosts_at(fastest) if fastest else None,
        high=target.hosts_at(slowest) if slowest else None,
        cost_per_million=cost_of_a_million(1 if metric is THROUGHPUT else requests * rows),
        cost_per_million_tokens=cost_of_a_million(requests * tokens),
        cost_per_hour=hourly,
        host_rate=rate,
        host_rate_low=slowest,
        host_rate_high=fastest,
        runs=len(kept),
    )
