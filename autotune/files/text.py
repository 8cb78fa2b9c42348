"""The one place where a user's file becomes bytes or text."""

from functools import partial
from itertools import islice
from pathlib import Path

from autotune.errors import BadInput
from autotune.units import format_size

_PIECE = 2**20


def read_bytes(path: Path, limit: int) -> bytes:
    try:
        with path.open("rb") as file:
            # In pieces, since one read reserves all that it is asked for.
            pieces = iter(partial(file.read, _PIECE), b"")
            content = b"".join(islice(pieces, limit // _PIECE + 1))
    except OSError as error:
        raise BadInput(f"Cannot read {path}: {error.strerror}.", "Check the path.") from None
    if len(content) > limit:
        raise BadInput(
            f"{path} is larger than the limit of {format_size(limit)}.",
            "Check that it is the right file, or use a part of it.",
        )
    return content


def read_text(path: Path, limit: int) -> str:
    try:
        return read_bytes(path, limit).decode("utf-8-sig")
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise BadInput(f"{path}, line {line}: not UTF-8 text.", "Save it as UTF-8.") from None
