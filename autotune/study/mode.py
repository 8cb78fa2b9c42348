"""How work reaches a model: the interface of the modules in modes/."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from importlib import import_module
from pathlib import Path
from typing import ClassVar, Literal

from autotune.errors import BadInput, Infeasible, Problem
from autotune.files.load_section import LoadSpec
from autotune.files.server_section import ServerSpec
from autotune.files.study_file import Conditions
from autotune.host.owner import Owner
from autotune.host.root import Host
from autotune.knobs import Settings
from autotune.launch import Launch
from autotune.load.protocols.predictions import Examiner
from autotune.load.remote.client_host import ClientHost
from autotune.load.traffic import Traffic
from autotune.measurement import ServerUsage
from autotune.servers.catalog import kind_of
from autotune.servers.causes import Cause
from autotune.servers.server import Port, Server
from autotune.study.objective import Objective, Reading
from autotune.study.runs.answers import Seen
from autotune.study.runs.run import Outcome, Run
from autotune.study.space.guesses import replica_guesses
from autotune.study.space.space import Space
from autotune.units import format_duration

Stage = Literal["starting", "warming up", "measuring"]
TRUST_NOTE = "If it shows a command or an image that the profile brings, read it and add --trust."


@dataclass(frozen=True)
class Start:
    """What one run's server is started from."""

    run: Run
    launch: Launch
    owner: Owner
    log: Path
    client_cpus: frozenset[int]
    time_budget: float | None  # as the user gave it
    deadline: float  # on the monotonic clock, when the run is cut short
    on_stage: Callable[[Stage], None]
    other_ports: tuple[Port, ...] = ()  # that a rehearsal opens beside the measured one
    may_refuse: bool = False  # the plan's: requests larger than the load's need not be served
    may_refuse_for: frozenset[str] = frozenset()  # likewise, by only these models of a mix
    client: ClientHost | None = None  # that sends this run's load; None for this machine


@dataclass(eq=False)
class ServerFailed(Infeasible):
    """A server that did not start, died, or stopped answering."""

    what: str  # such as "the server exited with code 1"
    cause: Cause | None = None  # as its kind reads it from the log
    last_line: str = ""  # of the log, where that may help and no cause was found
    too_large: ServerUsage | None = None  # its usage, if memory is what it died of
    was_ready: bool = True
    timed_out: bool = False  # by a limit of its own, such as --start-timeout

    def __str__(self) -> str:
        return self.what

    @property
    def reason(self) -> str:
        """What happened, and what the log says of it."""
        if self.cause:
            return f"{self.what}: {self.cause.text}"
        return f"{self.what}; its log ends: {self.last_line}" if self.last_line else self.what


class Readable(ABC):
    """A server that one run can be read from."""

    @abstractmethod
    def read(self, rival: float | None) -> Reading:
        """Measures it as the objective asks. It may stop early for trailing the `rival` score.

        A run that has a `switching` is measured in those blocks.
        """

    @abstractmethod
    def answers(self) -> Seen:
        """Decodes what it answered during the last measurement, or raises ValueError."""

    def examined(self) -> AbstractContextManager[Examiner | None]:
        """Gives what puts fixed prompts to a language model, in place of `answers`."""
        return nullcontext()


class Measurable(Readable):
    """A server that has started, and can be measured any number of times."""

    @abstractmethod
    def read_under(self, changes: dict[str, object]) -> Reading:
        """Measures it once under the run's own load, with these keys of it changed."""


