"""Generated requests do not repeat, and stay requests that the model takes."""

import json
import re
from dataclasses import replace

import numpy as np
import pytest
from tritonclient.grpc import service_pb2

from autotune.files.load_section import LoadSpec
from autotune.load.client.stamps import Requests, distinct_requests
from autotune.load.drive.probe import probe
from autotune.load.preparing import prepare
from autotune.load.protocols.kserve import Sequences, output_from
from autotune.load.protocols.tf_protos import predict_pb2
from autotune.load.protocols.tf_tensors import from_proto
from autotune.load.tensors import NUMPY_TYPES, Signature, TensorSpec
from autotune.load.traffic import Target
from autotune.study.modes.replies import answers_in
from autotune.study.runs.answers import Answers
from tests.load.servers import grpc_server, http_reply, http_server
from tests.load.support import load

WIRES = ["kserve-http", "kserve-json", "kserve-grpc", "tfserving-rest", "tfserving-grpc"]
OUTPUT = TensorSpec("y", "FP32", (-1,))


def traffic_of(wire, *inputs, kind=Signature, **spec):
    specs = tuple(TensorSpec(name, dtype, (-1, *shape)) for name, dtype, shape in inputs)
    signature = kind(specs, (OUTPUT,), True, takes_binary=wire != "kserve-json")
    return prepare(Target(wire.replace("json", "http"), "m"), LoadSpec(**spec), signature, 0)


def requests_of(traffic):
    return Requests([each.body for each in traffic.payloads], traffic.payloads)


def as_str(text):
    return text.decode() if isinstance(text, bytes) else text


def inputs_in(wire, traffic, body):
    """Reads a request as its server would."""
    if wire == "tfserving-grpc":
        protos = predict_pb2.PredictRequest.FromString(body).inputs
        return {name: from_proto(proto) for name, proto in protos.items()}
    if wire == "tfserving-rest":
        listed = json.loads(body)["inputs"]
        return {
            s.name: np.array(listed[s.name], NUMPY_TYPES[s.dtype]) for s in traffic.signature.inputs
        }
    if wire == "kserve-grpc":
        request = service_pb2.ModelInferRequest.FromString(body)
        pairs = zip(request.inputs, request.raw_input_contents, strict=True)
        return {x.name: output_from(x.name, x.datatype, x.shape, raw) for x, raw in pairs}
    return traffic.protocol.decode(body.replace(b'"inputs"', b'"outputs"', 1))


@pytest.mark.parametrize("wire", WIRES)
@pytest.mark.parametrize(
    "dtype, shape",
    [
        ("FP32", ()),
        ("FP16", (2, 2)),
        ("FP64", (3,)),
        ("INT64", (3, 4)),
        ("UINT8", (40,)),
        ("BYTES", ()),
    ],
)
def test_stamped_requests_differ_in_every_row_and_keep_their_ranges(wire, dtype, shape):
    inputs = [("attention_mask", "INT32", (2,)), ("x", dtype, shape), ("flag", "BOOL", ())]
    traffic = traffic_of(wire, *inputs, batch_size=3)
    requests, cycle = requests_of(traffic), distinct_requests(traffic.payloads)
    numbers = [*range(400), *range(cycle // 2, cycle // 2 + 50), *range(cycle - 50, cycle)]
    sent = [inputs_in(wire, traffic, requests[n]) for n in numbers]
    x = np.array([each["x"] for each in sent])
    assert cycle > 10**6 and x.shape == (500, 3, *shape)
    assert len({repr(each.tolist()) for each in x}) == 500
    assert len({repr(each[-1:].tolist()) for each in x}) > 450
    assert all((each["attention_mask"] == 1).all() for each in sent)
    if dtype == "BYTES":
        assert all(re.fullmatch("[a-z]+ [a-z]+ [a-z]+", as_str(text)) for text in x.flat)
    else:
        assert x.min() >= 0 and x.max() <= (1.001 if dtype.startswith("FP") else 9)


def test_a_request_depends_on_its_number_alone():
    traffic = traffic_of("kserve-grpc", ("x", "INT32", (20,)))
    numbers = [64, 70_000, 128, 10**8, 704, 65]
    one = requests_of(traffic)
    assert [one[n] for n in numbers] == [requests_of(traffic)[n] for n in numbers]


def test_a_sequence_models_request_is_stamped_in_its_values():
    traffic = traffic_of("kserve-grpc", ("x", "INT32", (8,)), kind=Sequences)
    sent = [inputs_in("kserve-grpc", traffic, requests_of(traffic)[n])["x"] for n in range(99)]
    assert len({each.tobytes() for each in sent}) == 99


def test_few_possible_inputs_are_all_used_and_none_makes_no_stamps():
    traffic = traffic_of("kserve-json", ("a", "INT32", ()), ("b", "INT64", (2,)))
    requests = requests_of(traffic)
    assert len({requests[n] for n in range(distinct_requests(traffic.payloads))}) == 1000
    assert not traffic_of("kserve-json", ("a", "BOOL", ())).is_stamped
    assert not traffic_of("kserve-json", ("a", "FP32", ()), input_data="zero").is_stamped


def scoring(received, wrong_after=10**9):
    def respond(request):
        received.append(request.body)
        y = sum(json.loads(request.body)["inputs"][0]["data"]) + (request.number > wrong_after)
        output = {"name": "y", "datatype": "FP32", "shape": [1], "data": [y]}
        return http_reply(json.dumps({"outputs": [output]}).encode())

    return http_server(respond)


def test_no_request_repeats_across_the_loads_and_clients_of_one_start():
    traffic, received = traffic_of("kserve-json", ("x", "FP32", (4,))), []
    with scoring(received) as address:
        for processes in (1, 3, 1):
            options = {"processes": processes, "min_requests": 100}
            figures = load(address, traffic, options, concurrency=3, duration="0.05s").measurement
    assert len(set(received)) == len(received) > 300
    assert figures.requests_sent == figures.distinct_requests == len(received)


def test_no_request_repeats_over_grpc():
    traffic, received = traffic_of("kserve-grpc", ("x", "FP32", (5000,))), []
    reply = service_pb2.ModelInferResponse(raw_output_contents=[bytes(4)])
    reply.outputs.add(name="y", datatype="FP32", shape=[1])

    def infer(body, _):
        received.append(body)
        return reply.SerializeToString()

    with grpc_server({"ModelInfer": infer}) as address:
        figures = load(address, traffic, {"min_requests": 200}, concurrency=8).measurement
    assert (len(set(received)), figures.errors) == (len(received), 0)


def test_answers_that_go_wrong_only_later_in_a_start_are_caught(tmp_path):
    traffic = traffic_of("kserve-json", ("x", "FP32", (4,)))
    answers = Answers(tmp_path / "answers.npz", 1e-3)

    def check(settings, **server):
        with scoring([], **server) as address:
            probe(traffic, address, 30)
            result = load(address, traffic, {"min_requests": 200}, duration="0.05s")
        return answers.check(settings, answers_in(traffic, result.replies))

    assert check("baseline") is check("right") is None
    assert "output y is" in check("wrong", wrong_after=150)


def test_duplicates_in_a_file_count_as_one_request():
    traffic = traffic_of("kserve-json", ("x", "FP32", (4,)), input_data="zero")
    traffic = replace(traffic, payloads=traffic.payloads * 5, rows=[1] * 5)
    with scoring([]) as address:
        assert load(address, traffic, {"min_requests": 9}).measurement.distinct_requests == 1
