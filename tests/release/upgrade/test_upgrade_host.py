"""A host that the first release has changed goes back, to the byte, with today's."""

import json
import os
from contextlib import suppress
from pathlib import Path

import psutil
import pytest
import yaml

from tests.host.trees import (
    BOOT_ID,
    MIN_FREE,
    NR_MIGRATE,
    add_governors,
    alive,
    put,
    value,
    wait_until,
)
from tests.release.upgrade.releases import lost_values, old_toy_study

pytestmark = pytest.mark.release

SETTINGS = {
    "kernel.sched_nr_migrate": 8,
    "transparent_hugepage_mode": "never",
    "cpu_governor": "performance",
}


@pytest.fixture(autouse=True)
def before(host_root):
    put(host_root, BOOT_ID, "one boot")
    put(host_root, MIN_FREE, 67584)
    add_governors(host_root)
    Path("p.yaml").write_text(yaml.safe_dump({"format": 1, "settings": SETTINGS}))
    return host_files(host_root)


def host_files(root):
    """Gives every file and link of a host, but for /run, which holds the lock."""
    paths = [path for top in ("proc", "sys", "etc") for path in (root / top).rglob("*")]
    links = {path: os.readlink(path) for path in paths if path.is_symlink()}
    return {path: path.read_bytes() for path in paths if path.is_file()} | links


@pytest.mark.parametrize("flags", [(), ("--persist",)], ids=["applied", "persisted"])
def test_an_applied_profile_is_shown_and_reverted(old, new, host_root, before, flags):
    applied = old.json("apply", "p.yaml", *flags)
    reverted = old.json("revert")
    assert lost_values(applied, new.json("apply", "p.yaml", *flags)) == []
    new.run("revert")

    old.run("apply", "p.yaml", *flags)
    assert host_files(host_root) != before
    assert lost_values(old.json("status"), new.json("status")) == []
    put(host_root, NR_MIGRATE, 9)
    assert lost_values(old.json("status", expect=3), new.json("status", expect=3)) == []
    new.run("apply", "p.yaml", *flags)  # which must keep the first release's originals

    assert lost_values(reverted, new.json("revert")) == []
    assert host_files(host_root) == before


def test_the_unit_that_it_installed_applies_its_profile_after_a_boot(old, new, host_root, before):
    old.run("apply", "p.yaml", "--persist")
    unit = (host_root / "etc/systemd/system/autotune-apply.service").read_text()
    words = unit.partition(" -m autotune ")[2].splitlines()[0].split()
    for path, content in before.items():
        path.write_bytes(content)
    put(host_root, BOOT_ID, "the next")
    booted = before | {host_root / BOOT_ID: b"the next\n"}

    new.run(*(f"{host_root}{word}" if word.startswith("/") else word for word in words))

    assert value(host_root, NR_MIGRATE) == "8"
    new.run("revert")
    assert host_files(host_root) == booted


@pytest.mark.parametrize("command", ["revert", "status"])
def test_what_a_killed_tuner_and_guard_left_is_undone(old, new, host_root, before, command):
    starts = Path("starts").absolute()
    Path("gate-1").touch()  # the baseline passes, and the first trial waits for ever
    flags = ("--gate", Path("gate-{workers}").absolute(), "--record", starts)
    old_toy_study(old, ".", *flags, space=SETTINGS | {"workers": 4})
    with old.started("study", "--config", "study.yaml") as tuner:
        wait_until(lambda: starts.exists() and starts.read_text().count("\n") == 2)
        server = psutil.Process(json.loads(starts.read_text().splitlines()[1])["pid"])
        children = psutil.Process(tuner.pid).children()
        (guard,) = [each for each in children if "autotune.host.guard" in each.cmdline()]
        guard.kill()
    try:
        wait_until(lambda: not alive(guard.pid))
        assert host_files(host_root) != before and alive(server.pid)

        said = new.run(command).stdout

        assert "Restored the host" in said
        assert host_files(host_root) == before
        assert not alive(server.pid)
        assert not list(Path("state").glob("**/*.jsonl"))
    finally:
        with suppress(psutil.NoSuchProcess):
            server.kill()
