"""A secret is blanked out of logs and replies, however a server spells or cuts it."""

import base64
import json
import os
from itertools import pairwise
from urllib.parse import quote

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from autotune.host.process.short_log import HEAD_BYTES, TAIL_BYTES, ShortLog
from autotune.masking import mask_text
from autotune.memory_file import memory_file
from autotune.secrets import hide_secret
from tests.access.support import KEY


def log_of(*writes):
    """Gives the log of a server that is looked at after each write."""
    file = memory_file("log")
    log = ShortLog(file)
    for text in writes:
        os.write(log.spool, text.encode())
        log.copy()
    log.flush()
    kept = os.pread(file, 2**22, 0).decode()
    os.close(file)
    os.close(log.spool)
    return kept


@settings(suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(cuts=st.lists(st.integers(0, 60), max_size=12))
def test_a_secret_that_is_written_in_pieces_is_masked(cuts):
    hide_secret(KEY)
    text = f"k3 {KEY}{KEY} k3y/of k{KEY} k3"
    edges = [0, *sorted(cuts), len(text)]
    pieces = (text[start:end] for start, end in pairwise(edges))
    assert log_of(*pieces) == text.replace(KEY, "*" * len(KEY))


def test_no_half_of_it_is_left_where_a_long_log_is_cut():
    hide_secret(KEY)
    kept = log_of("." * (HEAD_BYTES - 8) + KEY + "." * 2**20 + KEY + "." * (TAIL_BYTES - 8))
    assert kept.count("*" * 8) == 2 and KEY[:8] not in kept and KEY[8:] not in kept


def test_nor_where_an_error_is():
    hide_secret(KEY)
    assert mask_text(f"unknown key {KEY[:10]}") == "unknown key **********"


def test_each_spelling_is_masked():
    login = base64.b64encode(b"ann:open-sesame").decode()
    for secret in (KEY, 'a"quoted"key', login, "theme=dark; session_token=abcdef123"):
        hide_secret(secret)
    spellings = (quote(KEY, safe=""), KEY.replace("/", "\\/"), 'a\\"quoted\\"key', login)
    for spelling in (*spellings, "open-sesame", "abcdef123"):
        assert mask_text(f"<{spelling}>") == f"<{'*' * len(spelling)}>"


@pytest.mark.parametrize(
    "value, name", [("prod", "X-Stage"), ("1234", "X-API-Key"), ("null", "Token")]
)
def test_a_value_too_short_to_tell_from_an_answer_is_left(value, name):
    hide_secret(value, name)
    answer = '{"y": 0.1234, "product": null}'
    assert mask_text(answer) == answer


def test_json_that_repeats_a_secret_as_a_number_stays_json():
    hide_secret("31415926535")
    assert json.loads(mask_text('{"account": 31415926535}')) == {"account": 99999999999}
