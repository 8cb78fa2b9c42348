"""The ways in which `max-rate` could overstate a rate, on the made-up clock."""

from types import SimpleNamespace

import pytest

from autotune.files.study_file import Conditions
from autotune.measurement import CLIENT_IS_FULL, Latency, Measurement
from autotune.study.objective import Reading, objective_for
from autotune.study.objectives.max_rate.ceiling import capacity_in, ceiling_for
from autotune.study.runs.limits import checks_of, describe
from tests.load.llm import SimulatedModel, traffic_of
from tests.load.simulation import Simulation
from tests.sizing.queues import Queue, highest_rate, sized

LIMITS = Conditions(slo={"p99": "50ms"}, load={"concurrency": 4})
QUICK = Measurement(1, 100, 100, 100, Latency(*[10] * 5))


def found_on(reading_at):
    """Searches a server whose `reading_at(rate, seconds)` is (ms, overloaded, warnings)."""

    def drive(load, give_up, *, prove_limits):
        rate = load.request_rate or 100
        ms, overloaded, warnings = reading_at(rate, load.duration or 1)
        metrics = Measurement(
            1,
            999,
            rate,
            rate,
            Latency(*[ms] * 5),
            request_rate=load.request_rate,
            warnings=warnings,
        )
        checks = checks_of(LIMITS, metrics, lambda seconds: 999 * (ms > 1000 * seconds))
        return Reading(metrics, checks, overloaded=overloaded)

    server = SimpleNamespace(drive=drive)
    return objective_for(LIMITS).read(server, LIMITS, lambda score: False, final=False)


def test_a_loose_limit_gives_no_rate_above_the_capacity():
    queue = Queue(1, 0.01, 0, "p50", 30)
    rates = [queue.run(seed).metrics.request_rate for seed in range(2)]
    assert all(90 < rate < 100 for rate in rates)


def test_a_short_duration_gives_no_rate_above_the_capacity():
    queue = Queue(1, 0.01, 0, "mean", 5)
    conditions = Conditions(slo={"mean": "5s"}, load={"concurrency": 4, "duration": "200ms"})
    for seed in range(4):
        found = highest_rate(conditions, lambda load: Simulation(queue.server(0)), seed)
        assert found.metrics.request_rate < 100


def test_a_rate_that_passes_only_a_short_step_does_not_count():
    def bursts_to_twice_its_rate(rate, seconds):
        return (10 if rate <= (200 if seconds <= 2 else 100) else 500), False, ()

    assert 90 <= found_on(bursts_to_twice_its_rate).metrics.request_rate <= 100


def test_a_server_that_keeps_up_with_no_rate_has_a_broken_limit():
    found = found_on(lambda rate, seconds: (10, True, ()))
    broken = [describe(check) for check in found.checks if check.broken]
    assert broken == ["it did not keep up with 8.75 requests/s"]


def test_a_client_that_failed_the_next_rate_up_is_named():
    warning = f"{CLIENT_IS_FULL}: its process used a whole core."
    found = found_on(
        lambda rate, seconds: (500, False, (warning,)) if rate > 90 else (10, False, ())
    )
    assert found.metrics.warnings == (warning,)


@pytest.mark.parametrize(("figure", "limit_s"), [("p99", 0.1), ("p90", 0.1), ("mean", 0.05)])
def test_the_ceiling_is_just_above_what_a_regular_server_bears(figure, limit_s):
    queue = Queue(1, 0.005, 0, figure, limit_s)
    ceiling = ceiling_for(200, queue.conditions, QUICK)
    assert ceiling == pytest.approx(queue.true_rate(20_000), rel=0.03)
    assert ceiling < 192


def test_bursts_lower_the_ceiling_and_even_arrivals_raise_it():
    def ceiling(**load):
        return ceiling_for(200, Conditions(slo={"p99": "100ms"}, load=load), QUICK)

    assert ceiling(burst=5) < 0.7 * ceiling() < ceiling(request_distribution="constant") < 200


def test_a_mix_has_only_the_capacity_of_its_slowest_part():
    parts = {
        "quick": Measurement(10, 9000, 900, 900, None),
        "slow": Measurement(10, 1000, 50, 50, None),
    }
    whole = Measurement(10, 10_000, 950, 950, None, parts=parts)
    assert capacity_in(whole) == pytest.approx(500, rel=0.01)


@pytest.mark.studies
def test_four_runs_size_a_random_queue_to_within_a_tenth():
    queue = Queue(2, 0.02, 0.5, "p90", 0.1)
    truth, capacity = queue.true_rate(30_000), sized([queue.run(seed) for seed in range(4)])
    assert capacity.host_rate == pytest.approx(truth, rel=0.1)
    assert capacity.host_rate_low < truth < capacity.host_rate_high


@pytest.mark.studies
def test_limits_on_both_times_of_a_stream_give_the_rate_that_its_queue_bears():
    """Four slots of 40 ms each, of which 30 ms come after the first token."""
    load = {"concurrency": 4, "prompt_tokens": 8, "output_tokens": 2}
    conditions = Conditions(slo={"ttft.p99": "200ms", "tpot.p99": "50ms"}, load=load)
    found = highest_rate(
        conditions, lambda _: SimulatedModel(0.01, 0.03, slots=4), traffic=traffic_of(**load)
    )
    assert [(check.name, check.broken) for check in found.checks[1:]] == [
        ("ttft.p99", False),
        ("tpot.p99", False),
    ]
    truth = Queue(4, 0.04, 0, "p99", 0.23).true_rate(30_000)
    assert found.metrics.request_rate == pytest.approx(truth, rel=0.1)
