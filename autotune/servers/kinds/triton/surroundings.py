"""Chooses what else of the user's repositories a launch shows to Triton, and what it loads."""

import os
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cache, cached_property
from pathlib import Path

from autotune.errors import BadInput, nearest_name
from autotune.files.server_section import ServerSpec
from autotune.servers.kinds.triton.args import TritonArgs
from autotune.servers.kinds.triton.config import CONFIG
from autotune.servers.kinds.triton.endpoints import EXPLICIT
from autotune.servers.kinds.triton.flags import REPOSITORY, is_on
from autotune.servers.kinds.triton.keys import keys_in
from autotune.servers.kinds.triton.opening import can_load, local_repositories
from autotune.servers.kinds.triton.reach import reach_of
from autotune.servers.server import Share

MOST_NAMED = 8


@dataclass(frozen=True)
class Entry:
    """A file or folder at the top of a repository."""

    path: Path
    declared: bool  # its repository is in server.repositories, and not just the model's parent

    @property
    def name(self) -> str:
        return self.path.name

    @cached_property
    def is_folder(self) -> bool:
        return os.path.isdir(self.path)

    @cached_property
    def is_model(self) -> bool:
        if not (self.is_folder and os.access(self.path, os.R_OK | os.X_OK)):
            return False
        has_version = any(name.isdecimal() for name in os.listdir(self.path))
        marks = (CONFIG, "configs/*.pbtxt", "[0-9]*/model.*")
        is_marked = "." in self.name or any(any(self.path.glob(mark)) for mark in marks)
        return has_version and is_marked and not self.name.startswith(".")


@dataclass(frozen=True)
class Selection:
    """The entries that one launch links to."""

    linked: frozenset[Entry] = frozenset()
    loaded: frozenset[Entry] = frozenset()  # those of them that Triton loads as it starts

    @property
    def idle_folders(self) -> list[str]:
        """Names the folders that Triton would take for models, and must not load."""
        return sorted(entry.name for entry in self.linked - self.loaded if entry.is_folder)


