"""Whose socket listens at a trial's address."""

import os
import socket
import sys
from collections.abc import Iterable
from contextlib import ExitStack, suppress
from ipaddress import IPv6Address, ip_address

from autotune.host.root import read_or_empty

LOOPBACK = "127.0.0.1"
_TCP_LISTEN = "0A"
_UNIX_LISTEN = "00010000"


def free_port() -> int:
    return free_ports(1)[0]


def free_ports(count: int) -> list[int]:
    """All are held until the last is chosen, so that no two are the same."""
    with ExitStack() as held:
        probes = [held.enter_context(socket.socket()) for _ in range(count)]
        for probe in probes:
            probe.bind((LOOPBACK, 0))
        return [probe.getsockname()[1] for probe in probes]


def listeners(address: str) -> set[int]:
    """The inodes of the sockets that a connection to `address` could reach."""
    if address.startswith("unix:"):
        rows = (line.split(None, 7) for line in read_or_empty("/proc/net/unix").splitlines())
        path = address.removeprefix("unix:")
        return {int(row[6]) for row in rows if row[7:] == [path] and row[3] == _UNIX_LISTEN}
    port, inodes = int(address.rpartition(":")[2]), set()
    for table in ("/proc/net/tcp", "/proc/net/tcp6"):
        with suppress(FileNotFoundError), open(table) as lines:
            next(lines, None)
            for row in map(str.split, lines):
                if row[3] != _TCP_LISTEN:  # listeners come first, and the rest may be many
                    break
                host, _, its_port = row[1].partition(":")
                if int(its_port, 16) == port and _answers_loopback(host):
                    inodes.add(int(row[9]))
    return inodes


def _answers_loopback(text: str) -> bool:
    words = (int(text[at : at + 8], 16) for at in range(0, len(text), 8))
    host = ip_address(b"".join(word.to_bytes(4, sys.byteorder) for word in words))
    if isinstance(host, IPv6Address) and host.ipv4_mapped:
        host = host.ipv4_mapped
    return host.is_unspecified or str(host) == LOOPBACK


def sockets_of(pids: Iterable[int]) -> set[int]:
    """PermissionError if one of them hides its files from us."""
    inodes = set()
    for pid in pids:
        with suppress(FileNotFoundError, ProcessLookupError):
            for name in os.listdir(f"/proc/{pid}/fd"):
                with suppress(FileNotFoundError, ProcessLookupError):
                    target = os.readlink(f"/proc/{pid}/fd/{name}")
                    if target.startswith("socket:["):
                        inodes.add(int(target[8:-1]))
    return inodes
