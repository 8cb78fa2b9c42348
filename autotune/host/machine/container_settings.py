"""Reads a running container's settings from `inspect`, and names those that a study lacks."""

import re
from collections.abc import Iterator
from typing import Any

from autotune.errors import Problem
from autotune.files.container import ContainerSpec
from autotune.files.document import Document
from autotune.launch import CDI_GPU, NVIDIA_DEVICES

Inspected = dict[str, Any]

_USUAL_SHM_BYTES = (64 * 2**20, 65_536_000)  # Docker's and Podman's
_USUAL_RUNTIMES = ("runc", "crun", "docker-runc", "io.containerd.runc.v2")
_USUAL_PERIOD_US = 100_000
_PODMAN_PIDS_LIMIT = 2048

# Every key of HostConfig is in one of these three, or else it is reported when it has a value.
_READ = {
    *("Binds", "Mounts", "VolumesFrom", "VolumeDriver", "Tmpfs", "ShmSize", "ReadonlyRootfs"),
    *("CapAdd", "CapDrop", "SecurityOpt", "MaskedPaths", "ReadonlyPaths", "Privileged", "GroupAdd"),
    *("NanoCpus", "CpuQuota", "CpusetCpus", "CpusetMems", "Memory", "PidsLimit", "Ulimits"),
    *("Runtime", "Devices", "DeviceCgroupRules", "DeviceRequests", "Init", "ExtraHosts"),
    *("NetworkMode", "PortBindings"),
}
# These concern the engine's own bookkeeping, and the server cannot tell.
_BESIDE_THE_SERVER = {
    *("AutoRemove", "AutoRemoveImage", "ContainerIDFile", "LogConfig", "RestartPolicy"),
    *("ConsoleSize", "Isolation", "CgroupManager", "CgroupnsMode", "CgroupMode", "Annotations"),
}
# The values that are the default, or that the spec carries.
_COVERED: dict[str, tuple[object, ...]] = {
    "IpcMode": ("private", "shareable", "host"),
    "PidMode": ("private", "host"),
    "UsernsMode": ("host",),
    "UTSMode": ("private",),
    "Cgroups": ("default",),
    "CgroupParent": ("user.slice", "machine.slice"),
    "CpuPeriod": (_USUAL_PERIOD_US,),
    "MemorySwappiness": (-1,),
}
_USUAL_NETWORKS = ("default", "bridge", "host", "none", "slirp4netns", "pasta")


def spec_of(
    engine: str, data: Inspected, entrypoint: tuple[str, ...], command: tuple[str, ...]
) -> ContainerSpec:
    """Returns the settings that start a container like this one."""
    config, host = data["Config"], data["HostConfig"]
    values = {
        "engine": engine,
        "entrypoint": entrypoint,
        "entrypoint_takes_flags": bool(entrypoint) and are_flags(command),
        "workdir": None if config.get("WorkingDir") in ("", "/") else config.get("WorkingDir"),
        "user": config.get("User") or None,
        "runtime": _runtime(data),
        "init": bool(host.get("Init")),
        "extra_hosts": tuple(host.get("ExtraHosts") or ()),
    }
    values |= _storage(data) | _powers(data) | _limits(engine, data)
    return Document(data=values).check(ContainerSpec)


def are_flags(command: tuple[str, ...]) -> bool:
    """Returns whether what follows an entry point names no program of its own."""
    return not command or command[0].startswith("-")


def _runtime(data: Inspected) -> str | None:
    # Podman's HostConfig always says "oci".
    runtime = data.get("OCIRuntime") or data["HostConfig"].get("Runtime") or ""
    return None if runtime.rpartition("/")[2] in ("", "oci", *_USUAL_RUNTIMES) else runtime


