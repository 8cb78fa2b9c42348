"""How a server's container is set up: `server.container` in a study file or a profile."""

import json
import re
from pathlib import PurePosixPath
from typing import Annotated, Any

from pydantic import AfterValidator, Field, ValidationInfo

from autotune import units
from autotune.files.fields import (
    Alone,
    Flag,
    Record,
    Schema,
    Size,
    Text,
    Words,
    one_of,
    text_like,
    within,
)
from autotune.files.paths import absolute

ENGINES = ("docker", "podman")
IMAGE_NAME = r"[A-Za-z0-9][\w.:/@-]*"  # it is a word of a command line, and must be no option
_MOUNT = r"([^:]+):([^:]+)(?::([rR][oOwW]))?"


def _like(pattern: str, example: str) -> AfterValidator:
    def check(text: str) -> str:
        if not re.fullmatch(pattern, text, re.ASCII):
            raise ValueError(f"{text!r} is not like {example}")
        return text

    return AfterValidator(check)


def _on_host(path: str, info: ValidationInfo) -> str:
    return absolute(path, info)


def inline_seccomp(option: str) -> str | None:
    """Returns the profile of a security option that holds one, as Docker's `inspect` shows it."""
    found = re.fullmatch(r"seccomp[=:]\s*(\{.*)", option, re.DOTALL)
    return found[1] if found else None


def _pids_limit(limit: int) -> int:
    if not limit:
        raise ValueError("write -1 for no limit")
    return limit


def _security_option(option: str, info: ValidationInfo) -> str:
    """A seccomp profile is a file on the host, or the JSON itself."""
    if profile := inline_seccomp(option):
        try:
            json.loads(profile)
        except (ValueError, RecursionError):
            raise ValueError("the seccomp profile is not JSON") from None
    named = re.fullmatch(r"(seccomp[=:])(?!unconfined$|builtin$|\s*\{)(.+)", option)
    return named[1] + absolute(named[2], info) if named else option


Image = Annotated[Text, _like(IMAGE_NAME, "tensorflow/serving:2.19.1")]
Inside = Annotated[Text, _like(r"/[^\n\r]*", "/models, a whole path in the container")]
Capability = Annotated[
    Text, AfterValidator(lambda name: name.upper().removeprefix("CAP_")), _like(r"\w+", "IPC_LOCK")
]
UlimitName = Annotated[str, _like("[a-z]+", "memlock")]
Ulimit = Annotated[Text, _like(r"(-1|\d+)(:(-1|\d+))?", "1024, 1024:4096 or -1")]
Runtime = Annotated[Text, _like(r"[\w/][\w./-]*", "nvidia")]
Device = Annotated[
    Text,
    _like(
        r"/[^:\n]+(:/[^:\n]+)?(:[rwm]{1,3})?|[\w.-]+/[\w.-]+=[\w.:-]+",
        "/dev/dri, /dev/a:/dev/b:rw or vendor.com/class=name",
    ),
]
DeviceRule = Annotated[Text, _like(r"[abc] (\d+|\*):(\d+|\*) [rwm]{1,3}", "'c 189:* rwm'")]
Group = Annotated[Text, _like(r"\w[\w.-]*", "video or 44")]
ExtraHost = Annotated[Text, _like(r"[^\s:=]+[:=]\S+", "store:192.0.2.7")]
PidsLimit = Annotated[int, within(units.parse_int, -1, 2**63 - 1), AfterValidator(_pids_limit)]


class Mount(Record):
    source: Annotated[Text, AfterValidator(_on_host)]
    """The folder or file on the host, relative to this file."""
    target: Inside
    """Its whole path in the container."""
    read_only: Flag = False
    """Whether the container is kept from writing to it."""

    @classmethod
    def expand(cls, data: Any, info: ValidationInfo) -> Any:
        if not isinstance(data, str):
            return data
        if not (parts := re.fullmatch(_MOUNT, data)):
            raise ValueError("write a mount as HOST_PATH:PATH_INSIDE, with :ro to protect it")
        return {"source": parts[1], "target": parts[2], "read_only": str(parts[3]).lower() == "ro"}

    @classmethod
    def short_forms(cls) -> list[Schema]:
        return [text_like(_MOUNT)]


