"""Both releases run the same studies. Today's then opens, resumes and ships the first release's."""

import csv
import io
import json
import signal
from pathlib import Path

import pytest
import yaml

from tests.host.trees import kernel_files, wait_until
from tests.release.upgrade.releases import both, lost_keys, lost_values, old_toy_study
from tests.support import ONE_OR_FOUR, make_host_root

pytestmark = pytest.mark.release

STUDY = ("study", "--config", "study.yaml", "--name", "s")
# Four workers are three times as fast. A busy machine can pause for the whole of a shorter run.
CLEAR_GAIN = ONE_OR_FOUR | {"trials": 2, "duration": "800ms", "seed": 1}
TWO_TRIALS = ONE_OR_FOUR | {"trials": 2, "seed": 1}
HOST_KNOBS = {"workers": [1, 4], "transparent_hugepage_mode": "never", "kernel.sched_nr_migrate": 8}
# Each has its study file's keys, its verdict and its exit code.
STUDIES = {
    "gain": (CLEAR_GAIN, "gain", 0),
    "no gain": (CLEAR_GAIN | {"baseline": {"workers": 4}}, "no_gain_shown", 0),
    "infeasible": (
        TWO_TRIALS | {"objective": "throughput", "slo": {"p50": "1ms"}},
        "infeasible",
        3,
    ),
    "host knobs": (CLEAR_GAIN | {"space": HOST_KNOBS, "trials": 3}, "gain", 0),
}


@pytest.fixture
def folders(old, new):
    """Gives each release a folder to work in, with a host of its own."""
    for name in ("old", "new"):
        make_host_root(Path(name, "host"), "debian-6.1")
    return {old: Path("old"), new: Path("new")}


def check_same_keys(old, new, folders, *words, expect=0):
    """Runs a command in each release's own folder, and gives both documents."""
    then, now = both(old, new, lambda each: each.json(*words, cwd=folders[each], expect=expect))
    assert lost_keys(then, now) == [], words
    return then, now


def check_same_values(old, new, *words):
    """Runs a command of both releases on what the first one stored."""
    then, now = both(old, new, lambda each: each.run(*words, "--json", cwd="old", expect=None))
    assert then.returncode == now.returncode, (words, now.stderr)
    then, now = json.loads(then.stdout), json.loads(now.stdout)
    # A knob's effect is not stored. Each release estimates it with its own model.
    assert lost_keys(then.pop("knobs", None), now.pop("knobs", None)) == [], words
    assert lost_values(then, now) == [], words


def check_opens_whole(old, new, name):
    journal = Path("old/results", name, "journal.log")
    before = journal.read_bytes()
    check_same_values(old, new, "trials", name, "--all")
    check_same_values(old, new, "report", name)
    check_same_values(old, new, "studies")
    new.run("report", name, "--html", "page.html", cwd="old", expect=None)
    assert name in Path("old/page.html").read_text()

    def export(release):
        path = Path(f"old/by-{release.source.name}.yaml").absolute()
        code = release.run("export", name, "-o", path, cwd="old", expect=None).returncode
        return {"code": code, "profile": path.exists() and yaml.safe_load(path.read_text())}

    assert lost_values(*both(old, new, export)) == []
    assert journal.read_bytes() == before


@pytest.mark.parametrize("kind", STUDIES)
def test_a_study_ends_as_it_did_and_the_old_one_opens_whole(old, new, folders, kind):
    keys, verdict, code = STUDIES[kind]
    for folder in folders.values():
        old_toy_study(old, folder, **keys)
    before = kernel_files(Path("new/host"))

    then, now = check_same_keys(old, new, folders, *STUDY, expect=code)

    assert (then["verdict"], now["verdict"]) == (verdict, verdict)
    assert kernel_files(Path("new/host")) == before
    check_opens_whole(old, new, "s")
    assert lost_values(then, new.json(*STUDY, cwd="old", expect=code)) == []
    if kind == "gain":
        check_other_views(old, new, folders)


