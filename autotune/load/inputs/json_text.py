"""A file of JSON values: one, or one after another as in JSON Lines."""

import json
import re
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

from autotune.errors import BadInput
from autotune.files.text import read_text
from autotune.load.inputs.request import MOST_BYTES

_SPACE = re.compile(r"\s*")
_LINE_END = re.compile(r"[ \t]*(?:[\r\n]|\Z)")


class JsonValue(NamedTuple):
    line: int
    value: Any
    text: str


def read_json_values(path: Path) -> Iterator[JsonValue]:
    text = read_text(path, MOST_BYTES)
    if not text.strip():
        raise BadInput(f"{path} is empty.", "Put one or more requests in it.")
    decoder = json.JSONDecoder(object_pairs_hook=_without_repeats)
    line, start, end = 1, 0, 0
    while (space := _SPACE.match(text, end)) and space.end() < len(text):
        line += text.count("\n", start, space.end())
        start = space.end()
        try:
            value, end = decoder.raw_decode(text, start)
            if not _LINE_END.match(text, end):
                raise json.JSONDecodeError("More follows the value", text, end)
        except json.JSONDecodeError as error:
            since = f", in the value that starts on line {line}" if error.lineno > line else ""
            raise BadInput(
                f"{path}, line {error.lineno}: not valid JSON: {error.msg.lower()}{since}.",
                "Check its quotes, commas and brackets; JSON has no comments.",
            ) from None
        except (ValueError, RecursionError) as error:
            raise BadInput(f"{path}, line {line}: {error}.", "Correct that value.") from None
        yield JsonValue(line, value, text[start:end])


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    mapping = dict(pairs)
    if len(mapping) < len(pairs):
        repeated = Counter(key for key, _ in pairs).most_common(1)[0][0]
        raise ValueError(f"the key {repeated} is repeated")
    return mapping
