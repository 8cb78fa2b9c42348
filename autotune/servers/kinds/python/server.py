"""A function of the user's own, in the user's own interpreter."""

import hashlib
import os
import re
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from autotune.errors import BadInput
from autotune.files.load_section import LoadSpec
from autotune.files.server_section import ServerSpec
from autotune.files.study_file import StudySpec
from autotune.knobs import BATCH_SIZE, REPLICAS, Knob, Settings, Value
from autotune.launch import Process, Template
from autotune.load.protocols.function import ANY_ANSWER
from autotune.load.tensors import Signature
from autotune.load.traffic import Target, Traffic
from autotune.servers.causes import Cause, last_trouble
from autotune.servers.kinds.python.checking import run_check
from autotune.servers.kinds.python.entry import split_entry
from autotune.servers.kinds.python.interpreter import find_interpreter, library_versions
from autotune.servers.kinds.python.keys import keys_in
from autotune.servers.kinds.python.knobs import (
    BLAS,
    OPENMP,
    POOL_VARIABLES,
    is_own,
    own_knob,
    pool_knobs,
    pool_variables,
)
from autotune.servers.model_files import ModelFiles
from autotune.servers.named_files import named_files
from autotune.servers.runtimes.module import ENGINES
from autotune.servers.runtimes.tuned_module import TunedModule, rows_knob, splits
from autotune.servers.server import ANY_DEMAND, Demand, Engine, Share

_START = str(ENGINES / "functions" / "start.py")
# The tuner's pipes move aside before the interpreter starts, since even its start may print.
_PIPES_ASIDE = ("/bin/sh", "-c", 'exec "$@" 3<&0 4>&1 </dev/null >&2', "autotune")


class PythonFunction(TunedModule):
    templates = tuple(
        f"functions/{name}.py" for name in ("tuned_python", "finishing", "pools", "failures")
    )
    stray_remedy = (
        "Take away what pins them, such as os.sched_setaffinity in your code or KMP_AFFINITY, "
        "or add those CPUs to --server-cpus."
    )

    def __init__(self, spec: ServerSpec, runs_here: bool) -> None:
        keys = keys_in(spec)
        self._entry, self._directory = split_entry(keys.entry, spec.directory or os.getcwd())
        if runs_here and not os.path.isdir(self._directory):
            raise BadInput(f"The entry's folder {self._directory} is not there.", "Check the path.")
        self.python = find_interpreter(keys.python, spec.env.get("PATH", ""), runs_here=runs_here)
        resolved = {"entry": self._entry, "directory": self._directory, "python": self.python}
        # What this shell sets is part of what is measured, so it must ship too.
        inherited = {name: os.environ[name] for name in POOL_VARIABLES if os.environ.get(name)}
        env = inherited | spec.env if runs_here else spec.env
        self.spec = spec.model_copy(update=resolved | {"env": env})
        self.target = Target("function", self._entry)
        about = f"{self._entry} in {self._directory}, run by {self.python}"
        self.engine = Engine(spec.kind, embedded=False, description=about)

    def default_load(self) -> LoadSpec:
        return LoadSpec()

    def signature(self) -> Signature:
        return ANY_ANSWER

    def model_files(self) -> ModelFiles:
        versions = library_versions(self.python).items()
        meanings = {f"the package {name}": os.fsencode(version) for name, version in versions}
        return ModelFiles(self._files(), meanings, runs_code=True)

    def _files(self) -> dict[str, Path]:
        return named_files(self.spec.model_copy(update={"command": (self.python, self._entry)}))

    def fingerprint(self) -> str:
        """Hashes the entry's name, and the user's source files that it is made of."""
        digest = hashlib.sha256(os.fsencode(self._entry))
        for _, path in sorted(self._files().items()):
            if path.suffix == ".py":
                with suppress(OSError):
                    digest.update(path.read_bytes())
        return digest.hexdigest()[:16]

    def knobs(self, cpus: int, demand: Demand, visible_cpus: int = 0) -> list[Knob]:
        return pool_knobs(cpus, self.spec.env)

    def study_knobs(self, study: StudySpec, traffic: Traffic | None, demand: Demand) -> list[Knob]:
        """Lists the user's own knobs, and the rows of a call where its requests can be cut."""
        knobs = {name: own_knob(name) for name in (*study.space, *study.baseline) if is_own(name)}
        if traffic and traffic.signature and traffic.signature.batched:
            knobs[BATCH_SIZE] = rows_knob(demand)
        return list(knobs.values())

    def first_guesses(self, cpus: int, demand: Demand) -> list[Settings]:
        guesses: list[Settings] = [
            {REPLICAS: count, OPENMP: cpus // count, BLAS: cpus // count} for count in splits(cpus)
        ]
        # Idle threads of one pool spin on the CPUs that the other needs.
        return [*guesses[:3], {OPENMP: 1, BLAS: 1}, {OPENMP: cpus, BLAS: 1}]

    def constants(self, settings: Mapping[str, Value], share: Share) -> dict[str, object]:
        demand = share.demand
        return {
            "ENTRY": self._entry,
            "DIRECTORY": self._directory,
            "KNOBS": {name: value for name, value in settings.items() if is_own(name)},
            "BATCH_SIZE": settings.get(BATCH_SIZE, demand.usual_rows or demand.rows),
            "THREADS": pool_variables(settings, share.cpus, self.spec.env),
        }

    def worker(self, module: Template, slot: int) -> Process:
        return self._worker(module, str(slot))

    def _worker(self, module: Template, task: str) -> Process:
        argv = (*_PIPES_ASIDE, self.python, _START, module, task)
        return Process(argv, directory=self._directory)

    def check_code(self, settings: Mapping[str, Value] | None) -> None:
        share = Share(1, ANY_DEMAND, for_trial=True)
        launch = self.launch(settings or {}, share)
        process = self._worker(self.module_path, "find" if settings is None else "fit")
        spec = self.spec
        process = replace(process, env=spec.written_env, passed=spec.passed_env, user=spec.user)
        run_check(replace(launch, processes=(process,)), self.explain)

    def explain(self, log: str) -> Cause | None:
        if old := re.search(r"^The interpreter is too old: it is (Python \S+)", log, re.MULTILINE):
            remedy = "Give --python or server.python an interpreter of 3.10 or later."
            return Cause(f"{self.python} is {old[1]}", remedy, fatal=True)
        return last_trouble(log)
