"""Makes the requests of a mix: those of each part, joined into one load."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace

from autotune.errors import BadInput, Problem
from autotune.files.load_section import LoadSpec, PartSpec
from autotune.load.preparing import prepare
from autotune.load.protocols.protocol import Target
from autotune.load.tensors import Signature
from autotune.load.traffic import Part, Traffic

SignatureOf = Callable[[Target], Signature | None]


def check_mix(target: Target, load: LoadSpec) -> None:
    """Refuses a part with a key that the protocol has no use for."""
    protocol = target.protocol
    for part in load.mix:
        with naming(part.name):
            if part.path and protocol != "http":
                raise BadInput(f"{protocol} has paths of its own.", "Give a model_name instead.")
            if part.model_name and protocol == "http":
                raise BadInput("Plain http names no model.", "Give its route as a path instead.")
            if part.signature and not protocol.startswith("tfserving"):
                raise BadInput("Only TF Serving has signatures.", "Leave the signature out.")


def prepare_load(
    target: Target,
    load: LoadSpec,
    signature_of: SignatureOf,
    seed: int,
    target_of: Callable[[PartSpec], Target] | None = None,
) -> Traffic:
    """Reads or generates the requests of a load, whether it is a mix or not.

    A server may know better than `target` where a part goes, and then gives `target_of`.
    """
    if not load.mix:
        return prepare(target, load, signature_of(target), seed)
    check_mix(target, load)
    parts = []
    for number, part in enumerate(load.mix):
        own = (target_of or target.of_part)(part)
        with naming(part.name):
            # Two parts of one model get different requests, as a cache would notice.
            traffic = prepare(own, load.of_part(part), signature_of(own), seed + number)
        described = replace(traffic, description=f"{part.name}: {traffic.description}")
        parts.append(Part(part.name, load.shares[part.name], described))
    return _joined(parts)


def over_protocol(traffic: Traffic, load: LoadSpec, protocol: str) -> Traffic:
    """Encodes a load's requests again, for another protocol of the same server."""
    targets = [replace(each.protocol.target, protocol=protocol) for each in traffic.each_part]
    signatures = dict(zip(targets, (each.signature for each in traffic.each_part), strict=True))
    return prepare_load(
        targets[0], load, signatures.get, seed=0, target_of=lambda p: targets[load.mix.index(p)]
    )


@contextmanager
def naming(part: str) -> Iterator[None]:
    """Says which part a mistake is in."""
    try:
        yield
    except BadInput as error:
        error.message = f"The part {part} of load.mix: {error.message}"
        error.args = (error.message,)
        if "--" in error.remedy:
            error.remedy += " A part has its own input_data, batch_size and shape for that."
        raise


def _joined(parts: list[Part]) -> Traffic:
    each = [part.traffic for part in parts]
    protocol = each[0].protocol
    if protocol.grpc and len({traffic.protocol.path() for traffic in each}) > 1:
        calls = ", ".join(f"{p.name} is logged for {p.traffic.protocol.call}" for p in parts)
        raise BadInput(
            f"Over gRPC, every part of load.mix must make the same call, but {calls}.",
            "Give requests that were logged for one call, or use the protocol tfserving-rest.",
        )
    prefix = protocol.target.access.prefix
    payloads = [
        payload._replace(part=number, path=prefix + traffic.protocol.path())
        for number, traffic in enumerate(each)
        for payload in traffic.payloads
    ]
    notes = (
        Problem(f"In the part {part.name}: {note.cause}", note.remedy)
        for part in parts
        for note in part.traffic.notes
    )
    return Traffic(
        protocol,
        signature=None,
        payloads=payloads,
        rows=[rows for traffic in each for rows in traffic.rows],
        description="; ".join(traffic.description for traffic in each),
        uneven=next((traffic.uneven for traffic in each if traffic.uneven), ""),
        notes=tuple(notes),
        parts=tuple(parts),
    )
