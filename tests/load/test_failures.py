"""Replies that are no success, servers that go away, and clients that must not outlive us."""

import json
import math
import signal
import subprocess
import sys
import threading
import time
from contextlib import contextmanager
from pathlib import Path

import psutil
import pytest

from autotune.load.drive.probe import Refused, probe
from autotune.load.preparing import fetch_signature
from autotune.load.protocols.protocol import NotReady
from autotune.load.traffic import Target
from tests.load.servers import after, http_reply, http_server, own_port, quick_server
from tests.load.simulation import Simulation
from tests.load.support import QUICK, level, load, plain_bench, plain_traffic
from tests.support import AUTOTUNE, REPO, autotune

CHUNKED = b"HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n2\r\n{}\r\n"


def closing_with(reply):
    def respond(request):
        request.close_connection = True
        return reply

    return respond


@pytest.mark.parametrize(
    "bad, kind, words",
    [
        (lambda _: http_reply(b""), "empty reply", "no body"),
        (lambda _: http_reply(b'{"error": "no\\nluck"}', 500), "HTTP 500", "no luck"),
        (lambda _: http_reply(b'{"y": [1, 2'), "malformed reply", "cut short"),
        (closing_with(http_reply(length=99)), "truncated reply", "middle of a reply"),
        (closing_with(CHUNKED), "truncated reply", "middle of a reply"),
        (closing_with(b""), "connection closed", "closed"),
        (closing_with(b"SSH-2.0\r\n"), "malformed reply", "not HTTP"),
    ],
)
def test_a_bad_reply_is_an_error_and_no_throughput(bad, kind, words):
    def respond(request):
        return bad(request) if request.number % 2 else after(0.01)(request)

    with http_server(respond) as address:
        result = load(address, options={"min_requests": 6}, duration="0.1s")
    figures = result.measurement
    assert figures.errors_by_kind == {kind: pytest.approx(figures.requests, abs=1)}
    assert words in figures.error_messages[kind]
    assert figures.requests_per_s <= 100
    assert figures.latency_ms.p50 >= 10
    assert {reply for pair in result.replies.values() for reply in pair} == {b'{"y": 1}'}


@pytest.mark.parametrize(
    "respond",
    [
        lambda _: CHUNKED + b"0\r\n\r\n",
        lambda _: b"HTTP/1.1 100 Continue\r\n\r\n" + http_reply(b"{}"),
        closing_with(b"HTTP/1.0 200 OK\r\n\r\n{}"),
        closing_with(http_reply(b"{}", headers="Connection: close\r\n")),
    ],
)
def test_every_way_to_end_a_reply_is_a_success(respond):
    with http_server(respond) as address:
        result = load(address, duration="0.05s", options={"min_requests": 3})
    assert result.measurement.errors == 0
    assert result.replies[0] == (b"{}", b"{}")


def test_with_nothing_but_errors_the_figures_still_come():
    with http_server(lambda _: http_reply(b"\x1b[2J[red]boom", 500)) as address:
        done = autotune(*plain_bench(address, *QUICK, "--json"), expect=1)
    (figures,) = json.loads(done.stdout)["levels"]
    assert (figures["requests"], figures["requests_per_s"], figures["latency_ms"]) == (0, 0, None)
    assert figures["errors_by_kind"] == {"HTTP 500": figures["errors"]}
    assert "No request succeeded (HTTP 500: \\x1b[2J[red]boom)" in done.stderr


def test_a_refused_input_is_quoted_at_once():
    with http_server(lambda _: http_reply(b'{"error": "id 7 is too big"}', 400)) as address:
        done = autotune(*plain_bench(address, "--json"), expect=2)
        with pytest.raises(Refused, match="id 7 is too big"):
            probe(plain_traffic(), address, 5)
    assert "id 7 is too big" in done.stderr
    assert "--input-data" in done.stderr
    assert json.loads(done.stdout)["levels"][0]["errors_by_kind"] == {"HTTP 400": 1}


@pytest.mark.parametrize(
    "protocol", ["tfserving-grpc", "tfserving-rest", "kserve-http", "kserve-grpc"]
)
@pytest.mark.parametrize("listening, cause", [(False, "refused"), (True, "no answer within 200ms")])
def test_an_absent_or_silent_server_is_not_ready(protocol, listening, cause):
    with own_port(listening) as address, pytest.raises(NotReady, match=cause):
        fetch_signature(Target(protocol, "m"), address, 0.2 if listening else 10)


def test_an_absent_server_gets_one_message():
    with own_port(listening=False) as address:
        done = autotune(*plain_bench(address), expect=1)
        assert "connection refused" in load(address, duration="60s").lost
    assert f"Cannot reach a server at {address}: connection refused." in done.stderr


