"""Bursts and replayed logs. Times are exact, since most of these run on a made-up clock."""

import bz2
import gzip
import lzma
from collections import Counter
from datetime import datetime, timedelta, timezone
from pathlib import Path

import numpy as np
import pytest

from autotune.errors import BadInput
from autotune.files.load_section import LoadSpec
from autotune.load.drive.blocks import Blocks
from autotune.load.inputs.arrival_log import read_intervals, read_timestamps
from autotune.load.inputs.replay import with_replay_settled
from tests.load.servers import after, http_server
from tests.load.simulation import Simulation, one_at_a_time, taking
from tests.load.support import level, plain_bench
from tests.support import autotune, autotune_json, toy_study

OFFSETS = [0, 0.25, 0.25, 1.5, 3]
EPOCH = 1_798_702_424
# A request every 100 ms for a minute, and 50 more at once, half-way through it.
SPIKED = sorted([*np.arange(0, 60, 0.1), *[30.05] * 50])


def log(lines, name="arrivals.log"):
    Path(name).write_text("".join(f"{line}\n" for line in lines))
    return name


def dated(form, zone=timezone.utc):
    return [datetime.fromtimestamp(EPOCH + each, zone).strftime(form) for each in OFFSETS]


def recording(server):
    times = []

    def recorded(now, number):
        times.append(now)
        return server(now, number)

    return recorded, times


def replayed(simulation, times, options=None, **keys):
    settled = with_replay_settled(LoadSpec(request_timestamps=log(times), **keys))
    return simulation.load(options, **{"duration": None} | settled.plain())


@pytest.mark.parametrize(
    "lines",
    [
        OFFSETS,
        reversed(OFFSETS),
        [EPOCH + each for each in OFFSETS],
        *([round((EPOCH + each) * 1000) * scale for each in OFFSETS] for scale in (1, 1000, 10**6)),
        ["\ufefftime,route\r", *(f'"{each:.2f}",/predict\r' for each in OFFSETS), ",", "# the end"],
        dated("%Y-%m-%dT%H:%M:%S.%fZ"),
        dated("%Y-%m-%d %H:%M:%S,%f INFO served"),
        dated('{"status": 200, "time": "%Y-%m-%dT%H:%M:%S.%f%z"}', timezone(timedelta(hours=5.5))),
        dated('10.0.0.7 - - [%d/%b/%Y:%H:%M:%S.%f %z] "POST /predict HTTP/1.1" 200'),
        dated('10.0.0.7 - - [%d/%b/%Y:%H:%M:%S.%f %z] "GET /rank?since=2026-01-01T00:00:%S" 200'),
        dated('%Y-%m-%dT%H:%M:%S.%fZ 10.0.0.7 - - [%d/%b/%Y:%H:%M:%S %z] "POST /predict" 200'),
    ],
)
def test_every_usual_form_of_a_log_gives_the_same_times(lines):
    assert read_timestamps(Path(log(lines))).times == pytest.approx(OFFSETS, abs=1e-5)


@pytest.mark.parametrize("packer", [gzip, bz2, lzma])
def test_a_rotated_log_is_called_compressed(packer):
    path = Path("access.log.2")
    path.write_bytes(packer.compress(b"0.25\n0.5\n"))
    with pytest.raises(BadInput, match="2 is compressed"):
        read_timestamps(path)


def test_a_change_of_the_clocks_leaves_no_gap():
    lines = ["2026-03-29T01:59:59.5+01:00", "2026-03-29T03:00:00.5+02:00"]
    assert list(read_timestamps(Path(log(lines))).times) == [0, 1]


def test_a_log_of_whole_seconds_is_not_taken_for_bursts():
    arrivals = read_timestamps(Path(log([EPOCH] * 200 + [EPOCH + 1] * 100)))
    assert Counter(arrivals.times.astype(int)) == {0: 200, 1: 100}
    assert max(Counter((arrivals.times * 100).astype(int)).values()) < 12
    assert arrivals.seconds == 2


def test_intervals_are_microseconds_and_the_last_one_closes_the_lap():
    arrivals = read_intervals(Path(log([100_000, 0, "2e5", 700_000])))
    assert list(arrivals.times) == pytest.approx([0, 0.1, 0.1, 0.3])
    assert arrivals.seconds == pytest.approx(1)


@pytest.mark.parametrize(
    ("keys", "lines", "words"),
    [
        ({}, [], "fewer than two requests"),
        ({}, ["1.5", "soon", "2.5"], "line 2: it does not start with a time"),
        ({}, ["0,25", "0,5"], "line 1: it has a comma that may be a decimal one"),
        ({}, ["2026-02-30 10:00:00", "2026-03-01 10:00:00"], "line 1: it has a date that does not"),
        ({}, ["2026-03-01 10:00:00", "Traceback"], "line 2: it has no date like"),
        ({}, ["31 Dec 2026 07:33:44", "31 Dec 2026 07:33:45"], "may not be its time"),
        ({}, ["id,time", f"1,{EPOCH}.5", f"2,{EPOCH}.7"], "line 2: it starts with a number"),
        ({}, [0.5, 0.5], "has the same time"),
        ({}, [0, 250, 500], "Check the unit of its times"),
        ({"concurrency": 4}, OFFSETS, "Leave out the concurrency"),
    ],
)
def test_a_log_that_cannot_be_replayed_is_refused_with_the_cause(keys, lines, words):
    with pytest.raises(BadInput) as raised:
        with_replay_settled(LoadSpec(request_timestamps=log(lines), **keys))
    assert words in f"{raised.value.message} {raised.value.remedy}"


