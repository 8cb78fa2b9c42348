"""A model's config under some settings. What they leave as it is stays as the user wrote it."""

from collections.abc import Mapping, Sequence
from copy import deepcopy
from dataclasses import dataclass

from tritonclient.grpc.model_config_pb2 import ModelConfig

from autotune.errors import Infeasible
from autotune.knobs import BATCH_LIMIT, CHUNK_SIZE, Value
from autotune.servers.kinds.triton import instances
from autotune.servers.kinds.triton.backends import STREAMS, Batch, takes_only_full_batches
from autotune.servers.kinds.triton.edit import edited
from autotune.servers.kinds.triton.knobs import (
    ARENA,
    BATCHING,
    DELAY,
    HOST_POLICY,
    PREFERRED,
    device_of,
    parameter,
    threads_in_use,
)
from autotune.servers.kinds.triton.models import Model
from autotune.servers.server import Batches, Share


@dataclass(frozen=True)
class Tuned:
    """A model's config text under some settings, which is None if it needs no config."""

    text: str | None
    bound: int  # instances that each need a host policy


def tune(model: Model, settings: Mapping[str, Value], gpus: int, share: Share) -> Tuned:
    """Returns the model's config with the settings written into it.

    `settings` are this model's own, without its name before them.
    """
    config, gpus = deepcopy(model.config), _gpu_count(settings, gpus)
    _set_batching(config, model, settings)
    counts = _counts(model, settings, gpus)
    if counts and not any(counts.values()):
        raise Infeasible(f"{model.name} would have no instance")
    if counts != instances.counts_of(config, model.backend, gpus):
        instances.regroup(config, model.backend, gpus, counts)
    split = settings.get(HOST_POLICY) == "split"
    bound = instances.bind_each(config, model.backend, gpus) if split else 0
    _set_parameters(config, model, settings, share, bound)
    if config == model.config:
        return Tuned(model.text, bound)
    return Tuned(edited(model.text or "", config), bound)


def cores_of(share: Share) -> int:
    """Returns the threads that ONNX Runtime would start, if the share were the whole machine."""
    return min(len(share.cores) or share.cpus, share.cpus)


def global_pool_flags(model: Model, given: Sequence[str], share: Share) -> list[str]:
    """Returns the flags that size a pool which all of a backend's models share.

    `given` are the values of the user's --backend-config, whose own counts stand.
    """
    flags = []
    for each in model.behaviour.threads:
        start = f"{model.backend},{each.name}="
        counts = [value.removeprefix(start) for value in given if value.startswith(start)]
        if each.counts_the_machine and counts[-1:] in ([], ["0"]):
            flags.append(f"--backend-config={start}{cores_of(share)}")
    return flags


def batches_of(model: Model, settings: Mapping[str, Value], gpus: int) -> Batches:
    """Returns the largest batch that the model merges, and how many it runs at once."""
    config = deepcopy(model.completed)
    _set_batching(config, model, settings)
    limit, batcher = config.max_batch_size, config.dynamic_batching
    merges = config.HasField(BATCHING) or (model.completion.adds_batcher and limit > 1)
    if config.HasField("sequence_batching") or takes_only_full_batches(model.behaviour, config):
        merges = False
    if CHUNK_SIZE in settings and not batcher.max_queue_delay_microseconds:
        # With no delay, only the request that fills a batch can take it past the preferred size.
        preferred = max(batcher.preferred_batch_size, default=limit)
        limit = min(limit, preferred - 1 + int(settings[CHUNK_SIZE]))
    at_once = sum(_counts(model, settings, _gpu_count(settings, gpus)).values())
    return Batches((limit or None) if merges else None, max(1, at_once))


def full_batch_of(model: Model, settings: Mapping[str, Value], gpus: int) -> int:
    """Returns the rows at which a batch leaves without waiting, or 0 if nothing is merged."""
    config = deepcopy(model.completed)
    _set_batching(config, model, settings)
    limit = batches_of(model, settings, gpus).rows or 0
    return min(limit, max(config.dynamic_batching.preferred_batch_size, default=limit))


def most_rows_of(models: Sequence[Model], settings: Mapping[str, Value]) -> int | None:
    """Returns the rows of the largest request that the first model takes, if it has a limit."""
    limit = models[0].completed.max_batch_size
    if not limit:
        return None
    if any(model.config.HasField("sequence_batching") and not model.called for model in models):
        return 1
    return int(settings.get(BATCH_LIMIT, limit))


def _set_parameters(
    config: ModelConfig, model: Model, settings: Mapping[str, Value], share: Share, bound: int
) -> None:
    backend = model.behaviour
    names = [each.name for each in (*backend.threads, *backend.ignored_threads)]
    values = {
        name: int(settings.get(name, parameter(model, name))) for name in (*names, STREAMS, ARENA)
    }
    for each in threads_in_use(model):
        if values[each.name]:
            continue
        if bound and each.within_an_operation:
            values[each.name] = max(1, share.cpus // bound)
        elif each.counts_the_machine:
            values[each.name] = cores_of(share)
    for name, value in values.items():
        if value == parameter(model, name):
            continue
        if name == STREAMS and not value:
            del config.parameters[name]  # only its absence leaves the choice to the runtime
        else:
            config.parameters[name].string_value = str(value)


def _gpu_count(settings: Mapping[str, Value], present: int) -> int:
    """Returns how many GPUs to count on: those `present`, or more if the settings name more.

    An export may be made on a host that lacks the GPUs of the study's.
    """
    needed = [device + 1 for device in map(device_of, settings) if device is not None]
    return max([present, *needed])


def _counts(model: Model, settings: Mapping[str, Value], gpus: int) -> instances.Counts:
    counts = instances.counts_of(model.config, model.backend, gpus)
    for name, value in settings.items():
        device = device_of(name)
        if device is not None and (value or device in counts):
            counts[device] = int(value)
    return counts


def _set_batching(config: ModelConfig, model: Model, settings: Mapping[str, Value]) -> None:
    original = model.completed
    if not original.max_batch_size or original.HasField("sequence_batching"):
        return
    limit = int(settings.get(BATCH_LIMIT, original.max_batch_size))
    if limit != original.max_batch_size:
        _set_limit(config, limit)
    merges = original.HasField(BATCHING) or model.completion.adds_batcher
    if not settings.get(BATCHING, merges):
        config.ClearField(BATCHING)
        return
    # Such a backend may add no batcher, and a larger limit alone would only be more padding.
    is_padded_more = config.max_batch_size > original.max_batch_size and (
        model.behaviour.batch is Batch.EXACTLY_THE_LIMIT
    )
    if is_padded_more or (settings.get(BATCHING) and not original.HasField(BATCHING)):
        config.dynamic_batching.SetInParent()
    old_delay = original.dynamic_batching.max_queue_delay_microseconds
    delay = int(settings.get(DELAY, old_delay))
    if delay != old_delay:
        config.dynamic_batching.max_queue_delay_microseconds = delay
    if PREFERRED in settings:
        sizes = config.dynamic_batching.preferred_batch_size
        preferred = min(int(settings[PREFERRED]), limit)
        if preferred != max(sizes, default=limit):
            sizes[:] = [*(size for size in sizes if size < preferred), preferred]


def _set_limit(config: ModelConfig, limit: int) -> None:
    config.max_batch_size = limit
    # Either size above the limit stops the model from loading.
    if sizes := config.dynamic_batching.preferred_batch_size:
        sizes[:] = list(dict.fromkeys(min(size, limit) for size in sizes))
    for sample in config.model_warmup:
        sample.batch_size = min(sample.batch_size, limit)
