"""Defines what the tuner and the agent on a client host say to each other.

The agent begins with a line of greeting. The tuner then names a method of `Agent` with its
arguments, and gets back an `Answer`.
"""

import hashlib
from functools import cache
from importlib.metadata import version
from pathlib import Path
from typing import Annotated, Any, NamedTuple, TypeVar, cast

from pydantic import ConfigDict, Field, TypeAdapter, ValidationError

from autotune.load.remote.channel import Garbled

GREETING = "autotune-client"  # its line keeps this form in every version
MOST_SENDERS = 1024

T = TypeVar("T")
SenderCount = Annotated[int, Field(ge=1, le=MOST_SENDERS)]


class Trouble(NamedTuple):
    """Says why the agent could not do as it was asked."""

    message: str
    remedy: str
    is_passing: bool  # a client process ended, and another may well last


class Answer(NamedTuple):
    value: Any
    trouble: Trouble | None = None


class Facts(NamedTuple):
    """Describes a client host."""

    cpus: Annotated[int, Field(ge=1, le=2**16)]
    boot_id: str
    connection: str  # sshd's SSH_CONNECTION: the tuner's address and port, and then its own


class Room(NamedTuple):
    """Says how many processes send a load at first, and how many may."""

    first: SenderCount
    most: SenderCount


@cache
def own_version() -> str:
    """Gives the release, and a mark of the load's code, since two checkouts share a release."""
    digest = hashlib.sha256()
    for path in sorted(Path(__file__).parents[1].rglob("*.py")):
        digest.update(path.read_bytes())
    return f"{version('autotune')}+{digest.hexdigest()[:8]}"


def read_as(kind: type[T], value: object) -> T:
    """Makes a record of what came over the link, or raises Garbled."""
    try:
        return cast(T, _adapter(cast(Any, kind)).validate_python(value))
    except ValidationError:
        raise Garbled("a message of the wrong form") from None


@cache
def _adapter(kind: Any) -> TypeAdapter[Any]:
    return TypeAdapter(kind, config=ConfigDict(arbitrary_types_allowed=True))
