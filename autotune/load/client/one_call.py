"""Makes one call with the load's own client, and waits for its end."""

import time
from contextlib import closing

from autotune.load.client.codec import Call
from autotune.load.client.messages import Fault, Payload, Route
from autotune.load.client.pool import Pool

Ending = bytes | Fault  # a reply, or why there is none


class _Sink:
    def __init__(self) -> None:
        self.ending: Ending | None = None

    def reply(self, call: Call, body: bytes) -> None:
        self.ending = bytes(body)

    def fail(self, call: Call, kind: str, words: str) -> None:
        self.ending = (kind, words)


def send_one(route: Route, payload: Payload, timeout: float) -> Ending | None:
    """Sends one request, and gives how it ended, or None if it has not within `timeout`."""
    sink, deadline = _Sink(), time.monotonic() + timeout
    with closing(Pool(route, [payload], sink)) as pool:
        pool.send((0, 0, 0))
        while sink.ending is None and time.monotonic() < deadline:
            pool.poll(deadline - time.monotonic())
    return sink.ending
