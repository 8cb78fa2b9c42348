"""Optional flags, stepped ranges and constraints, all written in the study file."""

import json
from dataclasses import replace
from itertools import product
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from autotune.errors import BadInput
from autotune.files.server_section import ServerSpec
from autotune.knobs import AnyValue, Choice, Knob
from autotune.servers.catalog import open_server
from autotune.servers.server import Demand, Share
from autotune.study.space.rules import rule_of
from autotune.study.space.space import Space
from tests.files.test_study_plans import CLEAN, plan
from tests.support import autotune, autotune_json, toy_study

COUNTS = Choice((1, 2, 4, 8, 16))
KNOBS = tuple(Knob(name, "server", AnyValue(), COUNTS, 8) for name in ("a.b", "c-d", "e"))
SPACE = Space(KNOBS, {"a.b": 8, "c-d": 8, "e": 8}, cpus={"pool": 8})


def started(settings, *words, env=None):
    spec = ServerSpec(kind="command", command=("true", "{port}", *words), protocol="http", env=env)
    [process] = (
        open_server(spec).launch(settings, Share(1, Demand(1, 1, 1), for_trial=True)).processes
    )
    return process.argv[2:], process.env


@pytest.mark.parametrize("off", [False, "off", "None", "no", ""])
def test_an_optional_word_is_left_out_while_its_knob_is_off(off):
    words = ("{x?--on}", "--x={x?}", "{x?--x}", "{x?}", "{x}")
    argv, env = started({"x": off}, *words, env={"X": "{x?}"})
    assert (argv, env) == ((str(off).replace("False", "false"),), {})
    assert started({"x": 0}, *words, env={"X": "{x?}"}) == (
        ("--on", "--x=0", "--x", "0", "0"),
        {"X": "0"},
    )


def test_an_optional_flag_may_hold_any_text_and_braces_stay_literal():
    assert started({"x": True}, "{x?--bind=[::1]:0!}", '{{"x": {x}}}')[0] == (
        "--bind=[::1]:0!",
        '{"x": true}',
    )


@pytest.mark.parametrize(
    "word", ["{port?}", "{x?--listen=}{port}", "{x?{x}}", "{x:3}", "}", "{x?--n 4}"]
)
def test_a_placeholder_that_cannot_work_is_refused(word):
    with pytest.raises(BadInput, match=r"always needed|brace|as one word"):
        started({"x": 1}, word)


@pytest.mark.parametrize(
    ("entry", "values"),
    [
        ("{low: 0.1, high: 0.4, step: 0.1}", [0.1, 0.2, 0.3, 0.4]),
        ("{low: 0, high: 1, step: 0.25}", [0, 0.25, 0.5, 0.75, 1]),
        ("{low: 8, high: 30, step: 8}", [8, 16, 24]),
    ],
)
def test_a_range_may_have_a_step(entry, values):
    shown = plan(CLEAN.replace("{low: 1, high: 16, log: true}", entry))
    assert shown["space"]["workers"] == values


@given(st.fixed_dictionaries({knob.name: st.sampled_from(COUNTS.values) for knob in KNOBS}))
def test_any_settings_are_mended_into_some_that_keep_every_constraint(settings):
    space = replace(SPACE, constraints=("a.b * c-d <= cpus", "e >= 4 * a.b and e \u2264 8"))
    normal = space.normal(settings)
    one, two, three = normal.values()
    assert one * two <= 8 or one == two == 8
    assert 4 * one <= three <= 8 or one == three == 8
    assert space.normal(normal) == normal


def test_settings_that_keep_the_constraints_and_the_baseline_are_left_alone():
    space = replace(SPACE, constraints=("a.b * c-d <= 16",))
    for one, two in product(COUNTS.values, repeat=2):
        settings = {"a.b": one, "c-d": two, "e": 1}
        assert (space.normal(settings) == settings) == (one * two <= 16 or one == two == 8)


@pytest.mark.parametrize(
    ("text", "values", "holds"),
    [
        ("limit >= workers", {"limit": "off", "workers": 4}, True),
        ("limit >= workers", {"limit": 2, "workers": 4}, False),
        ("size % 8 == 0", {}, True),
        ("mode != 'fast' or workers > 1", {"mode": "fast", "workers": 1}, False),
        ("not preload or workers > 1", {"preload": False, "workers": 1}, True),
        ("preload == TRUE", {"preload": True}, True),
        ("1 / delay < 2", {"delay": 0}, False),
    ],
)
def test_what_a_constraint_means(text, values, holds):
    assert rule_of(text).holds(values) == holds


@pytest.mark.parametrize(
    ("constraint", "words"),
    [
        ("workers = 4", "line 16: constraints"),
        ("workers * 2", "compares nothing"),
        ("workers ** 99 < 5", "cannot read"),
        ("print(workers) < 5", "cannot read"),
        ("(workers).real < 5", "cannot read"),
        ("'a' * workers == mode", "takes a quoted word for a number"),
        ("wrokers < 5", "Did you mean workers?"),
        ("mode == 'slow'", "none of its knobs has the value 'slow'"),
        ("mode > 3", "mode is not a number"),
        ("workers > 16", "no values of the space keep it"),
        ("transparent_hugepage_mode == 'never'", "cannot be tied to other knobs"),
    ],
)
def test_a_constraint_that_means_nothing_is_refused_with_the_cause(constraint, words):
    with pytest.raises(BadInput) as raised:
        plan(f"{CLEAN}constraints: [{json.dumps(constraint)}]\n")
    assert words in f"{raised.value.message} {raised.value.remedy}"


@pytest.mark.studies
@pytest.mark.usefixtures("known_scores")
def test_a_study_starts_only_what_the_constraints_allow_and_ships_the_same_flags(tmp_path):
    study = toy_study(
        tmp_path,
        "{colour?--colour}",
        "{colour?}",
        space={"workers": [1, 4], "colour": ["off", "red"]},
        baseline={"workers": 1, "colour": "red"},
        constraints="workers < 4 or colour == 'off'",
    )

    result = autotune_json("study", "--config", study, "--name", "tied")

    assert result["changes"] == {"workers": 4, "colour": "off"}
    runs = autotune_json("trials", "--all")["trials"]
    assert {run["state"] for run in runs} == {"ok"}
    assert {"workers": 4, "colour": "red"} not in [
        {name: run["settings"][name] for name in ("workers", "colour")} for run in runs
    ]
    autotune("export", "results/tied/profile.yaml", "--format", "server", "-o", "out")
    script = " ".join(Path("out/start.sh").read_text().replace("\\\n", "").split())
    assert "--workers 4" in script
    assert "--colour" not in script
