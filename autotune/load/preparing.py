"""Makes a load's traffic: it reads or generates the requests, and encodes them for a protocol."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from importlib import import_module
from pathlib import Path
from typing import cast

from autotune.errors import BadInput
from autotune.files.load_section import LoadSpec
from autotune.load.inputs.arguments import read_arguments
from autotune.load.inputs.bodies import read_bodies
from autotune.load.inputs.expected import classified_outputs, expected_outputs
from autotune.load.inputs.generate import NeedsRequests
from autotune.load.inputs.notes import notes_on
from autotune.load.inputs.prompts import prompt_requests
from autotune.load.inputs.request import Request
from autotune.load.inputs.requests import make_requests
from autotune.load.inputs.sentences import sentence_requests
from autotune.load.inputs.wheels import with_wheels
from autotune.load.protocols.direct import Direct, Sentences
from autotune.load.protocols.function import ANY_ANSWER, Function
from autotune.load.protocols.openai import OpenAi
from autotune.load.protocols.protocol import (
    Protocol,
    Target,
    TensorProtocol,
)
from autotune.load.tensors import BF16, Signature
from autotune.load.traffic import Traffic
from autotune.units import counted

# Imported on demand, as each brings its own client library.
_PROTOCOLS = {
    "tfserving-grpc": ("tfserving", "TfServingGrpc"),
    "tfserving-rest": ("tfserving", "TfServingRest"),
    "kserve-http": ("kserve_http", "KserveHttp"),
    "kserve-grpc": ("kserve_grpc", "KserveGrpc"),
    "http": ("plain", "PlainHttp"),
    "openai-chat": ("openai", "OpenAiChat"),
    "openai-completions": ("openai", "OpenAiCompletions"),
    "direct": ("direct", "Direct"),
    "sentences": ("direct", "Sentences"),
    "function": ("function", "Function"),
}


def _protocol_for(target: Target) -> Protocol:
    module_name, class_name = _PROTOCOLS[target.protocol]
    module = import_module(f"autotune.load.protocols.{module_name}")
    return cast(Protocol, getattr(module, class_name)(target))


def fetch_signature(target: Target, address: str, timeout: float) -> Signature | None:
    """Asks the server for the model's inputs and outputs.

    It gives None for plain http, which has no way to ask.
    """
    protocol = _protocol_for(target)
    if isinstance(protocol, TensorProtocol):
        return protocol.fetch_signature(address, timeout)
    return None


def prepare(
    target: Target, load: LoadSpec, signature: Signature | None, seed: int, by_row: bool = False
) -> Traffic:
    """Reads or generates the load's requests, and encodes them for the target's protocol.

    With `by_row`, any batch size gets its rows from the same pool.
    """
    protocol = _protocol_for(target)
    if isinstance(protocol, Function):
        return _function_traffic(protocol, load, by_row=by_row)
    if isinstance(protocol, OpenAi):
        prompts, description = prompt_requests(protocol, load)
        return Traffic(protocol, None, prompts, rows=[1] * len(prompts), description=description)
    if not isinstance(protocol, TensorProtocol | Direct):
        return _plain_traffic(protocol, load)
    assert signature, "a tensor protocol needs the model's signature"
    return _tensor_traffic(protocol, load, signature, seed, by_row=by_row)


def _plain_traffic(protocol: Protocol, load: LoadSpec) -> Traffic:
    if load.input_file is None or load.shape:
        fault = BadInput if load.shape else NeedsRequests
        raise fault(
            "Plain http has no signature to make or shape requests from.",
            "Give --input-data a file of bodies, one JSON value a line, and no --shape.",
        )
    bodies, description = read_bodies(*load.input_files)
    rows = [load.batch_size or 1] * len(bodies)
    return Traffic(protocol, signature=None, payloads=bodies, rows=rows, description=description)


def _tensor_traffic(
    protocol: TensorProtocol | Direct,
    load: LoadSpec,
    signature: Signature,
    seed: int,
    *,
    by_row: bool,
) -> Traffic:
    target = protocol.target
    if isinstance(protocol, Sentences):
        requests, description = sentence_requests(load, Path(target.path or ""), seed)
    else:
        requests, description = make_requests(load, signature, target.signature, seed, by_row)
    protocol.call = requests[0].logged.call
    try:
        payloads = [protocol.encode(each.inputs, signature, each.logged) for each in requests]
    except ValueError as error:
        over_grpc = f"{target.protocol.partition('-')[0]}-grpc"
        raise BadInput(f"Cannot send the requests: {error}.", f"Use gRPC: {over_grpc}.") from None
    is_random = load.input_file is None and load.input_data != "zero"
    # A runtime's worker decodes its inputs before the clock starts, and caches no replies.
    if is_random and isinstance(protocol, TensorProtocol):
        # BF16 has too few values between 0 and 1 to tell requests apart.
        coarse = {spec.name for spec in signature.inputs if spec.dtype == BF16}
        encode = partial(protocol.encode, signature=signature)
        payloads = with_wheels(payloads, requests, encode, unstamped=coarse)
        if any(each.wheels for each in payloads):
            description = f"generated requests of {counted(requests[0].rows, 'row')}"
    expected = {
        payload.body: outputs
        for payload, request in zip(payloads, requests, strict=True)
        if (outputs := expected_outputs(request, protocol, signature)) != signature.outputs
    }
    return Traffic(
        protocol,
        signature=signature,
        payloads=payloads,
        rows=[each.rows for each in requests],
        description=description,
        answers=[each.answers for each in requests],
        row_ids=[each.row_ids for each in requests] if by_row else [],
        expected=expected,
        classified=frozenset().union(*(classified_outputs(r.logged, protocol) for r in requests)),
        uneven=next((each.uneven for each in requests if each.uneven), ""),
        shapes=_shape_numbers(requests),
        notes=notes_on(requests, protocol, signature),
    )


def _function_traffic(protocol: Function, load: LoadSpec, *, by_row: bool) -> Traffic:
    arguments = read_arguments(load)
    return Traffic(
        protocol,
        signature=replace(ANY_ANSWER, batched=bool(arguments.row_ids)),
        payloads=arguments.payloads,
        rows=arguments.rows,
        description=arguments.description,
        row_ids=arguments.row_ids if by_row else [],
    )


def _shape_numbers(requests: Sequence[Request]) -> tuple[int, ...]:
    """Numbers each request by the shapes of its inputs, whatever its rows."""
    numbers: dict[frozenset[object], int] = {}
    shapes = (
        frozenset((name, array.shape[1:]) for name, array in request.inputs.items())
        for request in requests
    )
    return tuple(numbers.setdefault(shape, len(numbers)) for shape in shapes)
