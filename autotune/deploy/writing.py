"""An export's files and links: all are written or none, and none into the user's models."""

import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, suppress
from pathlib import Path

from autotune.errors import BadInput
from autotune.host.permissions.drafts import drafting, write_new
from autotune.host.permissions.sudo import make_folder
from autotune.launch import CopyOf


def write_all(
    folder: Path,
    files: Mapping[str, str],
    links: Mapping[str, str],
    force: bool,
    mounted: Mapping[str, str] | None = None,
) -> None:
    """Writes an export's files and links, once every path has been checked.

    `mounted` are links that are not made, and only say where the models are.
    """
    theirs = set(_users_folders({**links, **(mounted or {})}))
    targets = {name: _target(folder, name, name in links, force) for name in (*files, *links)}
    for target in targets.values():
        if inside := theirs.intersection(target.parents):
            raise BadInput(
                f"{target} would lie in {min(inside)}, which holds your models.",
                "Export to a folder outside it. autotune never writes there, even with --force.",
            )
    _refuse_other_models(folder, [*files, *links])
    try:
        with ExitStack() as way_back:
            # What can fail, such as a full disk, fails here: before any file has been replaced.
            with ExitStack() as drafts:
                for name, target in targets.items():
                    for made in make_folder((folder / name).parent):
                        way_back.callback(_remove_if_empty, made)
                    draft = drafts.enter_context(drafting(target))
                    if isinstance(links.get(name), CopyOf):
                        write_new(draft, Path(links[name]).read_bytes())
                    elif name in links:
                        draft.symlink_to(links[name])
                    else:
                        write_new(draft, files[name], 0o777 if files[name][:2] == "#!" else 0o666)
            way_back.pop_all()
        # An earlier export's link to another version would be served beside ours, or instead.
        for parent in {targets[name].parent for name in links if force and "/" in name}:
            for stale in set(filter(Path.is_symlink, parent.iterdir())) - set(targets.values()):
                stale.unlink()
    except OSError as error:
        raise BadInput(
            f"Cannot write in {folder}: {error.strerror}.",
            "Check the path, its permissions and the free space.",
        ) from None


def _refuse_other_models(folder: Path, names: Sequence[str]) -> None:
    """Refuses a folder that holds a model which is no part of this export.

    A server loads every model in its repository, also one that an earlier export left.
    """
    ours = {folder.joinpath(*parts[:2]) for name in names if (parts := Path(name).parts)[2:]}
    found = (path for parent in {path.parent for path in ours} for path in parent.glob("*/"))
    whole = {folder / name for name in names}  # a link to a whole model
    if others := {path for path in found if os.path.isdir(path)} - ours - whole:
        raise BadInput(
            f"{min(others)} is no part of this export, and would be served beside it.",
            "Remove it, or choose another folder.",
        )


def _target(folder: Path, name: str, is_link: bool, force: bool) -> Path:
    """Returns where a file will really be written, or refuses the path.

    Only a link that the user put in a top file's place is followed.
    """
    path = folder / name
    for parent in (folder / part for part in Path(name).parents if part.name):
        if os.path.islink(parent) or os.path.isfile(parent):
            raise BadInput(f"{parent} is not a plain folder.", "Remove it, or choose another path.")
    replaced_itself = os.path.islink(path) and (is_link or "/" in name)
    if os.path.exists(path) and not (os.path.isfile(path) or replaced_itself):
        raise BadInput(f"{path} exists, and is not a plain file.", "Choose another path.")
    if os.path.lexists(path) and not force:
        raise BadInput(f"{path} exists.", "Choose another path, or add --force to replace it.")
    if replaced_itself:
        return Path(os.path.realpath(path.parent), path.name)
    return Path(os.path.realpath(path))


def _users_folders(links: Mapping[str, str]) -> Iterator[Path]:
    """Yields what the links lead to, the models' folders that they mirror, and their repository."""
    for name, target in links.items():
        mirrored = [Path(target)]
        for ours, theirs in zip(Path(name).parents, Path(target).parents, strict=False):
            if not ours.name or ours.name != theirs.name:
                break
            mirrored.append(theirs)
        if mirrored[-1].name.isdecimal():  # a version's, of a model that is served by another name
            mirrored.append(mirrored[-1].parent)
        if _holds_only_models(repository := mirrored[-1].parent):
            mirrored.append(repository)
        yield from (Path(os.path.realpath(path)) for path in mirrored)


def _holds_only_models(folder: Path) -> bool:
    """Says whether a folder is a repository of models, unlike a home folder that holds one.

    A server would take a new folder in a repository for a broken model.
    """
    try:
        inner = [os.listdir(p) for p in folder.iterdir() if p.is_dir() and p.name[0] != "."]
        return any(inner) and all(
            any(name.isdecimal() or name.endswith(".pbtxt") for name in names)
            for names in filter(None, inner)
        )
    except OSError:
        return False


def _remove_if_empty(folder: Path) -> None:
    with suppress(OSError):
        folder.rmdir()
