"""Any server or batch command: the user's own argv and environment, with placeholders."""

import hashlib
import json
import os
import re
import shlex
from collections.abc import Mapping

from autotune.errors import BadInput, Problem
from autotune.files.server_section import (
    LLM_PROTOCOLS,
    NO_PROTOCOL,
    PROTOCOLS,
    UNTYPED_PROTOCOLS,
    ServerSpec,
)
from autotune.knobs import AnyValue, Choice, Knob, Value
from autotune.launch import Launch, Process, Symbol, fill
from autotune.load.traffic import Target
from autotune.servers.kinds.command.address import listening_at, loopback_in, names_an_address
from autotune.servers.kinds.command.placeholders import is_left_out, placeholders_in, render
from autotune.servers.model_files import ModelFiles
from autotune.servers.named_files import named_files
from autotune.servers.programs import find_program
from autotune.servers.server import LANGUAGE_START_S, Demand, Engine, Port, Server, Share

_NO_SHELL = "No shell reads the command: give each word as a list item, and paths in full."
# The placeholders that are no knobs. To a server, {input} and {output} are names like any other.
_SERVING = {"port": Symbol.PORT}
_COMPLETING = {"input": Symbol.INPUT, "output": Symbol.OUTPUT}


class CommandServer(Server):
    default_port = 8000
    may_pin_itself = True

    def __init__(self, spec: ServerSpec, runs_here: bool = True) -> None:
        if spec.mix_models and not spec.model_name and spec.protocol != "http":
            spec = spec.model_copy(update={"model_name": spec.mix_models[0]})
        protocol = _check(spec)
        directory = None if spec.image else spec.directory or os.getcwd()
        self.spec = spec.model_copy(update={"directory": directory})
        self.target = Target(
            protocol, spec.model_name or "", spec.model_version, spec.signature, spec.path
        )
        if protocol in LLM_PROTOCOLS:
            self.start_timeout_s = LANGUAGE_START_S
        place = f" in {spec.image}" if spec.image else ""
        about = shlex.join(spec.command) + place
        self.engine = Engine("command", embedded=False, description=about)
        if runs_here and directory:
            _check_program(spec, directory)

    def fingerprint(self) -> str:
        text = json.dumps([self.spec.command, self.spec.env], sort_keys=True)
        return hashlib.sha256(text.encode()).hexdigest()[:16]

    def model_files(self) -> ModelFiles:
        return ModelFiles(named_files(self.spec), runs_code=True)

    def knobs(self, cpus: int, demand: Demand, visible_cpus: int = 0) -> list[Knob]:
        return [
            Knob(name, "server", AnyValue(), search=Choice(()), default="")
            for name in knob_names(self.spec)
        ]

    def launch(self, settings: Mapping[str, Value], share: Share) -> Launch:
        spec = listening_at(self.spec, share.open_at) if share.open_at else self.spec
        symbols = _symbols(spec)
        words = [word for word in spec.command if not is_left_out(word, settings)]
        env = {
            name: text for name, text in spec.written_env.items() if not is_left_out(text, settings)
        }
        process = Process(
            argv=tuple(render(word, settings, symbols) for word in words),
            env={name: render(text, settings, symbols) for name, text in env.items()},
            address=Symbol.INPUT if self.spec.protocol == NO_PROTOCOL else Symbol.PORT,
            directory=self.spec.directory,
        )
        return Launch((process,))

    def why_not_one_address(self) -> Problem | None:
        if names_an_address(self.spec):
            return None
        return Problem(
            "The command names no address, so it may listen on every interface",
            "Give it one, like --host 127.0.0.1, and runs get the client's in its place.",
        )

    def ports(self) -> list[Port]:
        """Lists the port of {port}. Only the command knows which others it opens, and where."""
        protocol = self.target.protocol
        if protocol == NO_PROTOCOL:
            return []
        name = "gRPC" if protocol.endswith("grpc") else "HTTP"
        return [Port(name, self.default_port, protocol, loopback_in(self.spec))]

    def versions(self) -> list[int]:
        return []  # it is only asked for a version, and what it loads is its own affair


def knob_names(spec: ServerSpec) -> list[str]:
    return [name for name in _placeholders(spec) if name not in _symbols(spec)]


