"""Setting a profile's knobs until they are reverted, and telling whether they still hold."""

import time
from collections.abc import Mapping
from contextlib import nullcontext
from dataclasses import asdict, dataclass, field, replace
from typing import Any

from autotune.deploy import persist
from autotune.deploy.apply_to_process import (
    AppliedProcess,
    applied_processes,
    applied_to,
    process_changes,
    revert_processes,
)
from autotune.deploy.changes import AppliedKnob, Change
from autotune.deploy.profiles import BOOT_PROFILE, load_profile
from autotune.errors import DoesNotFit, Infeasible, Problem, RunFailed
from autotune.files.profile import Profile
from autotune.host.knobs.cpu_power import GOVERNOR, in_effect
from autotune.host.knobs.kernel import KERNEL_NAMES
from autotune.host.knobs.kernel_state import NOT_ROOT, READ_ONLY, KnobState, survey
from autotune.host.machine.attached import Attached, attach_to
from autotune.host.machine.describe import describe_host, shape_differences
from autotune.host.machine.tuned import tuned_problems
from autotune.host.owner import Owner, owning
from autotune.host.root import Host, as_root_sees, can_create
from autotune.host.undo.applied import Applied, read_applied, write_applied
from autotune.host.undo.journal import RestoreKnob, undo
from autotune.host.undo.lock import LOCK_FILE, current_holder
from autotune.host.undo.recovery import has_journals, recover
from autotune.knobs import Settings, Value

_USE_SUDO = "Run autotune with sudo, on a host whose /run is writable."


@dataclass(frozen=True)
class ApplyResult:
    """What `apply` or `revert` did, or would do."""

    knobs: list[Change]
    problems: list[Problem]
    boot_changed: bool = False
    server_settings: Settings = field(default_factory=dict)

    @property
    def changed(self) -> bool:
        return self.boot_changed or any(knob.differs for knob in self.knobs)

    @property
    def restart_needed(self) -> list[str]:
        return [knob.name for knob in self.knobs if knob.differs and knob.needs_restart]

    def plain(self) -> dict[str, Any]:
        return {
            "changed": self.changed,
            "changes": {knob.name: knob.after for knob in self.knobs if knob.differs},
            "knobs": [asdict(knob) for knob in self.knobs],
            "restart_needed": self.restart_needed,
            "problems": [asdict(problem) for problem in self.problems],
        }


@dataclass(frozen=True)
class ApplyStatus:
    profile: str | None
    since: str | None
    persisted: bool
    knobs: list[AppliedKnob]
    in_use_by: str | None
    problems: list[Problem]
    processes: list[AppliedProcess]

    @property
    def drifted(self) -> list[str]:
        knobs = [*self.knobs, *(knob for process in self.processes for knob in process.knobs)]
        return list(dict.fromkeys(knob.name for knob in knobs if knob.now != knob.wanted))


def apply_profile(
    profile: Profile,
    label: str,
    host: Host,
    force: bool,
    at_boot: bool,
    dry_run: bool,
    pid: int | None = None,
) -> ApplyResult:
    """Sets a checked profile's kernel knobs, and its live process knobs on the server `pid`.

    `label` is what `status` will call it.
    """
    server = None if pid is None else attach_to(pid)
    files = persist.boot_files(host, profile, force) if at_boot else {}
    outcome = _plan(profile, host, server, files, force, dry_run)
    if dry_run or not (outcome.knobs or at_boot):
        return replace(outcome, problems=tuned_problems(host) + outcome.problems)
    sets_host = at_boot or server is None or _needs_host(outcome, host)
    with owning(host, f"apply {label}", writes_knobs=sets_host, measures=False) as owner:
        if server:
            owner.claim(server)
        # Again under the lock: until now a study, living or dead, may have held other values.
        outcome = _plan(profile, host, server, files, force, dry_run)
        if sets_host:
            _require_lock(owner, host)
        of_host = [knob for knob in outcome.knobs if knob.pid is None and sets_host]
        of_server = [knob for knob in outcome.knobs if knob.pid is not None]
        settings = {knob.name: profile.settings[knob.name] for knob in of_host if not knob.skipped}
        earlier = read_applied(host)
        try:
            # The threads go first, while each still shows the slice that the host has had.
            with (
                applied_to(server, of_server, label, owner, host) if server else nullcontext(),
                owner.kept(settings) as steps,
                persist.installed(host, files),
            ):
                if settings:
                    write_applied(host, _record(label, earlier, settings, of_host, steps))
        except Infeasible as refusal:
            raise RunFailed(
                f"Nothing was applied, since {refusal}.", "`autotune doctor` shows each knob."
            ) from None
    return replace(outcome, problems=owner.problems + outcome.problems)


def _needs_host(outcome: ApplyResult, host: Host) -> bool:
    """Returns whether to take the host's lock. A user needs none for knobs that already hold."""
    knobs = [knob for knob in outcome.knobs if knob.pid is None]
    may_lock = can_create(host.root / LOCK_FILE)
    return any(knob.differs or may_lock for knob in knobs)


