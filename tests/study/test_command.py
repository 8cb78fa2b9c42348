"""Whole studies through the real command, on a server whose best settings are known."""

import json
import os
import resource
import signal
import subprocess
import sys
import time
from pathlib import Path

import optuna
import pytest
import yaml

from tests.support import (
    AUTOTUNE,
    ONE_OR_FOUR,
    SNAPSHOTS,
    autotune,
    autotune_json,
    make_host_root,
    toy_study,
)


def starts(folder):
    return [json.loads(line) for line in (folder / "starts.jsonl").read_text().splitlines()]


def files_under(root):
    return {
        path: path.read_bytes()
        for top in ("proc", "sys")
        for path in (root / top).rglob("*")
        if path.is_file()
    }


@pytest.mark.parametrize("snapshot", SNAPSHOTS)
@pytest.mark.studies
@pytest.mark.usefixtures("known_scores")
def test_a_study_varies_the_knobs_that_the_kernel_has_and_puts_them_back(tmp_path, snapshot):
    root = make_host_root(tmp_path / snapshot, snapshot)
    thp = root / "sys/kernel/mm/transparent_hugepage/enabled"
    scheduler = ["sched_migration_cost_ns", "sched_nr_migrate", "sched_child_runs_first"]
    paths = [root / "proc/sys/kernel" / name for name in scheduler]
    paths += [root / "sys/kernel/debug/sched" / name.removeprefix("sched_") for name in scheduler]
    watched = [thp, *(path for path in paths if path.exists() and path.read_text())]
    flags = [word for path in watched for word in ("--watch", path)]
    study = toy_study(
        tmp_path,
        *flags,
        "--record",
        tmp_path / "starts.jsonl",
        space={"workers": 4},
        baseline={},
        tune=["host"],
    )
    before = files_under(root)

    done = autotune("study", "--config", study, "--host-root", root, "--trials", 2)

    baseline, trial = (start["watched"] for start in starts(tmp_path)[:2])
    assert baseline == {str(path): before[path].decode() for path in watched}
    assert all(trial[path] != baseline[path] for path in baseline)
    assert len(watched) == {"debian-5.10": 4, "debian-6.1": 4, "debian-6.12": 3}.get(snapshot, 1)
    assert files_under(root) == before
    assert done.stdout.count("kernel.sched_cluster") == 1
    said = " ".join(done.stdout.split())
    assert ("kernel lockdown closes debugfs" in said) == ("lockdown" in snapshot)
    assert "No gain shown" in done.stdout
    # The budget counts starts, so the slower they are, the more blocks of time it holds.
    screened = "screen" in {run["role"] for run in autotune_json("trials", "--all")["trials"]}
    assert ("Kernel knobs stay at the baseline" in done.stdout) != screened
    assert "\x1b" not in done.stdout


@pytest.mark.studies
@pytest.mark.usefixtures("known_scores")
def test_a_killed_study_resumes_with_its_finished_runs_and_its_pairs(tmp_path):
    study = toy_study(tmp_path, "--record", tmp_path / "starts.jsonl", **ONE_OR_FOUR)
    command = [*AUTOTUNE, "study", "--config", study, "--name", "cut"]
    with subprocess.Popen(
        command, stdout=subprocess.PIPE, text=True, start_new_session=True
    ) as tuner:
        confirming = (line for line in tuner.stdout if " confirm " in line)
        next(confirming), next(confirming), next(confirming)
        os.kill(tuner.pid, signal.SIGSTOP)
        assert "already running" in autotune("study", "--name", "cut", expect=1).stderr
        assert autotune_json("report")["verdict"] is None
        os.killpg(tuner.pid, signal.SIGKILL)
    journal = Path("results/cut/journal.log")
    with journal.open("a") as file:
        file.write('{"op_code":8,"worker_id":"torn')
    cut = autotune_json("trials", "--all")["trials"]
    assert "running" not in {run["state"] for run in cut}

    result = autotune_json("study", "--name", "cut")

    runs = autotune_json("trials", "--all")["trials"]
    assert runs[: len(cut)] == cut
    assert (result["verdict"], result["changes"]) == ("gain", {"workers": 4})
    assert (
        sum(run["role"] == "confirm" and run["state"] == "ok" for run in runs)
        == 2 * result["pairs"]
    )
    storage = optuna.storages.JournalStorage(
        optuna.storages.journal.JournalFileBackend(str(journal))
    )
    trials = optuna.load_study(study_name="cut", storage=storage).trials
    assert all(trial.state.is_finished() for trial in trials)
    assert trials[1].params == {"workers": 4}


