"""The embedded engine, held to what a real TF Serving 2.19.1 was seen to do."""

import os
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path

import grpc
import numpy as np
import psutil
import pytest
from google.protobuf import text_format

from autotune.load.drive.probe import probe
from autotune.load.preparing import prepare
from autotune.load.protocols.tf_protos import get_model_metadata_pb2, predict_pb2, types_pb2
from autotune.load.traffic import Target
from autotune.servers.catalog import kind_named
from autotune.servers.demos import find_demo
from autotune.servers.kinds.tfserving.log import explain
from autotune.servers.kinds.tfserving.saved_model import WARMUP_FILE, read_saved_model
from tests.host.trees import wait_until
from tests.servers.support import CASES, captured, signatures_in

pytestmark = pytest.mark.engines

ENGINE = [sys.executable, "-m", "autotune.engines.tfserving", "--max_num_load_retries=0"]
TYPES = {"float32": "DT_FLOAT", "float64": "DT_DOUBLE", "int32": "DT_INT32", "int64": "DT_INT64"}


class Engine:
    def __init__(self, process, address, channel, log):
        self.process, self.address, self.channel, self.log = process, address, channel, log

    def call(self, method, request):
        service = "ModelService" if method == "GetModelStatus" else "PredictionService"
        content = request if isinstance(request, bytes) else request.SerializeToString()
        return self.channel.unary_unary(f"/tensorflow.serving.{service}/{method}")(content, 60)

    def predict(self, request):
        return predict_pb2.PredictResponse.FromString(self.call("Predict", request))

    def refusal(self, request, method="Predict"):
        with pytest.raises(grpc.RpcError) as error:
            self.call(method, request)
        return error.value.code().name, error.value.details()


@contextmanager
def serving(base, *flags, batching=None, name="wide_deep"):
    with tempfile.TemporaryDirectory(dir="/tmp") as folder:
        path, log, config = (Path(folder, name) for name in ("socket", "log", "batching"))
        flags = ("--port=0", f"--grpc_socket_path={path}", f"--model_name={name}", *flags)
        if batching:
            config.write_text(batching)
            flags += ("--enable_batching", f"--batching_parameters_file={config}")
        with log.open("w") as output:
            command = [*ENGINE, f"--model_base_path={base}", *flags]
            process = subprocess.Popen(command, stdout=output, stderr=output)
        try:
            wait_until(lambda: "UNIX socket" in log.read_text() or process.poll() is not None)
            unlimited = [("grpc.max_receive_message_length", -1)]
            with grpc.insecure_channel(f"unix:{path}", unlimited) as channel:
                yield Engine(process, f"unix:{path}", channel, log.read_text())
        finally:
            process.kill()
            process.wait()


def request_of(model="wide_deep", signature="", **arrays):
    request = predict_pb2.PredictRequest(model_spec={"name": model, "signature_name": signature})
    for name, array in arrays.items():
        tensor = request.inputs[name]
        tensor.dtype = types_pb2.DataType.Value(TYPES[array.dtype.name])
        tensor.tensor_content = array.tobytes()
        for size in array.shape:
            tensor.tensor_shape.dim.add(size=size)
    return request


def criteo(rows=2, **changes):
    arrays = {
        "wide_ids": np.ones((rows, 8), "int64"),
        "deep_ids": np.ones((rows, 26), "int64"),
        "dense": np.ones((rows, 13), "float32"),
    } | changes
    return request_of(**{name: array for name, array in arrays.items() if array is not None})


def edited(edit):
    edit(request := criteo())
    return request


@pytest.fixture(scope="module")
def engine(wide_deep):
    with serving(wide_deep) as engine:
        yield engine


@pytest.fixture(scope="module")
def batcher(models):
    # A batch runs only when it is full, however slow this machine is.
    file = "max_batch_size { value: 8 } batch_timeout_micros { value: 50000000 }"
    with serving(models / "mixed", "--grpc_max_threads=64", batching=file, name="text") as engine:
        yield engine


def test_replies_have_the_real_form(engine):
    ours = engine.predict(captured("predict_wide_deep.request.pb"))
    real = predict_pb2.PredictResponse.FromString(captured("predict_wide_deep.response.pb"))
    scores = ours.outputs["score"].float_val
    assert len(set(scores)) == 2 and all(0 < score < 1 for score in scores)
    scores[:] = real.outputs["score"].float_val  # the weights differ, and nothing else
    assert ours == real
    status = engine.call("GetModelStatus", captured("status_wide_deep.request.pb"))
    assert status == captured("status_wide_deep.response.pb")
    metadata = engine.call("GetModelMetadata", captured("metadata_wide_deep.request.pb"))
    assert signatures_in(metadata) == signatures_in(captured("metadata_wide_deep.response.pb"))


