"""Finds what each kernel knob is on this host: its files, its value, and what keeps it from us."""

import errno
import os
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

from autotune.errors import Problem
from autotune.host.knobs.cpu_power import GOVERNOR, OVERRIDDEN, PERFORMANCE, PREFERENCE
from autotune.host.knobs.kernel import (
    DEBUGFS,
    KERNEL_KNOBS,
    SYSCTL,
    KernelKnob,
    kernel_version,
    value_of,
)
from autotune.host.machine.knob_files import active_word, read_content
from autotune.host.root import Host, can_create, read_or_empty
from autotune.host.undo.lock import LOCK_FILE
from autotune.knobs import Choice, Knob, Value

_ABSENT, _NO_DRIVER = "absent from this kernel", "no driver acts on it"

NOT_ROOT = Problem("not root", "Run autotune with sudo.")
READ_ONLY = Problem(
    "read-only, as in a container",
    "Run on the host, or mount its / writable and name it with --host-root.",
)


@dataclass(frozen=True)
class KnobState:
    """A kernel knob as this host has it: its files, its value, and whether it can be tuned."""

    row: KernelKnob
    files: tuple[Path, ...] = ()
    value: Value | None = None
    problem: Problem | None = None  # why it cannot be tuned
    worth_trying: tuple[Value, ...] | None = None  # what the row's `search_on` found

    @property
    def name(self) -> str:
        return self.row.name

    @property
    def is_lacking(self) -> bool:
        """Says whether the host has no such thing, rather than keeping it from us."""
        return self.problem is not None and self.problem.cause in (_ABSENT, _NO_DRIVER)

    def knob(self) -> Knob:
        """Returns the knob to search, with the host's present value as its default."""
        row, search = self.row, self.row.search
        default = "" if self.value is None else self.value
        is_needless = self.worth_trying is not None and set(self.worth_trying) <= {default}
        if row.optional and isinstance(search, Choice) and self.value is not None:
            values = self.worth_trying if self.worth_trying and not is_needless else search.values
            search = Choice(tuple(dict.fromkeys((*values, default))))
        return Knob(
            row.name,
            "host",
            row.accepts,
            search,
            default,
            named_only=row.named_only or is_needless,
            help=row.help,
            live=not row.needs_restart,
            optional=row.optional,
        )


def readable_files(host: Host, pattern: str) -> dict[Path, str]:
    """Returns the content of each readable file that matches `pattern`.

    The files of an offline CPU cannot be read.
    """
    contents = {}
    for path in sorted(host.root.glob(pattern)):
        with suppress(OSError):
            contents[path] = read_content(path)
    return contents


def settings_at(host: Host, patterns: tuple[str, ...]) -> dict[Path, str]:
    """Returns the content of each file that matches one of the patterns, and can be written."""
    contents = {}
    for pattern in patterns:
        for path, content in readable_files(host, pattern).items():
            with suppress(OSError):
                if path.stat().st_mode & 0o222:  # the others only report
                    contents[path] = content
    return contents


def survey(host: Host, *, sets_governor: bool = True) -> list[KnobState]:
    """Returns the state of every knob in the table on this host, without changing any.

    The energy preference may be out of reach for a caller that leaves the governor as it is.
    """
    states = {row.name: _inspect(host, row) for row in KERNEL_KNOBS}
    governor, preference = states[GOVERNOR], states[PREFERENCE]
    governor_stays = governor.problem or not sets_governor
    is_in_reach = not governor_stays or PERFORMANCE not in map(read_or_empty, governor.files)
    if not (is_in_reach or preference.problem):
        states[PREFERENCE] = replace(preference, problem=OVERRIDDEN)
    return list(states.values())


def _inspect(host: Host, row: KernelKnob) -> KnobState:
    # Vendors backport, so the file decides and not the kernel's version.
    for pattern in row.paths:
        if pattern.startswith(DEBUGFS):
            problem = _debugfs_problem(host)
            if problem:
                return KnobState(row, problem=problem)
        try:
            if "*" in pattern:
                contents = readable_files(host, pattern)
            else:
                contents = {host.root / pattern: read_content(host.root / pattern)}
        except FileNotFoundError:
            continue
        except OSError as error:
            return KnobState(row, problem=_access_problem(error))
        if contents:
            return _state_from_contents(host, row, contents)
    return KnobState(row, problem=Problem(_ABSENT, row.if_absent))


def _state_from_contents(host: Host, row: KernelKnob, contents: dict[Path, str]) -> KnobState:
    files = tuple(contents)
    word, *others = sorted({active_word(content) for content in contents.values()})
    if others:
        cause = f"differs between CPUs ({', '.join([word, *others])})"
        return KnobState(row, files, problem=Problem(cause, "Give them all one value first."))
    try:
        value = row.accepts.parse(value_of(word, files[0]))
    except ValueError:
        problem = Problem(f"holds the unexpected value {word!r}", f"Set it within {row.accepts}.")
        return KnobState(row, files, problem=problem)
    release = kernel_version(host.read(f"{SYSCTL}/osrelease"))
    if row.gone_since and release >= row.gone_since:
        return KnobState(row, files, value, Problem("does nothing on this kernel", row.if_absent))
    if row.driver_file and host.read(row.driver_file) in ("", "none"):
        return KnobState(row, files, value, Problem(_NO_DRIVER, row.if_absent))
    worth_trying = tuple(row.search_on(host, files[0], value)) if row.search_on else None
    return KnobState(row, files, value, _write_problem(host, files), worth_trying)


def _debugfs_problem(host: Host) -> Problem | None:
    if active_word(host.read("sys/kernel/security/lockdown")) in ("integrity", "confidentiality"):
        return Problem(
            "locked down: kernel lockdown closes debugfs",
            "Boot without lockdown, which Secure Boot turns on.",
        )
    try:
        if os.listdir(host.root / DEBUGFS):  # a mounted debugfs is never empty
            return None
    except FileNotFoundError:
        pass
    except OSError as error:
        return _access_problem(error)
    return Problem("debugfs is not mounted", "Run: mount -t debugfs none /sys/kernel/debug")


def _write_problem(host: Host, files: tuple[Path, ...]) -> Problem | None:
    try:
        for path in files:
            # Only opening tells: os.access says yes where a security module says no.
            os.close(os.open(path, os.O_WRONLY))
            if not path.stat().st_mode & 0o222:
                raise OSError(errno.EROFS, "read-only")
    except OSError as error:
        return _access_problem(error)
    if not can_create(host.root / LOCK_FILE):
        return Problem(
            f"the host's lock, {host.root / LOCK_FILE}, is read-only", "Make its folder writable."
        )
    return None


def _access_problem(error: OSError) -> Problem:
    if error.errno == errno.EROFS:
        return READ_ONLY
    if isinstance(error, PermissionError) and os.geteuid() != 0:
        return NOT_ROOT
    return Problem(
        f"refused by the kernel ({error.strerror})",
        "Check for lockdown, SELinux or AppArmor, and for a container's limits.",
    )
