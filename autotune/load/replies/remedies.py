"""Knows the errors of servers that other inputs would not cure, and what does cure each."""

import re
from collections.abc import Mapping
from enum import Enum, auto
from typing import NamedTuple


class Blame(Enum):
    SETUP = auto()  # the server fails every such request, until it is set up anew
    REQUEST = auto()  # it would take a smaller one
    LOAD = auto()  # it would take this one at a quieter moment


class Remedy(NamedTuple):
    pattern: str  # sought in "STATUS: words"
    blame: Blame
    text: str  # \1 stands for the pattern's first group


CREDENTIALS = Remedy(
    # Triton's gRPC port says the last of these with UNAVAILABLE.
    r"^(?:HTTP 40[137]|UNAUTHENTICATED|PERMISSION_DENIED):|This protocol is restricted",
    Blame.SETUP,
    "The server wants credentials, or other ones. Give them like -H 'X-API-Key: ${API_KEY}', or "
    "-H 'Authorization: Bearer ${API_KEY}', or under load.headers in a study file.",
)
USE_TLS = Remedy(
    # What nginx and Go's servers say to cleartext.
    r"(?i)^HTTP 400:.*HTTP request.* HTTPS (?:port|server)",
    Blame.SETUP,
    "Begin its URL with https://, or set server.tls in a study file.",
)
_TLS_REMEDIES = (
    Remedy(
        r"^TLS error: .*mismatch",
        Blame.SETUP,
        "Give the name that the certificate is for with --tls-name, or as server.tls.name in a "
        "study file.",
    ),
    Remedy(
        r"^TLS error: its certificate .*(?:expired|not yet valid)",
        Blame.SETUP,
        "Renew the certificate, and check this host's clock. --insecure accepts any certificate.",
    ),
    Remedy(
        r"^TLS error: its certificate",
        Blame.SETUP,
        "Give the certificate of its authority with --cacert FILE. --insecure accepts any.",
    ),
    Remedy(
        r"^TLS error: .*alert (?:.*certificate|unknown ca|handshake failure)",
        Blame.SETUP,
        "It may want a client's certificate that it trusts. Give one with --cert and --key, or "
        "under server.tls in a study file.",
    ),
    Remedy(
        r"^TLS error: (?:wrong version number|record layer failure|packet length too long)",
        Blame.SETUP,
        "This port does not speak TLS. Leave out https:// and the flags or keys for TLS.",
    ),
    Remedy(
        r"^TLS error:",
        Blame.SETUP,
        "Check that this port speaks the protocol that was named, over TLS 1.2 or later.",
    ),
)
WRONG_PROTOCOL = Remedy(
    # With other words, UNIMPLEMENTED comes from an operation that cannot take its input.
    r"(?i)^UNIMPLEMENTED: (?:$|.*(?:method|service))|^HTTP 50[15]:"
    r"|^malformed reply: the reply is not (?:cleartext )?HTTP/",
    Blame.SETUP,
    "Name the protocol that this port speaks: with --protocol, or as server.protocol in a study "
    "file.",
)
XLA_IS_OFF = Remedy(
    "XLA compilation disabled",
    Blame.SETUP,
    "The model needs XLA, so start TF Serving with --xla_cpu_compilation_enabled=true. In a study "
    "file or a profile, that goes under server.args.",
)
MISSING_OP = Remedy(
    r"(?:Op type not registered|No OpKernel was registered to support Op) '(\w+)'",
    Blame.SETUP,
    r"Use a build of the server that has the operation \1, or export the model without it.",
)
# The first that matches wins.
_REMEDIES = (
    XLA_IS_OFF,
    MISSING_OP,
    CREDENTIALS,
    Remedy(
        # As FastAPI refuses a request.
        r'^HTTP 422: .*"loc": ?\["header", ?"([\w-]+)"',
        Blame.SETUP,
        r"It wants the header \1. Give it with -H, or under load.headers in a study file.",
    ),
    USE_TLS,
    *_TLS_REMEDIES,
    WRONG_PROTOCOL,
    Remedy(
        r"(?:larger than maximum input batch size|batch-size must be <=) (\d+)",
        Blame.REQUEST,
        r"Send smaller requests with -b \1, or raise the server's max_batch_size.",
    ),
    Remedy(
        "Server Threadpool Exhausted",
        Blame.LOAD,
        "Raise the server's --grpc_max_threads to twice the requests in flight, or lower the load.",
    ),
    Remedy(
        "batch scheduling queue to which this task was submitted is full",
        Blame.LOAD,
        "Raise max_enqueued_batches in the server's batching file, or lower the load.",
    ),
    Remedy(
        "Exceeds maximum queue size",
        Blame.LOAD,
        "Raise max_queue_size in the model's config.pbtxt, or lower the load.",
    ),
    Remedy(
        "Request timeout expired",
        Blame.LOAD,
        "Raise default_timeout_microseconds in the model's config.pbtxt, or lower the load.",
    ),
    Remedy(
        "exceeds the available context size|maximum context length"
        "|^short reply: .* finish reason length",
        Blame.REQUEST,
        "A prompt and its reply must fit the context that the server gives one request. Raise "
        "that, or lower --prompt-tokens or --output-tokens.",
    ),
    Remedy(
        "^short reply: ",
        Blame.REQUEST,
        "The server does not heed ignore_eos. Give prompts of your own with --input-data, and "
        "leave out --output-tokens.",
    ),
    Remedy(
        "Context size has been exceeded",
        Blame.LOAD,
        "The requests in flight do not fit the context that they share. Raise the server's "
        "--ctx-size, or lower the load.",
    ),
    Remedy(
        "^HTTP 404: The model `.*` does not exist",
        Blame.SETUP,
        "Give a name that the server lists at /v1/models: with -m, or as server.model_name.",
    ),
)


def remedy_for(status: str, words: str) -> Remedy | None:
    """Finds the remedy for a server's error, with the error's own names and numbers filled in."""
    for remedy in _REMEDIES:
        if match := re.search(remedy.pattern, f"{status}: {words}"):
            return remedy._replace(text=match.expand(remedy.text))
    return None


def remedies_for(error_messages: Mapping[str, str]) -> list[str]:
    """Lists the known remedies for a load's errors, which are given as status -> words."""
    found = (remedy_for(status, words) for status, words in error_messages.items())
    return list(dict.fromkeys(remedy.text for remedy in found if remedy))
