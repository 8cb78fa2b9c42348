"""TensorFlow Serving: the real tensorflow_model_server, or the embedded engine in its place."""

import os
from collections.abc import Callable, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from autotune.errors import BadInput, Problem
from autotune.files.load_section import LoadSpec, PartSpec
from autotune.files.server_section import ServerSpec
from autotune.host.machine.listener import LOOPBACK
from autotune.knobs import Knob, Settings, Value
from autotune.launch import Launch, Process, Symbol, Template, fill
from autotune.load.tensors import Signature
from autotune.load.traffic import Target
from autotune.servers import demos
from autotune.servers.causes import Cause
from autotune.servers.kinds.tfserving.args import (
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
    parse_batching,
    request_limit,
    with_values,
)
from autotune.servers.kinds.tfserving.batching_costs import batching_costs
from autotune.servers.kinds.tfserving.flag_names import unknown_flags
from autotune.servers.kinds.tfserving.keys import Keys, keys_in
from autotune.servers.kinds.tfserving.kind import DEMOS, PROGRAM
from autotune.servers.kinds.tfserving.knobs import (
    INTER_OP,
    INTRA_OP,
    ONEDNN,
)
from autotune.servers.kinds.tfserving.log import explain
from autotune.servers.kinds.tfserving.mirror import PARAMETERS_FILE
from autotune.servers.kinds.tfserving.mix import open_mixed
from autotune.servers.kinds.tfserving.model_knobs import ModelKnobs, with_defaults
from autotune.servers.kinds.tfserving.models import open_models
from autotune.servers.kinds.tfserving.neighbours import OtherModel
from autotune.servers.kinds.tfserving.own_model import open_demo, open_own
from autotune.servers.kinds.tfserving.program import (
    find_engine,
    inherited_env,
    unexported_variables,
)
from autotune.servers.kinds.tfserving.starting import check_base_paths, label_flags
from autotune.servers.model_files import ModelFiles
from autotune.servers.pbtxt.file import ProtoFile, read_as_saved
from autotune.servers.pbtxt.schema import one_line
from autotune.servers.programs import wants_embedded
from autotune.servers.refusals import refuse_remote, refused_above
from autotune.servers.server import (
    ANY_DEMAND,
    Batches,
    Demand,
    Neighbour,
    Port,
    Server,
    Share,
    default_concurrency,
)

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
        if demo:
            self._own = own = open_demo(demo, spec, self._models)
        else:
            self._own = own = open_own(given or "", spec, self._models, runs_here=runs_here)
        signature = own.saved.signature_name if runs_here and not demo else own.signature_name
        self._program, self.engine = find_engine(spec, embedded=embedded, runs_here=runs_here)
        if runs_here and not (embedded or spec.image):
            check_base_paths(self._models.others)
        name = spec.model_name or self._models.name or own.usual_name
        self._mixed = open_mixed(self._models, spec.mix_models, name, runs_here=runs_here)
        if embedded and self._mixed.names:
            raise BadInput(
                "The embedded engine loads one model, and load.mix asks several.",
                f"Name a real {PROGRAM} with --server-binary.",
            )
        others = (entry for entry in self._models.others if entry.name not in self._mixed.names)
        self._others = [OtherModel(entry) for entry in others]
        self.target = Target(spec.protocol or GRPC, name, own.version, signature)
        resolved = {
            "model": own.resolved,
            "model_name": self.target.model_name,
            "model_version": own.version,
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

    def prepare(self, say: Callable[[str], None]) -> None:
        if self.demo:
            self.demo.build(self._own.base, say)

    def default_load(self) -> LoadSpec:
        if self.demo:
            return self.demo.load
        warmup = str(self._own.saved.warmup) if self._own.saved.warmup else None
        return LoadSpec(concurrency=default_concurrency(), input_data=warmup)

    def signature(self) -> Signature:
        return self._own.saved.signature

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
        return self._own.other_signature(target.signature)

    def fingerprint(self) -> str:
        return ",".join([self._own.fingerprint(), *self._mixed.fingerprints()])

    def model_files(self) -> ModelFiles:
        if self.demo:
            return ModelFiles()
        return ModelFiles(self._own.files() | self._mixed.files())

    def knobs(self, cpus: int, demand: Demand, visible_cpus: int = 0) -> list[Knob]:
        if demand.models and self.target.model_name not in demand.models:
            raise BadInput(
                f"No part of load.mix asks the model {self.target.model_name}.",
                "Give server.model_name one that it asks, or leave that out.",
            )
        env = inherited_env(self.spec) | self.spec.env
        return self._model_knobs.knobs(cpus, max(cpus, visible_cpus), demand, env)

    @property
    def _model_knobs(self) -> ModelKnobs:
        model = None if self.demo else self._own.saved
        return ModelKnobs(model, self._batcher, self.inert, self.spec.max_rows)

    def _values(self, settings: Mapping[str, Value], share: Share = _ANY_SHARE) -> Settings:
        return with_defaults(settings, self._batching, share)

    @property
    def _batcher(self) -> Batcher:
        is_here = not (self.spec.image or self.engine.embedded)
        return Batcher(
            name=self.target.model_name,
            folders=self._own.folders_of(self._models.pinned),
            others=self._others,
            own=self._batching,
            binary=self._program[0] if is_here else None,
            by_own_flag=is_on(self._args.flags.get(PER_MODEL)),
            mixed=self._mixed.models,
        )

    def first_guesses(self, cpus: int, demand: Demand) -> list[Settings]:
        guesses = map(self.without_inert, self._model_knobs.guesses(cpus, demand))
        return list(filter(None, guesses))

    def launch(self, settings: Mapping[str, Value], share: Share) -> Launch:
        self.refuse_inert(settings)
        values, today = self._values(settings, share), self._values({}, share)
        new_batching = self._batcher.is_new(values, today)
        name, layout = self.target.model_name, Layout()
        flags: list[Template] = [
            f"--model_name={name}",
            f"--model_base_path={self._own.base}",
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
        base = self._own.base
        launch = Launch((process,), layout.files, layout.links, reads=(str(base), *others))
        models = self._models.text(name, base, share.is_private, layout.mirrors)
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
            return [replace(self._args.ports()[0], host=LOOPBACK)]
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
        caveats = [str(problem) for problem in unexported_variables(self.spec)]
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
            model = self._own.saved if not self.demo and self._own.base.is_dir() else None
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
            *unexported_variables(self.spec),
            *self._model_knobs.problems(demand),
        ]
        if demand:
            problems += self._args.problems(demand.concurrency, demand.in_flight)
        return problems

    def explain(self, log: str) -> Cause | None:
        cause = explain(log)
        if cause and cause.fatal and not cause.ends_start and self.demo and self.engine.embedded:
            return replace(cause, remedy=f"Remove {self._own.base}, and it will be built again.")
        return cause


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
