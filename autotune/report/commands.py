"""Commands about a study, ready to paste."""

import shlex
from collections.abc import Iterable, Sequence
from pathlib import Path

from autotune.study.results.stored_study import StoredStudy

Flag = tuple[str, str]


def flag_words(flags: Iterable[Sequence[str]]) -> list[str]:
    """Lists the words of some flags, each followed by its value."""
    return [word for flag in flags for word in flag]


def results_flag(study: StoredStudy) -> list[str]:
    """Spells --results-dir, unless the study is in the usual folder."""
    results = study.folder.parent
    return [] if results == Path("results") else ["--results-dir", str(results)]


def command_on(study: StoredStudy, words: str, *more: str) -> str:
    """Spells a command that names this study, and says where it is stored."""
    where = results_flag(study)
    if study.storage:
        where += ["--storage", study.storage]
    return shlex.join(["autotune", *words.split(), study.name, *where, *more])


def repeated_command(
    study: StoredStudy, changes: Sequence[Flag], without: Sequence[str] = ()
) -> str:
    """Spells the study's own command with some flags changed, and others left out."""
    replaced = {*map(_subject, changes), *without}
    kept = [group for group in study.plan.command if _subject(group) not in replaced]
    return shlex.join(["autotune", *flag_words([*kept, *changes])])


def _subject(group: tuple[str, ...]) -> str:
    """Names what a flag sets. Each `--slo` sets a limit of its own."""
    if group[0] == "--slo" and "," not in group[1]:
        return f"--slo {group[1].partition('=')[0]}"
    return group[0]
