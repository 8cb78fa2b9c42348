"""How a server is started. A trial, `run` and every export render the same description."""

import os
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from enum import Enum
from typing import Literal

CONTAINER_FILES = "/etc/autotune-server"  # where a container that ships finds the server's files
CDI_GPU = "nvidia.com/gpu"
TUNABLES = "GLIBC_TUNABLES"
NVIDIA_DEVICES = "NVIDIA_VISIBLE_DEVICES"  # tells NVIDIA's runtime which GPUs to give a container


class Symbol(Enum):
    """What only the one who starts the server knows."""

    PORT = "port"
    SOCKET = "socket"  # the path of a Unix socket
    FILES = "files"  # the folder that holds Launch.files and Launch.links
    PIPE = "pipe"  # an address only: a worker that takes its load on stdin, and answers on stdout
    INPUT = "input"  # the file with this process's lines, for a command that runs to completion
    OUTPUT = "output"  # and the file that it writes
    NAME = "name"  # of its container


# Symbols stand beside text and never inside it, so a user's braces are never mistaken for one.
Template = str | tuple[str | Symbol, ...]


def fill(template: Template, symbols: Mapping[Symbol, str]) -> str:
    if isinstance(template, str):
        return template
    return "".join(symbols[part] if isinstance(part, Symbol) else part for part in template)


@dataclass(frozen=True)
class MemoryPolicy:
    mode: Literal["bind", "preferred", "interleave"]
    nodes: frozenset[int]


@dataclass(frozen=True)
class Traits:
    """What a process is given before it starts, and hands on to every thread and child.

    None leaves one as it is inherited.
    """

    policy: str | None = None  # "other" or "batch"
    slice_ns: int | None = None  # 0 is the host's
    huge_pages_off: bool | None = None


@dataclass(frozen=True)
class Process:
    argv: tuple[Template, ...]
    env: Mapping[str, Template] = field(default_factory=dict)  # on top of the inherited one
    address: Symbol = Symbol.PORT  # how work reaches it: PORT, SOCKET, PIPE or INPUT
    cpus: frozenset[int] | None = None
    memory_policy: MemoryPolicy | None = None
    preload: tuple[str, ...] = ()  # libraries added to LD_PRELOAD
    user: str | None = None
    directory: str | None = None  # its working directory
    gpus: tuple[str, ...] | None = None  # the UUIDs that it may see; None leaves that as it is
    kill_at_once: bool = False  # a trial ends it with SIGKILL, since it is slow to obey SIGTERM
    # It opens a port on every interface, so a study starts it only in a loopback-only network.
    listens_everywhere: bool = False
    open_at: str | None = None  # the address at which a client host reaches it; else loopback
    traits: Traits = Traits()
    tunables: tuple[str, ...] = ()  # added to GLIBC_TUNABLES
    # Each variable that takes its value from one of the starter's, so that no file holds it.
    passed: Mapping[str, str] = field(default_factory=dict)


@dataclass(frozen=True)
class Bind:
    source: str  # on the host
    target: str
    read_only: bool = True


@dataclass(frozen=True)
class Container:
    """A process's argv follows the entry point, and its binding is the container's cpuset."""

    engine: str
    image: str
    entrypoint: tuple[str, ...] | None = None  # None leaves the image's own
    mounts: tuple[Bind, ...] = ()  # beside the FILES folder
    network: Literal["none", "bridge", "host"] = "host"
    workdir: str | None = None
    user: str | None = None
    tmpfs: tuple[str, ...] = ()
    shm_size: int | None = None
    ipc: str | None = None
    ulimits: Mapping[str, str] = field(default_factory=dict)
    cap_add: tuple[str, ...] = ()
    cap_drop: tuple[str, ...] = ()
    security_opt: tuple[str, ...] = ()
    cpus: float | None = None  # each replica's quota
    memory: int | None = None
    stop_signal: str | None = None
    files_at: str | None = None  # where the FILES folder is mounted; None is its path on the host
    runtime: str | None = None
    privileged: bool = False
    devices: tuple[str, ...] = ()
    device_cgroup_rules: tuple[str, ...] = ()
    group_add: tuple[str, ...] = ()
    pid: str | None = None
    userns: str | None = None
    init: bool = False
    read_only: bool = False
    extra_hosts: tuple[str, ...] = ()
    pids_limit: int | None = None
    seccomp_file: str | None = None  # the one of Launch.files that is its seccomp profile

    @property
    def gpus_by(self) -> Literal["runtime", "devices", "cdi", "request"]:
        """Says how it gets its GPUs. A Jetson, and Docker before 19.03, take no request."""
        if "nvidia" in (self.runtime or ""):
            return "runtime"
        if any(device.startswith("/dev/nvidia") for device in self.devices):
            return "devices"
        return "cdi" if self.engine == "podman" else "request"


class CopyOf(str):
    """A link's target that the server refuses to follow, so that the file is copied instead."""


@dataclass(frozen=True)
class Launch:
    processes: tuple[Process, ...]  # one for each replica
    files: Mapping[str, str] = field(default_factory=dict)  # name -> content; a name may hold /
    links: Mapping[str, str] = field(default_factory=dict)  # name -> the absolute path it leads to
    reads: tuple[str, ...] = ()  # the host's files and folders that the server opens: its models
    companions: Mapping[str, str] = field(default_factory=dict)  # files that an export adds to read
    container: Container | None = None  # if so, each process runs in one of its own
    # More files, of protobuf text, that name the FILES folder inside a quoted string.
    templates: Mapping[str, Template] = field(default_factory=dict)
    writes: tuple[str, ...] = ()  # the host's folders in which it keeps things between starts

    def placed(self, folder: str) -> "Launch":
        """Turns its templates into files, for a server that finds its FILES at `folder`."""
        escaped = "".join(
            chr(byte) if 32 <= byte < 127 and byte not in b'"\\' else f"\\{byte:03o}"
            for byte in os.fsencode(folder)
        )
        filled = {
            name: fill(text, {Symbol.FILES: escaped}) for name, text in self.templates.items()
        }
        return replace(self, files={**self.files, **filled}, templates={})
