"""--format systemd: a unit for the kernel's knobs, and the server's unit or a drop-in for it."""

import re
import shlex
from collections.abc import Iterable, Mapping
from pathlib import Path

from autotune.deploy.deployment import (
    Deployment,
    client_caveats,
    kernel_settings,
    server_pool,
    unbound_if_whole,
)
from autotune.deploy.formats.common import (
    FILES_FOLDER,
    Bundle,
    Options,
    deployment_with_caveats,
    export_topology,
    header,
    not_carried,
    server_settings,
)
from autotune.deploy.process_needs import hidden_tunables, tunable_caveats
from autotune.deploy.unit_text import exec_argument, unit_word
from autotune.errors import BadInput
from autotune.files.profile import Profile
from autotune.host.knobs.allocator import ALLOCATOR, with_allocator
from autotune.host.knobs.kernel import word_for
from autotune.host.knobs.placement import PLACEMENT_ACCEPTS, bind
from autotune.host.knobs.process import DEFAULTS, with_process_knobs
from autotune.host.machine.scheduling import SCHED_POLICY
from autotune.host.process.spawn import own_environment
from autotune.host.process.traits import perl_words, settings_in
from autotune.host.root import Host
from autotune.launch import CopyOf, Process, Symbol, fill
from autotune.servers.catalog import process_settings
from autotune.servers.programs import find_program
from autotune.units import format_cpus

KNOBS_UNIT = "autotune-knobs.service"
DROP_IN = "autotune.conf"
UNITS_FOLDER = "/etc/systemd/system"

# Each argument is one knob, as FILE=VALUE for every place where some kernel keeps it. A knob that
# fails does not keep the others from being set, but it does fail the unit.
_SET_KNOBS = """\
status=0;
for knob; do
  found=;
  for place in $knob; do
    value=${place#*=};
    for file in ${place%=*}; do
      test -e $file || continue;
      found=1;
      echo $value >$file;
      case $(cat $file) in
        "$value" | *"[$value]"*) ;;
        *) echo "$file did not take $value" >&2; status=1 ;;
      esac;
    done;
  done;
  test -n "$found" || { echo "this kernel has none of: $knob" >&2; status=1; };
done;
exit $status"""
_INSTALL = "\n[Install]\nWantedBy=multi-user.target\n"


def systemd_bundle(profile: Profile, host: Host, options: Options) -> Bundle:
    out, service = options.out, f"autotune-{options.name or 'server'}"
    if f"{service}.service" == KNOBS_UNIT:
        raise BadInput(f"--name: {KNOBS_UNIT} is the unit of the kernel's knobs.", "Give another.")
    # Wants and not Requires: a knob that a new kernel lacks must not keep the server down.
    after = [f"{key}={KNOBS_UNIT}" for key in ("Wants", "After") if kernel_settings(profile)]
    deployment, caveats = None, profile.caveats() + client_caveats(profile.settings)
    if profile.server:
        deployment, caveats = deployment_with_caveats(profile, host, options)
    if after and options.name:
        caveats.append(f"A host has one kernel, so this {KNOBS_UNIT} replaces any other export's.")
    units: dict[str, str] = {}
    links: dict[str, str] = {}
    if deployment and deployment.ports():
        if passed := deployment.process.passed:
            caveats.append(
                f"Write {' and '.join(f'{name}=VALUE' for name in passed)}, one a line, into "
                f"{_secrets_beside(_folder_of(service))}, and let only root read that."
            )
        units = _server_units(deployment, service, header("The server", caveats), after)
        folder = _folder_of(service)
        files, links = dict(deployment.launch.placed(folder).files), dict(deployment.launch.links)
        steps = _install(out, files, links, folder)
        files |= dict(deployment.launch.companions)
    else:
        process = _drop_ins_process(profile, host, deployment)
        caveats += [*_left_out(profile, deployment), *_process_notes(profile, process)]
        sections = _sections(process, {Symbol.FILES: FILES_FOLDER}, after, [])
        files = {DROP_IN: header("A drop-in for your server's unit", caveats) + sections}
        steps = _install(out, files, {}, f"{UNITS_FOLDER}/YOUR-SERVER.service.d")
    if after:
        units = {KNOBS_UNIT: _knobs_unit(profile, list(units) or [f"{service}.service"])} | units
    steps += [*_install(out, units, {}, UNITS_FOLDER), "sudo systemctl daemon-reload"]
    if units:
        steps.append(f"sudo systemctl enable --now {' '.join(units)}")
    notes = [*caveats, "Install it with:", *(f"  {step}" for step in steps)]
    return Bundle(units | files, notes, links)


