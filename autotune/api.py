"""The public Python API, which `autotune` itself offers. docs/reference/python.md describes it.

Its classes wrap the internal records, so that those are free to change.
"""

import json
import os
from pathlib import Path
from typing import Any

from autotune.deploy import apply, profiles
from autotune.errors import explaining_os_errors
from autotune.files import profile as profile_file
from autotune.host.root import Host, open_host
from autotune.knobs import Settings
from autotune.report.selection import Query, select
from autotune.report.sizing.result import sizing_json, sizing_of
from autotune.report.trials import trials_json
from autotune.report.verdict_json import verdict_json
from autotune.study.results.capacity import read_target
from autotune.study.results.lookup import open_study
from autotune.study.results.stored_study import StoredStudy

Place = str | os.PathLike[str]


class Profile:
    """Settings to ship. It comes from `load_profile` or `Study.profile`."""

    def __init__(self, record: profile_file.Profile, label: str) -> None:
        self._record, self._label = record, label

    def __repr__(self) -> str:
        return f"<Profile {self._label}>"

    @property
    def settings(self) -> Settings:
        return dict(self._record.settings)

    @property
    def baseline(self) -> Settings:
        """What it was measured against. Empty if it does not say."""
        return dict(self._record.baseline)

    @property
    def confirmed(self) -> bool:
        """Whether a study has shown these settings to be better."""
        return bool(self._record.evidence and self._record.evidence.confirmed)

    def text(self) -> str:
        """As `autotune export` writes it."""
        return self._record.text()


class Study:
    """A stored study, as it stood when `load_study` read it."""

    def __init__(self, stored: StoredStudy) -> None:
        self._stored = stored

    def __repr__(self) -> str:
        return f"<Study {self.name}: {self.verdict or 'no verdict yet'}>"

    @property
    def name(self) -> str:
        return self._stored.name

    @property
    def verdict(self) -> str | None:
        """None until the study has finished."""
        return self._stored.verdict.kind if self._stored.verdict else None

    @property
    def conclusive(self) -> bool | None:
        """False if the study could not tell, and None until it has finished."""
        return self._stored.verdict.conclusive if self._stored.verdict else None

    def result(self) -> dict[str, Any]:
        """The document of `autotune study --json`."""
        return _as_json(verdict_json(self._stored))

    def trials(self, *, all: bool = False) -> list[dict[str, Any]]:
        """The list of `autotune trials --json`. With `all`, the later phases' runs too."""
        runs = select(self._stored, Query(every_role=all))
        return list(_as_json(trials_json(self._stored, runs))["trials"])

    def capacity(
        self,
        target_rate: float,
        *,
        headroom: float | str | None = None,
        host_cost: float | None = None,
    ) -> dict[str, Any]:
        """The `capacity` of `autotune report --target-rate --json`. `headroom` is 0.3 or "30%"."""
        target = read_target(target_rate, headroom, host_cost)
        return _as_json(sizing_json(sizing_of(self._stored, target)))

    def profile(self, trial: int | None = None) -> Profile:
        """Of the best settings, or of that trial's, as `autotune export` would choose them."""
        return Profile(self._stored.profile(trial), f"study {self.name}")


@explaining_os_errors()
def load_study(
    name: str | None = None, *, results_dir: Place = "results", storage: str | None = None
) -> Study:
    """Without a name, the latest. It only reads, so the study may still be running."""
    return Study(open_study(Path(results_dir), name, storage))


@explaining_os_errors()
def load_profile(path: Place) -> Profile:
    """From a file, or by the name of a shipped one."""
    return Profile(profiles.load_profile(os.fspath(path)), os.fspath(path))


@explaining_os_errors()
def apply_profile(
    profile: Profile | Place,
    *,
    pid: int | None = None,
    dry_run: bool = False,
    persist: bool = False,
    force: bool = False,
    host_root: Place | None = None,
    state_dir: Place | None = None,
) -> dict[str, Any]:
    """Sets its kernel knobs, and those of the running server `pid`, as `autotune apply` does."""
    loaded = profile if isinstance(profile, Profile) else load_profile(profile)
    host = _host(host_root, state_dir)
    outcome = apply.apply_profile(loaded._record, loaded._label, host, force, persist, dry_run, pid)
    return outcome.plain()


@explaining_os_errors()
def revert_profile(
    *, host_root: Place | None = None, state_dir: Place | None = None
) -> dict[str, Any]:
    """Goes back to the values from before the first apply, as `autotune revert` does."""
    return apply.revert_profile(_host(host_root, state_dir)).plain()


def _host(root: Place | None, state_dir: Place | None) -> Host:
    """With the commands' variables, so that both always mean the same host."""
    root = root or os.environ.get("AUTOTUNE_HOST_ROOT")
    state_dir = state_dir or os.environ.get("AUTOTUNE_STATE_DIR")
    return open_host(Path(root) if root else None, Path(state_dir) if state_dir else None)


def _as_json(document: dict[str, Any]) -> dict[str, Any]:
    """A copy that is the caller's own, with lists where the records have tuples."""
    return dict(json.loads(json.dumps(document)))
