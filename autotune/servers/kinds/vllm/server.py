"""vLLM's OpenAI-style server, with one model from a folder."""

import hashlib
from collections.abc import Callable, Mapping
from dataclasses import replace
from pathlib import Path

from autotune.errors import BadInput, Infeasible, Problem
from autotune.files.server_section import ServerSpec
from autotune.host.machine.listener import LOOPBACK
from autotune.host.machine.network import why_no_own_network
from autotune.knobs import Knob, Settings, Value
from autotune.launch import Launch, Process
from autotune.servers.cache import cached
from autotune.servers.causes import Cause
from autotune.servers.kinds.vllm.flags import (
    CACHED_TOKENS,
    CHUNKED_PREFILL,
    CONFIG,
    DIALECT,
    PIPELINE,
)
from autotune.servers.kinds.vllm.kind import HIDDEN_FLAGS, MODULE, NO_MODEL, PROGRAM
from autotune.servers.kinds.vllm.knobs import (
    DATA_PARALLEL,
    EAGER,
    GPU_PERCENT,
    TENSOR_PARALLEL,
    TOKENS,
    ZERO_IS_AUTOMATIC,
    vllm_guesses,
    vllm_knobs,
)
from autotune.servers.kinds.vllm.log import explain
from autotune.servers.kinds.vllm.memory import why_too_large
from autotune.servers.kinds.vllm.model import Model, read_model
from autotune.servers.language.server import LanguageServer
from autotune.servers.model_files import files_in, named_from
from autotune.servers.programs import find_binary
from autotune.servers.refusals import refuse_remote
from autotune.servers.server import Demand, Room, Share
from autotune.units import parse_number

GET_THE_SERVER = (
    "Install vLLM with `pip install vllm`, and put it on PATH or name it with --server-binary. "
    "With Docker, add --image vllm/vllm-openai instead."
)
CACHE_ROOT = "VLLM_CACHE_ROOT"
# None of these is in the key of its compile cache, so what a trial compiled serves an export.
_PRIVATE = {
    "VLLM_NO_USAGE_STATS": "1",
    "HF_HUB_OFFLINE": "1",
    "VLLM_HOST_IP": LOOPBACK,
    "GLOO_SOCKET_IFNAME": "lo",
    "NCCL_SOCKET_IFNAME": "lo",
}
_WHOLE_PROMPTS = Problem(
    "without chunked prefill, one step must hold the longest prompt",
    f"Take {CHUNKED_PREFILL.off} out of server.args.",
)


