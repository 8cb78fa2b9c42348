"""A logged request goes out as it was logged, and its reply is held to what it asked for."""

import json
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from tritonclient.grpc import service_pb2

from autotune.errors import BadInput
from autotune.files.load_section import LoadSpec
from autotune.load.inputs.bodies import read_bodies
from autotune.load.preparing import prepare
from autotune.load.protocols.tf_protos import predict_pb2
from autotune.load.protocols.tf_tensors import from_proto
from autotune.load.tensors import Signature, TensorSpec, from_bfloat16, raw_values
from autotune.load.traffic import Target
from autotune.servers.onnx_model import read_signature
from tests.load.logs import bodies_file, example, floats, log_file
from tests.load.servers import http_reply, http_server
from tests.load.support import QUICK
from tests.support import autotune_json

X, Y, Z = (TensorSpec(name, "FP32", (-1, 2)) for name in "xyz")
TRITON = Signature((X,), (Y, Z), batched=True)
TF = replace(TRITON, checks_shapes=False, checks_rows=False)
RANKER = replace(TF, inputs=(replace(X, name="items"), replace(X, name="user")))
CLASSIFIER = replace(
    TF, inputs=(TensorSpec("inputs", "BYTES", (-1,)),), outputs=(replace(Y, name="scores"),)
)
TENSOR = {"name": "x", "shape": [1, 2], "datatype": "FP32", "data": [0.5, 0.25]}
FULL = {
    "id": "r-7",
    "parameters": {"priority": 2, "timeout": 900, "tenant": "a", "weight": 0.5, "trace": True},
    "inputs": [TENSOR | {"parameters": {"content_type": "np"}}],
    "outputs": [{"name": "y", "parameters": {"classification": 2}}],
}


def traffic_of(protocol, file, signature=TRITON, version=None, name=None, **load):
    target = Target(protocol, "m", version, name)
    return prepare(target, LoadSpec(input_data=file, **load), signature, 0)


def said(traffic):
    return " ".join(map(str, traffic.notes))


def predict(**request):
    return {"predict_log": {"request": {"inputs": {"x": floats(1, 2)}} | request}}


def kserve_reply(**outputs):
    listed = [
        {"name": name, "datatype": kind, "shape": [1, len(data)], "data": data}
        for name, (kind, data) in outputs.items()
    ]
    return json.dumps({"outputs": listed}).encode()


@pytest.mark.parametrize(
    "protocol, body",
    [
        ("kserve-http", FULL | {"extra": [1]}),
        ("tfserving-rest", {"instances": [[0.1, 2]], "signature_name": "serving_default"}),
        ("tfserving-rest", {"inputs": {"x": [[0.1, 2]], "unread": 1}, "data": "client's"}),
    ],
)
def test_a_body_goes_byte_for_byte_over_its_own_protocol(protocol, body):
    for load in ({}, {"batch_size": 1}):
        traffic = traffic_of(protocol, bodies_file(body), TF, **load)
        assert (traffic.payloads[0].body, traffic.notes) == (json.dumps(body).encode(), ())


def test_rows_that_are_dealt_again_keep_their_fields():
    other = FULL | {"parameters": {"priority": 1}}
    file = bodies_file(FULL, FULL | {"id": "r-8"}, other)
    sent = [json.loads(p.body) for p in traffic_of("kserve-http", file, batch_size=2).payloads]
    tensor = FULL["inputs"][0] | {"shape": [2, 2], "data": [0.5, 0.25] * 2}
    expected = [FULL, other, FULL | {"id": "r-8"}]
    assert sent == [each | {"inputs": [tensor]} for each in expected]


def test_grpc_carries_each_field_of_a_kserve_body():
    traffic = traffic_of("kserve-grpc", bodies_file(FULL))
    sent = service_pb2.ModelInferRequest.FromString(traffic.payloads[0].body)
    parameters = {name: value.ListFields()[0][1] for name, value in sent.parameters.items()}
    assert (sent.id, parameters, traffic.notes) == ("r-7", FULL["parameters"], ())
    assert sent.inputs[0].parameters["content_type"].string_param == "np"
    assert [(o.name, o.parameters["classification"].int64_param) for o in sent.outputs] == [
        ("y", 2)
    ]


