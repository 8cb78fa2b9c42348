"""From a study file and flags to the plan, or to the mistake."""

import json
from pathlib import Path

import pytest
from typer.testing import CliRunner

from autotune.cli.main import app
from autotune.errors import BadInput
from tests.support import autotune, autotune_json

CLEAN = """\
server:
  kind: command
  command: [sleep, "{port}", "{workers}", "{mode}"]
  protocol: http
tune: [server]
space:
  workers: {low: 1, high: 16, log: true}
  mode: ["007", "1.10", "no"]
  transparent_hugepage_mode: [always, never]
baseline: {workers: 32, mode: "007"}
load: {concurrency: 16, input_data: bodies.jsonl, warmup: 1s, duration: 3s}
objective: throughput
slo: {p99: 20ms}
trials: 40
seed: 1
"""


def write(text):
    folder = Path("my études")
    folder.mkdir(exist_ok=True)
    (folder / "bodies.jsonl").write_text('{"x": 1}\n')
    (folder / "study.yaml").write_bytes(text if isinstance(text, bytes) else text.encode())
    return str(folder / "study.yaml")


def plan(text, *flags):
    """In this process, as these are many and start nothing."""
    words = ["study", "--config", write(text), "--name", "x", "--dry-run", "--json", *flags]
    return json.loads(CliRunner().invoke(app, words, catch_exceptions=False).stdout)


def test_a_dry_run_shows_the_plan_and_writes_nothing():
    typed = CLEAN.replace("high: 16", "high: '1.6e1'").replace("always", "Always")
    saved = "\ufeff# ours\n---\n" + typed.replace("\n", "  # why\r\n\r\n")
    shown = autotune_json("study", "--config", write(saved), "--dry-run")
    assert shown["space"] == {
        "workers": list(range(1, 17)),
        "mode": ["007", "1.10", "no"],
        "transparent_hugepage_mode": ["always", "never"],
    }
    assert shown["baseline"]["workers"] == 32
    assert shown["load"]["input_data"] == str(Path("my études/bodies.jsonl").absolute())
    assert not Path("results").exists()


def test_a_decimal_point_asks_for_fractions():
    shown = plan(CLEAN.replace("{low: 1, high: 16, log: true}", "{low: 0.0, high: 1.0}"))
    assert shown["space"]["workers"] == [step / 8 for step in range(9)]


def test_a_flag_beats_the_file():
    shown = plan(CLEAN, "--trials", "5", "--request-rate", "50", "--objective", "p99")
    assert (shown["trials"], shown["load"]["request_rate"]) == (5, 50)
    assert "concurrency" not in shown["load"]


@pytest.mark.parametrize(
    ("old", "new", "words"),
    [
        ("trials", "trails", "line 14: trails: unknown key. Did you mean trials?"),
        ("p99: 20ms", "p99: 20", "line 13: slo.p99: 20 has no unit"),
        ("trials: 40", "trials: 1,5", "line 14: trials: 1,5 is ambiguous"),
        ("trials: 40", "trials: 0", "line 14: trials: 0 is outside"),
        ("seed: 1", "trials: 4", "line 15: trials: repeats the key of line 14"),
        ("  protocol", "\tprotocol", "line 4: not valid YAML"),
        ('"{port}"', "{port}", "line 3: server.command: expected text; put quotes around braces"),
        ("low: 1,", "low: 20,", "line 7: space.workers: low is above high"),
        ("low: 1,", "min: 1,", "line 7: space.workers.min: unknown key"),
        ("[always, never]", "[sometimes]", "line 9: space.transparent_hugepage_mode: 'sometimes'"),
        ("[always, never]", "[]", "line 9: space.transparent_hugepage_mode: give a value"),
        ("hugepage_mode", "hugepage", "unknown knob. Did you mean transparent_hugepage_mode?"),
        ("workers: 32, ", "", "line 7: space.workers: {workers} has no baseline"),
        ("workers: 32", "workers: 2, transparent_hugepage_mode: never", "the host has always"),
        ("kind: command", "kind: nginx", "line 2: server.kind: 'nginx' is not one of"),
        (
            "concurrency: 16",
            "concurrency: 2, request_rate: 5",
            "line 11: load: give a concurrency or",
        ),
        ("throughput", "p99", "needs a request rate"),
        ("bodies.jsonl", "gone.jsonl", "gone.jsonl: No such file"),
        (CLEAN, "", "the file is empty"),
        (CLEAN, "- a\n", "not a mapping"),
        ("seed: 1", "seed: &a [*a]", "over 20 levels"),
    ],
)
def test_a_mistake_is_named_with_its_line(old, new, words):
    with pytest.raises(BadInput) as raised:
        plan(CLEAN.replace(old, new))
    assert words in f"{raised.value.message} {raised.value.remedy}"


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        (["--time-budget", "10"], "--time-budget: 10 has no unit"),
        (["--slo", "20ms"], "--slo: cannot read"),
        (["--slo", "p42=20ms"], "--slo: unknown key"),
        (["--tune", "host,kernel"], "--tune: 'kernel' is not one of"),
        (["--concurrency", ""], "--concurrency is empty"),
        (["--name", "../up"], "cannot be a study's name"),
        (["--server-cpus", "4000"], "--server-cpus"),
    ],
)
def test_a_bad_flag_is_named(flags, words):
    with pytest.raises(BadInput) as raised:
        plan(CLEAN, *flags)
    assert words in raised.value.message


def test_an_unknown_key_of_a_flag_is_named_with_the_one_that_was_meant():
    with pytest.raises(BadInput) as raised:
        plan(CLEAN, "--slo", "ttft=500ms")
    assert raised.value.message == "--slo: unknown key 'ttft'."
    assert "ttft.p99" in raised.value.remedy


def test_a_bad_file_ends_with_one_message_and_nothing_made():
    done = autotune("study", "--config", write(CLEAN.encode("utf-16")), expect=2)
    assert done.stderr.splitlines() == [
        "Error: my études/study.yaml, line 1: not UTF-8 text.",
        "Save it as UTF-8.",
    ]
    assert not Path("results").exists()
