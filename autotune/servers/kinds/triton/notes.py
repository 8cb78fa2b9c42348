"""Says what a user should know about a model before its study, and about the settings after."""

from collections.abc import Mapping

from tritonclient.grpc.model_config_pb2 import ModelInstanceGroup

from autotune.errors import Problem
from autotune.knobs import BATCH_LIMIT, Value
from autotune.servers.kinds.triton.args import TritonArgs
from autotune.servers.kinds.triton.backends import takes_only_full_batches
from autotune.servers.kinds.triton.instances import CPU
from autotune.servers.kinds.triton.knobs import (
    BATCHING,
    HOST_POLICY,
    PREFERRED,
    device_of,
    parameter,
    threads_in_use,
)
from autotune.servers.kinds.triton.lineup import Lineup
from autotune.servers.kinds.triton.models import Model
from autotune.servers.refusals import refused_above
from autotune.units import counted


def problems(model: Model, args: TritonArgs) -> list[Problem]:
    """Returns warnings about what a study of this model leaves untuned or measures otherwise."""
    config, name, found = model.completed, model.name, []

    def add(cause: str, remedy: str = "") -> None:
        found.append(Problem(cause, remedy))

    if config.response_cache.enable:
        remedy = "For exports to have it on, put --cache-config in server.args."
        if args.all("cache-config"):
            remedy = "Exports have it on."
        cause = f"The response cache of {name} is off, or it would answer the repeated requests."
        add(cause, remedy)
    defined = {each.partition(",")[0] for each in args.all("host-policy")}
    if policies := sorted({group.host_policy for group in config.instance_group} - {"", *defined}):
        add(
            f"{name} names the host policy {', '.join(policies)}, which only a flag can define.",
            "Put your --host-policy flags in server.args.",
        )
    if config.HasField("sequence_batching"):
        add(
            f"{name} takes sequences, so its batching is not tuned.",
            "Each request is measured as a whole sequence, with a start and an end.",
        )
    elif model.limit_is_unknown and model.tuned and config.input and config.output:
        add(
            f"Only a running Triton knows whether {name} can batch, so that is not tuned.",
            f"If it can, write its {BATCH_LIMIT} into its config.",
        )
    elif model.tuned and not (config.input and config.output):
        if not config.max_batch_size:
            add(
                f"Only a running Triton knows whether {name} can batch, so that is not tuned.",
                f"Write its inputs, outputs and {BATCH_LIMIT} into its config.",
            )
    elif model.tuned and not config.max_batch_size:
        add(
            f"{name} has {BATCH_LIMIT}: 0, so it cannot batch.",
            "If its tensors all start with the rows, set a limit and drop that size from its dims.",
        )
    elif model.tuned and _merges_unasked(model) and model.is_complete:
        add(
            f"Triton gives {name} a dynamic batcher though its config names none, so the baseline "
            "may merge requests, and batching cannot be turned off.",
            f"A {PREFERRED} of 1 with no delay merges nothing.",
        )
    if model.is_passed_over:
        add(
            f"The version_policy of {name} serves a newer version than the one that is measured.",
            "Leave the version out to measure the newest.",
        )
    if model.tuned and any(g.kind == ModelInstanceGroup.KIND_MODEL for g in config.instance_group):
        add(f"{name} places itself (KIND_MODEL), so its instances are not tuned.")
    return found + _thread_problems(model)


def _merges_unasked(model: Model) -> bool:
    is_added = model.completed.HasField(BATCHING) and not model.config.HasField(BATCHING)
    return is_added and not takes_only_full_batches(model.behaviour, model.config)


def _thread_problems(model: Model) -> list[Problem]:
    backend, found = model.behaviour, []
    if unset := _unset_counts(model, {}):
        cause = (
            f"{model.name} sets no {unset}, so {backend.title} would put a thread on every core "
            "of the machine, outside the server's CPUs too."
        )
        remedy = (
            "The baseline, other runs and exports are given one for each of the server's cores."
        )
        found.append(Problem(cause, remedy))
    if model.tuned and backend.threads_since and backend.threads:
        names = " and ".join(each.name for each in backend.threads)
        cause = f"A Triton before {backend.threads_since} ignores {names}."
        found.append(Problem(cause, "On such a one, pin them under `space`."))
    elif model.tuned and backend.threads_since:
        cause = f"The threads of {model.name} are not tuned, since this Triton cannot set them."
        found.append(Problem(cause, f"Use Triton {backend.threads_since} or later."))
    return found


def _unset_counts(model: Model, settings: Mapping[str, Value]) -> str:
    """Names the thread counts that a launch writes because the settings leave them open."""
    return " or ".join(
        each.name
        for each in threads_in_use(model)
        if each.counts_the_machine and not settings.get(each.name, parameter(model, each.name))
    )


def caveats(model: Model, settings: Mapping[str, Value], lineup: Lineup) -> list[str]:
    """Returns what to know before deploying a model with these settings of its own."""
    found = []
    rows = int(settings.get(BATCH_LIMIT, 0))
    if 0 < rows < model.completed.max_batch_size:
        found.append(_lowered_limit(model.name, rows, lineup))
    limit = rows or model.completed.max_batch_size
    if settings.get(BATCHING) is False and model.completion.adds_batcher and limit > 1:
        found.append(
            f"Triton gives {model.name} a dynamic batcher even with {BATCHING}: false, as it did "
            "when these settings were measured."
        )
    if unset := _unset_counts(model, settings):
        found.append(
            f"The settings give {model.name} no {unset}, so its config gets a count that fits the "
            "server's cores, as in the study. Change it for a host of another size."
        )
    devices = {device_of(name) for name, count in settings.items() if count} - {None}
    if CPU in devices and len(devices) > 1:
        found.append(
            f"{model.name} runs on both GPU and CPU. Triton gives a request to whichever is free, "
            "so the slower kind sets the tail of the latency."
        )
    if settings.get(HOST_POLICY) == "split":
        found.append(
            "The config binds its instances only together with the --host-policy flags of the "
            "exported command. Without them Triton loads it, and binds nothing."
        )
    return found


def _lowered_limit(name: str, rows: int, lineup: Lineup) -> str:
    if name not in lineup.asked:
        return f"A client that calls {name} itself may now send at most {rows} rows."
    if not lineup.is_mix:
        return refused_above(rows)
    return (
        f"{name} refuses requests of more than {counted(rows, 'row')}. "
        "If clients send larger ones, study again with a max_rows in its part of the mix."
    )


def version_caveats(lineup: Lineup) -> list[str]:
    """Names the versions that real clients get, and that were not measured."""
    found = []
    for name, asked in lineup.asked.items():
        if listed := ", ".join(map(str, asked.other_versions)):
            policy = f"The version_policy of {name}" if lineup.is_mix else "Its version_policy"
            found.append(f"{policy} also serves {listed}, unmeasured, with this config.")
    return found