def _storage(data: Inspected) -> dict[str, Any]:
    host = data["HostConfig"]
    shared = host.get("IpcMode") == "host"
    shm_size = None if shared or host.get("ShmSize") in _USUAL_SHM_BYTES else host.get("ShmSize")
    tmpfs = dict(host.get("Tmpfs") or {})
    for mount in host.get("Mounts") or ():
        if mount["Type"] == "tmpfs":
            size = (mount.get("TmpfsOptions") or {}).get("SizeBytes")
            tmpfs[mount["Target"]] = f"size={size}" if size else ""
    return {
        # A named volume is taken as the folder that holds it.
        "mounts": tuple(
            {"source": each["Source"], "target": each["Destination"], "read_only": not each["RW"]}
            for each in sorted(data.get("Mounts") or (), key=lambda each: each["Destination"])
            if each["Type"] in ("bind", "volume")
        ),
        "tmpfs": tuple(
            # The last option is Podman's own, which Docker would refuse.
            f"{path}:{options.removesuffix(',tmpcopyup')}".removesuffix(":")
            for path, options in tmpfs.items()
        ),
        "shm_size": f"{shm_size}B" if shm_size else None,
        "ipc": "host" if shared else None,
        "read_only": bool(host.get("ReadonlyRootfs")),
    }


def _powers(data: Inspected) -> dict[str, Any]:
    host = data["HostConfig"]
    # Podman joins the labels into one option.
    options = [one for each in host.get("SecurityOpt") or () for one in _split_labels(each)]
    if host.get("MaskedPaths") == []:  # all that Docker's client leaves of this option
        options.append("systempaths=unconfined")
    groups = list(host.get("GroupAdd") or ())
    if (data["Config"].get("Annotations") or {}).get("run.oci.keep_original_groups"):
        groups = ["keep-groups"]
    return {
        "privileged": bool(host.get("Privileged")),
        "cap_add": tuple(host.get("CapAdd") or ()),
        "cap_drop": tuple(host.get("CapDrop") or ()),
        "security_opt": tuple(options),
        "group_add": tuple(groups),
        "devices": tuple(_devices(data)),
        "device_cgroup_rules": tuple(host.get("DeviceCgroupRules") or ()),
        "pid": "host" if host.get("PidMode") == "host" else None,
        "userns": "host" if host.get("UsernsMode") == "host" else None,
    }


def _split_labels(option: str) -> list[str]:
    return re.split(",(?=label=)", option) if option.startswith("label=") else [option]


def _devices(data: Inspected) -> Iterator[str]:
    requested = _requested(data)
    by_cdi = any(name.startswith(CDI_GPU) for name in requested)
    for device in data["HostConfig"].get("Devices") or ():
        source, target = device["PathOnHost"], device["PathInContainer"]
        if by_cdi and source.startswith("/dev/nvidia"):  # Podman lists what CDI brought in
            continue
        access = device.get("CgroupPermissions") or "rwm"
        if access != "rwm":
            yield f"{source}:{target}:{access}"
        else:
            yield source if source == target else f"{source}:{target}"
    yield from (name for name in requested if "=" in name and not name.startswith(CDI_GPU))


def _limits(engine: str, data: Inspected) -> dict[str, Any]:
    host = data["HostConfig"]
    quota = max(0, host.get("CpuQuota") or 0) / (host.get("CpuPeriod") or _USUAL_PERIOD_US)
    pids = max(0, host.get("PidsLimit") or 0) or None
    if engine == "podman" and pids == _PODMAN_PIDS_LIMIT:
        pids = None
    elif engine == "podman" and not pids and _was_given(data, "--pids-limit"):
        pids = -1
    return {
        "ulimits": {
            each["Name"].lower().removeprefix("rlimit_"): _ulimit(each["Soft"], each["Hard"])
            for each in host.get("Ulimits") or ()
        },
        "cpus": (host.get("NanoCpus") or 0) / 1e9 or quota or None,
        "memory": f"{host['Memory']}B" if host.get("Memory") else None,
        "pids_limit": pids,
    }


def _ulimit(*limits: int) -> str:
    words = ["-1" if limit >= 2**63 else str(limit) for limit in limits]
    return ":".join(dict.fromkeys(words))


def _was_given(data: Inspected, flag: str) -> bool:
    """Returns whether Podman's command had a flag, which for some is all that it keeps."""
    return any(w.partition("=")[0] == flag for w in data["Config"].get("CreateCommand") or ())


