"""Says where a shipped server listens and who can reach it, and finds a port that is taken."""

import errno
import socket
from collections.abc import Sequence
from dataclasses import replace
from ipaddress import ip_address
from itertools import groupby

from autotune.choices import all_of
from autotune.deploy.deployment import Deployment
from autotune.errors import RunFailed
from autotune.servers.server import Port

LOOPBACK_ONLY = "on loopback only, where no other host can reach it"


def listening_text(deployment: Deployment) -> str | None:
    """Words the versions that are served, and every port that opens."""
    server, ports = deployment.server, _ports_of(deployment)
    if not ports:
        return None
    text = "It listens"
    if by_model := server.versions_by_model():
        served = [f"{_versions_text(each)} of {name}" for name, each in by_model.items()]
        text = f"It serves {all_of(served)},"
    elif versions := server.versions():
        text = f"It serves {_versions_text(versions)} only,"
    places = [
        f"on {_numbers_text(deployment, list(group))}{_reach_text(host, deployment)}"
        for host, group in groupby(ports, key=lambda port: port.host)
    ]
    text = f"{text} {'; '.join(places)}."
    if any(_is_loopback(port.host) for port in ports) and server.spec.command:
        text += " For clients elsewhere, give the profile's command another address."
    return text


def _versions_text(versions: Sequence[int]) -> str:
    noun = "version" if len(versions) == 1 else "versions"
    return f"{noun} {all_of(list(map(str, versions)))}"


def refuse_taken_ports(deployment: Deployment) -> None:
    """Refuses to start where one of the later ports is taken, as a server may go on without it."""
    for port in _ports_of(deployment)[1:]:
        for replica in range(len(deployment.ports())):
            number = port.number + replica * deployment.server.port_step
            if _is_taken(port.host or "", number):
                raise RunFailed(
                    f"The server's {port.name} port, {number}, is in use.",
                    "Stop what listens there, or give another in the profile's server.args. "
                    "--port moves only the first port.",
                )


def _is_taken(host: str, number: int) -> bool:
    with socket.socket(socket.AF_INET6 if ":" in host else socket.AF_INET) as handle:
        # With these it meets only a listener, and none that has agreed to share its port.
        for option in (socket.SO_REUSEADDR, socket.SO_REUSEPORT):
            handle.setsockopt(socket.SOL_SOCKET, option, 1)
        try:
            handle.bind((host.strip("[]"), number))
        except OSError as error:
            return error.errno == errno.EADDRINUSE
    return False


def _ports_of(deployment: Deployment) -> list[Port]:
    """Lists the first replica's ports, with the numbers that they have in this deployment."""
    if not deployment.ports():
        return []
    first, *others = deployment.server.ports() or [Port("", 0, None)]
    first = replace(first, number=deployment.ports()[0])
    if first.host is None and _was_seen_on_loopback(deployment):
        first = replace(first, host="localhost")
    return [first, *(replace(p, number=p.number + deployment.port_shift) for p in others)]


def _was_seen_on_loopback(deployment: Deployment) -> bool:
    """Says whether this very command chose loopback by itself when it was studied."""
    evidence, server = deployment.evidence, deployment.server
    if not (evidence and evidence.loopback_only and server.spec.command):
        return False
    return evidence.model_fingerprint == server.fingerprint()


def _numbers_text(deployment: Deployment, ports: Sequence[Port]) -> str:
    is_alone = len(deployment.server.ports()) < 2
    texts = (
        deployment.where(port.number) + ("" if is_alone else f" ({port.name})") for port in ports
    )
    return all_of(list(texts))


def _reach_text(host: str | None, deployment: Deployment) -> str:
    if _is_loopback(host):
        return f", {LOOPBACK_ONLY}"
    if host:
        return f", at {host} only"
    return "" if deployment.server.spec.command else ", open on every interface"


def _is_loopback(host: str | None) -> bool:
    try:
        return host == "localhost" or ip_address((host or "").strip("[]")).is_loopback
    except ValueError:
        return False
