"""The governor, the energy preference and the limit on idle latency, on trees of files."""

import configparser
import errno
import itertools
import subprocess
import sys
from pathlib import Path

import pytest

from autotune.deploy.apply import apply_profile, revert_profile
from autotune.deploy.profiles import load_profile
from autotune.errors import Voided
from autotune.host.knobs.kernel_state import survey
from autotune.host.machine import knob_files
from autotune.host.owner import owning
from autotune.host.undo.journal import Journal, undo
from autotune.host.undo.recovery import journal_folder
from tests.deploy.profiles import write_profile
from tests.host.trees import (
    CPU,
    IDLE_LIMIT,
    add_power_drivers,
    host_at,
    kernel_files,
    of_each_cpu,
    put,
    wait_until,
)
from tests.support import autotune, autotune_json, toy_study

GOVERNOR, PREFERENCE, IDLE = "cpu_governor", "cpu_energy_preference", "cpu_idle_latency_us"
GOVERNOR_FILE, PREFERENCE_FILE = "cpufreq/scaling_governor", "cpufreq/energy_performance_preference"
PAIRS = list(itertools.product(("powersave", "performance"), ("balance_power", "performance")))
TUNER = """
import sys, time
from pathlib import Path
from autotune.host.owner import owning
from autotune.host.root import open_host
with owning(open_host(Path(sys.argv[1]), Path("state")), "study one", True) as owner:
    with owner.changed({"cpu_idle_latency_us": 10, "cpu_energy_preference": "power"}):
        with owner.changed({"cpu_idle_latency_us": 0, "cpu_energy_preference": "performance"}):
            print(flush=True)
            time.sleep(60)
"""


@pytest.fixture(autouse=True)
def drivers(host_root):
    add_power_drivers(host_root)


@pytest.fixture(params=["remembers", "forgets"])
def pstate(request, monkeypatch):
    """Makes this process's writes act as a driver's, which may forget an overridden preference."""
    plain_write, overridden = knob_files._write, {}

    def write(path, content):
        governor, preference = (path.parent.parent / f for f in (GOVERNOR_FILE, PREFERENCE_FILE))
        was_fastest = governor.exists() and governor.read_text() == "performance\n"
        is_fastest = content == "performance\n"
        if path == preference and was_fastest and not is_fastest:
            raise OSError(errno.EBUSY, "Device or resource busy")
        plain_write(path, content)
        if path == governor and is_fastest and not was_fastest:
            overridden[path] = preference.read_text()
            plain_write(preference, "performance\n")
        elif path == governor and was_fastest and not is_fastest and request.param == "remembers":
            plain_write(preference, overridden.get(path, "balance_performance\n"))

    monkeypatch.setattr(knob_files, "_write", write)


@pytest.fixture
def owner(host_root):
    with owning(host_at(host_root), "study one", writes_knobs=True) as owner:
        yield owner


def frequency(root):
    """The one governor and the one preference of all CPUs."""
    (governor,), (preference,) = ({*of_each_cpu(root, f)} for f in (GOVERNOR_FILE, PREFERENCE_FILE))
    return governor, preference


def in_effect(governor, preference):
    return governor, "performance" if governor == "performance" else preference


def put_on_each(root, name, words):
    for cpu, word in zip(range(4), itertools.cycle(words)):
        put(root, f"{CPU}/cpu{cpu}/{name}", word)


def searched(root, name):
    return next(state for state in survey(host_at(root)) if state.name == name).knob().search.values


def planned(**keys):
    study = toy_study(Path.cwd(), **{"tune": ["host"], "space": {"workers": 1}} | keys)
    return autotune("study", "--config", study, "--dry-run").stdout


def test_a_study_searches_them_unasked():
    said = " ".join(planned().split())
    assert f"{GOVERNOR} powersave performance, powersave " in said
    assert f"{PREFERENCE} balance_power performance, balance_performance, balance_power " in said
    assert f"{IDLE} -1 -1, 2, 10 " in said


