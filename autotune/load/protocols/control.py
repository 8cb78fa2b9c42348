"""Addresses, and the untimed calls that ask a server about itself."""

import json
import re
import socket
import ssl
from collections.abc import Iterator
from contextlib import closing, contextmanager
from functools import partial
from http.client import BadStatusLine, HTTPConnection, HTTPException
from typing import Any, NamedTuple

from google.protobuf.message import DecodeError

from autotune.errors import BadInput
from autotune.load.client.messages import (
    CLOSED,
    EMPTY,
    MALFORMED,
    NO_CONNECTION,
    TLS_FAILED,
    Payload,
    Route,
    Tls,
)
from autotune.load.client.one_call import send_one
from autotune.load.client.tls import HUNG_UP, context_for, words_for
from autotune.load.protocols.access import OPEN, Access
from autotune.load.protocols.protocol import (
    NeverReady,
    NotReady,
    NotServed,
    fault_text,
    plain_words,
)
from autotune.load.replies.remedies import USE_TLS, WRONG_PROTOCOL, Blame, remedy_for
from autotune.units import format_duration

CHECK_SERVER = "Check that the server is running, and that the address and protocol are its own."
CHECK_MODEL = "Check the model's name and version, the protocol, and that the model has loaded."
KSERVE_SERVICE = "/inference.GRPCInferenceService"
STARTING = re.compile("not ready|(is|still) (loading|starting)|warming", re.IGNORECASE)
_MOST_BYTES = 2**24
_HELLO_S = 1.0  # the wait for a handshake that only tells whether a server speaks TLS
_NO_SUCH_MODEL = ("NOT_FOUND", "HTTP 400", "HTTP 404", "HTTP 405")


class _HungUp(NotReady):
    """What listens there took the connection, and did not go on in gRPC."""


class HttpAnswer(NamedTuple):
    status: int
    body: bytes


def split_address(address: str) -> tuple[str, int]:
    match = re.fullmatch(r"(?:\[([0-9a-fA-F:.]+)\]|([\w.-]+)):(\d{1,5})", address, re.ASCII)
    if not match or not 0 < int(match[3]) < 2**16:
        raise BadInput(
            f"Cannot read the address {address!r}.",
            "Write it like localhost:8000, [::1]:8000 or unix:/run/server.sock.",
        )
    return match[1] or match[2], int(match[3])


def locate(address: str) -> tuple[int, Any]:
    """The socket family and address. Of several that a name has, the first that is listening."""
    if address.startswith("unix:"):
        return socket.AF_UNIX, address.removeprefix("unix:")
    try:
        found = socket.getaddrinfo(*split_address(address), type=socket.SOCK_STREAM)
    except (OSError, UnicodeError) as error:
        raise unreachable(address, _cause(error)) from None
    for family, _, _, _, where in found if len(found) > 1 else ():
        try:
            with socket.socket(family) as trial:
                trial.settimeout(2)
                trial.connect(where)
        except OSError:
            continue
        return family, where
    return found[0][0], found[0][4]


def route_to(address: str, path: str, access: Access, *, grpc: bool) -> Route:
    """Resolves an address into all that a client needs to connect and send there."""
    family, where = locate(address)
    return Route(
        family=family,
        socket_address=where,
        authority=access.host or _authority(address, access),
        path=access.prefix + path,
        grpc=grpc,
        headers=access.headers,
        tls=access.tls,
    )


def unreachable(address: str, cause: str) -> NotReady:
    return NotReady(f"Cannot reach a server at {address}: {cause}.", CHECK_SERVER)


def silent(address: str, timeout: float) -> NotReady:
    return NotReady(
        f"The server at {address} gave no answer within {format_duration(timeout)}.", CHECK_SERVER
    )


def not_served(address: str, status: str, words: str) -> NotReady:
    """Makes the error for a call about a model that failed. It blames the name only by default."""
    words = plain_words(words)
    said = fault_text(status, words)
    if remedy := remedy_for(status, words):
        error = NeverReady if remedy.blame is Blame.SETUP else NotReady
        return error(f"The server at {address} refused a call: {said}.", remedy.text)
    message = f"The server at {address} does not serve that model: {said}."
    if (status in _NO_SUCH_MODEL or "unknown model" in words) and not STARTING.search(words):
        return NotServed(message, CHECK_MODEL, address=address)
    return NotReady(message, CHECK_MODEL)


def _other_protocol(address: str, ours: str) -> NeverReady:
    return NeverReady(f"What answers at {address} does not speak {ours}.", WRONG_PROTOCOL.text)


@contextmanager
def reading_answer(address: str) -> Iterator[None]:
    """Around code that picks apart what a server says of a model."""
    try:
        yield
    except (ValueError, LookupError, TypeError, AttributeError, DecodeError) as error:
        raise NotServed(
            f"Cannot read how the server at {address} describes the model ({error!r}).",
            CHECK_SERVER,
            address=address,
        ) from None