REFUSED = {
    "grpc_wrong_model": edited(lambda r: setattr(r.model_spec, "name", "nope")),
    "grpc_empty_model_name": edited(lambda r: setattr(r.model_spec, "name", "")),
    "grpc_wrong_signature": edited(lambda r: setattr(r.model_spec, "signature_name", "nope")),
    "grpc_init_op_signature": edited(
        lambda r: setattr(r.model_spec, "signature_name", "__saved_model_init_op")
    ),
    "grpc_wrong_version": edited(lambda r: setattr(r.model_spec.version, "value", 7)),
    "grpc_wrong_label": edited(lambda r: setattr(r.model_spec, "version_label", "x")),
    "grpc_wrong_output_filter": edited(lambda r: r.output_filter.append("zz")),
    "grpc_missing_input": criteo(dense=None),
    "grpc_extra_input": criteo(extra=np.ones(2, "int32")),
    "grpc_misnamed_input": criteo(dense=None, dens=np.ones((2, 13), "float32")),
    "grpc_wrong_dtype_float64": criteo(dense=np.ones((2, 13), "float64")),
    "grpc_wrong_dtype_int32": criteo(deep_ids=np.ones((2, 26), "int32")),
    "grpc_id_out_of_range": criteo(deep_ids=np.full((2, 26), 100000)),
    "grpc_short_tensor_content": edited(
        lambda r: setattr(r.inputs["dense"], "tensor_content", b"1234")
    ),
    "grpc_dim_minus_1": edited(
        lambda r: setattr(r.inputs["dense"].tensor_shape.dim[0], "size", -1)
    ),
}


@pytest.mark.parametrize("name", REFUSED)
def test_refusals_are_in_the_real_words(engine, name):
    code, message = engine.refusal(REFUSED[name])
    expected = CASES[name]["message"].splitlines()[0]
    if name == "grpc_id_out_of_range":  # which of the bad ids is named depends on the threads
        message, expected = (text.partition("=")[2] for text in (message, expected))
    assert (code, message.splitlines()[0]) == (CASES[name]["grpc_status"], expected)


@pytest.mark.parametrize(
    "name", [name for name in CASES if name.startswith(("grpc_metadata_", "grpc_status_"))]
)
def test_control_calls_refuse_in_the_real_words(engine, name):
    # A status request is a metadata request without its fields.
    request = text_format.Parse(
        CASES[name]["input"], get_model_metadata_pb2.GetModelMetadataRequest()
    )
    method = "GetModelStatus" if "status" in name else "GetModelMetadata"
    assert engine.refusal(request, method) == (CASES[name]["grpc_status"], CASES[name]["message"])


def test_it_is_as_lenient_as_the_real_one(engine):
    short = edited(lambda r: r.inputs["dense"].ClearField("tensor_content"))
    short.inputs["dense"].float_val.append(1)
    assert engine.predict(short).outputs == engine.predict(criteo()).outputs
    assert engine.predict(criteo(wide_ids=np.ones((2, 5), "int64"))).outputs["score"].float_val
    assert engine.predict(criteo(rows=0)).outputs["score"].tensor_shape.dim[0].size == 0
    assert engine.refusal(b"\xff\xff\xff")[0] == CASES["grpc_garbage_bytes"]["grpc_status"]


def tokens(*rows):
    return request_of("text", tokens=np.array(rows, "int32"))


def test_batches_count_rows_and_each_caller_gets_its_own(batcher):
    requests = [tokens([n], [n + 10]) for n in range(4)]
    replies = ThreadPoolExecutor(4).map(batcher.predict, requests)
    for n, reply in enumerate(replies):
        assert reply.outputs["echo"].int_val == [n, n + 10]
        assert reply.outputs["batch_rows"].int_val == [8, 8]


def test_a_request_above_the_batch_limit_is_refused(batcher):
    (real,) = CASES["batching_too_large"]["results"]
    assert batcher.refusal(tokens(*[[1]] * 9)) == (real["grpc_status"], real["message"])