def _requested(data: Inspected) -> list[str]:
    """Returns the devices that --gpus and CDI were asked for.

    Docker keeps the request. Podman keeps only the command that made the container.
    """
    names: list[str] = []
    for request in data["HostConfig"].get("DeviceRequests") or ():
        count = request.get("Count") or 0
        if request.get("DeviceIDs"):
            names += request["DeviceIDs"]
        elif count < 0:
            names.append("all")
        else:
            names += map(str, range(count))
    made_by = " ".join(data["Config"].get("CreateCommand") or ())
    names += re.findall(r"--device[= ]([\w.-]+/[\w.-]+=\S+)", made_by)
    return names + [f"{CDI_GPU}={name}" for name in re.findall(r"--gpus[= ](\S+)", made_by)]


def gpus_of(data: Inspected, spec: ContainerSpec, env: dict[str, str]) -> tuple[str, ...]:
    """Returns the NVIDIA GPUs that a container was given, in whichever way."""
    names = [name.removeprefix(f"{CDI_GPU}=") for name in _requested(data)]
    names = [name for name in names if "=" not in name]
    if not names and "nvidia" in (spec.runtime or ""):
        names = [n for n in env.get(NVIDIA_DEVICES, "").split(",") if n not in ("", "none", "void")]
    if not names:
        files = (re.match(r"/dev/nvidia(\d+)", device) for device in spec.devices)
        names = [file[1] for file in files if file]
    return tuple(names)


def driver_parts(data: Inspected) -> str | None:
    """Returns the parts of NVIDIA's driver that --gpus asked for, such as compute,video."""
    parts = [
        part
        for request in data["HostConfig"].get("DeviceRequests") or ()
        for choice in request.get("Capabilities") or ()
        for part in choice
        if part not in ("gpu", "nvidia")
    ]
    return ",".join(parts) or None


def left_out(data: Inspected, image_config: Inspected) -> Iterator[Problem]:
    """Yields what the container has, and its trials and exports will not."""
    host = data["HostConfig"]
    if names := [*_other_settings(data, image_config), *_other_mounts(data)]:
        yield Problem(
            f"Studies and exports go without these settings of its container: {', '.join(names)}.",
            "Add to the export any that it needs.",
        )
    network = host.get("NetworkMode") or "default"
    if network.partition(":")[0] not in _USUAL_NETWORKS:
        yield Problem(
            f"It is on the network {network}, and studies and exports are not.",
            "If it calls other containers by name, list them in server.container.extra_hosts.",
        )
    published = [
        f"{each.get('HostIp') or '*'}:{each.get('HostPort') or 'any'} for {inside}"
        for inside, bindings in (host.get("PortBindings") or {}).items()
        for each in bindings or ()
    ]
    if published:
        yield Problem(
            f"It publishes {', '.join(published)}. Exports use the host's network, where the "
            "server's own ports and addresses hold."
        )


def _other_settings(data: Inspected, image_config: Inspected) -> Iterator[str]:
    """Yields names alone, since a value may hold a secret."""
    config, host = data["Config"], data["HostConfig"]
    covered = _COVERED | {"MemorySwap": (2 * (host.get("Memory") or 0),)}
    for key, value in host.items():
        if value and key not in _READ | _BESIDE_THE_SERVER and value not in covered.get(key, ()):
            yield key
    if _was_given(data, "--sysctl"):
        yield "Sysctls"
    for key in ("Secrets", "Timezone", "Healthcheck"):
        if config.get(key) and config[key] != image_config.get(key):
            yield key
    if config.get("Umask", "0022") != "0022":
        yield "Umask"


def _other_mounts(data: Inspected) -> Iterator[str]:
    for mount in data.get("Mounts") or ():
        if mount["Type"] not in ("bind", "volume", "tmpfs"):
            yield f"the {mount['Type']} mount at {mount['Destination']}"
        elif mount.get("Propagation") not in (None, "", "private", "rprivate"):
            yield f"the propagation of {mount['Destination']}"
