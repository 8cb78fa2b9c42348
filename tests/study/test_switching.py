"""Live knobs that are switched on a running server, through the real command."""

import json

import pytest
import yaml

from autotune.files.profile import PLAIN_FILES
from tests.support import autotune, autotune_json, toy_study

BALANCING = "proc/sys/kernel/numa_balancing"


def live_study(folder, *flags, space, **keys):
    keys = {"tune": [], "trials": 4, "baseline": {"workers": 4}} | keys
    # The budget is counted in runs, and those of under half a second cannot pay for the screen.
    flags = ("--reply-ms", 20, "--start-s", 0.4, *flags)
    return toy_study(folder, *flags, space={"workers": 4} | space, **keys)


def policy_profile(folder, *flags):
    """Writes a profile whose only change is the batch policy."""
    study = yaml.safe_load(live_study(folder, *flags, space={}).read_text())
    profile = {key: study[key] for key in ("server", "load", "baseline")}
    profile |= {"format": 1, "settings": {"workers": 4, "sched_policy": "batch"}}
    (folder / "profile.yaml").write_text(yaml.safe_dump(profile))
    return "profile.yaml"


def words_of(text):
    return " ".join(text.split())


@pytest.mark.studies
def test_a_policy_is_chosen_on_some_starts_and_confirmed_on_others(tmp_path):
    flags = ("--under-batch", 2, "--record", tmp_path / "starts")
    study = live_study(tmp_path, *flags, space={"sched_policy": ["other", "batch"]})
    result = autotune_json("study", "--config", study)

    assert (result["verdict"], result["changes"]) == ("gain", {"sched_policy": "batch"})
    assert result["gain"]["low"] > 20
    assert (
        result["best"]["metrics"]["requests_per_s"]
        > 1.2 * (result["baseline"]["metrics"]["requests_per_s"])
    )
    runs = autotune_json("trials", "--all")["trials"]
    screened, confirmed = ([r for r in runs if r["role"] == role] for role in ("screen", "confirm"))
    assert len(screened) >= 3 and len(confirmed) == result["pairs"]
    for run in (*screened, *confirmed):
        policies = [block["settings"]["sched_policy"] for block in run["blocks"]]
        assert policies.count("batch") == policies.count("other") > 1
    assert len((tmp_path / "starts").read_text().splitlines()) == result["server_starts"]

    [row] = autotune_json("report")["knobs"]
    assert (row["source"], row["best"]["value"]) == ("design", "batch")
    assert 0 < row["best"]["low"] < row["best"]["percent"] < row["best"]["high"]
    shown = words_of(autotune("report", "--html", "page.html").stdout + autotune("report").stdout)
    assert f"{result['pairs']} switched runs" in shown
    assert "switched back and forth" in (tmp_path / "page.html").read_text()
    assert "plain files" not in shown  # a process knob is real on any host
    refused = autotune("export", "--trial", confirmed[0]["number"], "-o", "x.yaml", expect=2)
    assert "switched between settings" in refused.stderr


@pytest.mark.studies
@pytest.mark.parametrize(("speed", "verdict", "code"), [(2, "gain", 0), (0.5, "worse", 3)])
def test_verify_switches_a_profile_whose_changes_are_live(tmp_path, speed, verdict, code):
    profile = policy_profile(tmp_path, "--under-batch", speed)
    result = autotune_json("verify", profile, "--trust", expect=code)
    assert result["verdict"] == verdict
    assert result["switched"]["blocks"] >= 4


@pytest.mark.studies
@pytest.mark.release
def test_a_host_knob_is_screened_and_its_plain_file_is_named_everywhere(tmp_path, host_root):
    file = host_root / BALANCING
    file.write_text("1\n")
    space = {"kernel.numa_balancing": [0, 1]}
    study = live_study(tmp_path, "--faster-if-zero", file, space=space)
    done = autotune("study", "--config", study, "--name", "s", "--json")
    assert json.loads(done.stdout)["changes"] == {"kernel.numa_balancing": 0}
    assert file.read_text().strip() == "1"

    assert PLAIN_FILES in done.stdout
    for command in (["report"], ["trials"], ["studies"], ["compare", "s:0", "s"]):
        said = autotune(*command)
        assert PLAIN_FILES in words_of(said.stdout), command
    autotune("report", "--html", "page.html")
    autotune("export", "-o", "tuned.yaml")
    autotune("export", "--format", "tuned", "-o", "out")
    for path in (tmp_path / "page.html", tmp_path / "tuned.yaml", *tmp_path.glob("out/**/*.conf")):
        assert PLAIN_FILES in words_of(path.read_text().replace("#", "")), path
    said = autotune("apply", "tuned.yaml", "--dry-run")
    assert PLAIN_FILES in words_of(said.stdout + said.stderr)
