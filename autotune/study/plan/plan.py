"""Everything that is settled before the first start. It is stored with the study."""

import hashlib
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from autotune.errors import BadInput, Problem
from autotune.files.limits import MOST_DATA_BYTES
from autotune.files.load_section import LoadSpec
from autotune.files.profile import HostRecord
from autotune.files.study_file import StudySpec
from autotune.files.text import read_bytes
from autotune.knobs import Choice, changes_from, spell
from autotune.servers.file_marks import FileMarks, changes_since
from autotune.servers.server import Engine
from autotune.study.mode import Mode, mode_named, mode_of
from autotune.study.objective import Objective, objective_named
from autotune.study.plan.attachment import Attachment
from autotune.study.plan.budget import Budget
from autotune.study.plan.gate import Gate
from autotune.study.plan.inheritance import Inheritance
from autotune.study.plan.recorded import Recorded
from autotune.study.space.space import Space

MODEL_SECONDS = 3600
REPLAYED_LOG = "replayed log"  # a key of the fingerprints

Command = tuple[tuple[str, ...], ...]  # the words after `autotune`, each flag with its value


@dataclass(frozen=True)
class Plan:
    """What a study measures, on what, and within what budget."""

    spec: StudySpec  # resolved: its server, load, objective, pools and seed are all filled in
    asked: dict[str, Any]  # what the user gave, so that --name alone can resume
    engine: Engine
    host: HostRecord
    space: Space
    budget: Budget
    fingerprints: dict[str, str]  # of the model and the input data
    default_load: bool
    untunable: dict[str, Problem] = field(default_factory=dict)
    problems: tuple[Problem, ...] = ()
    verifies: str | None = None  # the profile, if this is a verification
    left_out: dict[str, Problem] = field(default_factory=dict)  # unsearched, beside `untunable`
    command: Command = ()  # so that a verdict can offer a study like this one
    files: FileMarks = field(default_factory=FileMarks)  # of the model, and a command's scripts
    may_refuse: bool = True  # the Demand's. A study that was stored without it could lower limits
    attachment: Attachment | None = None  # if the server was already running
    host_is_plain_files: bool = False  # its --host-root has no kernel behind it
    streamed: bool = False  # its replies are a language model's tokens
    holds_rates: bool = False  # the first release did not, and so could overstate a highest rate
    gate: Gate | None = None  # if this is the candidate's plan in `verify --against`
    recorded: Recorded | None = None  # by the profile of a verification
    built_on: Inheritance | None = None  # what --from took

    @property
    def objective(self) -> Objective:
        return objective_named(str(self.spec.objective))

    @property
    def mode(self) -> type[Mode]:
        return mode_named("attached") if self.attachment else mode_of(self.spec.server)

    @property
    def resumes_by_name(self) -> bool:
        return not (self.verifies or self.attachment)

    @property
    def on_plain_files(self) -> bool:
        """Whether it changes kernel knobs that reach no kernel."""
        pinned = changes_from(self.space.baseline, self.space.origin)
        changed = [k for k in self.space.knobs if k in self.space.varied or k.name in pinned]
        return self.host_is_plain_files and any(knob.group == "host" for knob in changed)

    @property
    def why_not_sustained(self) -> str | None:
        """Why the sides are not held under load, if that is known before any start."""
        if self.attachment:
            return "the server was running all along"
        if not self.mode.has_levels:
            return "each run is already a whole job"
        if self.asked.get("load", {}).get("duration") and not self.spec.time_budget:
            return "the load has a duration, and the study no --time-budget"
        return None


def file_fingerprint(path: Path) -> str:
    return hashlib.sha256(read_bytes(path, MOST_DATA_BYTES)).hexdigest()[:16]


def load_fingerprints(load: LoadSpec) -> dict[str, str]:
    """Marks a load's files of requests, and the log that it replays if it has one."""
    marks = {"input data": ",".join(map(file_fingerprint, load.input_files))}
    if load.arrivals_file:
        marks[REPLAYED_LOG] = file_fingerprint(load.arrivals_file)
    return marks


def refuse_mismatch(name: str, stored: Plan, now: Plan, finished: bool) -> None:
    """Refuses to go on with a study whose subject has changed, as no readings would compare."""
    before, after = _facts(stored, finished), _facts(now, finished)
    if finished or "server" not in stored.fingerprints:  # nothing to measure, or to compare with
        for facts in (before, after):
            facts.pop("the server's fingerprint", None)
    for knob in stored.space.knobs:
        # A built-in range may since have been widened, which leaves every reading valid.
        is_named = knob.name in stored.spec.space or knob.name in now.spec.space
        if knob.group == "server" and knob.search == Choice((knob.default,)) and not is_named:
            after[f"space.{knob.name}"] = before[f"space.{knob.name}"]
    changes = changes_since(stored.files.marks, now.files)
    # A model's fingerprint covers the same files, but also those that its server writes itself.
    if stored.spec.server.model and stored.files.marks and not changes:
        for facts in (before, after):
            facts.pop("the model's fingerprint", None)
    differences = [changes] if changes else []
    differences += [
        f"{fact} was {before.get(fact, 'not set')} and is {after.get(fact, 'not set')}"
        for fact in dict.fromkeys([*before, *after])
        if before.get(fact) != after.get(fact)
    ]
    if differences:
        raise BadInput(
            f"The study {name} measured something else: {'; '.join(differences[:3])}.",
            "Give another --name to start a new study.",
        )


def _facts(plan: Plan, finished: bool) -> dict[str, str]:
    facts = {f"the {what}'s fingerprint": mark for what, mark in plan.fingerprints.items() if mark}
    facts["the engine"] = plan.engine.name
    spec = plan.spec.plain()
    for section in ("server", "load", "slo"):
        facts |= {f"{section}.{key}": str(value) for key, value in spec.get(section, {}).items()}
    kept = (
        "objective",
        "memory_limit",
        "gpu_memory_limit",
        "rows",
        "max_error_rate",
        "tolerance",
        "server_cpus",
        "client_cpus",
        "client_host",
        "seed",
    )
    facts |= {key: str(spec[key]) for key in kept if key in spec}
    facts |= {f"the host's {key}": str(value) for key, value in plan.host.shape}
    facts["the command"] = "verify" if plan.verifies else "study"
    if plan.gate:
        facts["the command"] = "verify --against"
        facts["--max-drop"] = f"{100 * plan.gate.max_drop:g}%"
    facts["constraints"] = "; ".join(plan.spec.constraints) or "not set"
    facts["tune"] = ",".join(sorted(plan.spec.tune)) or "empty"
    facts |= {f"space.{name}": str(entry) for name, entry in spec.get("space", {}).items()}
    # A finished study only reprints its verdict, and its profile may well be applied by now.
    if not finished:
        facts["the kernel"] = str(plan.host.kernel)
        facts["the CPU"] = str(plan.host.cpu_model)
    for knob in plan.space.knobs:
        from_host = knob.group == "host" and not (plan.verifies and knob.name in plan.spec.space)
        if not (finished and from_host):
            facts[f"space.{knob.name}"] = str(knob.search)
            facts[f"baseline.{knob.name}"] = spell(knob.default)
    return facts
