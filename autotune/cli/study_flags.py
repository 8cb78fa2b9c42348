"""The flags of `study` and `verify`, each with the key of the study file that it sets."""

import inspect
from collections.abc import Callable
from dataclasses import dataclass, fields
from functools import wraps
from pathlib import Path
from typing import Annotated, Any, get_args

from typer import Option

from autotune.choices import ANY_OTHER_KIND, NAMED_KINDS, OBJECTIVES, either
from autotune.cli import completion
from autotune.cli import options as o
from autotune.cli.options import spelling, text_flag
from autotune.errors import BadInput


class Sets:
    """Marks a flag with the key that it is written over."""

    def __init__(self, *key: str) -> None:
        self.key = key


FOR_COMMAND = Sets()  # a flag that the command reads itself
SEARCH_ONLY = object()  # marks a flag that `verify` lacks
Text = str | None
SERIES_FLAGS = ("metrics_requests", "metrics_latency", "metrics_errors", "metrics_unit")

_KINDS_HELP = f"{', '.join(NAMED_KINDS)}, or a file's {ANY_OTHER_KIND}."
_BUDGET_HELP = (
    "For all phases together. Default: 1h, 340s for a demo, 10m with --attach, "
    "and none with --trials."
)


@dataclass(frozen=True)
class StudyFlags:
    """What `study` or `verify` was given. cli/help_groups.py orders their help."""

    server: Annotated[
        Text, text_flag("KIND", _KINDS_HELP, offers=completion.kinds), Sets("server", "kind")
    ] = None
    model: Annotated[
        Text,
        text_flag("PATH", "A model's folder or file, demo:NAME, or MODULE:FUNCTION."),
        Sets("server", "model"),
    ] = None
    config: Annotated[
        Path | None,
        text_flag("FILE", "A study file. A flag beats the file."),
        FOR_COMMAND,
        SEARCH_ONLY,
    ] = None
    from_: Annotated[
        Text,
        text_flag(
            "STUDY|PROFILE",
            "Build on it: take its study file, leaders and lessons.",
            "--from",
            offers=completion.studies,
        ),
        FOR_COMMAND,
        SEARCH_ONLY,
    ] = None
    trust: Annotated[
        bool,
        Option("--trust", help="With --from: use the command, binary or variables that it names."),
        FOR_COMMAND,
        SEARCH_ONLY,
    ] = False
    name: Annotated[
        Text,
        text_flag("NAME", "The study's name. The same name resumes it.", "--name"),
        Sets("name"),
    ] = None
    model_name: Annotated[
        Text,
        text_flag("NAME", "The served name.", "--model-name", "-m"),
        Sets("server", "model_name"),
    ] = None
    model_version: Annotated[
        Text,
        text_flag("N", "The model's version. Default: the highest."),
        Sets("server", "model_version"),
    ] = None
    signature: Annotated[
        Text,
        text_flag("NAME", "TF Serving's. Default: serving_default."),
        Sets("server", "signature"),
    ] = None
    protocol: Annotated[
        Text,
        text_flag("NAME", "What the load speaks, such as tfserving-rest."),
        Sets("server", "protocol"),
    ] = None
    max_rows: Annotated[
        Text, text_flag("N", "The largest request that must be served."), Sets("server", "max_rows")
    ] = None
    server_binary: Annotated[
        Text, text_flag("PATH", "The server's program, if not on PATH."), Sets("server", "binary")
    ] = None
    python: Annotated[
        Text,
        text_flag("PATH", "The interpreter of a Python function.", "--python"),
        Sets("server", "python"),
    ] = None
    embedded: Annotated[
        bool,
        Option("--embedded", help="Use the embedded engine, not the server."),
        Sets("server", "embedded"),
    ] = False
    image: Annotated[
        Text,
        text_flag("IMAGE", "Run the server in this container image.", "--image"),
        Sets("server", "image"),
    ] = None
    trials: Annotated[
        Text,
        text_flag("N", "Trials to search, the baseline included."),
        Sets("trials"),
        SEARCH_ONLY,
    ] = None
    time_budget: Annotated[Text, text_flag("TIME", _BUDGET_HELP), Sets("time_budget")] = None
    tune: Annotated[
        Text,
        text_flag("GROUPS", "Default: host,process,placement,server."),
        Sets("tune"),
        SEARCH_ONLY,
    ] = None
    objective: Annotated[
        Text,
        text_flag("NAME", f"{either(OBJECTIVES)}.", offers=completion.objectives),
        Sets("objective"),
    ] = None
    slo: Annotated[
        list[str] | None, text_flag("p99=20ms", "A latency limit. May be repeated."), Sets("slo")
    ] = None
    rows: Annotated[Text, text_flag("N", "The size of a bulk job."), Sets("rows")] = None
    memory_limit: Annotated[
        Text, text_flag("SIZE", "The server's peak memory, like 8GiB."), Sets("memory_limit")
    ] = None
    gpu_memory_limit: Annotated[
        Text, text_flag("SIZE", "Its peak memory on its GPUs."), Sets("gpu_memory_limit")
    ] = None
    max_error_rate: Annotated[
        Text,
        text_flag("SHARE", "Requests that may fail, like 0.1%. Default: none."),
        Sets("max_error_rate"),
    ] = None
    tolerance: Annotated[
        Text,
        text_flag("SHARE", "How far an answer may be from the baseline's. Default: 0.1%; LLMs 5%."),
        Sets("tolerance"),
    ] = None
    concurrency: Annotated[o.Concurrency, Sets("load", "concurrency")] = None
    request_rate: Annotated[o.RequestRate, Sets("load", "request_rate")] = None
    request_distribution: Annotated[o.RequestDistribution, Sets("load", "request_distribution")] = (
        None
    )
    burst: Annotated[o.Burst, Sets("load", "burst")] = None
    request_timestamps: Annotated[o.RequestTimestamps, Sets("load", "request_timestamps")] = None
    request_intervals: Annotated[o.RequestIntervals, Sets("load", "request_intervals")] = None
    batch_size: Annotated[o.BatchSize, Sets("load", "batch_size")] = None
    input_data: Annotated[o.InputData, Sets("load", "input_data")] = None
    shape: Annotated[o.Shape, Sets("load", "shape")] = None
    prompt_tokens: Annotated[o.PromptTokens, Sets("load", "prompt_tokens")] = None
    output_tokens: Annotated[o.OutputTokens, Sets("load", "output_tokens")] = None
    shared_prefix: Annotated[o.SharedPrefix, Sets("load", "shared_prefix")] = None
    keep_connections: Annotated[o.KeepConnections, Sets("load", "keep_connections")] = False
    warmup: Annotated[o.Warmup, Sets("load", "warmup")] = None
    duration: Annotated[o.Duration, Sets("load", "duration")] = None
    timeout: Annotated[o.Timeout, Sets("load", "timeout")] = None
    header: Annotated[o.Header, Sets("load", "headers")] = None
    cacert: Annotated[o.Cacert, Sets("server", "tls", "cacert")] = None
    tls_name: Annotated[o.TlsName, Sets("server", "tls", "name")] = None
    insecure: Annotated[o.Insecure, Sets("server", "tls", "insecure")] = False
    server_cpus: Annotated[
        Text, text_flag("CPUS", "The server's pool, like 0-31 or node0."), Sets("server_cpus")
    ] = None
    client_cpus: Annotated[
        Text, text_flag("CPUS", "The load generator's CPUs."), Sets("client_cpus")
    ] = None
    client_host: Annotated[
        Text,
        text_flag("[USER@]HOST", "Send the load from there, over your ssh; or none."),
        Sets("client_host"),
    ] = None
    gpus: Annotated[
        Text,
        text_flag("GPUS", "Numbers, UUIDs, all or none. Default: the best one."),
        Sets("server", "gpus"),
    ] = None
    start_timeout: Annotated[
        Text,
        text_flag("TIME", "How long a server may take to answer. Default: 2m; LLMs more."),
        Sets("start_timeout"),
    ] = None
    seed: Annotated[
        Text, text_flag("N", "For the inputs, the search and the order of runs."), Sets("seed")
    ] = None
    attach: Annotated[
        Text,
        text_flag("PID", "Tune a running server, without a restart."),
        FOR_COMMAND,
        SEARCH_ONLY,
    ] = None
    url: Annotated[
        Text,
        text_flag("URL", "With --attach: where our load goes.", "--url", "-u"),
        FOR_COMMAND,
        SEARCH_ONLY,
    ] = None
    metrics: Annotated[
        Text,
        text_flag("URL", "With --attach: read its Prometheus counters, and send no load."),
        FOR_COMMAND,
        SEARCH_ONLY,
    ] = None
    metrics_requests: Annotated[
        Text,
        text_flag("SERIES", "The counter of its successful requests."),
        FOR_COMMAND,
        SEARCH_ONLY,
    ] = None
    metrics_latency: Annotated[
        Text,
        text_flag("SERIES", "The histogram, summary or sum of their time."),
        FOR_COMMAND,
        SEARCH_ONLY,
    ] = None
    metrics_errors: Annotated[
        Text, text_flag("SERIES", "The counter of its failed requests."), FOR_COMMAND, SEARCH_ONLY
    ] = None
    metrics_unit: Annotated[
        Text,
        text_flag("UNIT", "That time's unit: s, ms, us or ns. Default: from its name."),
        FOR_COMMAND,
        SEARCH_ONLY,
    ] = None
    yes: Annotated[
        bool, Option("--yes", help="With --attach or --client-host: do not ask."), FOR_COMMAND
    ] = False
    dry_run: Annotated[
        bool, Option("--dry-run", help="Show the plan, and start nothing."), FOR_COMMAND
    ] = False
    beside_live: Annotated[
        bool,
        Option("--beside-live", help="Go on although a server here is serving traffic."),
        FOR_COMMAND,
    ] = False
    json: Annotated[o.Json, FOR_COMMAND] = False
    results_dir: Annotated[o.ResultsDir, FOR_COMMAND] = o.RESULTS
    storage: Annotated[o.Storage, FOR_COMMAND, SEARCH_ONLY] = None
    worker_timeout: Annotated[
        Text,
        text_flag("TIME", "With --storage: a worker this silent is dead. Default: 1m."),
        FOR_COMMAND,
        SEARCH_ONLY,
    ] = None
    storage_wait: Annotated[
        Text,
        text_flag("TIME", "With --storage: how long to wait for it. Default: 5m."),
        FOR_COMMAND,
        SEARCH_ONLY,
    ] = None
    host_root: Annotated[o.HostRoot, FOR_COMMAND] = None
    state_dir: Annotated[o.StateDir, FOR_COMMAND] = None

    def given(self, *names: str) -> list[str]:
        """Spells those of these flags that were given."""
        given = (name for name in names if getattr(self, name) not in (None, False))
        return list(map(spelling, given))


