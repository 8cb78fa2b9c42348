"""TensorFlow Serving's Predict, Classify and Regress calls, over gRPC and over REST."""

import base64
import json
from collections.abc import Mapping
from typing import Any
from urllib.parse import quote

from google.protobuf import json_format
from google.protobuf.message import DecodeError

from autotune.errors import BadInput, nearest_name
from autotune.load.client.messages import Payload
from autotune.load.protocols import tf_examples
from autotune.load.protocols.control import call_grpc, get_json, reading_answer
from autotune.load.protocols.logged import (
    NOT_LOGGED,
    PREDICT,
    TF_GRPC,
    TF_REST,
    Key,
    Logged,
    holds_named_tensors,
    nested,
)
from autotune.load.protocols.protocol import (
    UNNAMED,
    Target,
    TensorProtocol,
    json_payload,
    written_json,
)
from autotune.load.protocols.tf_protos import (
    get_model_metadata_pb2,
    predict_pb2,
    signature_from_def,
)
from autotune.load.protocols.tf_tensors import fill_proto, from_proto
from autotune.load.tensors import (
    DEFAULT_SIGNATURE,
    Array,
    Signature,
    Tensors,
    flattened,
    format_shape,
)

_SERVICE = "/tensorflow.serving.PredictionService"


class TfServingGrpc(TensorProtocol):
    grpc = True
    filters_outputs = True

    def path(self) -> str:
        return f"{_SERVICE}/{self.call}"

    def fetch_signature(self, address: str, timeout: float) -> Signature:
        messages = get_model_metadata_pb2
        request = messages.GetModelMetadataRequest(metadata_field=["signature_def"])
        self._name_model(request.model_spec)
        method, reply_type = f"{_SERVICE}/GetModelMetadata", messages.GetModelMetadataResponse
        reply = call_grpc(address, method, request, reply_type, timeout, self.target.access)
        signatures = messages.SignatureDefMap()
        reply.metadata["signature_def"].Unpack(signatures)
        return _chosen(signatures.signature_def, self.target)

    def encode(self, inputs: Tensors, signature: Signature, logged: Logged = NOT_LOGGED) -> Payload:
        is_predict = self.call == PREDICT
        request_type = (
            predict_pb2.PredictRequest if is_predict else tf_examples.request_type(self.call)
        )
        request = request_type()
        if logged.protocol == TF_GRPC and logged.body:
            request.ParseFromString(logged.body)
        else:
            json_format.ParseDict(nested(logged.fields_in(TF_GRPC)), request)
            request.model_spec.signature_name = self.target.signature or ""
            if is_predict:
                request.output_filter.extend(logged.outputs)
                for name, array in inputs.items():
                    fill_proto(request.inputs[name], array, signature.type_of(name, array))
            else:
                examples = tf_examples.parsed(inputs[tf_examples.EXAMPLES])
                request.input.example_list.examples.extend(examples)
        self._name_model(request.model_spec)
        return Payload(request.SerializeToString(deterministic=True))

    def carries(self, logged: Logged, key: Key) -> bool:
        return logged.protocol == TF_GRPC

    def decode(self, reply: bytes) -> Tensors:
        try:
            if self.call != PREDICT:
                return tf_examples.decode_message(self.call, reply)
            protos = predict_pb2.PredictResponse.FromString(reply).outputs
        except DecodeError:
            raise ValueError(f"it is not a {self.call}Response") from None
        outputs = {}
        for name in sorted(protos):
            try:
                outputs[name] = from_proto(protos[name])
            except ValueError as error:
                raise ValueError(f"output {name} {error}") from None
        return outputs

    def _name_model(self, model_spec: Any) -> None:
        model_spec.name = self.target.model_name
        if self.target.version is not None:
            model_spec.version.value = self.target.version


class TfServingRest(TensorProtocol):
    def path(self) -> str:
        return f"{self._model_path()}:{self.call.lower()}"

    def fetch_signature(self, address: str, timeout: float) -> Signature:
        document = get_json(address, f"{self._model_path()}/metadata", timeout, self.target.access)
        signatures = get_model_metadata_pb2.SignatureDefMap()
        with reading_answer(address):
            try:
                json_format.ParseDict(document["metadata"]["signature_def"], signatures, True)
            except json_format.ParseError as error:
                raise ValueError(error) from None
        return _chosen(signatures.signature_def, self.target)

    def encode(self, inputs: Tensors, signature: Signature, logged: Logged = NOT_LOGGED) -> Payload:
        body = nested(logged.fields_in(TF_REST))
        name = self.target.signature
        is_named = (body.get("signature_name") or DEFAULT_SIGNATURE) == (name or DEFAULT_SIGNATURE)
        if logged.protocol == TF_REST and logged.body and is_named:
            return written_json(logged.body)
        if name:
            body["signature_name"] = name
        if self.call != PREDICT:
            examples = map(
                tf_examples.features_of, tf_examples.parsed(inputs[tf_examples.EXAMPLES])
            )
            rows = [{key: _as_text(values) for key, values in each.items()} for each in examples]
            return json_payload({"examples": rows} | body)
        columns = {name: _listed(name, array) for name, array in inputs.items()}
        if logged.by_instance:
            rows = [
                dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)
            ]
            return json_payload({"instances": rows} | body)
        # By column, which unlike `instances` also suits inputs that have no rows.
        return json_payload({"inputs": columns | body.pop("inputs", {})} | body)

    def carries(self, logged: Logged, key: Key) -> bool:
        return logged.protocol == TF_REST

    def decode(self, reply: bytes) -> Tensors:
        document = json.loads(reply)
        parts = document if isinstance(document, dict) else {}
        if self.call != PREDICT and "results" in parts:
            return tf_examples.decode_results(self.call, parts["results"])
        outputs = parts.get("outputs", _by_column(parts.get("predictions")))
        if outputs is None:
            raise ValueError(f"it holds no outputs: {reply[:200].decode(errors='replace')}")
        return flattened(outputs, "" if holds_named_tensors(outputs) else UNNAMED)

    def _model_path(self) -> str:
        version = "" if self.target.version is None else f"/versions/{self.target.version}"
        return f"/v1/models/{quote(self.target.model_name, safe='')}{version}"


def _chosen(definitions: Mapping[str, Any], target: Target) -> Signature:
    name = target.signature or DEFAULT_SIGNATURE
    names = [each for each in definitions if not each.startswith("__")]
    if name not in names:
        raise BadInput(
            f"The model {target.model_name} has no signature {name}.", nearest_name(name, names)
        )
    return signature_from_def(definitions[name])


def _by_column(predictions: Any) -> Any:
    """Turns the reply to `instances`, which has an object of outputs for each row, into columns."""
    if not (isinstance(predictions, list) and predictions and holds_named_tensors(predictions[0])):
        return predictions
    try:
        return {name: [row[name] for row in predictions] for name in predictions[0]}
    except (KeyError, TypeError):
        raise ValueError("its predictions do not all have the same outputs") from None


def _listed(name: str, array: Array) -> Any:
    if 0 in array.shape[:-1]:
        shape = format_shape(array.shape)
        raise ValueError(f"input {name} is empty, and JSON's lists cannot show its shape {shape}")
    return _as_text(array.tolist()) if array.dtype == object else array.tolist()


def _as_text(value: Any) -> Any:
    if isinstance(value, list):
        return [_as_text(item) for item in value]
    if not isinstance(value, bytes):
        return value
    if value.isascii() and value.decode().isprintable():
        return value.decode()
    return {"b64": base64.b64encode(value).decode()}
