"""Settles the headers and the TLS of a study's calls, and the secrets that its server gets."""

from collections.abc import Callable
from dataclasses import replace

from autotune.files.document import Document, Key
from autotune.files.study_file import StudySpec
from autotune.load.protocols.access import access_for
from autotune.load.remote.client_host import ClientHost
from autotune.secrets import hide_secret, holds_secret
from autotune.servers.server import Server
from autotune.study.mode import Mode
from autotune.variables import passed_values, variables_in


def let_in(server: Server, spec: StudySpec, document: Document, mode: type[Mode]) -> None:
    """Gives the server's target what each call must carry, or refuses what no call would."""
    headers, tls, prefix = spec.load.headers, spec.server.tls, spec.server.url_prefix
    if mode.has_client:
        grpc = server.target.protocol.endswith("grpc")
        server.target = replace(server.target, access=access_for(headers, tls, prefix, grpc=grpc))
        return
    keys: list[Key] = [("load", "headers", name) for name in headers]
    keys += [("server", key) for key in ("tls", "url_prefix") if getattr(spec.server, key)]
    if keys:
        raise document.error(keys[0], "no request goes over a connection here", "Leave it out.")


def client_host_of(
    spec: StudySpec, document: Document, mode: type[Mode], say: Callable[[str], None]
) -> ClientHost | None:
    """Gives the machine that the calls come from, not yet connected, or None for this one."""
    if not spec.client_host:
        return None
    if not mode.has_client:
        cause = "there is no server here that another machine could send requests to"
        raise document.error(("client_host",), cause, "Leave it out: the model has every core.")
    if spec.client_cpus:
        cause = "with a client host, the client uses no CPU of this one"
        raise document.error(("client_cpus",), cause, "Give one of the two.")
    return ClientHost(spec.client_host, say)


def check_variables(spec: StudySpec, document: Document) -> None:
    """Refuses a ${NAME} that the server cannot be given, and has the secret ones masked."""
    server = spec.server
    for name, value in passed_values(server.passed_env).items():
        names = (name, server.passed_env[name])
        if any(holds_secret(each, value) for each in names):
            hide_secret(value.strip(), *names)
    # Any other ${name} may be a dollar before a knob's placeholder.
    known = {name for value in spec.load.headers.values() for name in variables_in(value)}
    known.update(server.passed_env.values())
    for key, words in (("command", server.command), ("args", server.args)):
        if found := [name for name in variables_in(" ".join(words)) if name in known]:
            raise document.error(
                ("server", key),
                f"${{{found[0]}}} is not filled in here, as any user can read a command line",
                f"Let the server read a variable, like API_KEY: ${{{found[0]}}} under server.env.",
            )
    for name, text in server.written_env.items():
        if found := [each for each in variables_in(text) if each in known]:
            raise document.error(
                ("server", "env", name),
                f"${{{found[0]}}} is filled in only where it is the whole value",
                "Put the whole value in a variable of its own, and name that.",
            )
