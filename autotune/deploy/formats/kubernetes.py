"""--format kubernetes: a patch for the user's Deployment, and the server's files as a ConfigMap."""

import hashlib
import json
import math
import re
import shlex
from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any

from autotune.deploy.deployment import Deployment
from autotune.deploy.formats.common import (
    FILES_FOLDER,
    Bundle,
    Options,
    header,
    kernel_knobs,
    not_carried,
)
from autotune.deploy.formats.contained import contained_deployment, given, literal, service_name
from autotune.deploy.formats.pod_probe import probe_caveats, readiness_probe
from autotune.deploy.formats.pod_security import container_security, not_in_a_pod, pod_settings
from autotune.errors import BadInput
from autotune.files.profile import Profile
from autotune.files.server_section import LLM_PROTOCOLS
from autotune.files.writing import to_manifest
from autotune.host.knobs.placement import CPU_BINDING, MEMORY_POLICY
from autotune.host.process.spawn import own_environment
from autotune.host.root import Host
from autotune.launch import CDI_GPU, NVIDIA_DEVICES, Bind, Container, Launch, Symbol, fill

PATCH = "deployment-patch.yaml"
CONFIG_MAP = "configmap.yaml"
MOST_CONFIG_BYTES = 2**20
_FILES_VOLUME = "autotune-files"
_LOOPBACK = re.compile(r"(-address|--host)[= ](127\.|localhost|\[?::1)")


def kubernetes_bundle(profile: Profile, host: Host, options: Options) -> Bundle:
    deployment, caveats = contained_deployment(profile, host, options)
    launch, name, out = deployment.launch, service_name(deployment, options.name), options.out
    # A pod has its own address, and a Service and a device plug-in do the rest.
    caveats = [caveat for caveat in caveats if caveat not in deployment.host_caveats()]
    caveats += [*_node_caveats(profile, deployment), *_left_out(deployment)]
    if wanted := dict.fromkeys(deployment.process.passed.values()):
        caveats.append(f"Make a Secret named {name} that has {' and '.join(wanted)}.")
    if (
        sum(len(text.encode(errors="replace")) for text in launch.files.values())
        > MOST_CONFIG_BYTES
    ):
        raise BadInput(
            "The server's files are over the 1 MiB that a ConfigMap holds.",
            "Use --format server, and copy its files into your image.",
        )
    # Named for its content: new files then roll the pods, and a rollback finds the old ones.
    content = json.dumps(dict(launch.files)).encode()
    config_name = f"{name}-{hashlib.sha256(content).hexdigest()[:8]}"
    keys = _keys(launch.files)
    files, steps = {}, []
    if keys:
        config_map = {
            "apiVersion": "v1",
            "kind": "ConfigMap",
            "metadata": {"name": config_name},
            "data": {key: launch.files[path] for path, key in keys.items()},
        }
        files[CONFIG_MAP] = header("The server's files", caveats) + to_manifest(config_map)
        steps.append(["apply", "-f", str(out / CONFIG_MAP)])
    count = len(launch.processes)
    patch = {
        "apiVersion": "apps/v1",
        "kind": "Deployment",
        "metadata": {"name": name},
        "spec": {
            **({"replicas": count} if count > 1 else {}),
            "selector": {},  # the schema wants one, and an empty one leaves the user's as it is
            "template": {"spec": _pod(deployment, name, config_name, keys)},
        },
    }
    named = f"It is for the Deployment {name} and its container {name}: --name changes both."
    files[PATCH] = header("A strategic merge patch", [*caveats, named]) + to_manifest(patch)
    steps.append(["patch", "deployment", name, "--patch-file", str(out / PATCH)])
    notes = [*caveats, named, "Install it with:", *(f"  kubectl {shlex.join(s)}" for s in steps)]
    return Bundle(files, notes, mounted=dict(launch.links))


def _keys(files: Mapping[str, str]) -> dict[str, str]:
    """Gives each file's path a key of its own in the ConfigMap.

    A key holds no slash, so each file is mounted by itself where it belongs.
    """
    keys: dict[str, str] = {}
    for path in files:
        key = re.sub(r"[^\w.-]", "_", path, flags=re.ASCII)[-240:].lstrip(".")
        keys[path] = f"{len(keys)}-{key}" if key in keys.values() else key
    return keys


def _whole_cpus(deployment: Deployment) -> int:
    """Counts the CPUs to request, as a whole number: only that gets a pod CPUs of its own."""
    assert deployment.share and deployment.launch.container
    bound, quota = sum(map(len, deployment.share.cores)), deployment.launch.container.cpus
    return min(bound, math.ceil(quota or bound))


