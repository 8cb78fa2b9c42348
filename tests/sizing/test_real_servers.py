"""Sizing from real studies of servers that sleep."""

import shlex
from pathlib import Path

import pytest
import yaml

from tests.load.llm import COMMAND
from tests.sizing.queues import Queue
from tests.support import ONE_OR_FOUR, autotune, autotune_json, toy_study, with_known_scores


def capacity_of(name):
    return autotune_json("report", name, "--target-rate", 1000)["capacity"]


def advised_words(name):
    """Reads the command that `report` prints for a study that it cannot size."""
    shown = autotune("report", name, "--target-rate", 1000).stdout
    assert "It did not measure the highest rate" in shown
    program, *words = shlex.split(shown.rpartition("Next: ")[2])
    assert program == "autotune"
    return words


def follow_the_advice(name):
    autotune(*advised_words(name))
    return capacity_of(f"{name}-rate")


@pytest.mark.studies
def test_the_command_for_a_study_at_a_set_rate_drops_that_rate_and_adds_a_limit(tmp_path):
    load = {"request_rate": 50, "input_data": "bodies.jsonl", "warmup": "0s", "duration": "200ms"}
    autotune("study", "--config", toy_study(tmp_path, load=load, trials=1), "--name", "a")
    plan = autotune_json(*advised_words("a"), "--dry-run")
    assert plan["objective"]["name"] == "max-rate" and "request_rate" not in plan["load"]


@pytest.mark.release
def test_the_command_for_a_study_without_a_gain_measures_its_baseline(tmp_path):
    keys = {"baseline": {"workers": 4}, "objective": "throughput", "slo": {"mean": "5s"}}
    study = toy_study(tmp_path, "--slots", 1, trials=1, **keys)
    autotune("study", "--config", study, "--name", "a")
    capacity = follow_the_advice("a")
    assert capacity["best"] == capacity["baseline"] and capacity["best"]["runs"] == 4
    assert capacity["best"]["host_rate"] < 100  # one request at a time, of 10 ms each


@pytest.mark.release
@pytest.mark.alone
@pytest.mark.timeout(900)
def test_the_command_for_a_gain_in_throughput_sizes_both_sides_to_within_a_tenth(tmp_path):
    flags = ("--slots", 2, "--reply-ms", 20)
    keys = {"trials": 2, "objective": "throughput", "slo": {"p50": "300ms"}, **ONE_OR_FOUR}
    with with_known_scores():
        autotune(
            "study",
            "--config",
            toy_study(tmp_path, *flags, duration="600ms", **keys),
            "--name",
            "a",
        )
    capacity = follow_the_advice("a")
    for side, service_s in (("baseline", 0.06), ("best", 0.02)):
        truth = Queue(2, service_s, 0, "p50", 0.3).true_rate(100_000)
        print(side, truth, capacity[side])
        assert capacity[side]["host_rate"] == pytest.approx(truth, rel=0.1)


@pytest.mark.release
@pytest.mark.alone
def test_a_streaming_server_is_sized_by_its_limits_on_both_times():
    """Eight slots, and replies of 20 ms and then two more tokens of 10 ms."""
    command = [*COMMAND, "--port", "{port}", "--slots", "8", "--ttft", "0.02", "--tpot", "0.01"]
    study = {
        "server": {"kind": "command", "command": command, "protocol": "openai-chat"},
        "load": {"concurrency": 16, "prompt_tokens": 20, "output_tokens": 3},
    }
    Path("study.yaml").write_text(yaml.safe_dump(study | {"tune": ["server"], "trials": 1}))
    limits = ("--slo", "ttft.p99=500ms", "--slo", "tpot.p99=50ms")
    autotune("study", "--config", "study.yaml", "--name", "a", *limits)
    truth, best = Queue(8, 0.04, 0, "p99", 0.52).true_rate(100_000), capacity_of("a")["best"]
    print(truth, best)
    assert best["host_rate"] == pytest.approx(truth, rel=0.1)
