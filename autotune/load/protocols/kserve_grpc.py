"""KServe v2 over gRPC."""

from typing import Any

from google.protobuf.json_format import MessageToDict
from google.protobuf.message import DecodeError
from tritonclient.grpc import service_pb2
from tritonclient.utils import serialize_byte_tensor

from autotune.load.client.messages import Payload
from autotune.load.protocols import kserve
from autotune.load.protocols.control import call_grpc, reading_answer
from autotune.load.protocols.protocol import NotReady, Target, TensorProtocol
from autotune.load.tensors import TYPE_NAMES, Signature, Tensors

_SERVICE = "/inference.GRPCInferenceService"
_PARAMETERS = {bool: "bool_param", int: "int64_param", str: "string_param"}


class KserveGrpc(TensorProtocol):
    grpc = True

    def path(self) -> str:
        return f"{_SERVICE}/ModelInfer"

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
        every_model = KserveGrpc(Target(self.target.protocol, ""))
        try:
            return kserve.totals_by_model(every_model._ask(address, "ModelStatistics", 2))
        except NotReady:
            return {}

    def encode(self, inputs: Tensors, signature: Signature) -> Payload:
        request = service_pb2.ModelInferRequest(
            model_name=self.target.model_name, model_version=self._version()
        )
        for name, array in inputs.items():
            request.inputs.add(name=name, datatype=TYPE_NAMES[array.dtype], shape=array.shape)
            strings = array.dtype == object and array.size
            raw = serialize_byte_tensor(array).item() if strings else array.tobytes()
            request.raw_input_contents.append(raw)
        for name, value in kserve.sequence_of(inputs, signature).items():
            setattr(request.parameters[name], _PARAMETERS[type(value)], value)
        return Payload(request.SerializeToString())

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
        reply = call_grpc(address, f"{_SERVICE}/{call}", request, reply_type, timeout)
        return MessageToDict(reply, preserving_proto_field_name=True)

    def _version(self) -> str:
        return "" if self.target.version is None else str(self.target.version)