def get_json(
    address: str, path: str, timeout: float, access: Access = OPEN, method: str = "GET"
) -> Any:
    status, body = http_call(address, method, path, timeout, access)
    if status != 200:
        raise not_served(address, f"HTTP {status}", body.decode(errors="replace"))
    with reading_answer(address):
        return json.loads(body)


def http_call(
    address: str,
    method: str,
    path: str,
    timeout: float,
    access: Access = OPEN,
    over: socket.socket | None = None,
) -> HttpAnswer:
    route = route_to(address, path, access, grpc=False)._replace(over=over)
    try:
        with closing(HTTPConnection("localhost")) as connection:
            connection.sock = _connect(route, timeout)
            # Only the load's replies are unpacked.
            given = {k: value for k, value in route.headers if k.lower() != "accept-encoding"}
            connection.request(method, route.path, headers={"Host": route.authority, **given})
            with connection.getresponse() as response:
                return HttpAnswer(response.status, response.read(_MOST_BYTES))
    except TimeoutError:
        raise silent(address, timeout) from None
    except (ssl.SSLEOFError, ConnectionResetError, BrokenPipeError) as error:
        refuse_if_it_wants_tls(address, access, timeout)
        raise unreachable(address, HUNG_UP if access.tls else _cause(error)) from None
    except ssl.SSLError as error:
        raise not_served(address, TLS_FAILED, words_for(error)) from None
    except OSError as error:
        raise unreachable(address, _cause(error)) from None
    except BadStatusLine:
        refuse_if_it_wants_tls(address, access, timeout)
        raise _other_protocol(address, "HTTP/1.1") from None
    except HTTPException:
        raise unreachable(address, "its reply was cut short or garbled") from None


def _connect(route: Route, timeout: float) -> socket.socket:
    connection = route.new_socket()
    try:
        connection.settimeout(timeout)
        if not route.over:
            connection.connect(route.socket_address)
        if not route.tls:
            return connection
        context = context_for(route.tls, grpc=route.grpc)
        return context.wrap_socket(connection, server_hostname=route.tls.name)
    except BaseException:
        connection.close()
        raise


def refuse_if_it_wants_tls(address: str, access: Access, timeout: float) -> None:
    """Raises NeverReady if a server that hung up on cleartext answers a TLS handshake."""
    if access.tls:
        return
    any_server = Access(tls=Tls("localhost", insecure=True))
    try:
        _connect(route_to(address, "/", any_server, grpc=False), min(timeout, _HELLO_S)).close()
    except OSError as error:
        # Only a server of TLS can object, such as to HTTP/1.1 on a port for gRPC.
        if not (isinstance(error, ssl.SSLError) and "ALERT" in (error.reason or "")):
            return
    raise NeverReady(f"The server at {address} speaks TLS.", USE_TLS.text)


def call_grpc(
    address: str, method: str, request: Any, reply_type: Any, timeout: float, access: Access = OPEN
) -> Any:
    route = route_to(address, method, access, grpc=True)
    call = partial(_call_grpc, address, route, request, reply_type, timeout)
    try:
        return call()
    except _HungUp:
        refuse_if_it_wants_tls(address, access, timeout)
        if not _speaks_http(address, timeout, access):
            raise
    # Once more, since a server that speaks both may have come up behind a proxy meanwhile.
    try:
        return call()
    except _HungUp:
        raise _other_protocol(address, "gRPC") from None


def _speaks_http(address: str, timeout: float, access: Access) -> bool:
    try:
        return http_call(address, "GET", "/", timeout, access).status not in (502, 503)
    except NotReady:
        return False


def _call_grpc(address: str, route: Route, request: Any, reply_type: Any, timeout: float) -> Any:
    """Makes one call with our own client, whose socket is then in this thread's network."""
    outcome = send_one(route, Payload(request.SerializeToString()), timeout)
    if outcome is None:
        raise silent(address, timeout)
    if isinstance(outcome, bytes):
        with reading_answer(address):
            return reply_type.FromString(outcome)
    status, words = outcome
    if status == EMPTY:
        return reply_type()
    if status in (NO_CONNECTION, CLOSED, MALFORMED):
        failure = unreachable(address, words)
        raise failure if status == NO_CONNECTION else _HungUp(failure.message, failure.remedy)
    raise not_served(address, status, words)


def _authority(address: str, access: Access) -> str:
    if address.startswith("unix:"):
        return "localhost"
    return address.removesuffix(":443" if access.tls else ":80")


def _cause(error: Exception) -> str:
    return str(getattr(error, "strerror", None) or error).lower()
