"""Attaching to the real server, with our load and by its own counters."""

import subprocess
from pathlib import Path

import pytest

from autotune.load.counters.page import Page
from autotune.load.counters.series import NamedSeries
from autotune.study.attach.counters import series_on
from tests.attach.support import check_real_study, in_background
from tests.host.trees import wait_until
from tests.support import autotune

pytestmark = pytest.mark.engines
REST, PATH = "127.0.0.1:8501", "/monitoring/prometheus/metrics"
GRPC = ("-u", "127.0.0.1:8500", "--protocol", "tfserving-grpc", "-m", "m")


@pytest.fixture
def pid(real_server, wide_deep):
    config, log = Path("monitoring.config").absolute(), Path("log")
    config.write_text(f'prometheus_config {{ enable: true path: "{PATH}" }}')
    flags = ("--port=8500", "--rest_api_port=8501", f"--monitoring_config_file={config}")
    with log.open("w") as output:
        command = [real_server, *flags, "--model_name=m", f"--model_base_path={wide_deep}"]
        server = subprocess.Popen(command, stdout=output, stderr=output)
    try:
        wait_until(lambda: "HTTP/REST" in log.read_text() or server.poll() is not None)
        yield server.pid
    finally:
        server.kill()
        server.wait()


def test_under_our_load(pid):
    check_real_study(pid, *GRPC, "--concurrency", 4)


def test_under_its_real_traffic(pid):
    with in_background("bench", *GRPC, "--request-rate", 200, "--duration", "150s"):
        wait_until(lambda: tally().requests > 100)  # its first request is only a probe
        result = check_real_study(pid, "--metrics", REST + PATH, "--slo", "p99=2s")
    measured = result["baseline"]["metrics"]
    assert measured["requests_per_s"] == pytest.approx(200, rel=0.5)
    assert 0.01 < measured["latency_ms"]["mean"] < 1000


def test_its_failures_are_counted(pid):
    Path("bodies.jsonl").write_text('{"instances": [{"unknown": 1}]}\n')
    url = ("-u", f"{REST}/v1/models/m:predict", "--protocol", "http")
    autotune("bench", *url, "--input-data", "bodies.jsonl", expect=2)
    assert tally().errors >= 1


def tally():
    page = Page.fetch(REST, PATH, 20)
    return page.tally(series_on(page, NamedSeries(), None))
