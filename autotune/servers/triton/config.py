"""Reading a config.pbtxt: all that can be understood, and every mistake in how it is written."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from difflib import get_close_matches
from pathlib import Path
from typing import Any

from google.protobuf import text_format

from autotune.errors import BadInput, Problem, nearest_name
from autotune.files.text import read_text
from autotune.servers.triton.syntax import CURLY, Field, Item, parse

CONFIG = "config.pbtxt"
LARGEST = 2**20
MOST_SHOWN = 50
MOST_STRANGERS = 10

Key = tuple[str | int, ...]  # such as ("instance_group", 0, "kind")


@dataclass(frozen=True)
class Remark(Problem):
    """A problem with a place."""

    file: str = ""
    line: int | None = None

    def __str__(self) -> str:
        where = f"{self.file}, line {self.line}" if self.line else self.file
        return f"{where}: {super().__str__()}"


@dataclass(frozen=True)
class ModelFile:
    path: Path
    text: str
    config: Any  # a model_config_pb2.ModelConfig
    mistakes: list[Remark] = field(default_factory=list)
    places: dict[Key, Item] = field(default_factory=dict)
    unread: set[Key] = field(default_factory=set)  # written, but not understood

    def remark_at(self, offset: int, cause: str, remedy: str) -> Remark:
        return Remark(cause, remedy, str(self.path), self.text.count("\n", 0, offset) + 1)

    def remark(self, key: Key, cause: str, remedy: str) -> Remark:
        """On the line of `key`, or of the nearest block around it."""
        while key and key not in self.places:
            key = key[:-1]
        if not key:
            return Remark(cause, remedy, str(self.path))
        return self.remark_at(self.places[key].start, cause, remedy)

    def spelt(self, *key: str | int) -> str:
        """A scalar field, as the file has it."""
        name = next(part for part in reversed(key) if isinstance(part, str))
        item = self.places[key]
        return f"{name}: {self.text[item.start : item.end]}"

    def is_sure(self, *key: str | int) -> bool:
        """Whether all under `key` was understood. If not, one mistake would look like several."""
        return not any(each[: len(key)] == key for each in self.unread)


def refuse(mistakes: Sequence[Problem]) -> None:
    if len(mistakes) == 1:
        said = str(mistakes[0]).removesuffix(mistakes[0].remedy).rstrip()
        raise BadInput(said, mistakes[0].remedy)
    if mistakes:
        lines = [f"the model has {len(mistakes)} mistakes.", *map(str, mistakes[:MOST_SHOWN])]
        raise BadInput("\n".join(lines), "Mend them; `autotune doctor --model` checks again.")


def read_config(path: Path) -> ModelFile:
    file = parse_config(read_text(path, LARGEST), path)
    refuse(file.mistakes)
    return file


def parse_config(text: str, path: Path = Path(CONFIG)) -> ModelFile:
    """BadInput only for another kind of file. A config's faults are in `mistakes`."""
    from tritonclient.grpc.model_config_pb2 import ModelConfig

    file = ModelFile(path, text, ModelConfig())
    if text.lstrip().startswith("{"):
        remedy = "Write it in protobuf's text format: no outer braces, and no quotes around names."
        raise BadInput(f"{path} looks like JSON, which Triton does not read from a file.", remedy)
    root, slips = parse(text, ModelConfig.DESCRIPTOR)
    strangers = [
        each for each in root.fields if each.name not in ModelConfig.DESCRIPTOR.fields_by_name
    ]
    if len(strangers) > max(MOST_STRANGERS, len(root.fields) // 2):
        remedy = f"Give a model's folder, its {CONFIG}, or a DeepStream nvinferserver file."
        raise BadInput(f"{path} is not a Triton config: few of its words are fields.", remedy)
    file.mistakes.extend(file.remark_at(*slip) for slip in slips)
    _fill(file, root, file.config, ())
    if not file.mistakes:
        try:
            text_format.Parse(text, ModelConfig())
        except text_format.ParseError as error:
            cause = re.sub(r"^\d+:\d+ : ", "", str(error))
            file.mistakes.append(Remark(cause, "Mend that line.", str(path), error.GetLine()))
    file.mistakes.sort(key=lambda each: each.line or 0)
    return file


def is_repeated(known: Any) -> bool:
    # Older protobufs have only `label`, and newer ones only `is_repeated`.
    return bool(known.is_repeated if hasattr(known, "is_repeated") else known.label == 3)


def enum_name(message: Any, name: str) -> str:
    """Empty for a number that names nothing."""
    value = message.DESCRIPTOR.fields_by_name[name].enum_type.values_by_number.get(
        getattr(message, name)
    )
    return str(value.name) if value else ""


def is_map(known: Any) -> bool:
    return bool(known.message_type and known.message_type.GetOptions().map_entry)


def _fill(file: ModelFile, block: Item, message: Any, key: Key) -> None:
    for written in block.fields:
        name = written.name
        known = message.DESCRIPTOR.fields_by_name.get(name)
        if not known:
            meant = get_close_matches(name.lower(), list(message.DESCRIPTOR.fields_by_name), n=1)
            file.unread.update((*key, each) for each in meant)
            file.mistakes.append(file.remark_at(written.start, *_unknown(name, meant, key, file)))
            continue
        if wrong := _misplaced(written, known, message):
            file.mistakes.append(file.remark_at(written.start, *wrong))
            file.unread.add((*key, name))
            continue
        if not written.colon and not known.message_type:
            remedy = f"Write `{name}:`."
            file.mistakes.append(file.remark_at(written.start, f"{name} has no colon.", remedy))
        for item in written.items:
            _add(file, item, known, message, (*key, name))


def _unknown(name: str, meant: list[str], key: Key, file: ModelFile) -> tuple[str, str]:
    if name.isdecimal():
        return f"A comma cuts {name} off from its number.", "Write numbers with no commas in them."
    names = [part for part in key if isinstance(part, str)]
    cause = f"{names[-1] if names else 'A config'} has no field {name}."
    top = file.config.DESCRIPTOR.fields_by_name
    if key and name in top and name != "name":
        return cause, "Move it to the top level."
    homes = [
        each.name
        for each in top.values()
        if each.message_type and name in each.message_type.fields_by_name
    ]
    if homes and name != "name":
        return cause, f"Move it into {' or '.join(f'`{home} {{ }}`' for home in homes[:2])}."
    if meant:
        return cause, f"Did you mean {meant[0]}?"
    return cause, "Remove it; or, if a newer Triton has it, run `pip install -U tritonclient`."


def _misplaced(written: Field, known: Any, message: Any) -> tuple[str, str] | None:
    name, repeated = written.name, is_repeated(known)
    if not written.items and written.bracket is None:
        empty = "[ ]" if repeated else "{ }" if known.message_type else None
        mend = f"Write `{name}: {empty}`" if empty else "Give it one"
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


def _add(file: ModelFile, item: Item, known: Any, message: Any, key: Key) -> None:
    holder = getattr(message, known.name)
    whole = key
    if is_repeated(known) and not is_map(known):
        key = (*key, len(holder))
    if known.message_type and item.kind == "block":
        if is_map(known):
            entry = holder.GetEntryClass()()
            # An entry's key is known only once it is read, so its offset stands for it until then.
            _fill(file, item, entry, (*key, item.start))
            text_format.Merge(f"{known.name} {{ {text_format.MessageToString(entry)} }}", message)
            key = (*key, entry.key)
        else:
            inner = holder.add() if is_repeated(known) else holder
            inner.SetInParent()
            _fill(file, item, inner, key)
        file.places[key] = item
        return
    source = file.text[item.start : item.end]
    straight = f'"{source[1:-1]}"' if item.kind == "curly" else source
    try:
        text_format.Merge(f"{known.name}: {straight}", message)
    except (text_format.ParseError, ValueError):
        file.unread.add(whole)
    else:
        file.places[key] = item
        if item.kind != "curly":
            return
    file.mistakes.append(file.remark_at(item.start, *_wrong_value(source, item.kind, known)))


def _wrong_value(source: str, kind: str, known: Any) -> tuple[str, str]:
    name, bare = known.name, source.strip(f"\"'{CURLY}")
    shown = f"`{name}: {source}`"
    if kind == "template":
        return f"{shown} is a template that was never filled in.", "Put the value in its place."
    if kind == "block":
        return f"{name} takes a value, not a block.", f"Write `{name}: VALUE`."
    if known.message_type:
        return f"{shown} must be a block.", f"Write `{name} {{ ... }}`."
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
    if kind != "word":
        return f"{shown} must be a number, with no quotes.", f"Write `{name}: {bare}`."
    if known.type in (known.TYPE_FLOAT, known.TYPE_DOUBLE):
        return f"{shown} is not a number.", "Write one such as 0.5."
    return f"{shown} is not a whole number in its range.", "Write digits alone, with no unit."
