"""Finds what an earlier JSON Schema allows and a later one does not."""

import math
import re
from functools import cache

from hypothesis import given
from hypothesis import strategies as st

_LEAST = ("minimum", "minItems", "minProperties")
_MOST = ("maximum", "exclusiveMaximum", "maxItems")
_WORDS = ("description", "examples", "title", "$schema", "$defs")
_OTHERS = ("type", "enum", "const", "pattern", "items", "required")
_KNOWN = {*_LEAST, *_MOST, *_WORDS, *_OTHERS, "properties", "additionalProperties"}


class Schemas:
    """The two schemas of one kind of file."""

    def __init__(self, old, new):
        self._old, self._new = old, new

    def narrowed(self):
        """Lists the places where the later one refuses what the earlier allowed."""
        return self._compare(self._old, self._new, "")

    def _compare(self, old, new, path):
        lost = []
        for form in _forms(old, self._old):
            others = [each for each in _forms(new, self._new) if _covers_type(each, form)]
            faults = [self._compare_forms(form, other, path) for other in others]
            lost += min(faults, key=len, default=[f"{path} can no longer be {_named(form)}"])
        return lost

    def _compare_forms(self, old, new, path):
        assert old.keys() | new.keys() <= _KNOWN, "this keyword is not compared yet"
        lost = [f"{path} has a tighter {bound}" for bound in _tighter_bounds(old, new)]
        if "const" in new and old.get("const") != new["const"]:
            lost.append(f"{path} can no longer be {_named(old)}")
        if "pattern" in new and not _matches_all(new["pattern"], old):
            lost.append(f"{path} has a narrower pattern")
        needed = set(new.get("required", ())) - set(old.get("required", ()))
        lost += [f"{path}.{key} is now required" for key in needed]
        lost += self._compare_within(old, new, path)
        return lost

    def _compare_within(self, old, new, path):
        others = new.get("additionalProperties", True)
        pairs = {
            f"{path}.{key}": (value, new.get("properties", {}).get(key, others))
            for key, value in old.get("properties", {}).items()
        }
        pairs[f"{path}.*"] = (old.get("additionalProperties", True), others)
        pairs[f"{path}[]"] = (old.get("items", True), new.get("items", True))
        return [
            fault
            for place, (then, now) in pairs.items()
            if then is not False and now is not True
            for fault in ([f"{place} is gone"] if now is False else self._compare(then, now, place))
        ]


def _forms(schema, root):
    """Splits a schema into alternatives that each have one type or one value."""
    if schema is True:
        return [{}]
    if "$ref" in schema:
        return _forms(root["$defs"][schema["$ref"].rpartition("/")[2]], root)
    if "anyOf" in schema:
        return [form for each in schema["anyOf"] for form in _forms(each, root)]
    if "enum" in schema:
        return [{"const": value} for value in schema["enum"]]
    if isinstance(schema.get("type"), list):
        return [schema | {"type": name} for name in schema["type"]]
    return [schema]


def _type_of(form):
    names = {str: "string", bool: "boolean", int: "integer", float: "number", type(None): "null"}
    return names[type(form["const"])] if "const" in form else form.get("type")


def _covers_type(new, old):
    types = (_type_of(old), _type_of(new))
    return types[1] in (None, types[0]) or types == ("integer", "number")


def _named(form):
    return repr(form["const"]) if "const" in form else form.get("type", "anything")


def _tighter_bounds(old, new):
    value = old.get("const")
    tighter = []
    for bound in new.keys() & {*_LEAST, *_MOST}:
        sign = 1 if bound in _LEAST else -1
        before = old.get(bound, value if isinstance(value, int | float) else -sign * math.inf)
        if sign * new[bound] > sign * before:
            tighter.append(bound)
    return tighter


def _matches_all(pattern, old):
    """Says whether a pattern takes the text that `old` did. A changed one is tried on samples."""
    if "const" in old:
        return bool(re.search(pattern, old["const"]))
    return old.get("pattern") == pattern or _matches_samples(pattern, old.get("pattern", ""))


@cache
def _matches_samples(pattern, old_pattern):
    refused = []

    @given(st.from_regex(old_pattern))
    def sample(text):
        if not re.search(pattern, text):
            refused.append(text)

    sample()
    return not refused
