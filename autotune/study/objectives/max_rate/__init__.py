"""The highest request rate at which every limit holds."""

from collections.abc import Sequence

from autotune.errors import BadInput
from autotune.files.load_section import MOST_RATE, LoadSpec
from autotune.files.study_file import Conditions
from autotune.load.drive.run import most_in_flight
from autotune.measurement import Measurement
from autotune.metrics import METRICS, THROUGHPUT
from autotune.study.objective import Hopeless, LoadTarget, Objective, Reading
from autotune.study.objectives.max_rate.rate_search import RateSearch, is_safe
from autotune.study.runs.limits import describe
from autotune.units import format_duration, format_number


class MaxRate(Objective):
    needs_one_load = False
    chooses_rate = True
    checking_share = 0.5

    def __init__(self) -> None:
        super().__init__("max-rate", METRICS["rate"])
        self.sustained_metric = THROUGHPUT  # in the closed loop that finds its capacity

    def is_implied(self, conditions: Conditions) -> bool:
        # A latency limit alone means this, because a closed loop hides queueing.
        other = conditions.rows or conditions.load.request_rate
        return bool(conditions.latency_limits()) and not other

    def validate(self, conditions: Conditions) -> None:
        super().validate(conditions)
        if not conditions.latency_limits():
            raise BadInput("The objective max-rate needs a latency limit.", "Add --slo p99=20ms.")
        self.refuse_set_rate(conditions)

    def load_words(self, conditions: Conditions, usual: str) -> str:
        return f"{conditions.load.arrivals_in_words()} at the highest rate within the limits"

    def most_in_flight(self, load: LoadSpec) -> int:
        fastest = load.model_copy(update={"concurrency": None, "request_rate": MOST_RATE})
        return max(most_in_flight(load), most_in_flight(fastest))

    def rates_found(self, sides: Sequence[Measurement]) -> list[float]:
        return [side.request_rate or side.requests_per_s for side in sides]

    def read(
        self, server: LoadTarget, conditions: Conditions, hopeless: Hopeless, *, final: bool
    ) -> Reading:
        """Measures the server in a closed loop, and searches for the rate from there."""
        closed_loop = server.drive(conditions.load, None, prove_limits=False)
        if not (closed_loop.metrics.latency_ms and closed_loop.metrics.requests_per_s):
            return closed_loop
        return RateSearch(server, conditions, closed_loop.metrics).highest(hopeless)

    def check_over_time(
        self, server: LoadTarget, conditions: Conditions, seconds: float
    ) -> str | None:
        """Holds the highest rate, since a queue can take longer to build than a run lasts."""
        found = self.read(server, conditions, lambda score: False, final=False)
        if not (rate := found.metrics.request_rate) or not is_safe(found):
            return None
        changes = {"concurrency": None, "request_rate": rate, "warmup": 0.1, "duration": seconds}
        held = server.drive(conditions.load.model_copy(update=changes), None, prove_limits=False)
        broken = [describe(check) for check in held.checks if check.broken]
        if held.overloaded:
            broken.append("its queue kept growing")
        if not broken:
            return None
        return f"at {format_number(rate)} requests/s for {format_duration(seconds)}, {broken[0]}"


OBJECTIVE = MaxRate()
