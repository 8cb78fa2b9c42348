"""NVIDIA Triton: the real tritonserver, or the one in NVIDIA's wheel."""

import os
from collections.abc import Callable, Mapping
from dataclasses import replace

from autotune.errors import BadInput, Problem
from autotune.files.load_section import LoadSpec, PartSpec
from autotune.files.server_section import ServerSpec
from autotune.host.machine.gpus import visible_gpus
from autotune.knobs import CHUNK_SIZE, Knob, Settings, Value
from autotune.launch import Launch, Process, Symbol, Template
from autotune.load.tensors import Signature
from autotune.load.traffic import Target
from autotune.servers import demos
from autotune.servers.causes import Cause
from autotune.servers.kinds.triton import notes
from autotune.servers.kinds.triton.args import args_of
from autotune.servers.kinds.triton.config import CONFIG, parse_config
from autotune.servers.kinds.triton.edit import diff
from autotune.servers.kinds.triton.endpoints import PORT_STEP, PROTOCOLS, Endpoints
from autotune.servers.kinds.triton.instances import names_devices, policy_flags
from autotune.servers.kinds.triton.lineup import demo_lineup, open_lineup
from autotune.servers.kinds.triton.lineup_knobs import LineupKnobs
from autotune.servers.kinds.triton.loaded import differences, loaded_config
from autotune.servers.kinds.triton.log import explain
from autotune.servers.kinds.triton.models import files_of, fingerprint, signature_of
from autotune.servers.kinds.triton.opening import lookup_of
from autotune.servers.kinds.triton.program import MODELS, find_program
from autotune.servers.kinds.triton.repository import Repository
from autotune.servers.kinds.triton.surroundings import Surroundings
from autotune.servers.kinds.triton.tuned import (
    Tuned,
    batches_of,
    full_batch_of,
    global_pool_flags,
    most_rows_of,
    tune,
)
from autotune.servers.model_files import ModelFiles
from autotune.servers.onnx_demos import ONNX_DEMOS
from autotune.servers.pbtxt.file import refuse
from autotune.servers.refusals import refuse_remote
from autotune.servers.server import (
    Batches,
    Demand,
    Neighbour,
    Port,
    Server,
    Share,
    default_concurrency,
)


