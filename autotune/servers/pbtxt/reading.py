"""Reading a protobuf text: all that can be understood, and every mistake in how it is written."""

import re
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from difflib import get_close_matches
from itertools import pairwise
from pathlib import Path
from typing import Any

from google.protobuf import text_format

from autotune.errors import BadInput
from autotune.servers.pbtxt.file import Key, ProtoFile, Remark, as_error
from autotune.servers.pbtxt.schema import is_map, is_repeated
from autotune.servers.pbtxt.syntax import BOM, DEEPEST, Field, Item, Splice, TooDeep, parse
from autotune.servers.pbtxt.values import is_ambiguous, strict_form, what_is_wrong

MOST_STRANGERS = 10
MOST_MISTAKES = 200


@dataclass(frozen=True)
class Dialect:
    """A kind of file."""

    program: str  # that reads it
    name: str
    wanted: str  # the remedy for a file of another kind
    unknown: str | None  # the remedy for an unknown field; None if we know only some of them
    choices: Mapping[str, Collection[str]] = field(default_factory=dict)  # of its strings


def read_message(text: str, path: Path, message: Any, dialect: Dialect) -> ProtoFile:
    """Fills `message`. BadInput only for another kind of file: faults are in `mistakes`."""
    file = ProtoFile(path, text, message)
    _Reader(file, dialect).read()
    file.mistakes.sort(key=lambda each: each.line or 0)
    return file


