"""TF Serving's text files, and the batching file among them: read, and written with new values."""

import os
import re
from collections.abc import Mapping
from contextlib import suppress
from copy import deepcopy
from functools import cache
from pathlib import Path
from typing import Any

from google.protobuf import descriptor_pb2, descriptor_pool, message_factory, text_format

from autotune.errors import BadInput
from autotune.files.text import read_text
from autotune.knobs import BATCH_LIMIT, Settings, Value

LARGEST = 2**20
TUNED = (BATCH_LIMIT, "batch_timeout_micros", "num_batch_threads")
DEFAULT_QUEUE = 10
_LEAST = {BATCH_LIMIT: 1, "batch_timeout_micros": 0, "num_batch_threads": 1}

# No wheel has this message. Its wrapped fields are written `max_batch_size { value: 32 }`.
_BATCHING_PROTO = """
name: "batching.proto" package: "tensorflow.serving" syntax: "proto3"
message_type { name: "Int" field { name: "value" number: 1 type: TYPE_INT64 } }
message_type { name: "Bool" field { name: "value" number: 1 type: TYPE_BOOL } }
message_type { name: "Text" field { name: "value" number: 1 type: TYPE_STRING } }
message_type {
  name: "BatchingParameters"
  field { name: "max_batch_size" number: 1 type_name: "Int" }
  field { name: "batch_timeout_micros" number: 2 type_name: "Int" }
  field { name: "max_enqueued_batches" number: 3 type_name: "Int" }
  field { name: "num_batch_threads" number: 4 type_name: "Int" }
  field { name: "thread_pool_name" number: 5 type_name: "Text" }
  field { name: "allowed_batch_sizes" number: 6 type: TYPE_INT64 label: LABEL_REPEATED }
  field { name: "pad_variable_length_inputs" number: 7 type: TYPE_BOOL }
  field { name: "enable_large_batch_splitting" number: 8 type_name: "Bool" }
  field { name: "max_execution_batch_size" number: 9 type_name: "Int" }
}
"""


class TextFile:
    """A protobuf text, from a file or from a key of the study file."""

    def __init__(self, text: str, place: str) -> None:
        self.text, self.place = text, place

    @classmethod
    def of(cls, path: str | None, text: str | None, key: str) -> "TextFile | None":
        if path:
            return cls(read_text(Path(path), LARGEST), path)
        return cls(text, f"server.{key}") if text else None

    def parse(self, message: Any, example: str) -> Any:
        try:
            return text_format.Parse(self.text, message)
        except text_format.ParseError as error:
            line = error.GetLine() or self.text.rstrip().count("\n") + 1
            cause = re.sub(r"^[\d:]+ : ('.*': )?", "", str(error), flags=re.DOTALL).rstrip(".")
            raise BadInput(
                f"{self.place}, line {line}: {cause}.", f"Write it like {example}"
            ) from None

    def error(self, pattern: str, cause: str, remedy: str) -> BadInput:
        """On the last line that matches, outside comments."""
        lines = enumerate(self.text.split("\n"), start=1)
        found = [n for n, line in lines if re.search(pattern, line.partition("#")[0])]
        where = f"{self.place}, line {found[-1]}" if found else self.place
        return BadInput(f"{where}: {cause}.", remedy)


def is_models_file(path: str) -> bool:
    if os.path.isfile(path):
        with suppress(OSError), open(path, "rb") as file:
            return b"model_config_list" in file.read(LARGEST)
    return False


def one_line(message: Any) -> str:
    return text_format.MessageToString(message, as_one_line=True)


@cache
def batching_class() -> Any:
    pool = descriptor_pool.DescriptorPool()
    pool.Add(text_format.Parse(_BATCHING_PROTO, descriptor_pb2.FileDescriptorProto()))
    descriptor = pool.FindMessageTypeByName("tensorflow.serving.BatchingParameters")
    return message_factory.GetMessageClass(descriptor)


def parse_batching(file: TextFile) -> Any:
    own = file.parse(batching_class()(), "max_batch_size { value: 32 }")
    for name, value in batching_values(own).items():
        if int(value) < _LEAST[name]:
            cause = f"{name} is {value}, with which TF Serving does not start"
            raise file.error(name, cause, f"Give {_LEAST[name]} or more.")
    return own


def batching_values(own: Any) -> Settings:
    """The knobs that the file sets."""
    return {name: getattr(own, name).value for name in TUNED if own.HasField(name)}


def batching_text(own: Any | None, values: Mapping[str, Value], in_flight: int) -> str:
    """The user's fields, if any, with the knobs' values among them."""
    config, limit = batching_class()() if own is None else deepcopy(own), int(values[BATCH_LIMIT])
    for name in TUNED:
        getattr(config, name).value = values[name]
    if not config.HasField("max_enqueued_batches"):
        # A full queue refuses requests, and at worst each one is a batch of its own.
        config.max_enqueued_batches.value = max(DEFAULT_QUEUE, in_flight)
    # The model does not load unless the last size is the limit.
    if (sizes := config.allowed_batch_sizes) and sizes[-1] != limit:
        sizes[:] = [*(size for size in sizes if size < limit), limit]
    if config.max_execution_batch_size.value > limit:  # or the server crashes
        config.max_execution_batch_size.value = limit
    lines = []
    for field, value in config.ListFields():
        if field.message_type:
            # Protobuf leaves out a value of 0, which people expect to see.
            zero = {"Int": "0", "Bool": "false", "Text": '""'}[field.message_type.name]
            lines.append(f"{field.name} {{ {one_line(value) or f'value: {zero}'} }}\n")
        else:
            lines.append(text_format.MessageToString(batching_class()(**{field.name: value})))
    return "".join(lines)
