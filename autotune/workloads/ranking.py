"""Three ranking models with seeded, untrained weights: they cost what trained ones would."""

from collections.abc import Callable
from itertools import pairwise
from typing import Any

import numpy as np
import tensorflow as tf

Tensor = Any
Layer = Callable[[Tensor], Tensor]
Model = tuple[Callable[..., Tensor], list[Any]]  # the function, and a spec for each input

VOCABULARY = 100_000


class Weights:
    """Makes layers, and keeps their variables for the SavedModel."""

    def __init__(self) -> None:
        self.random = np.random.default_rng(0)
        self.variables: list[Tensor] = []

    def new(self, scale: float, *shape: int) -> Tensor:
        self.variables.append(tf.Variable(self.random.standard_normal(shape, np.float32) * scale))
        return self.variables[-1]

    def embedding(self, width: int) -> Layer:
        table = self.new(0.1, VOCABULARY, width)
        return lambda ids: tf.gather(table, ids)

    def mlp(self, *widths: int) -> Layer:
        """`widths` begins with the input's. The last layer is linear."""
        layers = [
            (self.new((2 / inputs) ** 0.5, inputs, outputs), self.new(0.01, outputs))
            for inputs, outputs in pairwise(widths)
        ]

        def apply(values: Tensor) -> Tensor:
            for index, (kernel, bias) in enumerate(layers):
                values = tf.nn.relu(values) if index else values
                values = tf.nn.bias_add(tf.matmul(values, kernel), bias)
            return values

        return apply


def _ids(name: str, count: int) -> Any:
    return tf.TensorSpec([None, count], tf.int64, name)


def _flat(embedded: Tensor) -> Tensor:
    return tf.reshape(embedded, [-1, embedded.shape[1] * embedded.shape[2]])


def wide_deep(weights: Weights) -> Model:
    """A linear part over crossed ids, beside an MLP over Criteo's 26 ids and 13 numbers."""
    linear, embed = weights.embedding(1), weights.embedding(32)
    mlp = weights.mlp(26 * 32 + 13, 2048, 2048, 1024, 1)

    def score(wide_ids: Tensor, deep_ids: Tensor, dense: Tensor) -> Tensor:
        deep = mlp(tf.concat([_flat(embed(deep_ids)), dense], axis=1))
        return tf.sigmoid(tf.reduce_sum(linear(wide_ids), axis=1) + deep)

    dense = tf.TensorSpec([None, 13], tf.float32, "dense")
    return score, [_ids("wide_ids", 8), _ids("deep_ids", 26), dense]


def dssm(weights: Weights) -> Model:
    """A user tower and an item tower, scored by the cosine of their outputs."""

    def tower(fields: int) -> Layer:
        embed, mlp = weights.embedding(16), weights.mlp(fields * 16, 256, 128, 64)
        return lambda ids: tf.math.l2_normalize(mlp(_flat(embed(ids))), axis=1)

    user, item = tower(12), tower(8)

    def score(user_ids: Tensor, item_ids: Tensor) -> Tensor:
        return tf.sigmoid(5 * tf.reduce_sum(user(user_ids) * item(item_ids), 1, keepdims=True))

    return score, [_ids("user_ids", 12), _ids("item_ids", 8)]


def dffm(weights: Weights) -> Model:
    """Fields interacted under a domain, the target's attention over a history, then an MLP."""
    fields, history, width = 16, 32, 16
    embed_field, embed_domain, embed_item = (weights.embedding(width) for _ in range(3))
    domain_matrix = weights.mlp(width, 64, width * width)
    attention = weights.mlp(4 * width, 32, 1)
    mlp = weights.mlp(fields * width + fields * fields + 2 * width, 512, 256, 1)

    def score(field_ids: Tensor, domain_id: Tensor, item_id: Tensor, history_ids: Tensor) -> Tensor:
        embedded, domain = embed_field(field_ids), embed_domain(domain_id)
        matrix = tf.reshape(domain_matrix(_flat(domain)), [-1, width, width])
        pairs = tf.matmul(tf.matmul(embedded, matrix), embedded, transpose_b=True)

        item, seen = embed_item(item_id), embed_item(history_ids)
        target, context = (tf.tile(one, [1, history, 1]) for one in (item, domain))
        keys = tf.reshape(tf.concat([target, seen, target * seen, context], 2), [-1, 4 * width])
        shares = tf.nn.softmax(tf.reshape(attention(keys), [-1, 1, history]))
        parts = (embedded, pairs, tf.matmul(shares, seen), item)
        return tf.sigmoid(mlp(tf.concat([_flat(part) for part in parts], axis=1)))

    counts = {"field_ids": fields, "domain_id": 1, "item_id": 1, "history_ids": history}
    return score, [_ids(name, count) for name, count in counts.items()]


MODELS = {"wide-deep": wide_deep, "dssm": dssm, "dffm": dffm}


def save(build: Callable[[Weights], Model], folder: str) -> None:
    weights = Weights()
    score, specs = build(weights)
    module = tf.Module()
    module.weights = weights.variables
    serve = tf.function(lambda *inputs: {"score": score(*inputs)}, specs, autograph=False)
    tf.saved_model.save(module, folder, signatures=serve)
