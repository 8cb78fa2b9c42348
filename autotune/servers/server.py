"""A server with its model opened: what it tells the tuner, and what it is told."""

import os
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from types import MappingProxyType

from autotune.errors import BadInput, Problem
from autotune.files.load_section import LoadSpec, PartSpec
from autotune.files.server_section import ServerSpec
from autotune.files.study_file import StudySpec
from autotune.knobs import Knob, Settings, Value
from autotune.launch import Launch, Process
from autotune.load.tensors import Signature
from autotune.load.traffic import Target, Traffic
from autotune.servers.causes import Cause, last_trouble
from autotune.servers.demos import Demo
from autotune.servers.model_files import ModelFiles

Parser = Callable[[Value], Value]

LANGUAGE_START_S = 600  # that the server of a language model may take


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
    # Whether the user lets a tuned server refuse requests of more than `rows` that the baseline
    # takes: by --max-rows, by naming the limit under `space`, or by a bulk job's memory limit.
    may_refuse: bool = False
    # Under a mix, what it asks of each model, by name. The fields above then cover them all.
    models: Mapping[str, "Demand"] = field(default_factory=dict, hash=False)
    share: float = 1  # of the load's requests
    # Under a mix, the models that the user lets refuse, for a server with a limit for each.
    may_refuse_for: frozenset[str] = frozenset()

    def of_model(self, name: str) -> "Demand":
        """Gives what the load asks of one model.

        It keeps the whole load's requests in flight, since they all gather at a model that is slow.
        """
        return replace(self.models.get(name, self), may_refuse=self.may_refuse)

    def rows_of(self, requests: int) -> int:
        """Gives a batch limit that holds this many usual requests, and the largest one."""
        return max(self.rows, self.chunk_rows or (self.usual_rows or self.rows) * max(2, requests))


ANY_DEMAND = Demand(rows=1, in_flight=1, concurrency=1)  # where the load makes no difference


@dataclass(frozen=True)
class Share:
    """What one copy of the server is given."""

    cpus: int
    demand: Demand
    for_trial: bool  # a trial, which no one else may reach; otherwise it is for real clients
    visible_cpus: int = 0  # the whole pool's count, which a quota does not shrink
    cores: tuple[frozenset[int], ...] = ()  # the CPUs that it is bound to, core by core
    node_of: Mapping[int, int] = field(default_factory=dict)  # a CPU -> its node, if it has memory
    replica: int = 0  # which copy it is. All copies must describe the same files
    port_shift: int = 0  # added to each of its ports but the first, which is Symbol.PORT
    # The launch for real clients, started only to be probed. It leaves out what would touch the
    # live server's files or needs the outside, such as a request log, a remote model or TLS.
    rehearsal: bool = False
    open_at: str | None = None  # the one address of a trial whose client is on another machine

    @property
    def is_private(self) -> bool:
        """Says whether a study starts this launch, so that no one else may reach it."""
        return self.for_trial or self.rehearsal


@dataclass(frozen=True)
class Port:
    """A port that the launch for real clients opens, in its first replica and before any shift."""

    name: str  # such as gRPC, REST or metrics
    number: int
    protocol: str | None  # that it takes requests in; None if it takes none
    host: str | None = None  # the one address that it binds; None for every interface


@dataclass(frozen=True)
class Neighbour:
    """A model that the launch for real clients loads beside the tuned one."""

    name: str
    signature: Signature | None = None  # None if only the running server can say
    signature_name: str | None = None
    input_data: str | None = None  # a file of requests that it is known to take


@dataclass(frozen=True)
class Batches:
    """The most that a server can have in hand."""

    rows: int | None = None  # of a batch that it merges; None if it runs requests as they come
    at_once: int = 1  # in one replica


@dataclass(frozen=True)
class Room:
    """The memory that a server may have."""

    host_bytes: int
    gpu_bytes: tuple[int, ...] | None = ()  # free on each of its GPUs; None if NVML does not tell
    gpu_total_bytes: tuple[int, ...] = ()


@dataclass(frozen=True)
class Engine:
    """What really runs the model: the server's own program, or a stand-in for it."""

    name: str
    embedded: bool
    description: str


# Binds a process to the CPUs and the memory of these shares.
Binder = Callable[[Process, Sequence[Share]], Process]


