"""`report --target-rate`, on studies whose readings are made up."""

import html
import shutil
from dataclasses import replace
from pathlib import Path

import optuna
import pytest

from autotune import BadInput, load_study
from autotune.measurement import CLIENT_IS_FULL, Latency, LlmFigures, Measurement
from autotune.report.sizing.result import sizing_of
from autotune.report.sizing.show import headline, rows_of
from autotune.study.method.confirm import Confirmation, looks_for
from autotune.study.plan.attachment import Attachment
from autotune.study.results.capacity import read_target
from autotune.study.results.stored_study import StoredStudy
from autotune.study.runs.run import Check, Moment, Outcome
from autotune.study.storage import study_folder
from autotune.study.storage.store import Store
from tests.report.studies import Bench, knob, plan_of
from tests.support import DATA, autotune, autotune_json

BASELINE, BEST = {"workers": 1}, {"workers": 4}
MAX_RATE = {"objective": "max-rate", "slo": {"p99": "50ms"}}
BROKEN = {"state": "infeasible", "reason": "p99 was 90 ms", "checks": (Check("p99", 90, 50),)}


def reading(rate, **more):
    metrics = Measurement(2, 999, rate, 2 * rate, Latency(*[9] * 5), request_rate=rate, **more)
    return Outcome(state="ok", score=rate, metrics=metrics)


def plan_with(**keys):
    return replace(plan_of([knob("workers", 1, 4)], **MAX_RATE | keys), holds_rates=True)


def fill(store, plan, before, after=None, held=None, hosts=()):
    """Stores a baseline run, a very lucky trial, and four pairs if there is an `after`."""
    bench, hosts = Bench(plan), iter(hosts)
    lab = bench.lab(store)

    def add(role, step, settings, outcome):
        store.host = next(hosts, "ranker-01")
        lab.measure = lambda run, rival: outcome
        lab.run(role, step, settings)

    add("baseline", "baseline", BASELINE, before)
    add("search", "search/1", BEST, reading(9999))
    if held:
        add("sustain", "sustain/candidate", BEST, held)
    if after:
        store.keep("confirmation", Confirmation(BEST, looks_for(4), (False,) * 4))
        for pair in range(4):
            add("confirm", f"confirm/{pair}/baseline", BASELINE, before)
            add("confirm", f"confirm/{pair}/candidate", BEST, after)
    store.keep("finished", True)


def sizing(*readings, plan=None, target=(2000, "30%", 3.6), **more):
    plan, store = plan or plan_with(), Store(optuna.create_study())
    fill(store, plan, *readings, **more)
    return sizing_of(StoredStudy(Path("results/a"), plan, store), read_target(*target))


@pytest.mark.studies
def test_the_terminal_json_page_and_api_give_the_same_hosts():
    with study_folder.writing(Path("results/a"), 1) as store:
        fill(store, plan_with(), reading(100), reading(400))
    flags = ("--target-rate", 2000, "--host-cost", 3.6)
    capacity = autotune_json("report", *flags, "--html", "a.html")["capacity"]
    assert capacity == load_study().capacity(2000, host_cost=3.6)
    assert [capacity["baseline"][key] for key in ("hosts", "low", "high")] == [26, 24, 29]
    assert [capacity["best"][key] for key in ("hosts", "low", "high")] == [7, 6, 8]
    # Seven hosts cost 25.2 an hour, in which 2,000 requests a second hold 14.4 million rows.
    assert capacity["best"]["cost_per_million"] == pytest.approx(1.75)
    for view in (autotune("report", *flags).stdout, html.unescape(Path("a.html").read_text())):
        assert "30% headroom: 7 hosts with the best settings, against 26 with the" in view
        assert all(words in view for words in ("24 to 29", "1.75", "only 8 of 16 CPUs"))
        assert all(words in view for words in ("poisson arrivals", "a request has 2 rows"))
    alone = autotune("report", "--headroom", "10%", expect=2).stderr
    assert "--headroom does nothing without --target-rate" in alone


def test_the_headroom_is_added_to_the_target():
    hosts = [sizing(reading(100), target=(1000, h)).best.hosts for h in ("0%", 0.1, "100%")]
    assert hosts == [10, 11, 20]


@pytest.mark.parametrize(
    ("given", "words"),
    [
        (("0",), "--target-rate: 0 is out of range"),
        (("2,000",), "write no comma"),
        (("nan",), "not a number"),
        ((5, "30"), "ambiguous without a percent sign"),
        ((5, "-5%"), "--headroom: -5% is out of range"),
        ((5, None, "$3"), "--host-cost: '\\$3' is not a number"),
        ((5, None, "-1"), "--host-cost: -1 is out of range"),
    ],
)
def test_a_bad_value_is_refused_by_its_flag(given, words):
    with pytest.raises(BadInput, match=words):
        read_target(*given)


