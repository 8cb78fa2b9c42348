"""Names the rate and the latencies that are always shown together, as one buys the other."""

from typing import TYPE_CHECKING, NamedTuple

from autotune.measurement import Measurement
from autotune.metrics import METRICS, P99, THROUGHPUT, TOKEN_RATE, TPOT_P99, TTFT_P99, Metric

if TYPE_CHECKING:
    from autotune.study.plan.plan import Plan


class Headline(NamedTuple):
    rate: Metric
    latencies: tuple[Metric, ...]

    @property
    def figures(self) -> tuple[Metric, ...]:
        return (self.rate, *self.latencies)


USUAL = Headline(THROUGHPUT, (P99,))
FOR_LLM = Headline(TOKEN_RATE, (TTFT_P99, TPOT_P99))
_ALWAYS_SHOWN = (THROUGHPUT, METRICS["rate"])  # or else a figure that stands for them


def headline_of(plan: "Plan") -> Headline:
    return FOR_LLM if plan.streamed else USUAL


def asked_figures(plan: "Plan") -> list[Metric]:
    """Lists the figures that a study limits or optimises, which its tables must therefore show."""
    figures = list(plan.spec.slo.limits())
    if plan.objective.metric not in _ALWAYS_SHOWN:
        figures.append(plan.objective.metric)
    return figures


def headline_in(metrics: Measurement | None) -> Headline:
    return FOR_LLM if metrics and metrics.llm else USUAL


def bare_name(latency: Metric) -> str:
    """Names a latency without its unit, like "TTFT p99"."""
    return latency.label.removesuffix(" ms")