def _plan(
    profile: Profile,
    host: Host,
    server: Attached | None,
    files: Mapping[str, str],
    force: bool,
    dry_run: bool,
) -> ApplyResult:
    misfits, problems, knobs = [], [], []
    own_shape = describe_host(host).shape
    if profile.host and (shape := "; ".join(shape_differences(profile.host.shape, own_shape))):
        misfits.append(f"it was measured on another shape of host ({shape})")
        problems.append(Problem(f"The profile was measured on another shape of host ({shape})."))
    remedies = []
    for state in _states(host, profile.settings):
        wanted, problem = profile.settings[state.name], state.problem
        change = Change(state.name, state.value, wanted, state.row.needs_restart)
        if problem in (NOT_ROOT, READ_ONLY) and problem and change.differs:
            if not dry_run:
                raise RunFailed(f"Cannot set {state.name}: {problem.cause}.", problem.remedy)
            problems.append(Problem(f"This could not be applied: {problem.cause}.", problem.remedy))
        elif problem and change.differs:
            misfits.append(f"{state.name} cannot be set ({problem.cause})")
            remedies.append(problem.remedy)
            change = replace(change, after=state.value, skipped=problem.cause)
        knobs.append(change)
    for change in process_changes(server, profile.settings, host) if server else ():
        if change.skipped:
            misfits.append(f"{change.name} cannot be set ({change.skipped})")
        knobs.append(change)
    if misfits and not force:
        raise DoesNotFit(
            f"The profile does not fit this host: {', and '.join(misfits)}.",
            " ".join([*dict.fromkeys(remedies), "Nothing was changed. --force applies what fits."]),
        )
    problems += persist.problems(host, profile, installing=bool(files))
    ours = {knob.name for knob in knobs}
    return ApplyResult(
        knobs,
        list(dict.fromkeys(problems)),
        persist.differs(host, files),
        {name: value for name, value in profile.settings.items() if name not in ours},
    )


def _states(host: Host, settings: Mapping[str, Value]) -> list[KnobState]:
    states = survey(host, sets_governor=GOVERNOR in settings)
    return [state for state in states if state.name in settings]


def _record(
    name: str,
    earlier: Applied | None,
    settings: Settings,
    knobs: list[Change],
    steps: list[RestoreKnob],
) -> Applied:
    earlier = earlier or Applied(name, "", {}, {}, [])
    originals = {knob.name: knob.before for knob in knobs if knob.before is not None}
    saved = {step.path for step in earlier.steps}
    return Applied(
        name,
        time.strftime("%Y-%m-%d %H:%M"),
        in_effect(earlier.settings | settings),
        originals | earlier.originals,
        # New steps go first, so that a file that an earlier knob drags along is restored after it.
        [step for step in steps if step.path not in saved] + earlier.steps,
    )


def _require_lock(owner: Owner, host: Host) -> None:
    if not owner.has_lock:
        raise RunFailed(_no_lock(host), _USE_SUDO)


def _no_lock(host: Host) -> str:
    return f"Cannot write the host's lock, {host.root / LOCK_FILE}."


def revert_profile(host: Host) -> ApplyResult:
    """Takes back all that was applied. Without the lock, that is only a user's own servers."""
    with owning(host, "revert", writes_knobs=True, measures=False) as owner:
        applied = read_applied(host) or Applied("", "", {}, {}, [])
        before = _states(host, applied.settings)
        with owner.uninterrupted():
            of_servers, failures = revert_processes(host)
            boot_changed = False
            if owner.has_lock:
                failures += undo(applied.steps, host.root)
                boot_changed = persist.remove(host)
            if failures:
                raise RunFailed(
                    f"The profile is not fully reverted: {'; '.join(failures)}.",
                    "The rest is back. Remove the cause, and run `autotune revert` again.",
                )
            if owner.has_lock:
                write_applied(host, None)
        knobs = [
            Change(old.name, old.value, new.value, old.row.needs_restart)
            for old, new in zip(before, _states(host, applied.settings), strict=True)
        ]
    if not owner.has_lock and _root_has_applied(host):
        own = "Your own servers have their settings back. " if of_servers else ""
        raise RunFailed(own + _no_lock(host), _USE_SUDO)
    if not of_servers and has_journals(as_root_sees(host)):  # which may be a dead owner's
        _require_lock(owner, host)
    return ApplyResult(knobs + of_servers, owner.problems, boot_changed)


def _root_has_applied(host: Host) -> bool:
    is_applied = bool(read_applied(host) or applied_processes(as_root_sees(host)))
    return is_applied or persist.is_installed(host)


def read_status(host: Host) -> ApplyStatus:
    problems = recover(host) + tuned_problems(host)
    applied, persisted = read_applied(host), persist.is_installed(host)
    if applied is None and persisted:
        path = str(host.root / BOOT_PROFILE)
        settings = load_profile(path).settings
        wanted = {name: value for name, value in settings.items() if name in KERNEL_NAMES}
        applied = Applied(path, "", wanted, {}, [])
        problems.append(
            Problem(
                f"{host.state_dir} has no record that the boot profile was applied in this boot.",
                f"Run status as root, and see `journalctl -b -u {persist.UNIT}`.",
            )
        )
    holder, processes = current_holder(host), applied_processes(host)
    if (roots := as_root_sees(host)) != host:
        processes += applied_processes(roots)
    if applied is None:
        return ApplyStatus(None, None, persisted, [], holder, problems, processes)
    knobs = [
        AppliedKnob(s.name, applied.originals.get(s.name), applied.settings[s.name], s.value)
        for s in _states(host, applied.settings)
        if s.value is not None or s.problem != NOT_ROOT  # hidden from us is not drifted
    ]
    since = applied.since or None
    return ApplyStatus(applied.profile, since, persisted, knobs, holder, problems, processes)