def test_one_that_the_host_lacks_is_mentioned_only_when_named(host_root):
    put(host_root, f"{CPU}/cpuidle/current_driver", "none")
    for path in host_root.glob(f"{CPU}/*/{PREFERENCE_FILE}"):
        path.unlink()
    said = planned(space={"workers": 1, IDLE: [0, 5]})
    assert f"Not tuned: {IDLE}: no driver acts on it" in said
    assert PREFERENCE not in said


def test_powersave_is_searched_only_where_it_follows_the_load(host_root):
    put_on_each(host_root, "cpufreq/scaling_driver", ["acpi-cpufreq"])
    put_on_each(host_root, GOVERNOR_FILE, ["performance"])
    offered = "conservative ondemand userspace powersave performance schedutil"
    put_on_each(host_root, "cpufreq/scaling_available_governors", [offered])
    assert searched(host_root, GOVERNOR) == ("performance", "schedutil")


def test_each_limit_that_is_searched_allows_other_idle_states(host_root):
    put_on_each(host_root, IDLE_LIMIT, [50])
    assert searched(host_root, IDLE) == (-1, 2, 50)
    put_on_each(host_root, "cpuidle/state3/disable", [1])
    assert searched(host_root, IDLE) == (2, 50)


@pytest.mark.parametrize(("limit", "word"), [(0, "n/a"), (-1, "0"), (20, "20")])
@pytest.mark.studies
def test_a_limit_means_what_it_says_in_every_export(host_root, limit, word):
    put_on_each(host_root, IDLE_LIMIT, [7])
    before = kernel_files(host_root)
    profile = write_profile(Path("p.yaml"), {IDLE: limit, PREFERENCE: "power"})
    apply_profile(load_profile(str(profile)), "p", host_at(host_root), False, False, False)
    assert of_each_cpu(host_root, IDLE_LIMIT) == [word] * 4
    assert autotune_json("status")["drifted"] == []
    revert_profile(host_at(host_root))
    assert kernel_files(host_root) == before

    autotune("export", profile, "--format", "tuned", "-o", "tuned")
    tuned = configparser.ConfigParser()
    tuned.read("tuned/tuned.conf")
    wanted = {"energy_performance_preference": "power", "pm_qos_resume_latency_us": word}
    assert dict(tuned["cpu"]) == wanted


@pytest.mark.parametrize("host", [*PAIRS[:2], PAIRS[3]])
def test_every_block_of_every_trial_has_its_values_and_gives_them_back(host_root, pstate, host):
    put_on_each(host_root, GOVERNOR_FILE, host[:1])
    put_on_each(host_root, PREFERENCE_FILE, host[1:])
    before = kernel_files(host_root)
    with owning(host_at(host_root), "study one", writes_knobs=True) as owner:
        for trial in PAIRS:
            with owner.changed({GOVERNOR: trial[0], PREFERENCE: trial[1]}):
                for governor, preference in PAIRS:
                    with owner.changed({GOVERNOR: governor, PREFERENCE: preference}):
                        assert frequency(host_root) == in_effect(governor, preference)
                    with owner.changed({GOVERNOR: governor}):
                        assert frequency(host_root) == in_effect(governor, trial[1])
                    assert frequency(host_root) == in_effect(*trial)
            assert kernel_files(host_root) == before


def test_the_journal_of_a_block_may_be_replayed_twice(host_root, pstate, owner):
    before = kernel_files(host_root)
    with (
        owner.changed({GOVERNOR: "performance"}),
        owner.changed({GOVERNOR: "powersave", PREFERENCE: "power"}),
    ):
        (path,) = journal_folder(host_at(host_root)).iterdir()
        with path.open() as file:
            steps = Journal(path, file.fileno()).steps()
    for _ in range(2):
        assert undo(steps, host_root) == []
        assert kernel_files(host_root) == before


