"""TensorFlow Serving: the real tensorflow_model_server, or the embedded engine in its place."""

import os
import sys
from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any

from autotune.errors import BadInput, Problem
from autotune.files.load_section import LoadSpec, PartSpec
from autotune.files.server_section import ServerSpec
from autotune.knobs import BATCH_LIMIT, EXECUTION_SIZE, Knob, Settings, Value, normalise
from autotune.launch import Launch, Process, Symbol, Template, fill
from autotune.load.tensors import DEFAULT_SIGNATURE, Signature
from autotune.load.traffic import Target
from autotune.servers import demos
from autotune.servers.causes import Cause
from autotune.servers.kinds.tfserving import saved_model
from autotune.servers.kinds.tfserving.args import (
    EMBEDDED_MODULE,
    GRPC,
    PER_MODEL,
    PLATFORM,
    REST,
    TfServingArgs,
    inert_knobs,
    is_on,
)
from autotune.servers.kinds.tfserving.batcher import Batcher, Layout
from autotune.servers.kinds.tfserving.batching import (
    NO_LIMIT,
    USUAL_BATCHING,
    batch_rows,
    batching_values,
    parse_batching,
    request_limit,
    with_values,
)
from autotune.servers.kinds.tfserving.batching_costs import batching_costs, reasons_against
from autotune.servers.kinds.tfserving.flag_names import unknown_flags
from autotune.servers.kinds.tfserving.keys import Keys, keys_in
from autotune.servers.kinds.tfserving.kind import DEMOS, PROGRAM
from autotune.servers.kinds.tfserving.knobs import (
    BATCHING,
    FALLBACKS,
    INTER_OP,
    INTRA_OP,
    ONEDNN,
    tfserving_guesses,
    tfserving_knobs,
)
from autotune.servers.kinds.tfserving.log import explain
from autotune.servers.kinds.tfserving.mirror import PARAMETERS_FILE
from autotune.servers.kinds.tfserving.mix import open_mixed
from autotune.servers.kinds.tfserving.models import open_models
from autotune.servers.kinds.tfserving.neighbours import OtherModel
from autotune.servers.kinds.tfserving.starting import check_base_paths, label_flags
from autotune.servers.model_files import ModelFiles, files_in, named_from
from autotune.servers.pbtxt.file import ProtoFile, read_as_saved
from autotune.servers.pbtxt.schema import one_line
from autotune.servers.programs import find_binary, wants_embedded
from autotune.servers.refusals import refuse_remote, refused_above
from autotune.servers.server import (
    ANY_DEMAND,
    Batches,
    Demand,
    Engine,
    Neighbour,
    Port,
    Server,
    Share,
    default_concurrency,
)

GET_THE_SERVER = (
    "Install the tensorflow-model-server package (tensorflow.org/tfx/serving/setup) or copy the "
    "binary out of the tensorflow/serving image, and put it on PATH or name it with "
    "--server-binary. Or use --embedded, which runs the model in TensorFlow itself."
)
_EMBEDDED = (sys.executable, "-m", EMBEDDED_MODULE)
_MODELS_FILE = "models.config"
_EMBEDDED_ADDRESS = "AUTOTUNE_EMBEDDED_ADDRESS"  # the engine reads it, as no flag gives one
_ANY_SHARE = Share(1, ANY_DEMAND, for_trial=False)


