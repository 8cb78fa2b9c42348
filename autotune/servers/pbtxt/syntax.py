"""The shape of a protobuf text file: where each field and value lies.

protobuf's own parser stops at the first mistake and keeps no positions. This one goes on, and
leaves the meaning of each value to it.
"""

import re
from dataclasses import dataclass, field
from typing import Any, NamedTuple

DEEPEST = 40  # blocks within blocks
BOM = "\ufeff"
CLOSERS = {"{": "}", "<": ">"}
CURLY = "\u201c\u201d\u201e\u2018\u2019"
TEMPLATE = r"\$\{[^}\n]*\}|\$\w+|\{\{ *[\w.]+ *\}\}"

_TOKEN = re.compile(
    rf"""(?P<blank>[ \t\r\n\f\v]+|\#[^\n]*|\A{BOM})
    |(?P<odd_blank>[\s\u200b\ufeff])
    |(?P<odd_comment>//[^\n]*|/\*[\s\S]*?(?:\*/|\Z))
    |(?P<fence>```[^\n]*)
    |(?P<text>"(?:[^"\\\n]|\\.)*"|'(?:[^'\\\n]|\\.)*')
    |(?P<curly>[{CURLY}"'][^{CURLY}"\n]*[{CURLY}"])
    |(?P<open_text>[{CURLY}"'][^\r\n,\]}}]*)
    |(?P<template>{TEMPLATE.replace(" ", "[ ]")})
    |(?P<mark>[{{}}<>\[\]:=,;])
    |(?P<word>[^\s\u200b\ufeff{{}}<>\[\]:=,;\#"'{CURLY}]+)""",
    re.VERBOSE,
)


class Token(NamedTuple):
    kind: str  # a group of _TOKEN, the mark itself, or "end"
    text: str
    start: int
    end: int


class Slip(NamedTuple):
    offset: int
    cause: str
    remedy: str


class Splice(NamedTuple):
    start: int
    end: int
    text: str = ""


class TooDeep(Exception):
    def __init__(self, offset: int) -> None:
        self.offset = offset


@dataclass
class Item:
    """One value: a scalar, or a block of fields."""

    kind: str  # a token's, or "block"
    start: int
    end: int
    fields: list["Field"] = field(default_factory=list)


@dataclass
class Field:
    name: str
    start: int
    end: int = 0  # before the comma that may follow
    colon: bool = False
    bracket: int | None = None  # where its list opens
    items: list[Item] = field(default_factory=list)


def parse(text: str, schema: Any = None) -> tuple[Item, list[Slip]]:
    """Parses protobuf text into a tree of items, and lists its slips of syntax.

    `schema`, a message's descriptor, only helps to guess where a missing brace belongs.
    """
    parser = _Parser(text)
    root = Item("block", 0, len(text))
    parser.fields(root, "end", [schema])
    return root, parser.slips


class _Parser:
    def __init__(self, text: str) -> None:
        self.slips: list[Slip] = []
        self.tokens: list[Token] = []
        self.at = 0
        odd_blanks = []
        for match in _TOKEN.finditer(text):
            kind = match[0] if match.lastgroup == "mark" else str(match.lastgroup)
            if kind == "odd_blank":
                odd_blanks.append(match)
            elif kind == "odd_comment":
                self.slip(match.start(), f"`{match[0][:2]}` starts no comment.", "Use `#`.")
            elif kind == "fence":
                self.slip(match.start(), "This line is a Markdown fence.", "Remove it.")
            elif kind != "blank":
                self.tokens.append(Token(kind, match[0], *match.span()))
        if odd_blanks:
            first, count = odd_blanks[0], len(odd_blanks)
            cause = f"An invisible character, U+{ord(first[0]):04X} ({count} in the file)."
            self.slip(first.start(), cause, "Replace each with a plain space.")
        kinds = [token.kind for token in self.tokens]
        self.unclosed = kinds.count("{") - kinds.count("}")
        self.tokens.append(Token("end", "", len(text), len(text)))

    def slip(self, offset: int, cause: str, remedy: str) -> None:
        self.slips.append(Slip(offset, cause, remedy))

    def peek(self, ahead: int = 0) -> Token:
        return self.tokens[min(self.at + ahead, len(self.tokens) - 1)]

    def take(self, *kinds: str) -> Token | None:
        token = self.peek()
        if token.kind not in kinds:
            return None
        self.at += 1
        return token

    @property
    def reached(self) -> int:
        return self.tokens[self.at - 1].end

    def at_field(self) -> bool:
        named = self.peek().kind in ("word", "text", "curly")
        return named and self.peek(1).kind in (":", "=", "{", "<", "[")

    def fields(self, block: Item, closer: str, schemas: list[Any]) -> bool:
        """Reads a block's fields, and says whether the block was closed.

        `schemas` has one for each block that we are in.
        """
        while not self.take(closer):
            token, inner = self.peek(), len(schemas) > 1
            if token.kind == "end":
                return False
            if inner and self.unclosed > 0 and self.belongs_outside(token, schemas):
                return False
            if token.kind == "word" or self.at_field():
                block.fields.append(self.field(schemas))
                self.take(",", ";")
            else:
                self.at += 1
                self.slip(token.start, f"A stray `{token.text}`.", "Remove it.")
        return True

    def belongs_outside(self, token: Token, schemas: list[Any]) -> bool:
        known = [bool(each) and token.text in each.fields_by_name for each in schemas]
        return token.kind in ("]", "{") or (any(known) and not known[-1])

    def field(self, schemas: list[Any]) -> Field:
        token = self.peek()
        self.at += 1
        found = Field(token.text.strip(f"\"'{CURLY}"), token.start)
        if token.kind != "word":
            self.slip(token.start, f"The name {token.text} is quoted.", f"Write {found.name}.")
        if mark := self.take(":", "="):
            found.colon = True
            if mark.kind == "=":
                self.slip(mark.start, f"`{found.name} =` needs a colon.", f"Write `{found.name}:`.")
        known = schemas[-1] and schemas[-1].fields_by_name.get(found.name)
        within = [*schemas, known and known.message_type]
        if bracket := self.take("["):
            found.bracket = bracket.start
            self.items(found, within)
        elif item := self.item(found, within):
            found.items.append(item)
        found.end = self.reached
        return found

    def items(self, owner: Field, schemas: list[Any]) -> None:
        comma = None
        while item := self.item(owner, schemas):
            if owner.items and not comma:
                cause = f"A comma is missing between two entries of {owner.name}."
                self.slip(item.start, cause, "Put one before this entry.")
            owner.items.append(item)
            comma = self.take(",")
        if not self.take("]"):
            self.slip(owner.start, f"The `[` of {owner.name} is never closed.", "Add its `]`.")
        elif comma:
            self.slip(comma.start, f"A comma follows the last entry of {owner.name}.", "Remove it.")

    def item(self, owner: Field, schemas: list[Any]) -> Item | None:
        if opener := self.take("{", "<"):
            if len(schemas) > DEEPEST + 1:
                raise TooDeep(opener.start)
            block, closer = Item("block", opener.start, opener.end), CLOSERS[opener.kind]
            if not self.fields(block, closer, schemas):
                self.unclosed -= 1
                cause = f"The `{opener.text}` of {owner.name} is never closed."
                self.slip(opener.start, cause, f"Add its `{closer}`.")
            block.end = self.reached
            return block
        if self.at_field():
            return None
        token = self.take("word", "text", "curly", "open_text", "template")
        while token and token.kind == "text" and not self.at_field() and self.take("text"):
            pass  # strings side by side are one
        return Item(token.kind, token.start, self.reached) if token else None
