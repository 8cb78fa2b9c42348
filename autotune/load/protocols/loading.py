"""Asks a server that lacks a model whether it is still loading any."""

from collections.abc import Callable, Iterable
from functools import partial
from urllib.parse import quote

from autotune.load.protocols.control import KSERVE_SERVICE, call_grpc, get_json, http_call
from autotune.load.protocols.protocol import NotReady, NotServed, Target

_MODEL_STATUS = "/tensorflow.serving.ModelService/GetModelStatus"
_NOTHING_THERE = "/v2/no-such-route"
# As Triton's repository and TF Serving name the states of a model.
_UNDER_WAY = {"START", "LOADING", "UNLOADING"}
_UNKNOWN_TO_TFSERVING = "Could not find any versions of model"


def has_finished_loading(target: Target, address: str, timeout: float) -> bool:
    """Says whether the server shows that no model is on its way. If it cannot tell, one may be."""
    try:
        return _ASKERS[target.protocol](target, address, timeout)
    except NotServed as error:
        return _UNKNOWN_TO_TFSERVING in error.message
    except (NotReady, ValueError, LookupError, TypeError, AttributeError):
        return False


def _at_rest(states: Iterable[str]) -> bool:
    seen = set(filter(None, states))  # a model that nobody has asked for yet has no state
    return bool(seen) and seen.isdisjoint(_UNDER_WAY)


def _lacks_route(target: Target, address: str, path: str, timeout: float) -> bool:
    """Says whether a path gets the very refusal that a made-up one does."""
    answer = http_call(address, "GET", path, timeout, target.access)
    is_refused = answer.status in (400, 404, 405)
    return is_refused and answer == http_call(
        address, "GET", _NOTHING_THERE, timeout, target.access
    )


def _kserve_http(target: Target, address: str, timeout: float) -> bool:
    if http_call(address, "GET", "/v2/health/ready", timeout, target.access).status == 200:
        return True
    if _lacks_route(target, address, f"/v2/models/{_quoted(target)}", timeout):
        return True
    # Triton is never ready once a model has failed to load.
    models = get_json(address, "/v2/repository/index", timeout, target.access, method="POST")
    return _at_rest(model.get("state") for model in models)


def _kserve_grpc(target: Target, address: str, timeout: float) -> bool:
    from tritonclient.grpc import service_pb2 as messages

    ask = partial(call_grpc, address, timeout=timeout, access=target.access)
    request, reply_type = messages.ServerReadyRequest(), messages.ServerReadyResponse
    if ask(f"{KSERVE_SERVICE}/ServerReady", request, reply_type).ready:
        return True
    request, reply_type = messages.RepositoryIndexRequest(), messages.RepositoryIndexResponse
    index = ask(f"{KSERVE_SERVICE}/RepositoryIndex", request, reply_type)
    return _at_rest(model.state for model in index.models)


def _tfserving_rest(target: Target, address: str, timeout: float) -> bool:
    path = f"/v1/models/{_quoted(target)}"
    if _lacks_route(target, address, path, timeout):
        return True
    versions = get_json(address, path, timeout, target.access)["model_version_status"]
    return _at_rest(version["state"] for version in versions)


def _tfserving_grpc(target: Target, address: str, timeout: float) -> bool:
    from autotune.load.protocols.tf_protos import get_model_status_pb2 as messages

    request = messages.GetModelStatusRequest(model_spec={"name": target.model_name})
    reply_type = messages.GetModelStatusResponse
    reply = call_grpc(address, _MODEL_STATUS, request, reply_type, timeout, target.access)
    name_of = messages.ModelVersionStatus.State.Name
    return _at_rest(name_of(version.state) for version in reply.model_version_status)


def _quoted(target: Target) -> str:
    return quote(target.model_name, safe="")


_ASKERS: dict[str, Callable[[Target, str, float], bool]] = {
    "kserve-http": _kserve_http,
    "kserve-grpc": _kserve_grpc,
    "tfserving-rest": _tfserving_rest,
    "tfserving-grpc": _tfserving_grpc,
}
