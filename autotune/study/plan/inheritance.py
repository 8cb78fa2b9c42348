"""What `study --from` took. It is stored with the new study, which then needs the old no more."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal

from autotune.files.document import Document
from autotune.files.space_entry import SpaceEntry
from autotune.files.study_file import Conditions, StudySpec
from autotune.host.knobs.kernel import KERNEL_KNOBS, usual_name
from autotune.host.knobs.process import PROCESS_KNOBS
from autotune.knobs import AnyValue, Knob, is_batch_limit
from autotune.study.space.lessons import Lessons, Scale
from autotune.study.space.space import Space
from autotune.units import parse_cpus


@dataclass(frozen=True)
class Inheritance:
    """The study file and the lessons of an old study or a profile."""

    name: str
    kind: Literal["study", "profile"]
    study_file: dict[str, Any]  # before anything was written over it
    lessons: Lessons
    objective: str | None = None  # that its readings were scored by

    def for_study(self, spec: StudySpec, space: Space) -> "Inheritance":
        """Keeps what holds for a new study. Scores by another objective do not."""
        searched = {knob.name for knob in space.other_knobs}
        idle = tuple(name for name in self.lessons.idle if name in searched)
        lessons = replace(self.lessons, now=scale_of(spec, space), idle=idle)
        if self.objective != spec.objective:
            lessons = replace(lessons, readings=(), idle=(), space=None)
        return replace(self, lessons=lessons)

    def fitted_knobs(
        self, spec: StudySpec, document: Document, knobs: Sequence[Knob]
    ) -> dict[str, Any]:
        """Gives `space` and `baseline` without the old file's knobs that the server has lost.

        A profile has no ranges, so a knob without one of its own is searched at both its values.
        """
        known = {knob.name for knob in knobs}
        known |= {row.name for row in (*KERNEL_KNOBS, *PROCESS_KNOBS)}

        def kept(section: str) -> dict[str, Any]:
            old = self.study_file.get(section, {})
            taken = {name for name in old if (section, name) not in document.lines}
            lost = {name for name in taken if usual_name(name) not in known}
            return {name: v for name, v in getattr(spec, section).items() if name not in lost}

        space, baseline = kept("space"), kept("baseline")
        best = self.lessons.leaders[0] if self.kind == "profile" else {}
        for knob in knobs:
            # To name a batch limit is to let the server refuse requests, which nobody has done.
            is_opt_in = knob.named_only and not is_batch_limit(knob.name)
            has_no_range = is_opt_in or isinstance(knob.accepts, AnyValue)
            today = baseline.get(knob.name, knob.default)
            if has_no_range and knob.group in spec.tune and best.get(knob.name, today) != today:
                space.setdefault(knob.name, SpaceEntry(values=(today, best[knob.name])))
        return {"space": space, "baseline": baseline}


def scale_of(conditions: Conditions, space: Space | None = None) -> Scale:
    """Gives the CPUs that a server had, and the rows that it was asked for at once."""
    load, pool = conditions.load, conditions.server_cpus or ""
    listed = None if "node" in pool.lower() else len(parse_cpus(pool))
    usable = max(space.cpus.values(), default=None) if space else None
    rows = load.concurrency and load.concurrency * (load.batch_size or 1)
    return Scale(usable or listed or None, rows)
