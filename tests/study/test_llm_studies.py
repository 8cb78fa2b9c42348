"""Studies of a language model's server as `kind: command`, and all that reads them."""

import csv
import io
from pathlib import Path
from types import SimpleNamespace

import pytest
import yaml

from autotune.report.llm_verdict import llm_caveats
from tests.load.llm import COMMAND, SimulatedModel
from tests.support import autotune, autotune_json

LOAD = {"concurrency": 4, "prompt_tokens": "20-40", "output_tokens": 4}


def study_file(*flags, load=None, **keys):
    """Its `workers` are the server's slots, and each stream slows the others."""
    command = [*COMMAND, "--port", "{port}", "--slots", "{workers}", "--ttft", "0.005", *flags]
    study = {
        "server": {"kind": "command", "command": command, "protocol": "openai-chat"},
        "tune": ["server"],
        "space": {"workers": [1, 4]},
        "baseline": {"workers": 1},
        "load": LOAD | {"warmup": "0s", "duration": "100ms"} | (load or {}),
        "trials": 2,
    }
    Path("study.yaml").write_text(yaml.safe_dump(study | keys))
    return "study.yaml"


@pytest.mark.studies
def test_every_view_of_a_gain_in_tokens_shows_the_latency_that_bought_it(known_scores):
    shown = autotune("study", "--config", study_file("--crowding", "0.01"), "--name", "a").stdout
    assert "Confirmed gain in output tokens a second" in shown
    assert "4 requests in flight, 20-40 tokens in, 4 out" in shown
    assert "TPOT rose from" in shown and "TPOT = (last token - first token)" in shown
    assert shown.count("Every reply had 4 tokens") == 1
    verdict = autotune_json("report", "a", "--html", "a.html")
    assert verdict["objective"] == {"name": "tokens", "unit": "tokens/s"}
    assert verdict["best"]["metrics"]["llm"]["tpot_ms"]["p50"] > 5
    views = [autotune(*command).stdout for command in (("trials", "a"), ("compare", "a:0", "a:1"))]
    for view in (shown, *views, Path("a.html").read_text()):
        assert all(words in view for words in ("Output tokens/s", "TTFT p99", "TPOT p99"))
        assert "Inferences/s" not in view
    listed = autotune("trials", "a", "--csv", "--where", "tpot.p50>0ms").stdout
    assert all(float(row["ttft_p99_ms"]) > 5 for row in csv.DictReader(io.StringIO(listed)))
    autotune("export", "a", "-o", "tuned.yaml")
    assert yaml.safe_load(Path("tuned.yaml").read_text())["load"].items() >= LOAD.items()


@pytest.mark.studies
def test_more_tokens_do_not_win_when_they_break_the_limit_on_each_token(known_scores):
    config = study_file("--crowding", "0.1", objective="throughput", slo={"tpot.p50": "100ms"})
    shown = autotune("study", "--config", config, "--name", "a", expect=(0, 3)).stdout
    assert "Confirmed gain" not in shown and "output tokens/s, TTFT p99" in shown
    baseline, candidate = autotune_json("trials", "a")["trials"]
    assert (baseline["state"], candidate["state"]) == ("ok", "infeasible")
    assert "tpot.p50 was" in candidate["reason"]


def test_a_gain_from_shorter_replies_is_named():
    def runs(tokens):
        result = SimulatedModel(0.1, 0.01).load(output_tokens=tokens, warmup="0s", duration="1s")
        return [SimpleNamespace(metrics=result.measurement)]

    def caveats(tokens):
        verdict = SimpleNamespace(recommends=True, baseline_runs=runs(20), best_runs=runs(tokens))
        return dict(llm_caveats(verdict))

    assert caveats(19) == {}
    assert caveats(10)["Replies"].startswith("They fell from 20.0 to 10.0 tokens")


@pytest.mark.studies
def test_a_limit_alone_asks_for_the_highest_rate_and_lengths_have_defaults():
    load = {"prompt_tokens": None, "output_tokens": None, "shared_prefix": 100}
    flags = ("--slo", "ttft.p99=500ms", "--slo", "tpot.p99=50ms", "--dry-run")
    plan = autotune_json("study", "--config", study_file(load=load), *flags)
    assert plan["objective"]["name"] == "max-rate"
    assert (plan["load"]["prompt_tokens"], plan["load"]["output_tokens"]) == (228, 64)


@pytest.mark.studies
def test_a_flag_for_own_prompts_beats_the_files_generated_ones():
    Path("prompts.txt").write_text("Hi\n")
    flags = ("--input-data", "prompts.txt", "--dry-run")
    load = autotune_json("study", "--config", study_file(), *flags)["load"]
    assert "prompt_tokens" not in load and load["output_tokens"] == 4