class Triton(Server):
    port_step = PORT_STEP
    stray_remedy = (
        "Give the model a thread count, such as intra_op_thread_count, in its config or under "
        "`baseline`: with none, ONNX Runtime pins a thread to each of the host's cores."
    )

    def __init__(self, spec: ServerSpec, runs_here: bool = True) -> None:
        _check(spec)
        self.demo = demo = demos.find_demo(ONNX_DEMOS, spec.model, spec.model_version)
        gpus = visible_gpus(spec.gpus, os.environ | spec.env) if runs_here else []
        lineup = demo_lineup(spec, demo) if demo else open_lineup(spec, gpus if runs_here else None)
        self._lineup, self._models, spec = lineup, lineup.models, lineup.spec
        self._args = args_of(spec)
        self.may_pin_itself = bool(self._args.all("host-policy"))
        ours = [model.path for model in self._models] if lineup.has_folders else []
        self._surroundings = Surroundings(spec, self._args, ours)
        self._program = find_program(spec, self._models, demo is not None, runs_here)
        self.engine = self._program.engine
        self._gpus = 0 if self._program.hides_gpus else len(gpus if runs_here else spec.gpus)
        self.takes_best_gpu = not (
            self._program.hides_gpus or any(names_devices(each.config) for each in self._models)
        )
        self._knobs = LineupKnobs(lineup, self._args, self._gpus)
        self._own = self._knobs.settings_of
        self.inert = self._knobs.inert()
        self._endpoints = Endpoints(self._args.flags, spec.protocol, loopback=self.engine.embedded)
        protocol = self._endpoints.protocol
        self.target = Target(protocol, lineup.first.model.name, lineup.first.version)
        self.default_port = self.ports()[0].number
        self.spec = spec.model_copy(update={"protocol": protocol, "embedded": self.engine.embedded})

    def prepare(self, say: Callable[[str], None]) -> None:
        refuse(self._lineup.missing)
        if not self.dry_run:
            self._program.prepare(say)
        if self.demo:
            self.demo.build(self._models[0].path, say)

    def default_load(self) -> LoadSpec:
        if self.demo:
            return self.demo.load
        first = self._lineup.first
        # One model's rows would become every part's.
        rows = None if self._lineup.is_mix else first.client_rows or first.model.fixed_rows
        return LoadSpec(concurrency=default_concurrency(), batch_size=rows)

    def signature(self) -> Signature | None:
        return self.signature_of(self.target)

    def target_of(self, part: PartSpec) -> Target:
        target = super().target_of(part)
        return replace(target, version=self._lineup.asked[target.model_name].version)

    def signature_of(self, target: Target) -> Signature | None:
        return signature_of(self._lineup.family_of(target.model_name))

    def fingerprint(self) -> str:
        return self._models[0].path.name if self.demo else fingerprint(self._models)

    def model_files(self) -> ModelFiles:
        return ModelFiles() if self.demo else files_of(self._models)

    def knobs(self, cpus: int, demand: Demand, visible_cpus: int = 0) -> list[Knob]:
        return self._knobs.knobs(cpus, demand, visible_cpus)

    def first_guesses(self, cpus: int, demand: Demand) -> list[Settings]:
        return self._knobs.guesses(cpus, demand)

    def launch(self, settings: Mapping[str, Value], share: Share) -> Launch:
        self.refuse_inert(settings)
        self._knobs.refuse_unowned(settings)
        configs = self._configs(settings, share)
        repository = self._repository(configs, share)
        loading = self._surroundings.flags(share)
        flags: list[Template] = [
            ("--model-repository=", Symbol.FILES, f"/{MODELS}"),
            *loading,
            *self._endpoints.flags(share),
            *self._endpoints.guard_flags(share, loading),
            *policy_flags(max(each.bound for each in configs.values()), share),
            *self._global_pool_flags(share),
        ]
        reads = [str(model.path) for model in self._models]
        reads += sorted(str(entry.path) for entry in self._surroundings.selection(share).linked)
        directory = self.spec.directory
        if self.spec.image:  # it gets no more of the host's folder than it needs
            needed = self._surroundings.in_directory(flag.value or "" for flag in self._args.flags)
            reads += needed
            directory = directory if needed else None
        program, *engines_own = self._program.argv()
        process = Process(
            # The last of two flags wins, so the user's come first.
            argv=(program, *self._args.words(share), *engines_own, *flags),
            env=self._program.env(self.spec.env),
            gpus=() if self._program.hides_gpus else None,
            directory=directory or "/",
            kill_at_once=share.is_private,
            listens_everywhere=not share.for_trial and any(not p.host for p in self.ports()),
        )
        companions = {} if share.for_trial else self._companions(configs)
        links = repository.links | self._program.links()
        return Launch(
            (process,), repository.files, links, reads=tuple(reads), companions=companions
        )

    def _repository(self, configs: Mapping[str, Tuned], share: Share) -> Repository:
        repository = Repository(self.spec, shelter=share.is_private)
        for model in self._models:
            entries = list(model.entries)
            if model.name in self._lineup.asked and not share.for_trial:
                entries += map(str, self._lineup.asked[model.name].other_versions)
            repository.add_model(model.name, model.path, entries, configs[model.name].text)
        for entry in sorted(self._surroundings.selection(share).linked, key=lambda e: e.name):
            repository.add_unchanged(entry)
        return repository

    def versions(self) -> list[int]:
        return self._versions_of(self._lineup.first.model.name)

    def versions_by_model(self) -> dict[str, list[int]]:
        names = self._lineup.asked if self._lineup.is_mix else ()
        return {name: self._versions_of(name) for name in names}

    def _versions_of(self, name: str) -> list[int]:
        asked = self._lineup.asked[name]
        return sorted([asked.version, *asked.other_versions])

    def batches(self, settings: Mapping[str, Value]) -> Batches:
        chunk = {CHUNK_SIZE: settings[CHUNK_SIZE]} if CHUNK_SIZE in settings else {}
        tuned = self._lineup.tuned
        each = [batches_of(m, self._own(m, settings) | chunk, self._gpus) for m in tuned]
        rows = max((batches.rows or 0 for batches in each), default=0)
        return Batches(rows or None, max((batches.at_once for batches in each), default=1))

    def full_batches(self, settings: Mapping[str, Value]) -> dict[str, int]:
        return {
            model.name: full_batch_of(model, self._own(model, settings), self._gpus)
            for model in self._lineup.tuned
        }

    def unlike_settings(
        self, settings: Mapping[str, Value], launch: Launch, address: str
    ) -> Problem | None:
        for model in self._models:
            if model.called:
                continue
            config_file = lookup_of(self.spec).config_in(model.path)
            written = parse_config(launch.files.get(f"{MODELS}/{model.name}/{config_file}", ""))
            loaded = loaded_config(address, self.target, model.name)
            if found := list(differences(loaded, written.config, self._own(model, settings))):
                return Problem(
                    f"Triton loaded {model.name} with {', '.join(found)}",
                    f"A backend or an agent sets that: write it into {config_file} as loaded, "
                    "or stop that from setting it.",
                )
        return None

    def why_not_one_address(self) -> Problem | None:
        return None

    def ports(self) -> list[Port]:
        return self._endpoints.ports()

    def neighbours(self) -> list[Neighbour]:
        others = sorted(entry.name for entry in self._surroundings.shipped.loaded)
        used = [model.name for model in self._models if model.name not in self._lineup.asked]
        return list(map(Neighbour, [*used, *others]))

    def _companions(self, configs: Mapping[str, Tuned]) -> dict[str, str]:
        """Gives the tuned config, and what differs from the user's, for people to read."""
        changes = "".join(
            diff(
                model.saved or model.text or "",
                configs[model.name].text or "",
                f"{model.name}/{lookup_of(self.spec).config_in(model.path)}",
            )
            for model in self._models
        )
        first = self._models[0]
        text = configs[first.name].text if first.tuned and not self._lineup.is_mix else None
        return ({} if text is None else {CONFIG: text}) | {"config.diff": changes}

    def caveats(self, settings: Mapping[str, Value]) -> list[str]:
        own = [
            caveat
            for model in self._models
            if model.tuned or model.name in self._lineup.asked
            for caveat in notes.caveats(model, self._own(model, settings), self._lineup)
        ]
        return own + notes.version_caveats(self._lineup) + self._surroundings.caveats()

    def problems(self, demand: Demand | None = None) -> list[Problem]:
        own = [each for model in self._models for each in notes.problems(model, self._args)]
        shared = self._knobs.shared_threads.problems()
        return [*self._lineup.warnings, *own, *shared, *self._args.problems()]

    def most_rows(self, settings: Mapping[str, Value]) -> int | None:
        return self.most_rows_of(self.target, settings)

    def most_rows_of(self, target: Target, settings: Mapping[str, Value]) -> int | None:
        family = self._lineup.family_of(target.model_name)
        own = self._own(family[0], settings) if self._lineup.is_mix else settings
        return most_rows_of(family, own)

    def explain(self, log: str) -> Cause | None:
        return explain(log)

    def _configs(self, settings: Mapping[str, Value], share: Share) -> dict[str, Tuned]:
        return {
            model.name: tune(model, self._own(model, settings), self._gpus, share)
            for model in self._models
        }

    def _global_pool_flags(self, share: Share) -> list[str]:
        pooled = next(filter(self._args.inert_knobs, self._models), None)
        return global_pool_flags(pooled, self._args.all("backend-config"), share) if pooled else []


def _check(spec: ServerSpec) -> None:
    if spec.protocol not in (None, *PROTOCOLS):
        raise BadInput(
            f"A triton study speaks {' or '.join(PROTOCOLS)}, not {spec.protocol}.",
            "Choose one of those, or leave server.protocol out.",
        )
    refuse_remote(spec)
