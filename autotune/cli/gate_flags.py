"""The flags that make `verify` a gate."""

from dataclasses import dataclass, fields
from typing import Annotated

from typer import Option

from autotune.cli.options import spelling, text_flag
from autotune.errors import BadInput
from autotune.units import parse_share

Text = str | None
Against = Annotated[
    Text, text_flag("PROFILE", "Compare with this profile; exit 3 on a confirmed drop.")
]
AgainstModel = Annotated[Text, text_flag("PATH", "Compare with this model.")]
AgainstVersion = Annotated[Text, text_flag("N", "Compare with this version of the model.")]
AgainstBinary = Annotated[Text, text_flag("PATH", "Compare with this build of the server.")]
AgainstImage = Annotated[Text, text_flag("IMAGE", "Compare with this container image.")]
AgainstPython = Annotated[Text, text_flag("PATH", "Compare with this interpreter.")]
MaxDrop = Annotated[Text, text_flag("SHARE", "The loss of speed that is allowed. Default: 5%.")]
Strict = Annotated[bool, Option("--strict", help="Also exit 3 if the comparison cannot tell.")]

USUAL_DROP = 0.05
# Each flag of the baseline, and the flag that says the same of the candidate.
TWINS = {
    "against_model": "model",
    "against_version": "model_version",
    "against_binary": "server_binary",
    "against_image": "image",
    "against_python": "python",
}


@dataclass(frozen=True, kw_only=True)
class GateFlags:
    """What `verify` was given beside the flags that it shares with `study`."""

    against: Text
    against_model: Text
    against_version: Text
    against_binary: Text
    against_image: Text
    against_python: Text
    max_drop: Text
    strict: bool
    markdown: Text

    @property
    def is_gate(self) -> bool:
        return any(getattr(self, name) for name in ("against", *TWINS))

    def check(self) -> None:
        for flag in fields(self):
            value = getattr(self, flag.name)
            if value == "":  # as from a shell variable that is not set
                raise BadInput(f"{spelling(flag.name)} is empty.", "Give it a value.")
        for name in ("max_drop", "strict", "markdown"):
            if getattr(self, name) and not self.is_gate:
                raise BadInput(
                    f"{spelling(name)} does nothing without --against.",
                    "Add --against PROFILE or --against-model PATH, or leave it out.",
                )

    def allowed_drop(self) -> float:
        try:
            return USUAL_DROP if self.max_drop is None else parse_share(self.max_drop)
        except ValueError as error:
            raise BadInput(f"--max-drop: {error}.") from None
