"""--image: a launch, moved into containers. No server's module knows how."""

import os
import platform
import re
from collections.abc import Iterator
from dataclasses import replace
from pathlib import PurePosixPath
from typing import Literal

from autotune.errors import BadInput
from autotune.files.container import ENGINES, ContainerSpec, inline_seccomp
from autotune.files.server_section import ServerSpec
from autotune.host.machine.container_facts import inspect_image
from autotune.host.machine.gpus import visible_gpus
from autotune.host.machine.topology import Topology
from autotune.host.process.traits import trait_words
from autotune.launch import (
    CONTAINER_FILES,
    NVIDIA_DEVICES,
    TUNABLES,
    Bind,
    Container,
    Launch,
    Process,
    Symbol,
    Template,
    fill,
)
from autotune.servers.catalog import kind_of
from autotune.servers.kind import ImageFacts

SECCOMP_FILE = "seccomp.json"
_SHELLS = ("sh", "bash", "dash", "ash")


def check_image(spec: ServerSpec) -> None:
    """Refuses the keys that contradict an image, or that need one."""
    if not spec.image:
        if spec.container != ContainerSpec():
            raise BadInput("server.container needs an image.", "Give --image, or leave it out.")
        return
    if spec.embedded:
        raise BadInput("Both the embedded engine and an image were asked for.", "Choose one.")
    if spec.user:
        raise BadInput(
            "server.user names an account of the host, which an image knows nothing of.",
            "Put `user` under server.container instead.",
        )


def pin_image(spec: ServerSpec, begun_with: ServerSpec | None = None) -> ServerSpec:
    """Writes down today's engine, digest and entry point, so that a tag may move.

    `begun_with` is the server of the study that is being resumed.
    """
    check_image(spec)
    if not spec.image:
        return spec
    own = spec.container
    for mount in own.mounts:
        if _is_missing(mount.source):
            raise BadInput(
                f"server.container.mounts: {mount.source} does not exist.",
                "Check the path. For a named volume, give the folder that holds it.",
            )
    for key, path in _host_files(own):
        if _is_missing(path):
            raise BadInput(f"server.container.{key}: {path} does not exist.", "Check the path.")
    image = inspect_image(spec.image, own.engine)
    if image.architecture not in (None, platform.machine()):
        raise BadInput(
            f"The image {spec.image} is for {image.architecture}, and this host is "
            f"{platform.machine()}.",
            "Use one that was built for this host: an emulated server's speed means nothing.",
        )
    entrypoint = image.entrypoint if own.entrypoint is None else own.entrypoint
    # A launch adds to these variables, which would hide the image's own.
    added_to = {name: image.env[name] for name in ("LD_PRELOAD", TUNABLES) if name in image.env}
    if begun_with and TUNABLES not in begun_with.env:  # an earlier release left it in the image
        added_to.pop(TUNABLES, None)
    container = own.model_copy(update={"engine": image.engine, "entrypoint": entrypoint})
    return spec.model_copy(
        update={"image": image.digest, "container": container, "env": added_to | spec.env}
    )


def is_official(spec: ServerSpec) -> bool:
    """Returns whether the image is a release of its kind's own, all of which are of Ubuntu."""

    def repository(image: str) -> str:
        return re.sub(r"(:[^/@]*)?(@.*)?$", "", image).removeprefix("docker.io/")

    official = kind_of(spec).image.official
    return bool(spec.image and official and repository(spec.image) == repository(official))


def _host_files(own: ContainerSpec) -> Iterator[tuple[str, str]]:
    """Yields each device and seccomp profile that the settings name, after its key."""
    for device in own.devices:
        if device.startswith("/"):
            yield "devices", device.partition(":")[0]
    for option in own.security_opt:
        if named := re.fullmatch(r"seccomp[=:](/.*)", option):
            yield "security_opt", named[1]


def _is_missing(path: str) -> bool:
    try:
        os.stat(path)
    except OSError as error:
        return not isinstance(error, PermissionError)  # the engine may see what we cannot
    return False


def topology_for(spec: ServerSpec, topology: Topology) -> Topology:
    """Gives the host as a container sees it: with its own quota, and bound by a cpuset."""
    if not spec.image:
        return topology
    return replace(topology, quota=spec.container.cpus, no_memory_policy=None, by_cpuset=True)


