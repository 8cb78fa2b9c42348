"""The knobs of the server's own processes, which need no root and touch no neighbour."""

import os
import re
from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import replace

from autotune.errors import Problem
from autotune.files.server_section import ServerSpec
from autotune.files.study_file import StudySpec
from autotune.host.knobs.allocator import ALLOCATOR
from autotune.host.machine.huge_pages import HUGE_TUNABLE, has_huge_pages_off, lacks_huge_tunable
from autotune.host.machine.knob_files import active_word
from autotune.host.machine.processes import status_field
from autotune.host.machine.scheduling import (
    OWN_SLICES_NS,
    POLICIES,
    SCHED_POLICY,
    SCHED_SLICE,
    hosts_slice_ns,
    schedule_of,
    takes_slices,
)
from autotune.host.root import Host
from autotune.knobs import Choice, IntRange, Knob, Settings, Value
from autotune.launch import TUNABLES, Process, Traits

HUGE_PAGES = "process_huge_pages"
ASK_FOR_HUGE_PAGES = f"{HUGE_TUNABLE}=1"
NO_SLICES = Problem("this kernel ignores it", "It needs Linux 6.12.")
_THP_MODE = "sys/kernel/mm/transparent_hugepage/enabled"
_OTHER_ALLOCATOR = re.compile(r"lib\w*(malloc|hoard)")
_CAP_SYS_NICE = 23

PROCESS_KNOBS = (
    Knob(
        SCHED_POLICY,
        "process",
        accepts=Choice(tuple(POLICIES)),
        search=Choice(tuple(POLICIES)),
        default="other",
        help="The scheduling policy of the server's threads; under batch, none preempts on waking",
        live=True,
        optional=True,
    ),
    Knob(
        SCHED_SLICE,
        "process",
        accepts=IntRange(OWN_SLICES_NS[0], OWN_SLICES_NS[-1], or_zero=True),
        search=Choice((0, 300_000, 20_000_000)),
        default=0,
        help="How long each of the server's threads runs before another may; 0 means the host's",
        live=True,
        optional=True,
    ),
    Knob(
        HUGE_PAGES,
        "process",
        accepts=Choice(("default", "madvise", "never")),
        search=Choice(("default", "madvise", "never")),
        default="default",
        help="Whether the server's malloc asks for huge pages (madvise), or it gets none (never)",
        optional=True,
    ),
)
DEFAULTS: Settings = {knob.name: knob.default for knob in PROCESS_KNOBS}


def process_knobs(
    host: Host,
    spec: ServerSpec | None,
    study: StudySpec | None = None,
    *,
    official_image: bool = False,
) -> tuple[list[Knob], dict[str, Problem]]:
    """Returns the knobs as they are searched here, and the reason for each that is not.

    One that the `study` names is held back only where it cannot be set at all. An image needs chrt
    and perl to set them, and only an `official_image` is known to have those.
    """
    in_image = bool(spec and spec.image)
    may_lack_tools = in_image and not official_image
    huge_pages = _huge_pages_to_try(host, spec, study)
    if may_lack_tools and huge_pages == "never":
        huge_pages = _needs("perl")
    problems = {HUGE_PAGES: huge_pages} if isinstance(huge_pages, Problem) else {}
    if may_lack_tools:
        problems |= {SCHED_POLICY: _needs("chrt"), SCHED_SLICE: _needs("perl")}
    if spec and "chrt" in map(
        os.path.basename, (*spec.command, *(spec.container.entrypoint or ()))
    ):
        theirs = Problem("the server's command sets a policy with chrt", "Take chrt out of it.")
        problems |= {SCHED_POLICY: theirs, SCHED_SLICE: theirs}
    problems = {name: why for name, why in problems.items() if not (study and name in study.space)}
    problems |= _schedule_problems(in_image=in_image)
    # Where tools may be lacking, each run is a start, and so shows that the image can set them.
    can_switch = not may_lack_tools and _may_reschedule(spec)
    inherited = DEFAULTS if in_image else own_settings()
    knobs = []
    for row in PROCESS_KNOBS:
        assert isinstance(row.search, Choice)
        values = row.search.values
        if row.name == HUGE_PAGES and isinstance(huge_pages, str):
            values = (row.default, huge_pages)
        elif row.name == HUGE_PAGES:
            values = (row.default,)
        default = inherited[row.name]
        search = Choice(tuple(dict.fromkeys((*values, _baseline_of(row, default, study)))))
        knobs.append(replace(row, default=default, search=search, live=row.live and can_switch))
    return knobs, problems


def _baseline_of(row: Knob, default: Value, study: StudySpec | None) -> Value:
    with suppress(ValueError):  # which is reported, with its line, when the space is built
        return row.accepts.parse(study.baseline.get(row.name, default) if study else default)
    return default


