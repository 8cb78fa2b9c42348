"""The gate's pairs, stopping rule and verdict, with simulated readings."""

from dataclasses import replace

import pytest

from autotune.errors import OutOfTime, RunFailed
from autotune.measurement import CLIENT_IS_FULL
from autotune.study.method import gate
from autotune.study.runs.run import Check, Outcome
from tests.benchmarks.gate import lab_for, rates, served, simulated, verdict_from

DIED = Outcome(state="infeasible", reason="died")


def breaking(check, score=100):
    return replace(served(score), state="infeasible", reason=check.name, checks=(check,))


LATE = breaking(Check("p99", 30, 20))
ERRED = breaking(Check("errors", 0.5, 0), score=50)
TOO_LARGE = breaking(Check("memory", 2, 1))


def sides(baseline=None, candidate=None, **at_steps):
    """Both sides score 100, unless they or a step such as `candidate_2` have another outcome."""

    def outcome_of(run):
        usual = {"baseline": baseline, "candidate": candidate}[run.arm] or served(100)
        return at_steps.get(f"{run.arm}_{run.step.split('/')[1]}", usual)

    return outcome_of


def test_a_drop_of_15_percent_fails_and_an_unchanged_model_does_not():
    assert rates(0.15, gates=20).failed >= 0.95
    unchanged = rates(0, gates=20)
    assert unchanged.failed <= 0.05 and unchanged.passed >= 0.25 and unchanged.pairs <= 12


@pytest.mark.parametrize("sign", [1, -1])
@pytest.mark.parametrize(("drop", "code"), [(0.08, 3), (0.02, 0), (-0.5, 0)])
def test_only_a_drop_beyond_the_allowed_one_fails_whichever_way_scores_run(sign, drop, code):
    verdict = simulated(drop, seed=1, noise=0.002, sign=sign)
    assert (verdict.exit_code, verdict.conclusive, verdict.pairs) == (code, True, 4)
    assert verdict.gain.percent == pytest.approx(-100 * drop, abs=1)


def test_noise_that_hides_the_answer_is_inconclusive():
    verdict = simulated(0.05, seed=1)
    assert (verdict.exit_code, verdict.doubt, verdict.pairs) == (0, gate.TOO_NOISY, 12)


@pytest.mark.parametrize(
    ("outcomes", "pairs"),
    [
        (sides(candidate=DIED), 2),
        (sides(candidate=replace(LATE, score=500)), 2),
        (sides(candidate=TOO_LARGE), 1),
        (sides(baseline=ERRED, candidate=ERRED), 2),
        (sides(candidate_1=DIED), 12),
        (sides(candidate_1=ERRED), 12),
        (sides(candidate_1=LATE, candidate_7=LATE), 8),
    ],
)
def test_a_candidate_that_fails_or_breaks_a_limit_fails_the_gate(outcomes, pairs):
    verdict = verdict_from(lab_for(outcomes))
    assert (verdict.exit_code, verdict.conclusive, verdict.pairs) == (3, True, pairs)


FULL = served(100, warnings=(f"{CLIENT_IS_FULL}: its process used a whole core.",))


@pytest.mark.parametrize(
    ("outcomes", "doubt"),
    [
        (sides(candidate_1=LATE), gate.FAILED_BY_CHANCE),
        (sides(candidate_1=DIED, baseline_5=DIED), gate.FAILED_BY_CHANCE),
        (sides(baseline=ERRED), gate.BASELINE_FAILED),
        (sides(baseline=FULL, candidate=FULL), gate.CLIENT_WAS_FULL),
        (sides(candidate=replace(FULL, score=50)), gate.CLIENT_WAS_FULL),
    ],
)
def test_what_could_hide_a_drop_or_fake_one_is_inconclusive(outcomes, doubt):
    verdict = verdict_from(lab_for(outcomes))
    assert (verdict.exit_code, verdict.doubt) == (0, doubt)


def test_a_limit_that_too_few_requests_cannot_prove_does_not_pass():
    kept = replace(served(100), checks=(Check("p99", 10, 20, total=5, allowed_share=0.01),))
    assert "does not prove the p99 limit" in verdict_from(lab_for(sides(kept, kept))).doubt.cause


@pytest.mark.parametrize(("score", "code"), [(100, 0), (50, 3)])
def test_a_baseline_that_is_only_over_a_limit_is_still_compared_with(score, code):
    verdict = verdict_from(lab_for(sides(LATE, served(score))))
    assert (verdict.exit_code, verdict.conclusive) == (code, True)


def stopping_at(step, error, outcome_of):
    def stopping(run):
        if run.step == step:
            raise error
        return outcome_of(run)

    return stopping


def test_a_candidate_that_hangs_until_the_budget_ends_is_an_error():
    with pytest.raises(RunFailed, match="before the candidate had been measured"):
        verdict_from(lab_for(stopping_at("confirm/0/candidate", OutOfTime, sides())))


@pytest.mark.parametrize(("pairs", "code", "doubt"), [(2, 0, gate.TOO_FEW_PAIRS), (3, 3, None)])
def test_pairs_that_the_budget_cut_short_are_judged_as_they_are(pairs, code, doubt):
    outcomes = stopping_at(f"confirm/{pairs}/baseline", OutOfTime, sides(candidate=served(50)))
    verdict = verdict_from(lab_for(outcomes))
    assert (verdict.exit_code, verdict.doubt, verdict.pairs) == (code, doubt, pairs)


def test_a_resumed_gate_makes_only_the_runs_that_it_lacks():
    first = lab_for(stopping_at("confirm/2/candidate", KeyboardInterrupt, sides()))
    with pytest.raises(KeyboardInterrupt):
        verdict_from(first)
    whole = lab_for(sides())
    assert verdict_from(lab_for(sides(), store=first.store)).gain == verdict_from(whole).gain
    assert [run.step for run in first.runs if run.ok] == [run.step for run in whole.runs]
