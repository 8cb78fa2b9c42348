"""Batches that cannot merge turn the search to other knobs, and a wrong finding costs no gain."""

import io
from dataclasses import replace
from pathlib import Path

import optuna
import pytest
from rich.console import Console

from autotune.report.page.render import page_of
from autotune.report.progress import Progress
from autotune.report.verdict import show_verdict
from autotune.report.verdict_json import verdict_json
from autotune.study.method.model.sampler import Sampler
from autotune.study.method.search import search
from autotune.study.method.steering import ONLY_BATCHING_LEFT
from autotune.study.storage.store import Store
from tests.findings.support import Triton, by_workers, triton_plan

BATCHING = {"dynamic_batching", "preferred_batch_size", "delay"}


def new_store():
    return Store(optuna.create_study())


def searched(triton, store=None, on_change=lambda lab, run: None):
    """Gives the settings of each trial, and why there were no more."""
    lab = replace(triton.lab(store or new_store()), on_change=on_change)
    lab.run("baseline", "baseline", lab.space.baseline)
    why = search(lab, Sampler(lab.space, lab.sign, lab.seed, lambda: lab.runs))
    return [run.settings for run in lab.runs if run.finished], why


def batchings(trials):
    return {tuple(settings.get(name) for name in sorted(BATCHING)) for settings in trials}


def said_by(triton):
    console = Console(file=io.StringIO())
    trials, _ = searched(triton, on_change=Progress(console, is_live=False).changed)
    return trials, console.file.getvalue()


def test_trials_leave_batching_alone_once_two_of_them_could_not_merge():
    trials, said = said_by(Triton(triton_plan()))
    assert said.count("Requests of mixed lengths could not be merged") == 1
    assert len(trials) == 12 and len(batchings(trials[3:])) <= 3
    assert max(map(by_workers, trials)) == 400


def test_a_search_in_which_requests_merge_is_the_samplers_own():
    plan = triton_plan(trials=7)
    unmarked = tuple(replace(knob, only_merges=False) for knob in plan.space.knobs)
    plain = replace(plan, space=replace(plan.space, knobs=unmarked))
    assert searched(Triton(plan, merges=lambda settings: 6)) == searched(Triton(plain))


def test_a_resumed_search_makes_the_same_trials():
    whole, _ = searched(Triton(triton_plan(trials=7)))
    store = new_store()

    class Stopped(Triton):
        def measure(self, run, rival):
            if run.step == "search/5":
                raise KeyboardInterrupt
            return super().measure(run, rival)

    with pytest.raises(KeyboardInterrupt):
        searched(Stopped(triton_plan(trials=7)), store)
    resumed, _ = searched(Triton(triton_plan(trials=7)), Store(store.study))
    assert resumed[:6] == whole[:6] and len(resumed) == 7  # later ones meet other noise


@pytest.mark.parametrize("others", [1, 8])
def test_a_wrong_finding_is_taken_back_and_its_gain_is_found(others):
    """Only the longest delay merges anything, which the first trials cannot know."""

    def merges(settings):
        return min(6, settings["preferred_batch_size"]) if settings.get("delay") == 10_000 else 1

    plan = triton_plan(trials=7, instances=others, threads=others)
    trials, said = said_by(Triton(plan, lambda settings: 100 * merges(settings), merges))
    assert "could not be merged" in said and "batching is searched again" in said
    assert max(map(merges, trials)) == 6 and len(trials) == 7


def test_a_gain_that_needs_no_merging_is_kept_and_does_not_end_the_search():
    def truth(settings):
        return 300 if settings.get("delay") == 10_000 else 100

    trials, why = searched(Triton(triton_plan(trials=7, instances=2, threads=1), truth))
    assert max(map(truth, trials)) == 300 and why == "its trials were done"


def test_a_trial_that_failed_keeps_the_search_from_ending_early():
    plan = triton_plan(trials=7, instances=2, threads=1)
    _, why = searched(Triton(plan, lambda settings: None if settings["workers"] == 2 else 100))
    assert why == "its trials were done"


def test_held_trials_keep_the_users_constraints():
    plan = triton_plan(trials=8)
    space = replace(plan.space, constraints=("workers * preferred_batch_size <= 32",))
    trials, _ = searched(Triton(replace(plan, space=space)))
    assert all(each["workers"] * each.get("preferred_batch_size", 1) <= 32 for each in trials)


@pytest.mark.studies
def test_the_verdict_the_json_and_the_page_say_why_the_search_ended_early():
    study = Triton(triton_plan(instances=2, threads=1)).in_memory(Path("why"), sweeps=False)
    assert study.store.recall("search ended", str) == ONLY_BATCHING_LEFT
    document = verdict_json(study)
    assert document["changes"] == {"workers": 2}
    assert [(each["side"], each["code"]) for each in document["findings"]] == [
        ("baseline", "queueing"),
        ("best", "queueing"),
        ("search", "mixed_lengths"),
        ("search", "search_steered"),
        ("search", "range_end"),
    ]
    console = Console(file=io.StringIO())
    show_verdict(console, study)
    for text in (str(document["findings"]), console.file.getvalue(), page_of(study, [])):
        assert "held 1.02 of 32 rows" in text and "Pad them" in text and "ended early" in text
