"""Only real answers count, whatever a server sends with a status of success."""

import gzip
import json
import math
import uuid
import zlib

import pytest
from hypothesis import given
from hypothesis import strategies as st

from autotune.files.load_section import LoadSpec
from autotune.load.client import sender
from autotune.load.client.marks import by_fields
from autotune.load.client.messages import NO_ROUTE, Job
from autotune.load.drive import probe as probing
from autotune.load.drive import sorter as sorting
from autotune.load.drive.probe import Refused, probe
from autotune.load.drive.sorter import Sorter
from autotune.load.preparing import prepare
from autotune.load.protocols.protocol import NotReady
from autotune.load.replies import kept
from autotune.load.replies.parts import size_of
from autotune.load.tensors import Signature, TensorSpec
from autotune.load.traffic import Target
from autotune.study.modes.replies import answers_in
from autotune.study.runs import answers_file
from autotune.study.runs.answers import Answers
from tests.load.servers import http_reply, http_server
from tests.load.support import QUICK, bodies, load, plain_bench, plain_traffic
from tests.support import autotune

SIGNATURE = Signature((TensorSpec("x", "FP32", (-1, 2)),), (TensorSpec("y", "FP32", (-1,)),), True)
PROTOCOLS = ["http", "kserve-http", "kserve-grpc", "tfserving-rest", "tfserving-grpc"]


def traffic_of(protocol="http", inputs=4):
    if protocol != "http":
        return prepare(Target(protocol, "m"), LoadSpec(input_data="zero"), SIGNATURE, 0)
    lines = "".join(f'{{"x": {n}}}\n' for n in range(inputs))
    return prepare(Target("http", ""), LoadSpec(input_data=bodies(lines)), None, 0)


def encoded(reply):
    return reply if isinstance(reply, bytes) else json.dumps(reply).encode()


class Replayed:
    """Takes `reply(n)` for each request through a real sender and sorter, with no server."""

    lost = None

    def __init__(self, reply, count=600, traffic=None, per_report=50):
        self.traffic = traffic = traffic or traffic_of()
        job = Job(NO_ROUTE, traffic.payloads, 0, "", poisson=False, timeout=9, by_content=False)
        client, sorter = sender.Sender(job, lambda *_: self, by_fields), Sorter(traffic)
        results, self.largest_report = [], 0
        for n in range(count):
            client.reply((float(n), n % len(traffic.payloads), 0), encoded(reply(n)))
            if (n + 1) % per_report == 0 or n == count - 1:
                report = client.report(last=n == count - 1)
                sent = sum(map(len, (*report.examples.values(), *report.latest.values())))
                self.largest_report = max(self.largest_report, sent)
                results.append(sorter.sort(0, report))
        results.append(sorter.finish())
        self.good = sorted(int(n) for each in results for n in each.answers[:, 0])
        self.bad = sorted(int(failed.start) for each in results for failed in each.failures)
        self.words, self.replies = " ".join(sorter.words.values()), sorter.replies

    def answers(self):
        return answers_in(self.traffic, self.replies)

    def oldest(self):
        return math.inf

    def cancel(self, before):
        return []


GOOD = {"id": "a1", "label": "cat", "score": 0.5}
ERRORS = {
    "error field": {"error": "overloaded"},
    "of the same size": {"id": "a1", "label": "cat", "error": "x"},
    "nested error": GOOD | {"error": {"code": 429, "message": "slow down"}},
    "status": GOOD | {"status": "error"},
    "message": {"id": "a1", "message": "slow down"},
    "unknown words": {"shed": 1},
    "nulls": {"id": "a1", "label": None, "score": None},
    "other type": GOOD | {"score": "N"},
    "empty object": {},
    "null": None,
    "text": b"please wait",
    "page": b"<html><h1>Maintenance</h1></html>",
    "blank": b"\n",
    "gzipped": gzip.compress(b'{"detail": "slow down"}'),
}


@pytest.mark.parametrize("error", ERRORS)
def test_a_reply_without_the_answer_is_an_error(error):
    for bad in ([413], [0], range(0, 600, 3)):
        done = Replayed(lambda n, bad=bad: ERRORS[error] if n in bad else GOOD)
        assert (done.bad, len(done.good)) == (list(bad), 600 - len(bad))
        assert {reply for each in done.replies.values() for reply in each} == {encoded(GOOD)}


