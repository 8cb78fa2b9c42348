"""Spells a command's flags out again, so that a verdict can offer a study like its own."""

import os
from dataclasses import fields

from autotune.cli.header_flags import as_stored
from autotune.cli.options import spelling
from autotune.cli.study_flags import StudyFlags

# A repeat gets a name of its own, is read by a person, and runs on one host.
_NOT_REPEATED = ("name", "json", "dry_run", "yes", "storage", "worker_timeout", "storage_wait")


def spelled_flags(flags: StudyFlags) -> tuple[tuple[str, ...], ...]:
    """Lists each flag that was given, with its value if it takes one."""
    groups: list[tuple[str, ...]] = []
    for flag in fields(flags):
        value, word = getattr(flags, flag.name), spelling(flag.name)
        inherited = os.environ.get(f"AUTOTUNE_{flag.name.upper()}") == str(value)
        if flag.name in _NOT_REPEATED or value == flag.default or inherited:
            continue
        if value is True:
            groups.append((word,))
        else:
            values = value if isinstance(value, list) else [value]
            if flag.name == "header":
                values = list(map(as_stored, values))
            groups += [(word, str(each)) for each in values]
    return tuple(groups)
