"""Holds a reply's outputs against the model's signature, and against `validation_data`."""

import numpy as np

from autotune.load.client import messages
from autotune.load.client.messages import Fault
from autotune.load.replies.parts import Part
from autotune.load.tensors import NUMPY_TYPES, Array, Signature, Tensors


def signature_fault(outputs: Tensors, signature: Signature) -> Fault | None:
    """Says which of the model's outputs a reply lacks, or holds with values of another kind."""
    specs = signature.outputs
    for spec in specs:
        # A JSON reply may spread one output over several paths.
        below = (f"{spec.name}[", f"{spec.name}.")
        arrays = [a for name, a in outputs.items() if name == spec.name or name.startswith(below)]
        if not arrays:
            return messages.EMPTY, f"the reply lacks the output {spec.name}"
        if spec.dtype in NUMPY_TYPES and spec.dtype != "BYTES":
            for array in arrays:
                if array.size and array.dtype.kind == "O":
                    shown = Part.of(array).shown()
                    return messages.MALFORMED, f"output {spec.name} is {shown}, not {spec.dtype}"
    first_axis = 1 if signature.batched else 0  # past the rows
    # Only an output whose size varies, such as a list of detections, may hold nothing.
    may_be_empty = bool(specs) and all(
        spec.shape is None or -1 in spec.shape[first_axis:] for spec in specs
    )
    if not may_be_empty and not any(array.size for array in outputs.values()):
        return messages.EMPTY, "the reply's outputs hold no values"
    return None


def validation_fault(outputs: Tensors, answers: Tensors) -> Fault | None:
    """Says which output differs from the user's own answer, with both values."""
    for name, answer in answers.items():
        how = _mismatch(outputs[name].ravel(), answer.ravel()) if name in outputs else "is missing"
        if how:
            return messages.WRONG, f"output {name} differs from validation_data: it {how}"
    return None


def _mismatch(given: Array, answer: Array) -> str | None:
    if given.shape != answer.shape:
        return f"has {len(given):,} values, not {len(answer):,}"
    if answer.dtype.kind == given.dtype.kind == "f":
        with np.errstate(all="ignore"):
            same = np.isclose(given, answer, rtol=1e-3, atol=1e-6, equal_nan=True).tolist()
    else:
        values = [_as_bytes(each) for each in given.tolist()]
        same = [a == b for a, b in zip(values, answer.tolist(), strict=True)]
    if all(same):
        return None
    place = same.index(False)
    return f"is {Part.of(given[place, ...]).shown()}, not {Part.of(answer[place, ...]).shown()}"


def _as_bytes(value: object) -> object:
    return value.encode(errors="surrogatepass") if isinstance(value, str) else value
