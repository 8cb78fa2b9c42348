"""`schema`."""

from enum import Enum
from typing import Annotated

from typer import Argument


class Format(str, Enum):
    STUDY = "study"
    PROFILE = "profile"


def schema(
    of: Annotated[
        Format, Argument(metavar="study|profile", help="Which file's.", case_sensitive=False)
    ],
) -> None:
    """Print the JSON Schema of a study file or of a profile."""
    from autotune.files.schema import schema_text

    print(schema_text(of.value), end="")
