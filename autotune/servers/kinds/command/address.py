"""Finds the address that a command is told to listen on, if its words name one."""

import re

from autotune.files.server_section import ServerSpec

_LOOPBACK = r"127(?:\.\d+){3}|localhost|\[?::1\]?"
_LOOPBACK_OR_ALL = rf"{_LOOPBACK}|(?<![\d.])0\.0\.0\.0|\[::\]|::"
# An option of the server's own, and not one such as --redis-host.
_OPTION = (
    r"(?:^|\s)(?:-[bH]|--(?:(?:http|grpc|rest|server)[-_.])?(?:host|bind|listen|addr|address|ip)"
    r"|(?:UVICORN_|MLSERVER_|FLASK_RUN_)?HOST)[= ]"
)


def loopback_in(spec: ServerSpec) -> str | None:
    """Gives the address, as it is written, if it is a loopback address."""
    found = _find(_LOOPBACK, _texts(spec))
    return found[0][1] if found else None


def names_an_address(spec: ServerSpec) -> bool:
    """Says whether `listening_at` has an address to replace."""
    return bool(_find(_LOOPBACK_OR_ALL, _texts(spec)))


def listening_at(spec: ServerSpec, address: str) -> ServerSpec:
    """Gives the command with `address` in place of loopback, or of every interface."""
    texts = _texts(spec)
    places = [found.span(1) for found in _find(_LOOPBACK_OR_ALL, texts)]
    moved, begins = [], 0
    for text in texts:
        ends = begins + len(text)
        for start, end in reversed(places):
            if begins <= start < ends:
                text = text[: start - begins] + address + text[end - begins :]
        moved.append(text)
        begins = ends + 1
    count = len(spec.command)
    env = dict(text.split("=", 1) for text in moved[count:])
    return spec.model_copy(update={"command": tuple(moved[:count]), "env": env})


def _texts(spec: ServerSpec) -> list[str]:
    return [*spec.command, *(f"{name}={value}" for name, value in spec.env.items())]


def _find(addresses: str, texts: list[str]) -> list[re.Match[str]]:
    """Finds the addresses that stand before {port}, or else those that an option gives."""
    line = " ".join(texts)
    with_our_port = list(re.finditer(rf"({addresses}):\{{port\}}", line))
    return with_our_port or list(re.finditer(rf"{_OPTION}({addresses})(?=\s|$)", line))