def test_errors_stay_errors_when_they_are_most_of_the_replies_or_all_of_the_first():
    done = Replayed(lambda n: {"message": "busy"} if n % 7 else GOOD)
    assert done.good == list(range(0, 600, 7))
    done = Replayed(lambda n: {"message": "busy"} if n < 120 else GOOD)
    assert done.bad == list(range(120))
    assert done.words == 'it lacks label: {"message": "busy"}'


@pytest.mark.parametrize("partial", [{"label": "cat"}, {"label": "cat", "score": None}])
def test_a_field_that_is_seldom_missing_is_not_optional(partial):
    done = Replayed(lambda n: partial if n % 101 == 7 else GOOD)
    assert (done.bad, len(done.good)) == (list(range(7, 600, 101)), 594)
    assert "it lacks score" in done.words


def test_a_field_that_is_missing_among_the_very_first_replies_is_not_optional_either():
    assert Replayed(lambda n: {"label": "cat"} if n == 2 else GOOD, per_report=4).bad == [2]


def test_an_answer_in_a_message_field_or_in_text_has_errors_too():
    for good, bad in [({"message": "hi"}, {"detail": "go"}), (b"it is cat", b"too busy!")]:
        assert Replayed(lambda n, good=good, bad=bad: bad if n == 77 else good).bad == [77]


HEALTHY = {
    "optional field": lambda n: GOOD | ({"note": "x"} if n % 3 else {}),
    "rare extra field": lambda n: GOOD | ({"warning": "x"} if n % 97 == 0 else {}),
    "two optional fields": lambda n: GOOD | {"ab"[n % 3 > 0]: 1},
    "null at times": lambda n: GOOD | {"note": None if n % 5 == 0 else "x"},
    "null for one input": lambda n: {"label": None if n % 4 == 0 else "cat"},
    "lists of any length": lambda n: {"hits": [{"id": k, "score": 0.5} for k in range(n % 5)]},
    "a rare empty list": lambda n: [GOOD] * (n % 99 > 0),
    "an error field with no error": lambda n: GOOD | {"error": [None, "", False, 0.1, []][n % 5]},
    "fields by input": lambda n: [{"vector": [1.5]}, {"label": "a"}, {}, {"status": "ok"}][n % 4],
    "whole or decimal": lambda n: {"score": [1, 0.5, math.nan][n % 3]},
    "json lines": lambda n: b'{"token": "a"}\n' * (1 + n % 3),
    "text by input": lambda n: [b"42", b"cat", b"error", b"true"][n % 4],
    "ids as keys": lambda n: {"scores": {f"key{n}": 0.5}},
}


@pytest.mark.parametrize("server", HEALTHY)
def test_good_replies_may_differ_in_form(server):
    assert Replayed(HEALTHY[server]).good == list(range(600))


def test_ids_and_numbers_do_not_make_every_reply_a_new_form():
    replies = (
        {
            "id": f"x{n:03}{chr(103 + n % 19)}",
            "text": f"some long words {chr(103 + n % 17)}",
            "y": 100 + n,
        }
        for n in range(500)
    )
    assert len({by_fields(encoded(reply)) for reply in replies}) == 1


def tensors(data, datatype="FP32", name="y"):
    return {"outputs": [{"name": name, "datatype": datatype, "shape": [1], "data": data}]}


@pytest.mark.parametrize(
    "protocol, good, bad",
    [
        ("kserve-http", tensors([0.25]), tensors(["x"], "BYTES")),
        ("kserve-http", tensors([0.25]), tensors([0.2], name="yy")),
        ("kserve-http", tensors([0.25]), {"error": "x" * 65}),
        ("tfserving-rest", {"outputs": [0.25]}, {"outputs": ["no"]}),
        ("tfserving-rest", {"outputs": [0.25]}, {"outputs": [None]}),
        ("tfserving-rest", {"outputs": [0.25]}, {"error": "busy.."}),
    ],
)
def test_an_error_as_long_as_an_answer_is_caught_over_a_tensor_protocol(protocol, good, bad):
    assert len(encoded(good)) == len(encoded(bad))
    assert Replayed(lambda n: bad if n == 99 else good, traffic=traffic_of(protocol)).bad == [99]