class _Reader:
    def __init__(self, file: ProtoFile, dialect: Dialect) -> None:
        self.file, self.dialect = file, dialect

    def read(self) -> None:
        file, root = self.file, self.outline()
        if file.text.startswith(BOM):
            remedy = 'Save it as "UTF-8", not as "UTF-8 with BOM".'
            self.mend(Splice(0, len(BOM)), "the byte order mark that the file starts with", remedy)
        comments = re.finditer(r"#[^\n]*", file.text)
        if long := next((each for each in comments if "\r" in each[0].rstrip()), None):
            cause = "A line ends in a lone carriage return, so its comment swallows the next lines."
            remedy = "Save it with LF or CRLF line ends."
            file.warnings.append(file.remark_at(long.start(), cause, remedy))
        self.fill(root, file.config, ())
        if self.dialect.unknown and not file.mistakes:
            try:
                text_format.Parse(file.mended, type(file.config)())
            except text_format.ParseError as error:
                cause, line = re.sub(r"^\d+:\d+ : ", "", str(error)), error.GetLine()
                file.mistakes.append(Remark(cause, "Mend that line.", str(file.path), line))

    def outline(self) -> Item:
        file, dialect = self.file, self.dialect
        if file.text.removeprefix(BOM).lstrip().startswith("{"):
            raise BadInput(
                f"{file.path} looks like JSON, which {dialect.program} does not read from a file.",
                "Write it in protobuf's text format: no outer braces, and no quotes around names.",
            )
        try:
            root, slips = parse(file.text, file.config.DESCRIPTOR)
        except TooDeep as deep:
            cause = f"Blocks are nested deeper than the limit of {DEEPEST}."
            raise as_error(file.remark_at(deep.offset, cause, dialect.wanted)) from None
        known = file.config.DESCRIPTOR.fields_by_name
        strangers = sum(each.name not in known for each in root.fields)
        if dialect.unknown and strangers > max(MOST_STRANGERS, len(root.fields) // 2):
            raise BadInput(
                f"{file.path} is not a {dialect.name}: few of its words are fields.", dialect.wanted
            )
        for slip in slips:
            self.wrong(*slip)
        return root

    def wrong(self, offset: int, cause: str, remedy: str) -> None:
        mistakes = self.file.mistakes
        mistakes.append(self.file.remark_at(offset, cause, remedy))
        if len(mistakes) > MOST_MISTAKES:
            message = f"{mistakes[0]} The file has over {MOST_MISTAKES} mistakes."
            raise BadInput(message, self.dialect.wanted)

    def mend(self, splice: Splice, what: str, remedy: str) -> None:
        cause = f"{self.dialect.program} refuses {what}, though a study reads it as it is meant."
        self.file.mends.append(splice)
        self.file.warnings.append(self.file.remark_at(splice.start, cause, remedy))

    def fill(self, block: Item, message: Any, key: Key) -> None:
        fields = message.DESCRIPTOR.fields_by_name
        for written in block.fields:
            name = written.name
            if name.isdecimal():
                cause = f"A comma or a space cuts {name} off from its number."
                self.wrong(written.start, cause, "Write numbers with no commas or spaces in them.")
            elif name not in fields:
                self.unknown(written, list(fields), key)
            elif fault := _misplaced(written, fields[name], message):
                self.wrong(written.start, *fault)
                self.file.unread.add((*key, name))
            else:
                if not written.colon and not fields[name].message_type:
                    self.wrong(written.start, f"{name} has no colon.", f"Write `{name}:`.")
                if self.splits_thousands(written):
                    self.file.unread.add((*key, name))
                    continue
                for item in written.items:
                    self.add(item, fields[name], message, (*key, name))

    def splits_thousands(self, written: Field) -> bool:
        """Says whether a list has a thousands separator that must be a mistake, and notes it.

        [1,000] is a mistake. [250, 1,500] is three sizes to the server, and gets a warning.
        """
        text = self.file.text
        pairs = [(a.start, text[a.start : b.end]) for a, b in pairwise(written.items)]
        for offset, both in pairs:
            if re.fullmatch(r"\d{1,3},\d{3}", both):
                cause = f"`{both}` is ambiguous: in a list, a comma ends a value."
                remedy = f"Write `{both.replace(',', '')}`, or put a space after the comma."
                if ",0" in both:
                    self.wrong(offset, cause, remedy)
                    return True
                if "batch_size" in written.name and any(", " in other for _, other in pairs):
                    self.file.warnings.append(self.file.remark_at(offset, cause, remedy))
        return False

    def unknown(self, written: Field, fields: list[str], key: Key) -> None:
        name, remedy = written.name, self.dialect.unknown
        if remedy is None and name.lower() not in fields:
            return
        meant = get_close_matches(name.lower(), fields, n=1)
        self.file.unread.update((*key, each) for each in meant)
        top = self.file.config.DESCRIPTOR.fields_by_name
        homes = [
            f"`{each.name} {{ }}`"
            for each in top.values()
            if each.message_type and name in each.message_type.fields_by_name
        ]
        if key and name in top and name != "name":
            remedy = "Move it to the top level."
        elif homes and name != "name":
            remedy = f"Move it into {' or '.join(homes[:2])}."
        elif meant:
            remedy = f"Did you mean {meant[0]}?"
        owner = ["A config", *(part for part in key if isinstance(part, str))][-1]
        self.wrong(written.start, f"{owner} has no field {name}.", remedy or "")

    def add(self, item: Item, known: Any, message: Any, whole: Key) -> None:
        holder = getattr(message, known.name)
        key = (*whole, len(holder)) if is_repeated(known) and not is_map(known) else whole
        if not (known.message_type and item.kind == "block"):
            if not self.add_value(item, known, message):
                self.file.unread.add(whole)
                return
        elif is_map(known):
            entry = holder.GetEntryClass()()
            # An entry's key is known only once it is read, so its offset stands for it until then.
            self.fill(item, entry, (*key, item.start))
            text_format.Merge(f"{known.name} {{ {text_format.MessageToString(entry)} }}", message)
            key = (*key, entry.key)
        else:
            inner = holder.add() if is_repeated(known) else holder
            inner.SetInParent()
            self.fill(item, inner, key)
        self.file.places[key] = item

    def add_value(self, item: Item, known: Any, message: Any) -> bool:
        """Puts one value into the message, and says whether it was understood."""
        name, source = known.name, self.file.text[item.start : item.end]
        strict = strict_form(source, item.kind, known, self.dialect.choices.get(name, ()))
        curly = item.kind == "curly"
        understood = not is_ambiguous(strict) and _merged(
            name, f'"{source[1:-1]}"' if curly else strict, message
        )
        if curly or not understood:
            self.wrong(item.start, *what_is_wrong(source, item.kind, known))
        elif strict != source:
            splice = Splice(item.start, item.end, strict)
            self.mend(splice, f"`{name}: {source}`", f"Write `{strict}`.")
        return understood


def _merged(name: str, value: str, message: Any) -> bool:
    try:
        text_format.Merge(f"{name}: {value}", message)
    except (text_format.ParseError, ValueError):
        return False
    return True


def _misplaced(written: Field, known: Any, message: Any) -> tuple[str, str] | None:
    name, repeated = written.name, is_repeated(known)
    if not written.items and written.bracket is None:
        if repeated:
            mend = f"Write `{name}: [ ]`"
        elif known.message_type:
            mend = f"Write `{name}: {{ }}`"
        else:
            mend = "Give it one"
        return f"`{name}:` has no value.", f"{mend}, or remove the field."
    if repeated:
        return None
    if written.bracket is not None:
        return f"{name} takes one value, not a list.", "Remove the `[` and `]`."
    if any(each.name == name for each, _ in message.ListFields()):
        return f"{name} is given twice.", "Keep one."
    if known.containing_oneof and (rival := message.WhichOneof(known.containing_oneof.name)):
        return f"{name} and {rival} exclude one another.", "Keep one."
    return None
