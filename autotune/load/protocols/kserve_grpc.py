"""KServe v2 over gRPC."""

from typing import Any

from google.protobuf.json_format import MessageToDict
from google.protobuf.message import DecodeError
from tritonclient.grpc import service_pb2

from autotune.load.client.messages import Payload
from autotune.load.protocols import kserve
from autotune.load.protocols.control import KSERVE_SERVICE, call_grpc, reading_answer
from autotune.load.protocols.logged import KSERVE_HTTP, NOT_LOGGED, Key, Logged
from autotune.load.protocols.protocol import NotReady, Target, TensorProtocol
from autotune.load.tensors import Signature, Tensors

_PARAMETERS = {bool: "bool_param", float: "double_param", str: "string_param"}
_HTTP_PARAMETERS = ("binary_data", "binary_data_output", "binary_data_size")


class KserveGrpc(TensorProtocol):
    grpc = True
    filters_outputs = True

    def path(self) -> str:
        return f"{KSERVE_SERVICE}/ModelInfer"

    def fetch_signature(self, address: str, timeout: float) -> Signature:
        metadata = self._ask(address, "ModelMetadata", timeout)
        try:
            config = self._ask(address, "ModelConfig", timeout).get("config")
        except NotReady:  # only Triton has this call
            config = None
        with reading_answer(address):
            return kserve.signature_from(metadata, config)

    def statistics(self, address: str) -> dict[str, float]:
        try:
            return kserve.totals_from(self._ask(address, "ModelStatistics", 2))
        except NotReady:
            return {}

    def model_totals(self, address: str) -> dict[str, dict[str, float]]:
        every_model = KserveGrpc(Target(self.target.protocol, "", access=self.target.access))
        try:
            return kserve.totals_by_model(every_model._ask(address, "ModelStatistics", 2))
        except NotReady:
            return {}

    def carries(self, logged: Logged, key: Key) -> bool:
        return logged.protocol == KSERVE_HTTP and (
            _is_about_http(key) or _has_place(key, logged.fields[key])
        )

    def encode(self, inputs: Tensors, signature: Signature, logged: Logged = NOT_LOGGED) -> Payload:
        request = service_pb2.ModelInferRequest(
            model_name=self.target.model_name, model_version=self._version()
        )
        owners: dict[Key, Any] = {(): request}
        for name, array in inputs.items():
            type_name = signature.type_of(name, array)
            tensor = request.inputs.add(name=name, datatype=type_name, shape=array.shape)
            request.raw_input_contents.append(kserve.raw_tensor(array, type_name))
            owners["inputs", name] = tensor
        for name in logged.outputs:
            owners["outputs", name] = request.outputs.add(name=name)
        for key, value in kserve.fields_to_send(inputs, signature, logged).items():
            if _is_about_http(key) or not _has_place(key, value):
                continue
            if key == ("id",):
                request.id = value
            else:
                setattr(owners[key[:-2]].parameters[key[-1]], _parameter_field(value), value)
        return Payload(request.SerializeToString(deterministic=True))

    def decode(self, reply: bytes) -> Tensors:
        try:
            response = service_pb2.ModelInferResponse.FromString(reply)
        except DecodeError:
            raise ValueError("it is not a ModelInferResponse") from None
        raw, outputs = response.raw_output_contents, {}
        for index, each in enumerate(response.outputs):
            typed = [value for _, values in each.contents.ListFields() for value in values]
            content = raw[index] if index < len(raw) else typed
            outputs[each.name] = kserve.output_from(each.name, each.datatype, each.shape, content)
        return outputs

    def _ask(self, address: str, call: str, timeout: float) -> dict[str, Any]:
        request_type = getattr(service_pb2, f"{call}Request")
        request = request_type(name=self.target.model_name, version=self._version())
        reply_type = getattr(service_pb2, f"{call}Response")
        method = f"{KSERVE_SERVICE}/{call}"
        reply = call_grpc(address, method, request, reply_type, timeout, self.target.access)
        return MessageToDict(reply, preserving_proto_field_name=True)

    def _version(self) -> str:
        return "" if self.target.version is None else str(self.target.version)


def _is_about_http(key: Key) -> bool:
    """Knows the parameters that choose between JSON and binary tensors, which gRPC need not."""
    return key[-2:-1] == ("parameters",) and key[-1] in _HTTP_PARAMETERS


def _has_place(key: Key, value: Any) -> bool:
    if key == ("id",):
        return isinstance(value, str)
    is_parameter = len(key) in (2, 4) and key[-2] == "parameters"
    return is_parameter and bool(_parameter_field(value))


def _parameter_field(value: Any) -> str:
    if type(value) is not int:
        return _PARAMETERS.get(type(value), "")
    if -(2**63) <= value < 2**63:
        return "int64_param"
    return "uint64_param" if 0 <= value < 2**64 else ""
