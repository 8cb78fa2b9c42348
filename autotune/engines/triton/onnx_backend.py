"""Triton's `onnxruntime` backend, written for its Python backend. It runs on CPUs only.

Triton loads this one file as backends/onnxruntime/model.py, in the wheel's environment, so it
imports nothing of autotune's. It reads the same config as the native backend.
"""

import json
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import triton_python_backend_utils as triton

Config = dict[str, Any]
Tensors = dict[str, Any]

SHRINKAGE = "memory.enable_memory_arena_shrinkage"
_TRUE = ("1", "true", "on")
_TYPES = {"float": "FP32", "float16": "FP16", "double": "FP64"}


def _parameters(config: Config) -> dict[str, str]:
    return {key: value["string_value"] for key, value in config.get("parameters", {}).items()}


def _open(folder: Path, config: Config) -> Any:
    import onnxruntime as ort  # late, as Triton also loads this file just to complete a config

    given, options = _parameters(config), ort.SessionOptions()
    # At 0, as under the native backend, the runtime pins a thread to each of the machine's cores.
    options.intra_op_num_threads = int(given.get("intra_op_thread_count", 0))
    options.inter_op_num_threads = int(given.get("inter_op_thread_count", 0))
    if given.get("execution_mode") == "1":
        options.execution_mode = ort.ExecutionMode.ORT_PARALLEL
    options.enable_cpu_mem_arena = given.get("enable_mem_arena", "1").lower() in _TRUE
    options.enable_mem_pattern = given.get("enable_mem_pattern", "1").lower() in _TRUE
    levels = {-1: "ENABLE_BASIC", 1: "ENABLE_EXTENDED", 2: "DISABLE_ALL"}
    level = levels.get(config.get("optimization", {}).get("graph", {}).get("level"), "ENABLE_ALL")
    options.graph_optimization_level = getattr(ort.GraphOptimizationLevel, f"ORT_{level}")
    for library in config.get("model_operations", {}).get("op_library_filename", ()):
        options.register_custom_ops_library(library)
    path = folder / (config.get("default_model_filename") or "model.onnx")
    path = path / "model.onnx" if path.is_dir() else path
    return ort.InferenceSession(str(path), options, providers=["CPUExecutionProvider"])


def _complete(config: Config, session: Any) -> None:
    sides = {"input": session.get_inputs(), "output": session.get_outputs()}
    shapes = {
        tensor.name: [size if isinstance(size, int) else -1 for size in tensor.shape]
        for tensors in sides.values()
        for tensor in tensors
    }
    if all(shape[:1] == [-1] for shape in shapes.values()):
        # Triton keeps --backend-config from a backend in Python, so its starter passes this on.
        default_limit = int(os.environ.get("AUTOTUNE_TRITON_DEFAULT_LIMIT", 4))
        config["max_batch_size"] = config["max_batch_size"] or default_limit
    if config["max_batch_size"] > 1 and "sequence_batching" not in config:
        config.setdefault("dynamic_batching", {})
    batched = config["max_batch_size"] > 0
    for side, tensors in sides.items():
        if config[side]:
            continue
        for tensor in tensors:
            kind = tensor.type.removeprefix("tensor(").removesuffix(")")
            dims = shapes[tensor.name][batched:]
            entry = {"name": tensor.name, "data_type": f"TYPE_{_TYPES.get(kind, kind.upper())}"}
            reshape: Config = {"reshape": {"shape": []}} if batched and not dims else {}
            config[side].append(entry | {"dims": dims or [1]} | reshape)


def _refuse_fixed_rows(config: Config, session: Any) -> None:
    listed = {each["name"] for each in (*config["input"], *config["output"])}
    for tensor in (*session.get_inputs(), *session.get_outputs()):
        if tensor.name in listed and tensor.shape and isinstance(tensor.shape[0], int):
            raise ValueError(
                f"the config has a max_batch_size, and {tensor.name} has no free first dimension"
            )


class TritonPythonModel:
    @staticmethod
    def auto_complete_config(model_config: Any) -> Any:
        config = model_config.as_dict()
        if not (config["input"] and config["output"]):
            # Triton does not say where the model is, so its starter does.
            model = Path(os.environ["AUTOTUNE_TRITON_MODELS"], config["name"])
            versions = (each for each in model.iterdir() if each.name.isdecimal())
            _complete(config, _open(max(versions, key=lambda each: int(each.name)), config))
        return model_config

    def initialize(self, arguments: dict[str, str]) -> None:
        import onnxruntime as ort

        config = json.loads(arguments["model_config"])
        folder = Path(arguments["model_repository"], arguments["model_version"])
        self._session = _open(folder, config)
        self._batched = config["max_batch_size"] > 0
        self._outputs = [each["name"] for each in config["output"]]
        self._options = ort.RunOptions()
        if devices := _parameters(config).get(SHRINKAGE):
            self._options.add_run_config_entry(SHRINKAGE, devices)
        if unknown := set(self._outputs) - {each.name for each in self._session.get_outputs()}:
            raise ValueError(f"the config names the output {min(unknown)}, which the model lacks")
        if self._batched:
            _refuse_fixed_rows(config, self._session)

    def execute(self, requests: list[Any]) -> list[Any]:
        inputs = [{each.name(): each.as_numpy() for each in one.inputs()} for one in requests]
        replies: list[Any] = [None] * len(requests)
        for batch in self._batches(inputs):
            try:
                answers = self._run([inputs[index] for index in batch])
                for index, tensors in zip(batch, answers, strict=True):
                    replies[index] = triton.InferenceResponse(tensors)
            except Exception as error:  # the runtime's errors share no other class
                for index in batch:
                    replies[index] = triton.InferenceResponse(error=triton.TritonError(str(error)))
        return replies

    def _batches(self, inputs: list[Tensors]) -> Iterator[list[int]]:
        """Groups the requests' indexes by shape, since only those of one shape can be joined."""
        alike: dict[object, list[int]] = {}
        for index, tensors in enumerate(inputs):
            shapes = frozenset((name, array.shape[1:]) for name, array in tensors.items())
            alike.setdefault(shapes if self._batched else index, []).append(index)
        return iter(alike.values())

    def _run(self, batch: list[Tensors]) -> Iterator[list[Any]]:
        joined = {name: _join([tensors[name] for tensors in batch]) for name in batch[0]}
        arrays = self._session.run(self._outputs, joined, self._options)
        outputs = list(zip(self._outputs, arrays, strict=True))
        if len(batch) == 1:
            yield [triton.Tensor(name, array) for name, array in outputs]
            return
        rows = len(next(iter(joined.values())))
        if wrong := [name for name, array in outputs if array.shape[:1] != (rows,)]:
            raise ValueError(f"the output {wrong[0]} does not have a row for each row of the batch")
        end = 0
        for tensors in batch:
            start, end = end, end + len(next(iter(tensors.values())))
            yield [triton.Tensor(name, array[start:end]) for name, array in outputs]


def _join(arrays: list[Any]) -> Any:
    joined = arrays[0] if len(arrays) == 1 else np.concatenate(arrays)
    if joined.dtype != object:
        return joined
    # Triton's strings are bytes, which the runtime would turn into their repr.
    return np.array([each.decode() for each in joined.flat], object).reshape(joined.shape)
