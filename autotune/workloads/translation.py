"""A small Transformer that translates word for word, built from seeded weights.

Random weights alone never end a sentence, and their best two tokens are often so close that a
change of batch size swaps them. So one attention head is wired by hand: at each step it finds the
source token at the same position, and the output layer gives that token's partner by a wide
margin. Every other weight is random, adds little, and costs what a trained one would.
"""

import os
from itertools import product
from typing import Any

import numpy as np
from ctranslate2.specs import TransformerSpec

LAYERS, HEADS, WIDTH, HIDDEN = 3, 4, 256, 1024
POSITIONS = 1025  # the runtime cuts a source at 1024 tokens
HEAD = WIDTH // HEADS
TOKEN, POSITION, FOUND = (slice(n * HEAD, (n + 1) * HEAD) for n in range(3))  # parts of the state
SPECIAL = ["<unk>", "<s>", "</s>"]
WORDS = ["".join(letters) for letters in product("bdfgklmnprst", "aeiou", repeat=2)]

_random = np.random.default_rng(0)


def _codes(count: int) -> Any:
    """Rows of as many ones as minus ones, which a layer norm only scales."""
    signs = np.tile(np.repeat(np.float32([1, -1]), HEAD // 2), (count, 1))
    return _random.permuted(signs, axis=1)


def _placed(codes: Any, part: slice) -> Any:
    table = np.zeros((len(codes), WIDTH), np.float32)
    table[:, part] = codes
    return table


def _linear(spec: Any, outputs: int, inputs: int, gain: float = 1) -> None:
    spec.weight = _random.standard_normal((outputs, inputs), np.float32) * (gain / inputs**0.5)
    spec.bias = np.zeros(outputs, np.float32)


def _norm(spec: Any) -> None:
    spec.gamma, spec.beta = np.ones(WIDTH, np.float32), np.zeros(WIDTH, np.float32)


def _fill(stack: Any, embeddings: Any, tokens: Any, positions: Any) -> None:
    embeddings.weight, stack.scale_embeddings = _placed(tokens, TOKEN), False
    stack.position_encodings.encodings = _placed(positions, POSITION)
    _norm(stack.layer_norm)
    for layer in stack.layer:
        attentions = [(layer.self_attention, (3,))]
        if hasattr(layer, "attention"):
            attentions.append((layer.attention, (1, 2)))
        for attention, fused in attentions:
            _norm(attention.layer_norm)
            for linear, count in zip(attention.linear, fused, strict=False):
                _linear(linear, count * WIDTH, WIDTH)
            _linear(attention.linear[-1], WIDTH, WIDTH, gain=0.02)
        _norm(layer.ffn.layer_norm)
        _linear(layer.ffn.linear_0, HIDDEN, WIDTH)
        _linear(layer.ffn.linear_1, WIDTH, HIDDEN, gain=0.02)


def save(folder: str) -> None:
    spec = TransformerSpec.from_config(LAYERS, HEADS)
    tokens, positions = _codes(len(SPECIAL) + len(WORDS)), _codes(POSITIONS)
    _fill(spec.encoder, spec.encoder.embeddings[0], tokens, positions)
    _fill(spec.decoder, spec.decoder.embeddings, tokens, positions)

    query, key_and_value, output = spec.decoder.layer[0].attention.linear
    same = np.eye(HEAD, dtype=np.float32)
    query.weight[:HEAD] = _placed(same, POSITION)
    key_and_value.weight[:HEAD] = _placed(same, POSITION)
    key_and_value.weight[WIDTH : WIDTH + HEAD] = _placed(same, TOKEN)
    output.weight[FOUND, :HEAD] = same
    spec.decoder.projection.weight = _placed(tokens / 2, FOUND)
    # A beam search stops once enough hypotheses have ended, so the end must never come second.
    spec.decoder.projection.bias = np.zeros(len(tokens), np.float32)
    spec.decoder.projection.bias[SPECIAL.index("</s>")] = -15

    spec.register_source_vocabulary(SPECIAL + WORDS)
    spec.register_target_vocabulary(SPECIAL + [word[::-1] for word in WORDS])
    spec.config.add_source_eos = True
    spec.validate()
    spec.optimize()
    os.makedirs(folder)
    spec.save(folder)