def check_other_views(old, new, folders):
    check_same_keys(old, new, folders, "report", "s")
    check_same_keys(old, new, folders, "trials", "s", "--all")
    check_same_values(old, new, "compare", "baseline", "best", "s:1", "results/s/profile.yaml")
    check_same_values(old, new, "trials", "--all", "--where", "workers=4", "--sort", "p99")

    def rows(release):
        listed = release.run("trials", "--all", "--csv", cwd="old").stdout
        return list(csv.DictReader(io.StringIO(listed)))

    assert lost_values(*both(old, new, rows)) == []
    script = Path(__file__).with_name("api_user.py")
    calls = both(old, new, lambda each: json.loads(each.script(script, "s", cwd="old")))
    assert lost_values(*calls) == []
    # Its refusal of a name lists all those that it takes.
    for flag in ("--sort", "--state", "--role"):
        then, now = both(old, new, lambda each, flag=flag: offered(each, flag))
        assert len(then) > 3 and then <= now


def offered(release, flag):
    said = release.run("trials", flag, "?", cwd="old", expect=2).stderr
    return set(said.partition("one of:")[2].replace(",", " ").strip(" .\n").split())


@pytest.mark.parametrize(("workers", "verdict", "code"), [(4, "gain", 0), (12, "worse", 3)])
def test_a_verification_ends_as_it_did(old, new, folders, workers, verdict, code):
    for folder in folders.values():
        study = old_toy_study(old, folder, **CLEAR_GAIN)
        profile = {key: study[key] for key in ("server", "load", "baseline")}
        profile |= {"format": 1, "settings": {"workers": workers}}
        (folder / "p.yaml").write_text(yaml.safe_dump(profile))

    verify = ("verify", "p.yaml", "--trust", "--name", "v")
    then, now = both(old, new, lambda each: each.json(*verify, cwd=folders[each], expect=code))

    if verdict == "worse":  # a server that dies is now ruled out before there is any noise to tell
        then["smallest_detectable_percent"] = None
    assert lost_keys(then, now) == []
    assert (then["verdict"], now["verdict"]) == (verdict, verdict)
    check_opens_whole(old, new, "v")


def test_an_interrupted_study_exits_as_it_did_and_is_resumed(old, new, folders):
    def interrupt(release):
        folder = folders[release].absolute()
        old_toy_study(old, folder, **CLEAR_GAIN)
        journal = folder / "results/s/journal.log"
        with release.started(*STUDY, "--json", cwd=folder) as tuner:
            wait_until(lambda: journal.exists() and '"confirm/1/' in journal.read_text(), 120)
            tuner.send_signal(signal.SIGINT)
            return tuner.stdout.read(), tuner.wait()

    assert both(old, new, interrupt) == ((b"", 130), (b"", 130))
    check_opens_whole(old, new, "s")
    before = old.json("trials", "--all", cwd="old")["trials"]

    result = new.json("study", "--name", "s", cwd="old")

    assert (result["verdict"], result["changes"]) == ("gain", {"workers": 4})
    after = new.json("trials", "--all", cwd="old")["trials"]
    assert lost_values(before, after[: len(before)]) == []
    assert {run["role"] for run in after[len(before) :]}.isdisjoint({"baseline", "search"})


def test_a_study_of_tf_serving_opens_whole_and_ships(old, new, folders, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(Path("cache").absolute()))
    demo = ("study", "--server", "tfserving", "--embedded", "--name", "s")
    briefly = ("--trials", 1, "--warmup", "0s", "--duration", "300ms")
    then = old.json(*demo, *briefly, cwd="old")

    check_opens_whole(old, new, "s")
    assert lost_values(then, new.json("study", "--name", "s", cwd="old")) == []
    assert "has changed" not in new.run("export", "--format", "server", "-o", "x", cwd="old").stdout
    plan = (*demo[:-1], "t", "--dry-run")
    then, now = both(old, new, lambda each: each.json(*plan, cwd=folders[each]))
    # Which knobs are searched unasked may change, but each must still be known.
    assert then.pop("space").keys() <= {*now["space"], *now["left_out"]}
    assert lost_keys(then, now) == []
