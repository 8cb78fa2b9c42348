"""The profile: settings to ship, with what they were measured under."""

import os
from pathlib import Path

from pydantic import Field, PrivateAttr

from autotune.files.document import Document, read_document, to_yaml
from autotune.files.fields import Count, Flag, Number, Record, Scalar, Text, Whole
from autotune.files.study_file import Conditions, ServerSpec

FORMAT = 1


class HostShape(Record):
    """A profile fits a host of the same shape."""

    architecture: Text
    cpus: Count
    nodes: Count
    threads_per_core: Count
    page_bytes: Count
    huge_page_bytes: Count | None = None


class HostRecord(Record):
    shape: HostShape
    name: Text | None = None
    kernel: Text | None = None
    cpu_model: Text | None = None
    tuned_profile: Text | None = None  # the one that was active during the study


class Gain(Record):
    percent: Number
    low: Number
    high: Number


class Evidence(Record):
    confirmed: Flag = False
    engine: Text | None = None
    embedded_engine: Flag = False
    study: Text | None = None
    trial: Whole | None = None
    date: Text | None = None
    verdict: Text | None = None
    gain: Gain | None = None
    pairs: Whole | None = None
    notes: tuple[Text, ...] = ()
    model_fingerprint: Text | None = None


class Profile(Conditions):
    """Its values are as written. `servers.catalog.check_settings` gives them their types."""

    format: Count
    settings: dict[str, Scalar] = Field(min_length=1)
    description: Text | None = None
    server: ServerSpec | None = None
    host: HostRecord | None = None
    evidence: Evidence | None = None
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
        return caveats

    def text(self) -> str:
        data = self.plain()
        first = ("format", "description", "settings", "server")
        ordered = {key: data[key] for key in first if key in data} | data
        return "".join(f"# {caveat}\n" for caveat in self.caveats()) + to_yaml(ordered)


def read_profile(path: Path) -> tuple[Profile, Document]:
    document = read_document(path)
    # Before the other keys, since a later format may have keys that this one lacks.
    written = document.data.get("format")
    if isinstance(written, str) and written.isdecimal() and float(written) > FORMAT:
        raise document.error(
            ("format",),
            f"format {written} is later than this autotune reads (format {FORMAT})",
            "Upgrade autotune.",
        )
    if written is None:
        raise document.error(("format",), "is missing", f"Start a profile with `format: {FORMAT}`.")
    profile = document.check(Profile)
    if profile.server and (model := profile.server.model) and not model.startswith("demo:"):
        relative = not os.path.isabs(os.path.expanduser(document.data["server"]["model"]))
        # /proc/self/cwd and /dev/fd make a relative path look whole.
        profile._brings_model = relative or model.lstrip("/").startswith(("proc/", "dev/fd/"))
    return profile, document
