"""Real Triton takes each logged request, and its model sees what was logged."""

import json

import pytest

from autotune.errors import BadInput
from autotune.files.load_section import LoadSpec
from autotune.load.drive.probe import probe
from autotune.load.preparing import fetch_signature, prepare
from autotune.load.traffic import Target
from tests import triton_wheel
from tests.load import triton as fixtures
from tests.load.logs import bodies_file
from tests.load.support import load

pytestmark = [
    pytest.mark.engines,
    pytest.mark.parametrize("protocol", ["kserve-http", "kserve-grpc"]),
]

# An output Y... echoes the input X..., and `seen` holds the request's other fields.
CODE = """\
import json
import numpy as np
import triton_python_backend_utils as backend

class TritonPythonModel:
    def execute(self, requests):
        return [backend.InferenceResponse(list(self.outputs(each))) for each in requests]

    def outputs(self, request):
        given = {each.name(): each for each in request.inputs()}
        seen = {
            "id": request.request_id(),
            "sequence": [request.correlation_id(), request.flags()],
            "timeout": request.timeout(),
            "parameters": json.loads(request.parameters()),
            "shapes": {name: list(each.shape()) for name, each in given.items()},
        }
        for name in request.requested_output_names():
            if name == "seen":
                yield backend.Tensor(name, np.array([[json.dumps(seen, default=int)]], object))
            else:
                yield backend.Tensor(name, given[name.replace("Y", "X")].as_numpy())
"""
SEEN = 'output { name: "seen" data_type: TYPE_STRING dims: 1 }\n'


def echo(kind, dims, more=""):
    tensor = f"data_type: TYPE_{kind} dims: {dims}"
    return f'input {{ name: "X" {tensor} {more} }} output {{ name: "Y" {tensor} }}\n'


MODELS = {
    "rows": "max_batch_size: 8 dynamic_batching {}\n"
    + echo("FP32", [-1], "allow_ragged_batch: true")
    + 'input { name: "hint" data_type: TYPE_BF16 dims: 2 optional: true }\n'
    + SEEN,
    "halves": "max_batch_size: 8\n" + echo("FP16", [2]),
    "text": "max_batch_size: 8\n" + echo("STRING", [1]),
    "steps": "max_batch_size: 1 sequence_batching {}\n" + echo("FP32", [-1]) + SEEN,
}


@pytest.fixture(scope="module")
def triton(tmp_path_factory):
    triton_wheel.need()
    with fixtures.serving(tmp_path_factory.mktemp("triton"), MODELS, (), MODELS, CODE) as server:
        yield server.addresses


def tensor(data, shape=None, kind="FP32", name="X"):
    return {"name": name, "shape": shape or [1, len(data)], "datatype": kind, "data": data}


def replies(triton, protocol, model, *bodies, **spec):
    """Sends the bodies in their order, and gives the outputs of a reply to each."""
    target, address = Target(protocol, model), triton[protocol]
    asked = LoadSpec(input_data=bodies_file(*bodies) if bodies else None, **spec)
    traffic = prepare(target, asked, fetch_signature(target, address, 10), 0)
    probe(traffic, address, 30)
    result = load(address, traffic, concurrency=1, duration="0.5s")
    assert result.measurement.error_messages == {}
    return [traffic.decode(result.replies[n][0]) for n in range(len(bodies) or 1)]


def seen_in(outputs):
    return json.loads(outputs["seen"].item())


def test_the_model_sees_the_id_and_the_parameters(triton, protocol):
    parameters = {"timeout": 9_000_000, "priority": 1, "tenant": "a", "deep": True, "top": 3}
    body = {"id": "r-7", "parameters": parameters, "inputs": [tensor([1, 2])]}
    (seen,) = map(seen_in, replies(triton, protocol, "rows", body))
    assert (seen["id"], seen["timeout"]) == ("r-7", 9_000_000)
    assert seen["parameters"] == {"tenant": "a", "deep": True, "top": 3}


def test_fewer_outputs_and_classes_are_no_error(triton, protocol):
    inputs = {"inputs": [tensor([0.25, 2, 0.5])]}
    best = inputs | {"outputs": [{"name": "Y", "parameters": {"classification": 2}}]}
    few = inputs | {"outputs": [{"name": "Y"}]}
    classes, one, whole = replies(triton, protocol, "rows", best, few, inputs)
    assert classes["Y.score"].tolist() == [[2, 0.5]]
    assert classes["Y.class"].tolist() == [[b"1", b"2"]]
    assert (list(one), sorted(whole)) == (["Y"], ["Y", "seen"])


def test_ragged_empty_and_optional_inputs(triton, protocol):
    hint = tensor([0.5, 1], kind="BF16", name="hint")
    given = ([tensor([1])], [tensor([1, 2, 3]), hint], [tensor([])])
    outputs = replies(triton, protocol, "rows", *({"inputs": each} for each in given))
    assert [seen_in(each)["shapes"] for each in outputs] == [
        {"X": [1, 1]},
        {"X": [1, 3], "hint": [1, 2]},
        {"X": [1, 0]},
    ]


def test_what_json_cannot_hold_goes_as_binary(triton, protocol):
    halves = {"inputs": [tensor([0.5, 3], kind="FP16")]}
    named = halves | {"outputs": [{"name": "Y"}]}
    outputs = replies(triton, protocol, "halves", halves, named)
    assert [each["Y"].tolist() for each in outputs] == [[[0.5, 3]]] * 2
    raw = {"inputs": [tensor([{"b64": "/wA="}], kind="BYTES")]}
    raw["parameters"] = {"binary_data_output": True}
    text = {"inputs": [tensor(["é"], kind="BYTES")]}
    outputs = replies(triton, protocol, "text", raw, text)
    assert [each["Y"].item() for each in outputs] == [b"\xff\0", "é".encode()]


def test_a_logged_sequence_keeps_its_id_and_its_steps(triton, protocol):
    marks = ({"sequence_start": True}, {}, {"sequence_end": True})
    steps = ({"parameters": {"sequence_id": 42} | each, "inputs": [tensor([1])]} for each in marks)
    outputs = replies(triton, protocol, "steps", *steps)
    assert [seen_in(each)["sequence"] for each in outputs] == [[42, 1], [42, 0], [42, 2]]
    (whole,) = replies(triton, protocol, "steps", shape={"X": "2"})
    assert seen_in(whole)["sequence"][1] == 3


def test_an_output_that_the_model_lacks_is_named_before_any_request(triton, protocol):
    with pytest.raises(BadInput, match="line 1: the model has no output Z"):
        replies(triton, protocol, "rows", {"inputs": [tensor([1])], "outputs": [{"name": "Z"}]})
