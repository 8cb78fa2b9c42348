"""What every call to a server carries beside its request: headers, TLS and a URL's prefix."""

import re
import string
from collections.abc import Mapping
from dataclasses import dataclass, field
from urllib.parse import quote

from autotune.errors import BadInput
from autotune.files.headers import NOT_A_VALUE, VALUE
from autotune.files.tls import TlsSpec
from autotune.load.client.messages import Tls
from autotune.secrets import hide_secret, literal_secret
from autotune.variables import REFERENCE, read_variable, variables_in

_METADATA_NAME = re.compile(r"[0-9a-z_.-]+")
_NOT_IN_GRPC = ("connection", "content-type", "keep-alive", "proxy-connection")
_MOST_METADATA_BYTES = 12_000  # so that they fit one frame. Most servers stop at 8 KiB
_BYTES_AN_ENTRY = 32  # as HTTP/2 counts them


@dataclass(frozen=True)
class Access:
    """Says how a server is let into. It holds secrets, so it is never stored."""

    headers: tuple[tuple[str, str], ...] = field(default=(), repr=False)
    host: str | None = None  # the user's own Host header
    tls: Tls | None = None
    prefix: str = ""  # before every path


OPEN = Access()


def access_for(
    headers: Mapping[str, str],
    tls: TlsSpec | None,
    prefix: str | None,
    *,
    grpc: bool,
    host_name: str = "localhost",
) -> Access:
    """Reads the headers' variables and the certificates, and has every secret masked from now on.

    `host_name` is what the server's certificate must be for, unless `tls` names another.
    """
    sent = {name: _expanded(name, value) for name, value in headers.items()}
    host = next((sent.pop(name) for name in list(sent) if name.lower() == "host"), None)
    if grpc:
        _check_metadata(sent)
    return Access(
        headers=tuple(sent.items()),
        host=host,
        tls=_loaded(tls, host_name, grpc=grpc) if tls else None,
        prefix=base_path(prefix),
    )


def base_path(written: str | None) -> str:
    """Gives a path as it is sent, with a slash only before it. It is empty if there is none."""
    path = quote((written or "").strip("/"), safe=string.punctuation)
    return f"/{path}" if path else ""


def _expanded(name: str, written: str) -> str:
    values = {}
    for variable in variables_in(written):
        # A value that was read from a file often ends with that file's line break.
        values[variable] = read_variable(variable, f"The header {name}").strip()
        if not VALUE.fullmatch(values[variable]):
            raise BadInput(
                f"The header {name} cannot be sent: the variable {variable} has {NOT_A_VALUE}.",
                "Set it to the value alone.",
            )
        hide_secret(values[variable], name, variable)
    value = REFERENCE.sub(lambda found: values[found[1]], written)
    if secret := literal_secret(name, value):
        hide_secret(secret, name)
    return value


def _check_metadata(headers: Mapping[str, str]) -> None:
    for name in headers:
        if name.lower() in _NOT_IN_GRPC or not _METADATA_NAME.fullmatch(name.lower()):
            raise BadInput(f"gRPC has no metadata named {name}.", "Leave that header out.")
    size = sum(len(name) + len(value) + _BYTES_AN_ENTRY for name, value in headers.items())
    if size > _MOST_METADATA_BYTES:
        raise BadInput(
            f"The headers take {size:,} bytes, and gRPC is sent {_MOST_METADATA_BYTES:,} at most.",
            "Leave some out.",
        )


def _loaded(spec: TlsSpec, host_name: str, *, grpc: bool) -> Tls:
    """Tries the files now, since a client process could only fail on them."""
    from autotune.load.client.tls import context_for

    for path in filter(None, (spec.cacert, spec.cert, spec.key)):
        try:
            open(path, "rb").close()
        except OSError as error:
            raise BadInput(f"Cannot read {path}: {error.strerror}.", "Check its path.") from None
    tls = Tls(spec.name or host_name, spec.cacert, spec.insecure)
    try:
        context_for(tls, grpc=grpc)
    except OSError:
        raise BadInput(
            f"{spec.cacert} holds no certificate in PEM.",
            "Give a file that has a line -----BEGIN CERTIFICATE-----.",
        ) from None
    tls = tls._replace(cert=spec.cert, key=spec.key)
    try:
        context_for(tls, grpc=grpc)
    except OSError:
        raise BadInput(
            f"Cannot use {' with '.join(filter(None, (spec.cert, spec.key)))} as the client's.",
            "Give a certificate and its own key, in PEM and without a passphrase.",
        ) from None
    return tls
