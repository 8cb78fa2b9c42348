"""Whole studies of a running server, through the real command."""

import json
import os
import pty
import signal
from pathlib import Path

import pytest
import yaml

from autotune.host.machine.attached import attach_to
from tests.attach.support import in_background, live_server, switched_runs
from tests.host.trees import as_root, kernel_files, wait_until
from tests.support import autotune, autotune_json

pytestmark = pytest.mark.studies
# A budget of 25 s holds the fewest blocks only just, and so not always.
BRIEFLY = ("--time-budget", "30s", "--yes", "--seed", 1)
LOAD = ("--concurrency", 4, "--time-budget", "50s")  # starting our client takes time in each run


@pytest.mark.release
def test_a_true_gain_under_our_load_is_an_ordinary_result():
    with live_server("--reply-ms", 30, "--batch", 0.3) as server:
        result = autotune_json(*server.loaded, *BRIEFLY, *LOAD, "--name", "live")
        assert (result["verdict"], result["changes"]["sched_policy"]) == ("gain", "batch")
        assert any("one start" in note for note in result["notes"])
        server.check_untouched()

        assert "--pid PID" in autotune("export", "-o", "tuned.yaml").stdout
        assert "server" not in yaml.safe_load(Path("tuned.yaml").read_text())
        autotune("apply", "tuned.yaml", "--pid", server.process.pid)
        assert attach_to(server.process.pid).settings()["sched_policy"] == "batch"
        autotune("revert")
        server.check_untouched()
        again = autotune(*server.loaded, *BRIEFLY, *LOAD, "--name", "live", expect=2)
    assert "never resumes" in again.stderr
    assert "never resumed" in autotune("study", "--name", "live", expect=2).stderr
    assert "--pid PID" in autotune("run", "tuned.yaml", expect=2).stderr


def test_a_true_gain_is_read_from_counters_that_lag_after_a_yes():
    ours, theirs = pty.openpty()
    os.write(ours, b"y\n")
    # Its clients also send a little more, so that chance cannot show them sending less.
    gain = ("--batch", 0.5, "--batch-rate", 1.1)
    with live_server("--rate", 200, *gain, "--lag-s", 0.05) as server:
        result = autotune_json(*server.counted, "--time-budget", "30s", stdin=theirs)
        server.check_untouched()
    os.close(ours), os.close(theirs)
    assert (result["verdict"], result["changes"]["sched_policy"]) == ("gain", "batch")
    assert result["gain"]["percent"] == pytest.approx(100, abs=15)
    assert any("server's own count" in note for note in result["notes"])
    assert "Mean ms" in autotune("report").stdout
    autotune("report", "--html", "page.html")
    assert "autotune revert" in Path("page.html").read_text()


def test_a_lower_latency_with_fewer_requests_is_no_gain():
    with live_server("--rate", 200, "--batch", 0.5, "--batch-rate", 0.5) as server:
        result = autotune_json(*server.counted, *BRIEFLY)
    assert (result["verdict"], result["profile"]) == ("no_gain_shown", None)
    assert "fewer requests" in result["inconclusive"]["cause"]


@pytest.mark.parametrize(
    ("objective", "swing_s"), [("latency", 0.5), ("latency", 3), ("efficiency", 1)]
)
def test_traffic_that_doubles_and_halves_is_no_gain(objective, swing_s):
    with live_server("--rate", 200, "--swing-s", swing_s) as server:
        result = autotune_json(*server.counted, *BRIEFLY, "--objective", objective)
    assert (result["verdict"], result["changes"]) == ("no_gain_shown", {})
    assert len(switched_runs()) >= 4


@pytest.mark.parametrize(
    ("way", "batch", "flags", "reason"),
    [
        ("loaded", "fails", LOAD, "requests failed"),
        ("loaded", 60, (*LOAD, "--slo", "p50=100ms"), "over the limit of 100 ms"),
        ("counted", "fails", (), "requests failed"),
        ("counted", 5, ("--slo", "p99=10ms"), "breaks the p99 limit"),
        ("counted", 5, ("--slo", "mean=8ms"), "over the limit of 8 ms"),
    ],
)
def test_a_value_that_does_harm_is_tried_once(way, batch, flags, reason):
    with live_server("--rate", 200, "--batch", batch, "--lag-s", 0.05) as server:
        result = autotune_json(*getattr(server, way), *BRIEFLY, *flags)
        assert server.count("batch_spells_total") == 1
        server.check_untouched()
    (note,) = [note for note in result["notes"] if "undone at once" in note]
    assert note.startswith("sched_policy=batch") and reason in note
    assert "sched_policy" not in result["changes"]


@pytest.mark.parametrize(
    ("way", "event", "cause"),
    [
        ("loaded", "kill", "ended or restarted"),
        ("counted", "kill", "ended or restarted"),
        ("counted", "reset", "counters went back"),
        ("counted", "quiet", "too little traffic"),
    ],
)
def test_a_server_that_restarts_or_goes_quiet_is_inconclusive(way, event, cause):
    with live_server("--rate", 200, "--batch", 0.5) as server:
        words = (*getattr(server, way), *BRIEFLY, *(LOAD if way == "loaded" else ()), "--json")
        with in_background(*words) as study:
            wait_until(lambda: server.count("batch_spells_total"))
            server.process.kill() if event == "kill" else Path(event).touch()
            result = json.loads(study.stdout.read())
            assert study.wait() == 0
    assert (result["conclusive"], result["profile"]) == (False, None)
    assert cause in result["inconclusive"]["cause"]


@pytest.mark.parametrize("rate", [(), ("--rate", 3)])
def test_too_little_traffic_switches_nothing(rate):
    with live_server(*rate) as server:
        done = autotune(*server.counted, *BRIEFLY)
        assert server.count("batch_spells_total") == 0
    assert "Inconclusive: the server has too little traffic" in done.stdout
    autotune("report", "--html", "page.html")


@as_root
def test_an_interruption_puts_the_server_and_the_host_back(host_root):
    before = kernel_files(host_root)
    with live_server("--rate", 200) as server:
        words = (*server.counted, "--tune", "host,process", "--yes")
        with in_background(*words) as study:
            wait_until(lambda: kernel_files(host_root) != before)
            wait_until(lambda: attach_to(server.process.pid).settings()["sched_policy"] == "batch")
            study.send_signal(signal.SIGINT)
            assert "as they were" in study.stdout.read()
            assert study.wait() == 130
        server.check_untouched()
    assert kernel_files(host_root) == before
    assert "No verdict yet" in autotune("report").stdout
