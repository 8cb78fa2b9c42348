"""What every protocol offers. None of it is on the timed path."""

import json
from abc import ABC, abstractmethod
from dataclasses import dataclass, replace
from typing import Any

from autotune.errors import Problem, RunFailed
from autotune.files.load_section import PartSpec
from autotune.load.client.messages import Fault, Payload
from autotune.load.protocols.access import OPEN, Access
from autotune.load.protocols.logged import NOT_LOGGED, PREDICT, Key, Logged
from autotune.load.tensors import Signature, Tensors
from autotune.masking import mask_text

UNNAMED = "(output)"  # a lone output, in a reply that does not name it
VERSION_KEYS = (("model_spec", "version"), ("model_spec", "version_label"))
_MOST_WORDS = 400
_SAID_BY_THE_TARGET = (("signature_name",), ("model_spec", "name"))


@dataclass(frozen=True)
class Target:
    protocol: str
    model_name: str
    version: int | None = None
    signature: str | None = None
    path: str | None = None  # of the URL, for plain http
    access: Access = OPEN

    def of_part(self, part: PartSpec) -> "Target":
        """Gives where one part of a mix goes. The version and the signature are one model's."""
        target = self
        if part.model_name not in (None, self.model_name):
            target = replace(self, model_name=part.model_name, version=None, signature=None)
        signature = part.signature or target.signature
        return replace(target, signature=signature, path=part.path or target.path)


class NotReady(RunFailed):
    """No connection, no answer in time, or the model is still loading or is not there."""


class NotServed(NotReady):
    """The server answers, but does not have the model. It may be about to load it."""

    def __init__(self, message: str, remedy: str, *, address: str) -> None:
        super().__init__(message, remedy)
        self.address = address


class NeverReady(NotReady):
    """The server answers in a way that waiting will not change."""


class Protocol(ABC):
    grpc = False
    streams = False  # a reply is a language model's tokens, which the client times one by one
    warnings: tuple[str, ...] = ()  # about what `adapt` has changed
    filters_outputs = False  # a request can ask for only some of the outputs

    def __init__(self, target: Target) -> None:
        self.target = target
        self.call = PREDICT  # until requests are read that were logged for another

    @property
    def title(self) -> str:
        return self.target.protocol

    @abstractmethod
    def path(self) -> str: ...

    @abstractmethod
    def decode(self, reply: bytes) -> Tensors:
        """The outputs by name. ValueError if the reply is not whole."""

    def adapt(self, payloads: list[Payload], fault: Fault | None) -> bool:
        """Learns from how a probe ended, and says whether it has changed the payloads to suit."""
        return False

    def carries(self, logged: Logged, key: Key) -> bool:
        """Says whether a field of a logged request reaches the server."""
        return False

    def left_out(self, logged: Logged) -> list[Key]:
        """Lists the fields of a logged request that do not reach the server."""
        keys = [key for key in logged.fields if not self.carries(logged, key)]
        if logged.outputs and not self.filters_outputs:
            keys.append(logged.outputs_key)
        given_way = () if self.target.version is None else VERSION_KEYS
        return [key for key in keys if key not in (*_SAID_BY_THE_TARGET, *given_way)]

    def replaced(self, logged: Logged) -> list[Problem]:
        """Says which fields of a logged request give way to the target's."""
        chosen = {"name": self.target.model_name}
        if self.target.version is not None:
            chosen |= dict.fromkeys(("version", "version_label"), str(self.target.version))
        notes = []
        for name, ours in chosen.items():
            theirs = logged.fields.get(("model_spec", name), ours)
            if theirs != ours:
                place = "the model" if name == "name" else "version"
                cause = f"Requests logged with model_spec.{name} {theirs!a} go to {place} {ours}."
                notes.append(Problem(cause))
        return notes

    def statistics(self, address: str) -> dict[str, float]:
        """The server's own running totals for the model, where it keeps any."""
        return {}

    def model_totals(self, address: str) -> dict[str, dict[str, float]]:
        """The same for each model that it serves, since an ensemble's members do the batching."""
        return {}


class TensorProtocol(Protocol):
    @abstractmethod
    def fetch_signature(self, address: str, timeout: float) -> Signature: ...

    @abstractmethod
    def encode(self, inputs: Tensors, signature: Signature, logged: Logged = NOT_LOGGED) -> Payload:
        """ValueError if this protocol cannot carry the values."""


def json_payload(document: Any) -> Payload:
    return written_json(json.dumps(document, separators=(",", ":")).encode())


def written_json(body: bytes) -> Payload:
    return Payload(body, (("Content-Type", "application/json"),))


def fault_text(kind: str, words: str) -> str:
    """Words a fault for the middle of a sentence."""
    return ": ".join(filter(None, (kind, words.rstrip("."))))


def plain_words(message: str) -> str:
    """A server's error on one line, out of its JSON wrapping and without our secrets."""
    try:
        document = json.loads(message)
    except (ValueError, RecursionError):
        document = None
    if isinstance(document, dict) and isinstance(document.get("error"), str):
        message = document["error"]
    words = " ".join(mask_text(message).encode(errors="backslashreplace").decode().split())
    return words if len(words) <= _MOST_WORDS else words[:_MOST_WORDS] + "..."