def bare_deflate(content):
    return zlib.compress(content)[2:-4]


def stamped(n, score):
    return {"id": uuid.uuid4().hex, "took": n, "score": score}


FORMS = {
    "json": stamped,
    "gzip": lambda n, score: gzip.compress(encoded(stamped(n, score)), mtime=n),
    "deflate": lambda n, score: zlib.compress(encoded(stamped(n, score))),
    "bare deflate": lambda n, score: bare_deflate(encoded(stamped(n, score))),
    "in a list": lambda n, score: {"hits": [stamped(n, 0.1), stamped(n, score)]},
    "mixed list": lambda n, score: [["cat", score], ["dog", None]],
    "json lines": lambda n, score: b'{"id": %d}\r\n{"score": %r}\r\n' % (n, score),
    "text": lambda n, score: b"10:00:%02d id=x%d score=%r, 1.5ms" % (n % 60, n, score),
    "not utf-8": lambda n, score: b"caf\xe9 %d %r" % (n, score),
}


@pytest.mark.parametrize("form", FORMS)
def test_what_is_stable_is_compared_within_the_tolerance(form, tmp_path):
    def check(settings, score):
        seen = Replayed(lambda n: FORMS[form](n, score), 24).answers()
        return Answers(tmp_path / "answers.npz", 1e-3).check(settings, seen)

    assert check("baseline", 0.5) is None
    assert check("near", 0.50004) is None
    assert check("far", 0.51).endswith("is 0.51, not 0.5")


def test_an_optional_field_is_compared_where_it_is_there(tmp_path):
    def check(settings, **extra):
        seen = Replayed(lambda n: {"y": 1} | (extra if n % 3 else {}), 24).answers()
        return Answers(tmp_path / "answers.npz", 1e-3).check(settings, seen)

    assert check("baseline", note="a") is None
    assert check("same", note="a") is check("null", note=None) is None
    assert check("other", note="b") == "output note is 'b', not 'a'"


def test_an_output_that_varies_must_still_be_there(tmp_path):
    answers = Answers(tmp_path / "answers.npz", 1e-3)
    seen = Replayed(lambda n: {"model": "m", "y": n}, 24).answers()
    answers.check("baseline", seen)
    assert (answers.varying, answers.count_compared(seen)) == ({"y"}, 0)
    assert "y is missing" in answers.check("other", Replayed(lambda n: {"model": "m"}).answers())


ODD = [
    b"[" * 100_000,
    *(b"[" * depth + b"1" + b"]" * depth for depth in (17, 33, 70, 900, 5000)),
    b'{"a":' * 900 + b"1" + b"}" * 900,
    *(b"9" * digits for digits in (20, 400, 5000)),
    b"[1e999, -1e999, NaN, 1e308, -1e308]",
    b"[18446744073709551615, -1]",
    b'{"\\ud800\\u0000": "\\udfff"}',
    b'{"error": "\\ud800"}',
    b'"\xff\xfe"',
    b"\xff\xfe\x00",
    b"1e+999999 -0.0 .",
    b'{"a": 1}\n{"a": ',
    b'{"": {"": []}, "layout": 1, "word 1": {}}',
    b"\x1f\x8b\x08",
    gzip.compress(b""),
    gzip.compress(b"a") * 5000,
    json.dumps({f"k{n}": n for n in range(999)}).encode(),
]


def survives(traffic, reply, path):
    """Takes a reply through every step, as the right answer and as another run's."""
    done = Replayed(lambda n: reply, 2, traffic)
    path.unlink(missing_ok=True)
    assert Answers(path, 1e-3).check("baseline", done.answers()) is None
    answers = Answers(path, 1e-3)
    assert answers.check("same", done.answers()) is None
    wrong = answers.check("other", Replayed(lambda n: b"[7.5]", 2, traffic).answers())
    assert len(f"{done.words} {wrong}".encode()) < 4000


@pytest.mark.parametrize("protocol", PROTOCOLS)
def test_no_odd_reply_raises(protocol, tmp_path):
    traffic = traffic_of(protocol)
    wrappings = [b"%s"]
    if protocol == "tfserving-rest":
        wrappings.append(b'{"outputs": %s}')
    if protocol == "kserve-http":
        for good in (tensors("?"), tensors("?", "BYTES"), tensors([1], name="?")):
            wrappings.append(encoded(good).replace(b'"?"', b"%s"))
    for wrapping in wrappings:
        for reply in ODD:
            survives(traffic, wrapping % reply, tmp_path / "answers.npz")


