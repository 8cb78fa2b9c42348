"""Finds the one address of this host at which a client host reaches it."""

import socket
from contextlib import suppress
from ipaddress import IPv4Address

import psutil


def address_towards(connection: str) -> str | None:
    """Gives our IPv4 address, from the agent's SSH_CONNECTION. It is None if there is none.

    That is the address that we connected from. Behind a jump host the agent sees another's, and
    ours is then the one that our routes would use for the agent's own.
    """
    words = connection.split()
    if len(words) != 4:
        return None
    ours, theirs = words[0], words[2]
    for address in (ours, _source_for(theirs)):
        if address in _own_addresses():
            return address
    return None


def _own_addresses() -> set[str]:
    interfaces = psutil.net_if_addrs().values()
    return {each.address for own in interfaces for each in own if each.family == socket.AF_INET}


def _source_for(address: str) -> str | None:
    """Asks the kernel for a route. Connecting a datagram socket sends nothing."""
    with suppress(OSError, ValueError), socket.socket(type=socket.SOCK_DGRAM) as probe:
        probe.connect((str(IPv4Address(address)), 1))
        return str(probe.getsockname()[0])
    return None
