"""What a model takes and gives, in words that no protocol owns."""

from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]
Tensors = dict[str, Array]

DEFAULT_SIGNATURE = "serving_default"

# Types go by their KServe names. A BYTES tensor is an array of `bytes` objects.
NUMPY_TYPES: dict[str, np.dtype[Any]] = {
    "BOOL": np.dtype("bool"),
    **{f"INT{bits}": np.dtype(f"int{bits}") for bits in (8, 16, 32, 64)},
    **{f"UINT{bits}": np.dtype(f"uint{bits}") for bits in (8, 16, 32, 64)},
    **{f"FP{bits}": np.dtype(f"float{bits}") for bits in (16, 32, 64)},
    "BYTES": np.dtype("object"),
}
TYPE_NAMES = {dtype: name for name, dtype in NUMPY_TYPES.items()}


@dataclass(frozen=True)
class TensorSpec:
    name: str
    dtype: str  # a key of NUMPY_TYPES, or the server's name for a type that we cannot send
    shape: tuple[int, ...] | None  # rows included; -1 is variable, None is an unknown rank
    optional: bool = False


@dataclass(frozen=True)
class Signature:
    inputs: tuple[TensorSpec, ...]
    outputs: tuple[TensorSpec, ...]
    batched: bool  # the first dimension of every input counts rows
    max_rows: int | None = None
    takes_binary: bool = True  # False for a KServe HTTP server that reads only JSON


def has_rows(specs: tuple[TensorSpec, ...]) -> bool:
    """For servers that do not say whether a model takes rows."""
    return bool(specs) and all(spec.shape is None or spec.shape[:1] == (-1,) for spec in specs)


def format_shape(shape: tuple[int, ...]) -> str:
    return f"[{', '.join(map(str, shape))}]"


def from_bfloat16(bits: Array) -> Array:
    return (bits.astype(np.uint32) << 16).view(np.float32)


def flattened(value: Any, path: str = "") -> Tensors:
    """Any JSON value as arrays, named by their paths. Numbers stay numbers."""
    if isinstance(value, dict):
        parts = [(f"{path}.{key}" if path else key, item) for key, item in value.items()]
    else:
        with suppress(ValueError):  # ragged
            array = np.array(value)
            if array.dtype.kind in "biuf":
                return {path: array}
            if array.dtype.kind == "U" or not isinstance(value, list):
                return {path: array.astype(object)}
        parts = [(f"{path}[{index}]", item) for index, item in enumerate(value)]
    return {name: array for key, item in parts for name, array in flattened(item, key).items()}


def split_strings(raw: bytes) -> list[bytes]:
    """Triton's form of a string tensor: each string after four bytes of length."""
    strings, start = [], 0
    while start < len(raw):
        end = start + 4 + int.from_bytes(raw[start : start + 4], "little")
        if end > len(raw):
            raise ValueError("a string is shorter than the four bytes of length before it say")
        strings.append(raw[start + 4 : end])
        start = end
    return strings
