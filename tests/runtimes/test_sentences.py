"""A translator's input."""

import json
from pathlib import Path
from statistics import fmean

import pytest

from autotune.errors import BadInput
from autotune.files.load_section import LoadSpec
from autotune.load.inputs.sentences import POOL
from autotune.load.preparing import prepare
from tests.runtimes.support import WORDS, hollow_translator, opened


@pytest.fixture
def traffic_of():
    server = opened("ctranslate2", hollow_translator())

    def make(content=None, **load):
        if content is not None:
            Path("ma source.txt").write_bytes(content)
            load["input_data"] = "ma source.txt"
        return prepare(server.target, LoadSpec(**load), server.signature(), 0, by_row=True)

    return make


def batches(traffic):
    return [list(traffic.decode(payload.body)["source"]) for payload in traffic.payloads]


def test_a_file_gives_the_same_sentences_however_it_was_saved(traffic_of):
    plain = "▁café w1\nw2 a\u00a0b w3\n"
    saved = "\ufeff▁café  w1 \r\n\r\n \t\r\nw2\ta\u00a0b w3"
    first, second = (traffic_of(text.encode(), batch_size=2) for text in (plain, saved))
    assert batches(first) == batches(second)
    assert sorted(batches(first)[0]) == sorted(plain.encode().splitlines())
    assert first.description == "2 sentences from ma source.txt, 2 a call"


@pytest.mark.parametrize("rows", [1, 7, 32, 600])
def test_every_batch_size_and_every_stretch_has_the_files_mix_of_lengths(traffic_of, rows):
    lengths = [1 + number // 50 for number in range(3000)]  # sorted, as some corpora are
    content = b"".join(b"w1 " * length + b"\n" for length in lengths)
    pool = [batch[0] for batch in batches(traffic_of(content, batch_size=1))]
    traffic = traffic_of(content, batch_size=rows)
    assert batches(traffic) == [[pool[row] for row in ids] for ids in traffic.row_ids]
    assert {row for ids in traffic.row_ids for row in ids} == set(range(POOL))
    sent = [len(line.split()) for batch in batches(traffic) for line in batch]
    for first in range(0, POOL - 16, 16):
        assert fmean(sent[first : first + 16]) == pytest.approx(fmean(lengths), rel=0.15)


@pytest.mark.parametrize("older", [False, True])
def test_generated_sentences_hold_the_models_own_words(traffic_of, older):
    if older:
        Path("ende/shared_vocabulary.json").unlink()
        Path("ende/source_vocabulary.txt").write_bytes("\r\n".join(WORDS).encode())
    traffic = traffic_of()
    tokens = {token for batch in batches(traffic) for line in batch for token in line.split()}
    assert tokens == {word.encode() for word in WORDS[3:]}
    assert set(traffic.rows) == {32}


@pytest.mark.parametrize(
    "content, load, words",
    [
        (b"\n \n", {}, "holds no sentence"),
        (b"w1\ncaf\xe9\n", {}, "line 2: not UTF-8"),
        (b"PK\0\0", {}, "line 1: not UTF-8 text"),
        (
            b"The house is w1\n",
            {},
            "not tokenised for this model: 75% of its tokens, such as 'The'",
        ),
        (None, {"input_data": "zero"}, "cannot be zero"),
        (None, {"shape": {"source": [8]}}, "no --shape"),
        (None, {"batch_size": 10**6}, "at most"),
    ],
)
def test_bad_input_is_named(traffic_of, content, load, words):
    with pytest.raises(BadInput, match=words):
        traffic_of(content, **load)


def test_some_unknown_tokens_are_only_mentioned(traffic_of):
    assert "(25% unknown tokens)" in traffic_of(b"w1 w2 w3 house\n").description


def test_plain_words_are_not_taken_for_a_subword_models_tokens(traffic_of):
    pieces = WORDS + [f"▁{word}" for word in WORDS[5:]]
    Path("ende/shared_vocabulary.json").write_text(json.dumps(pieces))
    with pytest.raises(BadInput, match="not tokenised"):
        traffic_of(b"w1 w2 w3 house\n")
    assert traffic_of("▁w1 w2 ▁w3 house\n".encode()).rows
