"""Reads a model's config back from a running Triton, and compares it with what a trial claims."""

from collections.abc import Iterator, Mapping
from urllib.parse import quote

from google.protobuf.json_format import ParseDict, ParseError
from tritonclient.grpc.model_config_pb2 import ModelConfig, ModelInstanceGroup
from tritonclient.grpc.service_pb2 import ModelConfigRequest, ModelConfigResponse

from autotune.knobs import BATCH_LIMIT, Value, spell
from autotune.load.protocols.control import KSERVE_SERVICE, call_grpc, get_json, reading_answer
from autotune.load.protocols.protocol import Target
from autotune.servers.kinds.triton.instances import CPU
from autotune.servers.kinds.triton.knobs import BATCHING, DELAY, PREFERRED, device_of

TIMEOUT_S = 30
_CONFIG_CALL = f"{KSERVE_SERVICE}/ModelConfig"


def loaded_config(address: str, target: Target, name: str) -> ModelConfig:
    """Asks for the config that Triton runs a model with, or raises NotReady."""
    if target.protocol.endswith("grpc"):
        request, reply_type = ModelConfigRequest(name=name), ModelConfigResponse
        reply = call_grpc(address, _CONFIG_CALL, request, reply_type, TIMEOUT_S, target.access)
        return reply.config
    answer = get_json(
        address, f"/v2/models/{quote(name, safe='')}/config", TIMEOUT_S, target.access
    )
    with reading_answer(address):
        try:
            return ParseDict(answer, ModelConfig(), ignore_unknown_fields=True)
        except ParseError as error:
            raise ValueError(str(error)) from None


def differences(
    loaded: ModelConfig, written: ModelConfig, settings: Mapping[str, Value]
) -> Iterator[str]:
    """Words each value that Triton has otherwise than the `written` config or the settings.

    The settings also speak for what the config leaves to Triton, such as having no batcher.
    """
    has, claimed = _batching_of(loaded), _stated_in(written)
    claimed |= {name: settings[name] for name in (BATCHING, BATCH_LIMIT, DELAY) if name in settings}
    if not (claimed.get(BATCHING, True) and has[BATCHING]):
        claimed = {name: claimed[name] for name in (BATCHING, BATCH_LIMIT) if name in claimed}
    for name, value in settings.items():
        device = device_of(name)
        if device is not None:
            has[name], claimed[name] = _instances_on(loaded, device), value
        elif name in loaded.parameters or name in written.parameters:
            has[name] = _parameter(loaded, name) or "unset"
            claimed[name] = _parameter(written, name) or value
    for name, value in claimed.items():
        if spell(has[name]) != spell(value):
            yield f"{name} {spell(has[name])} instead of {spell(value)}"


def _batching_of(config: ModelConfig) -> dict[str, Value]:
    batcher = config.dynamic_batching
    return {
        BATCHING: config.HasField(BATCHING),
        BATCH_LIMIT: config.max_batch_size,
        DELAY: batcher.max_queue_delay_microseconds,
        PREFERRED: str(sorted(set(batcher.preferred_batch_size))),
    }


def _stated_in(config: ModelConfig) -> dict[str, Value]:
    """Returns what a config says of its batching, without what it leaves for Triton to fill in."""
    is_stated = {
        BATCHING: config.HasField(BATCHING),
        BATCH_LIMIT: config.max_batch_size > 0,
        DELAY: config.HasField(BATCHING),
        PREFERRED: bool(config.dynamic_batching.preferred_batch_size),
    }
    return {name: value for name, value in _batching_of(config).items() if is_stated[name]}


def _instances_on(loaded: ModelConfig, device: int) -> int:
    """Counts the instances that take requests. Triton has settled each group's kind and GPUs."""
    groups = [group for group in loaded.instance_group if not group.passive]
    if device == CPU:
        return sum(group.count for group in groups if group.kind == ModelInstanceGroup.KIND_CPU)
    return sum(group.count for group in groups if device in group.gpus)


def _parameter(config: ModelConfig, name: str) -> str:
    return str(config.parameters[name].string_value) if name in config.parameters else ""
