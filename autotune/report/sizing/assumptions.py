"""Words what a count of hosts assumes, and why it may be too high or too low."""

from collections.abc import Sequence

from autotune.knobs import Settings
from autotune.measurement import CLIENT_HELD_BACK, CLIENT_IS_FULL
from autotune.metrics import THROUGHPUT, Metric
from autotune.report.wording import limits_text, load_text
from autotune.servers.assemble import replicas_in
from autotune.study.method.failures import failed
from autotune.study.method.sustain import HeldSide
from autotune.study.method.sweep import has_levels
from autotune.study.method.verdict import Verdict
from autotune.study.plan.plan import Plan
from autotune.study.results.capacity import Capacity
from autotune.study.results.stored_study import StoredStudy
from autotune.study.runs.merge import merged_metrics
from autotune.study.runs.run import Run
from autotune.units import counted, parse_cpus


def assumptions_of(study: StoredStudy, verdict: Verdict, metric: Metric) -> list[tuple[str, str]]:
    """Gives (label, text) rows: the host, the limits, the load and what the target counts."""
    plan, runs = study.plan, verdict.best_runs
    spread = "The load is spread evenly over the hosts, and none is spare for a failure."
    return [
        ("A host", _host_text(plan, runs[-1].host, verdict.best)),
        ("Limits", limits_text(plan.spec)),
        ("Load", load_text(plan)),
        ("Target", _target_text(plan, runs, metric)),
        ("Fleet", spread),
    ]


def _host_text(plan: Plan, name: str, best: Settings) -> str:
    spec, cpus = plan.spec, plan.host.shape.cpus
    used = len(parse_cpus(spec.server_cpus or "")) or cpus
    gpus = f" and {counted(len(spec.server.gpus), 'GPU')}" if spec.server.gpus else ""
    if used < cpus:
        text = (
            f"It is like {name}, where the server had only {used} of {cpus} CPUs{gpus}. "
            "With all of them a host may serve more, which was not measured."
        )
    else:
        text = f"It is like {name}, where the server had {counted(cpus, 'CPU')}{gpus}."
    copies = [replicas_in(settings, spec.server) for settings in (plan.space.baseline, best)]
    if max(copies) > 1:
        before = f", against the baseline's {copies[0]}" if copies[0] != copies[1] else ""
        text += f" Its rate is that of {counted(copies[1], 'replica')} together{before}."
    if plan.engine.embedded:
        text += " It ran the embedded engine, and the real server's rate will differ."
    return text


def _target_text(plan: Plan, runs: Sequence[Run], metric: Metric) -> str:
    if metric is THROUGHPUT:
        busy = "" if has_levels(plan) else " Every host is kept busy, as in a job."
        return f"It counts inferences, which are rows, and not requests.{busy}"
    load, metrics = plan.spec.load, merged_metrics([run for run in runs if run.ok])
    text = "It counts the requests of all parts together" if load.mix else "It counts requests"
    text += ", in the busiest stretch of the log." if load.arrivals_file else ", at your peak."
    if metrics and metrics.llm:
        return f"{text} An inference is one reply, of {metrics.llm.mean_output_tokens:,.0f} tokens."
    rows = metrics.inferences_per_s / metrics.requests_per_s if metrics else 1
    size = f"{round(rows, 2):,g} {'row' if round(rows, 2) == 1 else 'rows'}"
    return f"{text} An inference is one row, and a request has {size}."


def warnings_of_side(
    name: str, runs: Sequence[Run], held: HeldSide, capacity: Capacity | None, lasting: float
) -> list[str]:
    """Says what a reader must know about the figures of "baseline" or "best settings"."""
    failures = failed(runs)
    if not capacity:
        reason = f": {failures[-1].reason}" if failures else ""
        return [f"With the {name}, no number of hosts was shown to keep the limits{reason}."]
    warnings = []
    if failures:
        warnings.append(
            f"With the {name}, {len(failures)} of {len(runs)} runs failed, and are left out."
        )
    if capacity.runs == 1:
        warnings.append(f"With the {name} there was only one run, so there is no interval.")
    measured = [run.metrics for run in runs if run.metrics]
    if any(each.warnings_starting(CLIENT_IS_FULL, CLIENT_HELD_BACK) for each in measured):
        warnings.append(
            f"With the {name}, the client was the limit and not the server, so fewer hosts may do."
        )
    if lasting < 1:
        warnings.append(
            f"With the {name}, speed fell by {1 - lasting:.0%} under sustained load. "
            "The rate of a host is lowered by as much."
        )
    if held.runs and (caveat := held.runs[-1].caveat):
        warnings.append(
            f"With the {name}, a longer load did not hold: {caveat}. You may need more hosts."
        )
    return warnings
