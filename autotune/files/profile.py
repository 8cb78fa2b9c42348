"""The profile: settings to ship, with what they were measured under."""

import os
from contextlib import suppress
from pathlib import Path
from typing import Annotated

from pydantic import Field, PrivateAttr

from autotune import units
from autotune.files.document import Document
from autotune.files.fields import Count, Flag, Number, Record, Scalar, Text, Whole, within
from autotune.files.reading import read_document
from autotune.files.server_section import ServerSection
from autotune.files.study_file import Conditions, StudySpec
from autotune.files.writing import to_yaml

FORMAT = 1
PLAIN_FILES = "The host was a tree of plain files, so its kernel knobs cannot have had an effect."


class HostShape(Record):
    """A profile fits a host of the same shape."""

    architecture: Text
    """As `uname -m` prints it."""
    cpus: Count
    """The number of CPUs, counting each thread of a core."""
    nodes: Count
    """The number of NUMA nodes."""
    threads_per_core: Count
    """2 or more with SMT."""
    page_bytes: Count
    """The size of a page."""
    huge_page_bytes: Count | None = None
    """The size of a transparent huge page."""


class HostRecord(Record):
    shape: HostShape
    """What another host must share for the profile to fit it."""
    name: Text | None = None
    """The host's name."""
    kernel: Text | None = None
    """The kernel's release."""
    cpu_model: Text | None = None
    """The processor's name."""
    tuned_profile: Text | None = None
    """The TuneD profile that was active during the study."""


class Gain(Record):
    percent: Number
    """The gain over the baseline. Above zero is better, for every objective."""
    low: Number
    """The lower end of its 95% interval."""
    high: Number
    """The upper end of its 95% interval."""


class Evidence(Record):
    confirmed: Flag = False
    """Whether fresh pairs of runs confirmed these settings."""
    engine: Text | None = None
    """What served the model."""
    embedded_engine: Flag = False
    """Whether that was an embedded engine, and not the real server."""
    study: Text | None = None
    """The study's name."""
    trial: Whole | None = None
    """The trial's number, if one was exported in place of the winner."""
    date: Text | None = None
    """When it was measured."""
    verdict: Text | None = None
    """The study's verdict."""
    gain: Gain | None = None
    """The confirmed gain, in percent."""
    score: Number | None = None
    """What the settings scored, in the objective's unit, so that `verify` can say if it fell."""
    pairs: Whole | None = None
    """The pairs of runs that the gain comes from."""
    notes: tuple[Text, ...] = ()
    """What to know before shipping it."""
    model_fingerprint: Text | None = None
    """Lets `run` and the exports say when the model has changed since."""
    files: dict[str, Text] = Field(default_factory=dict)
    """A mark of each of the model's files and scripts, so that they can say which has changed."""
    pool_chosen: Flag = False
    """Whether the user chose `server_cpus`. If not, it only kept the client apart."""
    loopback_only: Flag = False
    """Whether the server's command was seen to listen on loopback only."""
    plain_files: Flag = False
    """Whether its kernel knobs were written to a `--host-root` of plain files."""


class Profile(Conditions):
    """Settings to ship, with what they were measured under. Two keys are enough."""

    format: Annotated[int, within(units.parse_int, 1, FORMAT)]
    """The version of this format."""
    # As they are written. `servers.catalog.check_settings` gives them their types.
    settings: dict[str, Scalar] = Field(min_length=1)
    """Each knob's value."""
    description: Text | None = None
    """A line for people."""
    server: ServerSection | None = None
    """The server that `run`, `verify` and the exports start."""
    host: HostRecord | None = None
    """The host that it was measured on."""
    evidence: Evidence | None = None
    """What the study showed."""
    _brings_model: bool = PrivateAttr(False)

    @property
    def brings_model(self) -> bool:
        """Whether its file names the model by a path that moves with that file."""
        return self._brings_model

    def caveats(self) -> list[str]:
        """What the profile, and every export made from it, must say about itself."""
        caveats = []
        if not (self.evidence and self.evidence.confirmed):
            caveats.append("Unconfirmed: no study has shown these settings to be better here.")
        if self.evidence and self.evidence.embedded_engine:
            caveats.append("Measured on the embedded engine, not on the real server.")
        if self.evidence and self.evidence.plain_files:
            caveats.append(PLAIN_FILES)
        return caveats

    def text(self) -> str:
        data = self.plain()
        first = ("format", "description", "settings", "server")
        ordered = {key: data[key] for key in first if key in data} | data
        return "".join(f"# {caveat}\n" for caveat in self.caveats()) + to_yaml(ordered)


def read_profile(path: Path) -> tuple[Profile, Document]:
    document = read_document(path)
    _check_format(document)  # first, since a later format may have keys that this one lacks
    profile = document.check(Profile)
    if profile.server and (model := profile.server.model) and not model.startswith("demo:"):
        written = Path(os.path.expanduser(document.data["server"]["model"]))
        relative = not written.is_absolute() or ".." in written.parts
        # /proc/self/cwd and /dev/fd make a relative path look whole.
        profile._brings_model = relative or model.lstrip("/").startswith(("proc/", "dev/fd/"))
    return profile, document


def _check_format(document: Document) -> None:
    data = document.data
    if data.keys().isdisjoint({"format", "settings"}) and data.keys() & StudySpec.model_fields:
        raise document.error(
            (next(iter(data)),),
            "this is a study file, not a profile",
            "Run it with `autotune study --config`; `autotune export` then writes the profile.",
        )
    if data.get("format") is None:
        remedy = f"Start a profile with `format: {FORMAT}`, and put its knobs under `settings`."
        raise document.error(("format",), "is missing", remedy)
    with suppress(ValueError):  # the record's own check words it
        if (written := units.parse_int(data.get("format"))) > FORMAT:
            cause = f"format {written} is later than this autotune reads (format {FORMAT})"
            raise document.error(("format",), cause, "Upgrade autotune.")