def test_no_json_and_no_bytes_raise(tmp_path):
    leaves = st.none() | st.booleans() | st.integers() | st.floats() | st.text()
    values = st.recursive(
        leaves, lambda inner: st.lists(inner) | st.dictionaries(st.text(), inner), max_leaves=12
    )
    traffic = traffic_of()

    @given(values | st.binary(min_size=1))
    def check(reply):
        survives(traffic, reply, tmp_path / "answers.npz")

    check()


def test_a_gzip_bomb_is_an_error_and_is_not_unpacked():
    bomb = gzip.compress(bytes(2**24), 1) * 64
    assert Replayed(lambda n: bomb, 8).words.startswith("it unpacks to over 32")


def test_memory_and_the_file_do_not_grow_with_inputs_times_reply_size(tmp_path, monkeypatch):
    for owner, name in [
        (sender, "_MOST_BYTES"),
        (kept, "WHOLE_BYTES"),
        (answers_file, "WHOLE_BYTES"),
    ]:
        monkeypatch.setattr(owner, name, 200_000)
    monkeypatch.setattr(sorting, "_FREE_S", math.inf)
    traffic, path = traffic_of(inputs=100), tmp_path / "answers.npz"

    def run(last_text="a", last_number=0.5):
        def reply(n):
            text, number = (last_text, last_number) if n % 100 == 99 else ("a", 0.5)
            return {"text": "a" * 50_000 + text, "y": [0.25] * 999 + [number]}

        return Replayed(reply, 500, traffic, per_report=20)

    done = run()
    every = [reply for several in done.replies.values() for reply in several[:1]]
    assert sum(len(r) if isinstance(r, bytes) else size_of(r) for r in every) < 500_000
    assert done.largest_report < 600_000
    Answers(path, 1e-3).check("baseline", done.answers())
    assert path.stat().st_size < 400_000
    assert Answers(path, 1e-3).check("near", run(last_number=0.5001).answers()) is None
    assert "output text" in Answers(path, 1e-3).check("text", run(last_text="b").answers())
    assert "is 0.6, not 0.5" in Answers(path, 1e-3).check("y", run(last_number=0.6).answers())


def test_short_of_time_large_replies_are_passed_over_unless_they_begin_otherwise(monkeypatch):
    monkeypatch.setattr(sorting, "_FREE_S", -math.inf)
    page = b"<html>" + b"Maintenance " * 5000
    monkeypatch.setattr(sender, "_MOST_BYTES", 1)
    done = Replayed(lambda n: page if n == 8 else {"y": [0.5] * 9000}, 16, per_report=1)
    assert (done.bad, list(done.replies)) == ([8], [0])


def test_a_probe_outlasts_a_first_error_and_quotes_one_that_stays(monkeypatch):
    monkeypatch.setattr(probing, "_PAUSE_S", 0.001)
    error = http_reply(b'{"error": "no such field"}')
    with http_server(lambda request: error if request.number < 3 else http_reply()) as address:
        probe(plain_traffic(), address, 30)
    with http_server(lambda _: error) as address, pytest.raises(Refused, match="no such field"):
        probe(plain_traffic(), address, 30)
    loading = http_reply(b'{"error": "the model is loading"}')
    with http_server(lambda _: loading) as address, pytest.raises(NotReady):
        probe(plain_traffic(), address, 30)


def test_a_late_verdict_reaches_the_figures():
    def respond(request):
        return http_reply(encoded({"label": "cat"} if request.number == 9 else GOOD))

    with http_server(respond) as address:
        figures = load(address, options={"min_requests": 100}).measurement
    assert figures.errors_by_kind == {"error reply": 1}


def test_bench_counts_errors_sent_as_successes_and_says_how_inputs_repeat():
    def respond(request):
        return http_reply(encoded(GOOD if request.number % 3 else {"error": "overloaded"}))

    with http_server(respond) as address:
        shown = " ".join(autotune(*plain_bench(address, *QUICK)).stdout.split())
    assert "failed with error reply: overloaded" in shown
    assert "The load had 2 distinct requests, each sent about" in shown
