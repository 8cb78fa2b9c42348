"""The load flags, written over a document so that a flag beats the file."""

from collections.abc import Mapping
from typing import Any

from autotune.cli.options import spelling
from autotune.errors import BadInput
from autotune.files.document import Document
from autotune.files.load_section import GENERATED_PROMPT_KEYS


def override_load(
    document: Document,
    under: tuple[str, ...],
    shape: list[str] | None,
    **flags: str | list[str] | bool | None,
) -> None:
    """Writes the load flags that were given over the document.

    `under` is where the document keeps its load, and `flags` are named as LoadSpec's fields.
    """
    for name, value in flags.items():
        if value not in (None, False, [], [""]):
            document.override((*under, name), value, spelling(name))
    for item in shape or ():
        # The last colon, because TensorFlow's own names hold one.
        name, _, dims = item.rpartition(":")
        if not name:
            raise BadInput(f"--shape: cannot read {item!r}.", "Write it like tokens:128.")
        document.override((*under, "shape", name), dims, "--shape")


def override_limits(document: Document, given: list[str]) -> None:
    """Writes each `--slo` over the document's limit of that name."""
    for limit in (part for flag in given for part in flag.split(",")):
        metric, equals, value = limit.partition("=")
        if not equals:
            raise BadInput(f"--slo: cannot read {limit!r}.", "Write it like p99=20ms.")
        document.override(("slo", metric.strip().lower()), value, "--slo")


def drop_other_prompts(document: Document, flags: Mapping[str, Any]) -> None:
    """Lets a flag for the user's own prompts beat a file's generated ones, and the reverse."""
    load = document.data.get("load")
    if not isinstance(load, dict):
        return
    if any(flags.get(key) for key in GENERATED_PROMPT_KEYS):
        load.pop("input_data", None)
    if any(name.lower() != "random" for name in flags.get("input_data") or ()):
        for key in GENERATED_PROMPT_KEYS:
            load.pop(key, None)
