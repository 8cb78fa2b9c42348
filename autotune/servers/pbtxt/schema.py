"""Messages: the types that no wheel has, and what a field is like."""

from functools import cache
from typing import Any

from google.protobuf import descriptor_pb2, descriptor_pool, message_factory, text_format


@cache
def declared(description: str, name: str) -> Any:
    """Makes the class of one message of a FileDescriptorProto, which is given as text."""
    pool = descriptor_pool.DescriptorPool()
    pool.Add(text_format.Parse(description, descriptor_pb2.FileDescriptorProto()))
    return message_factory.GetMessageClass(pool.FindMessageTypeByName(name))


def one_line(message: Any) -> str:
    return text_format.MessageToString(message, as_one_line=True)


def is_repeated(known: Any) -> bool:
    # Older protobufs have only `label`, and newer ones only `is_repeated`.
    return bool(known.is_repeated if hasattr(known, "is_repeated") else known.label == 3)


def is_map(known: Any) -> bool:
    return bool(known.message_type and known.message_type.GetOptions().map_entry)


def enum_name(message: Any, name: str) -> str:
    """Returns the name of an enum field's value, which is empty for an unknown number."""
    value = message.DESCRIPTOR.fields_by_name[name].enum_type.values_by_number.get(
        getattr(message, name)
    )
    return str(value.name) if value else ""