def in_image(launch: Launch, spec: ServerSpec, for_trial: bool) -> Launch:
    if not spec.image:
        return launch
    # A template is written once, so its folder must have one path in whatever starts the image.
    files_at = CONTAINER_FILES if launch.templates else None
    if files_at:
        launch = _with_files_at(launch, files_at)
    own, first = spec.container, launch.processes[0]
    entrypoint, has_program = own.entrypoint, False
    facts = kind_of(spec).image
    if not spec.command:  # a user's command goes behind the entry point as it is
        entrypoint, has_program = _entry_point(own, fill(first.argv[0], {}), facts)
    if entrypoint is not None:  # no engine has options for the traits
        entrypoint = (*trait_words(first.traits), *entrypoint)
    # An engine takes a seccomp profile only as a file.
    profiles = [profile for profile in map(inline_seccomp, own.security_opt) if profile]
    files = {**launch.files, SECCOMP_FILE: f"{profiles[-1]}\n"} if profiles else launch.files
    container = Container(
        engine=own.engine or ENGINES[0],
        image=spec.image,
        entrypoint=entrypoint,
        mounts=_mounts(launch, own),
        network=_trial_network(first, spec) if for_trial else "host",
        workdir=own.workdir or (first.directory if first.directory != "/" else None),
        user=own.user,
        tmpfs=own.tmpfs,
        shm_size=None if own.ipc else own.shm_size,
        ipc=own.ipc,
        ulimits=own.ulimits,
        cap_add=(*own.cap_add, *_further_capabilities(launch, own, facts)),
        cap_drop=own.cap_drop,
        security_opt=tuple(option for option in own.security_opt if not inline_seccomp(option)),
        seccomp_file=SECCOMP_FILE if profiles else None,
        # The replicas share the quota, or more of them would win by having more CPU time.
        cpus=own.cpus and max(0.01, round(own.cpus / len(launch.processes), 3)),
        memory=own.memory,
        stop_signal=facts.stop_signal,
        files_at=files_at,
        runtime=own.runtime,
        privileged=own.privileged,
        devices=own.devices,
        device_cgroup_rules=own.device_cgroup_rules,
        group_add=own.group_add,
        pid=own.pid,
        userns=own.userns,
        init=own.init,
        read_only=own.read_only,
        extra_hosts=own.extra_hosts,
        pids_limit=own.pids_limit,
    )

    def inside(process: Process) -> Process:
        gpus = process.gpus
        if gpus is None:  # a container sees none unless it is given them
            gpus = tuple(gpu.uuid for gpu in visible_gpus((), os.environ | spec.env)) or None
        env = process.env
        if gpus and container.gpus_by == "runtime":
            env = {**env, NVIDIA_DEVICES: ",".join(gpus)}
        argv = process.argv[has_program:]
        return replace(process, argv=argv, env=env, gpus=gpus, directory=None)

    processes = tuple(map(inside, launch.processes))
    return replace(launch, processes=processes, files=files, container=container)


def _further_capabilities(launch: Launch, own: ContainerSpec, facts: ImageFacts) -> list[str]:
    """Lists those that the server's flags need. One that the user dropped stays dropped."""
    if own.privileged:
        return []
    symbols, decided = dict.fromkeys(Symbol, ""), {*own.cap_add, *own.cap_drop}
    words = " ".join(fill(word, symbols) for one in launch.processes for word in one.argv)
    return [
        capability
        for pattern, capability in facts.capabilities.items()
        if re.search(pattern, words) and decided.isdisjoint({capability, "ALL"})
    ]


def _with_files_at(launch: Launch, folder: str) -> Launch:
    """Writes the path of the FILES folder into the launch's templates and command lines."""

    def word(template: Template) -> Template:
        if isinstance(template, str):
            return template
        return tuple(folder if part is Symbol.FILES else part for part in template)

    processes = tuple(replace(one, argv=tuple(map(word, one.argv))) for one in launch.processes)
    return replace(launch.placed(folder), processes=processes)


def _entry_point(
    own: ContainerSpec, program: str, facts: ImageFacts
) -> tuple[tuple[str, ...], bool]:
    """Gives the part that can take our flags, and whether it starts the program itself."""
    words = own.entrypoint or ()
    names = [os.path.basename(word) for word in words]
    if not words or (names[0] in _SHELLS and re.fullmatch(r"-\w*c", "".join(words[1:2]))):
        return (), False  # `sh -c` would drop them
    if (name := os.path.basename(program)) in names:
        return words[: names.index(name) + 1], True
    return words, own.entrypoint_takes_flags or not set(names).isdisjoint(facts.entry_scripts)


def _trial_network(process: Process, spec: ServerSpec) -> Literal["none", "bridge", "host"]:
    """Chooses a network. No port is published, as a proxy would carry it at under half speed."""
    if process.address is Symbol.SOCKET:
        return "none"
    if process.open_at:  # a client host has no route to a bridge
        return "host"
    # Our own flags bind loopback. A command may well bind every address.
    return "bridge" if spec.command and not spec.container.network else "host"


def _mounts(launch: Launch, own: ContainerSpec) -> tuple[Bind, ...]:
    """Mounts the models at their paths on the host, since flags, configs and links name those."""
    models: dict[str, Bind] = {}
    waiting = [Bind(path, path) for path in sorted({*launch.reads, *launch.links.values()})]
    while waiting:
        mount = waiting.pop(0)
        if not any(_within(mount.target, target) for target in models):
            models[mount.target] = mount
            waiting += _beyond_links(mount)

    def touches_a_model(source: str) -> bool:
        real, others = (
            os.path.realpath(source),
            (os.path.realpath(m.source) for m in models.values()),
        )
        return any(_within(real, other) or _within(other, real) for other in others)

    theirs = (
        Bind(mount.source, mount.target, mount.read_only or touches_a_model(mount.source))
        for mount in own.mounts
        if os.path.normpath(mount.target) not in models
    )
    kept = (Bind(folder, folder, read_only=False) for folder in launch.writes)
    return (*theirs, *models.values(), *kept)


def _beyond_links(mount: Bind) -> Iterator[Bind]:
    """Mounts what the links in a mounted folder lead to, where they will look for it."""
    for parent, folders, files in os.walk(mount.source):
        inside = os.path.join(mount.target, os.path.relpath(parent, mount.source))
        for path in (os.path.join(parent, name) for name in sorted((*folders, *files))):
            if os.path.islink(path) and os.path.exists(path):
                target = os.path.normpath(os.path.join(inside, os.readlink(path)))
                if not _within(mount.target, target):  # a link to a parent would never end
                    yield Bind(os.path.realpath(path), target)


def _within(path: str, folder: str) -> bool:
    return PurePosixPath(path).is_relative_to(folder)
