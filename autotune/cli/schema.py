"""`schema`."""

from typing import Annotated

from typer import Argument

from autotune.errors import BadInput


def schema(of: Annotated[str, Argument(metavar="study|profile", help="Which file's.")]) -> None:
    """Print the JSON Schema of a study file or of a profile."""
    from autotune.files.schema import schema_text

    if of.lower() not in ("study", "profile"):
        raise BadInput(f"There is no schema {of}.", "Give study or profile.")
    print(schema_text("study" if of.lower() == "study" else "profile"), end="")
