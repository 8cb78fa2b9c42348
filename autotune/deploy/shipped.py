"""The folders that come with autotune: inside the package in a wheel, beside it in a checkout."""

from pathlib import Path


def shipped_folder(name: str) -> Path:
    package = Path(__file__).parent.parent
    return package / name if (package / name).is_dir() else package.parent / name