@pytest.mark.parametrize(
    "protocol, make, names, able",
    [
        (
            "kserve-grpc",
            lambda: bodies_file(FULL | {"parameters": {"headers": {"a": 1}}, "extra": 1}),
            "parameters.headers, extra,",
            "kserve-http",
        ),
        (
            "tfserving-grpc",
            lambda: bodies_file(FULL | {"parameters": None}),
            "id, outputs.y.parameters.classification, inputs.x.parameters.content_type,",
            "kserve-http",
        ),
        (
            "tfserving-rest",
            lambda: log_file(predict(output_filter=["y"], model_spec={"version_label": "new"})),
            "model_spec.version_label, output_filter,",
            "tfserving-grpc",
        ),
        (
            "direct",
            lambda: log_file(predict(output_filter=["y"])),
            "output_filter,",
            "tfserving-grpc",
        ),
    ],
)
def test_a_field_that_cannot_be_carried_is_named_with_the_protocol_that_can(
    protocol, make, names, able
):
    (note,) = traffic_of(protocol, make()).notes
    assert f"without their logged {names} which" in note.cause
    assert able in note.remedy


@pytest.mark.parametrize("choice", [{"version": {"value": 3}}, {"version_label": "stable"}])
@pytest.mark.parametrize("rows", [None, 2])
def test_a_prediction_log_keeps_its_version_unless_one_is_chosen(choice, rows):
    request = {"model_spec": {"name": "m"} | choice, "output_filter": ["z"]}
    file = log_file(predict(**request))
    kept, chosen = (traffic_of("tfserving-grpc", file, TF, v, batch_size=rows) for v in (None, 5))
    sent = predict_pb2.PredictRequest.FromString(kept.payloads[0].body)
    assert from_proto(sent.inputs["x"], 99).tolist() == [[1, 1]] * (rows or 1)
    sent.ClearField("inputs")
    assert (sent, kept.notes) == (predict_pb2.PredictRequest(**request), ())
    spec = predict_pb2.PredictRequest.FromString(chosen.payloads[0].body).model_spec
    assert (spec.version.value, spec.version_label) == (5, "")
    assert f"model_spec.{next(iter(choice))} " in said(chosen) and "version 5" in said(chosen)


def test_requests_that_are_passed_over_are_counted():
    classify = {
        "classify_log": {"request": {"input": {"example_list": {"examples": [example(1)]}}}}
    }
    multi = {"multi_inference_log": {"request": {"tasks": [{"method_name": "x"}]}}}
    other = predict(model_spec={"signature_name": "other"})
    traffic = traffic_of("tfserving-grpc", log_file(predict(), other, other, multi), TF)
    assert "not 2 for the signature other, 1 to MultiInference" in said(traffic)
    strings = {"dtype": "DT_STRING", "tensor_shape": {"dim": [{"size": 1}]}, "string_val": [b""]}
    both = log_file(classify, predict(inputs={"inputs": strings}))
    assert "not 1 to Classify" in said(traffic_of("tfserving-grpc", both, CLASSIFIER))
    with pytest.raises(BadInput, match="only MultiInference"):
        traffic_of("tfserving-grpc", log_file(multi), TF)
    with pytest.raises(BadInput, match="but 1 for the signature other"):
        traffic_of("tfserving-grpc", log_file(other), TF)
    with pytest.raises(BadInput, match=r"takes no tf\.Examples"):
        traffic_of("tfserving-grpc", log_file(classify), TF)


def test_each_reply_is_held_to_its_own_request():
    traffic = traffic_of("kserve-http", bodies_file(FULL, {"inputs": [TENSOR]}))
    classes = kserve_reply(y=("BYTES", ["0.5:0:cat", "0.25:1"]))
    numbers = kserve_reply(y=("FP32", [1, 2]), z=("FP32", [1, 2]))
    assert traffic.fault(0, classes) is traffic.fault(1, numbers) is None
    assert traffic.fault(1, classes)
    assert "lacks the output y" in traffic.fault(0, kserve_reply(z=("FP32", [1, 2])))[1]
    assert "SCORE:INDEX" in traffic.fault(0, kserve_reply(y=("BYTES", ["oops"])))[1]
    decoded = {name: array.tolist() for name, array in traffic.decode(classes).items()}
    assert decoded == {"y.score": [[0.5, 0.25]], "y.class": [[b"0:cat", b"1"]]}


def test_the_reply_to_instances_is_read_by_column():
    traffic = traffic_of("tfserving-rest", bodies_file({"instances": [[1, 2]]}), TF)
    reply = b'{"predictions": [{"y": [1, 2], "z": [3, 4]}, {"y": [5, 6], "z": [7, 8]}]}'
    assert traffic.decode(reply)["z"].tolist() == [[3, 4], [7, 8]]
    assert "lacks the output z" in traffic.fault(0, b'{"predictions": [{"y": [1, 2]}]}')[1]