class ContainerSpec(Record):
    """What is left out is as the image and the engine have it."""

    engine: Annotated[str, one_of(*ENGINES)] | None = None
    """The container engine. Default: the first that has the image."""
    entrypoint: Words | None = None
    """In place of the image's entry point. An empty list means none."""
    entrypoint_takes_flags: Flag = False
    """The entry point starts TF Serving or Triton itself, and so gets only their flags."""
    workdir: Inside | None = None
    """The working directory in the container."""
    user: Annotated[Text, _like(r"\w[\w.-]*(:\w[\w.-]*)?", "app or 1000:1000")] | None = None
    """The account in the container, like app or 1000:1000."""
    mounts: Annotated[tuple[Mount, ...], Alone] = ()
    """Each is HOST_PATH:PATH_INSIDE[:ro], or has source, target and read_only."""
    tmpfs: Annotated[tuple[Inside, ...], Alone] = ()
    """Folders in memory, each as PATH or PATH:OPTIONS."""
    shm_size: Size | None = None
    """The size of /dev/shm, like 1GiB."""
    ipc: Annotated[str, one_of("host")] | None = None
    """`host` shares the host's IPC namespace."""
    ulimits: dict[UlimitName, Ulimit] = Field(default_factory=dict)
    """Limits by name, like memlock: -1 or nofile: "1024:4096"."""
    cap_add: Annotated[tuple[Capability, ...], Alone] = ()
    """Capabilities to add, like IPC_LOCK."""
    cap_drop: Annotated[tuple[Capability, ...], Alone] = ()
    """Capabilities to drop."""
    security_opt: Annotated[
        tuple[Annotated[Text, AfterValidator(_security_option)], ...], Alone
    ] = ()
    """As --security-opt of `docker run`, like label=disable."""
    cpus: Annotated[float, within(units.parse_number, 0.01, 10**6)] | None = None
    """The CPU quota. Replicas share it, and thread ranges are sized by it."""
    memory: Size | None = None
    """Each container's memory limit, like 8GiB."""
    network: Annotated[str, one_of("host")] | None = None
    """`host`, for the study of a command that listens on loopback only."""
    runtime: Runtime | None = None
    """The OCI runtime. With nvidia, as on a Jetson, that gives the container its GPUs."""
    devices: Annotated[tuple[Device, ...], Alone] = ()
    """The host's devices, each as --device of `docker run`, like /dev/dri."""
    device_cgroup_rules: Annotated[tuple[DeviceRule, ...], Alone] = ()
    """Further devices that it may open, like "c 189:* rwm"."""
    group_add: Annotated[tuple[Group, ...], Alone] = ()
    """Further groups of its account, like video."""
    privileged: Flag = False
    """Give it every capability and device of the host."""
    pid: Annotated[str, one_of("host")] | None = None
    """`host` shares the host's processes."""
    userns: Annotated[str, one_of("host")] | None = None
    """`host` keeps the host's user ids, where the engine would map them."""
    init: Flag = False
    """Start it under the engine's init process."""
    read_only: Flag = False
    """Keep it from writing to the image's own files."""
    extra_hosts: Annotated[tuple[ExtraHost, ...], Alone] = ()
    """Lines for its /etc/hosts, each as NAME:ADDRESS."""
    pids_limit: PidsLimit | None = None
    """The most processes and threads in each container, or -1 for no limit."""

    @classmethod
    def expand(cls, data: Any, info: ValidationInfo) -> Any:
        """An entry point of "" is none, as in Compose, and not the default."""
        emptied = isinstance(data, dict) and data.get("entrypoint") == ""
        return data | {"entrypoint": []} if emptied else data

    def on_host(self, path: str) -> str:
        """Finds a container's path on the host. One outside its mounts is left as it is."""
        inside = PurePosixPath(path)
        for mount in sorted(self.mounts, key=lambda each: -len(each.target)):
            if inside.is_relative_to(mount.target):
                return str(mount.source / inside.relative_to(mount.target))
        return path
