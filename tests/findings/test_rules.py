"""Each finding appears for the measurement in which it is true, and for no other."""

import re
from collections import Counter
from dataclasses import replace
from types import SimpleNamespace

import pytest

from autotune.measurement import CLIENT_HELD_BACK, CLIENT_IS_FULL, OVERLOADED, Measurement
from autotune.study.findings.of_runs import findings_in, findings_of, why_trials_did_not_batch
from autotune.study.modes.server_totals import queue_of, with_totals, work_between
from autotune.study.runs.run import Run
from tests.findings.support import MIXED, UNMERGED, measured, with_queue
from tests.support import REPO

FULL_CLIENT = {"warnings": (f"{CLIENT_IS_FULL}: its process used a whole core.",)}
HELD = {"warnings": (f"{CLIENT_HELD_BACK}: it keeps at most 900 in flight. Raise the limit.",)}
LIGHT = {"waiting_requests": 0.1, "queue_ms": 0.1, "compute_ms": 1}
MATRIX = {
    "nothing wrong": (measured(), ""),
    "full CPUs": (measured(7.8, nonstop_threads=8), "cores_busy"),
    "one full CPU": (measured(0.99, cpus=1, nonstop_threads=1), "cores_busy"),
    "a full quota": (measured(1.9, cpu_quota=2), "cores_busy"),
    "too many threads": (measured(7.9, waiting_threads=24), "cores_busy waiting_to_run"),
    "asleep": (measured(0.4), "cores_idle"),
    "three threads of eight": (measured(3, nonstop_threads=3), "cores_idle"),
    "a lone thread": (measured(1.1, nonstop_threads=1), "one_busy_thread"),
    "a dispatcher": (measured(5, nonstop_threads=1), "one_busy_thread"),
    "a quota": (measured(2, cpu_quota=2, throttled=0.4, waiting_threads=30), "throttled"),
    "a small quota on many CPUs": (measured(1, cpus=96, cpu_quota=1, throttled=0.01), "throttled"),
    "a neighbour": (measured(4, others=0.5, waiting_threads=14), "cpus_taken"),
    "a neighbour that is not in the way": (measured(2, others=0.5), "cores_idle"),
    "a neighbour of one asleep": (measured(0.02, others=1, waiting_threads=0.1), "cores_idle"),
    "the client on its CPUs": (measured(5, client_share=0.3, waiting_threads=4), "cpus_taken"),
    "a hypervisor": (measured(5, steal=0.3), "cpus_taken"),
    "faults": (measured(page_faults_per_s=2e6, kernel_share=0.6), "page_faults"),
    "cheap faults": (measured(page_faults_per_s=2e6), ""),
    "system calls": (measured(kernel_share=0.6), ""),
    "swapping": (measured(1, disk_faults_per_s=900), "disk_faults"),
    "a full GPU, and a thread that spins": (measured(1, gpu=0.97, nonstop_threads=1), "gpu_busy"),
    "an idle GPU": (measured(0.3, gpu=0.1), "gpu_idle"),
    "a GPU that one thread feeds": (
        measured(1, gpu=0.2, nonstop_threads=1),
        "one_busy_thread gpu_idle",
    ),
    "a GPU at work": (measured(0.3, gpu=0.7), ""),
    "a full client": (measured(1, gpu=0.1, keys=FULL_CLIENT), "client"),
    "a client without connections": (measured(1, keys=HELD), "client"),
    "good batches": (with_queue(), ""),
    "good batches of ragged requests": (with_queue(shapes=49, alike_in_a_row=1), ""),
    "full batches": (with_queue(batch_limit=16), "batches_full"),
    "requests too large to merge": (
        with_queue(MIXED, rows_per_batch=40, requests_per_batch=1),
        "batches_full queueing",
    ),
    "mixed lengths": (with_queue(MIXED), "mixed_lengths queueing"),
    "one odd length in 500": (
        with_queue(MIXED, shapes=2, alike_in_a_row=250),
        "not_merged queueing",
    ),
    "unmerged, of one length": (with_queue(UNMERGED), "not_merged queueing"),
    "mixed lengths, batching off": (with_queue(MIXED, batch_limit=0), "queueing"),
    "mixed lengths, unknown batcher": (with_queue(MIXED, batch_limit=None), "queueing"),
    "mixed lengths, a light load": (with_queue(MIXED, **LIGHT), "too_light_to_batch"),
    "a light load, batching off": (with_queue(MIXED, **LIGHT, batch_limit=0), ""),
    "a slow model": (with_queue(queue_ms=1, compute_ms=30, waiting_requests=1), "computing"),
    "a stall in the warm-up": (with_queue(MIXED, queue_ms=200, waiting_requests=200), ""),
    "too few requests": (replace(with_queue(MIXED), requests=5), ""),
    "no answers": (replace(measured(7.8), requests=0), ""),
    "an earlier release's": (Measurement(2, 2000, 1000, 1000, None), ""),
}


