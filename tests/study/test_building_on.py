"""`study --from`, through the real command."""

import json
import shutil
from pathlib import Path

import pytest
import yaml

from autotune.cli.study_flags import StudyFlags
from autotune.cli.study_from import build_on
from autotune.host.root import open_host
from tests.support import DATA, REPO, autotune, autotune_json, toy_study

STORED = DATA / "format-1"
PROFILE = "results/finished/profile.yaml"


@pytest.fixture
def released(tmp_path):
    """The release's studies of the toy server, which ran in /srv/toy and found 4 workers."""
    shutil.copytree(STORED / "results", "results")
    for path in Path("results").glob("*/*"):
        if path.suffix != ".npz":
            path.write_text(path.read_text().replace("/srv/toy", str(tmp_path)))
    shutil.copy(REPO / "tests/toy_server.py", ".")
    Path("bodies.jsonl").write_text("".join(f'{{"x": {x}}}\n' for x in range(1, 5)))


def plan_from(source, *flags, **over):
    if over:
        Path("over.yaml").write_text(yaml.safe_dump(over))
        flags += ("--config", "over.yaml")
    return autotune_json("study", "--from", source, "--dry-run", *flags)


def refusal(*words):
    return " ".join(autotune("study", *words, expect=2).stderr.split())


def files_in(folder):
    return {path: path.read_bytes() for path in Path(folder).rglob("*") if path.is_file()}


@pytest.mark.studies
@pytest.mark.usefixtures("known_scores")
def test_a_study_starts_from_the_old_best_and_rests_on_its_own_runs(tmp_path, monkeypatch):
    config = toy_study(tmp_path, space={"workers": [1, 4, 12]}, name="old", duration="50ms")
    old = autotune_json("study", "--config", config)
    config.unlink()
    before = files_in("results/old")
    monkeypatch.setenv("TOY_SPEED", "0.5")  # so that any old score would stand out
    Path("wider.yaml").write_text("space:\n  workers: {low: 1, high: 200}\n")
    words = ("--from", "old", "--config", "wider.yaml", "--name", "new", "--trials", 2)

    done = autotune("study", *words, "--json")

    new, trials = json.loads(done.stdout), autotune_json("trials", "new", "--all")["trials"]
    assert new["changes"] == old["changes"] == {"workers": 4}
    searched = [run for run in trials if run["role"] in ("baseline", "search")]
    assert [run["settings"]["workers"] for run in searched] == [1, 4]
    assert max(run["score"] or 0 for run in trials if run["role"] != "sweep") == 200
    assert (new["server_starts"], new["failures"]) == (len(trials), [])
    assert [settings["workers"] for settings in new["built_on"]["failed"]] == [12]
    said = "the study old: its study file, 2 leaders and 3 results (1 failed)"
    assert done.stderr.count(said) == 2  # in the plan, and in the verdict
    assert files_in("results/old") == before

    shutil.rmtree("results/old")
    assert autotune_json("study", *words) == new
    autotune("report", "new", "--html", "page.html")
    assert said in Path("page.html").read_text()


@pytest.mark.studies
@pytest.mark.usefixtures("released", "known_scores")
def test_a_study_that_was_cut_short_resumes_without_its_source():
    Path("over.yaml").write_text("space: {workers: {low: 1, high: 200}}\nload: {duration: 50ms}\n")
    flags = ("--config", "over.yaml", "--tune", "server", "--name", "new", "--trials", 2)
    autotune("study", "--from", "unfinished", *flags)
    journal = Path("results/new/journal.log")
    lines = journal.read_text().splitlines(keepends=True)
    first_run = next(n for n, line in enumerate(lines) if '"run":' in line)
    journal.write_text("".join(lines[: first_run + 1]))
    shutil.rmtree("results/unfinished")

    assert autotune_json("study", "--name", "new")["built_on"]["name"] == "unfinished"

    trials = autotune_json("trials", "new")["trials"]
    assert [run["settings"]["workers"] for run in trials if run["state"] == "ok"] == [1, 4]