class Surroundings:
    """All that lies beside the study's own models, whose folders are `ours`."""

    def __init__(self, spec: ServerSpec, args: TritonArgs, ours: Sequence[Path]) -> None:
        self._spec, self._ours = spec, ours
        self._wanted = keys_in(spec).load_models
        self._remote = [each for each in keys_in(spec).repositories if "://" in each]
        self._explicit = args.last("model-control-mode").lower() == "explicit"
        self._goes_on = not is_on(args.flags, "exit-on-error", default=True)
        self._reach_of = cache(reach_of)
        self._can_load = cache(lambda entry: can_load(entry.path, spec))
        self._shadowed: list[Entry] = []  # by an earlier repository's entry of the same name
        self._entries = self._list_entries()
        known = {*(each.name for each in self._entries), *(path.name for path in ours)}
        for name in self._wanted:
            if name not in known and not self._remote:
                raise BadInput(
                    f"server.load_models: there is no model {name}.", nearest_name(name, known)
                )

    def selection(self, share: Share) -> Selection:
        return self.in_trials if share.for_trial else self.shipped

    @cached_property
    def in_trials(self) -> Selection:
        """Selects what the study's models may call or open."""
        return self._reached_from(self._ours)

    @cached_property
    def shipped(self) -> Selection:
        """Selects what a trial has, and all that the user's own server serves."""
        served = {entry for entry in self._entries if self._is_served(entry)}
        if self._spec.embedded:
            served = set(filter(self._can_load, served))
        theirs = self._reached_from([entry.path for entry in served])
        linked = {*self.in_trials.linked, *served, *theirs.linked}
        if self._explicit:  # a client may have any other loaded
            linked |= {entry for entry in self._entries if entry.declared}
            loaded = served | self.in_trials.loaded
        else:
            reached = (entry for entry in linked - served if entry.is_model)
            loaded = served | set(filter(self._can_load, reached))
        return Selection(frozenset(linked), frozenset(loaded))

    def flags(self, share: Share) -> list[str]:
        """Returns the flags that make Triton load the selection's models, and no other folder."""
        selection = self.selection(share)
        names = [*(path.name for path in self._ours), *sorted(e.name for e in selection.loaded)]
        if share.for_trial:
            if selection.idle_folders or any(map(self._loads_models, self._ours)):
                return [EXPLICIT, *(f"--load-model={n}" for n in names)]
            return []
        remote = [] if share.rehearsal else self._remote
        flags = [f"--{REPOSITORY}={each}" for each in remote]
        if not self._explicit:
            return [*flags, "--exit-on-error=false"] if self._must_go_on() else flags
        if remote:
            names += [name for name in self._wanted if name not in names]
        if not (selection.idle_folders or self._wanted):
            names = ["*"]
        return [*flags, *(f"--load-model={name}" for name in names)]

    def in_directory(self, flag_values: Iterable[str]) -> list[str]:
        """Finds what the models and the flags may open by a path relative to server.directory."""
        directory = self._spec.directory
        if not (directory and os.path.isdir(directory)) or directory == "/":
            return []
        folders = (*self._ours, *(entry.path for entry in self.shipped.loaded))
        reaches = list(map(self._reach_of, folders))
        in_flags = {part for value in flag_values for part in value.replace("=", "/").split("/")}
        return [
            str(path)
            for path in sorted(Path(directory).glob("*"))
            if path.name in in_flags or any(reach.mentions(path.name) for reach in reaches)
        ]

    def caveats(self) -> list[str]:
        """Says where the launch for real clients may serve otherwise than the user's server."""
        found = []
        absent = set(self._entries) - self.shipped.linked
        if others := [each.name for each in absent if each.is_model and not each.declared]:
            found.append(
                f"It does not load {_listed(others)}, of {self._ours[0].parent}. To keep serving "
                "them, put that folder in server.repositories, or apply config.diff to it."
            )
        if unfit := [each.name for each in absent if self._is_served(each)]:
            found.append(f"The embedded Triton cannot load {_listed(unfit)}. The real one will.")
        if twins := [str(each.path) for each in self._shadowed if each.is_model]:
            found.append(
                f"It does not load {_listed(twins)}, as another model has the same name. "
                "To keep both, apply config.diff to your own repository."
            )
        if self._must_go_on():
            found.append(
                f"A model may read {_listed(self.shipped.idle_folders)}, which Triton cannot load, "
                "so it gets --exit-on-error=false. If yours runs with "
                "--model-control-mode=explicit, put that in server.args instead."
            )
        return found

    def _must_go_on(self) -> bool:
        # Explicit mode would do too, but it lets any client load code into the server.
        return bool(self.shipped.idle_folders) and not (self._explicit or self._goes_on)

    def _is_served(self, entry: Entry) -> bool:
        is_wanted = entry.name in self._wanted if self._wanted else entry.declared
        return is_wanted and entry.is_model

    def _loads_models(self, folder: Path) -> bool:
        return self._explicit and self._reach_of(folder).loads

    def _reached_from(self, folders: Sequence[Path]) -> Selection:
        linked: set[Entry] = set()
        loaded: set[Entry] = set()
        waiting = list(folders)
        while waiting:
            folder = waiting.pop()
            called = {entry for entry in self._entries if self._may_call(folder, entry)} - loaded
            waiting += (entry.path for entry in called)
            loaded |= called
            linked |= {entry for entry in self._entries if self._may_open(folder, entry)}
        return Selection(frozenset(linked | loaded), frozenset(loaded))

    def _may_call(self, folder: Path, entry: Entry) -> bool:
        reach = self._reach_of(folder)
        may_be_any = reach.computes_calls and (not self._wanted or entry.name in self._wanted)
        return (
            (may_be_any or entry.name in reach.callees) and entry.is_model and self._can_load(entry)
        )

    def _may_open(self, folder: Path, entry: Entry) -> bool:
        reach = self._reach_of(folder)
        if not (reach.climbs or self._loads_models(folder)):
            return False
        if reach.mentions(entry.name):
            return True
        if not entry.is_folder:
            return entry.declared or self._parent_holds_only_models
        return entry.declared and (self._explicit or self._goes_on or self._is_served(entry))

    @cached_property
    def _parent_holds_only_models(self) -> bool:
        """Tells a repository from a home folder, whose files are none of the server's business."""
        beside = (entry for entry in self._entries if entry.is_folder and not entry.declared)
        return all(entry.is_model for entry in beside)

    def _list_entries(self) -> list[Entry]:
        if not self._ours:
            return []
        declared = local_repositories(self._spec)
        parent, found = self._ours[0].parent, {}
        taken = {path.name: path for path in self._ours}
        is_declared = any(os.path.samefile(parent, each) for each in declared)
        for repository in declared if is_declared else (parent, *declared):
            with suppress(PermissionError):
                for path in sorted(repository.iterdir()):
                    entry = Entry(path, declared=repository in declared)
                    if path.name == "__pycache__" or not os.path.exists(path):
                        continue
                    first = taken.setdefault(path.name, path)
                    if first is path:
                        found[path.name] = entry
                    elif is_declared and not os.path.samefile(first, path):
                        self._shadowed.append(entry)
        return list(found.values())


def _listed(names: Iterable[str]) -> str:
    names = sorted(names)
    more = f" and {len(names) - MOST_NAMED} more" if len(names) > MOST_NAMED else ""
    return ", ".join(names[:MOST_NAMED]) + more
