"""Workers of the real command, sharing a study through a real PostgreSQL."""

import json
import os
import signal
from collections import Counter
from pathlib import Path
from urllib.parse import quote

import optuna
import pytest
import yaml

from autotune.errors import BadInput, RunFailed
from autotune.study.results.lookup import list_studies, open_study
from autotune.study.storage import database
from autotune.study.storage.shared_store import open_database
from tests import postgres
from tests.postgres import PASSWORD, until
from tests.support import ONE_OR_FOUR, make_host_root, toy_study

pytestmark = [
    pytest.mark.engines,
    pytest.mark.skipif(not postgres.PROGRAMS, reason="Debian's postgresql is not installed"),
]


@pytest.fixture
def db():
    with postgres.cluster() as cluster:
        yield cluster


@pytest.fixture
def start(db, tmp_path):
    with postgres.workers(tmp_path) as start:
        yield start


def finished(runs):
    return [run for run in runs if run["state"] in ("ok", "infeasible", "stopped_early")]


def verdict(worker):
    """Without the profile's path, which is the worker's own."""
    return worker.result() | {"profile": None}


@pytest.mark.usefixtures("known_scores")
def test_workers_reach_one_verdict_through_a_kill_and_a_restart_of_the_database(
    db, start, tmp_path
):
    record = tmp_path / "starts.jsonl"
    space = {"workers": [1, 2, 3, 4, 5, 6, 7, 8, 10, 11]}
    study = toy_study(tmp_path, "--record", record, "--start-s", 0.2, space=space, trials=10)
    args = ["--config", study, "--name", "ours", "--worker-timeout", "4s"]
    in_url = [*args, "--storage", db.url]
    crew = {
        "a": start("a", *in_url, env={"DATABASE_URL": db.url}),
        "b": start(
            "b",
            *args,
            "--storage",
            f"postgres://tuner@{db.address}/postgres",
            env={"PGPASSWORD": PASSWORD},
        ),
        "c": start("c", *args, "--storage", db.url.replace("://", "+psycopg://")),
    }

    def stop_one_in_a_trial():
        def running():
            runs = db.runs("ours")
            return [run for run in runs if (run["role"], run["state"]) == ("search", "running")]

        for run in running():
            crew[run["host"]].process.send_signal(signal.SIGSTOP)
            if run in running():
                return run
            crew[run["host"]].process.send_signal(signal.SIGCONT)

    until(lambda: len(db.decision("ours", "hosts") or ()) == 3, *crew.values())
    cut = until(stop_one_in_a_trial, *crew.values())
    crew.pop(cut["host"]).process.kill()
    before = finished(db.runs("ours"))
    db.stop()
    until(lambda: all("database is away" in each.said for each in crew.values()), *crew.values())
    db.start()

    one, two = map(verdict, crew.values())
    assert one == two
    assert one["verdict"] == "gain"
    runs = db.runs("ours")
    assert all(run in runs for run in before)
    # The survivors' trials that ended while the database was away are there too.
    assert [run["number"] for run in runs if run not in finished(runs)] == [cut["number"]]
    trials = [run for run in finished(runs) if run["role"] in ("baseline", "search")]
    assert len(trials) == 10
    tried = Counter(run["settings"]["workers"] for run in trials if run["role"] == "search")
    assert set(tried.values()) == {1}
    assert cut["settings"]["workers"] in tried
    assert len({run["host"] for run in runs if run["role"] not in ("baseline", "search")}) == 1

    late = start("late", *in_url)
    assert verdict(late) == one
    profiles = {(tmp_path / h / "results/ours/profile.yaml").read_text() for h in [*crew, "late"]}
    assert len(profiles) == 1
    assert "Next: autotune export ours --storage postgresql://tuner@" in late.said
    assert [each.name for each in list_studies(Path("results"), db.url)] == ["ours"]
    assert open_study(Path("results"), None, db.url).verdict.best == one["best"]["settings"]
    theirs = optuna.load_study(study_name="ours", storage=db.url.replace("://", "+psycopg://"))
    assert all(trial.state.is_finished() for trial in theirs.trials)

    stored = json.dumps([runs, theirs.user_attrs]).encode()
    for text in [stored, *(path.read_bytes() for path in tmp_path.rglob("*") if path.is_file())]:
        assert PASSWORD[:6].encode() not in text
    variables = {name for line in record.open() for name in json.loads(line)["variables"]}
    assert "PATH" in variables
    assert not variables & {"PGPASSWORD", "DATABASE_URL"}


