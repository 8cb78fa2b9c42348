"""Reads the name of a client host, which ssh gets as one word."""

import re
from typing import Annotated

from autotune.files.document import Mistake
from autotune.files.fields import Written, scalar, text_like

NO_CLIENT_HOST = "none"
# A ProxyCommand hands the name to a shell, so it holds nothing that a shell would read.
_NAME = r"([A-Za-z0-9_][A-Za-z0-9_.@+-]*@)?[A-Za-z0-9_][A-Za-z0-9_.+-]*"
_LONGEST = 320


def _client_host(value: object) -> str | None:
    text = str(scalar(value)).strip()
    if text.lower() == NO_CLIENT_HOST:
        return None
    if len(text) > _LONGEST or not re.fullmatch(_NAME, text):
        raise Mistake(
            f"{text!a} is not [USER@]HOST",
            "Give a name or an IPv4 address. A port or an option belongs in your ssh config.",
        )
    return text


ClientHostName = Annotated[str | None, Written(_client_host, text_like(_NAME))]
