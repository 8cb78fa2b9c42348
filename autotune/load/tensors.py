"""What a model takes and gives, in words that no protocol owns."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]
Tensors = dict[str, Array]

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


@dataclass(frozen=True)
class Signature:
    inputs: tuple[TensorSpec, ...]
    outputs: tuple[TensorSpec, ...]
    batched: bool  # the first dimension of every input counts rows


def has_rows(specs: tuple[TensorSpec, ...]) -> bool:
    """For servers that do not say whether a model takes rows."""
    return bool(specs) and all(spec.shape is None or spec.shape[:1] == (-1,) for spec in specs)


def format_shape(shape: tuple[int, ...]) -> str:
    return f"[{', '.join(map(str, shape))}]"