def _pod(
    deployment: Deployment, name: str, config_name: str, keys: Mapping[str, str]
) -> dict[str, Any]:
    process, container = deployment.process, deployment.launch.container
    assert container
    port = deployment.ports()[0]
    symbols = {Symbol.FILES: FILES_FOLDER, Symbol.PORT: str(port)}
    args = [literal(fill(word, symbols)) for word in process.argv]
    # In a patch, null takes away what the Deployment has.
    command = None if container.entrypoint is None else list(map(literal, container.entrypoint))
    if command == []:
        command, args = args[:1], args[1:]
    env = own_environment(replace(process, gpus=None))
    env.pop(NVIDIA_DEVICES, None)  # the device plug-in chooses
    resources = given(
        {
            "cpu": str(_whole_cpus(deployment)),
            "memory": container.memory and _quantity(container.memory),
            CDI_GPU: process.gpus and str(len(process.gpus)),
        }
    )
    volumes, mounts = _storage(deployment.launch, container, config_name, keys)
    described = {"name": name, "image": container.image, "command": command, "args": args} | given(
        {
            "workingDir": container.workdir,
            "env": [
                *(
                    {"name": key, "value": literal(fill(text, symbols))}
                    for key, text in env.items()
                ),
                *(_from_secret(key, name, ours) for key, ours in process.passed.items()),
            ],
            "ports": [{"containerPort": port}],
            "readinessProbe": readiness_probe(deployment, port),
            "resources": {"requests": resources, "limits": resources},
            "securityContext": container_security(container),
            "volumeMounts": mounts,
        }
    )
    return pod_settings(container) | given({"containers": [described], "volumes": volumes})


def _from_secret(variable: str, secret: str, key: str) -> dict[str, Any]:
    source = {"secretKeyRef": {"name": secret, "key": key}}
    return {"name": variable, "value": None, "valueFrom": source}


def _storage(
    launch: Launch, container: Container, config_name: str, keys: Mapping[str, str]
) -> tuple[list[dict[str, Any]], list[dict[str, Any]]]:
    volumes: list[dict[str, Any]] = []
    mounts: list[dict[str, Any]] = []
    if keys:
        volumes.append({"name": _FILES_VOLUME, "configMap": {"name": config_name}})
    for path, key in keys.items():
        place = {"mountPath": f"{FILES_FOLDER}/{path}", "subPath": key, "readOnly": True}
        mounts.append({"name": _FILES_VOLUME, **place})

    def add(volume: dict[str, Any], target: str, read_only: bool = False) -> None:
        # Named for its place, so that a second patch meets the volumes of the first.
        name = f"autotune-{hashlib.sha256(target.encode(errors='replace')).hexdigest()[:8]}"
        volumes.append({"name": name, **volume})
        mounts.append({"name": name, "mountPath": target, "readOnly": read_only})

    # A ConfigMap holds no links, so what each leads to is mounted in its place.
    linked = (Bind(target, f"{FILES_FOLDER}/{path}") for path, target in launch.links.items())
    for mount in (*container.mounts, *linked):
        add({"hostPath": {"path": mount.source}}, mount.target, mount.read_only)
    for tmpfs in container.tmpfs:
        add({"emptyDir": {"medium": "Memory"}}, tmpfs.partition(":")[0])
    if container.shm_size:
        size = _quantity(container.shm_size)
        add({"emptyDir": {"medium": "Memory", "sizeLimit": size}}, "/dev/shm")
    return volumes, mounts


def _quantity(size: int) -> str:
    return str(size) if size % 2**20 else f"{size // 2**20}Mi"


def _node_caveats(profile: Profile, deployment: Deployment) -> Iterator[str]:
    """Words the settings that no pod can have, and how each gets to the node."""
    settings = profile.settings
    yield from not_carried(
        kernel_knobs(profile),
        "They are the node's: install --format systemd's autotune-knobs.service or --format tuned "
        "on each node (on OpenShift, put tuned.conf in a Tuned resource).",
    )
    binding = str(settings.get(CPU_BINDING, "pool"))
    how = "cpuManagerPolicy: static"
    if binding.startswith("node"):
        how += " and topologyManagerPolicy: single-numa-node"
    advice = f"It is the node's: the pod gets CPUs of its own if the kubelet has {how}."
    if "physical" in binding:
        advice += " A pod gets whole cores, so one thread a core needs SMT off."
    yield from not_carried([(CPU_BINDING, binding)], advice)
    if policy := deployment.process.memory_policy:
        how = "give the kubelet memoryManagerPolicy: Static"
        how = how if policy.mode == "bind" else "no kubelet has it, so put numactl in the command"
        yield from not_carried([(MEMORY_POLICY, policy.mode)], f"It is the node's: {how}.")
    words = (word for word in deployment.process.argv if isinstance(word, str))
    if any(word.startswith("--host-policy=") for word in words):
        yield "--host-policy names the measured host's CPUs, which the pod may not be given."


def _left_out(deployment: Deployment) -> Iterator[str]:
    if _LOOPBACK.search(" ".join(deployment.server.spec.args)):
        yield "server.args binds it to loopback, where no Service can reach it: take that out."
    container, count = deployment.launch.container, len(deployment.launch.processes)
    assert container
    yield from probe_caveats(deployment)
    if count > 1:
        yield f"Each replica is a pod on the first port. {count} of them fill one measured host."
    if not container.memory:
        advice = "Own CPUs also need equal memory requests and limits, which are yours to set."
        if deployment.server.target.protocol not in LLM_PROTOCOLS:  # their servers load one model
            advice += " Allow twice the measured peak, "
            advice += "since a new version loads beside the old one."
        yield advice
    if container.cpus and container.cpus != _whole_cpus(deployment):
        yield f"The quota of {container.cpus:g} CPUs is rounded to {_whole_cpus(deployment)}."
    if container.mounts or deployment.launch.links:
        yield "Its hostPath volumes are the measured host's paths: put your own volumes there."
    yield from not_carried(
        ((f"ulimit {name}", limit) for name, limit in container.ulimits.items()),
        "They are the node's: set them on its container runtime's unit (LimitMEMLOCK= and so on).",
    )
    yield from not_in_a_pod(container, deployment.process.gpus or ())
