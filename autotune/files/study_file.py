"""The study file. Flags are written over it, and a profile repeats its sections."""

import re
from typing import Annotated, Any, Literal

from pydantic import (
    AfterValidator,
    BeforeValidator,
    Field,
    ValidationInfo,
    field_validator,
    model_serializer,
    model_validator,
)

from autotune import units
from autotune.files.container import ContainerSpec, Image
from autotune.files.fields import (
    Bytes,
    Count,
    Flag,
    Positive,
    Record,
    Scalar,
    Seconds,
    Share,
    Text,
    Whole,
    absolute,
    one_of,
    within,
)
from autotune.knobs import Group

SERVER_KINDS = ("tfserving", "triton", "onnxruntime", "ctranslate2", "command")
PROTOCOLS = ("tfserving-grpc", "tfserving-rest", "kserve-http", "kserve-grpc", "http")
NO_PROTOCOL = "none"  # a command that runs to completion
OBJECTIVES = ("throughput", "max-rate", "p99", "efficiency", "bulk")
GROUPS: tuple[Group, ...] = ("host", "placement", "server")
MOST_CONCURRENCY = 10_000
MOST_RATE = 1_000_000
FILL_IN = "FILL_IN"  # what `init` writes for a value that only the user knows

Limit = Annotated[Seconds, Positive]


def _env_name(name: str) -> str:
    if not re.fullmatch(r"[A-Za-z_]\w*", name, re.ASCII):
        raise ValueError("not the name of an environment variable")
    return name


def _listed(value: Any) -> Any:
    return value.split(",") if isinstance(value, str) else value


class ServerSpec(Record):
    kind: Annotated[str, one_of(*SERVER_KINDS)]
    model: Text | None = None  # a path, or demo:NAME
    model_name: Text | None = None
    model_version: Whole | None = None
    signature: Text | None = None
    max_rows: Count | None = None
    binary: Text | None = None
    embedded: Flag = False
    args: tuple[Text, ...] = ()  # the user's own flags, for tfserving and triton
    # TF Serving's two files. A resolved spec holds their text, so that a later edit ships nothing.
    models_file: Text | None = None
    models_config: Text | None = None
    batching_file: Text | None = None
    batching_config: Text | None = None
    image: Image | None = None
    container: ContainerSpec = ContainerSpec()
    command: tuple[Text, ...] = ()
    directory: Text | None = None  # where `command` runs
    env: dict[Annotated[str, AfterValidator(_env_name)], Text] = Field(default_factory=dict)
    protocol: Annotated[str, one_of(*PROTOCOLS, NO_PROTOCOL)] | None = None
    path: Text | None = None  # of the URL, for the plain http protocol
    user: Text | None = None
    # As the user names them (see host/gpus.py), and by UUID once resolved. Empty means no choice.
    gpus: Annotated[tuple[Text, ...], BeforeValidator(_listed)] = ()

    @field_validator("model", "binary", "directory", "models_file", "batching_file")
    @classmethod
    def _locate(cls, value: str | None, info: ValidationInfo) -> str | None:
        if value is None or value.startswith("demo:") or "://" in value:
            return value
        on_path = info.field_name == "binary" and "/" not in value
        return value if on_path else absolute(value, info)


class LoadSpec(Record):
    concurrency: Annotated[int, within(units.parse_int, 1, MOST_CONCURRENCY)] | None = None
    request_rate: Annotated[float, within(units.parse_number, 0.01, MOST_RATE)] | None = None
    request_distribution: Annotated[
        Literal["poisson", "constant"], one_of("poisson", "constant")
    ] = "poisson"
    batch_size: Count | None = None
    input_data: Text | None = None  # a path, `zero` or `random`
    shape: dict[str, Annotated[tuple[Count, ...], BeforeValidator(_listed)]] = Field(
        default_factory=dict
    )
    warmup: Seconds | None = None
    duration: Limit | None = None

    @field_validator("input_data")
    @classmethod
    def _locate(cls, value: str | None, info: ValidationInfo) -> str | None:
        if value is None or value.lower() in ("zero", "random"):
            return value and value.lower()
        return absolute(value, info)

    @model_validator(mode="after")
    def _one_loop(self) -> "LoadSpec":
        if self.concurrency and self.request_rate:
            raise ValueError("give a concurrency or a request rate, not both")
        return self


class Slo(Record):
    p50: Limit | None = None
    p90: Limit | None = None
    p95: Limit | None = None
    p99: Limit | None = None

    def limits(self) -> dict[int, float]:
        """Percentile -> seconds."""
        return {int(name[1:]): limit for name, limit in self if limit is not None}


def _range_end(value: object) -> int | float:
    """`1.0` asks for fractions, as it does in a program; `1` and `1.3e6` do not."""
    number, text = units.parse_number(value), str(value).lower()
    return int(number) if number.is_integer() and ("." not in text or "e" in text) else number


RangeEnd = Annotated[int | float, BeforeValidator(_range_end)]


class SpaceEntry(Record):
    """A range, a list of values, or one value that pins the knob."""

    low: RangeEnd | None = None
    high: RangeEnd | None = None
    log: Flag = False
    values: tuple[Scalar, ...] = ()

    @model_validator(mode="before")
    @classmethod
    def _short_forms(cls, data: Any) -> Any:
        if isinstance(data, dict):
            return data
        return {"values": data if isinstance(data, list | tuple) else [data]}

    @model_validator(mode="after")
    def _complete(self) -> "SpaceEntry":
        if self.values and self.low is None and self.high is None:
            return self
        if self.values or self.low is None or self.high is None:
            raise ValueError("give a value, a list of values, or {low: A, high: B}")
        if self.low > self.high:
            raise ValueError("low is above high")
        if self.log and self.low < 0:
            raise ValueError("a log range cannot start below zero")
        return self

    @model_serializer
    def _short(self) -> Any:
        return list(self.values) or {"low": self.low, "high": self.high, "log": self.log}


class Conditions(Record):
    """What a result holds for. A study file and a profile both have these keys."""

    load: LoadSpec = LoadSpec()
    objective: Annotated[str, one_of(*OBJECTIVES)] | None = None
    slo: Slo = Slo()
    memory_limit: Annotated[Bytes, Positive] | None = None
    gpu_memory_limit: Annotated[Bytes, Positive] | None = None
    rows: Count | None = None  # of the whole job, for the objective bulk
    max_error_rate: Share = 0.0
    tolerance: Share | None = None
    baseline: dict[str, Scalar] = Field(default_factory=dict)
    server_cpus: Text | None = None
    client_cpus: Text | None = None
    start_timeout: Limit | None = None
    seed: Whole | None = None


class StudySpec(Conditions):
    server: ServerSpec
    name: Text | None = None
    tune: Annotated[tuple[Annotated[Group, one_of(*GROUPS)], ...], BeforeValidator(_listed)] = (
        GROUPS
    )
    space: dict[str, SpaceEntry] = Field(default_factory=dict)
    trials: Count | None = None
    time_budget: Limit | None = None
