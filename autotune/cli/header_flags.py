"""Writes -H over a document, and keeps the headers' secrets out of all that a study stores."""

import os
import re

from autotune.errors import BadInput
from autotune.files.document import Document, Key, section_of
from autotune.files.headers import check_header
from autotune.secrets import literal_secret, sounds_secret
from autotune.variables import REFERENCE, variables_in

_LIKE_A_KEY = re.compile(r"[\w+/-]{16}")
_UNMISTAKABLE = 12  # a shorter secret may be a part of an innocent word


def override_headers(document: Document, given: list[str] | None) -> None:
    """Adds each `Name: value`, in place of the file's header of that name."""
    for text in given or ():
        name, value = _split(text)
        headers = section_of(document.data, "load", "headers")
        for same in [each for each in headers if each.lower() == name.lower()]:
            if ("load", "headers", same) in document.flags:
                raise BadInput(f"-H: {same} is given twice.", "Join its values with a comma.")
            del headers[same]
        document.override(("load", "headers", name), value, "-H")


def _split(text: str) -> tuple[str, str]:
    name, colon, value = text.partition(":")
    if not colon:  # it is not quoted, since it may be a bare secret
        raise BadInput("-H: a header has no colon.", "Write it like -H 'X-API-Key: ${API_KEY}'.")
    return name.strip(), value.strip()


def as_stored(text: str) -> str:
    """Spells a -H again, with a variable in place of its secret."""
    name, value = _split(text)
    return f"{name}: {_with_variable(name, value)}"


def replace_secrets(document: Document) -> list[str]:
    """Puts a variable wherever the document spells out a header's secret, and says so."""
    notes, headers = [], section_of(document.data, "load", "headers")
    for name, value in headers.items():
        if not _is_valid(name, value):
            continue
        if variables_in(value):
            _refuse_half_written(document, name, value)
        headers[name] = _with_variable(name, value.strip())
        if headers[name] != value.strip():
            notes.append(
                f"The header {name} holds a secret, so it is stored as {headers[name]}. "
                "A later command that sends it needs that variable."
            )
        for variable in variables_in(headers[name]):
            secret = os.environ.get(variable, "").strip()
            if secret and (literal_secret(name, secret) or sounds_secret(variable, secret)):
                _replace_in_server(document, secret, variable)
    return notes


def _is_valid(name: str, value: object) -> bool:
    if not isinstance(value, str):
        return False
    try:
        check_header(name, value)
    except ValueError:
        return False
    return True


def _refuse_half_written(document: Document, name: str, value: str) -> None:
    if sounds_secret(name) and _LIKE_A_KEY.search(REFERENCE.sub(" ", value)):
        raise document.error(
            ("load", "headers", name),
            f"beside its variable, {name} has what looks like a secret, which would be stored",
            "Put that in a variable too.",
        )


def _with_variable(name: str, value: str) -> str:
    secret = None if variables_in(value) else literal_secret(name, value)
    if not secret:
        return value
    # As when the shell has expanded "X-API-Key: $API_KEY" before we saw it.
    holders = [each for each, held in os.environ.items() if held == secret]
    holders = [each for each in holders if REFERENCE.fullmatch(f"${{{each}}}") and each != "_"]
    made_up = "AUTOTUNE_" + re.sub(r"\W", "_", name).upper()
    variable = min(holders, key=lambda each: (not sounds_secret(each), each), default=made_up)
    os.environ[variable] = secret
    return f"{value.removesuffix(secret)}${{{variable}}}"


def _replace_in_server(document: Document, secret: str, variable: str) -> None:
    """Has the server read the secret from our environment too, or refuses to store it."""
    server = section_of(document.data, "server")
    env = section_of(server, "env")
    env |= {name: f"${{{variable}}}" for name, value in env.items() if value == secret}
    places: dict[Key, object] = {("server", key): server.get(key) for key in ("command", "args")}
    places |= {("server", "env", name): value for name, value in env.items()}
    for key, value in places.items():
        text = " ".join(map(str, value)) if isinstance(value, list) else str(value or "")
        is_a_word = secret in re.split(r"""[\s=,'"]""", text)
        if is_a_word or (len(secret) >= _UNMISTAKABLE and secret in text):
            raise document.error(
                key,
                "it holds the secret that a header sends, which would be stored",
                f"Let the server read it from a variable, like API_KEY: ${{{variable}}} under "
                "server.env.",
            )
