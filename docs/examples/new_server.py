"""A whole kind of server, for `my-server --port PORT --workers N`, which answers plain HTTP.

To try it, copy it to autotune/servers/kinds/example.py. The classes Kind and Server say what else
a kind may override.
"""

from collections.abc import Mapping

from autotune.files.server_section import ServerSpec
from autotune.knobs import IntRange, Knob, Settings, Value, normalise
from autotune.launch import Launch, Process, Symbol
from autotune.load.traffic import Target
from autotune.servers.kind import Kind
from autotune.servers.programs import find_binary
from autotune.servers.server import Demand, Parser, Server, Share, parsers_of

PROGRAM = "my-server"


def example_knobs(cpus: int) -> list[Knob]:
    return [
        Knob(
            "workers",
            "server",
            accepts=IntRange(1, 4096),
            search=IntRange(1, 2 * cpus, log=True),
            default=1,
            help="Processes that answer requests",
        )
    ]


class Example(Server):
    default_port = 8080

    def __init__(self, spec: ServerSpec, runs_here: bool) -> None:
        self._binary, self.engine = find_binary(spec, PROGRAM, runs_here, "Install my-server.")
        self.spec = spec
        self.target = Target("http", model_name="", path=spec.path)

    def fingerprint(self) -> str:
        return PROGRAM  # it loads no model. One that does hashes the model's files

    def knobs(self, cpus: int, demand: Demand, visible_cpus: int = 0) -> list[Knob]:
        return example_knobs(cpus)

    def first_guesses(self, cpus: int, demand: Demand) -> list[Settings]:
        return [{"workers": cpus}]

    def launch(self, settings: Mapping[str, Value], share: Share) -> Launch:
        values = normalise(settings, example_knobs(share.cpus))
        # No one else may reach a trial's server.
        address = ("--host", "127.0.0.1") if share.for_trial else ()
        argv = (self._binary, "--port", (Symbol.PORT,), "--workers", str(values["workers"]))
        return Launch((Process((*argv, *address), directory="/"),))


class ExampleKind(Kind):
    title = "My server"
    program = PROGRAM
    keys = ("binary", "path")

    def open(self, spec: ServerSpec, runs_here: bool) -> Server:
        return Example(spec, runs_here)

    def parsers(self, spec: ServerSpec | None) -> Mapping[str, Parser]:
        return parsers_of(example_knobs(1))


KIND = ExampleKind()
