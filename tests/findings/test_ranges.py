"""A best value at the top of the user's own range is pointed out."""

import pytest

from autotune.knobs import AnyValue, Choice, IntRange, Knob
from autotune.study.findings.ranges import range_ends
from autotune.study.space.space import Space


def found(best, baseline=2, accepts=AnyValue(), search=IntRange(1, 4)):  # noqa: B008
    space = Space((Knob("workers", "server", accepts, search, baseline),), {"workers": baseline})
    return range_ends(space, {"workers": best})


def test_the_top_of_a_range_is_named_with_the_way_to_widen_it():
    (finding,) = found(4)
    assert finding.code == "range_end"
    assert "workers (1-4)" in finding.text and "--from" in finding.text


@pytest.mark.parametrize(
    "case",
    [
        {"best": 3},
        {"best": 1},
        {"best": 4, "baseline": 4},
        {"best": 4, "accepts": IntRange(1, 64)},
        {"best": 4, "search": Choice((2, 4))},
    ],
)
def test_other_values_and_other_knobs_are_no_finding(case):
    assert found(**case) == []
