"""`report --html`: what the page holds, and how a real browser takes it."""

import json
import re
import shutil
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import optuna
import pytest

from autotune.cli.results import report
from autotune.errors import BadInput
from autotune.report.page.render import page_of
from autotune.study.plan.budget import Budget
from autotune.study.results.effects import knob_effects
from autotune.study.results.stored_study import StoredStudy
from autotune.study.storage import study_folder
from autotune.study.storage.store import Store
from tests.release.fixture_files import unpack_study
from tests.report.studies import FEW, FIFTEEN, HOSTILE, Bench, knob, plan_of
from tests.support import autotune

SECTIONS = ["verdict", "changes", "effects", "sweep", "pairs", "frontier", "trials", "host"]
FOLDER = Path("results/ranker")
TIMING = {"warmup": "0s", "duration": "1s"}


def page(study):
    return page_of(study, knob_effects(study.store, study.plan.space, study.plan.objective.sign))


def hostile_wins(settings):
    return None if settings["workers"] > 15 else 100 * (1 + (settings["colour"] == HOSTILE))


def test_the_page_is_one_file_in_the_right_order_with_no_secret(capsys, monkeypatch):
    monkeypatch.setenv("INHERITED", "swordfish")
    Bench(plan_of(), hostile_wins).on_disk(FOLDER)
    report(html=Path("out/my page.html"), json=True)
    assert json.loads(capsys.readouterr().out)["html"] == "out/my page.html"
    text = Path("out/my page.html").read_text()
    assert re.findall(r'<section id="(\w+)"', text) == SECTIONS
    ids = re.findall(r' id="([^"]*)"', text)
    assert len(ids) == len(set(ids))
    assert text.count('<svg class="chart"') == 4
    assert not re.search(r'<script|<img|(src|href)="(?!#|data:,")|hunter2|swordfish|\x1b', text)
    assert "postgresql://ann:***@db/x" in text
    assert "autotune export ranker -o tuned.yaml" in text
    assert text.count('<tr class="unclear">') == 1  # workers, which does nothing here


def test_an_attached_studys_page_shows_its_latency_and_no_section_that_it_cannot_fill():
    unpack_study("attached")
    report(html=Path("page.html"))
    text = Path("page.html").read_text()
    assert "<b>Mean ms</b>" in text
    assert 'class="absent"' not in text
    assert set(re.findall(r'<a href="#(\w+)"', text)) <= set(re.findall(r' id="(\w+)"', text))


def test_a_file_is_replaced_only_with_force():
    with study_folder.writing(FOLDER, 1) as store:
        store.keep("plan", plan_of())
    Path("page.html").write_text("mine")
    with pytest.raises(BadInput, match="exists"):
        report(html=Path("page.html"))
    assert Path("page.html").read_text() == "mine"
    with pytest.raises(BadInput, match="not a plain file"):
        report(html=Path("results"), force=True)
    report(html=Path("page.html"), force=True)
    assert "No verdict yet, after 0 runs" in Path("page.html").read_text()


def interrupted():
    bench, store = Bench(plan_of()), Store(optuna.create_study())

    def measure(run, rival, usual=bench.measure):
        if run.step.startswith("confirm/2/"):
            raise KeyboardInterrupt
        return usual(run, rival)

    bench.measure = measure
    with suppress(KeyboardInterrupt):
        bench.conduct(store)
    return StoredStudy(FOLDER, bench.plan, store)


def several_hosts():
    study = Bench(plan_of()).in_memory(FOLDER)
    study.runs[1:3] = [replace(run, host="<b>two</b>", host_factor=0.8) for run in study.runs[1:3]]
    return study


def study_of(*arguments, truth=None, sweeps=True, **keys):
    bench = Bench(plan_of(*arguments, **keys))
    bench.truth = truth or bench.truth
    return bench.in_memory(FOLDER, sweeps)


def verification(workers, baseline):
    pinned = [knob("workers", workers)]
    return study_of(pinned, baseline={"workers": baseline}, verifies="theirs.yaml")


def held(over_time, workers=(1, 4), **keys):
    """A study with sustained runs, in which `over_time(seconds)` scales the candidate's speed."""

    def factor(settings, seconds):
        return over_time(seconds) if settings["workers"] == 4 else 1

    plan = plan_of([knob("workers", *workers)], Budget(600), **keys)
    return Bench(plan, over_time=factor).in_memory(FOLDER)