@pytest.mark.studies
@pytest.mark.usefixtures("released")
def test_flags_beat_the_config_and_that_beats_the_old_file():
    space = {"workers": {"low": 2, "high": 5}}
    plan = plan_from("finished", "--time-budget", "2h", space=space, load={"request_rate": 50})
    assert plan["space"]["workers"] == [2, 3, 4, 5]
    assert (plan["trials"], plan["time_budget_s"]) == (None, 7200)
    assert (plan["load"]["request_rate"], plan["load"]["duration"]) == (50, "200ms")
    assert plan["study"] != "finished"
    # Its scores were of throughput, and say nothing of latency at a fixed rate.
    assert (plan["built_on"]["leaders"][0]["workers"], plan["built_on"]["results"]) == (4, 0)

    plan = plan_from("finished", "--concurrency", 9, load={"concurrency": 7, "duration": None})
    assert (plan["load"]["concurrency"], plan["load"].get("duration")) == (9, None)
    assert plan["built_on"]["results"] > 1


@pytest.mark.studies
@pytest.mark.usefixtures("released")
def test_knobs_come_and_go_with_the_commands_placeholders():
    command = "python3 toy_server.py --port {port} --colour {colour}"
    over = {"space": {"colour": ["red", "blue"]}, "baseline": {"colour": "red"}}
    plan = plan_from("finished", server={"command": command}, **over)
    assert "colour" in plan["space"]
    assert "workers" not in plan["baseline"]


@pytest.mark.studies
@pytest.mark.usefixtures("released")
def test_a_command_from_elsewhere_needs_trust():
    shutil.copytree("results/finished", "theirs/study")
    for source in (PROFILE, "theirs/study"):
        done = autotune("study", "--from", source, expect=2)
        assert "toy_server.py" in done.stdout
        assert "--trust" in done.stderr
    assert sorted(path.name for path in Path("results").iterdir()) == ["finished", "unfinished"]

    plan = plan_from(PROFILE, "--trust")
    assert (plan["space"]["workers"], plan["baseline"]["workers"]) == ([1, 4], 1)
    assert plan["built_on"]["kind"] == "profile"


@pytest.mark.studies
@pytest.mark.usefixtures("released")
def test_another_hosts_pools_and_kernel_values_are_left_behind():
    profile = yaml.safe_load(Path(PROFILE).read_text())
    profile["host"]["shape"]["cpus"], profile["evidence"]["pool_chosen"] = 512, True
    profile |= {"server_cpus": "0-499", "client_cpus": "500-511"}
    profile["baseline"]["kernel.sched_nr_migrate"] = 7
    Path("large.yaml").write_text(yaml.safe_dump(profile))
    shown = autotune("study", "--from", "large.yaml", "--trust", "--dry-run").stdout
    assert "Its server had 500 CPUs" in shown


@pytest.mark.studies
@pytest.mark.usefixtures("released")
@pytest.mark.parametrize(
    ("words", "said"),
    [
        ("--from finishd", "Did you mean finished"),
        ("--from finished --name finished", "Give another --name"),
        ("--from finished --name unfinished", "Give another --name"),
        ("--from finished --server triton", "a server of kind command"),
        ("--from finished --attach 1", "--from: --attach makes no search"),
        ("--from guide", "names no server"),
        ("--from results/", "holds no study"),
        ("--trust --server tfserving", "--trust does nothing without --from"),
    ],
)
def test_bad_input_changes_nothing(words, said):
    before = files_in("results")
    assert said in refusal(*words.split())
    assert files_in("results") == before


@pytest.mark.studies
def test_an_old_profiles_batch_limit_does_not_let_requests_be_refused(demo_cache):
    plan = plan_from(STORED / "tfserving-profile.yaml", "--batch-size", 4)
    assert plan["built_on"]["leaders"][0]["max_batch_size"] == 30
    assert "max_batch_size" not in plan["space"]


def test_a_secret_in_a_profiles_header_is_not_among_what_is_stored(host_root, monkeypatch):
    monkeypatch.setenv("OUR_KEY", "a-long-secret-value")
    load = {"headers": {"X-API-Key": "a-long-secret-value"}}
    profile = {"format": 1, "settings": {"cpu_binding": "pool"}, "load": load}
    Path("p.yaml").write_text(yaml.safe_dump(profile))
    _, taken = build_on("p.yaml", StudyFlags(server="tfserving"), open_host(host_root, None))
    assert taken.study_file["load"]["headers"] == {"X-API-Key": "${OUR_KEY}"}