class Server(ABC):
    """One model, opened for its kind of server. It describes launches, and starts nothing."""

    spec: ServerSpec  # resolved, so that opening it again gives this same server
    engine: Engine
    target: Target
    demo: Demo | None = None
    dry_run = False  # if set, `prepare` installs nothing
    default_port = 0  # for `run` and the exports, if it listens
    port_step = 1  # from one replica's port to the next one's
    start_timeout_s = 120  # unless the user gives one
    takes_best_gpu = True  # False if its own config names devices, which it must then see
    refuses_beyond_demand = False  # its launch admits only the `Demand`'s requests in flight
    inert: Mapping[str, Problem] = MappingProxyType({})  # knobs that the user's flags take away
    may_pin_itself = False  # on the user's orders, so threads outside its CPUs earn only a warning
    stray_remedy = (  # for such threads otherwise
        "Take away what pins them, such as GOMP_CPU_AFFINITY or KMP_AFFINITY in server.env, "
        "or add those CPUs to --server-cpus."
    )

    @abstractmethod
    def fingerprint(self) -> str:
        """Gives a mark that changes when the model or the command does."""

    @abstractmethod
    def knobs(self, cpus: int, demand: Demand, visible_cpus: int = 0) -> list[Knob]:
        """Lists its knobs. `cpus` allows for a quota, and `visible_cpus` does not."""

    @abstractmethod
    def launch(self, settings: Mapping[str, Value], share: Share) -> Launch:
        """Describes one replica. A knob that `settings` leaves out has its default."""

    def launch_replicas(
        self, settings: Mapping[str, Value], shares: Sequence[Share], bind: Binder
    ) -> Launch:
        """Describes a replica for each share, bound to it."""
        launches = [self.launch(settings, share) for share in shares]
        processes = (
            bind(process, [share])
            for share, launch in zip(shares, launches, strict=True)
            for process in launch.processes
        )
        return replace(launches[0], processes=tuple(processes))

    def prepare(self, say: Callable[[str], None]) -> None:
        """Does the slow set-up, which only `signature` and `fingerprint` need."""

    def study_knobs(self, study: StudySpec, traffic: Traffic | None, demand: Demand) -> list[Knob]:
        """Lists the further knobs that only a study's own file and requests can tell."""
        return []

    def check_code(self, settings: Mapping[str, Value] | None) -> None:
        """Runs as much of the user's code as a check may, and raises BadInput if it fails.

        `settings` are the baseline, if a whole study was given.
        """

    def model_files(self) -> ModelFiles:
        """Lists the files whose change makes it another model. A demo has none."""
        return ModelFiles()

    def default_load(self) -> LoadSpec:
        """Gives the load for a user who described none."""
        return LoadSpec(concurrency=default_concurrency())

    def signature(self) -> Signature | None:
        """Gives the model's inputs and outputs, or None if only the running server can say."""
        return None

    def target_of(self, part: PartSpec) -> Target:
        """Says where the requests of one part of a mix go."""
        return self.target.of_part(part)

    def signature_of(self, target: Target) -> Signature | None:
        """Does as `signature`, for the target of any part of a mix."""
        return self.signature() if target == self.target else None

    def first_guesses(self, cpus: int, demand: Demand) -> list[Settings]:
        """Lists the partial settings that an expert would try, best first."""
        return []

    def batches(self, settings: Mapping[str, Value]) -> Batches:
        """Says how much it runs at once. For a runtime, that many calls keep one worker busy."""
        return Batches()

    def full_batches(self, settings: Mapping[str, Value]) -> dict[str, int]:
        """Gives the rows of a full batch for each model that it reports on. 0 means no merging."""
        return {}

    def ports(self) -> list[Port]:
        """Lists the ports of the launch for real clients. The first is the measured protocol's."""
        return []

    def versions(self) -> list[int]:
        """Lists the model's versions that real clients get, if the launch pins them."""
        return [] if self.spec.model_version is None else [self.spec.model_version]

    def versions_by_model(self) -> dict[str, list[int]]:
        """Does as `versions` for each model of a mix, if the launch pins those of them all."""
        return {}

    def neighbours(self) -> list[Neighbour]:
        """Lists the other models that a rehearsal of the launch for real clients loads."""
        return []

    def most_rows(self, settings: Mapping[str, Value]) -> int | None:
        """Gives the rows of the largest request that it admits, or None if it sets no limit."""
        return None

    def most_rows_of(self, target: Target, settings: Mapping[str, Value]) -> int | None:
        """Does as `most_rows`, for the target of any part of a mix."""
        return None

    def why_too_large(self, settings: Mapping[str, Value], room: Room) -> str | None:
        """Says why these settings are sure not to fit, so that they need not be started."""
        return None

    def why_not_one_address(self) -> Problem | None:
        """Says why a trial cannot be held to its share's `open_at`, or gives None if it can."""
        return Problem("The server cannot be told to listen on one address")

    def exposure(self) -> Problem:
        """Words what a trial that `listens_everywhere` opens, and how to do without."""
        return Problem(
            f"The server opens its {self.target.protocol} port on every interface",
            "Leave out --protocol, and the study needs no port. Or remove that obstacle.",
        )

    def caveats(self, settings: Mapping[str, Value]) -> list[str]:
        """Says what these settings cost, beyond what was measured."""
        return []

    def problems(self, demand: Demand | None = None) -> list[Problem]:
        """Says what a user should know before a study, and where its load makes a trial differ."""
        return []

    def unlike_settings(
        self, settings: Mapping[str, Value], launch: Launch, address: str
    ) -> Problem | None:
        """Asks the started server for its settings, and says where they are not these.

        It raises NotReady if the server does not answer.
        """
        return None

    def explain(self, log: str) -> Cause | None:
        """Reads from its log why it did not start, or died."""
        return last_trouble(log)

    def without_inert(self, settings: Mapping[str, Value]) -> Settings:
        """Leaves out the settings that it would not read."""
        return {name: value for name, value in settings.items() if name not in self.inert}

    def refuse_inert(self, settings: Mapping[str, Value]) -> None:
        """Refuses settings that it would not read, which a profile must not seem to set."""
        for name in sorted(self.inert.keys() & settings.keys()):
            problem = self.inert[name]
            raise BadInput(f"{name} cannot be set: {problem.cause}.", problem.remedy)


def parsers_of(knobs: Iterable[Knob]) -> dict[str, Parser]:
    return {knob.name: knob.accepts.parse for knob in knobs}


def default_concurrency() -> int:
    """Gives enough requests at once to keep every CPU busy."""
    return max(16, len(os.sched_getaffinity(0)))
