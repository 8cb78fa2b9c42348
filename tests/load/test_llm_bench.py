"""`autotune bench` against a language model's server, through the real command."""

import csv
import json
from pathlib import Path

import pytest
import trustme

from tests.load.llm import bench, level, received, serving
from tests.support import autotune

SHORT = ("--prompt-tokens", "20", "--output-tokens", "6")


def test_a_server_that_closes_after_each_stream_is_measured_without_an_error():
    protocol, path = "openai-completions", "/llm/v1/completions"
    with serving("--ttft", 0.05, "--tpot", 0.01) as address:
        flags = (*SHORT, "--concurrency", "3", "-m", "small")
        metrics = level(f"http://{address}/llm/", *flags, protocol=protocol)
    llm = metrics["llm"]
    assert metrics["errors"] == 0 and "sent again" not in str(metrics["warnings"])
    assert {(each["path"], each["body"]["model"]) for each in received()} == {(path, "small")}
    # A busy machine only makes a sleeping server slower.
    assert llm["ttft_ms"]["p50"] > 49 and metrics["latency_ms"]["p50"] > 99
    assert llm["output_tokens_per_s"] == pytest.approx(6 * metrics["requests_per_s"])
    assert llm["prompt_tokens_per_s"] == pytest.approx(20 * metrics["requests_per_s"])
    whole = llm["ttft_ms"]["mean"] + 5 * llm["tpot_ms"]["mean"]
    assert whole <= metrics["latency_ms"]["mean"] + 0.01


@pytest.mark.studies
def test_only_the_shared_prefix_is_cached_and_repeated_prompts_are_reported():
    Path("prompts.jsonl").write_text(json.dumps("one two three four"))
    with serving() as address:
        new = level(address, "--prompt-tokens", "400", "--shared-prefix", "100", *SHORT[2:])
        bodies = [json.dumps(each["body"]) for each in received()]
        repeated = autotune(*bench(address, "--input-data", "prompts.jsonl")).stdout
    assert new["llm"]["cached_share"] == pytest.approx(0.25, abs=0.01)
    assert len(set(bodies)) == len(bodies) == new["distinct_requests"]
    assert " 100% " in repeated and "these figures may be the cache's" in repeated


@pytest.mark.studies
def test_a_sweep_shows_rates_times_formulas_and_the_levels_within_the_limits():
    with serving("--slots", 1, "--ttft", 0.001, "--tpot", 0) as address:
        flags = (*SHORT, "--concurrency-range", "1:2", "--slo", "ttft.p99=1m,tpot.p50=1m")
        shown = autotune(*bench(address, *flags, "-f", "levels.csv")).stdout
    rows = list(csv.DictReader(Path("levels.csv").read_text().splitlines()))
    assert [float(row["output_tokens_per_s"]) > 0 for row in rows] == [True, True]
    for words in ("Goodput/s", "tokens/s", "Whole reply", "TPOT = (last token", "GuideLLM"):
        assert words in shown
    assert "Every limit was kept at concurrency 1, concurrency 2." in shown
    assert max(len(line) for line in shown.splitlines() if "─" in line or " = " in line) <= 80


@pytest.mark.studies
def test_a_broken_limit_leaves_no_goodput_and_fails_the_command():
    with serving() as address:
        done = autotune(*bench(address, *SHORT, "--slo", "ttft.p99=5ms", "--json"), expect=3)
    assert json.loads(done.stdout)["levels"][0]["goodput_per_s"] == 0
    assert "ttft.p99 was" in done.stderr and "over the limit of 5 ms" in done.stderr


@pytest.mark.studies
def test_streams_that_end_in_an_error_are_errors():
    with serving("--fail-every", 2) as address:
        metrics = level(address, *SHORT, "--concurrency", "4")
    assert list(metrics["errors_by_kind"]) == ["error in the stream"]
    assert metrics["llm"]["mean_output_tokens"] == 6 and "--ctx-size" in str(metrics["warnings"])


@pytest.mark.studies
def test_a_server_that_refuses_a_forced_length_is_measured_with_a_warning():
    with serving("--ignore-eos", "refuse", "--no-usage") as address:
        metrics = level(address, *SHORT)
    assert (metrics["errors"], metrics["llm"]["mean_output_tokens"]) == (0, 5)
    assert "refuses ignore_eos" in str(metrics["warnings"])
    assert "sent no usage" in str(metrics["warnings"])


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        (("--ignore-eos", "overlook"), "does not heed ignore_eos"),
        (("--context", 23), "3 of 6 tokens came"),
    ],
)
@pytest.mark.studies
def test_a_first_reply_that_falls_short_ends_the_command_with_a_remedy(flags, words):
    with serving(*flags) as address:
        done = autotune(*bench(address, *SHORT), expect=1)
    assert words in " ".join(done.stderr.split()) and len(received()) == 1


@pytest.mark.studies
def test_a_refused_first_request_prints_its_cause_and_no_table():
    with serving("--context", 5) as address:
        done = autotune(*bench(address, *SHORT), expect=(1, 2))
    assert "exceeds the available context size" in done.stderr
    assert "Requests/s" not in done.stdout


@pytest.mark.studies
def test_a_length_is_refused_for_another_protocol():
    done = autotune(*bench("unix:no.sock", "--output-tokens", "5", protocol="http"), expect=2)
    assert "--output-tokens: is only for a language model" in done.stderr


@pytest.mark.studies
def test_a_stream_comes_through_tls_with_a_key_that_is_never_shown(monkeypatch):
    authority = trustme.CA()
    authority.cert_pem.write_to_path("ca.pem")
    authority.issue_cert("127.0.0.1").private_key_and_cert_chain_pem.write_to_path("server.pem")
    monkeypatch.setenv("API_KEY", "sk-0123456789abcdef")
    flags = ("--cacert", "ca.pem", "-H", "Authorization: Bearer ${API_KEY}", "--json")
    with serving("--certificate", "server.pem") as address:
        done = autotune(*bench(f"https://{address}/v1", *SHORT, *flags))
    (metrics,) = json.loads(done.stdout)["levels"]
    assert (metrics["errors"], metrics["llm"]["mean_output_tokens"]) == (0, 6)
    assert {each["headers"]["authorization"] for each in received()} == {
        "Bearer sk-0123456789abcdef"
    }
    assert "sk-0123" not in done.stdout + done.stderr