def codes(findings):
    return [finding.code for finding in findings]


def runs(*measurements, **keys):
    usual = {"state": "ok", "number": 0, "role": "confirm", "step": "", "host": "", "settings": {}}
    return [Run(**usual, **keys, metrics=each) for each in measurements]


@pytest.mark.parametrize("case", MATRIX)
def test_each_finding_appears_where_it_is_true_and_nowhere_else(case):
    metrics, expected = MATRIX[case]
    found = findings_in(metrics)
    assert codes(found) == expected.split()
    assert all(re.search(r"\d", each.evidence) and each.advice for each in found)
    assert findings_of(runs(metrics, metrics, metrics)) == found


def test_the_guide_lists_every_code():
    listed = re.findall(r"^\| `(\w+)`", (REPO / "docs/guides/findings.md").read_text(), re.M)
    planted = {code for _, expected in MATRIX.values() for code in expected.split()}
    assert set(listed) == planted | {"latency_limit", "search_steered"}


@pytest.mark.parametrize("odd", [measured(disk_faults_per_s=9000), measured(keys=FULL_CLIENT)])
def test_what_befell_one_run_of_three_is_no_finding(odd):
    assert findings_of(runs(odd, measured(), measured())) == []
    assert findings_of(runs(measured(), odd, odd)) != []


def test_idle_cores_are_no_fault_at_a_rate_that_is_served():
    at_rate = {"request_rate": 1000, "concurrency": None}
    (kept_up,) = findings_in(measured(1, keys=at_rate))
    (behind,) = findings_in(measured(1, keys=at_rate | {"warnings": (f"{OVERLOADED}: so.",)}))
    assert "It kept up" in kept_up.advice and "more workers" in behind.advice


@pytest.mark.parametrize(("rate", "more"), [(700, []), (200, ["latency_limit"])])
def test_a_rate_that_was_chosen_is_explained_by_the_full_load(rate, more):
    chosen = measured(1, keys={"request_rate": rate, "requests_per_s": rate})
    assert codes(findings_of(runs(chosen, at_full_load=measured(7.9)))) == [*more, "cores_busy"]


def test_the_trials_explain_batching_only_if_none_of_them_merged():
    mixed, light = with_queue(MIXED), with_queue(MIXED, **LIGHT)
    assert codes(why_trials_did_not_batch(runs(light, mixed))) == ["mixed_lengths"]
    assert codes(why_trials_did_not_batch(runs(light, light))) == ["too_light_to_batch"]
    assert why_trials_did_not_batch(runs(light, mixed, with_queue())) == []


def test_a_mix_is_explained_by_its_slowest_model_and_each_part_gets_its_own_batch():
    def part(name, shapes):
        protocol = SimpleNamespace(target=SimpleNamespace(model_name=name))
        return SimpleNamespace(name=name, traffic=SimpleNamespace(protocol=protocol, shapes=shapes))

    parts = [part("quick", (0,)), part("slow", (0, 0, 1, 1))]
    mix = SimpleNamespace(parts=parts, each_part=[each.traffic for each in parts])
    after = {
        "quick/1": Counter(success=80, rows=80, batches=10, queue_ns=10**6),
        "slow/2": Counter(success=30, rows=60, batches=20, queue_ns=10**9, compute_infer_ns=10**8),
    }
    work = work_between({"slow/2": Counter(success=10, rows=20, batches=10)}, after)
    queue = queue_of(work, mix, {"quick": 8, "slow": 16}, sent=100, requests_per_s=50)
    assert list(vars(queue).values()) == ["slow", 50, 5, 0.5, 2, 4, 16, 2, 2]
    whole = measured(keys={"parts": {"quick": measured(), "slow": measured()}})
    assert [each.rows_per_batch for each in with_totals(whole, mix, work).parts.values()] == [8, 4]
