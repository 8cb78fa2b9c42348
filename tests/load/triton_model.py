"""Runs inside Triton. An output Y... echoes the input X...; `score` sums the row of `dense`."""

import json

import numpy as np
import triton_python_backend_utils as backend


class TritonPythonModel:
    def initialize(self, args):
        self.outputs = [output["name"] for output in json.loads(args["model_config"])["output"]]

    def execute(self, requests):
        return [self._reply(request) for request in requests]

    def _reply(self, request):
        inputs = {tensor.name(): tensor.as_numpy() for tensor in request.inputs()}
        if self.outputs == ["score"]:
            if inputs["ids"].min() < 0 or inputs["ids"].max() >= 1000:
                error = backend.TritonError("an id is not in [0, 1000)")
                return backend.InferenceResponse(error=error)
            score = inputs["dense"].sum(axis=1, keepdims=True, dtype=np.float32)
            return backend.InferenceResponse([backend.Tensor("score", score)])
        return backend.InferenceResponse(
            [backend.Tensor(name, inputs[name.replace("Y", "X")]) for name in self.outputs]
        )
