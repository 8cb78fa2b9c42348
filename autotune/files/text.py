"""The one place where a user's file becomes bytes or text."""

import os
from functools import partial
from itertools import islice
from pathlib import Path

from autotune.errors import BadInput
from autotune.units import format_size

_PIECE = 2**20
_COMPRESSED = (b"\x1f\x8b", b"\x28\xb5\x2f\xfd", b"\xfd7zXZ", b"BZh9")  # gzip, zstd, xz, bzip2


def read_bytes(path: Path, limit: int) -> bytes:
    too_large = BadInput(
        f"{path} is larger than the limit of {format_size(limit)}.",
        "Check that it is the right file, or use a part of it.",
    )
    try:
        with path.open("rb") as file:
            if os.fstat(file.fileno()).st_size > limit:
                raise too_large
            # A pipe has no size. In pieces, since one read reserves all that it is asked for.
            pieces = iter(partial(file.read, _PIECE), b"")
            content = b"".join(islice(pieces, limit // _PIECE + 1))
    except IsADirectoryError:
        raise BadInput(f"Cannot read {path}: it is a folder.", "Name one file.") from None
    except OSError as error:
        raise BadInput(f"Cannot read {path}: {error.strerror}.", "Check the path.") from None
    if len(content) > limit:
        raise too_large
    return content


def decode(content: bytes, path: Path) -> str:
    try:
        text = content.decode("utf-8-sig")
    except UnicodeDecodeError as error:
        raise _not_text(path, error.object, error.start) from None
    if "\0" in text:  # which UTF-8 allows, but no text holds
        raise _not_text(path, content, content.index(0))
    return text


def read_text(path: Path, limit: int) -> str:
    return decode(read_bytes(path, limit), path)


def _not_text(path: Path, content: bytes, offset: int) -> BadInput:
    if content.startswith(_COMPRESSED):
        return BadInput(f"{path} is compressed.", "Unpack it first.")
    line = content.count(b"\n", 0, offset) + 1
    return BadInput(f"{path}, line {line}: not UTF-8 text.", "Save it as UTF-8.")
