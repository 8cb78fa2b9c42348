"""The refusals and the caveats that several kinds of server share."""

import os
import re

from autotune.errors import BadInput, Problem
from autotune.files.server_section import ServerSpec

NO_TLS = Problem("Runs are measured without TLS.", "Exports keep it.")


def whole_flag(name: str, text: str) -> int:
    """Reads one of the user's own flags as a whole number."""
    if not (text.isascii() and text.isdecimal()):
        raise BadInput(f"server.args: --{name} is {text!r}.", "Give a whole number.")
    return int(text)


def refuse_relative(name: str, path: str) -> None:
    """Refuses a relative path in the user's own flags, since the server starts in /."""
    if path and not os.path.isabs(path) and "://" not in path:
        raise BadInput(f"server.args: --{name} is {path!r}.", "Give the path in full.")


def refuse_remote(spec: ServerSpec) -> None:
    if spec.model and "://" in spec.model:
        raise BadInput(
            f"The model {re.sub(r'(?<=://).*@', '', spec.model)} is not on this host.",
            "Make a local copy, and give it with --model.",
        )


def refused_above(rows: int) -> str:
    """Words the caveat of a batch limit."""
    noun = "row" if rows == 1 else "rows"
    return (
        f"Requests of more than {rows} {noun} are refused. "
        "If clients send larger ones, study again with --max-rows."
    )
