"""Any other server's command line, changed so that a trial cannot take its ports or its files."""

import os
import re
import socket
from collections.abc import Sequence
from dataclasses import replace

from autotune.host.machine.listener import LOOPBACK
from autotune.servers.kinds.command.app_servers.describe import describe_app
from autotune.servers.kinds.command.app_servers.started import app_server_of, spelt_out
from autotune.servers.live.draft import Draft
from autotune.servers.live.options import Option, options_in, words_of
from autotune.servers.live.process import files_in_use, listening
from autotune.servers.live.reader import LiveReader
from autotune.servers.live.subject import Subject
from autotune.servers.programs import find_program

_ADDRESS_NAME = re.compile(r"port|bind|listen|addr|host|interface|^(-[pbH])?$", re.IGNORECASE)
_MAIN_NAME = re.compile(r"-*(p|b|port|bind|listen)|.*(http|rest|server).?port", re.IGNORECASE)
_SIDE_NAME = re.compile(r"metric|admin|manage|health|debug|grpc", re.IGNORECASE)
_OWN_FILE_NAME = re.compile(r"log.?(file|dir|path)|pid(.?file)?$|sock|uds$", re.IGNORECASE)
_EVERY_INTERFACE = ("0.0.0.0", "::", "[::]", "*")
_HOST_AND_PORT = re.compile(r"(?<![\w.:\]-])(\[[\da-f:]*\]|[\w.*-]*):(\d+)\b", re.IGNORECASE)
_INNER_PORT = re.compile(r"(port\W{1,4})(\d+)\b", re.IGNORECASE)


class CommandReader(LiveReader):
    def describe(self, subject: Subject, draft: Draft, model_name: str | None) -> None:
        if app_server := app_server_of(subject):
            subject = spelt_out(subject, draft, app_server)
        options = _without_own_files(
            subject, draft, options_in(draft.sieve.words(subject.argv[1:]))
        )
        options = [replace(each, value=each.value and _escaped(each.value)) for each in options]
        variables = [
            Option(name, _escaped(value))
            for name, value in (subject.container or subject).env.items()
            if name in draft.other_variables or re.fullmatch(r"(\w+_)?(PORT|HOST|BIND)", name)
        ]
        addresses = _Addresses(subject, [*options, *variables])
        draft.env = {name: _escaped(value) for name, value in draft.env.items()}
        for variable in variables:
            moved = addresses.moved(variable) if _ADDRESS_NAME.search(variable.name) else variable
            if moved != variable and (clean := draft.sieve.value(moved.name, moved.value or "")):
                draft.env[moved.name] = clean
        options = list(map(addresses.moved, options))
        draft.server["command"] = [_escaped(subject.argv[0])]
        if addresses.has_port or not app_server:  # which is given one
            addresses.tell(draft)

        if subject.container:
            inside = {"workdir": subject.cwd} if subject.cwd != "/" else {}
            draft.server["container"] = inside | ({"network": "host"} if addresses.private else {})
        else:
            draft.server["directory"] = subject.cwd
            if not find_program(subject.argv[0], subject.cwd, subject.env.get("PATH", "")):
                draft.note(
                    "It has rewritten its command line.", "Put the real one in server.command."
                )
        draft.server |= {
            "protocol": "kserve-http" if model_name else "http",
            "model_name": model_name,
        }
        draft.comments |= {
            "command": "To tune a value, put a {name} in its place, its values under `space`, and "
            "today's under `baseline`.",
            "protocol": "A guess, for you to confirm: http (with `path` and load.input_data), or "
            "kserve-http, kserve-grpc, tfserving-rest or tfserving-grpc (with `model_name`).",
        }
        if app_server:
            options = describe_app(subject, draft, app_server, options)
        draft.server["command"] += words_of(options)

    def describe_program(self, subject: Subject, draft: Draft) -> None:
        """Writes nothing, since the command names its program."""

    def describe_entry_point(self, subject: Subject, draft: Draft) -> tuple[tuple[str, ...], bool]:
        """Gives none, since the command is what the entry point ended up starting."""
        return (), False


def _escaped(text: str) -> str:
    return text.replace("{", "{{").replace("}", "}}")