class TfServing(Server):
    """One version of a SavedModel, with the other models that the same server loads."""

    refuses_beyond_demand = True

    def __init__(self, spec: ServerSpec, runs_here: bool = True) -> None:
        _check_spec(spec)
        self._args = TfServingArgs(spec.args, bool(spec.image), over_rest=spec.protocol == REST)
        self.inert, self.port_step = inert_knobs(self._args.flags), self._args.port_step
        self.default_port = self._args.ports()[0].number
        file = _batching_file(keys_in(spec))
        self._batching: Any = file.config if file else None
        self._warnings = file.warnings if file else []
        self._models, given = open_models(spec)
        self.demo = demo = demos.find_demo(DEMOS, given, spec.model_version)
        embedded = wants_embedded(spec, PROGRAM, demo is not None, runs_here)
        if embedded and spec.protocol == REST:
            raise BadInput(
                "The embedded engine has no REST API.",
                f"Name a real {PROGRAM} with --server-binary, or leave the protocol out.",
            )
        model, signature, present = given or "", spec.signature, None
        if demo:
            model, name, self._base, version = demo.model, demo.name, demo.base(), demos.VERSION
            signature = signature or DEFAULT_SIGNATURE
        elif runs_here or spec.model_version is None or os.path.exists(model):
            self._base, version, present = self._locate(Path(model).absolute(), spec.model_version)
            model, name = str(self._base), self._base.name or "default"
        else:
            self._base, version, name = Path(model), spec.model_version, Path(model).name
        self._version, self._signature_name = version, signature
        self._models.pin(version, present)
        if runs_here and not self.demo:
            signature = self._model.signature_name
        self._program, self.engine = _engine(spec, embedded, runs_here)
        if runs_here and not (embedded or spec.image):
            check_base_paths(self._models.others)
        name = spec.model_name or self._models.name or name
        self._mixed = open_mixed(self._models, spec.mix_models, name, runs_here=runs_here)
        if embedded and self._mixed.names:
            raise BadInput(
                "The embedded engine loads one model, and load.mix asks several.",
                f"Name a real {PROGRAM} with --server-binary.",
            )
        others = (entry for entry in self._models.others if entry.name not in self._mixed.names)
        self._others = [OtherModel(entry) for entry in others]
        self.target = Target(spec.protocol or GRPC, name, version, signature)
        resolved = {
            "model": model,
            "model_name": self.target.model_name,
            "model_version": version,
            "signature": signature,
            "embedded": self.engine.embedded,
            "directory": None,
            "models_file": None,
            "models_config": self._models.stored(),
            "batching_file": None,
            # A blank file asks for batching too.
            "batching_config": (one_line(self._batching) or USUAL_BATCHING) if file else None,
        }
        self.spec = spec.model_copy(update=resolved)

    def _locate(self, path: Path, asked: int | None) -> tuple[Path, int, dict[int, Path]]:
        """Finds the model's base path, the version to measure, and every version on disk."""
        base, version = saved_model.locate(path, asked)
        present = saved_model.versions(base)
        if asked is None and base == path:  # neither a flag nor the path names a version
            version = max(self._models.served(present), default=version)
        return base, version, present

    @cached_property
    def _model(self) -> saved_model.SavedModel:
        return saved_model.read_saved_model(self._folder(), self._signature_name)

    def _folder(self) -> Path:
        return saved_model.version_folder(self._base, self._version)

    def prepare(self, say: Callable[[str], None]) -> None:
        if self.demo:
            self.demo.build(self._base, say)

    def default_load(self) -> LoadSpec:
        if self.demo:
            return self.demo.load
        warmup = str(self._model.warmup) if self._model.warmup else None
        return LoadSpec(concurrency=default_concurrency(), input_data=warmup)

    def signature(self) -> Signature:
        return self._model.signature

    def target_of(self, part: PartSpec) -> Target:
        target = super().target_of(part)
        if target.model_name not in self._mixed.names:
            return target
        model = self._mixed.read(target.model_name, target.signature)
        return replace(target, signature=model.signature_name)

    def signature_of(self, target: Target) -> Signature:
        if target.model_name in self._mixed.names:
            return self._mixed.read(target.model_name, target.signature).signature
        if target.signature == self.target.signature:
            return self.signature()
        return saved_model.read_saved_model(self._folder(), target.signature).signature

    def fingerprint(self) -> str:
        # A demo's folder is named for its builder, and two builds differ in random names.
        own = self._base.name if self.demo else saved_model.fingerprint(self._folder())
        return ",".join([own, *self._mixed.fingerprints()])

    def model_files(self) -> ModelFiles:
        if self.demo:
            return ModelFiles()
        return ModelFiles(
            named_from(self._folder(), files_in(self._folder())) | self._mixed.files()
        )

    def knobs(self, cpus: int, demand: Demand, visible_cpus: int = 0) -> list[Knob]:
        if demand.models and self.target.model_name not in demand.models:
            raise BadInput(
                f"No part of load.mix asks the model {self.target.model_name}.",
                "Give server.model_name one that it asks, or leave that out.",
            )
        env, demand = self._inherited_env() | self.spec.env, self._with_max_rows(demand)
        batches = self._can_batch() or self._batching is not None
        knobs = [
            knob
            for knob in self._knobs(cpus, max(cpus, visible_cpus), demand, env)
            if knob.name not in self.inert and (batches or knob.name in FALLBACKS)
        ]
        if any(knob.name == BATCH_LIMIT and int(knob.default) < demand.rows for knob in knobs):
            raise BadInput(
                f"Requests of {demand.rows} rows must be served, and the batching file's "
                f"{BATCH_LIMIT} is lower.",
                "Lower --batch-size or --max-rows, or raise that limit.",
            )
        if self._held_back(demand):
            return [replace(k, named_only=True) if k.name == BATCHING[0] else k for k in knobs]
        return knobs

    def _knobs(self, cpus: int, visible: int, demand: Demand, env: Mapping[str, str]) -> list[Knob]:
        """Lists the knobs, with the batching file's values as their defaults."""
        knobs = tfserving_knobs(cpus, visible, demand, env)
        if self._batching is None:
            return knobs
        own = {"enable_batching": True} | batching_values(self._batching)
        knobs = [replace(knob, default=own.get(knob.name, knob.default)) for knob in knobs]
        automatic = (0, batch_rows(self._batching))
        return [replace(k, automatic=automatic) if k.name == EXECUTION_SIZE else k for k in knobs]

    def _values(self, settings: Mapping[str, Value], share: Share = _ANY_SHARE) -> Settings:
        """Fills in the defaults. Settings that split requests and name no limit are given none."""
        visible = max(share.cpus, share.visible_cpus)
        values = normalise(settings, self._knobs(share.cpus, visible, share.demand, {}))
        if EXECUTION_SIZE in settings and BATCH_LIMIT not in settings and self._batching is None:
            values.pop(BATCH_LIMIT, None)
        return values

    @property
    def _batcher(self) -> Batcher:
        present = saved_model.versions(self._base) if os.access(self._base, os.R_OK) else {}
        is_here = not (self.spec.image or self.engine.embedded)
        return Batcher(
            name=self.target.model_name,
            folders=[present[version] for version in self._models.pinned if version in present],
            others=self._others,
            own=self._batching,
            binary=self._program[0] if is_here else None,
            by_own_flag=is_on(self._args.flags.get(PER_MODEL)),
            mixed=self._mixed.models,
        )

    def first_guesses(self, cpus: int, demand: Demand) -> list[Settings]:
        guesses = tfserving_guesses(cpus, self._with_max_rows(demand), self._can_batch())
        kept = (self.without_inert(guess) for guess in guesses)
        return list(filter(None, kept))

    def launch(self, settings: Mapping[str, Value], share: Share) -> Launch:
        self.refuse_inert(settings)
        values, today = self._values(settings, share), self._values({}, share)
        new_batching = self._batcher.is_new(values, today)
        name, layout = self.target.model_name, Layout()
        flags: list[Template] = [
            f"--model_name={name}",
            f"--model_base_path={self._base}",
            ("--model_config_file=", Symbol.FILES, f"/{_MODELS_FILE}"),
            *self._args.words(share, new_batching),
            *label_flags(self._models.stored() or ""),
        ]
        if not self._args.flags.get(PLATFORM):
            # Each request that waits holds a thread. A trial's queue is as long as an export's.
            threads = self._args.threads(replace(share, for_trial=False), new_batching)
            layout = self._batcher.layout(values, today, waiting=sum(threads.values()))
            flags += [f"--{pool}={values[pool]}" for pool in (INTRA_OP, INTER_OP)]
            flags += layout.flags
            if self.spec.image and not layout.flags:  # its entry point may have turned batching on
                flags += ["--enable_batching=false", "--batching_parameters_file="]
        on_socket = share.for_trial and self.target.protocol == GRPC and not share.open_at
        env = {} if values[ONEDNN] == "auto" else {ONEDNN: str(values[ONEDNN])}
        if share.open_at and self.engine.embedded:
            env[_EMBEDDED_ADDRESS] = share.open_at
        process = Process(
            argv=(*self._program, *flags),
            env=env,
            address=Symbol.SOCKET if on_socket else Symbol.PORT,
            directory="/",  # every path is absolute, and `python -m` imports from here first
            listens_everywhere=not (on_socket or self.engine.embedded),
        )
        others = (each.base_path for each in self._models.others if os.path.isdir(each.base_path))
        launch = Launch((process,), layout.files, layout.links, reads=(str(self._base), *others))
        private = share.is_private
        models = self._models.text(name, self._base, private, layout.mirrors)
        if layout.mirrors:
            return replace(launch, templates={_MODELS_FILE: models})
        return replace(launch, files={_MODELS_FILE: fill(models, {}), **layout.files})

    def batches(self, settings: Mapping[str, Value]) -> Batches:
        parameters = self._parameters(settings)
        if parameters is None:
            return Batches()
        return Batches(batch_rows(parameters), int(self._values(settings)["num_batch_threads"]))

    def _parameters(self, settings: Mapping[str, Value]) -> Any | None:
        """Gives the tuned model's batching parameters, or None if it is not batched."""
        values = self._values(settings)
        if not values["enable_batching"] or self._args.flags.get(PLATFORM):
            return None
        if not self._batcher.by_own_flag:
            return with_values(self._batching, values)
        paths = (folder / PARAMETERS_FILE for folder in self._batcher.folders[-1:])
        own = next(filter(Path.is_file, paths), None)
        return parse_batching(read_as_saved(own), own).config if own else None

    def why_not_one_address(self) -> Problem | None:
        if self.engine.embedded:
            return None
        return Problem("TF Serving cannot listen on one address alone")

    def ports(self) -> list[Port]:
        if self.engine.embedded:
            return [replace(self._args.ports()[0], host="127.0.0.1")]
        return self._args.ports()

    def versions(self) -> list[int]:
        return sorted(self._models.pinned)

    def neighbours(self) -> list[Neighbour]:
        if self.engine.embedded:
            return []
        return [other.described() for other in self._others if not other.is_remote]

    def most_rows(self, settings: Mapping[str, Value]) -> int | None:
        parameters = self._parameters(settings)
        limit = NO_LIMIT if parameters is None else request_limit(parameters)
        return None if limit == NO_LIMIT else limit

    def caveats(self, settings: Mapping[str, Value]) -> list[str]:
        caveats = [str(problem) for problem in self._unexported_variables()]
        if self._mixed.names:
            caveats.append(
                f"Every model of the mix is pinned to its measured versions, also "
                f"{', '.join(self._mixed.names)}. Study again when one gets a new version."
            )
        if self._args.flags.get(PLATFORM):
            return caveats
        rows = self.most_rows(settings)
        if rows and (self._batching is None or rows < request_limit(self._batching)):
            caveats.append(refused_above(rows))
        if (parameters := self._parameters(settings)) is not None:
            model = self._model if not self.demo and self._base.is_dir() else None
            was_batched = self._batching is not None
            caveats += batching_costs(model, parameters, was_batched)
            for other in self._mixed.models:
                own = batching_costs(other.model, parameters, was_batched)
                caveats += [f"In the model {other.name}: {c}" for c in own if c not in caveats]
        return caveats + self._batcher.caveats(self._values(settings), self._values({}))

    def problems(self, demand: Demand | None = None) -> list[Problem]:
        problems = [
            *self._warnings,
            *unknown_flags(self._args.flags),
            *self._models.problems(self.engine.embedded),
            *self._unexported_variables(),
        ]
        for which in self._unbatchable():
            cause = f"{which} cannot batch: not every input and output starts with a free size."
            problems.append(Problem(cause, "Export it with a first dimension of None."))
        if demand:
            problems += self._held_back(demand)
            problems += self._args.problems(demand.concurrency, demand.in_flight)
        return problems

    def explain(self, log: str) -> Cause | None:
        cause = explain(log)
        if cause and cause.fatal and not cause.ends_start and self.demo and self.engine.embedded:
            return replace(cause, remedy=f"Remove {self._base}, and it will be built again.")
        return cause

    def _can_batch(self) -> bool:
        return not self._unbatchable()

    def _unbatchable(self) -> list[str]:
        """Words each measured model that cannot batch. One such keeps batching from them all."""
        own = [] if self.demo or self._model.can_batch else ["The model"]
        mixed = (other for other in self._mixed.models if other.model and not other.model.can_batch)
        return [*own, *(f"The model {other.name} of the mix" for other in mixed)]

    def _batched_along(self) -> list[OtherModel]:
        """Lists the other models that get the same batching."""
        return [*self._mixed.models, *self._batcher.swept_along()]

    def _held_back(self, demand: Demand) -> list[Problem]:
        """Says why batching is not searched unasked: it would fail requests that are served now."""
        if demand.may_refuse or self._batching is not None or BATCHING[0] in self.inert:
            return []
        if self.demo or not self._can_batch():
            return []
        return reasons_against(self._model, self._batched_along())

    def _with_max_rows(self, demand: Demand) -> Demand:
        """Raises the demand's rows to the most that any request or warm-up record has."""
        # Warm-up goes through the batcher, so a record above the limit stops the model loading.
        models = [other.model for other in self._batched_along()]
        models.append(None if self.demo else self._model)
        warmup_rows = max((model.warmup_rows for model in models if model), default=0)
        rows = max(demand.rows, self.spec.max_rows or 1, warmup_rows)
        return replace(demand, rows=rows, usual_rows=demand.usual_rows or demand.rows)

    def _inherited_env(self) -> dict[str, str]:
        return {} if self.spec.image else dict(os.environ)

    def _unexported_variables(self) -> list[Problem]:
        """Warns of each variable that a run would inherit from us, and an export would lack."""
        return [
            Problem(
                f"{name} is set in this environment: the server inherits it, but no export does.",
                "Unset it, or put it under server.env.",
            )
            for name in FALLBACKS.values()
            if name in self._inherited_env() and name not in self.spec.env
        ]


def _check_spec(spec: ServerSpec) -> None:
    if spec.protocol not in (None, GRPC, REST):
        raise BadInput(
            f"A tfserving study speaks {GRPC} or {REST}, not {spec.protocol}.",
            "Leave server.protocol out, or describe the server with `kind: command`.",
        )
    refuse_remote(spec)


def _batching_file(own: Keys) -> ProtoFile | None:
    if own.batching_file:
        return parse_batching(read_as_saved(Path(own.batching_file)), Path(own.batching_file))
    if own.batching_config:
        return parse_batching(own.batching_config, Path("server.batching_config"))
    return None


def _engine(spec: ServerSpec, embedded: bool, runs_here: bool) -> tuple[tuple[str, ...], Engine]:
    if embedded:
        about = "embedded engine (TensorFlow's runtime and batch scheduler, not the real server)"
        return _EMBEDDED, Engine("embedded", embedded=True, description=about)
    path, engine = find_binary(spec, PROGRAM, runs_here, GET_THE_SERVER)
    return (path,), engine
