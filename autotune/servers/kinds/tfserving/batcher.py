"""Gives the tuned model its batching, and leaves the other models theirs where the server can."""

import mmap
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cache, cached_property
from pathlib import Path
from typing import Any

from autotune.knobs import Value
from autotune.launch import Symbol, Template
from autotune.servers.kinds.tfserving.args import PER_MODEL, THREADS
from autotune.servers.kinds.tfserving.batching import batching_text, with_queue, with_values
from autotune.servers.kinds.tfserving.mirror import PARAMETERS_FILE, Mirror, can_mirror, mirror_of
from autotune.servers.kinds.tfserving.neighbours import OtherModel

Values = Mapping[str, Value]
_FILE = "batching.config"


@dataclass
class Layout:
    """The part of a launch that sets its batching."""

    flags: list[Template] = field(default_factory=list)
    files: dict[str, str] = field(default_factory=dict)
    links: dict[str, str] = field(default_factory=dict)
    mirrors: dict[str, Mirror] = field(default_factory=dict)  # by each model's served name


@dataclass(frozen=True)
class Batcher:
    """The batching of one server. Its methods take the knobs' values, with defaults filled in."""

    name: str  # of the tuned model
    folders: Sequence[Path]  # its versions that are served, if they are on this host
    others: Sequence[OtherModel]
    own: Any | None  # the user's batching file, by which all the models are batched today
    binary: str | None  # the server's program, if it is on this host
    by_own_flag: bool  # the user turned per-model batching on, so each model has its own file
    mixed: Sequence[OtherModel] = ()  # those of a mix, which are batched as the tuned one is

    @property
    def _tuned(self) -> dict[str, Sequence[Path]]:
        """Gives the served versions of each model that gets the knobs' values."""
        return {self.name: self.folders} | {other.name: other.folders for other in self.mixed}

    def is_new(self, values: Values, today: Values) -> bool:
        """Says whether the tuned model is batched, and otherwise than by the user's own file."""
        if not values["enable_batching"]:
            return False
        return self.own is None or with_values(self.own, values) != with_values(self.own, today)

    def layout(self, values: Values, today: Values, waiting: int) -> Layout:
        """Describes the batching, with queues for `waiting` requests."""
        apart = self._differs(values, today) and not self.obstacle
        if not (values["enable_batching"] or apart):
            return Layout()
        # Of this file, per-model batching reads only the threads. An older server reads it all.
        used = values if values["enable_batching"] else today
        keep_own = not self.is_new(values, today)
        shared = batching_text(with_queue(with_values(self.own, used), waiting, keep_own))
        flags: list[Template] = [
            "--enable_batching=true",
            ("--batching_parameters_file=", Symbol.FILES, f"/{_FILE}"),
        ]
        layout = Layout(flags, {_FILE: shared})
        if not apart:
            return layout
        layout.flags.append(f"--{PER_MODEL}=true")
        for name, folders in self._tuned.items():
            _mirror(layout, name, folders, shared if values["enable_batching"] else None)
        if self.own is not None:
            same_threads = used["num_batch_threads"] == today["num_batch_threads"]
            theirs = with_queue(with_values(self.own, today), waiting, keep_own=same_threads)
            for other in self.others:
                _mirror(layout, other.name, other.folders, batching_text(theirs))
        return layout

    def _differs(self, values: Values, today: Values) -> bool:
        """Says whether one batching file for all would change the other models' parameters."""
        if not self.others or self.by_own_flag:
            return False
        if self.own is None or not values["enable_batching"]:
            return values["enable_batching"] != today["enable_batching"]
        # The threads are the whole server's either way.
        return self.is_new({**values, "num_batch_threads": today["num_batch_threads"]}, today)

    @cached_property
    def obstacle(self) -> str | None:
        """Says why the models cannot be batched each in its own way, if they cannot."""
        if self.binary and _lacks_per_model_batching(self.binary):
            return "this server is older than 2.11"
        sources = self._tuned
        if self.own is not None:
            sources |= {other.name: other.folders for other in self.others}
        absent = [name for name, folders in sources.items() if not can_mirror(folders)]
        return f"the files of {', '.join(absent)} cannot be read on this host" if absent else None

    def swept_along(self) -> Sequence[OtherModel]:
        """Lists the other models that get the tuned one's batching."""
        return self.others if self.others and not self.by_own_flag and self.obstacle else ()

    def caveats(self, values: Values, today: Values) -> list[str]:
        """Says what these values do to the other models."""
        names = ", ".join(other.name for other in self.others)
        caveats = []
        having = ", ".join(other.name for other in self.others if _has_parameters(other))
        if having and self.own is None and values["enable_batching"] and not self.swept_along():
            caveats.append(f"It also batches {having}, as their own {PARAMETERS_FILE} says.")
        if not self._differs(values, today):
            return caveats
        if self.obstacle:
            caveats.append(
                f"These batching settings and their limits also apply to the other models "
                f"({names}), since {self.obstacle}."
            )
            return caveats
        caveats.append(
            f"These batching settings apply to {', '.join(self._tuned)} alone. A server older than "
            f"2.11 would apply them to the other models too ({names})."
        )
        if self.own is not None:
            caveats.append(
                f"To keep their own batching, the other models ({names}) are pinned to the "
                "versions that they have now. Export again when one gets a new version."
            )
        return caveats


def _mirror(layout: Layout, name: str, folders: Sequence[Path], parameters: str | None) -> None:
    mirror = layout.mirrors[name] = mirror_of(name, len(layout.mirrors), folders)
    layout.links |= mirror.links()
    if parameters:
        layout.files |= mirror.files(parameters)


def _has_parameters(other: OtherModel) -> bool:
    return any((folder / PARAMETERS_FILE).is_file() for folder in other.folders)


@cache
def _lacks_per_model_batching(binary: str) -> bool:
    """Looks for the flag in the program's bytes, since an export may not run what a profile names.

    A script that starts the server holds none of its help, and counts as new.
    """
    with (
        suppress(OSError, ValueError),
        open(binary, "rb") as file,
        mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as content,
    ):
        is_server = content[:4] == b"\x7fELF" and content.find(THREADS.encode()) >= 0
        return is_server and content.find(PER_MODEL.encode()) < 0
    return False
