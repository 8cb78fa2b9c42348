"""What a runtime can do to the binding of a trial's workers."""

import os

import pytest

from tests.pitfalls.support import fake_onnxruntime, seen_by_workers, study_of

pytestmark = pytest.mark.skipif(not {0, 1} <= os.sched_getaffinity(0), reason="needs CPUs 0 and 1")


def test_each_worker_is_a_new_program_and_is_bound_when_it_imports_the_runtime():
    assert study_of(fake_onnxruntime(), server_cpus="0-1").trial(replicas=2).state == "ok"
    seen = sorted((each["cpus"], each["forked_without_exec"]) for each in seen_by_workers())
    assert seen == [([0], False), ([1], False)]


def test_a_trial_with_a_thread_outside_its_binding_is_infeasible():
    outcome = study_of(fake_onnxruntime(PIN_A_THREAD_TO="1"), server_cpus="0").trial()
    assert outcome.state == "infeasible"
    assert outcome.reason.startswith("1 thread of a process bound to CPUs 0 may run on 1")
