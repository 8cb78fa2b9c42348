"""Answers are compared row by row where runs cut the same rows into unlike requests."""

import json

import numpy as np
import pytest
from tritonclient.grpc import service_pb2

from autotune.files.load_section import LoadSpec
from autotune.load.preparing import prepare
from autotune.load.tensors import Signature, TensorSpec
from autotune.load.traffic import Target
from autotune.study.modes.replies import answers_in
from autotune.study.objectives.bulk.largest_batch import longest_only
from autotune.study.runs.answers import Answers

SIGNATURE = Signature((TensorSpec("x", "FP32", (-1, -1)),), (TensorSpec("y", "FP32", (-1,)),), True)


@pytest.fixture(params=["generated", "file"])
def traffic_of(request, tmp_path):
    rows = [{"x": {"content": [n + 0.5] * (2 + n % 3), "shape": [2 + n % 3]}} for n in range(40)]
    (tmp_path / "rows.json").write_text(json.dumps({"data": rows}))
    source = {"input_data": "rows.json"} if request.param == "file" else {"shape": {"x": [4]}}
    target = Target("kserve-grpc", "m")
    return lambda size: prepare(target, LoadSpec(batch_size=size, **source), SIGNATURE, 1, True)


def sent(payload):
    request = service_pb2.ModelInferRequest.FromString(payload.body)
    return np.frombuffer(request.raw_input_contents[0], "f4").reshape(request.inputs[0].shape)


def served(traffic, model):
    replies = {}
    for index, payload in enumerate(traffic.payloads):
        y = model(sent(payload)).astype("f4")
        reply = service_pb2.ModelInferResponse(raw_output_contents=[y.tobytes()])
        reply.outputs.add(name="y", datatype="FP32", shape=y.shape)
        replies[index] = [reply.SerializeToString()]
    return answers_in(traffic, replies)


def total(x):
    return x.sum(axis=1)


def wrong_past_2000_rows(x):
    return total(x) * (np.arange(len(x)) < 2000)


def test_any_size_gets_the_same_answers_and_a_wrong_far_end_is_caught(traffic_of, tmp_path):
    answers = Answers(tmp_path / "answers.npz", 1e-3)
    for size in (7, 1, 64, 5000):
        traffic = traffic_of(size)
        assert set(traffic.rows) == {size}
        assert answers.check({"size": size}, served(traffic, total)) is None
    assert "output y is 0" in answers.check({}, served(traffic_of(5000), wrong_past_2000_rows))


def test_answers_that_a_knob_may_change_are_counted(traffic_of, tmp_path):
    answers = Answers(tmp_path / "answers.npz", 1e-3)
    first = served(traffic_of(8), total)
    answers.check({"beam": 1, "size": 8}, first)
    assert not answers.differ_by_design({"beam": 1, "size": 2}, ["beam"])
    assert answers.differ_by_design({"beam": 4, "size": 8}, ["beam"])
    for row in list(first)[:3]:
        first[row] = [{"y": np.array(-1.0)}]
    assert answers.count_changed(first) == (3, len(first))


def test_the_memory_probe_has_the_longest_input(traffic_of):
    (payload,) = longest_only(traffic_of(100)).payloads
    assert sent(payload).shape == (100, 4)
