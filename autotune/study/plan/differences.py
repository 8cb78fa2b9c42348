"""Finds what the two sides of a gate do not share."""

import shlex
from collections.abc import Mapping, Sequence
from typing import Any

from autotune.knobs import Settings, spell
from autotune.secrets import masked
from autotune.servers.file_marks import changes_since
from autotune.study.plan.gate import Difference
from autotune.study.plan.plan import Plan

_UNSET = "-"


def describe_side(plan: Plan) -> str:
    """Words a side's engine and model."""
    server = plan.spec.server
    version = None if server.model_version is None else f"version {server.model_version}"
    return ", ".join(filter(None, (server.model, version, masked(plan.engine.description))))


def has_same_files(before: Plan, after: Plan) -> bool:
    """Says whether the models' files have the same contents, whatever their paths."""
    old, new = before.files, after.files
    if not (old.marks or new.marks):
        return before.fingerprints["model"] == after.fingerprints["model"]
    if len(old.marks) != len(new.marks):
        return False
    # The marks are in the order of their names, which a copy or a link need not keep.
    return not changes_since(dict(zip(new.marks, old.marks.values(), strict=True)), new)


def differences_of(
    before: Plan, old_settings: Settings, after: Plan, new_settings: Settings
) -> tuple[Difference, ...]:
    """Lists the keys of the server, and the knobs, that differ."""
    servers = _unlike(before.spec.server.plain(), after.spec.server.plain(), "server.")
    return (*servers, *_unlike(old_settings, new_settings, ""))


def sameness_warnings(before: Plan, after: Plan, differences: Sequence[Difference]) -> list[str]:
    """Warns of sides that are the same, or that only name the same thing in two ways."""
    if not differences:
        return [
            "No difference between the sides was found, so this may measure only noise. If a "
            "model or a server was replaced in place, keep the old one under another path."
        ]
    named, warnings = {each.what for each in differences}, []
    if named & {"server.model", "server.model_version"} and has_same_files(before, after):
        warnings.append("The files of the two models have the same contents.")
    old_build, new_build = (plan.fingerprints["server"] for plan in (before, after))
    if "server.binary" in named and old_build and old_build == new_build:
        warnings.append("The two binaries seem to be the same build.")
    return warnings


def _unlike(old: Mapping[str, Any], new: Mapping[str, Any], prefix: str) -> list[Difference]:
    found = []
    for key in dict.fromkeys([*old, *new]):
        was, now = old.get(key), new.get(key)
        if isinstance(was, dict) or isinstance(now, dict):
            found += _unlike(was or {}, now or {}, f"{prefix}{key}.")
        elif was != now:
            found.append(Difference(prefix + key, _text(key, was), _text(key, now)))
    return found


def _text(key: str, value: Any) -> str:
    if value is None:
        return _UNSET
    text = shlex.join(map(str, value)) if isinstance(value, list) else spell(value)
    # A secret is told by its name, as that of a variable.
    return masked(f"{key}={text}").removeprefix(f"{key}=")