def test_text_and_tables_pass_through_the_batcher(batcher):
    request = predict_pb2.PredictRequest(model_spec={"name": "text", "signature_name": "text"})
    words = [b"a", b"", "é".encode(), b"\0\xff", b"x" * 5_000_000, b"a", b"b", b"c"]
    request.inputs["text"].dtype = types_pb2.DT_STRING
    request.inputs["text"].tensor_shape.dim.add(size=8)
    request.inputs["text"].string_val.extend(words)
    outputs = batcher.predict(request).outputs
    assert outputs["echo"].string_val == words
    assert outputs["score"].float_val == [7, -1, -1, -1, -1, 7, -1, -1]


def test_threads_port_and_signals(models):
    """The last call of the thread limit is refused, and a port is on loopback only."""
    with socket.create_server(("127.0.0.1", 0)) as holder:
        port = holder.getsockname()[1]
    flags = (f"--port={port}", "--grpc_max_threads=4", "--tensorflow_intra_op_parallelism=37")
    never_full = "max_batch_size { value: 8 } batch_timeout_micros { value: 50000000 }"
    with serving(models / "mixed", *flags, batching=never_full, name="text") as engine:
        process = psutil.Process(engine.process.pid)
        (listener,) = process.net_connections("tcp")
        assert listener.laddr.ip.endswith("127.0.0.1") and listener.laddr.port == port
        assert process.num_threads() > 37
        calls = [ThreadPoolExecutor(1).submit(engine.refusal, tokens([1])) for _ in range(5)]
        wait_until(lambda: sum(call.done() for call in calls) == 2)
        engine.process.send_signal(signal.SIGINT)
        assert engine.process.wait(30) == -signal.SIGINT
        outcomes = Counter(call.result()[0] for call in calls)
    assert outcomes == {"RESOURCE_EXHAUSTED": 2, "UNAVAILABLE": 3}
    refusal = next(call.result() for call in calls if call.result()[0] != "UNAVAILABLE")
    assert ": ".join(refusal) in CASES["grpc_burst_24_slow_requests_1"]["results"]


def test_a_tensorflow_1_model_batches_with_padding_to_an_allowed_size(models):
    file = "max_batch_size { value: 4 } allowed_batch_sizes: [4]"
    with serving(models / "old", "--enable_serialization_as_tensor_content", batching=file) as old:
        reply = old.predict(request_of(x=np.array([[1], [2]], "float32")))
    assert np.frombuffer(reply.outputs["y"].tensor_content, "float32").tolist() == [3, 6]
    assert reply.model_spec.version.value == 12


@pytest.mark.parametrize("name", ["dssm", "dffm"])
def test_the_other_demos_serve_their_default_load(models, name):
    model = read_saved_model(models / name / "1", None)
    load = find_demo(kind_named("tfserving").demos, f"demo:{name}").load
    traffic = prepare(Target("tfserving-grpc", name), load, model.signature, seed=0)
    assert model.can_batch and traffic.largest_rows == {"dssm": 512, "dffm": 128}[name]
    with serving(models / name, batching="\n", name=name) as engine:
        probe(traffic, engine.address, 60)


def copy_of(base, tmp_path):
    return Path(shutil.copytree(base, tmp_path / "copy", copy_function=os.symlink), "1")


def test_a_warm_up_record_above_the_batch_limit_stops_the_load(wide_deep, tmp_path):
    folder = copy_of(wide_deep, tmp_path)
    (folder / WARMUP_FILE).parent.mkdir()
    (folder / WARMUP_FILE).write_bytes(captured("tf_serving_warmup_requests"))
    with serving(folder.parent, batching="max_batch_size { value: 1 }") as engine:
        assert engine.process.returncode == 255
    real = CASES["warmup_record_above_max_batch_size"]
    for line in (*real["stdout"], real["stderr"][0]):
        assert line.replace("size 16", "size 2").replace("size 8", "size 1") in engine.log
    assert not explain(engine.log).fatal


def test_damaged_weights_are_fatal(wide_deep, tmp_path):
    (weights,) = copy_of(wide_deep, tmp_path).glob("variables/variables.data*")
    weights.unlink()
    weights.write_bytes(b"cut short")
    with serving(tmp_path / "copy") as engine:
        assert engine.process.returncode == 255
    cause = explain(engine.log)
    assert cause.fatal and cause.text.startswith("the model cannot be loaded")
