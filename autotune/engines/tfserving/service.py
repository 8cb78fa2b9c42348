"""The gRPC calls, behind the real server's limit on threads."""

import os
import threading
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Any

import grpc
from grpc import StatusCode

from autotune.engines.tfserving.examples import classify, regress
from autotune.engines.tfserving.flags import Flags
from autotune.engines.tfserving.model import Model
from autotune.engines.tfserving.status import Failure
from autotune.load.protocols.tf_protos import (
    classification_pb2,
    get_model_metadata_pb2,
    get_model_status_pb2,
    predict_pb2,
    regression_pb2,
)

ADDRESS = os.environ.get("AUTOTUNE_EMBEDDED_ADDRESS", "127.0.0.1")  # set for a client host
REFUSING_THREADS = 4  # beyond the limit, so that a refusal never waits for a run


class Service:
    def __init__(self, model: Model) -> None:
        self._model = model

    def predict(self, request: Any) -> Any:
        self._find(request.model_spec)
        return self._model.predict(request)

    def metadata(self, request: Any) -> Any:
        if not request.metadata_field:
            raise Failure("GetModelMetadataRequest must specify at least one metadata_field")
        for field in request.metadata_field:
            if field != "signature_def":
                raise Failure(f"Metadata field {field} is not supported")
        self._find(request.model_spec)
        reply = get_model_metadata_pb2.GetModelMetadataResponse()
        reply.model_spec.name = self._model.name
        reply.model_spec.version.value = self._model.version
        signatures = get_model_metadata_pb2.SignatureDefMap(signature_def=self._model.signatures)
        reply.metadata["signature_def"].Pack(signatures)
        return reply

    def status(self, request: Any) -> Any:
        spec = request.model_spec
        if spec.name != self._model.name:
            message = f"Could not find any versions of model {spec.name}"
            raise Failure(message, StatusCode.NOT_FOUND)
        if spec.HasField("version") and spec.version.value != self._model.version:
            message = f"Could not find version {spec.version.value} of model {spec.name}"
            raise Failure(message, StatusCode.NOT_FOUND)
        reply = get_model_status_pb2.GetModelStatusResponse()
        reply.model_version_status.add(version=self._model.version, state="AVAILABLE", status={})
        return reply

    def _find(self, spec: Any) -> None:
        if not spec.name:
            raise Failure("ModelSpec has no name specified.")
        if spec.version_label:
            raise Failure(f"Unrecognized servable version label: {spec.version_label}")
        version = spec.version.value if spec.HasField("version") else None
        if spec.name != self._model.name or version not in (None, self._model.version):
            asked = (
                f"Latest({spec.name})" if version is None else f"Specific({spec.name}, {version})"
            )
            raise Failure(f"Servable not found for request: {asked}", StatusCode.NOT_FOUND)


def start_server(model: Model, flags: Flags) -> Any:
    service, threads = Service(model), flags["grpc_max_threads"]
    # The real server keeps one thread for polling, and has no queue.
    slots = threading.Semaphore(threads - 1)

    def method(answer: Callable[[Any], Any], request_type: Any) -> Any:
        def handle(request: Any, context: Any) -> Any:
            if not slots.acquire(blocking=False):
                context.abort(StatusCode.RESOURCE_EXHAUSTED, "Server Threadpool Exhausted")
            try:
                return answer(request).SerializeToString()
            except Failure as failure:
                context.abort(failure.code, failure.message)
            finally:
                slots.release()

        return grpc.unary_unary_rpc_method_handler(handle, request_type.FromString)

    services = {
        "tensorflow.serving.PredictionService": {
            "Predict": method(service.predict, predict_pb2.PredictRequest),
            "Classify": method(
                partial(classify, service.predict), classification_pb2.ClassificationRequest
            ),
            "Regress": method(partial(regress, service.predict), regression_pb2.RegressionRequest),
            "GetModelMetadata": method(
                service.metadata, get_model_metadata_pb2.GetModelMetadataRequest
            ),
        },
        "tensorflow.serving.ModelService": {
            "GetModelStatus": method(service.status, get_model_status_pb2.GetModelStatusRequest)
        },
    }
    server = grpc.server(
        ThreadPoolExecutor(threads + REFUSING_THREADS),
        [grpc.method_handlers_generic_handler(*entry) for entry in services.items()],
        options=_options(flags["grpc_channel_arguments"], threads),
    )
    try:
        if flags["port"]:
            server.add_insecure_port(f"{ADDRESS}:{flags['port']}")
        if flags["grpc_socket_path"]:
            server.add_insecure_port(f"unix:{flags['grpc_socket_path']}")
    except RuntimeError:
        raise Failure("Failed to BuildAndStart gRPC server") from None
    server.start()
    return server


def _options(arguments: str, threads: int) -> list[tuple[str, int | str]]:
    pairs = (item.partition("=") for item in arguments.split(",") if item)
    given = {key: int(text) if text.lstrip("-").isdecimal() else text for key, _, text in pairs}
    # Python takes calls on more slowly than C++, and gRPC cancels them once 1,000 are waiting.
    waiting = dict.fromkeys(
        ("grpc.server.max_pending_requests", "grpc.server.max_pending_requests_hard_limit"),
        max(3000, threads),
    )
    return list((waiting | given | {"grpc.max_receive_message_length": 2**31 - 1}).items())
