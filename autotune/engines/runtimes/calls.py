"""Between a load's payloads and replies, and a tuned module's own function."""

from types import ModuleType
from typing import Any

import numpy as np

from autotune.load.client.in_process import RuntimeCalls
from autotune.load.protocols.direct import SOURCE, TRANSLATION, pack, sampled, unpack
from autotune.load.tensors import Array, Tensors


def _onnxruntime(tuned: ModuleType) -> RuntimeCalls:
    names = [output.name for output in tuned.worker.model().get_outputs()]

    def read(body: bytes) -> Tensors:
        # Given bytes, the runtime would take their repr for the text.
        decode = np.vectorize(lambda text: text.decode(errors="replace"), otypes=[object])
        return {name: decode(a) if a.dtype == object else a for name, a in unpack(body).items()}

    def write(outputs: list[Any], whole: bool) -> bytes:
        arrays = map(_as_array, outputs)
        return pack(dict(zip(names, arrays if whole else map(sampled, arrays), strict=True)))

    return RuntimeCalls(1, read, tuned.infer, write)


def _as_array(output: Any) -> Array:
    """Makes an array of an output, which may be a map or a sequence, as scikit-learn's are."""
    if isinstance(output, dict):
        return np.array(list(output.values()))
    if not isinstance(output, list):
        return np.empty(0) if output is None else np.asarray(output)
    parts = [_as_array(part) for part in output]
    if len({part.shape for part in parts}) > 1:
        return np.concatenate([part.ravel() for part in parts])
    return np.array(parts)


def _ctranslate2(tuned: ModuleType) -> RuntimeCalls:
    def read(body: bytes) -> list[list[str]]:
        return [line.decode().split(" ") for line in unpack(body)[SOURCE]]

    def write(translations: list[list[str]], whole: bool) -> bytes:
        return pack({TRANSLATION: np.array([" ".join(each) for each in translations], object)})

    return RuntimeCalls(tuned.OPTIONS["inter_threads"], read, tuned.translate, write)


CALLS = {"onnxruntime": _onnxruntime, "ctranslate2": _ctranslate2}
