"""A profile in the form that a host's own tools take. All its files are written, or none."""

import os
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from autotune.deploy.formats.common import Bundle
from autotune.deploy.formats.script import server_bundle
from autotune.deploy.formats.systemd import systemd_bundle
from autotune.deploy.formats.tuned import tuned_bundle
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
        _write_all({out: profile.text()}, force)
        return Exported([out], profile.caveats())
    if os.path.lexists(out) and not out.is_dir():
        raise BadInput(f"{out} is not a folder.", f"--format {format} writes a folder of files.")
    bundle = _FOLDER_FORMATS[format](profile, host, out)
    files = {out / name: content for name, content in bundle.files.items()}
    _write_all(files, force)
    return Exported(list(files), bundle.notes)


def _write_all(files: dict[Path, str], force: bool) -> None:
    for path in files:
        if path.exists() and not path.is_file():
            raise BadInput(f"{path} exists, and is not a plain file.", "Choose another path.")
        if os.path.lexists(path) and not force:
            raise BadInput(f"{path} exists.", "Choose another path, or add --force to replace it.")
    folder = next(iter(files)).parent
    made = [parent for parent in (folder, *folder.parents) if not parent.exists()]
    drafts: dict[Path, Path] = {}
    try:
        folder.mkdir(parents=True, exist_ok=True)
        # What can fail, such as a full disk, fails here: before any file has been replaced.
        for path, content in files.items():
            target = path.resolve()
            drafts[target] = draft = target.with_name(f".autotune-{os.urandom(6).hex()}")
            draft.touch(0o777 if content.startswith("#!") else 0o666, exist_ok=False)
            draft.write_text(content, encoding="utf-8", errors="surrogateescape")
        for target, draft in drafts.items():
            draft.replace(target)
    except BaseException as error:
        for undo in (*(draft.unlink for draft in drafts.values()), *(new.rmdir for new in made)):
            with suppress(OSError):
                undo()
        if isinstance(error, OSError):
            raise BadInput(
                f"Cannot write in {folder}: {error.strerror}.",
                "Check the path, its permissions and the free space.",
            ) from None
        raise
