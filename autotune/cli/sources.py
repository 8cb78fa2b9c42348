"""Whether a word on the command line means a study or a profile."""

from pathlib import Path


def is_profile(word: str, results: Path) -> bool:
    from autotune.deploy.shipped import shipped_folder

    if Path(word).is_file() or "/" in word:
        return not Path(word).is_dir()
    shipped = (shipped_folder("profiles") / f"{word}.yaml").is_file()
    return (shipped or word.endswith((".yaml", ".yml"))) and not (results / word).is_dir()