def _left_out(profile: Profile, deployment: Deployment | None) -> list[str]:
    why = "The profile has no `server` section, so put them in your server's own flags."
    if deployment:
        what = deployment.mode.instead_of_serving
        why = f"It {what}, so it gets no unit of its own: use --format server."
    told = (*PLACEMENT_ACCEPTS, ALLOCATOR, *process_settings(profile.settings, profile.server))
    others = [(name, value) for name, value in server_settings(profile) if name not in told]
    return not_carried(others, why) or ([why] if deployment else [])


def _process_notes(profile: Profile, process: Process) -> list[str]:
    """Says what a drop-in cannot do for the process knobs, since ExecStart= is the user's own."""
    wrapped = settings_in(process.traits)
    wrapped.pop(SCHED_POLICY, None)
    remedy = "use --format server" if profile.server else "give the profile a `server` section"
    notes = not_carried(wrapped.items(), f"A unit has no key for these: {remedy}.")
    notes += hidden_tunables(process, "your unit's")
    if not profile.server:
        notes += tunable_caveats(process)
    for name, value in process_settings(profile.settings, profile.server).items():
        if value == DEFAULTS[name] != (before := profile.baseline.get(name, value)):
            notes.append(f"The baseline had {name}={before}: take that out of your own unit.")
    return notes


def _install(out: Path, files: Iterable[str], links: Mapping[str, str], folder: str) -> list[str]:
    """Commands that copy the files, and make the links anew."""
    files = [*files, *(name for name, target in links.items() if isinstance(target, CopyOf))]
    links = {name: target for name, target in links.items() if name not in files}
    by_folder: dict[Path, list[Path]] = {}
    for name in files:
        by_folder.setdefault(Path(folder, name).parent, []).append(out / name)
    # An earlier export may have left links there, which a copy would follow into the models.
    nested = {Path(folder, name.split("/")[0]) for name in (*files, *links) if "/" in name}
    bare = {Path(folder, name).parent for name in links} - by_folder.keys()
    steps = [
        *(["rm", "-rf", path] for path in sorted(nested)),
        *(["install", "-Dm644", "-t", path, *sources] for path, sources in by_folder.items()),
        *(["install", "-d", path] for path in sorted(bare)),
        *(["ln", "-sfT", target, Path(folder, name)] for name, target in links.items()),
    ]
    return [shlex.join(["sudo", *map(str, step)]) for step in steps]


def _knobs_unit(profile: Profile, before: list[str]) -> str:
    script = _SET_KNOBS.replace("%", "%%").replace("$", "$$").replace("\n", " \\\n    ")
    knobs = (
        unit_word(" ".join(f"/{path}={word_for(value, path)}" for path in row.paths))
        for row, value in kernel_settings(profile)
    )
    command = " \\\n    ".join([f"/bin/sh -c '{script}' autotune-knobs", *knobs])
    return header("Sets the kernel's knobs and reads them back", profile.caveats()) + (
        "[Unit]\n"
        "Description=Kernel knobs from an autotune profile\n"
        "Wants=sys-kernel-debug.mount\n"
        "After=systemd-sysctl.service sys-kernel-debug.mount tuned.service\n"
        f"Before={' '.join(before)}\n"
        "\n[Service]\n"
        "Type=oneshot\n"
        "RemainAfterExit=yes\n"
        "SyslogIdentifier=autotune-knobs\n"
        f"ExecStart={command}\n{_INSTALL}"
    )


def _folder_of(service: str) -> str:
    return f"/etc/{service}"


def _secrets_beside(folder: str) -> str:
    """Names a file outside the server's own folder, which a container may have mounted."""
    return f"{folder}.env"


