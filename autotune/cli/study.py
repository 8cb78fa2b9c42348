"""`study` and `verify`: the commands that start servers."""

import time
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Exit, Option

from autotune.cli import options as o
from autotune.errors import BadInput, Problem

if TYPE_CHECKING:
    from autotune.files.document import Document
    from autotune.host.root import Host
    from autotune.study.plan import Plan
    from autotune.study.setup import Setup


def _text(metavar: str, help: str, *names: str) -> object:
    return Option(*names, metavar=metavar, help=help)


Server = Annotated[
    str | None,
    _text("KIND", "tfserving, triton, onnxruntime, ctranslate2, or command (with --config)."),
]
Model = Annotated[str | None, _text("PATH", "A model's folder or file, or demo:NAME.")]
Name = Annotated[str | None, _text("NAME", "The study's name. The same name resumes it.", "--name")]
TimeBudget = Annotated[str | None, _text("TIME", "For all phases together, like 10m.")]
ServerBinary = Annotated[str | None, _text("PATH", "The server's program, if not on PATH.")]
Embedded = Annotated[bool, Option("--embedded", help="Use the embedded engine, not the server.")]
ServerCpus = Annotated[str | None, _text("CPUS", "The server's pool, like 0-31 or node0.")]
ClientCpus = Annotated[str | None, _text("CPUS", "The load generator's CPUs.")]
StartTimeout = Annotated[str | None, _text("TIME", "How long a server may take. Default: 2m.")]
Objective = Annotated[str | None, _text("NAME", "throughput, max-rate, p99, efficiency or bulk.")]
Slo = Annotated[list[str] | None, _text("p99=20ms", "A latency limit.")]
Gpus = Annotated[str | None, _text("GPUS", "Numbers, UUIDs or all. Default: the best one.")]
Seed = Annotated[str | None, _text("N", "For the inputs, the search and the order of runs.")]


def study(
    server: Server = None,
    model: Model = None,
    config: Annotated[Path | None, _text("FILE", "A study file. A flag beats the file.")] = None,
    name: Name = None,
    model_name: Annotated[
        str | None, _text("NAME", "The served name.", "--model-name", "-m")
    ] = None,
    model_version: Annotated[str | None, _text("N", "Default: the highest.")] = None,
    signature: Annotated[str | None, _text("NAME", "Default: serving_default.")] = None,
    max_rows: Annotated[str | None, _text("N", "The largest request that must be served.")] = None,
    server_binary: ServerBinary = None,
    embedded: Embedded = False,
    trials: Annotated[str | None, _text("N", "Trials to search, the baseline included.")] = None,
    time_budget: TimeBudget = None,
    tune: Annotated[str | None, _text("GROUPS", "Default: host,placement,server.")] = None,
    objective: Objective = None,
    slo: Slo = None,
    rows: Annotated[str | None, _text("N", "The size of a bulk job.")] = None,
    memory_limit: Annotated[str | None, _text("SIZE", "The server's, like 8GiB.")] = None,
    gpu_memory_limit: Annotated[str | None, _text("SIZE", "The server's, on its GPUs.")] = None,
    max_error_rate: Annotated[str | None, _text("SHARE", "Like 0.1%. Default: none.")] = None,
    tolerance: Annotated[str | None, _text("SHARE", "Of an answer's size. Default: 0.1%.")] = None,
    concurrency: o.Concurrency = None,
    request_rate: o.RequestRate = None,
    request_distribution: o.RequestDistribution = None,
    batch_size: o.BatchSize = None,
    input_data: o.InputData = None,
    shape: o.Shape = None,
    warmup: o.Warmup = None,
    duration: o.Duration = None,
    server_cpus: ServerCpus = None,
    client_cpus: ClientCpus = None,
    gpus: Gpus = None,
    start_timeout: StartTimeout = None,
    seed: Seed = None,
    dry_run: Annotated[bool, Option("--dry-run", help="Show the plan, and start nothing.")] = False,
    json: o.Json = False,
    results_dir: o.ResultsDir = o.RESULTS,
    host_root: o.HostRoot = None,
    state_dir: o.StateDir = None,
) -> None:
    """Search for the best settings, and confirm their gain."""
    flags, began = dict(locals()), time.monotonic()
    from autotune.cli.study_flags import override
    from autotune.files.document import Document, read_document
    from autotune.files.study_file import StudySpec
    from autotune.host.root import open_host
    from autotune.study.stored import open_study

    document = read_document(config) if config else Document()
    if not (config or server or name):
        raise BadInput("No server is named.", "Try `autotune study --server tfserving`.")
    if not (config or server):
        document = Document(data=open_study(results_dir, name).asked_again())
    override(document, flags)
    name = document.check(StudySpec).name
    host = open_host(host_root, state_dir)
    _run(
        document,
        host,
        lambda setup, found: setup.plan(found),
        name,
        results_dir,
        json,
        began,
        dry_run,
    )


