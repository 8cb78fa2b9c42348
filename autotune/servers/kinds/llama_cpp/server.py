"""llama.cpp's llama-server, with one GGUF model."""

import os
from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import cached_property
from pathlib import Path

from autotune.errors import Infeasible, Problem
from autotune.files.server_section import ServerSpec
from autotune.host.machine.listener import LOOPBACK
from autotune.knobs import Choice, Knob, Settings, Value
from autotune.launch import Launch, Process
from autotune.load.protocols.control import get_json, reading_answer
from autotune.servers import demos
from autotune.servers.causes import Cause
from autotune.servers.kinds.llama_cpp.flags import CONTEXT, DIALECT, EMBEDDINGS, MODEL, PROJECTOR
from autotune.servers.kinds.llama_cpp.kind import DEMOS, PROGRAM, REPOSITORY
from autotune.servers.kinds.llama_cpp.knobs import (
    BATCH,
    CACHE_BITS,
    CACHE_K,
    CACHE_V,
    FLASH_ATTN,
    KV_UNIFIED,
    MOST_SLOTS,
    PARALLEL,
    THREADS,
    THREADS_BATCH,
    UBATCH,
    llama_guesses,
    llama_knobs,
)
from autotune.servers.kinds.llama_cpp.log import explain
from autotune.servers.kinds.llama_cpp.model import Model, read_model
from autotune.servers.kinds.llama_cpp.slots import Slots
from autotune.servers.language.flags import Flag
from autotune.servers.language.server import LanguageServer
from autotune.servers.programs import find_binary
from autotune.servers.refusals import refuse_remote
from autotune.servers.server import LANGUAGE_START_S, Demand, Room, Share
from autotune.units import counted, format_size

GET_THE_SERVER = (
    "Install llama.cpp with `brew install llama.cpp` or `conda install -c conda-forge llama.cpp`, "
    "or take a release from github.com/ggml-org/llama.cpp. Then put llama-server on PATH, or name "
    f"it with --server-binary. With Docker, add --image {REPOSITORY}:server instead."
)
LARGE_CACHE_BYTES = 2**32
DEMO_TOKENS = 8192  # the context of its model, for a plan that is made before that is fetched
_ASK_S = 30.0
_IN_THE_IMAGE = f"/app/{PROGRAM}"  # which is not on its PATH
_UNQUANTISED = ("f32", "f16", "bf16")
_WHOLE_INPUTS = Problem(
    "an image or a text to embed must fit in one pass, so less would refuse some",
    "Give it in server.args.",
)


