"""A server of a language model, whose knobs are flags and whose baseline is the user's flags."""

import hashlib
import json
import os
from abc import abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from autotune.errors import BadInput, Problem
from autotune.files.load_section import LoadSpec
from autotune.files.server_section import LLM_PROTOCOLS, ServerSpec
from autotune.host.machine.gpus import VISIBLE, list_gpus
from autotune.host.machine.listener import LOOPBACK
from autotune.knobs import Knob, Settings, Value
from autotune.launch import Symbol, Template
from autotune.load.traffic import Target
from autotune.servers.file_marks import mark_files
from autotune.servers.language.flags import Arguments, Flag, flags_from
from autotune.servers.model_files import ModelFiles, files_in
from autotune.servers.refusals import NO_TLS, refuse_relative
from autotune.servers.server import ANY_DEMAND, Demand, Port, Server, Share

EVERY_INTERFACE = "0.0.0.0"
USUAL_CONCURRENCY = 16


@dataclass(frozen=True)
class Dialect:
    """The flags of one kind of server."""

    host: Flag
    port: Flag
    served_name: Flag
    knobs: Mapping[str, Flag]  # by the knob that each one sets
    others: tuple[Flag, ...]

    @property
    def flags(self) -> tuple[Flag, ...]:
        return (self.host, self.port, self.served_name, *self.knobs.values(), *self.others)