def refuse_without_attach(flags: StudyFlags) -> None:
    if given := flags.given("url", "metrics", *SERIES_FLAGS):
        raise BadInput(
            f"{given[0]} does nothing without --attach.",
            "Add --attach PID to tune a running server, or leave it out.",
        )


def keys_of(flags: type) -> dict[str, tuple[str, ...]]:
    """Gives the key that each flag sets. A flag that named none would be lost in silence."""
    keys = {}
    for flag in fields(flags):
        marks = [mark for mark in get_args(flag.type) if isinstance(mark, Sets)]
        if not marks:
            raise TypeError(f"the flag {flag.name} reaches no key: mark it Sets or FOR_COMMAND")
        keys[flag.name] = marks[0].key
    return keys


KEYS = keys_of(StudyFlags)
Command = Callable[..., None]


def takes_study_flags(*, searches: bool) -> Callable[[Command], Command]:
    """Offers the flags after a command's own, and hands them to its last argument as one record."""
    offered = [
        inspect.Parameter(
            flag.name, inspect.Parameter.KEYWORD_ONLY, default=flag.default, annotation=flag.type
        )
        for flag in fields(StudyFlags)
        if searches or SEARCH_ONLY not in get_args(flag.type)
    ]

    def decorate(command: Command) -> Command:
        @wraps(command)
        def with_flags(**given: Any) -> None:
            flags = StudyFlags(**{flag.name: given.pop(flag.name) for flag in offered})
            command(**given, flags=flags)

        *own, _ = inspect.signature(command).parameters.values()
        with_flags.__signature__ = inspect.Signature([*own, *offered])  # type: ignore[attr-defined]
        return with_flags

    return decorate