@pytest.mark.parametrize("warmup", ["0s", "0.7s", "3.1s"])
def test_the_busiest_stretch_is_measured_whole_wherever_the_warm_up_ends(warmup):
    result = replayed(Simulation(one_at_a_time(0.01)), SPIKED, warmup=warmup, replay_span="5s")
    figures = result.measurement
    assert figures.requests == pytest.approx(100, abs=1)
    assert figures.request_rate == pytest.approx(20, abs=0.3)
    # The last of the 50 waits for all the others.
    assert figures.latency_ms.p99 == pytest.approx(500, rel=0.04)
    assert not (figures.warnings or result.overloaded)


def test_a_rate_changes_the_speed_of_a_replay_and_not_its_shape():
    server, times = recording(taking(0.001))
    replayed(Simulation(server), OFFSETS, request_rate=100, warmup="0s")
    gaps = np.diff(times[:11]) * 75  # the log has 4/3 requests a second
    assert sorted(gaps) == pytest.approx(sorted([0.25, 0, 1.25, 1.5, 0.75] * 2), abs=1e-3)


def test_each_block_of_a_switched_load_holds_the_burst_once():
    blocks = Blocks(4, 0.3, 0.4, lambda number: None, lambda: None)
    simulation = Simulation(one_at_a_time(0.01))
    result = replayed(simulation, SPIKED, {"blocks": blocks}, warmup="1s", replay_span="2s")
    counts = [result.blocks.figures_of([number]).measurement.requests for number in range(4)]
    assert counts == pytest.approx([70] * 4, abs=1)


def test_a_replay_is_not_given_up_for_its_burst_alone():
    asked = []
    options = {"give_up": lambda so_far: asked.append(so_far.seconds)}
    replayed(Simulation(taking(0.01)), SPIKED, options, replay_span="2s", duration="4s")
    assert min(asked) >= 1.99


@pytest.mark.parametrize("distribution", ["constant", "poisson"])
@pytest.mark.parametrize("busy", [(0,), (0.85, 0.85, 0.85)], ids=["one client", "three"])
def test_bursts_arrive_whole_also_while_clients_are_added(distribution, busy):
    server, times = recording(taking(0.01))
    simulation = Simulation(server, busy)
    keys = {"request_rate": 200, "burst": 10, "request_distribution": distribution}
    result = simulation.load(duration="10s", **keys)
    assert len(simulation.clients) == len(busy)
    assert set(Counter(times).values()) == {10}
    assert result.measurement.requests_per_s == pytest.approx(200, rel=0.2)


def test_a_burst_larger_than_the_usual_slots_reaches_the_server_at_once():
    simulation = Simulation(one_at_a_time(0.001))
    simulation.load(request_rate=20, burst=300, duration="1s")
    assert simulation.most_in_flight == 300


@pytest.mark.parametrize("seed", range(8))
def test_a_queue_that_a_burst_leaves_for_a_moment_is_no_overload(seed):
    keys = {"request_rate": 100, "burst": 40, "request_distribution": "poisson", "duration": "3s"}
    assert not Simulation(one_at_a_time(0.004)).load({"seed": seed}, **keys).overloaded


@pytest.mark.parametrize("replays", [False, True])
def test_a_server_that_cannot_keep_up_is_still_overloaded(replays):
    simulation = Simulation(one_at_a_time(0.1))
    if replays:
        result = replayed(simulation, SPIKED, replay_span="5s", warmup="1s")
    else:
        result = simulation.load(request_rate=20, burst=5, duration="10s")
    assert result.overloaded


def test_bench_replays_perf_analyzers_intervals():
    with http_server(after(0)) as address:
        flags = ("--request-intervals", log([0, 0, 0, 100_000]), "--warmup", "0s")
        figures = level(address, *flags, "--duration", "0.5s")
        refused = autotune(*plain_bench(address, "--burst", 5), expect=2)
    assert figures["request_rate"] == 40
    assert figures["requests"] >= 20
    assert "Bursts need an open loop" in refused.stderr
    assert "Add --request-rate. A study can also" in refused.stderr


@pytest.mark.studies
@pytest.mark.usefixtures("known_scores")
def test_a_study_replays_a_log_and_notices_when_it_has_changed(tmp_path):
    study = toy_study(tmp_path, space={"workers": [1, 4]}, trials=2)
    words = ("study", "--config", study, "--name", "log", "--request-timestamps", "arrivals.log")
    log([0, 0.01, 0.02, 0.03, 0.08])

    assert "replayed from" in " ".join(autotune(*words).stdout.split())

    result = autotune_json("report")
    assert (result["objective"]["name"], result["verdict"]) == ("p99", "gain")
    assert {run["metrics"]["request_rate"] for run in autotune_json("trials")["trials"]} == {50}
    log([0, 0.01, 0.02, 0.07, 0.08])
    assert "the replayed log's fingerprint" in " ".join(autotune(*words, expect=2).stderr.split())
