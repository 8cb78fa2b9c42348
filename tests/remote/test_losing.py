"""Studies over a real sshd that lose their client host while a load is in flight."""

import json
import os
import signal
from pathlib import Path

import pytest
import yaml

from autotune.units import format_cpus
from tests.host.trees import wait_until
from tests.remote.machines import CLIENT, NAME, TUNER, finished, ip
from tests.remote.support import LOAD, asked, held_midway, remote_study, words_of
from tests.support import autotune, autotune_json


def voided_runs():
    runs = autotune_json("trials", "--all")["trials"]
    return [run["reason"] for run in runs if run["state"] == "voided"]


@pytest.mark.studies
def test_a_study_survives_a_client_that_is_killed(known_scores, machines):
    words = remote_study("--holds-at", 4, trials=2, client_host=None)
    study = held_midway(machines, *words, "--client-host", f"root@{NAME}", "--json")
    (agent,) = machines.client_side("-m autotune client")
    assert machines.client_side("sender")
    agent.kill()
    Path("hold").unlink()
    out, shown = finished(study)

    result, cpus = json.loads(out), sorted(os.sched_getaffinity(0))
    assert (result["verdict"], result["changes"]) == ("gain", {"workers": 4})
    (reason,) = voided_runs()
    assert f"the client host root@{NAME} was lost" in reason
    assert len(machines.ssh_calls()) == 2
    wait_until(machines.has_nothing_left)

    # The client's clock is a day ahead, and no reply is quicker than the server's sleep.
    metrics = result["baseline"]["metrics"]
    assert 30 <= metrics["latency_ms"]["p50"] < 20_000 and 0 < metrics["requests_per_s"] <= 4 / 0.03
    assert set(asked("host", peer=CLIENT)) == {TUNER}
    assert set(asked("host")) == {TUNER, "127.0.0.1"}  # the rehearsal is of what ships
    assert f"Runs listen on {TUNER} only" in words_of(shown)

    assert all(each == cpus for each in asked("cpus"))
    assert (result["server_cpus"], result["client_cpus"]) == (format_cpus(frozenset(cpus)), None)
    assert result["client_host"] == f"root@{NAME}"
    profile = Path(result["profile"]).read_text()
    assert yaml.safe_load(profile)["client_host"] == f"root@{NAME}" and TUNER not in profile
    assert "holds the server to" not in words_of(autotune("export", "-o", "p.yaml").stdout)


@pytest.mark.release
def test_a_link_that_stays_silent_stops_the_study_until_it_is_resumed(known_scores, machines):
    words = remote_study("--holds-at", 1, trials=2, baseline={"workers": 4})
    study = held_midway(
        machines, *words, "--name", "a", "--time-budget", "1h", "--start-timeout=5s"
    )
    machines.set_link("down")
    Path("hold").unlink()
    said = words_of(finished(study, expect=1)[1])
    assert f"The client host {NAME} was lost, and has not come back" in said
    assert "resume with the same --name" in said
    (reason,) = voided_runs()
    assert "the link was silent" in reason
    wait_until(machines.has_nothing_left, 60)  # though the agent has heard no goodbye

    machines.set_link("up")
    assert "Resuming after 1 finished run" in machines.autotune("study", "--name", "a")
    assert autotune_json("report", "a")["verdict"] == "no_gain_shown"


@pytest.mark.release
def test_a_study_goes_on_when_the_link_is_back(known_scores, machines):
    study = held_midway(machines, *remote_study("--holds-at", 4, trials=2))
    machines.set_link("down")
    Path("hold").unlink()
    next(line for line in study.stdout if "Waiting up to 2m" in line)
    machines.set_link("up")
    assert "Confirmed gain" in finished(study)[0]
    assert len(voided_runs()) == 1


@pytest.mark.release
def test_a_killed_sender_voids_only_its_run(known_scores, machines):
    study = held_midway(machines, *remote_study("--holds-at", 1))
    (sender,) = machines.client_side("sender")
    sender.kill()
    Path("hold").unlink()
    finished(study)
    assert "A client process ended early (signal 9)" in voided_runs()[0]


@pytest.mark.release
def test_a_load_that_is_cut_off_while_ssh_lives_is_not_blamed_on_the_settings(machines):
    words = remote_study("--holds-at", 1, load=LOAD | {"timeout": "2s"}, start_timeout="5s")
    study = held_midway(machines, *words)
    ip(machines.client, "rule add priority 1 sport 22 table main", "rule add priority 2 blackhole")
    assert "cannot reach this host" in words_of(finished(study, expect=1)[1])
    assert "was cut off" in voided_runs()[0]


@pytest.mark.release
@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGKILL])
def test_a_tuner_that_is_ended_leaves_nothing_on_the_client_host(machines, number):
    study = held_midway(machines, *remote_study("--holds-at", 1))
    study.send_signal(number)
    finished(study, expect=130 if number == signal.SIGINT else -number)
    wait_until(machines.has_nothing_left)
