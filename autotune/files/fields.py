"""The kinds of value that study files and profiles hold."""

import os
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    PlainSerializer,
    PlainValidator,
    ValidationInfo,
    model_validator,
)

from autotune import units
from autotune.files.document import Document, UnknownKey
from autotune.knobs import Choice, Value


class Record(BaseModel):
    model_config = ConfigDict(frozen=True, protected_namespaces=())

    @model_validator(mode="before")
    @classmethod
    def _known_keys(cls, data: Any) -> Any:
        if not isinstance(data, dict):
            return data
        for name in data:
            if name not in cls.model_fields:
                raise UnknownKey(name, list(cls.model_fields))
        # A key with nothing after it, as when its lines are commented out, takes its default.
        return {name: value for name, value in data.items() if value not in ("", "null", "~")}

    def plain(self) -> dict[str, Any]:
        """What a file would hold, without the values that go without saying."""
        return self.model_dump(mode="json", exclude_defaults=True)


def one_of(*choices: str) -> BeforeValidator:
    return BeforeValidator(Choice(choices).parse)


def within(parse: Callable[[object], float], low: float, high: float) -> BeforeValidator:
    def check(value: object) -> float:
        if not low <= (number := parse(value)) <= high:
            raise ValueError(f"{value} is outside {low:,} to {high:,}")
        return number

    return BeforeValidator(check)


def _positive(value: float) -> float:
    if value <= 0:
        raise ValueError("must be above zero")
    return value


def _no_nul(text: str) -> str:
    if "\0" in text:
        raise ValueError("holds a NUL character")
    return text


def scalar(value: object) -> Value:
    if not isinstance(value, bool | int | float | str):
        raise ValueError("expected one value, not a list or a mapping")
    return _no_nul(value) if isinstance(value, str) else value


def absolute(path: str, info: ValidationInfo) -> str:
    """A path in a file is relative to that file, and one in a flag to the working directory."""
    document = info.context
    if not isinstance(document, Document):
        return path
    from_flag = any(key[-1] == info.field_name for key in document.flags)
    folder = Path() if from_flag or document.path is None else document.path.parent
    return os.path.abspath(folder / os.path.expanduser(path))


Positive = AfterValidator(_positive)
Text = Annotated[str, AfterValidator(_no_nul)]
Flag = Annotated[bool, BeforeValidator(units.parse_bool)]
Count = Annotated[int, within(units.parse_int, 1, 10**9)]
Whole = Annotated[int, within(units.parse_int, 0, 2**63 - 1)]
Number = Annotated[float, BeforeValidator(units.parse_number)]
Share = Annotated[float, BeforeValidator(units.parse_share)]
Scalar = Annotated[Value, PlainValidator(scalar)]
Seconds = Annotated[
    float,
    BeforeValidator(units.parse_duration),
    PlainSerializer(lambda s: f"{s * 1000:.9g}ms" if 0 < s < 1 else f"{s:.12g}s"),
]
Bytes = Annotated[
    int,
    BeforeValidator(units.parse_size),
    PlainSerializer(lambda size: f"{size}B" if size % 2**20 else f"{size // 2**20}MiB"),
]
