"""The study file. Flags are written over it, and a profile repeats its sections."""

from typing import Annotated, Any

from pydantic import Field, ValidationInfo, field_validator

from autotune import units
from autotune.choices import OBJECTIVES
from autotune.files.client_host import ClientHostName
from autotune.files.document import Mistake
from autotune.files.fields import (
    Alone,
    Commas,
    Count,
    Cpus,
    Fraction,
    Limit,
    Record,
    Scalar,
    Size,
    Text,
    Whole,
    one_of,
    within,
)
from autotune.files.limits import MOST_JOB_ROWS
from autotune.files.load_section import LoadSpec
from autotune.files.server_section import ServerSection, ServerSpec
from autotune.files.slo import Slo
from autotune.files.space_entry import SpaceEntry
from autotune.knobs import Group

GROUPS: tuple[Group, ...] = ("host", "process", "placement", "server")
FILL_IN = "FILL_IN"  # what `init` writes for a value that only the user knows


class Conditions(Record):
    """What a result holds for. A study file and a profile both have these keys."""

    load: LoadSpec = LoadSpec()
    """The load that your clients send."""
    objective: Annotated[str, one_of(*OBJECTIVES)] | None = None
    """What to optimise. Default: throughput, unless slo, request_rate or rows implies another."""
    slo: Slo = Slo()
    """Latency limits, like {p99: 20ms}."""
    memory_limit: Size | None = None
    """The limit on the server's peak memory, like 8GiB."""
    gpu_memory_limit: Size | None = None
    """The limit on the server's peak memory on its GPUs."""
    rows: Annotated[int, within(units.parse_int, 1, MOST_JOB_ROWS)] | None = None
    """The rows of the whole job, for the objective bulk."""
    max_error_rate: Fraction = 0.0
    """The share of requests that may fail, like 0.1%."""
    tolerance: Fraction | None = None
    """How far an answer may be from the baseline's. Default: 0.1%, or 5% for a language model."""
    baseline: dict[str, Scalar] = Field(default_factory=dict)
    """Each knob's value in what runs today. A study reads the kernel's knobs from the host."""
    server_cpus: Cpus | None = None
    """The CPUs that the server may use, like 0-31 or node0."""
    client_cpus: Cpus | None = None
    """The load generator's CPUs."""
    client_host: ClientHostName = None
    """Another machine that sends the load, as [USER@]HOST for your own ssh."""
    start_timeout: Limit | None = None
    """How long a server may take to answer its first request. Default: 2m; more for an LLM."""
    seed: Whole | None = None
    """For generated inputs, the search and the order of runs. Default: random."""

    def slos(self) -> dict[str, Slo]:
        """Gives the limits of the whole load under "", and those of each part under its name.

        A part without any is held to the whole load's, so that it cannot hide in the total.
        """
        own = {part.name: part.slo if part.slo.limits() else self.slo for part in self.load.mix}
        return {"": self.slo} | own

    def latency_limits(self) -> list[float]:
        """Lists every limit on a time, in seconds."""
        return [seconds for slo in self.slos().values() for seconds in slo.times().values()]

    def without_slos(self) -> "Conditions":
        parts = tuple(part.model_copy(update={"slo": Slo()}) for part in self.load.mix)
        load = self.load.model_copy(update={"mix": parts})
        return self.model_copy(update={"slo": Slo(), "load": load})

    @field_validator("server", check_fields=False)
    @classmethod
    def _name_the_mix(cls, server: ServerSpec | None, info: ValidationInfo) -> ServerSpec | None:
        """Tells the server of a study file or a profile which models the mix asks."""
        parts = info.data["load"].mix if "load" in info.data else ()
        return server and server.with_mix_models(part.model_name or None for part in parts)


class StudySpec(Conditions):
    """A study file, for `autotune study --config`. A flag beats the key of the same name."""

    server: ServerSection
    """The server to tune."""
    name: Text | None = None
    """The study's name. The same name resumes it."""
    tune: Annotated[tuple[Annotated[Group, one_of(*GROUPS)], ...], Commas] = GROUPS
    """The groups of built-in knobs to search. Default: all four."""
    space: dict[str, SpaceEntry] = Field(default_factory=dict)
    """Knobs to search, whatever `tune` says: each has a list, a range, or one value."""
    constraints: Annotated[tuple[Text, ...], Alone] = ()
    """Rules that every candidate keeps, like `workers * threads <= cpus`."""
    trials: Count | None = None
    """The baseline and the search's trials. The later phases come on top."""
    time_budget: Limit | None = None
    """The time for all phases together, like 30m. Default: 1h, and none with `trials`."""

    @classmethod
    def expand(cls, data: Any, info: ValidationInfo) -> Any:
        if isinstance(data, dict) and data.keys() >= {"format", "settings"}:
            remedy = "Give it to `autotune verify`, `apply` or `run`."
            raise Mistake("this is a profile, not a study file", remedy, ("settings",))
        return data
