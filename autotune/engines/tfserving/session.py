"""A SavedModel in a TensorFlow session, with or without the batch scheduler in front."""

import ctypes
import os
import re
from collections.abc import Sequence
from ctypes import c_char_p, c_int, c_int64, c_void_p
from dataclasses import asdict
from pathlib import Path
from typing import Any

from autotune.engines.tfserving.c_api import Output, array, checked, tf
from autotune.engines.tfserving.config import Batching
from autotune.engines.tfserving.status import Failure
from autotune.load.protocols.tf_protos import config_pb2, meta_graph_pb2

MOST_SPLIT_ROWS = 2**16


class Session:
    def __init__(self, folder: Path, intra_op: int, inter_op: int) -> None:
        config = config_pb2.ConfigProto(
            intra_op_parallelism_threads=intra_op, inter_op_parallelism_threads=inter_op
        ).SerializeToString()
        options, buffer = tf.NewSessionOptions(), tf.NewBuffer()
        checked(tf.SetConfig, options, config, len(config))
        self._graph = tf.NewGraph()
        path, tags = os.fsencode(folder), array(c_char_p, [b"serve"])
        self._session = checked(
            tf.LoadSessionFromSavedModel, options, None, path, tags, 1, self._graph, buffer
        )
        content = ctypes.string_at(buffer.contents.data, buffer.contents.length)
        tf.DeleteBuffer(buffer)
        self.meta_graph = meta_graph_pb2.MetaGraphDef.FromString(content)

    def output(self, name: str) -> Output:
        node, _, index = name.partition(":")
        if not (operation := tf.GraphOperationByName(self._graph, node.encode())):
            raise Failure(f"Tensor {name}, specified in the signature, was not found in the Graph")
        return Output(operation, int(index or 0))

    def run(self, feeds: Sequence[Output], values: list[int], fetches: list[Output]) -> list[int]:
        """Runs the graph, and returns the fetched tensors. The caller deletes them."""
        results = (c_void_p * len(fetches))()
        fed = (array(Output, feeds), array(c_void_p, values), len(feeds))
        fetched = (array(Output, fetches), results, len(fetches))
        try:
            checked(tf.SessionRun, self._session, None, *fed, *fetched, None, 0, None)
        except Failure as failure:
            # The real server batches outside the graph, so its errors name no such node.
            message = re.sub(r"\s*\[\[[^\n]*batched_\w+_call[^\n]*\]\]", "", failure.message)
            raise Failure(message, failure.code) from None
        return list(results)

    def batched(self, feeds: list[str], fetches: list[str], batching: Batching) -> list[Output]:
        """Tensors like `fetches`, but worked out for many callers' `feeds` at once.

        The graph between them becomes a function, and a BatchFunction operation calls it. That
        operation runs the SharedBatchScheduler, as TF Serving does.
        """
        body, state = self._between(feeds, fetches)
        inputs, captured, outputs = (
            [*map(self.output, names)] for names in (feeds, state, fetches)
        )
        name = f"batched_{os.urandom(4).hex()}".encode()
        function = checked(
            tf.GraphToFunction,
            *(self._graph, name, False),
            *(len(body), array(c_void_p, [self.output(node).operation for node in body])),
            *(len(inputs + captured), array(Output, inputs + captured)),
            *(len(outputs), array(Output, outputs)),
            *(None, None, None),
        )
        checked(tf.GraphCopyFunction, self._graph, function, None)
        draft = tf.NewOperation(self._graph, b"BatchFunction", name + b"_call")
        tf.AddInputList(draft, array(Output, inputs), len(inputs))
        tf.AddInputList(draft, array(Output, captured), len(captured))
        tf.SetAttrFuncName(draft, b"f", name, len(name))
        types = [tf.OperationOutputType(output) for output in outputs]
        tf.SetAttrTypeList(draft, b"Tout", array(c_int, types), len(types))
        for field, value in _attributes(batching).items():
            if isinstance(value, bool):
                tf.SetAttrBool(draft, field.encode(), value)
            elif isinstance(value, int):
                tf.SetAttrInt(draft, field.encode(), value)
            else:
                tf.SetAttrIntList(draft, field.encode(), array(c_int64, value), len(value))
        operation = checked(tf.FinishOperation, draft)
        return [Output(operation, index) for index in range(len(fetches))]

    def _between(self, feeds: list[str], fetches: list[str]) -> tuple[list[str], list[str]]:
        """Lists the nodes that `fetches` need, and the variables and tables that those read."""
        nodes = {node.name: node for node in self.meta_graph.graph_def.node}
        body: dict[str, None] = {}
        state: dict[str, None] = {}
        waiting = list(fetches)
        while waiting:
            name, _, index = waiting.pop().lstrip("^").partition(":")
            node, tensor = nodes[name], f"{name}:{index or 0}"
            if tensor in feeds or name in body:
                continue
            # A function cannot take a TensorFlow 1 variable itself, only its value.
            source = nodes.get(node.input[0]) if node.op == "Identity" else None
            reads_variable = source is not None and source.op in ("Variable", "VariableV2")
            if reads_variable or not (node.input or node.op in ("Const", "NoOp")):
                state[tensor] = None
            else:
                body[name] = None
                waiting += node.input
        return list(body), list(state)


def _attributes(batching: Batching) -> dict[str, Any]:
    """Gives the attributes that make a BatchFunction batch as TF Serving does."""
    attributes = asdict(batching)
    if rows := attributes.pop("max_execution_batch_size"):
        # The operation splits at its last allowed size, and pads to the next. So where nothing is
        # to be padded, it is allowed every size.
        sizes = batching.allowed_batch_sizes or range(1, min(rows, MOST_SPLIT_ROWS) + 1)
        allowed = [size for size in sizes if size < rows]
        if rows <= sizes[-1]:
            allowed.append(rows)
        attributes |= {"enable_large_batch_splitting": True, "allowed_batch_sizes": allowed}
    return attributes
