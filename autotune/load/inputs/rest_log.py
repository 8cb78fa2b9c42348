"""A logged REST body, of TF Serving or of KServe, as a request for any protocol."""

from typing import Any

from autotune.load.inputs import request
from autotune.load.inputs.request import Misfit, Request
from autotune.load.tensors import Signature


def read_body(body: Any, signature: Signature) -> Request:
    if not isinstance(body, dict) or ("instances" in body) == ("inputs" in body):
        raise Misfit(
            "this is neither a REST body nor perf_analyzer's input",
            'Each value must be an object with "instances", "inputs" or "data".',
        )
    values = _by_column(body["instances"]) if "instances" in body else body["inputs"]
    if isinstance(values, list) and values and all(_is_kserve_tensor(each) for each in values):
        values = _from_kserve(values, signature)
    elif not _is_named(values):
        if len(signature.inputs) != 1:
            names = ", ".join(spec.name for spec in signature.inputs)
            raise Misfit(f"its values have no names, but the model takes {names}")
        values = {signature.inputs[0].name: values}
    return request.whole_request(values, signature)


def _is_named(value: Any) -> bool:
    return isinstance(value, dict) and list(value) != ["b64"]


def _is_kserve_tensor(value: Any) -> bool:
    return isinstance(value, dict) and "name" in value


def _by_column(instances: Any) -> Any:
    if not isinstance(instances, list) or not instances:
        raise Misfit("instances is not a list of one or more rows")
    if not _is_named(instances[0]):
        return instances
    for number, row in enumerate(instances, start=1):
        if not isinstance(row, dict) or row.keys() != instances[0].keys():
            raise Misfit(f"instance {number} does not have the same inputs as the first")
    return {name: [row[name] for row in instances] for name in instances[0]}


def _from_kserve(tensors: list[dict[str, Any]], signature: Signature) -> dict[str, Any]:
    given = {str(each["name"]): each for each in tensors}
    if len(given) < len(tensors):
        raise Misfit("two of its inputs have the same name")
    values = {}
    for spec in request.specs_for(given, signature):
        tensor = given[spec.name]
        if "data" not in tensor:
            raise Misfit(f"{spec.name} has no data", "Log the bodies as JSON, not binary tensors.")
        shape = request.stated_shape(spec.name, tensor.get("shape"))
        values[spec.name] = request.reshaped(spec.name, request.typed(tensor["data"], spec), shape)
    return values
