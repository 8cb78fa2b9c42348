"""The public Python API. A change here breaks other people's programs."""

import inspect
import re
import shutil
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

import autotune
from tests.support import DATA, REPO, autotune_json

THP = "sys/kernel/mm/transparent_hugepage/enabled"
PAGE = (REPO / "docs/reference/python.md").read_text()


@pytest.fixture(autouse=True)
def results():
    shutil.copytree(DATA / "format-1/results", "results")


def test_the_page_names_all_that_is_public():
    members = [
        f"{kind.__name__}.{name}"
        for kind in (autotune.Study, autotune.Profile)
        for name in vars(kind)
        if not name.startswith("_")
    ]
    rows = " ".join(row.split(" | ")[0] for row in PAGE.splitlines() if row.startswith("| `"))
    named = set(re.findall(r"`([\w.]+)", rows))
    assert named == {*autotune.__all__, *members} - {"Study", "Profile"}
    for name in autotune.__all__:
        if inspect.isfunction(function := getattr(autotune, name)):
            written = re.search(rf"\| `{name}\((.*?)\)`", PAGE)[1]
            assert re.findall(r"(\w+)(?:=[^,]*)?", written) == [
                *inspect.signature(function).parameters
            ]
    with pytest.raises(AttributeError):
        autotune.open_study  # noqa: B018


def test_the_pages_example_runs(capsys, host_root):
    Path("results/finished").rename("results/ranker")
    exec(re.search(r"```python\n(.*?)```", PAGE, re.S)[1], {})
    assert "+193% {'workers': 4}" in capsys.readouterr().out
    assert autotune_json("status")["profile"] == "study ranker"
    assert autotune.load_profile("ranker.yaml").settings["workers"] == 4


@pytest.mark.studies
def test_a_study_gives_what_the_commands_print():
    study = autotune.load_study("finished", results_dir=Path("results"))
    assert (study.name, study.verdict) == ("finished", "gain")
    assert study.result().items() <= autotune_json("report", "finished").items()
    assert study.trials(all=True) == autotune_json("trials", "finished", "--all")["trials"]
    assert {trial["role"] for trial in study.trials()} == {"baseline", "search"}
    study.trials()[0]["settings"].clear()
    assert study.trials()[0]["settings"]["workers"] == 1
    assert (study.profile().confirmed, study.profile(trial=0).confirmed) == (True, False)
    assert study.profile().baseline["workers"] == 1
    assert autotune.load_study("unfinished").verdict is None


def test_a_profile_is_applied_and_reverted_from_any_thread(host_root):
    Path("p.yaml").write_text("format: 1\nsettings: {transparent_hugepage_mode: Never}\n")
    profile, change = autotune.load_profile(Path("p.yaml")), {"transparent_hugepage_mode": "never"}
    assert (profile.settings, profile.confirmed) == (change, False)
    before = (host_root / THP).read_text()
    assert autotune.apply_profile("p.yaml", dry_run=True)["changes"] == change
    assert (host_root / THP).read_text() == before

    with ThreadPoolExecutor() as pool:
        assert pool.submit(autotune.apply_profile, profile).result()["changes"] == change

    assert (host_root / THP).read_text().strip() == "never"
    assert autotune_json("status")["profile"] == "p.yaml"
    assert autotune.revert_profile()["changes"] == {"transparent_hugepage_mode": "always"}
    assert not autotune_json("status")["applied"]


def test_errors_carry_the_commands_words_and_exit_codes():
    with pytest.raises(autotune.BadInput) as refusal:
        autotune.load_study("finishd")
    assert (refusal.value.remedy, refusal.value.exit_code) == ("Did you mean finished?", 2)
    Path("arm.yaml").write_text("format: 1\nsettings: {kernel.sched_cluster: 1}\n")
    with pytest.raises(autotune.DoesNotFit, match=r"kernel\.sched_cluster"):
        autotune.apply_profile("arm.yaml")
    with pytest.raises(autotune.AutotuneError, match="not a folder"):
        autotune.revert_profile(host_root="absent")
