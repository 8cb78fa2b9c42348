"""Files that no disk is behind."""

import ctypes
import os

_CLOSE_ON_EXEC = 1


def memory_file(name: str) -> int:
    """Opens a new, empty file in memory. Conda's builds of Python have no `os.memfd_create`."""
    handle: int = ctypes.CDLL(None, use_errno=True).memfd_create(name.encode(), _CLOSE_ON_EXEC)
    if handle < 0:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    return handle
