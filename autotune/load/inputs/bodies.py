"""The user's request bodies for plain http, sent as they are written."""

import mimetypes
from itertools import islice
from pathlib import Path

from autotune.errors import BadInput
from autotune.files.text import read_bytes
from autotune.load.client.messages import Payload
from autotune.load.inputs.json_text import read_json_values
from autotune.load.inputs.request import MOST_BYTES, MOST_REQUESTS
from autotune.load.inputs.requests import counted

_JSON_SUFFIXES = (".json", ".jsonl", ".ndjson", ".log", ".txt", "")


def read_bodies(path: Path) -> tuple[list[Payload], str]:
    """Each JSON value is a body. A file of another kind, such as an image, is one body."""
    if path.suffix.lower() not in _JSON_SUFFIXES:
        content = read_bytes(path, MOST_BYTES)
        if not content:
            raise BadInput(f"{path} is empty.", "Put a request's body in it.")
        kind = mimetypes.guess_type(path)[0] or "application/octet-stream"
        return [Payload(content, (("Content-Type", kind),))], f"1 request from {path.name}"
    values = list(islice(read_json_values(path), MOST_REQUESTS))
    headers = (("Content-Type", "application/json"),)
    bodies = [Payload(value.text.encode(), headers) for value in values]
    return bodies, f"{counted(len(bodies), 'request')} from {path.name}"
