"""The requests for a language model: generated prompts, the user's own, and their keys."""

import json
import re
from itertools import pairwise
from pathlib import Path
from statistics import fmean

import pytest

from autotune.cli.bench_flags import BenchFlags
from autotune.errors import BadInput
from autotune.files.document import Document
from autotune.files.llm_keys import check_llm_keys
from autotune.files.reading import read_document
from autotune.files.study_file import Conditions
from autotune.load.client.stamps import Requests
from autotune.load.inputs.words import WORD_LETTERS, WORDS
from autotune.load.protocols.openai import OpenAiChat
from autotune.study.objective import objective_for
from tests.llm_server import words_of
from tests.load.llm import traffic_of

HI = [{"role": "user", "content": "Hi"}]
STREAMED = {"stream": True, "stream_options": {"include_usage": True}}


def sent(count, **load):
    """Gives the first bodies as a client would send them."""
    payloads = traffic_of(**load).payloads
    requests = Requests([each.body for each in payloads], payloads)
    return [json.loads(requests[number]) for number in range(count)]


def own(text, name="prompts.jsonl", **load):
    Path(name).write_bytes(text.encode())
    return [json.loads(each.body) for each in traffic_of(input_data=name, **load).payloads]


def conditions(text):
    Path("file.yaml").write_text(text)
    return read_document(Path("file.yaml")).check(Conditions)


def test_the_words_are_distinct_and_of_one_length():
    assert len(set(WORDS)) == len(WORDS) and {len(word) for word in WORDS} == {WORD_LETTERS}


@pytest.mark.parametrize("protocol", ["openai-chat", "openai-completions"])
def test_prompts_share_their_prefix_and_no_more_even_in_another_run(protocol):
    load = {"protocol": protocol, "prompt_tokens": 40, "shared_prefix": 10}
    prompts = sorted(words_of(body) for body in sent(2000, **load))
    assert {len(words) for words in prompts} == {40}
    assert {word for words in prompts for word in words} <= set(WORDS)
    shared = [list(map(str.__eq__, *pair)).index(False) for pair in pairwise(prompts)]
    assert min(shared) == 10 and max(shared) < 20
    assert words_of(sent(1, **load)[0]) not in prompts


def test_any_stretch_of_requests_covers_its_ranges_evenly_and_the_first_is_the_longest():
    bodies = sent(600, prompt_tokens="100-300", output_tokens="10-90", shared_prefix="0-50")
    lengths = [(len(words_of(body)), body["max_tokens"]) for body in bodies]
    assert lengths[0] == (300, 90)
    assert all(100 <= prompt <= 300 and 10 <= output <= 90 for prompt, output in lengths)
    for start in range(0, 560, 37):
        means = tuple(map(fmean, zip(*lengths[start : start + 40], strict=True)))
        assert means == pytest.approx((200, 50), rel=0.1)


def test_every_form_of_prompt_is_read_from_a_file_as_an_editor_saves_it():
    lines = ["Hi", {"prompt": "Hi"}, {"messages": HI}, HI, {"url": "/", "body": {"messages": HI}}]
    text = "\ufeff# mine\r\n" + "\r\n\r\n".join(map(json.dumps, lines))
    expected = {"messages": HI, **STREAMED}
    assert own(text) == [expected] * 5
    assert own(json.dumps(lines, indent=2), "prompts.json") == [expected] * 5
    assert own("Hi\r\n\r\nHi\rHi\n", "prompts.txt") == [expected] * 3


def test_a_logged_body_keeps_its_options_and_its_text():
    text = 'é "q" \\ \n{"ignore_eos":true} \U0001f98a'
    logged = {"model": "old", "prompt": text, "max_tokens": 9, "stop": ["."], "top_p": 0.5}
    line = json.dumps(logged | {"stream": False}, ensure_ascii=False)
    assert own(line, protocol="openai-completions") == [logged | STREAMED]
    (forced,) = own(line, protocol="openai-completions", model="new", output_tokens=3)
    kept = {"prompt": text, "top_p": 0.5, **STREAMED}
    assert forced == {"model": "new", "ignore_eos": True, "max_tokens": 3, **kept}


