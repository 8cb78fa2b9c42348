"""One value of a protobuf text: how its server wants it spelt, or what is wrong with it."""

import re
from collections.abc import Collection
from typing import Any

from autotune.errors import nearest_name
from autotune.servers.pbtxt.syntax import CURLY

_NUMBER = re.compile(r"[+-]?(?:0x[\da-f]+|\d+(?:_\d+)*(?:\.\d*)?(?:e[+-]?\d+)?)", re.I | re.ASCII)
_OCTAL = re.compile(r"[+-]?0+(?:[89]|[1-9]\d+)", re.ASCII)  # 07 is seven either way


def strict_form(source: str, kind: str, known: Any, choices: Collection[str]) -> str:
    """Returns `source` as the servers' parser takes it, with its quotes and letter case mended.

    `choices` are a string's usual values.
    """
    if kind not in ("word", "text") or known.message_type:
        return source
    bare = source[1:-1].strip() if kind == "text" else source
    if known.type == known.TYPE_STRING:
        other_case = kind == "text" and bare not in choices and bare.lower() in choices
        return f'"{bare.lower()}"' if other_case else source
    if known.enum_type:
        return bare.upper() if bare.upper() in known.enum_type.values_by_name else source
    if known.type == known.TYPE_BOOL:
        refused = bare.lower() in ("true", "false") and source not in ("True", "False")
        return bare.lower() if refused else source
    # Python's parser takes +8 and 1_000, and the servers' does not.
    return bare.removeprefix("+").replace("_", "") if _NUMBER.fullmatch(bare) else source


def is_ambiguous(value: str) -> bool:
    return bool(_OCTAL.fullmatch(value))


def what_is_wrong(source: str, kind: str, known: Any) -> tuple[str, str]:
    """Returns the cause and the remedy for a value that its field does not take."""
    name, bare = known.name, source.strip(f"\"'{CURLY}")
    shown = f"`{name}: {source}`"
    if kind == "template":
        return f"{shown} is a template that was never filled in.", "Put the value in its place."
    if kind == "block":
        return f"{name} takes a value, not a block.", f"Write `{name}: VALUE`."
    if known.message_type:
        wraps = list(known.message_type.fields_by_name) == ["value"]
        inside = f"value: {source}" if wraps else "..."
        return f"{shown} must be a block.", f"Write `{name} {{ {inside} }}`."
    if known.type == known.TYPE_STRING:
        if kind == "text":
            return f"{shown} has a backslash that starts no escape.", "Double it."
        fault = {"curly": "has curly quotes", "open_text": "has no closing quote"}
        return f"{shown} {fault.get(kind, 'needs quotes')}.", f'Write `{name}: "{bare}"`.'
    if known.enum_type:
        names = list(known.enum_type.values_by_name)
        same = [each for each in names if bare.upper() in (each, each.partition("_")[2])]
        remedy = f"Write `{name}: {same[0]}`." if same else nearest_name(bare.upper(), names)
        return f"{shown} is not one of its values.", remedy
    if known.type == known.TYPE_BOOL:
        return f"{shown} is neither true nor false.", "Write one of those, with no quotes."
    if is_ambiguous(bare):
        return f"{shown} is ambiguous: a leading zero means octal here.", "Leave the zero out."
    if re.fullmatch(r"[+-]?\d+,[\d,.]+", bare):
        return f"{shown} is ambiguous.", "Write numbers with no commas in them."
    if bare[:1] in "\u2013\u2014\u2212" and bare[1:].isdecimal():
        return f"{shown} has a dash in place of a minus sign.", f"Write `-{bare[1:]}`."
    if kind in ("curly", "open_text"):
        return f"{shown} must be a number, with no quotes.", f"Write `{name}: {bare}`."
    if known.type in (known.TYPE_FLOAT, known.TYPE_DOUBLE):
        return f"{shown} is not a number.", "Write one such as 0.5."
    return f"{shown} is not a whole number in its range.", "Write digits alone, with no unit."
