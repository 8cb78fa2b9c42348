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

LAYERS, HEADS, WIDTH, HIDDEN = 2, 4, 256, 512
POSITIONS = 1025  # the runtime cuts a source at 1024 tokens
HEAD = WIDTH // HEADS
TOKEN, POSITION, FOUND = (slice(n * HEAD, (n + 1) * HEAD) for n in range(3))  # parts of the state
SPECIAL = ["<unk>", "<s>", "</s>"]
WORDS = ["".join(letters) for letters in product("bdklmnrt", "aeiou", repeat=2)]

_random = np.random.default_rng(0)


def _codes(count: int) -> Any:
    """Rows of as many ones as minus ones, which a layer norm only scales, after two zeros."""
    signs = np.tile(np.array([1, -1], np.float32), (count, HEAD // 2 - 1))
    return np.pad(_random.permuted(signs, axis=1), ((0, 0), (2, 0)))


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
        attentions: list[tuple[Any, tuple[int, ...]]] = [(layer.self_attention, (3,))]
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
    # The end is like no other token, so every hypothesis of a beam ends with the source.
    tokens[SPECIAL.index("</s>")] = np.pad([1, -1], (0, HEAD - 2)) * (HEAD / 2 - 1) ** 0.5
    _fill(spec.encoder, spec.encoder.embeddings[0], tokens, positions)
    _fill(spec.decoder, spec.decoder.embeddings, tokens, positions)

    query, key_and_value, output = spec.decoder.layer[0].attention.linear
    same = np.eye(HEAD, dtype=np.float32)
    query.weight[:HEAD] = _placed(same, POSITION)
    key_and_value.weight[:HEAD] = _placed(same, POSITION)
    key_and_value.weight[WIDTH : WIDTH + HEAD] = _placed(same, TOKEN)
    output.weight[FOUND, :HEAD] = same
    spec.decoder.projection.weight = _placed(tokens / 2, FOUND)

    spec.register_source_vocabulary(SPECIAL + WORDS)
    spec.register_target_vocabulary(SPECIAL + [word[::-1] for word in WORDS])
    spec.config.add_source_eos = True
    spec.validate()
    spec.optimize()
    os.makedirs(folder)
    spec.save(folder)
