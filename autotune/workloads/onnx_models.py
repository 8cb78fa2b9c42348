"""Two ONNX models with seeded, untrained weights: they cost what trained ones would."""

from collections.abc import Callable
from itertools import pairwise
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

OPSET, IR_VERSION = 17, 8  # ONNX Runtime 1.13 and later read these


class Graph:
    """Each method adds to the graph, and returns the name of what it made."""

    def __init__(self) -> None:
        self.proto = onnx.GraphProto(name="demo")
        self.random = np.random.default_rng(0)

    def input(self, name: str, kind: int, size: int | str) -> str:
        self.proto.input.append(helper.make_tensor_value_info(name, kind, ["rows", size]))
        return name

    def output(self, name: str, value: str, size: int) -> None:
        self.proto.node.append(helper.make_node("Identity", [value], [name]))
        info = helper.make_tensor_value_info(name, TensorProto.FLOAT, ["rows", size])
        self.proto.output.append(info)

    def op(self, kind: str, *inputs: str, **attributes: Any) -> str:
        name = f"{kind}_{len(self.proto.node)}"
        self.proto.node.append(helper.make_node(kind, inputs, [name], name, **attributes))
        return name

    def constant(self, values: Any) -> str:
        name = f"weight_{len(self.proto.initializer)}"
        self.proto.initializer.append(numpy_helper.from_array(np.asarray(values), name))
        return name

    def weights(self, scale: float, *shape: int) -> str:
        return self.constant(self.random.standard_normal(shape, np.float32) * np.float32(scale))

    def embed(self, ids: str, vocabulary: int, width: int) -> str:
        return self.op("Gather", self.weights(0.1, vocabulary, width), ids)

    def mlp(self, values: str, *widths: int) -> str:
        """`widths` begins with the input's. The last layer is linear."""
        for index, (inputs, outputs) in enumerate(pairwise(widths)):
            kernel = self.weights((2 / inputs) ** 0.5, inputs, outputs)
            values = self.op("Relu", values) if index else values
            values = self.op("Gemm", values, kernel, self.weights(0.01, outputs))
        return values


def wide_deep(graph: Graph) -> None:
    """A linear part over crossed ids, beside an MLP over Criteo's 26 ids and 13 numbers."""
    wide = graph.embed(graph.input("wide_ids", TensorProto.INT64, 8), 100_000, 1)
    deep = graph.embed(graph.input("deep_ids", TensorProto.INT64, 26), 100_000, 32)
    dense = graph.input("dense", TensorProto.FLOAT, 13)
    features = graph.op("Concat", graph.op("Flatten", deep), dense, axis=1)
    logit = graph.mlp(features, 26 * 32 + 13, 2048, 2048, 1024, 1)
    linear = graph.op("ReduceSum", wide, graph.constant([1]), keepdims=0)
    graph.output("score", graph.op("Sigmoid", graph.op("Add", linear, logit)), 1)


def text(graph: Graph) -> None:
    """BERT's inputs and embeddings, averaged over the tokens, then a classifier.

    It has no attention, so it is quick, but each activation is as large as BERT's.
    """
    width = 768
    ids, mask, types = (
        graph.input(name, TensorProto.INT64, "tokens")
        for name in ("input_ids", "attention_mask", "token_type_ids")
    )
    summed = graph.op("Add", graph.embed(ids, 8192, width), graph.embed(types, 2, width))
    hidden = graph.op("Relu", summed)
    shares = graph.op("Cast", mask, to=TensorProto.FLOAT)
    count = graph.op("ReduceSum", shares, graph.constant([1]))
    shares = graph.op("Div", shares, graph.op("Max", count, graph.constant(np.float32(1))))
    mean = graph.op("MatMul", graph.op("Unsqueeze", shares, graph.constant([1])), hidden)
    graph.output("logits", graph.mlp(graph.op("Flatten", mean), width, 256, 2), 2)


MODELS = {"wide-deep": wide_deep, "text": text}


def save(build: Callable[[Graph], None], folder: str) -> None:
    graph = Graph()
    build(graph)
    opsets = [helper.make_opsetid("", OPSET)]
    Path(folder).mkdir(parents=True)
    model = helper.make_model(graph.proto, opset_imports=opsets, ir_version=IR_VERSION)
    onnx.save(model, Path(folder, "model.onnx"))