def _without_own_files(subject: Subject, draft: Draft, options: list[Option]) -> list[Option]:
    in_use, kept = files_in_use(subject.family), []
    for option in options:
        value = re.sub(r"^unix:(//)?", "", option.value or "")
        path = subject.absolute(value)
        by_name = _OWN_FILE_NAME.search(option.name) and not path.startswith("/dev/std")
        if value and (
            {value, path, os.path.realpath(path)} & in_use
            or (by_name and os.path.exists(subject.readable(path)))
        ):
            draft.note(f"{option.name or value} is left out, as the live server writes there.")
        else:
            kept.append(option)
    return kept


class _Addresses:
    """The port that takes the load becomes {port}. Any other becomes 0, which is no one's."""

    def __init__(self, subject: Subject, options: Sequence[Option]) -> None:
        listeners = listening(subject.family)
        self.private = bool(listeners) and all(each.host.is_loopback for each in listeners)
        # A container has a network of its own, and must listen on that.
        self._to_loopback, self._on_loopback = not subject.container, self.private
        self._hosts = {*_EVERY_INTERFACE, socket.gethostname()}
        self._hosts |= {form for each in listeners for form in (str(each.host), f"[{each.host}]")}
        self._ports = {each.port for each in listeners}
        self._plain = [each for each in options if (each.value or "").isdecimal()]
        named = [(each.name, port) for each in options for port in self._ports_in(each)]
        if not named:  # it was given port 0, or does not listen yet
            named = [
                (o.name, int(o.value or 0)) for o in self._plain if _MAIN_NAME.fullmatch(o.name)
            ]
            self._ports = {port for _, port in named} or self._ports
        # A number after any other flag may be a port by chance, so it counts only where none does.
        self._loose = self._ports - {port for _, port in named}
        named += [(o.name, n) for o in self._plain if (n := int(o.value or 0)) in self._loose]
        named.sort(key=lambda it: (not _MAIN_NAME.fullmatch(it[0]), bool(_SIDE_NAME.search(it[0]))))
        self._main = named[0][1] if named else None
        self._named = {port for _, port in named}
        self.has_port = bool(named)

    def _is_ours(self, host: str) -> bool:
        return host in ("", "localhost", LOOPBACK, *self._hosts)

    def _ports_in(self, option: Option) -> set[int]:
        value = option.value or ""
        found = [port for host, port in _HOST_AND_PORT.findall(value) if self._is_ours(host)]
        found += [port for _, port in _INNER_PORT.findall(value)]
        found += [value] if value.isdecimal() and _ADDRESS_NAME.search(option.name) else []
        return self._ports.intersection(map(int, found))

    def _port(self, text: str) -> str:
        """Rewrites a port: the main one as the placeholder, and the server's others as 0."""
        if int(text) == self._main:
            return "{port}"
        return "0" if int(text) in self._ports else text

    def _host(self, host: str) -> str:
        self._on_loopback |= self._to_loopback
        return LOOPBACK if self._to_loopback else host

    def moved(self, option: Option) -> Option:
        value, is_address = option.value or "", _ADDRESS_NAME.search(option.name)
        if value.isdecimal():
            counts = is_address or int(value) in self._loose
            return replace(option, value=self._port(value)) if counts else option
        if is_address and value in self._hosts:
            return replace(option, value=self._host(value))

        def address(found: re.Match[str]) -> str:
            ours = self._is_ours(found[1]) and int(found[2]) in self._ports
            return f"{self._host(found[1])}:{self._port(found[2])}" if ours else found[0]

        value = _HOST_AND_PORT.sub(address, value)
        value = _INNER_PORT.sub(lambda found: found[1] + self._port(found[2]), value)
        return replace(option, value=option.value and value)

    def tell(self, draft: Draft) -> None:
        if self._main is None:
            draft.note(
                "Its command and environment do not name its port.",
                'Put "{port}" where it takes one, or no study will start.',
            )
        elif fixed := sorted(self._ports - self._named):
            draft.note(
                f"It also listens on {', '.join(map(str, fixed))}, which no flag names.",
                "Turn that off in server.command, or a study will try to take it.",
            )
        if self._named - {self._main}:
            draft.note("Its other ports are 0 here, and so in exports.")
        if self._to_loopback and not self._on_loopback:
            draft.note(
                "It listens on every interface.", "Add its option for loopback, if it has one."
            )
        elif self._to_loopback and not self.private:
            draft.note(
                f"Its address is {LOOPBACK} here.", "Change it back in the exported profile."
            )