@pytest.mark.parametrize(
    ("line", "protocol", "cause"),
    [
        ({"question": "Hi"}, "openai-chat", "it has no prompt and no messages"),
        ({"messages": "Hi"}, "openai-chat", "its messages are not a list"),
        ({"messages": HI}, "openai-completions", "openai-completions takes no messages"),
        ({"prompt": [1, 2]}, "openai-chat", "openai-chat takes no token ids"),
        ({"prompt": ["a", "b"]}, "openai-completions", "its prompt is empty, or is not one text"),
        ({"prompt": "a", "n": 2}, "openai-chat", "it asks for several replies"),
        ({"prompt": "a", "echo": True}, "openai-completions", "its echo would pass"),
        ({"prompt": "a", "max_tokens": "9"}, "openai-chat", "its max_tokens is not a whole"),
    ],
)
def test_a_line_that_is_no_prompt_is_named(line, protocol, cause):
    with pytest.raises(BadInput, match=f"prompts.jsonl, line 2: {cause}"):
        own(f'"Hi"\n{json.dumps(line)}\n', protocol=protocol)


@pytest.mark.parametrize("written", ["30-50", "30:50", "30..50", "[30, 50]", "'30 - 50'"])
def test_a_range_is_read_as_people_write_it(written):
    assert conditions(f"load:\n  output_tokens: {written}").plain() == {
        "load": {"output_tokens": "30-50"}
    }


@pytest.mark.parametrize(
    "written",
    [
        "{ttft.p99: 1s, tpot.p90: 50ms}",
        "{ttft: {p99: 1s}, tpot: {p90: 50ms}}",
        "TTFT.p99=1s, tpot.p90=50ms",
    ],
)
def test_limits_on_tokens_are_read_as_people_write_them(written):
    assert conditions(f"slo: {written}").slo.plain() == {"ttft.p99": "1s", "tpot.p90": "50ms"}


@pytest.mark.parametrize(
    ("keys", "cause"),
    [
        ("output_tokens: 0", "load.output_tokens: must be above zero"),
        ("output_tokens: 9-3", "the range 9-3 does not rise"),
        ("output_tokens: -3", "neither a length like 128 nor a range"),
        ("prompt_tokens: 3000000", "outside 0 to 2,000,000"),
        ("prompt_tokens: 64, shared_prefix: 64", "a prompt needs 4 tokens of its own"),
        ("prompt_tokens: 64, input_data: a.jsonl", "is only for generated prompts"),
    ],
)
def test_an_impossible_length_is_refused_with_its_line(keys, cause):
    with pytest.raises(BadInput, match=f"line 1: .*{re.escape(cause)}"):
        conditions(f"load: {{{keys}}}")


@pytest.mark.parametrize(
    ("text", "streamed", "words"),
    [
        ("slo: {ttft.p99: 1s}", False, "slo.ttft.p99: is only for a language model"),
        ("load: {mix: [{name: a, slo: {tpot.p99: 1s}}]}", False, "is only for a language model"),
        ("objective: tokens", False, "needs a language model's server"),
        ("{slo: {tpot.p99: 1s}, load: {output_tokens: 1}}", True, "no later token"),
        ("load: {mix: [{name: a}]}", True, "a language model's load has no parts"),
        ("rows: 100", True, "a prompt has no rows"),
        ("load: {batch_size: 4}", True, "is one prompt"),
    ],
)
def test_a_key_that_would_mean_nothing_is_refused(text, streamed, words):
    def set_up(asked):
        check_llm_keys(Document(), asked.load, asked.slo, streamed=streamed)
        objective_for(asked, streamed=streamed)
        traffic_of(**asked.load.plain())

    with pytest.raises(BadInput, match=words):
        set_up(conditions(text))


@pytest.mark.parametrize(
    ("url", "path"),
    [
        ("localhost:1", "/v1/chat/completions"),
        ("http://localhost:1/v1/", "/v1/chat/completions"),
        ("localhost:1/llm", "/llm/v1/chat/completions"),
        ("localhost:1/a/chat/completions?version=2", "/a/chat/completions?version=2"),
    ],
)
def test_a_url_is_a_base_or_the_whole_route(url, path):
    target, address = BenchFlags(url=url, protocol="openai-chat").endpoint()
    assert (address, target.access.prefix + OpenAiChat(target).path()) == ("localhost:1", path)