@pytest.mark.usefixtures("known_scores")
def test_a_paused_workers_claim_passes_on_and_it_writes_nothing_when_it_wakes(db, start, tmp_path):
    study = toy_study(tmp_path, **ONE_OR_FOUR, trials=2)
    args = ["--config", study, "--name", "ours", "--storage", db.url, "--worker-timeout", "3s"]
    args += ["--storage-wait", "5s"]
    crew = {host: start(host, *args) for host in "ab"}

    def confirming():
        return [run for run in finished(db.runs("ours")) if run["role"] == "confirm"]

    old = until(confirming, *crew.values())[0]["host"]
    crew[old].process.send_signal(signal.SIGSTOP)
    (new,) = crew.keys() - {old}
    until(lambda: db.decision("ours", "claim")["host"] == new, crew[new])
    kept = [run for run in db.runs("ours") if run["host"] == old]
    crew[old].process.send_signal(signal.SIGCONT)

    assert verdict(crew[old]) == verdict(crew[new])
    assert f"the later phases have passed to {new}" in crew[old].said
    assert [run for run in db.runs("ours") if run["host"] == old] == kept
    judged = open_study(Path("results"), "ours", db.url).verdict
    assert judged.kind == "gain"
    assert {run.host for run in judged.baseline_runs + judged.best_runs} == {new}


def test_unlike_hosts_are_refused_and_a_database_that_stays_away_stops_the_worker(
    db, start, tmp_path
):
    record = tmp_path / "starts.jsonl"
    knob = "proc/sys/kernel/sched_child_runs_first"
    space = {"workers": [1], "kernel.sched_child_runs_first": [1]}
    study = toy_study(
        tmp_path, "--record", record, "--watch", tmp_path / "a/host" / knob, space=space
    )
    url = f"postgresql://tuner@{db.address}/postgres?password={quote(PASSWORD, safe='')}"
    args = ["--config", study, "--name", "ours", "--storage", url, "--storage-wait", "1s"]
    worker = start("a", *args)
    until(lambda: record.exists() and record.read_text().count("\n") > 1, worker)
    db.stop()

    assert worker.result(expect=1) is None
    assert "was away for 1s" in worker.said
    assert "repeat the command" in worker.said
    assert PASSWORD[:6] not in worker.said
    starts = [json.loads(line) for line in record.open()]
    assert [text.strip() for text in starts[1]["watched"].values()] == ["1"]
    assert (worker.root / knob).read_text().strip() == "0"
    assert not any(Path(f"/proc/{each['pid']}").exists() for each in starts)

    db.start()
    small = make_host_root(tmp_path / "small/host", "debian-6.1")
    (small / "proc/sys/kernel/hostname").write_text("small")
    (small / "sys/devices/system/cpu/online").write_text("0-2")
    unlike = start("small", *args)
    unlike.result(expect=2)
    assert "The host small cannot join" in unlike.said
    assert "the host's cpus was 4 and is 3" in unlike.said


def test_a_wrong_login_or_a_frozen_server_gets_one_message(db, monkeypatch):
    for url, words in (
        (f"postgresql://tuner:s3cr3t@{db.address}/postgres", "authentication failed"),
        (db.url + "_absent", '"postgres_absent" does not exist'),
        (db.url, "There is no study in postgresql://tuner@"),
    ):
        with pytest.raises(BadInput, match=words) as caught:
            open_study(Path("results"), None, url)
        assert "s3cr3t" not in caught.value.message + caught.value.remedy
    assert db.rows("SELECT tablename FROM pg_tables WHERE schemaname = 'public'") == []

    monkeypatch.setattr(database, "HANG_S", (2, 2))
    shared = open_database(db.url)
    storage = shared.storage(create=True)
    frozen = []

    def freeze(now):
        optuna.create_study(storage=storage, study_name="half written")
        others = "backend_type = 'client backend' AND state = 'idle in transaction'"
        frozen.append(db.rows(f"SELECT pid FROM pg_stat_activity WHERE {others}")[0][0])
        os.kill(frozen[0], signal.SIGSTOP)
        storage.get_all_studies()

    try:
        with pytest.raises(RunFailed, match="Cannot reach"):
            shared.run(freeze, "lock")
    finally:
        for pid in frozen:
            os.kill(pid, signal.SIGCONT)
    assert frozen
    assert shared.run(lambda now: storage.get_all_studies(), "lock") == []


@pytest.mark.usefixtures("known_scores")
def test_a_host_that_lacks_the_old_profile_joins_a_study_built_on_it(db, start, tmp_path):
    study = yaml.safe_load(toy_study(tmp_path, duration="50ms").read_text())
    profile = {key: study[key] for key in ("server", "load", "baseline")}
    old = tmp_path / "old.yaml"
    old.write_text(yaml.safe_dump(profile | {"format": 1, "settings": {"workers": 4}}))
    args = ["--from", old, "--name", "ours", "--storage", db.url, "--tune", "server", "--trials", 2]
    first = start("a", *args, "--trust")
    until(lambda: db.decision("ours", "hosts"), first)
    old.unlink()

    wary = start("wary", *args)
    wary.result(expect=2)
    assert "toy_server.py" in wary.said
    result = verdict(start("b", *args, "--trust"))

    assert result == verdict(first)
    assert (result["changes"], result["built_on"]["name"]) == ({"workers": 4}, str(old))