def test_what_a_server_would_not_read_is_sent_as_the_models_type():
    tensor = TENSOR | {"datatype": "FP64", "data": ["0.5", 0.25]}
    traffic = traffic_of("kserve-http", bodies_file({"id": "a", "inputs": [tensor]}))
    assert json.loads(traffic.payloads[0].body) == {"id": "a", "inputs": [TENSOR]}
    assert "logged as 'FP64'" in said(traffic)


def test_unequal_first_sizes_go_whole_unless_the_server_refuses_them():
    body = {"inputs": {"user": [[1, 2]], "items": [[1, 2], [3, 4], [5, 6]]}}
    traffic = traffic_of("tfserving-grpc", bodies_file(body), RANKER)
    sent = predict_pb2.PredictRequest.FromString(traffic.payloads[0].body).inputs
    assert {name: from_proto(proto).tolist() for name, proto in sent.items()} == body["inputs"]
    assert (traffic.rows, traffic.uneven) == ([3], "items has 3, user has 1")
    with pytest.raises(BadInput, match="cannot be cut into rows, since items has 3, user has 1"):
        traffic_of("tfserving-grpc", "logged.jsonl", RANKER, batch_size=2)
    with pytest.raises(BadInput, match="same number of rows"):
        traffic_of("kserve-grpc", "logged.jsonl", replace(RANKER, checks_rows=True))


def test_rest_cannot_show_the_shape_of_no_rows():
    with pytest.raises(BadInput, match=r"shape \[0, 2\]") as error:
        traffic_of("tfserving-rest", log_file(predict(inputs={"x": floats(0, 2)})), TF)
    assert "tfserving-grpc" in error.value.remedy


def test_bfloat16_is_rounded_to_the_nearest_even():
    values = np.array([1, 1 + 2**-8, 1 + 3 * 2**-8, 1 + 2**-8 + 2**-20, -np.inf, np.nan], "f")
    back = from_bfloat16(np.frombuffer(raw_values(values, "BF16"), np.uint16))
    np.testing.assert_equal(back, [1, 1, 1 + 2**-6, 1 + 2**-7, -np.inf, np.nan])


def test_an_optional_onnx_input_may_be_left_out():
    from onnx import TensorProto, helper, save

    x, y = (helper.make_tensor_value_info(name, TensorProto.FLOAT, ["n", 2]) for name in "xy")
    bias = helper.make_value_info("bias", helper.make_optional_type_proto(x.type))
    save(helper.make_model(helper.make_graph([], "g", [x, bias], [y])), "m.onnx")
    assert read_signature(Path("m.onnx")).inputs == (X, replace(X, name="bias", optional=True))


def test_bench_posts_logged_bodies_to_a_server_that_names_no_input():
    posts = set()

    def respond(request):
        if not request.body:
            return http_reply(b'{"name": "m", "inputs": [], "outputs": []}')
        posts.add(request.body)
        return http_reply(kserve_reply(y=("BYTES", ["0.5:1"])))

    file = bodies_file(FULL, {"signature_name": "other", "inputs": 1})
    with http_server(respond) as address:
        found = autotune_json("bench", "-u", address, "-m", "m", "--input-data", file, *QUICK)
    assert (posts, found["levels"][0]["errors"]) == ({json.dumps(FULL).encode()}, 0)
    assert "1 for the signature other" in " ".join(found["levels"][0]["warnings"])


@pytest.mark.parametrize("name", ["a.txt", "a", "a.text"])
@pytest.mark.parametrize("text", ["It came on time.\n", "2 of 3\r\n# came", '"Late", she said'])
def test_plain_text_is_posted_as_it_is(name, text):
    Path(name).write_bytes(text.encode())
    ((body, headers, *_),), description = read_bodies(Path(name))
    assert (body, dict(headers)["Content-Type"]) == (text.encode(), "text/plain; charset=utf-8")
    assert "plain-text" in description


@pytest.mark.parametrize("text", ['{"a": 1,}', 'Bodies\n{"a": 1}', "[MASK] came late"])
def test_damaged_json_does_not_pass_for_text(text):
    Path("a.txt").write_text(text)
    with pytest.raises(BadInput, match="not valid JSON") as error:
        read_bodies(Path("a.txt"))
    assert "rename it to end in .text" in error.value.remedy
