"""Carries plain data both ways over a pair of pipes, and notices when the other end falls silent.

A frame is JSON, followed by the bytes that it refers to. Nothing in one can name code to run.
"""

import json
import os
import queue
import select
import struct
import threading
import time
from contextlib import suppress
from io import BytesIO
from typing import Any

BEAT_S = 0.5  # an end that has nothing to say sends an empty frame this often
MOST_TEXT_BYTES = 2**25
MOST_BLOB_BYTES = 2**28

_HEAD = struct.Struct("!QQ")  # the sizes of the JSON, and of the bytes after it
_BLOB = "$bytes"
_READ_BYTES = 2**20


class Silent(Exception):
    """The other end has sent nothing for too long."""


class Garbled(Exception):
    """The other end sent what no autotune would."""


def encoded(message: object) -> list[bytes]:
    """Gives the parts of a message's frame."""
    blobs: list[bytes] = []

    def set_aside(blob: bytes) -> dict[str, int]:
        blobs.append(blob)
        return {_BLOB: len(blob)}

    text = json.dumps(message, default=set_aside, separators=(",", ":")).encode()
    return [_HEAD.pack(len(text), sum(map(len, blobs))) + text, *blobs]


def decoded(text: bytes, blobs: bytes) -> Any:
    """Gives the message of a frame, with lists for its tuples, or raises Garbled."""
    source = BytesIO(blobs)

    def put_back(mapping: dict[str, Any]) -> object:
        return source.read(mapping[_BLOB]) if _BLOB in mapping else mapping

    try:
        return json.loads(text, object_hook=put_back)
    except (ValueError, TypeError, OverflowError, RecursionError):
        raise Garbled("a message that cannot be read") from None


class Channel:
    """One end of the link. A thread does its writing, so that a dead link blocks no caller."""

    def __init__(self, reading: int, writing: int, *, silent_s: float, trusting: bool) -> None:
        """Takes over `writing`, and closes it in the end. Unless `trusting`, frames are bounded."""
        self._reading, self._silent_s, self._trusting = reading, silent_s, trusting
        self._poller = select.poll()
        self._poller.register(reading, select.POLLIN)
        self._outgoing: queue.SimpleQueue[list[bytes] | None] = queue.SimpleQueue()
        threading.Thread(target=self._write_all, args=(writing,), daemon=True).start()

    def send(self, message: object) -> None:
        self._outgoing.put(encoded(message))

    def receive(self, within_s: float = float("inf")) -> Any:
        """Waits for the next message. It raises EOFError, Silent, TimeoutError or Garbled."""
        deadline = time.monotonic() + within_s
        while True:
            text_size, blob_size = _HEAD.unpack(self._read(_HEAD.size, deadline))
            is_large = text_size > MOST_TEXT_BYTES or blob_size > MOST_BLOB_BYTES
            if is_large and not self._trusting:
                raise Garbled("a message that is too large")
            if text_size or blob_size:
                return decoded(self._read(text_size, deadline), self._read(blob_size, deadline))

    def close(self) -> None:
        """Ends the writing, after what has been sent."""
        self._outgoing.put(None)

    def _read(self, size: int, deadline: float) -> bytes:
        data = bytearray()
        while len(data) < size:
            if time.monotonic() > deadline:
                raise TimeoutError
            if not self._poller.poll(self._silent_s * 1000):
                raise Silent
            part = os.read(self._reading, min(size - len(data), _READ_BYTES))
            if not part:
                raise EOFError
            data += part
        return bytes(data)

    def _write_all(self, writing: int) -> None:
        # The reader is the one to find out that the other end has gone.
        with suppress(OSError), open(writing, "wb") as pipe:
            while parts := self._next_frame():
                pipe.writelines(parts)
                pipe.flush()

    def _next_frame(self) -> list[bytes] | None:
        try:
            return self._outgoing.get(timeout=BEAT_S)
        except queue.Empty:
            return [_HEAD.pack(0, 0)]
