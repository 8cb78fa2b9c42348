"""Finds the model that the `server` section names, and the version of it that is measured."""

import os
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from autotune.files.server_section import ServerSpec
from autotune.load.tensors import DEFAULT_SIGNATURE, Signature
from autotune.servers.demos import VERSION, Demo
from autotune.servers.kinds.tfserving import saved_model
from autotune.servers.kinds.tfserving.models import Models
from autotune.servers.model_files import files_in, named_from


@dataclass(frozen=True)
class OwnModel:
    """One version of a SavedModel. Its files are read only when they are asked about."""

    resolved: str  # as `server.model`
    usual_name: str
    base: Path
    version: int
    signature_name: str | None  # None lets the model's own signatures decide
    is_demo: bool = False

    @property
    def folder(self) -> Path:
        return saved_model.version_folder(self.base, self.version)

    @cached_property
    def saved(self) -> saved_model.SavedModel:
        return saved_model.read_saved_model(self.folder, self.signature_name)

    def other_signature(self, name: str | None) -> Signature:
        return saved_model.read_saved_model(self.folder, name).signature

    def fingerprint(self) -> str:
        # A demo's folder is named for its builder, and two builds differ in random names.
        return self.base.name if self.is_demo else saved_model.fingerprint(self.folder)

    def files(self) -> dict[str, Path]:
        return named_from(self.folder, files_in(self.folder))

    def folders_of(self, versions: list[int]) -> list[Path]:
        """Lists the folders of those of its versions that are on this host."""
        present = saved_model.versions(self.base) if os.access(self.base, os.R_OK) else {}
        return [present[version] for version in versions if version in present]


def open_demo(demo: Demo, spec: ServerSpec, models: Models) -> OwnModel:
    """Describes a demo's model, which need not be built yet, and pins its version in `models`."""
    models.pin(VERSION, None)
    signature = spec.signature or DEFAULT_SIGNATURE
    return OwnModel(demo.model, demo.name, demo.base(), VERSION, signature, is_demo=True)


def open_own(given: str, spec: ServerSpec, models: Models, *, runs_here: bool) -> OwnModel:
    """Finds the user's model, and pins its served versions in `models`."""
    asked = spec.model_version
    if asked is not None and not runs_here and not os.path.exists(given):
        models.pin(asked, None)  # an export for a host that has the files
        return OwnModel(given, Path(given).name, Path(given), asked, spec.signature)
    path = Path(given).absolute()
    base, version = saved_model.locate(path, asked)
    present = saved_model.versions(base)
    if asked is None and base == path:  # neither a flag nor the path names a version
        version = max(models.served(present), default=version)
    models.pin(version, present)
    return OwnModel(str(base), base.name or "default", base, version, spec.signature)
