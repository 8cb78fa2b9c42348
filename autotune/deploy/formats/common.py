"""What the formats share."""

import textwrap
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path

from autotune.deploy.deployment import Deployment, deployment_of, kernel_settings
from autotune.deploy.embedded import embedded_caveats
from autotune.deploy.listening import listening_text
from autotune.deploy.process_needs import process_caveats
from autotune.deploy.variables import variable_caveats
from autotune.errors import DoesNotFit
from autotune.files.profile import Profile
from autotune.host.knobs.placement import CPU_BINDING, MEMORY_POLICY
from autotune.host.knobs.process import DEFAULTS
from autotune.host.machine.describe import describe_host, shape_differences
from autotune.host.machine.topology import Topology, whole_topology
from autotune.host.process.container_command import secret_variables
from autotune.host.root import Host
from autotune.knobs import CLIENT_KNOBS, Value, spell
from autotune.launch import CONTAINER_FILES
from autotune.servers.assemble import replicas_in
from autotune.servers.catalog import process_settings

FILES_FOLDER = CONTAINER_FILES  # where a unit or a container finds the server's files


@dataclass(frozen=True)
class Bundle:
    files: dict[str, str]  # name -> content
    notes: list[str]
    links: dict[str, str] = field(default_factory=dict)  # name -> where it leads
    mounted: dict[str, str] = field(default_factory=dict)  # links that became mounts instead


@dataclass(frozen=True)
class Options:
    """What the user asked of an export, beside its format."""

    out: Path
    image: str | None = None
    name: str | None = None
    port: int | None = None
    caveats: tuple[str, ...] = ()  # on what was asked, for every file's header


def export_topology(profile: Profile, host: Host) -> Topology:
    """Returns the topology to bind an export by, or refuses a host of another shape.

    A binding such as node0 becomes CPU numbers, which only a host of that shape can give.
    """
    settings = profile.settings
    plain = (settings.get(CPU_BINDING, "pool"), settings.get(MEMORY_POLICY, "default"))
    unlike = profile.host and shape_differences(profile.host.shape, describe_host(host).shape)
    several = profile.server and replicas_in(settings, profile.server) != 1
    if unlike and (several or plain != ("pool", "default")):
        raise DoesNotFit(
            f"The server's binding cannot be worked out on this host ({'; '.join(unlike)}).",
            "Export on a host of the shape that was measured.",
        )
    return whole_topology(host)


def deployment_with_caveats(
    profile: Profile, host: Host, options: Options
) -> tuple[Deployment, list[str]]:
    """Assembles what ships, and lists all that its user must know."""
    topology = export_topology(profile, host)
    deployment = deployment_of(
        profile, topology, runs_here=False, port=options.port, move_all_ports=True
    )
    server, caveats = deployment.server, profile.caveats()
    embedded = profile.evidence and profile.evidence.embedded_engine
    if embedded or (profile.server and profile.server.embedded):
        caveats.append(f"This starts the real {server.engine.name}, which was not measured.")
        caveats += embedded_caveats(profile)
    if listening := listening_text(deployment):
        caveats.append(listening)
    caveats += [*options.caveats, *process_caveats(deployment)]
    if secrets := secret_variables(deployment.process):
        caveats.append(
            f"The value of {', '.join(secrets)} is in this file: "
            "move it to a secret before you share or commit it."
        )
    caveats += variable_caveats(profile, deployment)
    if server.demo:
        caveats.append("The model is a demo, read from autotune's cache.")
    return deployment, caveats + deployment.caveats() + server.caveats(profile.settings)


def header(what: str, caveats: Iterable[str]) -> str:
    """Comments that no text can break out of: no line ends early, or runs on with a backslash."""
    lines = []
    for paragraph in (f"{what}, written by autotune export.", *caveats):
        plain = "".join(c if c.isprintable() and c != "\\" else " " for c in paragraph)
        lines += textwrap.wrap(plain, 96, break_long_words=False, break_on_hyphens=False)
    return "".join(f"# {line}\n" for line in lines)


def not_carried(settings: Iterable[tuple[str, Value]], why: str) -> list[str]:
    listed = ", ".join(f"{name}={spell(value)}" for name, value in settings)
    return [f"Not carried: {listed}. {why}"] if listed else []


def kernel_knobs(profile: Profile) -> list[tuple[str, Value]]:
    return [(row.name, value) for row, value in kernel_settings(profile)]


def server_settings(profile: Profile) -> list[tuple[str, Value]]:
    of_processes = process_settings(profile.settings, profile.server)
    idle = (name for name, value in of_processes.items() if value == DEFAULTS[name])
    others = {*CLIENT_KNOBS, *dict(kernel_knobs(profile)), *idle}
    return [(name, value) for name, value in profile.settings.items() if name not in others]