def test_preferences_that_differ_are_not_tuned_and_outlive_the_governor(host_root, pstate):
    put_on_each(host_root, PREFERENCE_FILE, ["power", "balance_power", "64"])
    before = kernel_files(host_root)
    assert f"Not tuned: {PREFERENCE}: differs between CPUs" in planned()
    with (
        owning(host_at(host_root), "study one", writes_knobs=True) as owner,
        owner.changed({GOVERNOR: "powersave"}),
    ):
        for _ in range(2):
            with owner.changed({GOVERNOR: "performance"}):
                assert frequency(host_root) == ("performance", "performance")
            assert kernel_files(host_root) == before


def test_revert_leads_back_from_any_two_profiles(host_root, pstate):
    before = kernel_files(host_root)
    profiles = [{GOVERNOR: "performance"}, {GOVERNOR: "powersave", PREFERENCE: "power"}]
    for both in itertools.permutations(profiles):
        for settings in both:
            profile = load_profile(str(write_profile(Path("p.yaml"), settings)))
            apply_profile(profile, "p", host_at(host_root), False, False, False)
            assert frequency(host_root) == in_effect(settings[GOVERNOR], "power")
        revert_profile(host_at(host_root))
        assert kernel_files(host_root) == before


def test_a_preference_that_the_governor_overrides_is_refused(host_root):
    profile = write_profile(Path("p.yaml"), {GOVERNOR: "performance", PREFERENCE: "power"})
    assert "performance governor overrides it" in autotune("apply", profile, expect=2).stderr
    put_on_each(host_root, GOVERNOR_FILE, ["performance"])
    write_profile(profile, {PREFERENCE: "power"})
    assert "performance governor overrides it" in autotune("apply", profile, expect=3).stderr


def test_the_clients_cpus_keep_their_values(host_root, pstate, owner):
    owner.spare(frozenset({0}))
    with owner.changed({GOVERNOR: "performance", IDLE: 2}):
        assert of_each_cpu(host_root, GOVERNOR_FILE) == ["powersave", *["performance"] * 3]
        assert of_each_cpu(host_root, IDLE_LIMIT) == ["0", "2", "2", "2"]


@pytest.mark.parametrize("block", [-1, 2, 10])
def test_an_outside_write_in_a_block_voids_the_trial_and_is_undone(host_root, owner, block):
    before = kernel_files(host_root)
    with (
        pytest.raises(Voided, match=f"changed {IDLE}"),
        owner.changed({IDLE: 2}),
        owner.changed({IDLE: block}),
    ):
        put(host_root, f"{CPU}/cpu1/{IDLE_LIMIT}", 99)
    assert kernel_files(host_root) == before
    with owner.changed({IDLE: 2}):
        assert of_each_cpu(host_root, IDLE_LIMIT) == ["2"] * 4


def test_blocks_do_not_lengthen_the_journal(host_root, owner):
    with owner.changed({IDLE: 2, GOVERNOR: "powersave"}):
        (journal,) = journal_folder(host_at(host_root)).iterdir()
        of_the_trial = journal.read_text()
        with owner.changed({IDLE: 2, GOVERNOR: "powersave"}):
            assert journal.read_text() == of_the_trial
        with owner.changed({IDLE: 0, GOVERNOR: "performance"}):
            assert journal.read_text() != of_the_trial
        assert journal.read_text() == of_the_trial


def test_kill_9_in_a_block_leads_back_past_the_trials_values(host_root):
    before = kernel_files(host_root)
    command = [sys.executable, "-c", TUNER, host_root]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as tuner:
        assert tuner.stdout.readline()
        assert of_each_cpu(host_root, IDLE_LIMIT) == ["n/a"] * 4
        tuner.kill()
    wait_until(lambda: not list(journal_folder(host_at(host_root)).iterdir()))
    assert kernel_files(host_root) == before
