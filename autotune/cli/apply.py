"""`apply`, `status` and `revert`."""

from dataclasses import asdict
from typing import TYPE_CHECKING, Annotated

from typer import Option

from autotune.cli.options import HostRoot, Json, ProfileName, StateDir
from autotune.errors import DoesNotFit
from autotune.knobs import Settings, spell

if TYPE_CHECKING:
    from rich.console import Console

    from autotune.deploy.apply import ApplyResult, ApplyStatus
    from autotune.deploy.changes import AppliedKnob


def apply(
    profile: ProfileName,
    pid: Annotated[
        int | None,
        Option(metavar="PID", help="Also set its live process knobs on this running server."),
    ] = None,
    dry_run: Annotated[bool, Option("--dry-run", help="Only show what would change.")] = False,
    persist: Annotated[bool, Option("--persist", help="Apply it at every boot too.")] = False,
    force: Annotated[
        bool, Option("--force", help="Skip knobs that this host lacks, and accept its shape.")
    ] = False,
    json: Json = False,
    host_root: HostRoot = None,
    state_dir: StateDir = None,
) -> None:
    """Set a profile's kernel knobs, and a running server's, all or none."""
    from autotune.cli.output import open_console, print_json, say_problems
    from autotune.deploy.apply import apply_profile
    from autotune.deploy.persist import UNIT
    from autotune.deploy.profiles import load_profile
    from autotune.host.root import open_host
    from autotune.report.terminal import say

    host, loaded = open_host(host_root, state_dir), load_profile(profile)
    outcome = apply_profile(loaded, profile, host, force, persist, dry_run, pid)
    console = open_console(stderr=json)
    for caveat in loaded.caveats() if loaded.evidence else ():
        say(console, f"Note: {caveat}")
    say_problems(console, outcome.problems)
    if json:
        extra = {"dry_run": dry_run, "persist": persist, "server_settings": outcome.server_settings}
        print_json({"profile": profile, "pid": pid} | outcome.plain() | extra)
        return
    _show_knobs(console, outcome)
    holders = "the host and the server already have" if pid else "the host already has"
    if not outcome.knobs:
        nor = " and no live process knob" if pid else ""
        say(console, f"The profile sets no kernel knob{nor}.")
    elif not outcome.changed:
        say(console, f"Nothing to change: {holders} these values.")
    elif not dry_run:
        say(console, "Applied. `autotune revert` goes back.", "green")
    if persist:
        say(console, f"{UNIT} {'would apply' if dry_run else 'applies'} it at every boot.")
        if pid:
            say(console, f"The process knobs last only as long as process {pid}.")
    _show_restart(console, outcome)
    _show_not_set(console, outcome.server_settings, pid)
    if dry_run:
        say(console, "Dry run: nothing was written.")


def status(json: Json = False, host_root: HostRoot = None, state_dir: StateDir = None) -> None:
    """Show which profile is applied, and whether the host has drifted from it."""
    from autotune.cli.output import open_console, print_json, say_problems
    from autotune.deploy.apply import read_status
    from autotune.host.root import open_host
    from autotune.report.terminal import say

    found = read_status(open_host(host_root, state_dir))
    console = open_console(stderr=json)
    say_problems(console, found.problems)
    is_applied = found.profile is not None or bool(found.processes)
    if json:
        print_json({"applied": is_applied, "drifted": found.drifted} | asdict(found))
    elif not is_applied:
        say(console, "No profile is applied.")
    else:
        _show_status(console, found)
    if found.in_use_by:
        say(console, f"In use by {found.in_use_by}, which changes knobs for each run.")
    if found.drifted:
        of_host = any(knob.now != knob.wanted for knob in found.knobs)
        raise DoesNotFit(
            f"{'The host' if of_host else 'A server'} has drifted from its profile: "
            f"{', '.join(found.drifted)}.",
            "Apply the profile again, or run `autotune revert`.",
        )


def revert(json: Json = False, host_root: HostRoot = None, state_dir: StateDir = None) -> None:
    """Go back to the values from before the first apply, at boot too."""
    from autotune.cli.output import open_console, print_json, say_problems
    from autotune.deploy.apply import revert_profile
    from autotune.deploy.persist import UNIT
    from autotune.host.root import open_host
    from autotune.report.terminal import say

    outcome = revert_profile(open_host(host_root, state_dir))
    console = open_console(stderr=json)
    say_problems(console, outcome.problems)
    if json:
        print_json(outcome.plain())
        return
    _show_knobs(console, outcome)
    if outcome.boot_changed:
        say(console, f"Removed the boot profile and {UNIT}.")
    if outcome.knobs:
        say(console, "Reverted.", "green")
    elif not outcome.boot_changed:
        say(console, "No profile is applied, so there is nothing to revert.")
    _show_restart(console, outcome)


def _show_knobs(console: "Console", outcome: "ApplyResult") -> None:
    from autotune.report.terminal import table
    from autotune.report.wording import shown

    rows = []
    for knob in outcome.knobs:
        note = f"skipped: {knob.skipped}" if knob.skipped else "" if knob.differs else "unchanged"
        if knob.pid and knob.after is None:
            note = "it has ended"
        name = f"{knob.name} of process {knob.pid}" if knob.pid else knob.name
        rows.append([name, shown(knob.before), shown(knob.after), note])
    if rows:
        console.print(table(["Knob", ">Before", ">After", ""], rows))


def _show_not_set(console: "Console", settings: Settings, pid: int | None) -> None:
    """Says how the settings that `apply` has left are set."""
    from autotune.host.machine.scheduling import SCHED_POLICY, SCHED_SLICE
    from autotune.report.terminal import say

    if not settings:
        return
    listed = ", ".join(f"{name}={spell(value)}" for name, value in settings.items())
    if pid:
        say(console, f"These take effect only when a server starts, and are not set: {listed}.")
    else:
        say(console, f"These are the server's to carry, and are not set here: {listed}.")
    say(console, "`autotune run` starts it with them, and `autotune export` writes them out.")
    if live := [name for name in settings if name in (SCHED_POLICY, SCHED_SLICE)]:
        say(console, f"Add --pid PID to set {' and '.join(live)} on a server that is running.")


def _show_status(console: "Console", found: "ApplyStatus") -> None:
    from autotune.report.terminal import facts

    if found.profile is not None:
        since = f", since {found.since}" if found.since else ""
        at_boot = (
            "applied again" if found.persisted else "not applied again, without `apply --persist`"
        )
        facts(console, [("Profile", found.profile + since), ("At boot", at_boot)])
        _show_drift(console, found.knobs)
    for number, process in enumerate(found.processes):
        if number or found.profile is not None:
            console.print()
        which = f"{process.pid} ({process.name}){'' if process.running else ', which has ended'}"
        label = f"{process.profile}, since {process.since}"
        facts(console, [("Profile", label), ("Process", which)])
        _show_drift(console, process.knobs)


def _show_drift(console: "Console", knobs: "list[AppliedKnob]") -> None:
    from autotune.report.terminal import table
    from autotune.report.wording import shown

    rows = []
    for knob in knobs:
        values = map(shown, (knob.original, knob.wanted, knob.now))
        rows.append([knob.name, *values, "ok" if knob.now == knob.wanted else "drifted"])
    console.print(table(["Knob", ">Original", ">Profile", ">Now", ""], rows))


def _show_restart(console: "Console", outcome: "ApplyResult") -> None:
    from autotune.report.terminal import say

    if names := outcome.restart_needed:
        say(console, f"Restart the server for {', '.join(names)} to take full effect.")