def verify(
    profile: o.ProfileName,
    trust: o.Trust = False,
    server: Server = None,
    model: Model = None,
    name: Name = None,
    server_binary: ServerBinary = None,
    embedded: Embedded = False,
    time_budget: TimeBudget = None,
    objective: Objective = None,
    slo: Slo = None,
    concurrency: o.Concurrency = None,
    request_rate: o.RequestRate = None,
    batch_size: o.BatchSize = None,
    input_data: o.InputData = None,
    shape: o.Shape = None,
    warmup: o.Warmup = None,
    duration: o.Duration = None,
    server_cpus: ServerCpus = None,
    client_cpus: ClientCpus = None,
    gpus: Gpus = None,
    start_timeout: StartTimeout = None,
    seed: Seed = None,
    json: o.Json = False,
    results_dir: o.ResultsDir = o.RESULTS,
    host_root: o.HostRoot = None,
    state_dir: o.StateDir = None,
) -> None:
    """Measure a profile against its baseline on this host."""
    flags, began = dict(locals()), time.monotonic()
    from autotune.cli.output import open_console
    from autotune.cli.study_flags import override
    from autotune.deploy.profiles import load_profile
    from autotune.deploy.trust import require_trust
    from autotune.host.root import open_host
    from autotune.report.terminal import say
    from autotune.study.journal import unused_name
    from autotune.study.verification import document_for, plan_for

    loaded, host = load_profile(profile), open_host(host_root, state_dir)
    if not (loaded.server or server):
        raise BadInput(f"{profile} names no server to measure.", "Add --server and --model.")
    require_trust(loaded, trust, lambda text: say(open_console(stderr=json), text))
    document = document_for(loaded, host)
    override(document, flags)

    def make_plan(setup: "Setup", problems: list[Problem]) -> "Plan":
        return plan_for(setup, loaded, profile, problems)

    name = name or unused_name(results_dir, "verify")
    _run(document, host, make_plan, name, results_dir, json, began)


def _run(
    document: "Document",
    host: "Host",
    make_plan: Callable[["Setup", list[Problem]], "Plan"],
    name: str | None,
    results: Path,
    json: bool,
    began: float,
    dry_run: bool = False,
) -> None:
    from contextlib import suppress
    from functools import partial

    from autotune.cli.output import open_console, print_json
    from autotune.report.plan import plan_json
    from autotune.report.progress import watching
    from autotune.report.terminal import say
    from autotune.report.verdict import show_next_step, show_verdict, verdict_json
    from autotune.study.conduct import conduct, resumable
    from autotune.study.journal import folder_of, unused_name
    from autotune.study.plan import refuse_mismatch
    from autotune.study.setup import set_up
    from autotune.study.stored import read_study

    console = open_console(stderr=json)
    earlier = resumable(folder_of(results, name)) if name else None
    try:
        with watching(console) as progress:
            setup = set_up(document, host, earlier.plan if earlier else None, progress)
            name = name or unused_name(results, setup.spec.server.kind)
            if dry_run:
                plan = make_plan(setup, [])
                if earlier:
                    refuse_mismatch(name, earlier.plan, plan, finished=bool(earlier.verdict))
                progress.planned(name, plan, 0)
                if json:
                    print_json(plan_json(name, plan))
                return
            done = conduct(setup, partial(make_plan, setup), results, name, progress, began)
    except KeyboardInterrupt:
        with suppress(OSError):  # the terminal may be what went away
            say(console, "\nStopped. The host is as it was, and finished runs are kept.")
            stopped = read_study(folder_of(results, name)) if name else None
            if stopped and stopped.plan.verifies:
                say(console, f"To go on, repeat the command with --name {name}")
            elif stopped:
                show_next_step(console, stopped)
        raise Exit(130) from None
    console.print()
    show_verdict(console, done)
    show_next_step(console, done)
    if json:
        print_json(verdict_json(done))
    raise Exit(done.verdict.exit_code if done.verdict else 1)
