"""A profile in the form that a host's own tools take. All its files are written, or none."""

import os
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from autotune.deploy.formats.common import Bundle
from autotune.deploy.formats.script import server_bundle
from autotune.deploy.formats.systemd import systemd_bundle
from autotune.deploy.formats.tuned import tuned_bundle
from autotune.deploy.writing import write_all
from autotune.errors import BadInput, nearest_name
from autotune.files.profile import Profile
from autotune.host.root import Host

_FOLDER_FORMATS: dict[str, Callable[[Profile, Host, Path], Bundle]] = {
    "server": server_bundle,
    "systemd": systemd_bundle,
    "tuned": tuned_bundle,
}
FORMATS = ("profile", *_FOLDER_FORMATS)


@dataclass(frozen=True)
class Exported:
    files: list[Path]
    notes: list[str]  # what the files cannot carry, and what to type next


def export(profile: Profile, format: str, out: Path, host: Host, force: bool) -> Exported:
    if format not in FORMATS:
        raise BadInput(f"--format: there is no format {format}.", nearest_name(format, FORMATS))
    if format == "profile":
        write_all(out.parent, {out.name: profile.text()}, {}, force)
        return Exported([out], profile.caveats())
    if os.path.lexists(out) and not out.is_dir():
        raise BadInput(f"{out} is not a folder.", f"--format {format} writes a folder of files.")
    bundle = _FOLDER_FORMATS[format](profile, host, out)
    write_all(out, bundle.files, bundle.links, force)
    return Exported([out / name for name in (*bundle.files, *bundle.links)], bundle.notes)
