"""What crosses the link is plain data, bounded and checked, and its times are the client's own."""

import math
import os
import pickle
import struct
from array import array
from pathlib import Path

import pytest

from autotune.errors import RunFailed, Voided
from autotune.host.machine.own_address import address_towards
from autotune.load.client.messages import FailedRequests, Report, StreamRecord, StreamTimes
from autotune.load.remote import ssh
from autotune.load.remote.calls import GREETING, own_version, read_as
from autotune.load.remote.channel import Channel, Garbled, Silent, encoded
from autotune.load.remote.client_host import ClientHost
from autotune.load.remote.untrusted import Asked, on_our_clock
from tests.remote.machines import script

TIMES = StreamTimes(101, 102, 2, 5, None, array("d", [1]).tobytes(), counted=True, streamed=True)
REPORT = Report(
    samples=array("d", [100, 102.5, 4]).tobytes(),
    examples={4: b"\x80\xff"},
    forms_forgotten=False,
    latest={1: b"{}"},
    failures=[FailedRequests(101, "HTTP 500", 1)],
    words={"HTTP 500": "no"},
    late=0,
    oldest=math.inf,
    heard=102.5,
    lost=None,
    clock=103,
    cpu_s=1.5,
    slowest_s=2.5,
    part_words=(((0, "HTTP 500"), "no"),),
    streams=(StreamRecord(100, 102.5, TIMES),),
)
TWO_REQUESTS = Asked(counts=(2,), streamed=True)


def frame(text, blobs=b""):
    return struct.pack("!QQ", len(text), len(blobs)) + text + blobs


def received(data, *, then_ends=True):
    reading, writing = os.pipe()
    channel = Channel(reading, os.open(os.devnull, os.O_WRONLY), silent_s=0.05, trusting=False)
    with open(reading, "rb"), open(writing, "wb", buffering=0) as pipe:
        pipe.write(data)
        if then_ends:
            pipe.close()
        try:
            return channel.receive()
        finally:
            channel.close()


class Touches:
    def __reduce__(self):
        return Path.touch, (Path("unpickled"),)


def test_a_report_crosses_whole_as_json_and_bytes():
    parts = encoded(REPORT)
    assert parts[0][16:].startswith(b'[{"$bytes":24},{"4":')
    assert read_as(Report, received(frame(b"") + b"".join(parts))) == REPORT


@pytest.mark.parametrize(
    "data",
    [
        pickle.dumps(Touches()),
        frame(pickle.dumps(Touches())),
        struct.pack("!QQ", 2**26, 0),
        struct.pack("!QQ", 2, 2**40) + b"[]",
        frame(b"[" * 50_000),
        frame(b'{"$bytes": "many"}'),
        frame(b'["a report"]'),
    ],
    ids=["pickle", "framed pickle", "long text", "long bytes", "deep", "no size", "other form"],
)
def test_anything_else_is_refused_unread(data):
    with pytest.raises(Garbled):
        read_as(Report, received(data))
    assert not Path("unpickled").exists()


def test_half_a_frame_is_an_end_or_a_silence():
    with pytest.raises(EOFError):
        received(frame(b"[1, 2]")[:-2])
    with pytest.raises(Silent):
        received(frame(b"[1, 2]")[:-2], then_ends=False)


def test_every_time_moves_to_our_clock_and_no_duration_does():
    assert on_our_clock(REPORT, TWO_REQUESTS, -100) == REPORT._replace(
        samples=array("d", [0, 2.5, 4]).tobytes(),
        failures=[FailedRequests(1, "HTTP 500", 1)],
        heard=2.5,
        clock=3,
        streams=(StreamRecord(0, 2.5, TIMES._replace(first=1, last=2)),),
    )


@pytest.mark.parametrize(
    "changes",
    [
        {"samples": b"short"},
        {"samples": array("d", [100, 99, 4]).tobytes()},
        {"samples": array("d", [math.nan, 101, 4]).tobytes()},
        {"samples": array("d", [100, 101, -1]).tobytes()},
        {"clock": math.inf},
        {"examples": {2: b"{}"}},
        {"latest": {7: b"{}"}},
        {"failures": [FailedRequests(101, "HTTP 500", -5)]},
        {"exhausted": 10**30},
        {"streams": (StreamRecord(100, 102.5, TIMES._replace(gaps=b"odd")),)},
    ],
)
def test_a_report_that_no_sender_could_have_made_is_refused(changes):
    with pytest.raises(Garbled):
        on_our_clock(REPORT._replace(**changes), TWO_REQUESTS, 0)


@pytest.mark.parametrize(
    ("body", "said"),
    [
        ("echo {greeting}; head -c 64 /dev/urandom", "sent a message that is too large"),
        ("echo {greeting}; exec sleep 60", "the link was silent"),
        ("exec yes", "autotune did not start"),
        (r"printf 'no \033[2Jway\n' >&2; exit 255", r"there: no \?\[2Jway\."),
    ],
    ids=["noise", "silence", "no end", "escapes"],
)
def test_a_client_host_that_misbehaves_gets_one_message(tmp_path, monkeypatch, body, said):
    script(tmp_path / "bin/ssh", body.format(greeting=f"{GREETING} {own_version()}"))
    monkeypatch.setenv("PATH", f"{tmp_path}/bin:{os.environ['PATH']}")
    if "silent" in said:
        monkeypatch.setattr(ssh, "SILENT_S", 0.05)
    with pytest.raises(RunFailed, match=said):
        ClientHost("there", print).connect()


def test_a_host_that_stays_away_voids_one_run_and_then_stops_the_study(tmp_path, monkeypatch):
    script(tmp_path / "bin/ssh", "echo No route to host >&2; exit 255")
    monkeypatch.setenv("PATH", f"{tmp_path}/bin:{os.environ['PATH']}")
    client = ClientHost("there", print)
    with pytest.raises(Voided):
        client.be_ready()
    client.await_return(0)
    with pytest.raises(RunFailed, match=r"has not come back.*No route to host") as stop:
        client.be_ready()
    assert "resume with the same --name" in stop.value.remedy


@pytest.mark.parametrize(
    ("connection", "ours"),
    [
        ("127.0.0.1 5000 127.0.0.1 22", "127.0.0.1"),
        ("0.0.0.0 5000 127.0.0.9 22", "127.0.0.1"),  # as behind a jump host, it is not ours
        ("::1 5000 ::1 22", None),
        ("", None),
    ],
)
def test_only_an_address_of_our_own_is_listened_on(connection, ours):
    assert address_towards(connection) == ours