def _server_units(
    deployment: Deployment, service: str, heading: str, after: list[str]
) -> dict[str, str]:
    replicas = list(zip(deployment.starts(), deployment.ports(), strict=True))
    units, container = {}, deployment.launch.container
    if container and container.engine == "docker":
        after = [*after, "Wants=docker.service", "After=docker.service"]
    for replica, (process, port) in enumerate(replicas):
        name = service if len(replicas) == 1 else f"{service}-{replica}"
        symbols = {Symbol.FILES: _folder_of(service), Symbol.PORT: str(port), Symbol.NAME: name}
        unit = _server_unit(process, symbols, after, contained=bool(container))
        units[f"{name}.service"] = heading + unit
    return units


def _server_unit(
    process: Process, symbols: dict[Symbol, str], after: list[str], *, contained: bool
) -> str:
    name = symbols[Symbol.NAME]
    program, *arguments = (fill(word, symbols) for word in process.argv)
    path = fill(process.env.get("PATH", ""), symbols)
    # A service has no virtual environment on its PATH, so name the program in full if we can.
    found = find_program(program, process.directory or "/", path)
    # systemd takes a program only by a plain, absolute path that exists; env takes any.
    plain = found and re.fullmatch(r"[\w/.+-]+", found, re.ASCII)
    first = found if plain else f"/usr/bin/env {exec_argument(found or program)}"
    words = [str(first), *map(exec_argument, arguments)]
    if perl := perl_words(process.traits):  # by its path, since the server may have its own PATH
        words = [f"/usr/bin/{perl[0]}", *map(exec_argument, perl[1:]), *words]
    service = ["ExecStart=" + " \\\n    ".join(words)]
    if process.passed:
        service.append(f"EnvironmentFile={_secrets_beside(symbols[Symbol.FILES])}")
    if process.directory:
        service.append(_unquoted("WorkingDirectory", process.directory))
    if process.user:
        service.append(_unquoted("User", process.user))
    if contained:  # the server is in no process of the unit, so only its engine can end it
        service += [
            f"ExecStartPre=-{first} rm --force {name}",
            f"ExecStop=-{first} stop {name}",
            f"ExecStopPost=-{first} rm --force {name}",
            "SuccessExitStatus=137 143",
        ]
    service += [f"SyslogIdentifier={name}", f"Restart={'always' if contained else 'on-failure'}"]
    unit = ["Description=Inference server from an autotune profile", "After=network.target", *after]
    return _sections(process, symbols, unit, service) + _INSTALL


def _drop_ins_process(profile: Profile, host: Host, deployment: Deployment | None) -> Process:
    """Describes as much of the user's own process as a drop-in can set."""
    if deployment and deployment.mode.is_imported:
        return deployment.process
    topology = export_topology(profile, host)
    process = bind(Process(()), profile.settings, topology, server_pool(profile, topology))
    process = with_allocator(unbound_if_whole(process, profile, topology), profile.settings)
    settings = process_settings(profile.baseline | profile.settings, profile.server)
    return with_process_knobs(process, settings)


def _sections(
    process: Process, symbols: dict[Symbol, str], unit: list[str], service: list[str]
) -> str:
    """Writes a unit's two sections, with the process's binding, policy and environment added."""
    unit, service = list(unit), list(service)
    for name, value in own_environment(process).items():
        service.append(f"Environment={unit_word(f'{name}={fill(value, symbols)}')}")
    if process.cpus:
        # systemd would drop absent CPUs from the list in silence.
        unit.append(f"AssertPathExists=/sys/devices/system/cpu/cpu{max(process.cpus)}")
        service.append(f"CPUAffinity={format_cpus(process.cpus)}")
    if process.traits.policy:
        service.append(f"CPUSchedulingPolicy={process.traits.policy}")
    if policy := process.memory_policy:
        service += [f"NUMAPolicy={policy.mode}", f"NUMAMask={format_cpus(policy.nodes)}"]
    return "\n".join(["[Unit]", *unit, "", "[Service]", *service, ""])


def _unquoted(key: str, text: str) -> str:
    if not text.isprintable() or text != text.strip() or text.endswith("\\"):
        raise BadInput(
            f"A unit's {key}= cannot hold {text!r}.", "Rename it, or use --format server."
        )
    return f"{key}={text.replace('%', '%%')}"
