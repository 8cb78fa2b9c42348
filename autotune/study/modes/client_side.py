"""What differs in a run between a client on this machine and one on a client host."""

from collections.abc import Sequence

from autotune.errors import BadInput
from autotune.host.machine.listener import tcp_listeners
from autotune.host.process.running import Running
from autotune.load.drive.destinations import Listeners
from autotune.load.remote.destination import RemoteListeners
from autotune.study.mode import Start


def listeners_for(addresses: Sequence[str], start: Start) -> Listeners:
    """Says how a run's load reaches these addresses."""
    if start.client:
        return RemoteListeners(addresses, start.client)
    return Listeners(addresses, start.client_cpus)


def is_listening(running: Running, start: Start) -> bool:
    """Says whether every replica listens. It refuses one that is not where a client host needs."""
    listening = running.listening()
    if start.client:  # afterwards, so that no socket is found ready that was not checked
        is_agreed = start.launch.processes[0].listens_everywhere
        for address in running.addresses:
            _check_port(address, may_listen_everywhere=is_agreed)
    return listening


def _check_port(address: str, *, may_listen_everywhere: bool) -> None:
    wanted, _, port = address.rpartition(":")
    hosts = [each.host for each in tcp_listeners() if each.port == int(port)]
    if hosts and all(host.is_loopback and str(host) != wanted for host in hosts):
        raise BadInput(
            "The server listens on loopback only, where the client host cannot reach it.",
            "Name that address in its command, like --host 127.0.0.1 or 127.0.0.1:{port}, "
            "and runs get the client's in its place.",
        )
    if any(host.is_unspecified for host in hosts) and not may_listen_everywhere:
        raise BadInput(
            f"The server was told to listen on {wanted} alone, and opened its port on every "
            "interface, so it was stopped.",
            "Have it heed the address in its command. Or take that out, and agree with --yes.",
        )
