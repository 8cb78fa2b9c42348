"""Runs a series of load levels against one server, as perf_analyzer's ranges describe them."""

import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from decimal import Decimal

from autotune import units
from autotune.errors import AutotuneError, BadInput, RunFailed
from autotune.files.load_section import LEAST_RATE, MOST_CONCURRENCY, MOST_RATE, LoadSpec
from autotune.load.client.messages import MALFORMED, Fault
from autotune.load.drive.probe import refusal, try_request
from autotune.load.drive.run import LoadResult
from autotune.load.measure.steady import Steadiness
from autotune.load.protocols.protocol import NotReady
from autotune.load.replies.remedies import Blame, remedies_for, remedy_for
from autotune.load.traffic import Traffic
from autotune.measurement import Measurement

MOST_LEVELS = 1000
# Statuses that blame the request, so that more of the same would show nothing new.
_INPUT_FAULTS = (
    *("INVALID_ARGUMENT", "FAILED_PRECONDITION", "UNIMPLEMENTED"),
    *(f"HTTP {status}" for status in (400, 401, 403, 404, 405, 413, 415, 422)),
)


def levels_of(load: LoadSpec, field: str, text: str, has_limit: bool) -> list[LoadSpec]:
    """Gives a copy of `load` for each value of `field` in a range.

    `text` is START[:END[:STEP]]. An END of 0 means until the latency limit.
    """
    flag = f"--{field.replace('_', '-')}-range"
    is_count = field == "concurrency"
    least, most = (1, MOST_CONCURRENCY) if is_count else (LEAST_RATE, MOST_RATE)
    parse = units.parse_int if is_count else units.parse_number
    try:
        start, *rest = (Decimal(str(parse(part))) for part in text.split(":"))
        if len(rest) > 2:
            raise ValueError("too many colons")
        end = rest[0] if rest else start
        step = rest[1] if len(rest) == 2 else Decimal(1)
        if end == 0 and start > 0 and step > 0:
            if not has_limit:
                raise ValueError("an end of 0 needs a latency limit, -l")
            end = max(start, min(start + (MOST_LEVELS - 1) * step, Decimal(most)))
        if not (least <= float(start) <= float(end) <= most and step > 0):
            raise ValueError(f"{text} does not rise within {least} to {most:,}")
        if end - start >= MOST_LEVELS * step:
            raise ValueError(f"{text} has over {MOST_LEVELS:,} levels")
    except ValueError as error:
        raise BadInput(f"{flag}: {error}.", "Write it as START:END:STEP, like 2:16:2.") from None
    values = (start + step * n for n in range(int((end - start) / step) + 1))
    convert = int if is_count else float
    return [load.model_copy(update={field: convert(value)}) for value in values]


@dataclass
class LevelSeries:
    """Measures one level after another, until one fails or passes the latency limit."""

    traffic: Traffic
    address: str
    run: Callable[[LoadSpec], LoadResult]
    steadiness: Steadiness
    latency_limit: float | None
    timeout: float
    failure: AutotuneError | None = None  # why it ended early; the levels so far still hold

    def results(self, levels: Sequence[LoadSpec]) -> Iterator[LoadResult]:
        """Yields each level's result as it ends. Look at `failure` after the last."""
        for part in self.traffic.each_part:
            fault = self._first_request(part)
            self.failure = self._lasting_failure(part, fault) if fault else None
            if fault and self.failure:
                yield _refused_result(levels[0], *fault)
                return
        for level in levels:
            result = self.run(level)
            notes = list(_cache_notes(result))
            too_slow = self._too_slow(result)
            if too_slow:
                notes.append(f"{too_slow}, so no higher level was tried.")
            self.failure = self._failure(result)
            if not self.failure or result.lost:  # any other failure gives the remedies itself
                notes += remedies_for(result.measurement.error_messages)
            warnings = (*result.measurement.warnings, *notes)
            yield replace(result, measurement=replace(result.measurement, warnings=warnings))
            if self.failure or too_slow:
                return

    def _first_request(self, traffic: Traffic) -> Fault | None:
        deadline = time.monotonic() + self.timeout
        try:
            return try_request(traffic, self.address, self.timeout)
        except NotReady as error:
            if time.monotonic() < deadline:
                raise
            remedy = f"If a request takes longer, raise --timeout. {error.remedy}"
            raise NotReady(error.message, remedy) from None

    def _lasting_failure(self, traffic: Traffic, fault: Fault) -> AutotuneError | None:
        """Makes the error for a first request's fault, if every other request would meet it."""
        refused, known = refusal(traffic, fault), remedy_for(*fault)
        failed = RunFailed(refused.message, refused.remedy)
        if traffic.signature and fault[0] in ("NOT_FOUND", "HTTP 404"):
            return failed  # the model is there, and lacks something itself
        if fault[0] in _INPUT_FAULTS:
            return refused
        # A server that garbles one reply may send the next one whole.
        is_lasting = known and known.blame is not Blame.LOAD and fault[0] != MALFORMED
        return failed if is_lasting else None

    def _too_slow(self, result: LoadResult) -> str | None:
        """Says in words that the latency is above the limit, or gives None."""
        if not self.latency_limit or not result.latencies.count:
            return None
        if self.steadiness.latency(result.latencies) <= self.latency_limit:
            return None
        which = f"p{self.steadiness.percentile:g}" if self.steadiness.percentile else "mean"
        limit = units.format_duration(self.latency_limit)
        return f"The {which} latency is above the limit of {limit}"

    def _failure(self, result: LoadResult) -> AutotuneError | None:
        if result.lost:
            return RunFailed(result.lost, f"Look at the log of the server at {self.address}.")
        if result.measurement.requests or result.measurement.requests_per_s:
            return None
        errors = list(result.measurement.error_messages.items())
        cause = "none was due"
        if errors:
            cause = ": ".join(filter(None, errors[0])).rstrip(".")
        return RunFailed(
            f"No request succeeded ({cause}).",
            " ".join(remedies_for(result.measurement.error_messages))
            or "Look at the server's log, and give requests that it takes with --input-data.",
        )


def _cache_notes(result: LoadResult) -> Iterator[str]:
    if hits := result.counters.get("cache_hit"):
        share = min(1, hits / max(1, result.counters["success"]))
        yield (
            f"The server's response cache answered {share:.0%} of the requests, as the inputs "
            "repeat. Turn it off to measure the model."
        )


def _refused_result(load: LoadSpec, kind: str, words: str) -> LoadResult:
    """Makes the result of a level that never ran, as its first request was refused."""
    measurement = Measurement(
        seconds=0,
        requests=0,
        requests_per_s=0,
        inferences_per_s=0,
        latency_ms=None,
        errors=1,
        errors_by_kind={kind: 1},
        error_messages={kind: words},
        concurrency=load.concurrency,
        request_rate=load.request_rate,
    )
    return LoadResult(measurement, counters={}, replies={}, gave_up=False, lost=None)