def every_kind():
    """Each kind of study, and words that its page must show."""
    job = {"kind": "command", "command": ["translate"], "protocol": "none"}
    mixed = [*FEW[:1], knob("gpu_instances", 1, 2), knob("cpu_instances", 0, 2)]
    chunked = [*FEW[:1], knob("chunk_size", 2), knob("requests_in_flight", 3)]
    yield study_of(FIFTEEN, Budget(3600, 12, 90)), ["Confirmed gain", "autotune revert"]
    yield study_of(sweeps=False), ["No other load was tried"]
    yield study_of(truth=lambda settings: 100), ["No gain shown", "nothing to apply"]
    yield study_of(slo={"p99": "50ms"}), ["Meets the limits", "p99 limit", "over the limit"]
    yield study_of(baseline={"workers": 16}), ["Meets the limits", "No run of the baseline is here"]
    yield study_of(slo={"p99": "1ms"}), ["Nothing meets the limits", "Nearest"]
    yield study_of(objective="p99", load=TIMING | {"request_rate": 50}), ["Requests/s sent"]
    yield interrupted(), ["No verdict yet", "autotune study --name ranker", "study was stopped"]
    yield verification(4, 1), ["Confirmed gain", "autotune run theirs.yaml"]
    yield verification(1, 4), ["worse than its baseline"]
    bulk = {"objective": "bulk", "rows": 500000, "baseline": {"chunk_size": 10000}}
    yield study_of(chunked, **bulk), ["500,000 rows in about", "Have the client send chunks of 2"]
    yield study_of(mixed), ["each mix of instances"]
    yield study_of(server={"kind": "onnxruntime"}, load=TIMING), ["Inferences/s sent", "module"]
    yield (
        study_of(server=job, load=TIMING | {"input_data": "lines.txt"}),
        ["INPUT OUTPUT", "no load to vary"],
    )
    yield held(lambda seconds: 1), ["Changes: workers from 1", "held its speed", "Memory: lower"]
    yield held(lambda seconds: 0.99**seconds), ["Inconclusive", "To settle it", "over time"]
    yield held(lambda seconds: 1 if seconds < 45 else 0.5), ["Speed changed under sustained load"]
    yield study_of(budget=Budget(3600, trials=1)), ["Inconclusive: only the baseline"]
    yield verification(16, 1), ["worse than its baseline", "cannot reach"]
    yield several_hosts(), ["<b>two</b>", "evens out"]


@pytest.fixture
def visit():
    """Opens a file on a phone and a wide screen, dark and light, and returns what a reader sees."""
    sync_api = pytest.importorskip("playwright.sync_api")
    if not (chromium := shutil.which("chromium")):
        pytest.skip("needs Debian's chromium on PATH")
    with sync_api.sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=chromium)
        tab, events = browser.new_page(offline=True), []
        tab.on("request", lambda request: events.append(request.url))
        tab.on("console", lambda message: events.append(message.text))
        tab.on("pageerror", lambda error: events.append(error.message))
        tab.on("dialog", lambda dialog: (events.append(dialog.message), dialog.dismiss()))

        def visit(path):
            events.clear()
            tab.goto(path.absolute().as_uri())
            for width, scheme in ((360, "dark"), (1280, "light")):
                tab.set_viewport_size({"width": width, "height": 900})
                tab.emulate_media(color_scheme=scheme)
                assert tab.evaluate("document.documentElement.scrollWidth") == width
                assert tab.evaluate(Path(__file__).with_name("hard_to_read.js").read_text()) == []
            assert events == [path.absolute().as_uri()]
            assert tab.locator("script, img, iframe").count() == 0
            sections = "section:not(#sustained)"
            assert tab.eval_on_selector_all(sections, "all => all.map(s => s.id)") == SECTIONS
            return tab.inner_text("body")

        yield visit
        browser.close()


@pytest.mark.engines
def test_chromium_shows_hostile_text_as_text_and_asks_for_nothing(visit):
    Bench(plan_of(), hostile_wins).on_disk(FOLDER)
    autotune("report", "--html", "page.html")
    text = visit(Path("page.html"))
    assert HOSTILE.replace("\x1b", "\\x1b") in text
    assert "</td><script>alert(1)</script>" in text
    assert "Requests in flight" in text


@pytest.mark.engines
def test_chromium_opens_the_page_of_every_kind_of_study(visit):
    for number, (study, expected) in enumerate(every_kind()):
        path = Path(f"{number}.html")
        path.write_text(page(study), encoding="utf-8")
        text = visit(path)
        assert [words for words in expected if words not in text] == [], path
        assert not re.search(r"\b(None|nan|inf|False)\b(?! is recommended)", text), path
