"""Keeps the start and the end of a server's output in its log, however much the server writes.

The server writes to a file in memory, the spool. Unlike a pipe it is never full, and unlike a disk
it is never slow. What is no longer needed is punched out of it. Secrets are masked on the way.
"""

import ctypes
import fcntl
import os
import time
from contextlib import suppress

from autotune.masking import hidden, mask_bytes, unfinished_secret
from autotune.memory_file import memory_file

HEAD_BYTES = TAIL_BYTES = 2**19
_REWRITE_EVERY_S = 1.0
_LONGEST_LINE = 4096  # a cut moves this far at most, to fall between two lines
_WITNESS_BYTES = 64
_PUNCH_HOLE = 3  # FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE


class ShortLog:
    """Copies a spool into a log: all of it while it is short, and then its start and its end."""

    def __init__(self, log: int) -> None:
        """Takes an empty file that is open to read and write."""
        self.spool = memory_file("autotune-log")
        fcntl.fcntl(self.spool, fcntl.F_SETFL, os.O_APPEND)
        self._log = log
        self._fallocate = ctypes.CDLL(None).fallocate
        self._position = 0  # in the spool
        self._witness = b""  # the spool's last bytes before that position
        self._total = 0  # bytes of output so far
        self._unwritten = 0  # of those, how many found no room since the log's end was written
        self._tail = bytearray()
        self._size = 0  # of the log
        self._head_size: int | None = None  # once the log is cut
        self._next_rewrite = 0.0
        self._end_is_final = False

    def copy(self) -> None:
        """Takes in the new output. A log that is cut gets its new end only once a second."""
        self._take(holds_back=True)
        if time.monotonic() >= self._next_rewrite:
            self._rewrite_end()

    def flush(self) -> None:
        """Brings the log up to date."""
        self._take(holds_back=False)
        self._rewrite_end()

    def keep_this_end(self) -> None:
        """Lets no later output push the present end out of the log, since it tells of a death."""
        self._end_is_final = True

    def _take(self, *, holds_back: bool) -> None:
        """Empties the spool into the log while that has room, and remembers the last of it.

        If it `holds_back`, what may be the first half of a secret waits for the second.
        """
        before = self._position - len(self._witness)
        if os.pread(self.spool, len(self._witness), before) != self._witness:
            self._position, self._witness = 0, b""  # `echo > /dev/stderr` empties the spool
        start, end = self._position, os.fstat(self.spool).st_size
        if holds_back and end > start:
            end -= unfinished_secret(self._read(max(start, end - _longest_secret()), end))
        if end <= start:
            return
        room = max(0, HEAD_BYTES + TAIL_BYTES - self._total)
        if room:
            self._replace_from(self._size, self._read(start, min(start + room, end)))
        recent = max(start, end - TAIL_BYTES)
        self._tail += self._read(recent, end)
        del self._tail[:-TAIL_BYTES]
        self._total += end - start
        self._unwritten += max(0, end - start - room)
        self._position = end
        kept = min(end, max(_WITNESS_BYTES, _longest_secret()))
        self._witness = os.pread(self.spool, kept, end - kept)
        done = ctypes.c_long(end - len(self._witness))
        self._fallocate(self.spool, _PUNCH_HOLE, ctypes.c_long(0), done)

    def _read(self, start: int, end: int) -> bytes:
        """Reads a stretch of the spool, in which even a secret that it cuts through is masked."""
        margin = _longest_secret()
        first = max(0, start - margin)
        wider = os.pread(self.spool, end + margin - first, first)
        return mask_bytes(wider)[start - first : end - first]

    def _rewrite_end(self) -> None:
        """Replaces all but the log's start with a note and the latest output, if it overflowed."""
        if not self._unwritten or self._end_is_final:
            return
        if self._head_size is None:
            last = os.pread(self._log, _LONGEST_LINE, HEAD_BYTES - _LONGEST_LINE)
            part_line = len(last.rpartition(b"\n")[2]) if b"\n" in last else 0
            self._head_size = min(self._size, HEAD_BYTES - part_line)
        tail = self._tail[self._tail.find(b"\n", 0, _LONGEST_LINE) + 1 :]
        dropped = self._total - self._head_size - len(tail)
        note = f"\n--- autotune dropped {dropped:,} bytes of output here ---\n"
        self._replace_from(self._head_size, note.encode() + tail)
        self._unwritten, self._next_rewrite = 0, time.monotonic() + _REWRITE_EVERY_S

    def _replace_from(self, offset: int, content: bytes) -> None:
        with suppress(OSError):  # a full disk is no reason to lose hold of the server
            fcntl.flock(self._log, fcntl.LOCK_EX)
            try:
                if os.fstat(self._log).st_size == self._size:  # or `end_log` has had the last word
                    self._size = offset + os.pwrite(self._log, content, offset)
                    os.ftruncate(self._log, self._size)
            finally:
                fcntl.flock(self._log, fcntl.LOCK_UN)


def _longest_secret() -> int:
    return max(map(len, hidden()), default=0)


def end_log(path: os.PathLike[str], last_words: bytes) -> None:
    """Appends to a log from another process. Its `ShortLog` then adds nothing more."""
    with open(path, "ab") as log:
        fcntl.flock(log, fcntl.LOCK_EX)
        log.write(last_words)
