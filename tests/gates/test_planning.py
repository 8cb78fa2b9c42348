"""What a gate settles, warns of and refuses before it starts a server."""

import sys
from pathlib import Path

import pytest

from autotune.errors import BadInput
from autotune.servers.file_marks import mark_files
from tests.gates.support import differences, planned, printed, toy_profile, write_profile
from tests.runtimes.support import onnx_file, opened
from tests.servers.triton_models import ONNX, model

pytestmark = pytest.mark.studies


def onnx_profile(name, path, *, measured=False, settings=None, **keys):
    if measured:
        keys["evidence"] = {"files": mark_files(opened("onnxruntime", path).model_files()).marks}
    server = {"kind": "onnxruntime", "model": str(path)}
    return write_profile(name, settings or {"replicas": 1}, server=server, **keys)


def refusal(*words):
    with pytest.raises(BadInput) as refused:
        planned(*words)
    return f"{refused.value.message} {refused.value.remedy}"


@pytest.mark.parametrize(
    "words",
    [
        ("new.yaml", "--against", "old.yaml"),
        ("new.yaml", "--against-model", "old.onnx"),
        ("old.yaml", "--model", "new.onnx", "--against", "old.yaml"),
        ("old.yaml", "--model", "new.onnx", "--against-model", "old.onnx"),
    ],
)
def test_each_way_to_name_two_models_gives_the_same_gate(words):
    old, new = onnx_file("old.onnx"), onnx_file("new.onnx", op="Neg")
    onnx_profile("old.yaml", old, measured=True), onnx_profile("new.yaml", new, measured=True)
    plan = planned(*words)
    assert differences(plan)["server.model"] == (str(old), str(new))
    assert (plan["gate"]["answers_compared"], plan["warnings"]) == (False, [])


@pytest.fixture
def triton_profile():
    for version, op in ((1, "Neg"), (2, "Relu")):
        folder = model(Path("models/m").absolute(), ONNX, version=version, op=op)
    for build in ("old", "new"):
        Path(build).write_text(f"#!/bin/sh\n# {build}\n")
        Path(build).chmod(0o755)
    server = {"kind": "triton", "model": str(folder), "binary": "./new", "model_version": 2}
    return write_profile("p.yaml", {"replicas": 1}, server=server, load={"shape": {"x": [4]}})


def test_two_versions_may_answer_differently_but_two_builds_may_not(triton_profile):
    versions = planned(triton_profile, "--against-version", 1)
    assert differences(versions)["server.model_version"] == ("1", "2")
    assert not versions["gate"]["answers_compared"]
    builds = planned(triton_profile, "--against-binary", "./old")
    assert differences(builds) == {
        "server.binary": tuple(str(Path.cwd() / b) for b in ("old", "new"))
    }
    assert builds["gate"]["answers_compared"]


def test_a_flag_that_leaves_both_sides_the_same_is_refused(triton_profile):
    assert "with --model-version" in refusal(triton_profile, "--against-version", 2)
    assert "--against-version: " in refusal(triton_profile, "--against-version", "x")
    said = refusal(triton_profile, "--against-binary", "./absent")
    assert said.startswith("The baseline, p.yaml: ") and "--server-binary" not in said


def test_a_model_that_was_overwritten_is_refused_until_a_copy_is_named():
    path, copy = onnx_file(), onnx_file("copy.onnx")
    onnx_profile("old.yaml", path, measured=True)
    onnx_profile("new.yaml", onnx_file(op="Neg"), measured=True, settings={"replicas": 2})
    for new in ("new.yaml", "old.yaml"):
        assert "both sides would load the same files" in refusal(new, "--against", "old.yaml")
    assert not planned("new.yaml", "--against", "old.yaml", "--against-model", copy)["warnings"]


def test_sides_that_are_the_same_are_said_to_be():
    profile = onnx_profile("p.yaml", onnx_file())
    assert "No difference between" in planned(profile, "--against", profile)["warnings"][0]
    Path("current.onnx").symlink_to("m.onnx")
    assert "same contents" in planned(profile, "--against-model", "current.onnx")["warnings"][0]


def test_models_with_different_inputs_are_refused_unless_one_shape_fits_both():
    profile = onnx_profile("p.yaml", onnx_file(shape=("rows", 8)))
    said = refusal(profile, "--against-model", onnx_file("old.onnx", shape=("rows", 4)))
    assert "x is FP32 [-1, 4] in the baseline and FP32 [-1, 8] in the candidate" in said
    free = onnx_file("free.onnx", shape=("rows", "length"))
    assert planned(profile, "--against-model", free, "--shape", "x:8")["gate"]


def test_both_sides_get_the_candidates_conditions_and_the_difference_is_named():
    load = {"request_rate": 5, "input_data": "bodies.jsonl"}
    old = toy_profile("old.yaml", load=load, objective="p99", memory_limit="1GiB")
    plan = planned(toy_profile("new.yaml"), "--against", old)
    assert (plan["objective"]["name"], plan["load"]["concurrency"]) == ("throughput", 4)
    assert any("differ in load, objective, memory_limit" in each for each in plan["warnings"])
    plan = planned(toy_profile("bare.yaml", load={}), "--against", old)
    assert (plan["objective"]["name"], plan["load"]["request_rate"]) == ("p99", 5)


def test_a_server_and_a_runtime_have_no_load_in_common():
    runtime = onnx_profile("old.yaml", onnx_file())
    assert "no one load fits both" in refusal(toy_profile("new.yaml"), "--against", runtime)


def test_a_kernel_knob_of_the_applied_baseline_is_not_lent_to_the_candidate():
    path = onnx_file()
    old = onnx_profile("old.yaml", path, settings={"transparent_hugepage_mode": "never"})
    printed("apply", old)
    plan = planned(onnx_profile("new.yaml", path), "--against", old)
    assert differences(plan) == {"transparent_hugepage_mode": ("never", "always")}


def test_what_both_profiles_would_run_is_shown_before_either_is_refused(capsys):
    new, old = toy_profile("new.yaml", "--say", "ours"), toy_profile("old.yaml", "--say", "theirs")
    with pytest.raises(BadInput, match="not trusted"):
        printed("verify", new, "--against", old, "--json")
    shown = capsys.readouterr().err
    assert shown.index("new.yaml") < shown.index("ours") < shown.index("old.yaml")
    assert "theirs" in shown and sys.executable in shown
    with pytest.raises(BadInput, match="not trusted"):
        printed("verify", onnx_profile("safe.yaml", onnx_file()), "--against", old)


@pytest.mark.parametrize(
    ("flags", "said"),
    [
        (["--strict"], "--strict does nothing without --against"),
        (["--against", ""], "--against is empty"),
        (["--against", "."], "--against-model"),
        (["--against", "p.yaml", "--max-drop", "5"], "--max-drop: 5 is not a share"),
        (["--against", "p.yaml", "--markdown", "absent/s.md"], "Cannot write absent/s.md"),
    ],
)
def test_a_bad_flag_gets_one_message(flags, said):
    assert said in refusal(toy_profile("p.yaml"), *flags)
