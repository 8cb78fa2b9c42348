"""One thing that limited a server."""

from dataclasses import dataclass

from autotune.measurement import OVERLOADED, Measurement


@dataclass(frozen=True)
class Finding:
    code: str  # never changes, since scripts read it
    title: str
    evidence: str  # in figures
    advice: str  # the next thing to try

    @property
    def text(self) -> str:
        return f"{self.title}. {self.evidence} {self.advice}"


def keeps_up(metrics: Measurement) -> bool:
    """Says whether a rate was set and served, so that the server never had to do all it can."""
    return bool(metrics.request_rate) and not metrics.warnings_starting(OVERLOADED)


def in_flight(metrics: Measurement) -> float:
    """Gives the mean number of requests that were unanswered, by Little's law."""
    return metrics.requests_per_s * metrics.latency_ms.mean / 1000 if metrics.latency_ms else 0.0
