"""What Compose and Kubernetes share: a profile's launch in an image, measured there or not."""

import re
from collections.abc import Mapping
from typing import Any

from autotune.deploy.deployment import Deployment
from autotune.deploy.formats.common import Options, deployment_with_caveats
from autotune.deploy.process_needs import hidden_tunables
from autotune.errors import BadInput
from autotune.files.profile import Profile
from autotune.files.server_section import ServerSpec
from autotune.host.machine.describe import describe_host
from autotune.host.root import Host
from autotune.servers.catalog import kind_of
from autotune.study.mode import mode_of

# The host's would take the place of the image's, and the server would not be found.
_SEARCH_PATHS = ("PATH", "LD_LIBRARY_PATH", "PYTHONPATH", "PYTHONHOME", "VIRTUAL_ENV")


def contained_deployment(
    profile: Profile, host: Host, options: Options
) -> tuple[Deployment, list[str]]:
    spec, image = profile.server, options.image
    caveats: list[str] = []
    if spec and (what := mode_of(spec).instead_of_serving):
        raise BadInput(
            f"The profile starts no server: it {what}.",
            "Use --format server, and copy its files into your image.",
        )
    if spec and (not spec.image or image not in (None, spec.image)):
        architecture = (profile.host or describe_host(host)).shape.architecture
        spec, caveats = _moved(spec, image, architecture)
    moved = profile.model_copy(update={"server": spec})
    deployment, usual = deployment_with_caveats(moved, host, options)
    if deployment.process.preload:
        caveats.append(f"The image must hold {', '.join(deployment.process.preload)}.")
    caveats += hidden_tunables(deployment.process, "the image's or the pod's")
    container = deployment.launch.container
    if spec and container and (added := container.cap_add[len(spec.container.cap_add) :]):
        caveats.append(f"It adds the capability {', '.join(added)}, which the server's flags need.")
    if spec and spec.image and spec.image.startswith("sha256:"):
        caveats.append(
            "The image has only an id, which no other host can pull: "
            "push it, and export again with --image."
        )
    return deployment, usual + caveats


def _moved(spec: ServerSpec, image: str | None, machine: str) -> tuple[ServerSpec, list[str]]:
    other = "" if image else " Name another with --image."
    facts = kind_of(spec).image
    if not image and not facts.official:
        raise BadInput(
            "The profile's server was measured in no image, and has no official one.",
            "Name an image that holds it with --image.",
        )
    if not image and facts.official_for and machine not in facts.official_for:
        raise BadInput(
            f"The profile's server was measured in no image, and {facts.official} is not built "
            f"for {machine}.",
            "Name an image that holds it with --image.",
        )
    if not image:
        image = f"{facts.official}{facts.gpu_suffix}" if spec.gpus else facts.official
    caveats = [f"It was not measured in the image {image}.{other}"]
    changes: dict[str, Any] = {"image": image}
    if not spec.image:
        changes |= {"binary": None, "embedded": False, "user": None}
        changes["container"] = spec.container.model_copy(update={"entrypoint": ()})
        changes["env"] = {k: value for k, value in spec.env.items() if k not in _SEARCH_PATHS}
        if paths := [name for name in _SEARCH_PATHS if name in spec.env]:
            caveats.append(f"Not carried: the host's {', '.join(paths)}. The image has its own.")
        if spec.user:
            caveats.append(f"Not carried: the user {spec.user}, who is an account of the host.")
        if spec.command or spec.args:
            caveats.append("The paths that its command line names must exist in the container.")
    return spec.model_copy(update=changes), caveats


def service_name(deployment: Deployment, asked: str | None) -> str:
    """Returns the name that was asked for, or makes a DNS label of the model's.

    The label leaves room for what Kubernetes adds to it.
    """
    model = (deployment.server.spec.model_name or "").lower()
    return asked or re.sub("[^a-z0-9]+", "-", model)[:40].strip("-") or "server"


def literal(text: str) -> str:
    """Escapes text, so that Compose does not expand $NAME, nor Kubernetes $(NAME)."""
    return text.replace("$", "$$")


def given(values: Mapping[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in values.items() if value}