def filled_in(text: str, settings: Mapping[str, Value], spec: ServerSpec | None = None) -> str:
    """Puts the knobs' values in their places for people, and leaves other placeholders written."""
    symbols = _symbols(spec) if spec else _SERVING
    as_written = {symbol: f"{{{name}}}" for name, symbol in symbols.items()}
    if is_left_out(text, settings):
        return text  # another side of a comparison may have it
    return fill(render(text, settings, symbols), as_written)


def _symbols(spec: ServerSpec) -> Mapping[str, Symbol]:
    return _COMPLETING if spec.protocol == NO_PROTOCOL else _SERVING


def _placeholders(spec: ServerSpec) -> list[str]:
    texts = (*spec.command, *spec.written_env.values())
    return list(dict.fromkeys(each.name for text in texts for each in placeholders_in(text)))


def _check(spec: ServerSpec) -> str:
    if not spec.command:
        raise BadInput(
            "server.command is missing.",
            "Describe the server in a file, for `autotune study --config`: "
            'command: [my-server, "{port}"]',
        )
    _check_optional_words(spec)
    if spec.protocol is None:
        raise BadInput(
            "server.protocol is missing.",
            f"Use one of: {', '.join(PROTOCOLS)}; "
            f"or {NO_PROTOCOL} for a command that works through a file and ends.",
        )
    if spec.protocol == NO_PROTOCOL:
        _check_completing(spec)
        return spec.protocol
    _check_ready_path(spec.ready_path, spec.protocol)
    if spec.protocol not in UNTYPED_PROTOCOLS and not spec.model_name:
        raise BadInput("server.model_name is missing.", "Give the name that the server serves.")
    if "port" not in _placeholders(spec):
        raise BadInput(
            "Neither server.command nor server.env has {port}.",
            'Put "{port}" where the server takes its port, so that no run meets a live server.',
        )
    return spec.protocol


def _check_optional_words(spec: ServerSpec) -> None:
    """Refuses a word that cannot come and go, or that is really two."""
    for word in (*spec.command, *spec.written_env.values()):
        found = placeholders_in(word)
        is_needed = any(each.name in _symbols(spec) for each in found)
        if any(re.match(r"-[\w-]+\s", each.text or "") for each in found):
            raise BadInput(
                f"server: {word!r} would give the server a flag and its value as one word.",
                'Give each its own word, like "{on?--limit}", "{on?64}".',
            )
        if is_needed and any(each.is_optional for each in found):
            raise BadInput(
                f"server: {word!r} would be left out while its knob is off, but is always needed.",
                "Put the optional placeholder in a word of its own.",
            )


def _check_completing(spec: ServerSpec) -> None:
    for key in ("model_name", "model_version", "signature", "path", "ready_path", "max_rows"):
        if getattr(spec, key) is not None:
            raise BadInput(
                f"server.{key} does not apply to protocol {NO_PROTOCOL}.", "Leave it out."
            )
    if "port" in _placeholders(spec):
        raise BadInput(
            f"The command has {{port}}, but with protocol {NO_PROTOCOL} nothing connects to it.",
            "Name the server's protocol, or give the command {input} and {output} instead.",
        )


def _check_ready_path(path: str | None, protocol: str) -> None:
    if path and protocol.endswith("grpc"):
        raise BadInput(
            f"server.ready_path is asked over HTTP, and the server's port speaks {protocol}.",
            "Leave it out. A run then waits for a good reply to a real request.",
        )
    if path and re.match(r"\w+://|[\w.-]*:(\d|\{port)", path):
        raise BadInput(f"server.ready_path: {path} is a whole URL.", "Give its path, like /ready.")


def _check_program(spec: ServerSpec, directory: str) -> None:
    if not os.path.isdir(directory):
        raise BadInput(f"server.directory: {directory} is not a folder.", "Check the path.")
    if len(spec.command) == 1 and re.search(r"\s.*\{", spec.command[0]):
        raise BadInput("server.command is a whole command line in one word.", _NO_SHELL)
    words = (spec.command[0], spec.env.get("PATH", ""))
    if any(map(placeholders_in, words)):
        return  # the program is itself a knob, so each trial finds its own
    program, path = (filled_in(word, {}) for word in words)
    if find_program(program, directory, path):
        return
    if "/" in program:
        cause = f"{os.path.normpath(os.path.join(directory, program))} is not an executable file"
    else:
        cause = f"{program} is not on PATH"
    remedy = "Check its path and mode; write ./NAME for a program beside the study file."
    if " " in program or program.startswith(("~", "$")):
        remedy = _NO_SHELL
    raise BadInput(f"server.command: {cause}.", remedy)
