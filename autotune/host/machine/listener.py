"""Finds free ports, and tells whose socket listens at a trial's address."""

import os
import socket
import sys
from collections.abc import Iterable
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from ipaddress import IPv4Address, IPv6Address, ip_address

from autotune.host.root import read_or_empty

LOOPBACK = "127.0.0.1"
_TCP_ESTABLISHED, _TCP_LISTEN = "01", "0A"
_UNIX_LISTEN = "00010000"


@dataclass(frozen=True)
class Listener:
    """A TCP socket that listens."""

    host: IPv4Address | IPv6Address
    port: int
    inode: int


def free_ports(count: int, *, everywhere: bool = False) -> list[int]:
    """Returns `count` ports that are free now, on loopback or else `everywhere`.

    All are held until the last is chosen, so that no two are the same.
    """
    with ExitStack() as held:
        probes = [held.enter_context(socket.socket()) for _ in range(count)]
        for probe in probes:
            probe.bind(("" if everywhere else LOOPBACK, 0))
        return [probe.getsockname()[1] for probe in probes]


def listeners(address: str, pid: int | str = "thread-self") -> set[int]:
    """Returns the inodes of the sockets that `address` could reach, in the network of `pid`."""
    if address.startswith("unix:"):
        named = unix_listeners(pid).items()
        return {inode for inode, path in named if path == address.removeprefix("unix:")}
    host, _, port = address.rpartition(":")
    return {
        each.inode
        for each in tcp_listeners(pid)
        if each.port == int(port) and (each.host.is_unspecified or str(each.host) == host)
    }


def is_on_loopback_only(address: str) -> bool:
    """Returns whether the port of `address` is open on loopback, and on no other address."""
    port = int(address.rpartition(":")[2])
    hosts = [each.host for each in tcp_listeners() if each.port == port]
    return bool(hosts) and all(host.is_loopback for host in hosts)


def is_own_address(family: int, host: str) -> bool:
    """Returns whether an IP address is one of our own network's. It sends nothing."""
    with suppress(OSError), socket.socket(family) as trial:
        trial.bind((host, 0))
        return True
    return False


def shares_our_network(pid: int) -> bool:
    """Returns whether a process is in this thread's network. Raises PermissionError if hidden."""
    try:
        return os.path.samefile(f"/proc/{pid}/ns/net", "/proc/thread-self/ns/net")
    except FileNotFoundError:  # a kernel with only one network
        return True


def unix_listeners(pid: int | str) -> dict[int, str]:
    """Returns the path of each listening Unix socket in the network of `pid`, by inode."""
    rows = (line.split(None, 7) for line in read_or_empty(f"/proc/{pid}/net/unix").splitlines())
    return {int(row[6]): row[7] for row in rows if len(row) > 7 and row[3] == _UNIX_LISTEN}


def tcp_listeners(pid: int | str = "thread-self") -> list[Listener]:
    """Returns the listening IPv4 and IPv6 sockets in the network of `pid`."""
    found = []
    for table in ("tcp", "tcp6"):
        with suppress(FileNotFoundError, ProcessLookupError), open(f"/proc/{pid}/net/{table}") as f:
            next(f, None)
            for row in map(str.split, f):
                if row[3] != _TCP_LISTEN:  # listeners come first, and the rest may be many
                    break
                host, _, port = row[1].partition(":")
                found.append(Listener(_parse_hex_address(host), int(port, 16), int(row[9])))
    return found


def accepted_sockets(port: int, pid: int) -> dict[int, int]:
    """Returns the client's port of each connection to `port`, by inode, in the network of `pid`."""
    found, ending = {}, f":{port:04X}"
    for table in ("tcp", "tcp6"):
        for row in map(str.split, read_or_empty(f"/proc/{pid}/net/{table}").splitlines()[1:]):
            if row[1].endswith(ending) and row[3] == _TCP_ESTABLISHED:
                found[int(row[9])] = int(row[2].partition(":")[2], 16)
    return found


def _parse_hex_address(text: str) -> IPv4Address | IPv6Address:
    words = (int(text[at : at + 8], 16) for at in range(0, len(text), 8))
    host = ip_address(b"".join(word.to_bytes(4, sys.byteorder) for word in words))
    if isinstance(host, IPv6Address) and host.ipv4_mapped:
        return host.ipv4_mapped
    return host


def sockets_of(pids: Iterable[int]) -> set[int]:
    """Returns the inodes of the sockets that these processes have open.

    Raises PermissionError if one of them hides its files from us.
    """
    inodes = set()
    for pid in pids:
        with suppress(FileNotFoundError, ProcessLookupError):
            for name in os.listdir(f"/proc/{pid}/fd"):
                with suppress(FileNotFoundError, ProcessLookupError):
                    target = os.readlink(f"/proc/{pid}/fd/{name}")
                    if target.startswith("socket:["):
                        inodes.add(int(target[8:-1]))
    return inodes