@pytest.mark.studies
def test_an_outside_write_voids_the_trial_which_is_then_made_again(tmp_path, host_root):
    knob = host_root / "proc/sys/kernel/sched_child_runs_first"
    study = toy_study(tmp_path, "--record", tmp_path / "starts.jsonl", tune=["host"], duration="1s")
    command = [*AUTOTUNE, "study", "--config", study, "--trials", "1"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as tuner:
        while not (tmp_path / "starts.jsonl").exists() and tuner.poll() is None:
            time.sleep(0.01)
        knob.write_text("1\n")
        output = tuner.communicate()[0]
    assert tuner.returncode == 0
    assert [run["state"] for run in autotune_json("trials")["trials"]] == ["voided", "ok"]
    assert "Runs voided and made again: 1" in output
    assert "kernel.sched_child_runs_first from 0 to 1" in output


@pytest.mark.studies
def test_a_server_that_never_listens_ends_the_study_at_its_deadline(tmp_path):
    study = toy_study(tmp_path, "--never-listen", "--record", tmp_path / "starts.jsonl")
    done = autotune("study", "--config", study, "--start-timeout", "2s", expect=1)
    assert "Within 2s the server did not listen" in done.stderr
    assert "--start-timeout" in done.stderr
    [start] = starts(tmp_path)
    assert not Path(f"/proc/{start['pid']}").exists()


@pytest.mark.studies
def test_a_command_that_never_serves_is_a_failure_and_can_be_mended_under_the_same_name(tmp_path):
    needed = tmp_path / "needed"
    study = toy_study(tmp_path, "--record", "starts.jsonl", "--watch", needed, trials=1)
    words = ["study", "--config", study, "--name", "mended"]
    done = subprocess.run([*AUTOTUNE, *words], capture_output=True, text=True)
    assert done.returncode == 1
    assert "No run gave a result" in done.stderr
    assert f"No such file or directory: '{needed}'" in done.stderr
    assert f"No such file or directory: '{needed}'" in autotune("report").stdout
    needed.touch()
    assert autotune_json(*words)["baseline"]["metrics"]["requests"] > 0


@pytest.mark.studies
@pytest.mark.usefixtures("known_scores")
@pytest.mark.release
def test_answers_that_vary_by_themselves_are_not_held_against_a_trial(tmp_path):
    for when in ("request", "start"):
        study = toy_study(tmp_path, "--random", when, **ONE_OR_FOUR)
        result = autotune_json("study", "--config", study)
        assert result["changes"] == {"workers": 4}
        assert any("Answers were not checked for y" in note for note in result["notes"])


@pytest.mark.studies
@pytest.mark.usefixtures("known_scores")
def test_verify_finds_a_gain_where_the_profile_is_applied_and_says_when_it_is_worse(
    tmp_path, host_root
):
    thp = host_root / "sys/kernel/mm/transparent_hugepage/enabled"
    flags = ("--watch", thp, "--record", tmp_path / "starts.jsonl")
    study = yaml.safe_load(toy_study(tmp_path, *flags, **ONE_OR_FOUR).read_text())
    profile = {"format": 1, "server": study["server"], "load": study["load"]}
    good = {
        "settings": {"workers": 4, "transparent_hugepage_mode": "never"},
        "baseline": {"workers": 1},
    }
    Path("good.yaml").write_text(yaml.safe_dump(profile | good))
    Path("bad.yaml").write_text(
        yaml.safe_dump(profile | {"settings": {"workers": 1}, "baseline": {"workers": 4}})
    )
    assert "--trust" in autotune("verify", "good.yaml", expect=2).stderr
    autotune("study", "--config", toy_study(tmp_path, trials=1), "--name", "earlier")
    autotune("apply", "good.yaml")

    result = autotune_json("verify", "good.yaml", "--trust", "--name", "v")

    assert (result["verdict"], result["changes"]) == ("gain", good["settings"])
    seen = {
        (start["argv"][3], "never" in start["watched"][str(thp)].split()[0])
        for start in starts(tmp_path)
    }
    assert seen == {("1", False), ("4", True)}
    assert autotune_json("status")["drifted"] == []
    Path("other.yaml").write_text(Path("good.yaml").read_text().replace("never", "madvise"))
    refused = autotune("verify", "other.yaml", "--trust", "--name", "v", expect=2)
    assert "space.transparent_hugepage_mode was never and is madvise" in refused.stderr
    worse = autotune_json("verify", "bad.yaml", "--trust", expect=3)
    assert (worse["verdict"], worse["changes"]) == ("worse", {})
    assert worse["gain"]["high"] < 0
    assert autotune_json("trials")["study"] == "earlier"


@pytest.mark.studies
@pytest.mark.usefixtures("known_scores")
def test_a_full_disk_loses_no_finished_run(tmp_path):
    def room_for_a_few_runs():
        resource.setrlimit(resource.RLIMIT_FSIZE, (16_000, 16_000))

    words = ["study", "--config", toy_study(tmp_path, **ONE_OR_FOUR), "--name", "full"]
    done = autotune(*words, expect=1, preexec_fn=room_for_a_few_runs)
    assert "free space" in done.stderr
    kept = [run for run in autotune_json("trials", "--all")["trials"] if run["state"] == "ok"]
    shown = [int(line.split()[0]) for line in done.stdout.splitlines() if "inferences/s  " in line]
    # A run is stored before it is shown, so the disk may fill between the two.
    assert shown
    assert shown in ([run["number"] for run in runs] for runs in (kept, kept[:-1]))
    assert autotune_json(*words)["changes"] == {"workers": 4}
    assert autotune_json("trials", "--all")["trials"][: len(kept)] == kept


@pytest.mark.studies
def test_a_hopeless_trial_is_stopped_early(tmp_path):
    load = {"concurrency": 8, "input_data": "bodies.jsonl", "warmup": "0s", "duration": "2s"}
    space, baseline = {"workers": 4, "ms": [10, 100]}, {"ms": 10}
    study = toy_study(tmp_path, "--reply-ms", "{ms}", space=space, baseline=baseline, load=load)
    assert autotune_json("study", "--config", study)["verdict"] == "no_gain_shown"
    whole, cut = autotune_json("trials")["trials"]
    assert (whole["state"], cut["state"]) == ("ok", "stopped_early")
    assert cut["metrics"]["seconds"] < whole["metrics"]["seconds"]


@pytest.mark.studies
def test_a_busy_neighbour_is_recorded_and_warned_of(tmp_path):
    cpu = min(os.sched_getaffinity(0))
    study = toy_study(tmp_path, trials=1, server_cpus=str(cpu))
    with subprocess.Popen([sys.executable, "-c", "while True: pass"]) as neighbour:
        try:
            os.sched_setaffinity(neighbour.pid, {cpu})
            result = autotune_json("study", "--config", study, "--duration", "1s")
        finally:
            neighbour.kill()
    assert result["baseline"]["metrics"]["disturbance"]["other_processes"] > 0.1
    assert any("Other processes used" in note for note in result["notes"])


@pytest.mark.skipif(os.geteuid() != 0, reason="the rule protects root")
@pytest.mark.studies
def test_root_runs_no_stored_command_that_another_user_could_have_edited(tmp_path):
    words = ["--config", toy_study(tmp_path, trials=1)]
    autotune("study", *words, "--name", "open")
    Path("results/open").chmod(0o777)
    assert "Another user can write" in autotune("study", "--name", "open", expect=2).stderr
    autotune("study", *words, "--name", "open")