class LlamaCpp(LanguageServer):
    dialect = DIALECT
    default_port = 8080
    usual_host = LOOPBACK
    takes_best_gpu = False  # it spreads a model over all that it sees
    start_timeout_s = LANGUAGE_START_S
    stray_remedy = (
        "Take --cpu-mask, --cpu-range and --numa out of server.args, since a study binds the "
        "server itself. Or add those CPUs to --server-cpus."
    )

    def __init__(self, spec: ServerSpec, runs_here: bool = True) -> None:
        refuse_remote(spec)
        super().__init__(spec, runs_here)
        self.demo = demos.find_demo(DEMOS, spec.model)
        if self.demo:
            self._base = self.demo.base()
            self._file = self._base / str(demos.VERSION) / f"{self.demo.name}.gguf"
        else:
            self._file = Path(str(spec.model)).absolute()
            if runs_here or self._file.exists():
                self._file = self._model.parts[0]
        self._program, self.engine = find_binary(spec, PROGRAM, runs_here, GET_THE_SERVER)
        if (spec.image or "").startswith(REPOSITORY) and not spec.binary:
            self._program = _IN_THE_IMAGE
        if self.arguments.value(PROJECTOR) or self.arguments.value(EMBEDDINGS):
            self.inert = dict.fromkeys((BATCH, UBATCH), _WHOLE_INPUTS)
        self._context = self.arguments.whole_number(CONTEXT, 0)
        self._names_slots = self.arguments.whole_number(DIALECT.knobs[PARALLEL], -1) > 0
        self.resolve(self.demo.model if self.demo else str(self._file), self._file.name)

    @cached_property
    def _model(self) -> Model:
        if self.demo and not self._file.exists():
            return Model((self._file,), DEMO_TOKENS, keys=0, values=0)
        return read_model(self._file)

    def prepare(self, say: Callable[[str], None]) -> None:
        if self.demo:
            self.demo.build(self._base, say)

    def weights(self) -> dict[str, Path]:
        return {part.name: part for part in self._model.parts}

    def fingerprint(self) -> str:
        return self._base.name if self.demo else super().fingerprint()

    def usual_knobs(self, cpus: int, demand: Demand) -> list[Knob]:
        return llama_knobs(cpus, demand)

    def todays_value(self, knob: Knob) -> Value:
        text = self.arguments.value(DIALECT.knobs[knob.name])
        if knob.name in (PARALLEL, KV_UNIFIED) and not self._names_slots:
            return knob.default  # whatever --kv-unified says
        if knob.name == KV_UNIFIED and text is None:
            return False
        if knob.name == PARALLEL:
            return min(int(str(text)), MOST_SLOTS)
        if text == "auto" or (text == "-1" and knob.name in (THREADS, THREADS_BATCH)):
            return knob.default
        return super().todays_value(knob)

    def knobs(self, cpus: int, demand: Demand, visible_cpus: int = 0) -> list[Knob]:
        knobs = {knob.name: knob for knob in super().knobs(cpus, demand)}
        if not self.today[KV_UNIFIED]:
            # In a shared cache, one request beyond today's context could fail all the others.
            knobs[KV_UNIFIED] = replace(knobs[KV_UNIFIED], search=Choice((False,)))
        if cpus == 1:
            for name in knobs.keys() & {THREADS, THREADS_BATCH}:
                knobs[name] = replace(knobs[name], search=_or_one(knobs[name].default))
        return list(knobs.values())

    def first_guesses(self, cpus: int, demand: Demand) -> list[Settings]:
        guesses = llama_guesses(cpus, demand)
        return [self.without_inert(guess) for guess in guesses]

    def flag_words(self, name: str, value: Value) -> list[str]:
        if name == FLASH_ATTN and isinstance(value, bool):
            value = "on" if value else "off"
        if name == THREADS_BATCH and not value:
            return []
        return super().flag_words(name, value)

    def launch(self, settings: Mapping[str, Value], share: Share) -> Launch:
        values, changed = self.values(settings), self.changed_flags(settings)
        if values.get(FLASH_ATTN) is False and values.get(CACHE_V, "f16") not in _UNQUANTISED:
            raise Infeasible(f"a quantised {CACHE_V} needs flash attention")
        changed |= self._slot_flags(values)
        if values.get(THREADS) == 0:
            # By itself it counts the whole host's cores, whatever it is bound to.
            cores = len(share.cores) or share.cpus
            changed[DIALECT.knobs[THREADS]] = self.flag_words(THREADS, cores)
        process = Process(
            argv=(self._program, *MODEL.words(str(self._file)), *self.flags(changed, share)),
            env={"LLAMA_OFFLINE": "1"} if share.is_private else {},
            directory="/",
        )
        parts = self._model.parts if self._file.exists() else (self._file,)
        return Launch((process,), reads=(*map(str, parts), *self.side_files()))

    def _slots(self, values: Mapping[str, Value]) -> Slots:
        trained = self._model.trained_tokens
        count, is_shared = int(self.today[PARALLEL]), bool(self.today[KV_UNIFIED])
        today = Slots(count, is_shared, self._context or trained, trained)
        if self._keeps_slots(values):
            return today
        return today.changed_to(int(values[PARALLEL]), bool(values[KV_UNIFIED]))

    def _keeps_slots(self, values: Mapping[str, Value]) -> bool:
        return all(values[name] == self.today[name] for name in (PARALLEL, KV_UNIFIED))

    def _slot_flags(self, values: Mapping[str, Value]) -> dict[Flag, list[str]]:
        """Spells out all three flags if one changes, since each one's default hangs on another."""
        if self._keeps_slots(values):
            return {}
        flags = {DIALECT.knobs[n]: self.flag_words(n, values[n]) for n in (PARALLEL, KV_UNIFIED)}
        return flags | {CONTEXT: CONTEXT.words(self._slots(values).cache_tokens)}

    def _cache_bytes(self, values: Mapping[str, Value]) -> int:
        key_bits, value_bits = (CACHE_BITS[str(values.get(n, "q4_0"))] for n in (CACHE_K, CACHE_V))
        token_bits = self._model.keys * key_bits + self._model.values * value_bits
        return int(self._slots(values).cache_tokens * token_bits / 8)

    def why_too_large(self, settings: Mapping[str, Value], room: Room) -> str | None:
        values = self.values(settings)
        if not self._context and self._keeps_slots(values):
            return None  # it then cuts its cache to fit
        needed = self._model.size_bytes + self._cache_bytes(values)
        if room.gpu_bytes is None:
            return None
        available = room.host_bytes + sum(room.gpu_bytes)
        if needed <= available:
            return None
        return (
            f"the model and a cache of {self._slots(values).cache_tokens:,} tokens need "
            f"{format_size(needed)}, and there is {format_size(available)}"
        )

    def caveats(self, settings: Mapping[str, Value]) -> list[str]:
        values, caveats = self.values(settings), super().caveats(settings)
        if not self._keeps_slots(values):
            slots = self._slots(values)
            caveats.append(
                f"--ctx-size {slots.cache_tokens} keeps each request's context of "
                f"{slots.request_tokens:,} tokens. Change it together with --parallel."
            )
        return caveats

    def problems(self, demand: Demand | None = None) -> list[Problem]:
        problems = super().problems(demand)
        cache_bytes = self._cache_bytes(self.today)
        if not self._context and cache_bytes > LARGE_CACHE_BYTES:
            cause = (
                f"Every candidate keeps the model's whole context of "
                f"{self._model.trained_tokens:,} tokens, which takes {format_size(cache_bytes)}."
            )
            remedy = "If your requests are shorter, give --ctx-size in server.args: more slots fit."
            problems.append(Problem(cause, remedy))
        inherited = {name for name in os.environ if name.startswith("LLAMA_ARG_")}
        if not self.spec.image and (names := sorted(inherited - self.spec.env.keys())):
            cause = f"Runs inherit {', '.join(names)}, which exports do not."
            problems.append(Problem(cause, "Unset that, and put it in server.env."))
        return problems

    def unlike_settings(
        self, settings: Mapping[str, Value], launch: Launch, address: str
    ) -> Problem | None:
        with reading_answer(address):
            slots = get_json(address, "/props", _ASK_S, self.target.access)["total_slots"]
        wanted = self.values(settings)[PARALLEL]
        if slots == wanted:
            return None
        return Problem(
            f"the server has {counted(slots, 'slot')}, and not {wanted}",
            "An older build has other defaults. Give today's --parallel in server.args.",
        )

    def explain(self, log: str) -> Cause | None:
        return explain(log)


def _or_one(threads: Value) -> Choice:
    """Gives the counts of threads worth trying on a single CPU."""
    return Choice((threads,) if int(threads) <= 1 else (1, threads))
