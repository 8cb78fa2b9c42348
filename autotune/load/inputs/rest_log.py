"""A logged REST body, of TF Serving or of KServe, as a request for any protocol."""

from dataclasses import replace
from typing import Any

import numpy as np

from autotune.errors import nearest_name
from autotune.load.inputs import request
from autotune.load.inputs.request import Misfit, Request
from autotune.load.protocols import tf_examples
from autotune.load.protocols.logged import (
    CLASSIFY,
    KSERVE_HTTP,
    REGRESS,
    TF_REST,
    Logged,
    fields_of,
    holds_named_tensors,
)
from autotune.load.protocols.tf_protos import input_pb2
from autotune.load.tensors import HALVES, Array, Signature, TensorSpec

FORMS = ("instances", "inputs", "examples")
_TENSOR_KEYS = ("name", "datatype", "shape", "data")
# The JSON values that a server takes for each kind of array.
_JSON_TYPES: dict[str, set[type]] = {
    "f": {int, float},
    "i": {int},
    "u": {int},
    "b": {bool},
    "O": {str},
}


def read_body(body: Any, text: str, signature: Signature) -> Request:
    """Reads a body, which was written as `text`. That is kept if a server takes it as it is."""
    if isinstance(body, dict) and "tasks" in body:
        raise Misfit("this is a MultiInference request", request.NO_MULTI_INFERENCE)
    if not isinstance(body, dict) or sum(form in body for form in FORMS) != 1:
        raise Misfit(
            "this is neither a REST body nor perf_analyzer's input",
            'Each value must be an object with "instances", "inputs", "examples" or "data".',
        )
    written, tensors = text.encode(errors="surrogatepass"), body.get("inputs")
    if "examples" in body:
        return _from_examples(body, written, signature)
    if isinstance(tensors, list) and tensors and all(map(_has_name, tensors)):
        return _from_kserve(body, written, signature)
    return _from_predict(body, written, signature)


def _has_name(value: Any) -> bool:
    return isinstance(value, dict) and "name" in value


def _without(document: dict[str, Any], *keys: str) -> dict[str, Any]:
    return {key: value for key, value in document.items() if key not in keys}


def _is_plain(values: Any, array: Array, *, b64: bool) -> bool:
    """Says whether a server would read the values as they are written, unlike a quoted number."""
    takes = _JSON_TYPES[array.dtype.kind] | ({dict} if b64 else set())
    return set(map(type, np.array(values, object).flat)) <= takes


def _from_predict(body: dict[str, Any], written: bytes, signature: Signature) -> Request:
    by_instance = "instances" in body
    values = _by_column(body["instances"]) if by_instance else body["inputs"]
    fields, names = fields_of(_without(body, *FORMS)), [spec.name for spec in signature.inputs]
    if not names:
        raise Misfit("it gives no types, and the server names no input", request.SEND_AS_WRITTEN)
    if not holds_named_tensors(values):
        if len(names) != 1:
            raise Misfit(f"its values have no names, but the model takes {', '.join(names)}")
        values = {names[0]: values}
    elif not (by_instance or signature.checks_shapes) and values.keys() > set(names):
        # TF Serving looks up its own inputs in this object, and passes over the rest.
        fields |= {("inputs", name): value for name, value in _without(values, *names).items()}
        values = {name: values[name] for name in names}
    found = request.whole_request(values, signature)
    is_plain = all(_is_plain(values[name], array, b64=True) for name, array in found.inputs.items())
    whole = written if is_plain else None
    logged = Logged(TF_REST, fields=fields, by_instance=by_instance, body=whole)
    return replace(found, logged=logged)


def _by_column(instances: Any) -> Any:
    if not isinstance(instances, list) or not instances:
        raise Misfit("instances is not a list of one or more rows")
    if not holds_named_tensors(instances[0]):
        return instances
    for number, row in enumerate(instances, start=1):
        if not isinstance(row, dict) or row.keys() != instances[0].keys():
            raise Misfit(f"instance {number} does not have the same inputs as the first")
    return {name: [row[name] for row in instances] for name in instances[0]}


def _from_examples(body: dict[str, Any], written: bytes, signature: Signature) -> Request:
    if not isinstance(body["examples"], list) or not body["examples"]:
        raise Misfit("examples is not a list of one or more examples")
    given = input_pb2.Input()
    try:
        if "context" in body:
            tf_examples.fill_example(given.example_list_with_context.context, body["context"])
        listed = given.example_list_with_context if "context" in body else given.example_list
        for features in body["examples"]:
            tf_examples.fill_example(listed.examples.add(), features)
    except ValueError as error:
        raise Misfit(str(error)) from None
    # Only the URL told the two calls apart, and a signature serves just one of them.
    is_regression = [spec.name for spec in signature.outputs] == [tf_examples.VALUES]
    fields = fields_of(_without(body, "examples", "context"))
    logged = Logged(TF_REST, REGRESS if is_regression else CLASSIFY, fields=fields, body=written)
    return request.examples_request(tf_examples.serialized(given), logged, signature)


def _from_kserve(body: dict[str, Any], written: bytes, signature: Signature) -> Request:
    given = _by_name(body["inputs"], "inputs")
    if not signature.inputs:
        specs = (TensorSpec(name, str(each.get("datatype")), None) for name, each in given.items())
        signature = request.with_inputs(signature, specs)
    outputs = _by_name(body.get("outputs") or [], "outputs")
    known = [spec.name for spec in signature.outputs]
    if known and signature.checks_shapes:
        for name in sorted(outputs.keys() - known):
            raise Misfit(f"the model has no output {name}", nearest_name(name, known))
    fields = fields_of(_without(body, "inputs", "outputs"))
    for name, output in outputs.items():
        fields |= fields_of(_without(output, "name"), "outputs", name)
    values, changes, is_plain = {}, [], True
    for spec in request.specs_for(given, signature):
        tensor = given[spec.name]
        if "data" not in tensor:
            raise Misfit(
                f"{spec.name} has no data",
                "Log the bodies as JSON, and not with binary tensors or shared memory.",
            )
        shape = request.stated_shape(spec.name, tensor.get("shape"))
        array = request.reshaped(spec.name, request.typed(tensor["data"], spec), shape)
        values[spec.name] = array
        fields |= fields_of(_without(tensor, *_TENSOR_KEYS), "inputs", spec.name)
        if tensor.get("datatype", spec.dtype) != spec.dtype:
            changes.append(request.retyped(spec, str(tensor["datatype"])))
        is_plain &= tensor.get("datatype") == spec.dtype and spec.dtype not in HALVES
        is_plain &= _is_plain(tensor["data"], array, b64=False)
        is_plain &= all(type(size) is int for size in tensor["shape"])
    found = request.whole_request(values, signature)
    whole = written if is_plain else None
    logged = Logged(KSERVE_HTTP, outputs=tuple(outputs), fields=fields, body=whole)
    return replace(found, logged=logged, notes=(*found.notes, *changes))


def _by_name(tensors: Any, side: str) -> dict[str, dict[str, Any]]:
    if not isinstance(tensors, list) or not all(map(_has_name, tensors)):
        raise Misfit(f"its {side} are not a list of objects that each have a name")
    named = {str(each["name"]): each for each in tensors}
    if len(named) < len(tensors):
        raise Misfit(f"two of its {side} have the same name")
    return named