def test_without_a_gain_no_saving_is_claimed():
    result = sizing(reading(100), reading(100.5))
    assert result.best == result.baseline and result.best.runs == 4
    assert headline(result).endswith(
        "26 hosts with the baseline, as no better settings were confirmed."
    )


def test_a_baseline_that_breaks_the_limits_gets_no_count():
    result = sizing(replace(reading(10), **BROKEN), reading(400))
    assert (result.baseline, rows_of(result)[0]) == (None, ["Hosts", "-", "7"])
    assert result.warnings[0].endswith("was shown to keep the limits: p99 was 90 ms.")


def test_where_nothing_keeps_the_limits_nothing_is_sized():
    result = sizing(replace(reading(10), **BROKEN))
    assert (result.best, rows_of(result)) == (None, [])
    assert "No settings were shown to keep the limits" in headline(result)


def test_one_run_has_no_interval_and_asks_for_more():
    result = sizing(reading(100))
    assert (result.best.hosts, result.best.low, result.best.high) == (26, None, None)
    assert "only one run" in result.warnings[0] and "--trials 1" in result.next_step.remedy


def test_the_runs_of_two_hosts_are_not_mixed():
    result = sizing(reading(100), reading(400), hosts=["other"] * 4)
    assert result.best.runs == 3 and "like ranker-01" in dict(result.assumes)["A host"]


def test_a_client_that_was_the_limit_is_named():
    result = sizing(reading(100), reading(400, warnings=(f"{CLIENT_IS_FULL}: its process",)))
    (warning,) = result.warnings
    assert warning.startswith("With the best settings, the client was the limit")


def test_speed_that_does_not_last_is_not_counted_on():
    timeline = tuple(Moment(5 + 5 * n, 400 if n < 2 else 300, None) for n in range(13))
    held = replace(reading(400), timeline=timeline, caveat="its queue kept growing")
    result = sizing(reading(100), reading(400), held=held)
    assert result.best.host_rate == pytest.approx(300)
    assert "fell by 25%" in result.warnings[0] and "queue kept growing" in result.warnings[1]


def test_failed_requests_are_paid_for_but_give_no_inference():
    whole, halved = (sizing(reading(100, errors=errors)).best for errors in (0, 999))
    assert halved.cost_per_million == pytest.approx(2 * whole.cost_per_million)


def test_a_language_model_is_also_priced_by_its_tokens():
    llm = LlmFigures(None, None, None, 5000, None, None, 50, None)
    result = sizing(reading(100, llm=llm))
    assert result.best.cost_per_million_tokens == pytest.approx(93.6 / (7.2 * 50))
    assert "one reply, of 50 tokens" in dict(result.assumes)["Target"]


def test_a_mix_is_sized_by_all_its_requests():
    mix = [{"name": "a", "path": "/a", "weight": 3}, {"name": "b", "path": "/b"}]
    assumes = dict(sizing(reading(100), plan=plan_with(load={"mix": mix})).assumes)
    assert "75% a: /a" in assumes["Load"] and "all parts together" in assumes["Target"]


def test_a_bulk_job_is_sized_in_rows():
    result = sizing(reading(100), reading(400), plan=plan_with(objective="bulk", slo={}, rows=999))
    assert (result.unit, result.baseline.hosts, result.best.hosts) == ("inferences/s", 13, 4)
    assert result.best.cost_per_million == pytest.approx(2)


def test_rates_from_the_first_release_are_sized_with_a_warning():
    result = sizing(reading(100), reading(400), plan=replace(plan_with(), holds_rates=False))
    assert result.best.hosts == 7 and "can overstate" in result.warnings[0] and result.next_step


def test_a_server_in_use_is_not_to_be_loaded_to_its_limit():
    plan = replace(plan_with(objective="latency"), attachment=Attachment(77, 1, 1, 0, "x"))
    assert sizing(reading(100), plan=plan).next_step.command.startswith(
        "autotune init --from-pid 77"
    )


def test_studies_of_the_first_release_get_their_next_command():
    shutil.copytree(DATA / "format-1" / "results", "results")
    finished, unfinished = (load_study(name).capacity(100) for name in ("finished", "unfinished"))
    assert (finished["baseline"], finished["best"]) == (None, None)
    assert finished["command"].startswith(
        "autotune verify results/finished/profile.yaml --objective max-rate --slo p99="
    )
    assert unfinished["command"] == "autotune study --name unfinished"
