"""Fills in what a study file leaves open: its load and its seed."""

import secrets

from autotune.files.load_section import TOKEN_KEYS, LoadSpec
from autotune.files.server_section import LLM_PROTOCOLS
from autotune.files.study_file import StudySpec
from autotune.load.inputs.prompts import with_lengths
from autotune.servers.server import Server
from autotune.study.mode import Mode
from autotune.study.objective import Objective
from autotune.study.plan import mix
from autotune.study.plan.plan import (
    Plan,
)


def says_nothing(load: LoadSpec) -> bool:
    """Says whether the user gave no pace and no requests, so that the whole load is a guess."""
    has_pace = load.concurrency or load.request_rate or load.arrivals_file
    has_lengths = any(getattr(load, key) for key in TOKEN_KEYS)
    return not (has_pace or has_lengths or load.batch_size or load.input_data or load.mix)


def complete_load(
    given: LoadSpec, server: Server, mode: type[Mode], objective: Objective
) -> LoadSpec:
    """Fills what the user's load leaves open from the server's default."""
    default = objective.default_load(server)
    filled: dict[str, object] = {"concurrency": mode.concurrency(given, default.concurrency)}
    if says_nothing(given):
        filled["input_data"] = default.input_data
    if given.mix:
        filled["mix"] = mix.with_defaults(given, default, server)
    elif not given.input_file:
        filled["batch_size"] = given.batch_size or default.batch_size
        filled["shape"] = default.shape | given.shape
    if server.demo and given.warmup is None and given.duration is None:
        filled |= {"warmup": 0.5, "duration": 1.5}
    if server.target.protocol not in LLM_PROTOCOLS:
        return given.model_copy(update=filled)
    if not given.input_file:
        filled["output_tokens"] = given.output_tokens or default.output_tokens
        if not (given.prompt_tokens or given.shared_prefix):
            filled["prompt_tokens"] = default.prompt_tokens
    return with_lengths(given.model_copy(update=filled))


def seed_for(asked: StudySpec, earlier: Plan | None = None) -> int:
    """Gives the user's seed, or else that of the study which is resumed, or else a new one."""
    if asked.seed is not None:
        return asked.seed
    if earlier and earlier.spec.seed is not None:
        return earlier.spec.seed
    return secrets.randbelow(10**6)
