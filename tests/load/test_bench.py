"""The command's flags, sweeps and files. Flags alone are checked without any server."""

import inspect
from pathlib import Path

import pytest

from autotune.cli.bench import bench
from autotune.cli.bench_flags import check_flags
from autotune.errors import BadInput
from autotune.load.drive.levels import LevelSeries
from autotune.load.measure.steady import Steadiness
from tests.load.servers import after, http_reply, http_server
from tests.load.simulation import Simulation, one_at_a_time
from tests.load.support import QUICK, plain_bench, plain_traffic
from tests.support import autotune, autotune_json

DEFAULTS = {name: each.default for name, each in inspect.signature(bench).parameters.items()}


def flags(**given):
    return check_flags(DEFAULTS | {"model_name": "m"} | given)


def test_a_url_alone_is_told_of_the_protocol_as_well_as_the_model():
    with pytest.raises(BadInput, match="No model is named") as refusal:
        flags(model_name=None, url="localhost:8080").endpoint()
    assert "does not speak kserve-http, give its --protocol" in refusal.value.remedy
    assert "http for a route of your own" in refusal.value.remedy


@pytest.mark.parametrize(
    "given, protocol, address",
    [
        ({}, "kserve-http", "localhost:8000"),
        ({"transport": "gRPC"}, "kserve-grpc", "localhost:8001"),
        ({"service_kind": "tfserving"}, "tfserving-grpc", "localhost:8500"),
        ({"protocol": "tfserving-rest"}, "tfserving-rest", "localhost:8501"),
        ({"url": "http://[::1]:81/"}, "kserve-http", "[::1]:81"),
    ],
)
def test_protocols_and_addresses(given, protocol, address):
    target, found = flags(**given).endpoint()
    assert (target.protocol, found) == (protocol, address)


def test_a_timeout_is_a_time():
    assert (flags(timeout="1m30s").timeout, flags().timeout) == (90, 20)


def test_ranges_and_windows_mean_what_they_do_in_perf_analyzer():
    assert [each.concurrency for each in flags(concurrency_range="2:7:2").levels()] == [2, 4, 6]
    assert [each.concurrency for each in flags().levels()] == [1]
    rates = flags(request_rate_range="0.1:0.3:0.1").levels()
    assert [each.request_rate for each in rates] == [0.1, 0.2, 0.3]
    assert rates[0].request_distribution == "constant"
    rule = flags(
        measurement_interval="5000", stability_percentage="5", percentile="99.9"
    ).steadiness()
    assert (rule.window_s, rule.tolerance, rule.most_windows, rule.percentile) == (
        5,
        0.05,
        10,
        99.9,
    )


@pytest.mark.parametrize(
    "given, said",
    [
        ({"concurrency": "0"}, "--concurrency: 0 is outside"),
        ({"concurrency": "2", "request_rate_range": "5"}, "each set the load"),
        ({"concurrency_range": "8:2"}, "does not rise"),
        ({"concurrency_range": "1:8:0"}, "does not rise"),
        ({"concurrency_range": "1:0"}, "needs a latency limit"),
        ({"concurrency_range": "1-8"}, "not a number"),
        ({"request_rate_range": "1:9999"}, "over 1,000 levels"),
        ({"duration": "5"}, "--duration: 5 has no unit"),
        ({"timeout": "0s"}, "--timeout"),
        ({"url": "localhost"}, "Cannot read the address"),
        ({"url": "http://localhost:1", "insecure": True}, "TLS"),
        ({"url": "localhost:1/v2"}, "paths of its own"),
        ({"protocol": "http"}, "no usual port"),
        ({"protocol": "kserve"}, "--protocol"),
        ({"protocol": "kserve-http", "transport": "grpc"}, "says the same"),
        ({"model_name": None}, "No model"),
        ({"client_cpus": "8000"}, "--client-cpus"),
    ],
)
def test_a_bad_flag_is_named(given, said):
    with pytest.raises(BadInput, match=said):
        checked = flags(**given)
        checked.endpoint()
        checked.levels()


def test_a_sweep_ends_at_the_latency_limit():
    peers = set()

    def respond(request):
        peers.add(request.client_address)
        return after(0.3 if len(peers) > 2 else 0)(request)  # the probe's, and the first level's

    with http_server(respond) as address:
        sweep = ("--concurrency-range", "1:0", "-l", "250", *QUICK)
        levels = autotune_json(*plain_bench(address, *sweep))["levels"]
    # On a busy host even the first level may be too slow, and then it must be the last.
    assert [level["concurrency"] for level in levels] in ([1, 2], [1])
    *within, beyond = levels
    assert all(level["latency_ms"]["mean"] <= 250 for level in within)
    assert beyond["latency_ms"]["mean"] > 250
    assert "above the limit of 250ms" in beyond["warnings"][-1]


def test_a_sweep_goes_on_while_it_is_within_the_latency_limit():
    def run(level):
        return Simulation(one_at_a_time(0.1)).load(concurrency=level.concurrency, warmup="1s")

    levels = flags(concurrency_range="1:0", latency_threshold="250").levels()
    with http_server(after(0)) as address:  # for the probe
        series = LevelSeries(
            plain_traffic(), address, run, Steadiness(), latency_limit=0.25, timeout=30
        )
        means = [result.measurement.latency_ms.mean for result in series.results(levels)]
    assert means == pytest.approx([100, 200, 300], rel=0.001)


def test_a_rate_sweep_prints_a_table_and_keeps_an_existing_csv():
    paths = set()

    def respond(request):
        paths.add(request.path)
        return http_reply()

    Path("out.csv").write_text("mine")
    with http_server(respond) as address:
        sweep = ("--request-rate-range", "50:100:50", "-f", "out.csv", "--verbose-csv", *QUICK)
        command = plain_bench(f"http://{address}/score?v=1", *sweep)
        assert "--force" in autotune(*command, expect=2).stderr
        assert (Path("out.csv").read_text(), paths) == ("mine", set())
        shown = autotune(*command, "--force").stdout
    assert "Requests/s  Inferences/s" in shown
    assert max(map(len, shown.split("\n\n")[1].splitlines()[:4])) <= 80
    head, *rows = Path("out.csv").read_text().splitlines()
    assert head.startswith("Request Rate,") and head.endswith(",Avg latency")
    assert [row.split(",")[0] for row in rows] == ["50", "100"]
    assert paths == {"/score?v=1"}
