"""Reads the user's prompts, conversations or logged bodies for a language model."""

import re
from collections.abc import Iterator, Sequence
from itertools import islice
from pathlib import Path
from typing import Any

from autotune.errors import BadInput
from autotune.files.limits import MOST_DATA_BYTES
from autotune.files.text import read_text
from autotune.load.inputs.json_text import json_values
from autotune.load.inputs.request import MOST_REQUESTS
from autotune.load.inputs.several import in_turns
from autotune.load.protocols.openai import LENGTH_KEYS, Body, OpenAi

_TEXT_SUFFIXES = (".txt", ".text")
_JSON_START = re.compile(r'\s*(\{\s*"|\[\s*[{"])')
_LINE_END = re.compile("[\r\n]")  # and no other, since a prompt may hold a form feed
_FORMS = 'Write each line as "text", {"prompt": "text"} or {"messages": [...]}.'


class _Unusable(Exception):
    """A value is no request. Its arguments are the cause and the remedy."""


def read_prompts(protocol: OpenAi, paths: Sequence[Path]) -> list[Body]:
    """Gives a body for each prompt of every file."""
    by_file = [list(islice(_bodies_in(path, protocol), MOST_REQUESTS)) for path in paths]
    return in_turns(by_file, MOST_REQUESTS)


def _bodies_in(path: Path, protocol: OpenAi) -> Iterator[Body]:
    text = read_text(path, MOST_DATA_BYTES)
    if path.suffix.lower() in _TEXT_SUFFIXES and text.strip() and not _JSON_START.match(text):
        lines = _LINE_END.split(text)
        yield from (protocol.body_for(line) for line in lines if line.strip())
        return
    for found in json_values(text, path):
        value = found.value
        is_listing = isinstance(value, list) and bool(value) and not _is_conversation(value)
        for number, each in enumerate(value if is_listing else [value], start=1):
            try:
                yield _body_of(each, protocol)
            except _Unusable as error:
                cause, remedy = error.args
                place = found.place("", f"item {number}" if is_listing else "")
                raise BadInput(f"{place}: {cause}.", remedy) from None


def _is_conversation(value: Any) -> bool:
    if not (isinstance(value, list) and value):
        return False
    return all(isinstance(each, dict) and "role" in each for each in value)


def _body_of(value: Any, protocol: OpenAi) -> Body:
    if isinstance(value, str):
        value = {"prompt": value}
    elif _is_conversation(value):
        value = {"messages": value}
    elif isinstance(value, dict) and isinstance(value.get("body"), dict):
        value = value["body"]  # a line of OpenAI's batch files
    if not isinstance(value, dict) or value.keys().isdisjoint(("prompt", "messages")):
        raise _Unusable("it has no prompt and no messages", _FORMS)
    _check_options(value)
    if "messages" not in value:
        options = {key: each for key, each in value.items() if key != "prompt"}
        return options | _prompt_keys(value["prompt"], protocol)
    if not _is_conversation(value["messages"]):
        raise _Unusable("its messages are not a list, with a role in each", _FORMS)
    if protocol.prompt_key != "messages":
        raise _Unusable(f"{protocol.title} takes no messages", "Use the protocol openai-chat.")
    return value


def _prompt_keys(prompt: Any, protocol: OpenAi) -> Body:
    if isinstance(prompt, list) and len(prompt) == 1 and isinstance(prompt[0], str | list):
        prompt = prompt[0]
    if isinstance(prompt, str) and prompt:
        return protocol.body_for(prompt)
    if not (isinstance(prompt, list) and prompt and all(type(each) is int for each in prompt)):
        raise _Unusable("its prompt is empty, or is not one text", "Give each line one prompt.")
    if protocol.prompt_key != "prompt":
        remedy = "Use the protocol openai-completions."
        raise _Unusable(f"{protocol.title} takes no token ids", remedy)
    return {"prompt": prompt}


def _check_options(body: Body) -> None:
    if body.get("n") not in (None, 1):
        raise _Unusable("it asks for several replies, whose tokens would mix", "Leave out n.")
    if body.get("echo"):
        raise _Unusable("its echo would pass for the first token", "Leave out echo.")
    for key in LENGTH_KEYS:
        if body.get(key) is not None and type(body[key]) is not int:
            raise _Unusable(f"its {key} is not a whole number", "Write it like 128.")
