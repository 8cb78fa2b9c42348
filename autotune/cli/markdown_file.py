"""Adds a summary to the file of --markdown, after whatever that holds."""

import os
from pathlib import Path

from autotune.errors import BadInput
from autotune.host.permissions.sudo import hand_over
from autotune.report.markdown import as_markdown
from autotune.report.summary import Summary


def check_appendable(name: str) -> None:
    """Refuses a file before the load, so that no measurement is lost for want of a place."""
    path = Path(name)
    if not name:  # as from a shell variable that is not set
        raise BadInput("--markdown is empty.", "Give it the name of a file.")
    if path.is_dir():
        raise BadInput(f"{name} is a folder.", "Give --markdown the name of a file.")
    can_be_made = path.parent.is_dir() and os.access(path.parent, os.W_OK)
    if not (os.access(path, os.W_OK) if path.exists() else can_be_made):
        raise BadInput(f"Cannot write {name}.", "Check that its folder exists and is writable.")


def append_summary(name: str, summary: Summary) -> None:
    path = Path(name)
    is_new = not path.exists()
    # A blank line ends whatever paragraph or table an earlier step left open.
    gap = "\n\n" if not is_new and path.stat().st_size else ""
    with path.open("a", encoding="utf-8") as file:
        file.write(gap + as_markdown(summary))
    if is_new:
        hand_over(path)
