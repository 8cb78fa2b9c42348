"""A figure that has a limit is shown beside the usual ones."""

from pathlib import Path

from autotune.cli.results import compare
from autotune.files.study_file import Conditions
from autotune.measurement import Latency, Measurement
from autotune.metrics import METRICS
from autotune.report.headline import asked_figures
from autotune.report.page.decision import verdict_section
from autotune.report.wording import metric_rows
from autotune.study.results.lookup import read_study
from tests.report.studies import Bench, knob, plan_of

FOLDER = Path("results/ranker")


def test_a_limited_figure_gets_a_row_in_its_place():
    sides = [Measurement(2, 2000, 1000, 1000, Latency(31, 32, 33, 34, 35))]
    limited = Conditions(slo="p90=50ms,mean=40ms").slo.limits()

    def times(rows):
        return [(label, float(figure)) for label, figure in rows if label.endswith(" ms")]

    assert times(metric_rows(sides)) == [("p50 ms", 32), ("p99 ms", 35)]
    shown = times(metric_rows(sides, limited=limited))
    assert shown == [("Mean ms", 31), ("p50 ms", 32), ("p90 ms", 33), ("p99 ms", 35)]


def test_the_page_and_compare_show_a_limited_figure(capsys):
    Bench(plan_of([knob("workers", 1, 4)], slo={"p90": "1s"})).on_disk(FOLDER, sweeps=False)
    compare(["baseline", "best"])
    assert "p90 ms" in capsys.readouterr().out
    tiles = verdict_section(read_study(FOLDER))["tiles"]
    assert "p90 ms" in [tile["label"] for tile in tiles]


def test_the_objective_is_among_the_asked_figures_unless_it_is_a_rate():
    assert asked_figures(plan_of(objective="latency")) == [METRICS["mean"]]
    assert asked_figures(plan_of(objective="max-rate", slo={"p90": "1s"})) == [METRICS["p90"]]
