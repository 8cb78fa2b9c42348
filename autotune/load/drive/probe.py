"""Sends one checked request before any load, to see that the server is up and takes it."""

import re
import time
from socket import socket

from autotune.errors import BadInput
from autotune.load.client import messages
from autotune.load.client.messages import Fault, Try
from autotune.load.client.one_call import send_one
from autotune.load.drive.workers import Pipes, call_once
from autotune.load.protocols import control
from autotune.load.protocols.protocol import NotReady, fault_text, plain_words
from autotune.load.replies.outlines import ERROR_REPLY
from autotune.load.replies.remedies import Blame, remedy_for
from autotune.load.traffic import Traffic

_TEMPORARY_FAULTS = ("UNAVAILABLE", "HTTP 503", "HTTP 502", messages.CLOSED)
_SENT_AS_SUCCESS = (ERROR_REPLY, messages.MALFORMED, messages.EMPTY)
_TRIES, _PAUSE_S = 20, 0.05  # for a server that sheds or garbles only some replies
_GRAPH_NODE = re.compile(r"\{\{(function_)?node ")


class Refused(BadInput):
    """The server answered the probe with an error."""


def try_request(
    traffic: Traffic, address: str, timeout: float, over: socket | None = None
) -> Fault | None:
    """Sends the largest request, and gives its fault, or None if the reply is good.

    It raises NotReady if no server or model answers.
    """
    index = traffic.rows.index(traffic.largest_rows)
    route = traffic.route(address)._replace(over=over)
    ending = send_one(route, traffic.payloads[index], timeout)
    if ending is None:
        raise control.silent(address, timeout)
    if traffic.protocol.adapt(traffic.payloads, None if isinstance(ending, bytes) else ending):
        return try_request(traffic, address, timeout)
    if traffic.is_stamped or traffic.protocol.streams:
        traffic.history.sent = max(traffic.history.sent, index + 1)
        traffic.history.probed = {index: ending} if ending and isinstance(ending, bytes) else {}
    if isinstance(ending, bytes):
        return traffic.fault(index, ending)
    kind, words = ending[0], plain_words(ending[1])
    if kind == messages.NO_CONNECTION:
        raise control.unreachable(address, words)
    if kind in (messages.CLOSED, messages.MALFORMED):
        control.refuse_if_it_wants_tls(address, traffic.protocol.target.access, timeout)
    if traffic.signature and _lacks_model(kind, words):
        raise control.not_served(address, kind, words)
    return kind, words


def _lacks_model(kind: str, words: str) -> bool:
    # A model that has loaded says NOT_FOUND too, of an operation or a table that it lacks.
    if remedy_for(kind, words) or _GRAPH_NODE.search(words):
        return False
    return kind in ("NOT_FOUND", "HTTP 404") or "unknown model" in words


def refusal(traffic: Traffic, fault: Fault) -> Refused:
    """Makes the error for a first request that failed, with the remedy that fits the fault."""
    said = fault_text(*fault)
    remedy = "Give requests that the model takes with --input-data."
    if known := remedy_for(*fault):
        remedy = known.text
    elif fault[0] in ("NOT_FOUND", "HTTP 404") and _GRAPH_NODE.search(fault[1]):
        remedy = "The model lacks something that it needs. Export it again, with all its files."
    elif fault[0] in ("HTTP 404", "HTTP 405"):
        remedy = f"Check the URL's path, which is {traffic.protocol.path()}, and --input-data."
    return Refused(f"The server failed a first request ({traffic.description}): {said}.", remedy)


def probe_again(traffic: Traffic, address: str, timeout: float, over: socket | None) -> None:
    """Sends a request that another worker has answered, so that any fault means NotReady."""
    fault = try_request(traffic, address, timeout, over)
    traffic.history.sent = 0
    if fault:
        raise NotReady(f"One answers {fault_text(*fault)}.")


def probe_worker(traffic: Traffic, pipes: Pipes, timeout: float) -> None:
    """Makes one real, checked call. A runtime's worker answers it once its model has loaded."""
    index = traffic.rows.index(traffic.largest_rows)
    request = Try(traffic.payloads[index].body, whole=traffic.knows_answers)
    reply = call_once(pipes, request, timeout)
    if isinstance(reply, str):
        raise refusal(traffic, (messages.RAISED, plain_words(reply)))
    if fault := traffic.fault(index, reply):
        raise refusal(traffic, fault)
    traffic.history.sent = 0


def _may_be_chance(fault: Fault) -> bool:
    known = remedy_for(*fault)
    return fault[0] in _SENT_AS_SUCCESS or bool(known and known.blame is Blame.LOAD)


def _is_starting(fault: Fault) -> bool:
    if remedy_for(*fault):
        return False
    # MLServer listens before its model has loaded, and says so with HTTP 400.
    return fault[0] in _TEMPORARY_FAULTS or bool(control.STARTING.search(fault[1]))


def probe(traffic: Traffic, address: str, timeout: float) -> None:
    """Sends one real, checked request, and raises NotReady or Refused unless the reply is good.

    Each part of a mix is sent one.
    """
    for part in traffic.each_part:
        _probe_part(part, address, timeout)


def _probe_part(traffic: Traffic, address: str, timeout: float) -> None:
    deadline = time.monotonic() + timeout
    fault = try_request(traffic, address, timeout)
    for _ in range(_TRIES):
        if not fault or not _may_be_chance(fault) or time.monotonic() > deadline:
            break
        time.sleep(_PAUSE_S)
        fault = try_request(traffic, address, max(deadline - time.monotonic(), _PAUSE_S))
    if fault and _is_starting(fault):
        raise NotReady(f"The server at {address} is not ready: {': '.join(fault)}.")
    if fault:
        raise refusal(traffic, fault)
    # Every start is sent the same requests, so that their answers can be compared. The first load
    # thus repeats the probe, and two answers to that one request show which outputs vary.
    # A language model would find that prompt in its cache, so its load goes on from the next.
    traffic.history.sent = 1 if traffic.protocol.streams else 0
