"""An MLP with seeded weights, so that the example needs no download."""

from itertools import pairwise

import numpy as np
from mlserver import MLModel
from mlserver.codecs import NumpyCodec
from mlserver.types import InferenceResponse


class Ranker(MLModel):
    async def load(self):
        random = np.random.default_rng(0)
        self.layers = [
            random.standard_normal(shape, np.float32) / shape[0] ** 0.5
            for shape in pairwise((64, 2048, 2048, 2048, 1))
        ]
        return True

    async def predict(self, payload):
        values = NumpyCodec.decode_input(payload.inputs[0])
        for layer in self.layers:
            values = np.tanh(values @ layer)
        score = NumpyCodec.encode_output("score", values)
        return InferenceResponse(model_name=self.name, outputs=[score])
