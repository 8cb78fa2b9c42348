"""Asks a server whether it is ready, at the path that its user named."""

import string
import time
from socket import socket
from urllib.parse import quote

from autotune.load.protocols.access import Access
from autotune.load.protocols.control import http_call, not_served
from autotune.load.protocols.protocol import NeverReady, NotReady, fault_text, plain_words

# A route may come into being with its model, so one that is missing is given some time.
LEAST_PATIENCE_S = 10.0
PATIENCE_SHARE = 0.1  # of the time that a start may take
_CHECK_PATH = "Give server.ready_path a path that answers GET with 200 once a worker is ready."


def url_path(written: str) -> str:
    """Gives a path as it is sent."""
    return "/" + quote(written.removeprefix("/"), safe=string.punctuation)


class ReadyPath:
    """Stands for that path during one start."""

    def __init__(self, path: str, address: str, start_timeout: float) -> None:
        self._path, self._address = url_path(path), address
        self._patience_s = max(LEAST_PATIENCE_S, PATIENCE_SHARE * start_timeout)
        self._missing_since: float | None = None

    def ask(self, access: Access, timeout: float, over: socket | None) -> None:
        """Raises NotReady unless the answer is a success, and NeverReady if it will not be."""
        status, body = http_call(self._address, "GET", self._path, timeout, access, over)
        if 200 <= status < 300:
            return
        words = plain_words(body.decode(errors="replace"))
        said = fault_text(f"HTTP {status}", words)
        message = f"The server answers {self._path} with {said}."
        if status in (401, 403, 407):
            raise NeverReady(message, not_served(self._address, f"HTTP {status}", words).remedy)
        if 300 <= status < 400 or status in (405, 501):
            raise NeverReady(message, _CHECK_PATH)
        if status != 404:
            self._missing_since = None
        elif self._missing_since is None:
            self._missing_since = time.monotonic()
        elif time.monotonic() - self._missing_since > self._patience_s:
            raise NeverReady(message, f"{_CHECK_PATH} If it comes late, raise --start-timeout.")
        raise NotReady(message)
