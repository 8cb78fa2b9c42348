"""Summaries in Markdown, as a parser of it reads them, and the gate of `bench --slo`."""

from pathlib import Path

import pytest
from hypothesis import example, given
from hypothesis import strategies as st
from markdown_it import MarkdownIt

from autotune.errors import BadInput
from autotune.report.markdown import as_markdown, as_text
from autotune.report.summary import Figures, Summary
from tests.gates.support import printed
from tests.load.servers import http_reply, http_server
from tests.mix.support import routes_study, two_routes
from tests.support import autotune_json

PARSER = MarkdownIt("commonmark").enable(["table", "strikethrough"])


def texts_in(markdown):
    """Gives the text of each heading, item, cell and paragraph, and refuses any other markup."""
    spans = [token.children for token in PARSER.parse(markdown) if token.type == "inline"]
    kinds = {child.type for children in spans for child in children}
    assert kinds <= {"text", "code_inline", "strong_open", "strong_close"}
    return ["".join(child.content for child in children) for children in spans]


@given(st.text("ab1 \\`*_[]()<>&|~$#@:/.!-+=;", min_size=1).map(str.strip).filter(bool))
@example("[a](http://b) <img src=x> | `c` **d** _e_ &amp;")
@example("1. a")
@example("---")
def test_any_text_stays_that_text_in_every_place(text):
    summary = Summary(text, "good", [("A", text)], [Figures(["B"], [[text]], [text])], [text])
    assert texts_in(as_markdown(summary)) == [text, f"A: {text}", "B", text, text, text]


def test_nobody_is_mentioned_nothing_is_linked_and_no_password_is_shown():
    assert as_text("@team #12 www.a.b :x: a_b") == "`@team` `#12` `www.a.b` `:x:` a_b"
    assert "hunter2" not in as_text("serve --password hunter2")


@pytest.mark.studies
def test_bench_exits_3_over_a_limit_and_adds_its_summary_to_the_file():
    Path("summary.md").write_text("An earlier step")
    with http_server(lambda request: http_reply(b'{"y": 1}')) as address:

        def bench(rare, expect):
            flags = ("-u", address, "--slo", "p50=1m", "--markdown", "summary.md")
            study = routes_study(mix=two_routes(rare=rare))
            return autotune_json("bench", "--config", study, *flags, expect=expect)["limits"]

        assert bench({}, expect=0) == {"passed": True, "broken": [[]]}
        limits = bench({"slo": {"p50": "1us"}}, expect=3)
    assert not limits["passed"] and limits["broken"][0][0].startswith("rare p50 was")
    texts = texts_in(Path("summary.md").read_text().replace("<br>", " "))
    assert texts[:2] == ["An earlier step", "Passed: every limit was kept at concurrency 4."]
    assert "Failed: a limit was broken." in texts and "rare" in texts


def test_bench_has_no_summary_without_a_limit():
    with pytest.raises(BadInput, match="does nothing without --slo"):
        printed("bench", "-u", "127.0.0.1:9", "--protocol", "http", "--markdown", "s.md")
