"""Sets a language model's latency beside its throughput in a verdict, since one buys the other."""

from autotune.measurement import Measurement
from autotune.metrics import METRICS, TTFT_P99
from autotune.report.headline import FOR_LLM, bare_name
from autotune.report.percentiles import has_too_few, typical_run
from autotune.study.method.verdict import Verdict
from autotune.study.plan.plan import Plan
from autotune.units import counted, format_number

_SLOWER = 1.25  # from which a latency's rise is worth a line beside the gain
_SHORTER = 0.9  # likewise, for the length of a reply
_MEDIANS = (METRICS["ttft.p50"], METRICS["tpot.p50"])


def llm_facts(verdict: Verdict) -> list[tuple[str, str]]:
    """Gives the baseline's figures, for a verdict that has no table of both sides."""
    metrics = typical_run(verdict.baseline_runs)
    if verdict.recommends or not (metrics and metrics.llm):
        return []
    figures = [f"{format_number(metrics.llm.output_tokens_per_s)} output tokens/s"]
    for latency in FOR_LLM.latencies:
        if (value := latency.of(metrics)) is not None:
            figures.append(f"{bare_name(latency)} {format_number(value)} ms")
    rough = f" (rough, from {counted(metrics.requests, 'request')} a run)"
    return [("Baseline", ", ".join(figures) + (rough if has_too_few(TTFT_P99, metrics) else ""))]


def llm_caveats(verdict: Verdict) -> list[tuple[str, str]]:
    """Warns of a gain that was paid for with latency, or with shorter replies."""
    if not verdict.recommends:
        return []
    return llm_changes(typical_run(verdict.baseline_runs), typical_run(verdict.best_runs))


def one_length_caveats(verdict: Verdict, plan: Plan) -> list[tuple[str, str]]:
    """Warns of a gain that was measured with replies that all end together."""
    load = plan.spec.load
    length = load.output_tokens
    is_alone = load.concurrency == 1 and not (load.request_rate or plan.objective.chooses_rate)
    if not (verdict.recommends and length and length.low == length.high) or is_alone:
        return []
    wider = f"{max(1, length.low // 2)}-{length.low + max(1, length.low // 2)}"
    text = (
        f"Every reply had {counted(length.low, 'token')}. That can lock the server's slots in "
        f"step, and exaggerate a gain. Check it with a range, like --output-tokens {wider}."
    )
    return [("Lengths", text)]


def llm_changes(before: Measurement | None, after: Measurement | None) -> list[tuple[str, str]]:
    """Words a rise in a language model's latency, and a fall in the length of its replies."""
    if not (before and before.llm and after and after.llm):
        return []
    rows = []
    if rises := _rises(before, after):
        remedy = "To bound that, give --slo ttft.p99=TIME or tpot.p99=TIME."
        rows.append(("Latency", f"The median {' and '.join(rises)}. {remedy}"))
    was, now = before.llm.mean_output_tokens, after.llm.mean_output_tokens
    if now < _SHORTER * was:
        lengths = f"They fell from {format_number(was)} to {format_number(now)} tokens"
        remedy = "Give --output-tokens, so that both sides do the same work."
        rows.append(("Replies", f"{lengths}, and short ones look fast. {remedy}"))
    return rows


def _rises(before: Measurement, after: Measurement) -> list[str]:
    """Words each median that rose, of a time that has no limit."""
    assert after.llm
    limited = {METRICS[name].token_time for name in after.llm.late_requests}
    rises = []
    for metric in _MEDIANS:
        was, now = metric.of(before), metric.of(after)
        if was and now and now > _SLOWER * was and metric.token_time not in limited:
            times = f"from {format_number(was)} to {format_number(now)} ms"
            rises.append(f"{metric.token_time.upper()} rose {times}")
    return rises
