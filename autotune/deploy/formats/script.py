"""--format server: the server's config files, and its flags in a script that starts it."""

import shlex
from pathlib import Path

from autotune.deploy.deployment import kernel_settings
from autotune.deploy.formats.common import (
    Bundle,
    deployment_with_caveats,
    header,
    not_carried,
    own_environment,
    parts_of,
)
from autotune.files.profile import Profile
from autotune.host.root import Host
from autotune.launch import Process, Symbol, Template
from autotune.units import format_cpus

SCRIPT = "start.sh"


def server_bundle(profile: Profile, host: Host, out: Path) -> Bundle:
    deployment, caveats = deployment_with_caveats(profile, host)
    caveats += not_carried(
        ((row.name, value) for row, value in kernel_settings(profile)),
        "They are the kernel's: use `autotune apply`, or --format systemd or tuned.",
    )
    process = deployment.process
    symbols = {
        Symbol.FILES: '"$here"',
        Symbol.PORT: f'"${{PORT:-{deployment.server.default_port}}}"',
    }

    def word(template: Template) -> str:
        parts = (
            symbols[p] if isinstance(p, Symbol) else p and shlex.quote(p)
            for p in parts_of(template)
        )
        return "".join(parts) or "''"

    lines = ["set -e"]
    if process.user:
        whoami = "id -u" if process.user.isdecimal() else "id -un"
        refusal = shlex.quote(f"Start this as the user {process.user}.")
        lines.append(
            f'[ "$({whoami})" = {word(process.user)} ] || {{ echo {refusal} >&2; exit 1; }}'
        )
    if deployment.launch.files:
        lines.append('here=$(CDPATH= cd -- "$(dirname -- "$0")" && pwd)')
    if process.directory:
        lines.append(f"cd {word(process.directory)}")
    for name, value in own_environment(process).items():
        inherit = name == "LD_PRELOAD" and name not in process.env
        lines.append(f"export {name}={word(value)}" + '"${LD_PRELOAD:+:$LD_PRELOAD}"' * inherit)
    first = " ".join(["exec", *_binding(process), word(process.argv[0])])
    lines.append(" \\\n    ".join([first, *map(word, process.argv[1:]), '"$@"']))
    script = f"#!/bin/sh\n{header('Starts the server as it was measured', caveats)}"
    start = f"Start it with: {shlex.quote(str(out.absolute() / SCRIPT))}"
    return Bundle(
        {SCRIPT: script + "\n".join(lines) + "\n", **deployment.launch.files}, [*caveats, start]
    )


def _binding(process: Process) -> list[str]:
    """By bare name, since the script is for other hosts too."""
    cpus, policy = format_cpus(process.cpus or ()), process.memory_policy
    if policy is None:
        return ["taskset", "--cpu-list", cpus] if cpus else []
    option = "membind" if policy.mode == "bind" else policy.mode
    bound = [f"--physcpubind={cpus}"] if cpus else []
    return ["numactl", *bound, f"--{option}={format_cpus(policy.nodes)}", "--"]
