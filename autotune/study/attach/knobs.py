"""Builds the space of a running server: its live knobs, with what it has now as the baseline."""

from dataclasses import replace

from autotune.errors import BadInput, Problem
from autotune.files.document import Document
from autotune.files.study_file import StudySpec
from autotune.host.knobs.cpu_power import GOVERNOR
from autotune.host.knobs.kernel import usual_name
from autotune.host.knobs.kernel_state import survey
from autotune.host.knobs.process import process_knobs
from autotune.host.machine.attached import Attached
from autotune.host.root import Host
from autotune.knobs import Choice, Knob, normalise
from autotune.study.space.build import build_space
from autotune.study.space.left_out import left_out_of
from autotune.study.space.space import Space

NEEDS_A_START = Problem("it takes effect only when a server starts")
Reasons = dict[str, Problem]


def live_space(
    spec: StudySpec, document: Document, host: Host, server: Attached
) -> tuple[Space, Reasons, Reasons]:
    """Gives the space, the knobs that cannot be tuned, and the others that are not searched."""
    kernel = survey(host, sets_governor="host" in spec.tune or GOVERNOR in spec.space)
    now = server.settings(host.root)
    of_processes, unavailable = process_knobs(host, None)
    of_processes = [replace(k, default=now.get(k.name, k.default)) for k in of_processes]
    known = [*of_processes, *(state.knob() for state in kernel)]
    live = [knob.name for knob in known if knob.live]
    for name in spec.space:
        if usual_name(name) not in live:
            raise document.error(
                ("space", name),
                "cannot be switched on a running server",
                f"With --attach, name any of: {', '.join(live)}.",
            )
    whole, untunable = build_space(
        spec,
        document,
        [state for state in kernel if state.name in live],
        [knob for knob in of_processes if knob.live],
        unavailable,
    )
    # No other knob is kept, so that the profile pins nothing that was not measured.
    knobs = [_with_baseline(knob) for knob in whole.knobs if knob.search != Choice((knob.default,))]
    if not knobs:
        causes = (f"{name}: {problem.cause}" for name, problem in untunable.items())
        raise BadInput(
            f"No knob can be switched on process {server.pid}"
            + (f" ({'; '.join(causes)})." if untunable else "."),
            next((problem.remedy for problem in untunable.values()), "Add process to --tune."),
        )
    space = Space(tuple(knobs), normalise({}, knobs))
    others = [knob for knob in known if knob.name not in untunable]
    left_out = left_out_of(space, others, spec)
    left_out |= {k.name: NEEDS_A_START for k in others if not k.live and k.group in spec.tune}
    return space, untunable, left_out


def _with_baseline(knob: Knob) -> Knob:
    """Adds the present value to a list, since each value is switched against that one."""
    if not isinstance(knob.search, Choice) or knob.default in knob.search.values:
        return knob
    return replace(knob, search=Choice((knob.default, *knob.search.values)))