@pytest.mark.parametrize("loop", [{"concurrency": 3}, {"request_rate": 50}])
def test_a_server_that_hangs_midway_is_named_by_the_deadline(loop):
    released = threading.Event()

    def respond(request):
        released.wait(0 if request.number < 10 else 60)
        return http_reply()

    with http_server(respond) as address:
        result = load(address, duration="60s", options={"timeout": 2}, **loop)
        released.set()
    assert "hung" in result.lost
    assert result.measurement.requests == 10
    assert list(result.measurement.errors_by_kind) == ["unanswered"]


@pytest.mark.parametrize("loop", [{"concurrency": 3}, {"request_rate": 200}])
def test_a_hang_ends_the_load_as_soon_as_the_timeout_has_passed(loop):
    simulation = Simulation(lambda now, number: now + 0.01 if now < 1 else math.inf)
    assert "hung" in simulation.load({"timeout": 0.5}, duration="60s", **loop).lost
    assert 1.5 <= simulation.now < 1.7


def test_one_lost_request_is_an_error_and_no_hang():
    released = threading.Event()

    def respond(request):
        released.wait(60 if request.number == 3 else 0.002)
        return http_reply()

    with http_server(respond) as address:
        result = load(address, concurrency=2, options={"timeout": 2, "min_requests": 10})
        released.set()
    assert (result.lost, result.measurement.errors_by_kind) == (None, {"unanswered": 1})


def test_a_server_that_only_hangs_up_is_lost():
    with http_server(closing_with(b"")) as address:
        assert "closes every connection" in load(address, duration="60s").lost


@contextmanager
def bench_running(address, *flags):
    """The command, once its client process has connected."""
    argv = [*AUTOTUNE, *plain_bench(address, "--warmup", "0s", "--json", *flags)]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    with subprocess.Popen(argv, **pipes) as command:
        try:
            tuner = psutil.Process(command.pid)
            while not any(child.net_connections() for child in tuner.children()):
                assert command.poll() is None, command.stderr.read()
                time.sleep(0.02)
            yield command, tuner.children()[0]
        finally:
            command.kill()


DIES_AT_THE_TENTH_REQUEST = """
import os, signal, time
from tests.load.servers import http_reply, http_server

def respond(request):
    if request.number == 10:
        os.kill(os.getpid(), signal.SIGKILL)
    return http_reply()

with http_server(respond) as address:
    print(address, flush=True)
    time.sleep(240)
"""


def test_a_server_that_dies_midway_leaves_its_figures_and_a_message():
    argv = [sys.executable, "-c", DIES_AT_THE_TENTH_REQUEST]
    with subprocess.Popen(argv, cwd=REPO, stdout=subprocess.PIPE, text=True) as server:
        try:
            address = server.stdout.readline().strip()
            flags = ("--warmup", "0s", "--duration", "10m", "--json")
            done = autotune(*plain_bench(address, *flags), expect=1)
        finally:
            server.kill()
    assert "Error: The server went away" in done.stderr
    assert json.loads(done.stdout)["levels"][0]["requests"] == 9  # the first was the probe


@pytest.mark.parametrize("how, code", [(signal.SIGINT, 130), (signal.SIGKILL, -9)])
def test_no_client_outlives_the_command(how, code):
    with (
        http_server(after(0.01)) as address,
        bench_running(address, "--duration", "10m") as (command, client),
    ):
        command.send_signal(how)
        assert command.wait(60) == code
        deadline = time.monotonic() + 60
        while is_alive(client):
            assert time.monotonic() < deadline
            time.sleep(0.02)


def is_alive(process):
    try:
        return process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def test_a_client_imports_nothing_from_the_working_directory():
    Path("httptools.py").write_text("raise SystemExit('the wrong module')")
    with http_server(after(0)) as address:
        assert load(address, duration="0.05s").measurement.requests


@pytest.mark.parametrize("seconds", [2, pytest.param(40, marks=pytest.mark.release)])
def test_memory_stays_flat(seconds):
    flags = ("--duration", f"{seconds + 30}s", "--concurrency", "4", "--client-processes", "1")
    with quick_server() as address, bench_running(address, *flags) as (_, client):
        sizes = []
        for pause in (max(0.7, seconds / 10), seconds * 0.9):
            time.sleep(pause)
            sizes.append(client.memory_info().rss + client.parent().memory_info().rss)
    assert sizes[1] - sizes[0] < 2 * 2**20


def test_some_errors_do_not_fail_the_command():
    with http_server(lambda r: http_reply(status=503 if r.number % 2 == 0 else 200)) as address:
        figures = level(address, *QUICK)
    assert figures["errors"] == pytest.approx(figures["requests"], abs=1)