class LanguageServer(Server):
    """A knob at today's value leaves the user's own words for it, or their absence, as they are."""

    dialect: Dialect
    usual_host: str | None  # where it listens if it is not told. None is every interface

    def __init__(self, spec: ServerSpec, runs_here: bool) -> None:
        """Reads the flags. A subclass then opens the model, and calls `resolve`."""
        flags = self.dialect.flags
        args = (*flags_from(spec.written_env, flags), *spec.args)  # a flag beats its variable
        variables = {flag.variable for flag in flags} & spec.written_env.keys()
        env = {name: value for name, value in spec.env.items() if name not in variables}
        self.spec = spec.model_copy(update={"args": args, "env": env, "directory": None})
        self.arguments, self._runs_here = Arguments(args, flags), runs_here
        _check(self.spec, self.arguments)
        self.default_port = self.arguments.whole_number(self.dialect.port, self.default_port)
        self.today: Settings = {}
        self.inert = {}

    def resolve(self, model: str, usual_name: str) -> None:
        """Settles the spec, the target and each knob's baseline."""
        spec, flag = self.spec, self.dialect.served_name
        own_names = (self.arguments.value(flag) or "").split(",")
        name = spec.model_name or own_names[0] or usual_name
        self.target = Target(spec.protocol or LLM_PROTOCOLS[0], name)
        resolved: dict[str, object] = {"model": model, "model_name": name}
        takes_all = not (self.takes_best_gpu or spec.gpus or VISIBLE in os.environ | spec.env)
        if takes_all and self._runs_here:
            resolved["gpus"] = tuple(gpu.uuid for gpu in list_gpus())
        self.spec = spec.model_copy(update=resolved)
        inert = dict(self.inert)
        for knob in self.usual_knobs(1, ANY_DEMAND):
            try:
                self.today[knob.name] = self.todays_value(knob)
            except ValueError:
                cause = f"server.args gives {self.dialect.knobs[knob.name].name} a value of its own"
                inert[knob.name] = Problem(cause, f"To tune it, give one of: {knob.accepts}.")
        self.inert = inert

    @abstractmethod
    def usual_knobs(self, cpus: int, demand: Demand) -> list[Knob]:
        """Lists the knobs, with the server's own defaults."""

    @abstractmethod
    def weights(self) -> dict[str, Path]:
        """Lists the files of the model itself, by name."""

    def todays_value(self, knob: Knob) -> Value:
        """Reads a knob's value from the user's flags, or raises ValueError."""
        text = self.arguments.value(self.dialect.knobs[knob.name])
        return knob.default if text is None else knob.accepts.parse(text)

    def flag_words(self, name: str, value: Value) -> list[str]:
        """Spells a knob's value. For an automatic one, the server is left to choose."""
        is_automatic = value == "auto"
        return [] if is_automatic else self.dialect.knobs[name].words(value)

    def knobs(self, cpus: int, demand: Demand, visible_cpus: int = 0) -> list[Knob]:
        usual = (knob for knob in self.usual_knobs(cpus, demand) if knob.name not in self.inert)
        return [replace(knob, default=self.today[knob.name]) for knob in usual]

    def values(self, settings: Mapping[str, Value]) -> Settings:
        """Gives each knob's value under these settings."""
        return {name: settings.get(name, value) for name, value in self.today.items()}

    def changed_flags(self, settings: Mapping[str, Value]) -> dict[Flag, list[str]]:
        """Gives the words that take the place of the user's, for each knob that has changed."""
        self.refuse_inert(settings)
        return {
            self.dialect.knobs[name]: self.flag_words(name, value)
            for name, value in self.values(settings).items()
            if value != self.today[name]
        }

    def flags(self, changed: Mapping[Flag, Sequence[str]], share: Share) -> list[Template]:
        """Gives the user's flags with the `changed` ones in place, and then the address."""
        dialect = self.dialect
        left_out = {*changed, dialect.host, dialect.port}
        host = self.ports()[0].host or EVERY_INTERFACE
        if share.is_private:
            left_out |= {flag for flag in dialect.flags if flag.role == "outside"}
            host = share.open_at or LOOPBACK
        words: list[Template] = [*self.arguments.words(without=left_out)]
        words += (word for each in changed.values() for word in each)
        if self.arguments.value(dialect.served_name) is None:
            words += dialect.served_name.words(self.target.model_name)
        return [*words, *dialect.host.words(host), dialect.port.name, (Symbol.PORT,)]

    def why_not_one_address(self) -> Problem | None:
        return None

    def ports(self) -> list[Port]:
        # On its own loopback, a pod or a container with a published port would serve no one.
        usual = None if self.spec.image else self.usual_host
        host = self.arguments.value(self.dialect.host) or usual
        host = None if host == EVERY_INTERFACE else host
        return [Port("HTTP", self.default_port, self.target.protocol, host)]

    def side_files(self) -> list[str]:
        """Lists the files of this host that the user's flags name, such as an adapter."""
        named = (path for each in self.arguments.with_role("file") for path in _paths(each.value))
        return [path for path in named if os.path.exists(path)]

    def model_files(self) -> ModelFiles:
        if self.demo:
            return ModelFiles()
        beside = (file for path in self.side_files() for file in files_in(Path(path)))
        return ModelFiles(self.weights() | {str(file): file for file in beside})

    def fingerprint(self) -> str:
        marks = mark_files(self.model_files()).marks
        # The rest of a large file's mark is of this one copy.
        sampled = {name: mark.split()[0] for name, mark in marks.items()}
        return hashlib.sha256(json.dumps(sampled).encode()).hexdigest()[:16]

    def default_load(self) -> LoadSpec:
        return self.demo.load if self.demo else LoadSpec(concurrency=USUAL_CONCURRENCY)

    def caveats(self, settings: Mapping[str, Value]) -> list[str]:
        lossy = [knob.name for knob in self.usual_knobs(1, ANY_DEMAND) if knob.changes_answers]
        values = self.values(settings)
        changed = [name for name in lossy if values.get(name) != self.today.get(name)]
        if not changed:
            return []
        return [f"The answers change with {' and '.join(changed)}: check them on your own tasks."]

    def problems(self, demand: Demand | None = None) -> list[Problem]:
        names = {each.flag.name for each in self.arguments.with_role("outside") if each.flag}
        tls = {name for name in names if name.startswith("--ssl")}
        problems = [NO_TLS] if tls else []
        if others := ", ".join(sorted(names - tls)):
            problems.append(
                Problem(f"Studies go without {others}.", "Exports keep all your flags.")
            )
        return problems


def _paths(value: str) -> list[str]:
    return [path for path in value.split(",") if path]


def _check(spec: ServerSpec, arguments: Arguments) -> None:
    if spec.protocol not in (None, *LLM_PROTOCOLS):
        raise BadInput(
            f"{spec.kind} does not speak {spec.protocol}.", f"Use {' or '.join(LLM_PROTOCOLS)}."
        )
    for word in spec.args:
        if word.startswith("-") and " " in word.partition("=")[0]:
            raise BadInput(
                f"server.args: {word!r} is several words in one.",
                "Give each flag and each value as an item of its own.",
            )
    if ours := arguments.with_role("ours"):
        raise BadInput(
            f"server.args: {ours[0].words[0].partition('=')[0]} chooses the model.",
            "Leave it out, and give a local copy with --model.",
        )
    for each in arguments.with_role("file"):
        assert each.flag
        for path in _paths(each.value):
            refuse_relative(each.flag.name.lstrip("-"), path)
