"""Holds requests that are encoded once, to be sent to any address any number of times."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from autotune.errors import Problem
from autotune.load.client import messages
from autotune.load.client.messages import Fault, Payload, Report, Route
from autotune.load.client.stamps import distinct_requests
from autotune.load.protocols import control
from autotune.load.protocols.classes import with_scores_apart
from autotune.load.protocols.direct import Direct
from autotune.load.protocols.protocol import (
    UNNAMED,
    Protocol,
    Target,
    plain_words,
)
from autotune.load.replies.compression import unpacked
from autotune.load.replies.faults import signature_fault, validation_fault
from autotune.load.replies.outlines import ERROR_REPLY, declared_error, quoted
from autotune.load.tensors import Signature, Tensors, TensorSpec
from autotune.masking import mask_bytes
from autotune.measurement import Measurement

__all__ = ["Target", "Traffic"]

_SAMPLE_BYTES = 3 * 8


class Examined(NamedTuple):
    """Holds what one reply turned out to be."""

    body: bytes  # unpacked, and without our secrets
    outputs: Tensors
    fault: Fault | None


@dataclass
class History:
    """Says what one start of a server has been sent, so that its next load goes on from there."""

    sent: int = 0
    probed: dict[int, bytes] = field(default_factory=dict)  # payload -> its reply to the probe

    def add(self, report: Report) -> None:
        """Counts the requests that a sender reports as ended."""
        self.sent += len(report.samples) // _SAMPLE_BYTES
        self.sent += sum(each.requests for each in report.failures if each.kind != messages.UNSENT)


class Part(NamedTuple):
    """Holds the requests of one part of a mix."""

    name: str
    share: float
    traffic: "Traffic"


@dataclass(frozen=True)
class Traffic:
    """Holds a load's encoded requests, and reads and checks the replies to them.

    That of a mix holds the payloads of all its `parts`, each of which reads its own replies.
    """

    protocol: Protocol
    signature: Signature | None
    payloads: list[Payload] = field(repr=False)
    rows: list[int] = field(repr=False)
    description: str
    answers: list[Tensors] = field(default_factory=list, repr=False)  # from validation_data
    # For each payload, where runs differ in their rows a request. Answers then go by row.
    row_ids: list[tuple[int, ...]] = field(default_factory=list, repr=False)
    history: History = field(default_factory=History, repr=False, compare=False)
    # By a payload's body, the outputs of its reply, where those are not just the signature's.
    expected: Mapping[bytes, tuple[TensorSpec, ...]] = field(default_factory=dict, repr=False)
    classified: frozenset[str] = frozenset()  # outputs that some request wants as classes
    uneven: str = ""  # why its requests can be neither cut nor merged, whatever the signature says
    shapes: tuple[int, ...] = field(default=(), repr=False)  # equal for payloads of one shape
    notes: tuple[Problem, ...] = ()  # on how it differs from the user's files
    parts: tuple[Part, ...] = ()

    @property
    def each_part(self) -> list["Traffic"]:
        """Lists the traffic of each part. A load that is no mix is its own only part."""
        return [part.traffic for part in self.parts] or [self]

    @property
    def largest_rows(self) -> int:
        return max(self.rows)

    @cached_property
    def knows_answers(self) -> bool:
        return any(self.answers)

    @property
    def checks_each(self) -> bool:
        """Says whether a reply is right or wrong by the request that it answers."""
        return self.knows_answers or bool(self.expected)

    @property
    def knows_outputs(self) -> bool:
        return bool(self.signature and self.signature.outputs)

    @property
    def is_stamped(self) -> bool:
        return any(each.wheels for each in self.payloads)

    def decode(self, reply: bytes) -> Tensors:
        """Gives the outputs of an unpacked reply by name, or raises ValueError."""
        try:
            with np.errstate(all="ignore"):
                outputs = self.protocol.decode(reply)
        except RecursionError:
            raise ValueError("it is nested too deeply") from None
        for name in self.classified & outputs.keys():
            if outputs[name].dtype == object:
                outputs |= with_scores_apart(name, outputs.pop(name))
        specs = self.signature.outputs if self.signature else ()
        if len(specs) == 1 and all(name.startswith(UNNAMED) for name in outputs):
            return {specs[0].name + name.removeprefix(UNNAMED): outputs[name] for name in outputs}
        return outputs

    def examine(self, payload: int, reply: bytes) -> Examined:
        """Unpacks, decodes and checks a reply that the server called a success."""
        try:
            is_http = not (self.protocol.grpc or isinstance(self.protocol, Direct))
            body = mask_bytes(unpacked(reply) if is_http else reply)
            outputs = self.decode(body)
        except ValueError as error:
            return Examined(reply, {}, (messages.MALFORMED, plain_words(str(error))))
        if self.signature is None:
            fault = (ERROR_REPLY, plain_words(quoted(body))) if declared_error(outputs) else None
        else:
            right = self.answers[payload] if self.knows_answers else {}
            signature = self.signature
            if self.expected and self.payloads[payload].body in self.expected:
                signature = replace(signature, outputs=self.expected[self.payloads[payload].body])
            fault = signature_fault(outputs, signature) or validation_fault(outputs, right)
        return Examined(body, outputs, fault)

    def fault(self, payload: int, reply: bytes) -> Fault | None:
        """Says what is wrong with a reply that the server called a success, if anything is."""
        return self.examine(payload, reply).fault

    def take_probed(self) -> dict[int, bytes]:
        """Hands over the probe's reply, once."""
        probed, self.history.probed = self.history.probed, {}
        return probed

    def with_repeats(self, measurement: Measurement) -> Measurement:
        """Adds how many requests this server has been sent, and how many of them differed.

        The notes on the requests become its warnings.
        """
        parts = {
            name: traffic._with_counts(measurement.parts[name]) for name, _, traffic in self.parts
        }
        warnings = (*measurement.warnings, *map(str, self.notes), *self.protocol.warnings)
        return replace(self._with_counts(measurement), warnings=warnings, parts=parts)

    def _with_counts(self, measurement: Measurement) -> Measurement:
        return replace(
            measurement,
            requests_sent=sum(each.history.sent for each in self.each_part),
            distinct_requests=sum(each._distinct_sent() for each in self.each_part),
        )

    def _distinct_sent(self) -> int:
        if self.is_stamped:
            return min(self.history.sent, distinct_requests(self.payloads))
        return min(self.history.sent, len({each.body for each in self.payloads}))

    def route(self, address: str) -> Route:
        """Resolves an address into all that a client needs to connect and send there."""
        protocol = self.protocol
        return control.route_to(
            address, protocol.path(), protocol.target.access, grpc=protocol.grpc
        )