class Vllm(LanguageServer):
    dialect = DIALECT
    default_port = 8000
    usual_host = None
    start_timeout_s = 1800
    stray_remedy = (
        "Take --numa-bind out of server.args and VLLM_CPU_OMP_THREADS_BIND out of server.env, "
        "since a study binds the server itself. Or add those CPUs to --server-cpus."
    )

    def __init__(self, spec: ServerSpec, runs_here: bool = True) -> None:
        if not spec.model or spec.model.startswith("demo:"):
            raise BadInput(NO_MODEL.cause, NO_MODEL.remedy)
        refuse_remote(spec)
        if MODULE in (spec.container.entrypoint or ()):  # which takes no `serve`
            container = spec.container.model_copy(update={"entrypoint": ()})
            spec = spec.model_copy(update={"container": container})
        super().__init__(spec, runs_here)
        if self.arguments.value(CONFIG):
            raise BadInput(HIDDEN_FLAGS.cause, HIDDEN_FLAGS.remedy)
        self._folder = Path(str(spec.model)).absolute()
        self._model = read_model(self._folder) if runs_here or self._folder.exists() else Model()
        self._program, self.engine = find_binary(spec, PROGRAM, runs_here, GET_THE_SERVER)
        if self.arguments.value(CHUNKED_PREFILL) == "false":
            self.inert = {TOKENS: _WHOLE_PROMPTS}
        splits = (DIALECT.knobs[TENSOR_PARALLEL], DIALECT.knobs[DATA_PARALLEL], PIPELINE)
        self.takes_best_gpu = all(self.arguments.whole_number(flag, 1) == 1 for flag in splits)
        self.resolve(str(self._folder), usual_name=str(self._folder))

    def prepare(self, say: Callable[[str], None]) -> None:
        if (folder := self._compile_cache()) and not self.dry_run:
            folder.mkdir(mode=0o755, parents=True, exist_ok=True)

    def _compile_cache(self) -> Path | None:
        """Names the folder that outlives a trial's container. On the host, vLLM keeps its own."""
        spec = self.spec
        if not spec.image or spec.container.user or CACHE_ROOT in spec.env:
            return None
        # It holds code, so no image runs what another one wrote.
        name = hashlib.sha256(spec.image.encode()).hexdigest()[:12]
        return cached(Path("vllm", name), "load compiled code")

    def weights(self) -> dict[str, Path]:
        return named_from(self._folder, files_in(self._folder))

    def usual_knobs(self, cpus: int, demand: Demand) -> list[Knob]:
        return vllm_knobs(demand)

    def todays_value(self, knob: Knob) -> Value:
        text = self.arguments.value(DIALECT.knobs[knob.name])
        if knob.name == GPU_PERCENT and text is not None:
            return knob.accepts.parse(round(100 * parse_number(text)))
        return super().todays_value(knob)

    def knobs(self, cpus: int, demand: Demand, visible_cpus: int = 0) -> list[Knob]:
        # Eager mode is often left on from a first try, and is seldom the faster.
        return [
            replace(knob, named_only=False) if knob.name == EAGER and knob.default else knob
            for knob in super().knobs(cpus, demand)
        ]

    def first_guesses(self, cpus: int, demand: Demand) -> list[Settings]:
        first: Settings = {EAGER: False} if self.today[EAGER] else {}
        guesses = (first | guess for guess in vllm_guesses(demand))
        return [self.without_inert(guess) for guess in guesses]

    def flag_words(self, name: str, value: Value) -> list[str]:
        if name in ZERO_IS_AUTOMATIC and not value:
            return []
        return super().flag_words(name, int(value) / 100 if name == GPU_PERCENT else value)

    def launch(self, settings: Mapping[str, Value], share: Share) -> Launch:
        changed = self.changed_flags(settings)
        split = int(self.values(settings).get(TENSOR_PARALLEL, 1))
        if self._model.heads % split:
            raise Infeasible(
                f"{self._model.heads} attention heads do not divide among {split} GPUs"
            )
        env, cache = {}, None
        if share.is_private:
            changed[CACHED_TOKENS] = CACHED_TOKENS.words(True)  # for the cached share
            env, cache = dict(_PRIVATE), self._compile_cache()
        if cache:
            env[CACHE_ROOT] = str(cache)
        process = Process(
            argv=(self._program, "serve", str(self._folder), *self.flags(changed, share)),
            env=env,
            directory="/",
            listens_everywhere=True,  # its workers do, whatever --host says
        )
        reads = (str(self._folder), *self.side_files())
        return Launch((process,), reads=reads, writes=(str(cache),) if cache else ())

    def why_not_one_address(self) -> Problem | None:
        return Problem(self.exposure().cause)

    def exposure(self) -> Problem:
        return Problem(
            "vLLM's workers may open ports on every interface",
            "Run the study with sudo, and name vllm in full with --server-binary. "
            "With `user` in the study file, the server still runs as you.",
        )

    def why_too_large(self, settings: Mapping[str, Value], room: Room) -> str | None:
        return why_too_large(self._model, self.arguments, self.values(settings), room)

    def caveats(self, settings: Mapping[str, Value]) -> list[str]:
        spec, caveats = self.spec, super().caveats(settings)
        if not spec.env.keys() & {"VLLM_NO_USAGE_STATS", "VLLM_DO_NOT_TRACK", "DO_NOT_TRACK"}:
            caveats.append(
                "vLLM reports usage statistics to its makers, which the study turned off. "
                "To do so here, add VLLM_NO_USAGE_STATS=1 to server.env."
            )
        if spec.image and CACHE_ROOT not in spec.env:
            caveats.append(f"Each new container compiles again, unless {CACHE_ROOT} is a volume.")
        return caveats + [str(problem) for problem in self._shared_memory(settings)]

    def problems(self, demand: Demand | None = None) -> list[Problem]:
        problems = [*super().problems(demand), *self._shared_memory({})]
        if obstacle := why_no_own_network():
            exposure = self.exposure()
            problems.append(Problem(f"{exposure.cause}, and {obstacle}.", exposure.remedy))
        spec = self.spec
        if spec.image and spec.container.user and CACHE_ROOT not in spec.env:
            remedy = f"Mount a folder that its user can write, and name it as {CACHE_ROOT}."
            problems.append(Problem("Each run's container compiles the model again.", remedy))
        return problems

    def _shared_memory(self, settings: Mapping[str, Value]) -> list[Problem]:
        container = self.spec.container
        is_split = self.values(settings).get(TENSOR_PARALLEL, 1) != 1
        if not (self.spec.image and is_split) or container.ipc or container.shm_size:
            return []
        cause = "On several GPUs, vLLM needs more shared memory than a container has by default."
        return [Problem(cause, "Set shm_size or `ipc: host` under server.container.")]

    def explain(self, log: str) -> Cause | None:
        return explain(log)
