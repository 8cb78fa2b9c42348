"""Writes a running server's process knobs into the baseline of `init`'s study."""

import os
from dataclasses import replace

from autotune.host.knobs.allocator import ALLOCATOR
from autotune.host.knobs.process import (
    ASK_FOR_HUGE_PAGES,
    DEFAULTS,
    HUGE_PAGES,
    has_other_allocator,
    huge_page_mode,
)
from autotune.host.machine.container_settings import are_flags
from autotune.host.machine.host_slices import hosts_slices
from autotune.host.machine.huge_pages import (
    has_asked_for_none,
    has_huge_pages_off,
    lacks_huge_tunable,
)
from autotune.host.machine.scheduling import SCHED_POLICY, SCHED_SLICE
from autotune.host.process.traits import without_trait_words
from autotune.host.process.trial_threads import schedules_of
from autotune.host.root import Host
from autotune.knobs import Value
from autotune.launch import TUNABLES
from autotune.servers.live.draft import Draft
from autotune.servers.live.subject import Subject

_PROGRAM_FOLDERS = ("/usr/bin", "/bin", "/usr/local/bin")


def unwrapped(subject: Subject) -> Subject:
    """Returns the subject without the words by which an export gives a container its knobs.

    Left in the entry point, they would overrule every trial's own values.
    """
    facts = subject.container
    if not (facts and facts.spec.entrypoint):
        return subject
    whole = (*facts.spec.entrypoint, *facts.command)
    rest = without_trait_words(whole)
    if rest == whole:
        return subject
    length = max(1, len(rest) - len(facts.command))  # `docker run` keeps only one word in it
    entrypoint, command = rest[:length], rest[length:]
    changes = {"entrypoint": entrypoint, "entrypoint_takes_flags": are_flags(command)}
    spec = facts.spec.model_copy(update=changes)
    return replace(subject, container=replace(facts, spec=spec, command=command))


def describe_process_knobs(subject: Subject, draft: Draft, host: Host) -> None:
    """Writes each knob that is not at its default, or notes why trials go without it."""
    for name, value in _schedule(subject, draft, host).items():
        _write(subject, draft, name, value)
    if huge_page_mode(host) and has_huge_pages_off(subject.pid):
        _write(subject, draft, HUGE_PAGES, "never")
    elif not subject.container:  # where the image's own variable would come back in its place
        _take_tunable(subject, draft)


def _schedule(subject: Subject, draft: Draft, host: Host) -> dict[str, Value]:
    """Finds the values that all ordinary threads share, and so must have inherited."""
    schedules, hosts = set(schedules_of(subject.family).values()), hosts_slices(host.root)
    ordinary = [one.without(hosts).settings() for one in schedules if one.is_ordinary]
    if schedules and not ordinary:
        draft.note("It runs under a real-time or idle policy, and a study's runs do not.")
    shared = {}
    for name in (SCHED_POLICY, SCHED_SLICE):
        values = {settings[name] for settings in ordinary}
        if len(values) > 1:
            listed = ", ".join(map(str, sorted(values)))
            draft.note(f"Its threads differ in {name} ({listed}), so the baseline has the default.")
        elif values:
            shared[name] = values.pop()
    return shared


def _write(subject: Subject, draft: Draft, name: str, value: Value) -> None:
    if value == DEFAULTS[name]:
        return
    program = "chrt" if name == SCHED_POLICY else "perl"
    paths = (subject.through_proc(f"{folder}/{program}") for folder in _PROGRAM_FOLDERS)
    if subject.container and not any(map(os.path.lexists, paths)):
        draft.note(f"Its {name} is {value}, which a study lacks: its image has no {program}.")
    else:
        draft.baseline[name] = value


def _take_tunable(subject: Subject, draft: Draft) -> None:
    """Turns the tunable that the knob sets into the knob, if the server's malloc heeds it."""
    tunables = draft.env.get(TUNABLES, "").split(":")
    is_glibcs = ALLOCATOR not in draft.baseline and not has_other_allocator(draft.env)
    if ASK_FOR_HUGE_PAGES not in tunables or not is_glibcs:
        return
    if not (lacks_huge_tunable(subject.pid) or has_asked_for_none(subject.pid)):
        draft.baseline[HUGE_PAGES] = "madvise"
        draft.env[TUNABLES] = ":".join(each for each in tunables if each != ASK_FOR_HUGE_PAGES)
        if not draft.env[TUNABLES]:
            del draft.env[TUNABLES]