class Mode(ABC):
    """One way for work to reach a model. Its module in modes/ names the class `MODE`.

    The class says how such a model is planned for, worded and shipped. An instance holds one
    study's inputs, and starts its servers. The defaults are those of a mode that has no client.
    """

    has_client: ClassVar[bool] = False  # a load generator, which needs CPUs of its own
    has_levels: ClassVar[bool] = True  # whether it can be given a lighter or heavier load
    can_switch: ClassVar[bool] = False  # whether live knobs can be switched while it works
    instead_of_serving: ClassVar[str]  # completes "It ...", where an export needs a server
    is_imported: ClassVar[bool] = False  # it ships as a module for the user's own program
    calls_users_code: ClassVar[bool] = False  # directly, with no server between
    script_title: ClassVar[str] = "Starts the server"
    arguments: ClassVar[tuple[str, ...]] = ()  # what `run` and the exported script take
    latency_note: ClassVar[str] = ""  # for a chart, if a latency is not that of one request

    def __init__(self, server: Server, spec: Conditions, objective: Objective, host: Host) -> None:
        self.server, self.spec, self.objective, self.host = server, spec, objective, host
        self.traffic: Traffic | None = None  # its usual requests, once they can be made

    @classmethod
    def concurrency(cls, load: LoadSpec, usual: int | None) -> int | None:
        """Gives the requests to keep in flight, where the user's load may leave that open."""
        return None  # each worker takes its next piece of work itself

    @classmethod
    def check_image(cls, spec: ServerSpec) -> None:
        """Refuses an image that this mode cannot run in."""
        if spec.image:
            raise BadInput(
                f"An image is for a server that listens, and {cls.subject(spec)} does not.",
                "Leave it out, and run autotune itself inside the image.",
            )

    @classmethod
    def subject(cls, spec: ServerSpec) -> str:
        """Names what is run, for a message."""
        return spec.kind

    @classmethod
    def check_arguments(cls, given: Sequence[str], force: bool) -> None:
        """Refuses what `run` was given after the profile."""

    @classmethod
    def load_words(cls, load: LoadSpec) -> str | None:
        """Words the whole load, if it is not made of requests."""
        return None

    @classmethod
    def start_words(cls, timeout_s: float) -> str:
        """Words the time that a start may take, for the plan."""
        return f"{format_duration(timeout_s)} for a server to start"

    @classmethod
    @abstractmethod
    def how_to_ship(cls) -> tuple[str, Sequence[str]]:
        """Gives the step that puts a profile to use: its words, then a command and its flags."""

    @abstractmethod
    def prepare(self, say: Callable[[str], None]) -> None:
        """Builds the model if need be, and reads or makes the inputs. It may be called again."""

    def problems(self, asked: Conditions) -> list[Problem]:
        """Says which of the user's keys do nothing in this mode."""
        if not (asked.load.concurrency or asked.client_cpus):
            return []
        cause = "There is no client, so --concurrency and --client-cpus do nothing."
        return [Problem(cause, "Each worker is kept busy, and `replicas` counts them.")]

    def replica_guesses(
        self, space: Space, first: Settings, cpus: int, nodes: int
    ) -> list[Settings]:
        """Guesses how many copies to run, starting from the `first` guess."""
        spec = self.server.spec
        return replica_guesses(space, first, nodes) if kind_of(spec).takes_replicas(spec) else []

    def check_model(self, fingerprint: str) -> None:
        """Ends the study if a start would no longer load the model that it began with."""

    def wait_for_gpu_memory(self) -> None:
        """Waits until the server of its last run has given its GPUs' memory back."""

    def rehearsal_starts(self) -> float:
        """Estimates what a rehearsal costs, in ordinary starts. It is 0 where none is needed."""
        return 0  # what ships is what a trial starts, and no other client can reach it

    def rehearse(self, start: Start, most_rows: int | None) -> Outcome:
        """Starts a launch, and probes all that it must serve, up to requests of `most_rows`."""
        return Outcome(state="ok")

    @abstractmethod
    def started(self, start: Start) -> AbstractContextManager[Measurable]:
        """Starts a run's server, and ends it on leaving. Its failure is raised as ServerFailed."""


def mode_named(name: str) -> type[Mode]:
    mode: type[Mode] = import_module(f"autotune.study.modes.{name}").MODE
    return mode


def mode_of(spec: ServerSpec) -> type[Mode]:
    return mode_named(kind_of(spec).mode(spec))
