"""Runs on a client host for as long as one ssh connection lasts, and starts the senders there.

It writes no file, and opens no port.
"""

import os
import socket
import time
from contextlib import ExitStack, closing, suppress
from typing import Any

from autotune.errors import AutotuneError
from autotune.host.root import read_or_empty
from autotune.load.client.messages import Job, Pace, Payload, Report, Route
from autotune.load.drive.client_limits import Ceiling, connection_ceiling
from autotune.load.drive.clients import ClientEnded, Senders
from autotune.load.drive.destinations import Listeners
from autotune.load.remote.calls import (
    GREETING,
    MOST_SENDERS,
    Answer,
    Facts,
    Room,
    Trouble,
    own_version,
    read_as,
)
from autotune.load.remote.channel import Channel, Silent
from autotune.memory_file import memory_file

BOOT_ID = "/proc/sys/kernel/random/boot_id"
_SILENT_S = 10.0  # after which the tuner counts as gone, and the load stops
_KNOCK_S = 5.0


class Agent:
    """Does on this machine what the tuner asks. Each public method is one call."""

    def __init__(self) -> None:
        self._payloads: list[Payload] = []
        self._senders: Senders
        self._load = ExitStack()

    def describe(self) -> Facts:
        cpus = len(os.sched_getaffinity(0))
        return Facts(cpus, read_or_empty(BOOT_ID), os.environ.get("SSH_CONNECTION", ""))

    def clock(self) -> float:
        return time.monotonic()

    def knock(self, address: str, port: int) -> str:
        """Connects to a port of the tuner's. It gives the cause of a failure, or nothing."""
        try:
            socket.create_connection((address, port), _KNOCK_S).close()
        except OSError as error:
            return (error.strerror or "no answer").lower()
        return ""

    def ceiling(self, grpc: bool, servers: int) -> Ceiling:
        return connection_ceiling(grpc=grpc, servers=servers)

    def keep(self, payloads: object) -> None:
        """Holds the requests of the loads that follow."""
        self._payloads = read_as(list[Payload], payloads)

    def begin(self, job: object, files: dict[str, bytes], most_in_flight: int) -> Room:
        """Takes a load's job. `files` has the content of each file that its TLS names."""
        self.end()
        paths = {name: self._in_memory(content) for name, content in files.items()}
        given = read_as(Job, job)
        routes = [_for_this_host(route, paths) for route in (given.route, *given.other_routes)]
        own = given._replace(
            route=routes[0], other_routes=tuple(routes[1:]), payloads=self._payloads
        )
        senders = Listeners([]).senders(own, most_in_flight)
        self._senders = self._load.enter_context(closing(senders))
        return Room(senders.first, min(senders.most, MOST_SENDERS))

    def grow(self, size: int) -> None:
        self._senders.grow(size)

    def set_pace(self, pace: object) -> list[Report]:
        return self._senders.set_pace(read_as(Pace, pace))

    def ask(self, last: bool) -> list[Report]:
        return self._senders.ask(last)

    def end(self) -> None:
        """Ends the senders of the load, if there is one."""
        self._load.close()

    def _in_memory(self, content: bytes) -> str:
        """Gives a path for OpenSSL, which takes no key from a buffer, that no disk is behind."""
        handle = memory_file("autotune-tls")
        self._load.callback(os.close, handle)
        os.write(handle, content)
        return f"/proc/{os.getpid()}/fd/{handle}"


def _for_this_host(route: Route, paths: dict[str, str]) -> Route:
    tls = route.tls and route.tls._replace(
        cacert=paths.get("cacert"), cert=paths.get("cert"), key=paths.get("key")
    )
    return route._replace(socket_address=tuple(route.socket_address), tls=tls)


def _answer(agent: Agent, name: str, arguments: list[Any]) -> Answer:
    try:
        return Answer(getattr(agent, name)(*arguments))
    except AutotuneError as error:
        is_passing = isinstance(error, ClientEnded)
        return Answer(None, Trouble(error.message, error.remedy, is_passing))


def serve() -> None:
    """Answers the calls on stdin, until the tuner hangs up or falls silent."""
    # On a line of its own, whatever the user's shell has printed.
    os.write(1, f"\n{GREETING} {own_version()}\n".encode())
    channel = Channel(0, os.dup(1), silent_s=_SILENT_S, trusting=True)
    agent = Agent()
    try:
        with suppress(EOFError, Silent):
            while True:
                name, *arguments = channel.receive()
                channel.send(_answer(agent, name, arguments))
    finally:
        agent.end()
