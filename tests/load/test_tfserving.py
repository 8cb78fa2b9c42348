"""TF Serving's two protocols: against what a real server sent, and against the embedded engine."""

import json
import subprocess
import sys
from pathlib import Path

import grpc
import numpy as np
import pytest

from autotune.errors import BadInput
from autotune.files.load_section import LoadSpec
from autotune.load.drive.probe import Refused, probe
from autotune.load.preparing import fetch_signature, prepare
from autotune.load.protocols.protocol import NotReady
from autotune.load.protocols.tf_protos import predict_pb2, tensor_pb2
from autotune.load.protocols.tf_tensors import fill_proto, from_proto
from autotune.load.tensors import NUMPY_TYPES, TensorSpec
from autotune.load.traffic import Target
from tests.load.servers import grpc_server, http_reply, http_server
from tests.load.support import QUICK, captured, load
from tests.servers.test_engine import serving
from tests.support import DATA, autotune, autotune_json

CASES = {case["name"]: case for case in json.loads(captured("cases.json"))["cases"]}
WARM_UP = str(DATA / "tfserving-captures" / "tf_serving_warmup_requests")
SCORES = [[0.51181823], [0.526232362]]
GRPC, REST = Target("tfserving-grpc", "wide_deep"), Target("tfserving-rest", "wide_deep")


def replaying(model="wide_deep", predict=None):
    return grpc_server(
        {
            "GetModelMetadata": lambda *_: captured(f"metadata_{model}.response.pb"),
            "Predict": predict or (lambda *_: captured(f"predict_{model}.response.pb")),
        }
    )


def traffic_for(target, address, **spec):
    return prepare(target, LoadSpec(**spec), fetch_signature(target, address, 10), 0)


@pytest.mark.parametrize("reply", ["predict_wide_deep", "predict_wide_deep_as_tensor_content"])
def test_grpc_sends_and_reads_what_the_real_server_did(reply):
    with replaying(predict=lambda *_: captured(f"{reply}.response.pb")) as address:
        traffic = traffic_for(GRPC, address, input_data=WARM_UP)
        result = load(address, traffic, concurrency=4, duration="0.1s")
    ours, real = (
        predict_pb2.PredictRequest.FromString(raw)
        for raw in (traffic.payloads[0].body, captured("predict_wide_deep.request.pb"))
    )
    assert ours.inputs == real.inputs
    assert ours.model_spec.name == "wide_deep"
    assert result.measurement.errors == 0
    assert result.measurement.inferences_per_s == 2 * result.measurement.requests_per_s > 0
    np.testing.assert_allclose(traffic.decode(result.replies[0][1])["score"], SCORES)


@pytest.mark.parametrize(
    "model, spec, batched",
    [
        ("seq", TensorSpec("tokens", "INT32", (-1, -1)), True),
        ("text", TensorSpec("text", "BYTES", (-1,)), True),
        ("fixed1", TensorSpec("x", "FP32", (1, 4)), False),
        ("scalar_in", TensorSpec("x", "FP32", ()), False),
    ],
)
def test_signatures_come_from_the_server(model, spec, batched):
    with replaying(model) as address:
        traffic = traffic_for(GRPC, address, shape={"tokens": "5"} if model == "seq" else {})
    assert (traffic.signature.inputs, traffic.signature.batched) == ((spec,), batched)
    sent = from_proto(
        predict_pb2.PredictRequest.FromString(traffic.payloads[0].body).inputs[spec.name]
    )
    assert sent.ndim == len(spec.shape)


def test_a_serialized_example_asks_for_input_data_before_any_request():
    with replaying("example") as address:
        done = autotune("bench", "--service-kind", "tfserving", "-u", address, "-m", "m", expect=2)
        with pytest.raises(BadInput, match="no signature serving") as error:
            fetch_signature(Target("tfserving-grpc", "m", signature="serving"), address, 10)
    assert "tf.Example" in done.stderr
    assert "--input-data" in done.stderr
    assert error.value.remedy == "Did you mean serving_default?"


@pytest.mark.parametrize(
    "name, error", [("grpc_id_out_of_range", Refused), ("grpc_wrong_model", NotReady)]
)
def test_the_real_servers_errors_are_quoted(name, error):
    status, words = CASES[name]["grpc_status"], CASES[name]["message"]
    with replaying(predict=lambda _, call: call.abort(grpc.StatusCode[status], words)) as address:
        traffic = traffic_for(GRPC, address)
        with pytest.raises(error) as raised:
            probe(traffic, address, 10)
        figures = load(address, traffic, duration="0.05s").measurement
    assert words.splitlines()[0] in raised.value.message
    assert (figures.requests, figures.error_messages) == (0, {status: " ".join(words.split())})


