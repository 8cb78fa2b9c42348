"""Studies and profiles of format 1, which every later release must open whole.

The files under tests/data/format-1 are never to be written again. A new format adds a folder.
"""

import json
import platform
import shutil
from pathlib import Path

import pytest
import yaml

from tests.host.trees import add_power_drivers, put
from tests.support import DATA, REPO, autotune, autotune_json

STORED = DATA / "format-1"
KERNELS = (
    "kernel.",
    "transparent_",
    "cpu_governor",
    "cpu_energy",
    "cpu_idle",
    "sched_",
    "process_",
)


@pytest.fixture(autouse=True)
def results(tmp_path):
    """The studies ran in /srv/toy, which this folder stands in for."""
    shutil.copytree(STORED / "results", "results")
    for path in Path("results").glob("*/*"):
        if path.suffix != ".npz":
            path.write_text(path.read_text().replace("/srv/toy", str(tmp_path)))
    shutil.copy(REPO / "tests/toy_server.py", ".")
    Path("bodies.jsonl").write_text("".join(f'{{"x": {x}}}\n' for x in range(1, 5)))


def stored_runs(name):
    """Straight from the journal, and not through the code under test."""
    lines = (STORED / "results" / name / "journal.log").read_text().splitlines()
    attributes = (json.loads(line).get("user_attr", {}) for line in lines)
    return list(
        {each["run"]["number"]: each["run"] for each in attributes if "run" in each}.values()
    )


def holds(now, then):
    """A later release may add keys, and no more."""
    if isinstance(then, dict):
        return all(key in now and holds(now[key], value) for key, value in then.items())
    return now == then


@pytest.mark.studies
def test_a_finished_study_opens_with_every_run_and_its_verdict():
    trials = autotune_json("trials", "finished", "--all")["trials"]
    runs = stored_runs("finished")
    assert (len(runs), len(trials)) == (29, 31)  # the sweep's two are kept apart
    keys = ("number", "role", "host", "state", "reason", "score", "settings", "metrics")
    for trial, run in zip(trials, runs, strict=False):
        assert holds(trial, {key: run[key] for key in keys})

    report = autotune_json("report", "finished", "--html", "page.html")
    assert (report["verdict"], report["changes"], report["pairs"]) == ("gain", {"workers": 4}, 4)
    assert report["gain"] == pytest.approx({"percent": 192.58, "low": 170.57, "high": 216.39}, 1e-4)
    assert [len(report["sweep"][arm]) for arm in ("baseline", "best")] == [4, 4]
    assert "+193%" in Path("page.html").read_text()


@pytest.mark.studies
def test_a_verification_that_one_failure_ended_is_still_worse():
    put(Path("results"), "worse/journal.log", (STORED / "worse.log").read_text().strip())
    report = autotune_json("report", "worse")
    assert (report["verdict"], report["pairs"]) == ("worse", 1)


def test_a_study_and_its_profile_export_all_that_they_did():
    then = yaml.safe_load(Path("results/finished/profile.yaml").read_text())
    for source in ("finished", "results/finished/profile.yaml"):
        autotune("export", source, "-o", "now.yaml", "--force")
        assert holds(yaml.safe_load(Path("now.yaml").read_text()), then)


def test_a_servers_profile_starts_it_with_the_same_settings(demo_cache):
    autotune("export", STORED / "tfserving-profile.yaml", "--format", "server", "-o", "out")
    written = " ".join(path.read_text() for path in Path("out").iterdir() if path.is_file())
    for words in ("--enable_batching=true", "max_batch_size { value: 30 }", "value: 5000"):
        assert words in written


@pytest.mark.skipif(
    platform.machine() != "x86_64", reason="a study resumes on its own kind of host"
)
@pytest.mark.usefixtures("known_scores")
@pytest.mark.studies
def test_a_killed_study_resumes_where_it_stopped(host_root):
    put(host_root, "proc/cpuinfo", "model name\t: AMD EPYC")  # the CPU that it began on
    before = autotune_json("trials", "unfinished", "--all")["trials"]
    assert sum(run["role"] == "confirm" and run["state"] == "ok" for run in before) == 5

    result = autotune_json("study", "--name", "unfinished")

    assert (result["verdict"], result["changes"]) == ("gain", {"workers": 4})
    assert autotune_json("trials", "unfinished", "--all")["trials"][: len(before)] == before


def test_a_study_of_a_later_format_is_refused_and_left_alone():
    journal = Path("results/unfinished/journal.log")
    later = journal.read_text().replace('"format":1', '"format":2')
    journal.write_text(later)
    for words in (["report", "unfinished"], ["study", "--name", "unfinished"]):
        assert "Upgrade autotune" in autotune(*words, expect=2).stderr
    assert journal.read_text() == later


@pytest.mark.skipif(
    platform.machine() != "x86_64", reason="a study resumes on its own kind of host"
)
@pytest.mark.studies
def test_a_study_of_the_host_keeps_to_the_knobs_that_it_began_with(host_root):
    put(host_root, "proc/cpuinfo", "model name\t: AMD EPYC")
    add_power_drivers(host_root)
    journal = (STORED / "host-knobs.log").read_text().replace("/srv/toy", str(Path.cwd()))
    put(Path("results"), "host-knobs/journal.log", journal.strip())

    autotune("study", "--name", "host-knobs")

    last = autotune_json("trials", "host-knobs")["trials"][-1]
    assert (last["role"], last["state"]) == ("search", "ok")
    assert sorted(name for name in last["settings"] if name.startswith(KERNELS)) == [
        "kernel.numa_balancing",  # its file gave a baseline for it
        "kernel.sched_child_runs_first",
        "kernel.sched_migration_cost_ns",
        "kernel.sched_nr_migrate",
        "transparent_hugepage_mode",
    ]
