"""A metric, an objective and a mode, each added to a copy of the package as the docs say."""

import re
import shutil
from pathlib import Path

import pytest

from tests.support import REPO, autotune, autotune_json, toy_study

pytestmark = pytest.mark.studies
TAIL_OBJECTIVE = """\
from autotune.metrics import METRICS
from autotune.study.objective import Objective

OBJECTIVE = Objective("tail", METRICS["tail"])
"""
FLOOR = """\
Metric("rows", "Rows/s", INFERENCE_RATE, lambda m: m.inferences_per_s,
       higher_is_better=True, limit="The least rows a second."),
"""
MODE = """\
from autotune.study.modes.served import Served

class OneAtATime(Served):
    def load_changes(self, settings):
        return {"concurrency": 1}

MODE = OneAtATime
"""
KIND = """\
from autotune.servers.kinds.command.kind import CommandKind

class Patient(CommandKind):
    def mode(self, spec):
        return "one_at_a_time"

KIND = Patient()
"""


def add_row(package, row):
    table = package / "metrics.py"
    table.write_text(table.read_text().replace("_ROWS = (\n", f"_ROWS = (\n{row}"))


def documented_row():
    section = (
        (REPO / "docs/internals/contributing.md").read_text().partition("## Adding a metric")[2]
    )
    return re.search(r"```python\n_ROWS = \(\n(.*?)\)\n```", section, re.S)[1]


@pytest.mark.release
def test_a_new_metric_and_its_objective_reach_limits_sorting_csv_and_the_page(
    package_copy, tmp_path
):
    add_row(package_copy, documented_row())
    (package_copy / "study/objectives/tail.py").write_text(TAIL_OBJECTIVE)
    flags = ("--objective", "tail", "--slo", "tail=1h", "--name", "new")
    result = autotune_json("study", "--config", toy_study(tmp_path), *flags)
    assert result["objective"] == {"name": "tail", "unit": "ms"}

    def tail(trial):
        return trial["metrics"]["latency_ms"]["p99"] - trial["metrics"]["latency_ms"]["p50"]

    trials = autotune_json("trials", "--sort", "tail")["trials"]
    assert len(trials) == 3
    assert [trial["score"] or 0 for trial in trials] == sorted(map(tail, trials))
    assert "Tail ms" in autotune("trials", "--where", "tail<1h").stdout
    assert "tail_ms" in autotune("trials", "--csv").stdout.splitlines()[0].split(",")
    autotune("report", "--html", "page.html")
    page = Path("page.html").read_text()
    assert "tail (ms), with tail &lt;= 1h" in page
    assert re.search(r"<small><b>Tail ms", page) and '<th class="n">Tail ms</th>' in page
    autotune("export", "--trial", 0, "-o", "p.yaml")
    assert "tail: 3600s" in Path("p.yaml").read_text()


def test_a_limit_on_a_new_metric_rules_runs_out_in_its_own_direction(package_copy, tmp_path):
    add_row(package_copy, FLOOR)
    shutil.copy(
        REPO / "docs/examples/new_objective.py", package_copy / "study/objectives/mean_latency.py"
    )
    words = ("study", "--config", toy_study(tmp_path, trials=1), "--objective", "mean-latency")
    assert autotune_json(*words, "--slo", "rows=0.01")["verdict"] == "no_gain_shown"
    missed = autotune_json(*words, "--slo", "rows=50000", expect=3)
    assert "under the limit of 50000 inferences/s" in missed["nearest_miss"]["reason"]
    assert "mean-latency" in autotune("study", "--help").stdout


def test_a_new_mode_is_one_module_that_a_kind_names(package_copy, tmp_path):
    (package_copy / "study/modes/one_at_a_time.py").write_text(MODE)
    (package_copy / "servers/kinds/patient.py").write_text(KIND)
    study = toy_study(tmp_path, trials=1)
    result = autotune_json("study", "--config", study, "--server", "patient")
    assert result["baseline"]["metrics"]["concurrency"] == 1
