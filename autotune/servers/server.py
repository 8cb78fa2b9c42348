"""What every kind of server tells the tuner about itself."""

import os
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import PurePosixPath
from types import MappingProxyType
from typing import Protocol

from autotune.errors import BadInput, Problem
from autotune.files.container import ContainerSpec
from autotune.files.study_file import LoadSpec, ServerSpec
from autotune.knobs import Knob, Settings, Value
from autotune.launch import Launch
from autotune.load.tensors import Signature
from autotune.load.traffic import Target


@dataclass(frozen=True)
class Demand:
    """What the load asks of a server."""

    rows: int  # of the largest request
    in_flight: int  # the most requests at once, which every limit must admit
    concurrency: int  # the usual number at once, which sizes the ranges
    usual_rows: int | None = None  # of the load's requests, where larger ones must be admitted too
    # The largest chunk of a bulk job. Its requests are cut to fit the server's batch limit, so
    # `rows` is then only the least that the limit may be, and this is the most worth searching.
    chunk_rows: int | None = None

    def rows_of(self, requests: int) -> int:
        """A batch limit that holds this many usual requests, and never refuses the largest."""
        return max(self.rows, self.chunk_rows or (self.usual_rows or self.rows) * max(2, requests))


@dataclass(frozen=True)
class Share:
    """What one copy of the server is given."""

    cpus: int
    demand: Demand
    private: bool  # a trial, which no one else may reach; otherwise it is for real clients
    visible_cpus: int = 0  # the whole pool's count, which a quota does not shrink
    cores: tuple[frozenset[int], ...] = ()  # the CPUs that it is bound to, core by core
    node_of: Mapping[int, int] = field(default_factory=dict)  # a CPU -> its node, if it has memory
    replica: int = 0  # which copy it is. All copies must describe the same files


@dataclass(frozen=True)
class Batches:
    """The most that a server can have in hand."""

    rows: int | None = None  # of a batch that it merges; None if it runs requests as they come
    at_once: int = 1  # in one replica


@dataclass(frozen=True)
class Engine:
    name: str
    embedded: bool
    description: str
    reach: str = ""  # who can connect to its port, where we know


@dataclass(frozen=True)
class Cause:
    """Why a server did not start, or died."""

    text: str
    remedy: str = ""
    fatal: bool = False  # no settings can mend it, so the study stops


# The loader's words are the same for any server: a row for each one's table of causes.
WRONG_BUILD = (
    r"(error while loading shared libraries: .*|version `.*' not found.*)",
    "",
    "Use a build of the server that suits this host.",
    True,
)


class Server(Protocol):
    """Describes a server, and starts nothing. Each kind inherits from it, for the defaults."""

    spec: ServerSpec  # resolved, so that opening it again gives this same server
    engine: Engine
    target: Target
    is_demo: bool
    defaults_must_start: bool  # if so, a baseline that cannot start is the user's to mend
    default_port: int  # for `run` and the exports
    port_step: int = 1  # from one replica's port to the next one's
    in_process: bool = False  # a runtime: the load's own workers call it, so there is no client
    runs_to_completion: bool = False  # a command that takes a file of lines, and ends
    takes_best_gpu: bool = True  # False if its own config names devices, which it must then see
    bulk_load: LoadSpec | None = None  # a demo's default for a bulk job
    inert: Mapping[str, Problem] = MappingProxyType({})  # knobs that the user's flags take away

    @property
    def has_client(self) -> bool:
        return not (self.in_process or self.runs_to_completion)

    def prepare(self, say: Callable[[str], None]) -> None:
        """Slow set-up. Only `signature` and `fingerprint` need it."""

    def default_load(self) -> LoadSpec: ...

    def signature(self) -> Signature | None:
        """None if only the running server can say."""

    def fingerprint(self) -> str:
        """Changes when the model or the command does."""

    def knobs(self, cpus: int, demand: Demand, visible_cpus: int = 0) -> list[Knob]:
        """`cpus` allows for a quota. `visible_cpus` does not, and nor do most runtimes."""

    def first_guesses(self, cpus: int, demand: Demand) -> list[Settings]:
        """Partial settings that an expert would try, best first."""

    def launch(self, settings: Mapping[str, Value], share: Share) -> Launch: ...

    def batches(self, settings: Mapping[str, Value]) -> Batches:
        """For a runtime, `at_once` is also the number of calls that keep one worker busy."""
        return Batches()

    def companions(self, settings: Mapping[str, Value], share: Share) -> dict[str, str]:
        """Files that an export adds for people to read, such as a diff."""
        return {}

    def caveats(self, settings: Mapping[str, Value]) -> list[str]:
        """What these settings cost, beyond what was measured."""

    def problems(self) -> list[Problem]: ...

    def problems_under(self, demand: Demand) -> list[Problem]:
        """Where a trial must differ from what the user runs."""
        return []

    def explain(self, log: str) -> Cause | None: ...


def default_concurrency() -> int:
    """Enough requests at once to keep every CPU busy."""
    return max(16, len(os.sched_getaffinity(0)))


def on_host(path: str, container: ContainerSpec) -> str:
    """Where the host has a path of a container's. One outside its mounts is left as it is."""
    inside = PurePosixPath(path)
    for mount in sorted(container.mounts, key=lambda each: -len(each.target)):
        if inside.is_relative_to(mount.target):
            return str(mount.source / inside.relative_to(mount.target))
    return path


def refuse_keys(spec: ServerSpec, *keys: str) -> None:
    """A key that another kind of server would read must not be dropped in silence."""
    for key in keys:
        if getattr(spec, key):
            raise BadInput(f"server.{key} does not apply to kind {spec.kind}.", "Leave it out.")


def refuse_remote(spec: ServerSpec) -> None:
    if spec.model and "://" in spec.model:
        raise BadInput(
            f"The model {re.sub(r'(?<=://).*@', '', spec.model)} is not on this host.",
            "Make a local copy, and give it with --model.",
        )


def refuse_two_engines(spec: ServerSpec) -> None:
    if spec.embedded and spec.binary:
        raise BadInput("Both the embedded engine and a binary were asked for.", "Choose one.")


def refuse_inert(server: Server, settings: Mapping[str, Value]) -> None:
    """A profile must not seem to set what the server would not read."""
    for name in sorted(server.inert.keys() & settings.keys()):
        problem = server.inert[name]
        raise BadInput(f"{name} cannot be set: {problem.cause}.", problem.remedy)
