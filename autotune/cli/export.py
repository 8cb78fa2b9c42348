"""`export`: a study's result or a profile, in the form that a host's tools take."""

import shlex
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from autotune.cli import completion
from autotune.cli import options as o
from autotune.cli.sources import is_profile
from autotune.errors import BadInput
from autotune.knobs import changes_from

if TYPE_CHECKING:
    from autotune.files.profile import Profile


def export(
    output: Annotated[
        Path, Option("--output", "-o", metavar="PATH", help="A profile's file, or a folder.")
    ],
    source: Annotated[
        str | None,
        Argument(
            metavar="[STUDY|PROFILE]",
            help="What to export. Default: the latest study.",
            autocompletion=completion.studies,
        ),
    ] = None,
    format: Annotated[
        str,
        Option(
            metavar="NAME",
            help="profile, or into a folder: server, systemd, tuned, docker or kubernetes.",
            autocompletion=completion.formats,
        ),
    ] = "profile",
    trial: Annotated[
        int | None, Option(metavar="N", help="That trial's settings, not the verdict's.")
    ] = None,
    force: o.Force = False,
    json: o.Json = False,
    results_dir: o.ResultsDir = o.RESULTS,
    host_root: o.HostRoot = None,
    state_dir: o.StateDir = None,
    image: Annotated[
        str | None,
        Option(metavar="NAME", help="For docker and kubernetes. Default: the one measured."),
    ] = None,
    name: Annotated[
        str | None,
        Option("--name", metavar="NAME", help="Of the service, so that two do not collide."),
    ] = None,
    port: Annotated[
        int | None,
        Option(metavar="N", min=1, max=65535, help="Its first port. The others move with it."),
    ] = None,
    all_cpus: o.AllCpus = False,
    storage: o.Storage = None,
) -> None:
    """Write a study's best settings as a profile, or for systemd, TuneD or containers."""
    from autotune.cli.output import open_console, print_json
    from autotune.deploy.export import export as write
    from autotune.deploy.profiles import load_profile
    from autotune.host.root import open_host
    from autotune.report.terminal import printable, say, say_next
    from autotune.study.results.lookup import open_study

    notes = []
    if source and is_profile(source, results_dir):
        if trial is not None:
            raise BadInput(f"--trial: {source} is a profile, which has no trials.", "Name a study.")
        profile, profile_name = load_profile(source), source
    else:
        study = open_study(results_dir, source, storage)
        profile = study.profile(trial)
        profile_name = str(
            study.profile_path if trial is None and study.profile_path else "PROFILE"
        )
        if trial is None and not (study.verdict and study.verdict.recommends):
            what = "recommends no change, so these are its baseline's settings"
            what = what if study.verdict else "has not finished, so this is its best reading so far"
            notes.append(f"The study {study.name} {what}.")
    host = open_host(host_root, state_dir)
    if format.lower() == "profile":
        profile_name = str(output)
    done = write(
        profile,
        format.lower(),
        output,
        host,
        force,
        image=image,
        name=name,
        port=port,
        all_cpus=all_cpus,
        source=profile_name,
    )
    notes += done.notes
    console = open_console(stderr=json)
    for path in done.files:
        say(console, f"Wrote {path}")
    for note in notes:
        # An indented note is a command, and a line break in it would be pasted too.
        console.print(printable(note), soft_wrap=note.startswith("  ") or not console.is_terminal)
    if format.lower() == "profile":
        say_next(console, _next_command(profile, output))
    if json:
        print_json({"format": format.lower(), "files": list(map(str, done.files)), "notes": notes})


def _next_command(profile: "Profile", path: Path) -> str:
    """Spells the first command that puts an exported profile to use."""
    from autotune.deploy.trust import brings_code
    from autotune.host.knobs.kernel import KERNEL_NAMES
    from autotune.servers.catalog import process_settings

    changes = changes_from(profile.baseline, profile.settings)
    if profile.server and KERNEL_NAMES.isdisjoint(changes):
        trust = ["--trust"] if brings_code(profile) else []
        return shlex.join(["autotune", "run", str(path), *trust])
    words = ["autotune", "apply", str(path), "--dry-run"]
    if not profile.server and process_settings(profile.settings, None):
        words += ["--pid", "PID"]
    return shlex.join(words)
