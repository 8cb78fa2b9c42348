"""KServe v2, against real Triton and against a server that knows only JSON."""

import csv
import json
from functools import partial
from pathlib import Path

import numpy as np
import pytest

from autotune.errors import BadInput
from autotune.files.load_section import LoadSpec
from autotune.load.drive.probe import Refused, probe
from autotune.load.preparing import fetch_signature, prepare
from autotune.load.protocols.protocol import NotReady
from autotune.load.traffic import Target
from tests import triton_wheel
from tests.load.servers import http_reply, http_server
from tests.load.support import QUICK, load
from tests.load.triton import MODELS, serving
from tests.support import autotune, autotune_json

both = pytest.mark.parametrize("protocol", ["kserve-http", "kserve-grpc"])


@pytest.fixture(scope="module")
def triton(tmp_path_factory):
    triton_wheel.need()
    with serving(tmp_path_factory.mktemp("triton"), MODELS) as server:
        yield server.addresses


def traffic_for(protocol, model, address, document=None, **spec):
    if document:
        Path("steps.json").write_text(json.dumps(document))
        spec["input_data"] = "steps.json"
    target = Target(protocol, model)
    return prepare(target, LoadSpec(**spec), fetch_signature(target, address, 10), 0)


@pytest.mark.parametrize("transport", ["http", "grpc"])
def test_a_perf_analyzer_command_line_gives_its_csv(triton, transport):
    flags = ("-m", "criteo", "-u", triton[f"kserve-{transport}"], "-i", transport, "-b", "64")
    sweep = ("--concurrency-range", "1:4:3", "--percentile", "95", "-l", "5000", "-f", "out.csv")
    levels = autotune_json("bench", *flags, *sweep, *QUICK)["levels"]
    with open("out.csv") as file:
        rows = list(csv.DictReader(file))
    assert ",".join(rows[0]) == (
        "Concurrency,Inferences/Second,Client Send,Network+Server Send/Recv,Server Queue,"
        "Server Compute Input,Server Compute Infer,Server Compute Output,Client Recv,"
        "p50 latency,p90 latency,p95 latency,p99 latency"
    )
    assert [row["Concurrency"] for row in rows] == ["1", "4"]
    for row, figures in zip(rows, levels, strict=True):
        assert figures["errors"] == 0
        assert float(row["Inferences/Second"]) == pytest.approx(
            64 * figures["requests_per_s"], 0.01
        )
        assert int(row["p99 latency"]) == round(1000 * figures["latency_ms"]["p99"])
        assert int(row["Server Queue"]) > 0
        assert 0 < int(row["Server Compute Infer"]) < 1000 * figures["latency_ms"]["mean"]


@both
def test_many_megabytes_and_strings_come_back_whole(triton, protocol):
    ids = np.arange(3_000_000, dtype=np.int32).reshape(2, -1)
    np.savez("big.npz", Xids=ids, Xtext=[["é"], [""]])
    traffic = traffic_for(protocol, "varied", triton[protocol], input_data="big.npz", batch_size=2)
    result = load(triton[protocol], traffic, concurrency=3, duration="0.05s")
    assert result.measurement.errors == 0
    outputs = traffic.decode(result.replies[0][1])
    np.testing.assert_array_equal(outputs["Yids"], ids)
    assert outputs["Ytext"].tolist() == [["é".encode()], [b""]]
    assert traffic.fault(0, result.replies[0][1][:-1])[0] == "malformed reply"


@both
def test_steps_of_mixed_sizes_are_checked_against_validation_data(triton, protocol):
    document = {
        "data": [{"Xids": list(range(n)), "Xtext": ["a"]} for n in (1, 5, 3)],
        "validation_data": [
            {"Yids": ids, "Ytext": ["a"]} for ids in ([0], [0, 1, 2, 3, 4], [0, 1, 7])
        ],
    }
    traffic = traffic_for(protocol, "varied", triton[protocol], document, batch_size=2)
    options = {"min_requests": 9}
    figures = load(triton[protocol], traffic, duration="0.05s", options=options).measurement
    assert figures.errors_by_kind == {"wrong output": pytest.approx(figures.requests / 2, abs=1)}


@both
def test_what_triton_cannot_serve_is_named(triton, protocol):
    address = triton[protocol]
    with pytest.raises(NotReady, match="unknown model"):
        traffic_for(protocol, "nope", address)
    with pytest.raises(BadInput, match="takes 1 at most"):
        traffic_for(protocol, "sequence", address, batch_size=2)
    with pytest.raises(BadInput, match="takes 64 at most"):
        traffic_for(protocol, "tiny", address, batch_size=65)
    traffic = traffic_for(
        protocol, "criteo", address, {"data": [{"ids": [5000] * 26, "dense": [0] * 13}]}
    )
    with pytest.raises(Refused, match="an id is not in"):
        probe(traffic, address, 10)


def test_a_response_cache_is_reported(triton):
    flags = ("-u", triton["kserve-http"], "-m", "cached", "--input-data", "zero", *QUICK)
    assert "response cache answered 100%" in autotune("bench", *flags).stdout


@both
def test_generated_requests_never_hit_a_response_cache(triton, protocol):
    traffic = traffic_for(protocol, "cached", triton[protocol])
    # Each protocol starts from a number of its own, as the server outlives both.
    traffic.history.sent = 1000 if protocol == "kserve-http" else 10**6
    options = {
        "min_requests": 300,
        "counters": partial(traffic.protocol.statistics, triton[protocol]),
    }
    result = load(triton[protocol], traffic, options, concurrency=4)
    assert (result.measurement.errors, result.counters["cache_hit"]) == (0, 0)


def test_a_server_without_binary_tensors_gets_json():
    tensor = {"name": "x", "datatype": "FP32", "shape": [-1, 2]}
    posts = []

    def respond(request):
        if request.path == "/v2/models/m":
            return http_reply(json.dumps({"inputs": [tensor], "outputs": [tensor]}).encode())
        if request.path != "/v2/models/m/infer":
            return http_reply(b"", 404)
        posts.append(json.loads(request.body))
        return http_reply(json.dumps({"outputs": posts[-1]["inputs"]}).encode())

    with http_server(respond) as address:
        traffic = traffic_for("kserve-http", "m", address, {"data": [{"x": [1, 2]}]})
        probe(traffic, address, 10)
    assert posts == [{"inputs": [tensor | {"shape": [1, 2], "data": [1, 2]}]}]
    # What Triton's Python backend sends under numpy 2: a success with no bytes in it.
    hollow = tensor | {"shape": [1, 2], "parameters": {"binary_data_size": 0}}
    _, words = traffic.fault(0, json.dumps({"outputs": [hollow]}).encode())
    assert words == "output x has 0 values for the shape [1, 2]"
