import pytest
from hypothesis import given
from hypothesis import strategies as st

from autotune import units
from autotune.files.study_file import Conditions
from autotune.knobs import AnyValue, spell

PARSERS = [getattr(units, name) for name in dir(units) if name.startswith("parse_")]


@pytest.mark.parametrize(
    ("parse", "text", "value"),
    [
        (units.parse_int, "1.3e6", 1_300_000),
        (units.parse_int, "1_000", 1000),
        (units.parse_duration, "20 MS", 0.02),
        (units.parse_duration, "1.5h", 5400),
        (units.parse_duration, "0s", 0),
        (units.parse_duration, "1h05m", 3900),
        (units.parse_duration, "2 days 1.5 s", 172_801.5),
        (units.parse_size, "8GiB", 8 * 2**30),
        (units.parse_size, "8GB", 8 * 10**9),
        (units.parse_share, "0.5%", 0.005),
        (units.parse_cpus, "0-2, 8", {0, 1, 2, 8}),
    ],
)
def test_what_people_write(parse, text, value):
    assert parse(text) == value


@pytest.mark.parametrize("text", ["010", "1,5", "1.5", "nan", "1e999", "0x10", ""])
def test_what_is_not_plainly_a_whole_number_is_refused(text):
    with pytest.raises(ValueError):
        units.parse_int(text)


@pytest.mark.parametrize("text", ["30s1m", "1m1m", "5 5s", "s", "1m-5s", "20 milli", "1e308h"])
def test_what_is_not_plainly_a_time_is_refused(text):
    with pytest.raises(ValueError):
        units.parse_duration(text)


@given(st.floats(0.001, 10**6))
def test_a_time_that_we_print_can_be_typed_back(seconds):
    assert units.parse_duration(units.format_duration(seconds)) == pytest.approx(seconds, rel=0.06)


@given(st.sampled_from(PARSERS), st.text("0123456789.,_-+e%msGiB ", max_size=10))
def test_a_parser_gives_a_value_or_a_cause(parse, text):
    try:
        value = parse(text)
    except ValueError as error:
        assert str(error)
    else:
        assert value == value  # never NaN


@given(st.frozensets(st.integers(0, 200)))
def test_cpu_lists_survive_formatting(cpus):
    assert units.parse_cpus(units.format_cpus(cpus)) == cpus


@given(st.integers(1, 10**10), st.integers(1, 2**45))
def test_limits_survive_being_stored(microseconds, size):
    limits = Conditions.model_validate(
        {"slo": {"p99": f"{microseconds}us"}, "memory_limit": f"{size}B"}
    )
    assert Conditions.model_validate(limits.plain()) == limits


@given(st.one_of(st.text(max_size=8), st.text("0123456789.e-+_", max_size=6)))
def test_a_users_own_value_reaches_the_server_as_it_was_typed(text):
    assert spell(AnyValue().parse(text)) == text
