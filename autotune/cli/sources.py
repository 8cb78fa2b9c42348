"""Whether a word on the command line means a study or a profile."""

import os
from pathlib import Path

from autotune.errors import BadInput


def is_profile(word: str, results: Path) -> bool:
    from autotune.deploy.shipped import shipped_folder

    if Path(word).is_file() or "/" in word:
        return not Path(word).is_dir()
    shipped = (shipped_folder("profiles") / f"{word}.yaml").is_file()
    return (shipped or word.endswith((".yaml", ".yml"))) and not (results / word).is_dir()


def refuse_study_as_profile(word: str, results: Path) -> None:
    """Says where a study's profile is, if its name or its folder was given in place of that."""
    from autotune.deploy.shipped import shipped_folder
    from autotune.study.results.stored_study import PROFILE
    from autotune.study.storage.study_folder import JOURNAL

    if os.path.isfile(word) or os.path.isfile(shipped_folder("profiles") / f"{word}.yaml"):
        return
    folder = Path(word) if "/" in word else results / word
    if not os.path.isfile(folder / JOURNAL):
        return
    remedy = "It has no profile, since it recommends no settings. Give a profile's file."
    if os.path.isfile(folder / PROFILE):
        remedy = f"Give its profile, {folder / PROFILE}."
    raise BadInput(f"{word} is a study, and a profile is needed.", remedy)