def _needs(program: str) -> Problem:
    return Problem(
        f"the image would need {program} to set it",
        f"If it has {program}, name the knob in a study file's `space`.",
    )


def _schedule_problems(*, in_image: bool) -> dict[str, Problem]:
    both = (SCHED_POLICY, SCHED_SLICE)
    try:
        if not (in_image or schedule_of(0).is_ordinary):
            cause = "runs inherit autotune's own real-time or idle policy"
            return dict.fromkeys(both, Problem(cause, "Start autotune without chrt."))
        if not takes_slices():
            return {SCHED_SLICE: NO_SLICES}
    except OSError as error:
        cause = f"refused by the kernel ({error.strerror})"
        return dict.fromkeys(both, Problem(cause, "Check for a seccomp filter."))
    return {}


def _may_reschedule(spec: ServerSpec | None) -> bool:
    """Returns False if the server may be another user's and we lack the right, as in a pod."""
    is_anothers = spec and (spec.image or (spec.user and os.geteuid() == 0))
    capabilities = int(status_field("self", "CapEff") or "0", 16)
    return not is_anothers or bool(capabilities >> _CAP_SYS_NICE & 1)


def huge_page_mode(host: Host) -> str | None:
    """Returns the host's transparent_hugepage_mode, or None if its kernel has none."""
    mode = active_word(host.read(_THP_MODE))
    return mode if mode in ("always", "madvise", "never") else None


def has_other_allocator(env: Mapping[str, str]) -> bool:
    """Returns whether an environment preloads a malloc in the place of glibc's."""
    return bool(_OTHER_ALLOCATOR.search(env.get("LD_PRELOAD", "")))


def _huge_pages_to_try(
    host: Host, spec: ServerSpec | None, study: StudySpec | None
) -> str | Problem:
    """Returns the one value that can differ from the default here, or why none can."""
    mode, in_image = huge_page_mode(host), bool(spec and spec.image)
    if mode == "always":
        return "never"
    if mode == "never":
        return Problem("transparent_hugepage_mode is never, so no process gets huge pages")
    if mode is None:
        return Problem("this kernel has no transparent huge pages")
    env = ({} if in_image else dict(os.environ)) | (spec.env if spec else {})
    if HUGE_TUNABLE in env.get(TUNABLES, ""):
        return Problem(f"{TUNABLES} already sets {HUGE_TUNABLE}", "Take it out of that variable.")
    if has_other_allocator(env) or (study and _names_an_allocator(study)):
        return Problem("only glibc's malloc can be made to ask, and another allocator is named")
    # Only a trial can tell which glibc an image has.
    if not in_image and lacks_huge_tunable(os.getpid()):
        return Problem("this C library cannot ask for huge pages", "It needs glibc 2.35.")
    return "madvise"


def _names_an_allocator(study: StudySpec) -> bool:
    return ALLOCATOR in study.space or study.baseline.get(ALLOCATOR, "glibc") != "glibc"


def own_settings() -> Settings:
    """Returns the values that a server inherits from autotune, as when that runs under chrt."""
    settings = DEFAULTS | ({HUGE_PAGES: "never"} if has_huge_pages_off(os.getpid()) else {})
    # A new thread, since an old one may still show a slice that the host had earlier.
    with suppress(OSError), ThreadPoolExecutor(1) as pool:
        schedule = pool.submit(schedule_of, 0).result()
        if schedule.is_ordinary:
            settings |= schedule.without({hosts_slice_ns()}).settings()
    return settings


def with_process_knobs(
    process: Process, settings: Mapping[str, Value], *, starts_here: bool = False
) -> Process:
    """Returns the process with what the settings ask of it. A default adds nothing.

    The exception is a process that `starts_here`, and would inherit something else from autotune.
    """
    inherited = own_settings() if starts_here and settings else DEFAULTS
    asked = {
        name: settings[name]
        for name, default in DEFAULTS.items()
        if name in settings and not settings[name] == default == inherited[name]
    }
    is_off = asked.get(HUGE_PAGES) == "never"
    was_off = HUGE_PAGES in asked and inherited[HUGE_PAGES] == "never"
    traits = Traits(
        policy=str(asked[SCHED_POLICY]) if SCHED_POLICY in asked else None,
        slice_ns=int(asked[SCHED_SLICE]) if SCHED_SLICE in asked else None,
        huge_pages_off=is_off if is_off or was_off else None,
    )
    tunables = (ASK_FOR_HUGE_PAGES,) if asked.get(HUGE_PAGES) == "madvise" else ()
    return replace(process, traits=traits, tunables=tunables)
