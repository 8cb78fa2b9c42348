"""What release 0.2.0 stores, which every later release must open whole.

tests/release/make_fixtures.py wrote these files, and says what each one is.
"""

import json
import os
import subprocess
from pathlib import Path

import numpy as np
import pytest
import yaml
from pydantic import TypeAdapter

import autotune as api
from autotune.host.machine.scheduling import set_if_ordinary
from autotune.study.plan.plan import Plan
from autotune.study.results.lookup import open_study
from autotune.study.runs import answers_file
from autotune.study.runs.language_answers import LanguageAnswers
from autotune.study.runs.run import Run
from tests.host.test_stored import leave
from tests.host.threads import OUR_SLICE, has_ours, settings_of, with_slices
from tests.host.trees import BOOT_ID, put
from tests.release.fixture_files import BOOT, FOLDER, host_record, unpack_study
from tests.release.upgrade.releases import lost_values
from tests.support import autotune, autotune_json

STUDIES = sorted(path.name for path in (FOLDER / "results").iterdir())
# What a study is kept for: the keys that have a value somewhere in its journal.
KEPT_FOR = {
    "attached": ["attachment", "block_scores"],
    "built-on": ["built_on", "activity"],
    "client-host": ["client_host", "tls", "burst", "keep_connections"],
    "constraints": ["constraints"],
    "failed-rehearsal": ["fault"],
    "function": ["entry", "marks"],
    "gate": ["gate"],
    "headers": ["headers", "request_timestamps", "url_prefix"],
    "language-model": ["llm", "goodput_per_s"],
    "llama-cpp": ["moved_answers"],
    "max-rate": ["at_full_load"],
    "mix": ["mix", "parts"],
    "slow-starts": ["is_shared", "opening"],
    "sustained": ["timeline", "probes"],
    "switched": ["switching", "sides"],
    "triton": ["load_models", "repositories", "waiting_requests"],
}


def journal_of(name):
    """Gives a study's runs and its plan, straight from the journal."""
    lines = Path("results", name, "journal.log").read_text().splitlines()
    attributes = [json.loads(line).get("user_attr", {}) for line in lines]
    runs = {each["run"]["number"]: each["run"] for each in attributes if "run" in each}
    plans = [each["plan"] for each in attributes if "plan" in each]
    return {"runs": list(runs.values()), "plan": plans[-1]}


def keys_in_use(value):
    if isinstance(value, dict):
        return {key for key in value if value[key]} | keys_in_use(list(value.values()))
    return set().union(*map(keys_in_use, value)) if isinstance(value, list) else set()


@pytest.mark.parametrize("name", sorted({*STUDIES, *KEPT_FOR}))
def test_a_study_opens_with_all_that_it_stored_and_gives_the_same_verdict(name):
    result = unpack_study(name)
    stored = journal_of(name)
    assert set(KEPT_FOR[name]) <= keys_in_use(stored)

    study = open_study(Path("results"), name, None)

    runs = TypeAdapter(list[Run]).dump_python(study.runs, mode="json")
    plan = TypeAdapter(Plan).dump_python(study.store.recall("plan", Plan), mode="json")
    assert lost_values(stored, {"runs": runs, "plan": plan}) == []
    assert lost_values(result, api.load_study(name).result()) == []


@pytest.mark.parametrize("name", [each.parent.name for each in sorted(FOLDER.glob("*/*/*.yaml"))])
def test_a_study_and_its_profile_export_all_that_they_did(name):
    unpack_study(name)
    path = Path("results", name, "profile.yaml")
    for profile in (api.load_profile(path), api.load_study(name).profile()):
        assert lost_values(yaml.safe_load(path.read_text()), yaml.safe_load(profile.text())) == []


def test_the_right_answers_are_read_whole():
    right = answers_file.load(FOLDER / "results/sustained/answers.npz")
    assert sorted(parts["y"].values.item() for parts in right.expected.values()) == [2, 4, 6, 8]

    path = FOLDER / "results/llama-cpp/answers.npz"
    with np.load(path) as stored:
        context = json.loads(stored["contents"].tobytes())["language"]["context_tokens"]
    language = LanguageAnswers(path, None, [])
    assert language.way
    assert f"with the baseline {context:,}" in language.lost_context(1)


@pytest.mark.release
@pytest.mark.parametrize("name", STUDIES)
def test_every_view_of_a_study_is_shown(name):
    result = unpack_study(name)
    assert autotune_json("report", name, "--html", "page.html")["verdict"] == result["verdict"]
    assert name in Path("page.html").read_text()
    assert name in autotune("trials", name, "--all").stdout
    assert "baseline" in autotune("compare", "baseline", "best").stdout


@pytest.fixture
def changed_server(host_root):
    """Gives the pid of a process whose thread is as the kept records left theirs."""
    put(host_root, BOOT_ID, BOOT)
    with subprocess.Popen(["sleep", "60"], start_new_session=True) as server:
        try:
            set_if_ordinary(server.pid, os.SCHED_BATCH, OUR_SLICE)
            assert has_ours(server.pid)
            yield server.pid
        finally:
            server.kill()


@with_slices
def test_a_journal_of_format_2_gives_a_server_its_schedule_back(host_root, changed_server):
    journal = leave(host_root, "undo/4194300-a.jsonl", host_record("undo.jsonl", changed_server))
    assert "study one left changed" in json.dumps(api.revert_profile()["problems"])
    assert settings_of(changed_server) == settings_of(os.getpid())
    assert not journal.exists()


@with_slices
def test_a_profile_that_was_applied_to_a_process_is_reverted(host_root, changed_server):
    text = host_record("applied-threads.json", changed_server)
    name = "applied-threads/{pid}-{started}.json".format_map(json.loads(text)["server"])
    record = leave(host_root, name, text)
    assert api.revert_profile()["changes"] == {"sched_policy": "other", "sched_slice_ns": 0}
    assert settings_of(changed_server) == settings_of(os.getpid())
    assert not record.exists()
