"""What a logged request holds beside its tensors."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

KSERVE_HTTP, TF_GRPC, TF_REST = "kserve-http", "tfserving-grpc", "tfserving-rest"
PREDICT, CLASSIFY, REGRESS = "Predict", "Classify", "Regress"

Key = tuple[str, ...]  # a field's path, such as ("outputs", "y", "parameters", "classification")
Fields = Mapping[Key, Any]


@dataclass(frozen=True)
class Logged:
    """Says how a client sent a request, so that it can be sent in that way again."""

    protocol: str = ""  # that it was logged in; empty for a request that no client sent
    call: str = PREDICT
    outputs: tuple[str, ...] = ()  # that it asks for; none means all
    fields: Fields = field(default_factory=dict)
    by_instance: bool = False  # it has TF Serving's `instances`, and so gets `predictions`
    body: bytes | None = None  # all of it, unless something in it had to be changed

    def fields_in(self, *protocols: str) -> Fields:
        """Gives its fields if it was logged in one of these protocols, which know their meaning."""
        return self.fields if self.protocol in protocols else {}

    @property
    def outputs_key(self) -> Key:
        return ("output_filter",) if self.protocol == TF_GRPC else ("outputs",)


NOT_LOGGED = Logged()


def fields_of(document: Mapping[str, Any], *under: str) -> dict[Key, Any]:
    """Lists a JSON object's members by their paths. Each parameter is a field of its own."""
    return dict(_members(document, under))


def _members(document: Mapping[str, Any], under: Key) -> Iterator[tuple[Key, Any]]:
    for name, value in document.items():
        if name in ("parameters", "model_spec") and isinstance(value, dict | None):
            yield from (((*under, name, key), item) for key, item in (value or {}).items())
        else:
            yield (*under, name), value


def nested(fields: Fields) -> dict[str, Any]:
    """Makes a JSON object of fields again."""
    document: dict[str, Any] = {}
    for (*above, name), value in fields.items():
        place = document
        for key in above:
            place = place.setdefault(key, {})
        place[name] = value
    return document


def holds_named_tensors(value: Any) -> bool:
    """Says whether a value of TF Serving's JSON has tensors by name, and is not itself bytes."""
    return isinstance(value, dict) and list(value) != ["b64"]