def test_a_success_without_its_values_is_a_fault():
    with replaying() as address:
        traffic = traffic_for(GRPC, address)
    whole = captured("predict_wide_deep.response.pb")
    short, hollow, bare = (predict_pb2.PredictResponse.FromString(whole) for _ in range(3))
    del short.outputs["score"].float_val[1:]
    del hollow.outputs["score"].float_val[:]
    hollow.outputs["score"].tensor_shape.dim[0].size = 0
    bare.outputs.clear()
    replies = [whole, whole[:-3], *(each.SerializeToString() for each in (short, hollow, bare))]
    kinds = [(traffic.fault(0, reply) or [None])[0] for reply in replies]
    assert kinds == [None, "malformed reply", "malformed reply", "empty reply", "empty reply"]


@pytest.mark.parametrize("dtype", NUMPY_TYPES.values())
def test_every_type_survives_a_tensor_proto(dtype):
    array = np.array([[b"a\0", b""]] if dtype.kind == "O" else [[1, 0]], dtype)
    proto = tensor_pb2.TensorProto()
    fill_proto(proto, array)
    assert (from_proto(proto).tolist(), from_proto(proto).dtype) == (array.tolist(), dtype)


def test_a_short_list_in_a_request_repeats_its_last_value():
    proto = tensor_pb2.TensorProto(dtype="DT_HALF", half_val=[0, 0x3C00])
    proto.tensor_shape.dim.add(size=4)
    assert from_proto(proto, fill_bytes=64).tolist() == [0, 1, 1, 1]


def rest_server(model, posts):
    def respond(request):
        if request.path == f"/v1/models/{model}/metadata":
            return http_reply(captured(f"rest_metadata_{model}.json"))
        if request.path != f"/v1/models/{model}:predict":
            return http_reply(CASES["rest_metadata_wrong_model"]["body"].encode(), 404)
        posts.append(json.loads(request.body))
        return http_reply(captured(f"rest_predict_{model}_columnar.response.json"))

    return http_server(respond)


def test_rest_sends_and_reads_what_the_real_server_did():
    posts = []
    with rest_server("wide_deep", posts) as address:
        traffic = traffic_for(REST, address, input_data=WARM_UP)
        result = load(address, traffic, duration="0.05s")
        with pytest.raises(NotReady, match=r"HTTP 404: Servable not found for request"):
            fetch_signature(Target("tfserving-rest", "nope"), address, 10)
    assert posts[0] == json.loads(captured("rest_predict_wide_deep_columnar.request.json"))
    assert result.measurement.errors == 0
    assert traffic.decode(result.replies[0][0])["score"].tolist() == SCORES
    assert traffic.fault(0, b'{"error": "late"}')[0] == "malformed reply"
    assert traffic.fault(0, b'{"outputs": []}')[0] == "empty reply"
    assert (
        traffic.fault(0, CASES["rest_nan"]["body"].replace("predictions", "outputs").encode())
        is None
    )


def test_rest_carries_bytes_as_b64():
    posts = []
    Path("log.jsonl").write_text('{"instances": ["a", {"b64": "/w=="}]}')
    with rest_server("text", posts) as address:
        traffic = traffic_for(Target("tfserving-rest", "text"), address, input_data="log.jsonl")
        probe(traffic, address, 10)
        probe(
            traffic_for(traffic.protocol.target, address, input_data="log.jsonl", batch_size=3),
            address,
            10,
        )
    rows = ["a", {"b64": "/w=="}, "a"]
    assert posts == [{"instances": rows[:2]}, {"instances": [{"text": row} for row in rows]}]


def test_tensorflow_itself_is_never_imported():
    code = "import sys, autotune.load.protocols.tfserving; sys.exit('tensorflow' in sys.modules)"
    subprocess.run([sys.executable, "-c", code], check=True)


@pytest.mark.engines
def test_bench_loads_the_embedded_engine(wide_deep):
    with serving(wide_deep, "--grpc_max_threads=16") as engine:
        flags = ("--protocol", "tfserving-grpc", "-u", engine.address, "-m", "wide_deep", "-b", "8")
        (figures,) = autotune_json("bench", *flags, "--concurrency", "4", *QUICK)["levels"]
    assert figures["errors"] == 0
    assert figures["inferences_per_s"] == pytest.approx(8 * figures["requests_per_s"])
    assert figures["requests"] > 0
