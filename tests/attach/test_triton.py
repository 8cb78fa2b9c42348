"""Attaching to a real Triton, with our load and by its own counters."""

import re
from urllib.request import urlopen

import pytest

from autotune.host.machine.listener import free_ports
from tests import triton_wheel
from tests.attach.support import check_real_study, in_background
from tests.host.trees import wait_until
from tests.load.triton import serving
from tests.support import autotune

pytestmark = pytest.mark.engines


@pytest.fixture(scope="module")
def triton(tmp_path_factory):
    triton_wheel.need()
    (port,) = free_ports(1)
    with serving(tmp_path_factory.mktemp("triton"), ["tiny"], metrics_port=port) as started:
        yield started, f"127.0.0.1:{port}"


def test_under_our_load(triton):
    server, _ = triton
    url = ("-u", server.addresses["kserve-grpc"], "--protocol", "kserve-grpc", "-m", "tiny")
    check_real_study(server.pid, *url, "--concurrency", 4)


def requests_served(metrics):
    with urlopen(f"http://{metrics}/metrics") as page:
        counts = re.findall(rb"^nv_inference_request_success\S* (\S+)", page.read(), re.M)
    return sum(map(float, counts))


def test_under_its_real_traffic(triton):
    server, metrics = triton
    clients = ("-u", server.addresses["kserve-http"], "-m", "tiny", "--request-rate", 200)
    before = requests_served(metrics)
    with in_background("bench", *clients, "--duration", "150s"):
        wait_until(lambda: requests_served(metrics) > before + 100, 60)
        flags = ("--metrics", metrics, "--slo", "p99=1s")
        refused = autotune("study", "--attach", server.pid, *flags, expect=2)
        result = check_real_study(server.pid, "--metrics", metrics, "-m", "tiny")
    assert "has no buckets" in refused.stderr
    measured = result["baseline"]["metrics"]
    assert measured["requests_per_s"] == pytest.approx(200, rel=0.5)
    assert 0.01 < measured["latency_ms"]["mean"] < 1000
