"""An undo journal and an applied profile's originals of format 1, which every release must open.

Never write the files of tests/data/format-1/ again: a host may hold the like during an upgrade.
"""

import os
import signal
import subprocess
from pathlib import Path

import pytest

from autotune.host.machine.processes import MARK_VARIABLE
from autotune.host.undo import boot_record
from autotune.host.undo.applied import read_applied
from tests.containers.engine import script
from tests.host.trees import (
    BOOT_ID,
    MIN_FREE,
    NR_MIGRATE,
    THP,
    add_governors,
    host_at,
    kernel_files,
    put,
)
from tests.support import DATA, autotune, autotune_json

JOURNAL = (DATA / "format-1/undo.jsonl").read_text()
APPLIED = (DATA / "format-1/applied.json").read_text()
MARK = "3fa94c07d1b2e658"


@pytest.fixture
def originals(host_root):
    """Leaves the host as it was when both files were taken."""
    put(host_root, BOOT_ID, "5f0c2b1e-8d4a-4c37-9a61-2e7b3d9c0f48")
    put(host_root, MIN_FREE, 67584)
    add_governors(host_root)
    before = kernel_files(host_root)
    put(host_root, THP, "always madvise [never]")
    put(host_root, NR_MIGRATE, 8)
    put(host_root, MIN_FREE, 5500)
    add_governors(host_root, "performance")
    for path in host_root.glob("sys/devices/system/cpu/*/cpufreq/energy_performance_preference"):
        path.write_text("performance\n")
    return before


def leave(host_root, name, text):
    """In the state folder, with this test's own folder and engine in the place of that host's."""
    top, _, rest = name.partition("/")
    path = host_at(host_root).state_file(top) / rest
    path.parent.mkdir(0o755, parents=True, exist_ok=True)
    text = text.replace("/scratch/", f"{Path.cwd()}/").replace("/usr/bin/", f"{Path.cwd()}/")
    path.write_text(text)
    path.chmod(0o644)
    return path


def test_a_journal_is_replayed_whole(host_root, originals):
    mark = os.urandom(8).hex()  # or two runs of this test would end each other's server
    journal = leave(host_root, "undo/4194300-9c1d7e52.jsonl", JOURNAL.replace(MARK, mark))
    put(Path(f"autotune-{mark}"), "files/models.config", "")
    script(Path("podman"), 'echo "$CONTAINERS_CONF $*" >called')
    with subprocess.Popen(["sleep", "60"], env=os.environ | {MARK_VARIABLE: mark}) as server:
        try:
            said = autotune("status").stdout
            assert server.poll() == -signal.SIGTERM
        finally:
            server.kill()
    assert "study ranker left changed" in said
    assert kernel_files(host_root) == originals
    removal = f"/etc/containers/containers.conf rm --force --volumes autotune-{mark}-0\n"
    assert Path("called").read_text() == removal
    assert not Path(f"autotune-{mark}").exists()
    assert not journal.exists()


def test_an_applied_profile_is_shown_and_reverted_whole(host_root, originals):
    record = leave(host_root, "applied.json", APPLIED)
    status = autotune_json("status")
    assert (status["profile"], status["since"]) == ("ranker.yaml", "2026-12-26 07:08")
    assert {knob["name"]: (knob["original"], knob["now"]) for knob in status["knobs"]} == {
        "kernel.sched_nr_migrate": (32, 8),
        "transparent_hugepage_mode": ("always", "never"),
        "cpu_governor": ("powersave", "performance"),
    }
    assert autotune_json("revert")["changed"] is True
    assert kernel_files(host_root) == originals
    assert not record.exists()


def test_a_profile_that_is_reverted_while_it_is_read_is_no_longer_applied(
    host_root, originals, monkeypatch
):
    record = leave(host_root, "applied.json", APPLIED)
    assert read_applied(host_at(host_root))
    monkeypatch.setattr(boot_record, "require_private", lambda *_: record.unlink(missing_ok=True))
    assert read_applied(host_at(host_root)) is None


@pytest.mark.parametrize(
    ("name", "text", "ours"),
    [("undo/1-a.jsonl", JOURNAL, 2), ("applied.json", APPLIED, 1)],
    ids=["journal", "originals"],
)
def test_a_later_format_is_refused_and_left_as_it_is(host_root, originals, name, text, ours):
    later = text.replace('"format": 1', f'"format": {ours + 1}, "new": 0')
    later = later.replace('"boot_id"', '"boot"')
    path = leave(host_root, name, later)
    before = (path.read_bytes(), kernel_files(host_root))
    said = " ".join(autotune("revert", expect=1).stderr.split())
    assert f"written by a later autotune: its format is {ours + 1}, and we read {ours}" in said
    assert (path.read_bytes(), kernel_files(host_root)) == before
