"""--format server: the server's config files, and its flags in a script that starts it."""

import shlex
from pathlib import Path

from autotune.deploy.deployment import Deployment
from autotune.deploy.formats.common import (
    Bundle,
    Options,
    deployment_with_caveats,
    header,
    kernel_knobs,
    not_carried,
)
from autotune.deploy.shell import commands, container_commands, variables
from autotune.files.profile import Profile
from autotune.host.root import Host
from autotune.launch import Symbol

SCRIPT = "start.sh"
_FOLDER_FD = 8
_FOLDER = f"/proc/self/fd/{_FOLDER_FD}"


def server_bundle(profile: Profile, host: Host, options: Options) -> Bundle:
    deployment, caveats = deployment_with_caveats(profile, host, options)
    out = options.out
    caveats += not_carried(
        kernel_knobs(profile),
        "They are the kernel's: use `autotune apply`, or --format systemd or tuned.",
    )
    server, launch, mode = deployment.server, deployment.launch, deployment.mode
    if mode.is_imported:
        return _module_bundle(deployment, caveats, out)
    lines = ["set -e"]
    if user := deployment.process.user:
        whoami = "id -u" if user.isdecimal() else "id -un"
        refusal = shlex.quote(f"Start this as the user {user}.")
        lines.append(
            f'[ "$({whoami})" = {shlex.quote(user)} ] || {{ echo {refusal} >&2; exit 1; }}'
        )
    if launch.files or launch.links:
        lines.append('here=$(dirname -- "$(readlink -f -- "$0")")')
    if launch.templates:  # which cannot hold $here, and the folder may be moved
        lines.append(f'exec {_FOLDER_FD}<"$here"  # its files name this folder as {_FOLDER}')
        launch = launch.placed(_FOLDER)
    port = f'"${{PORT:-{deployment.port or server.default_port}}}"'
    given = ('"$here"', port, server.port_step)
    lines.append(
        container_commands(launch, *given)
        if launch.container
        else commands(launch.processes, *given)
    )
    title = " ".join(filter(None, (mode.script_title, options.name)))
    comments = header(f"{title} as it was measured", caveats)
    script = f"#!/bin/sh\n{comments}" + "\n".join(lines)
    start = f"Start it with: {shlex.join([str(out.absolute() / SCRIPT), *mode.arguments])}"
    files = {SCRIPT: script, **launch.files, **deployment.launch.companions}
    return Bundle(files, [*caveats, start], dict(launch.links))


def _module_bundle(deployment: Deployment, caveats: list[str], out: Path) -> Bundle:
    """Bundles a runtime's tuned module, with the caveats at its top.

    It needs no start.sh, since it starts its own workers inside the user's program.
    """
    process, folder = deployment.process, shlex.quote(str(out.absolute()))
    if wanted := variables(process, {Symbol.FILES: folder}):
        caveats.append(f"It was measured with these set before Python started: {' '.join(wanted)}")
    if process.user:
        caveats.append(f"It was measured under the user {process.user}.")
    files = dict(deployment.launch.files)
    modules = [name for name in files if name.endswith(".py")]
    for name in modules:
        first = files[name].splitlines(keepends=True)[0] if files[name].startswith("#!") else ""
        files[name] = first + header("A tuned runtime", caveats) + files[name].removeprefix(first)
    uses = [f"Import {out / name} in your program; its first lines show how." for name in modules]
    return Bundle(
        files | dict(deployment.launch.companions), caveats + uses, dict(deployment.launch.links)
    )
