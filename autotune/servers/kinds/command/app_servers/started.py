"""Spells out how a running uvicorn or gunicorn was started, so that a trial can start another."""

import os
import re
import shlex
from contextlib import suppress
from dataclasses import replace

from autotune.servers.kinds.command.app_servers.flags import value_of, without
from autotune.servers.kinds.command.app_servers.retitled import is_retitled, rebuilt
from autotune.servers.live.draft import Draft
from autotune.servers.live.options import Option, options_in, words_of
from autotune.servers.live.process import files_in_use, listening, program_index
from autotune.servers.live.subject import Subject

GUNICORN = "gunicorn"
_USUAL_PORT = 8000
_ADDRESSES = ("--host", "--port", "--uds", "--fd", "-b", "--bind")
# A trial must stay in the foreground, start the workers that it is told to, and leave files alone.
_SWITCHES = ("--reload", "-D", "--daemon")
_OWN_FILES = ("-p", "--pid", "--control-socket")
_OWN_IN_A_CONFIG = re.compile(
    r"^(pidfile|daemon|(?:access|error)log)\s*=(?!\s*(?:.-.|None|F))", re.M
)


def app_server_of(subject: Subject) -> str | None:
    """Names the program, if it is one of those that are read here."""
    if is_retitled(subject):
        return GUNICORN
    name = os.path.basename(subject.program)
    is_known = name in ("uvicorn", GUNICORN) or (name == "fastapi" and "run" in subject.arguments)
    return name if is_known else None


def address_flags(server: str, host: str, port: str) -> list[Option]:
    if server == GUNICORN:
        return [Option("--bind", f"[{host}]:{port}" if ":" in host else f"{host}:{port}", None)]
    return [Option("--host", host, None), Option("--port", port, None)]


def spelt_out(subject: Subject, draft: Draft, server: str) -> Subject:
    """Gives the server with a command line that names its address, and no file of its own."""
    if is_retitled(subject):
        subject = rebuilt(subject, draft)
    words = subject.arguments
    if server == GUNICORN:
        words = _with_variable_flags(subject, draft)
    if dropped := [word for word in words if word in _SWITCHES]:
        draft.note(f"{dropped[0]} is left out, as no study can run with it.")
    options = options_in([word for word in words if word not in _SWITCHES])
    options = _with_one_address(subject, server, options)
    if server == GUNICORN:
        subject = replace(subject, cwd=_before_chdir(subject, options))
        options = _without_gunicorns_files(subject, draft, options)
    program = subject.argv[: program_index(subject.argv) + 1]
    addresses = [f"UVICORN_{name}" for name in ("HOST", "PORT", "UDS", "FD")]
    draft.other_variables = [name for name in draft.other_variables if name not in addresses]
    env = {name: value for name, value in subject.env.items() if name not in addresses}
    for name in (name for name in env if name.startswith("UVICORN_") and name != "UVICORN_RELOAD"):
        if (clean := draft.sieve.value(name, env[name])) is not None:
            draft.env[name] = clean
    return replace(subject, argv=[*program, *words_of(options)], env=env)


def _with_variable_flags(subject: Subject, draft: Draft) -> list[str]:
    """Gives gunicorn's arguments, after those of GUNICORN_CMD_ARGS, which they beat."""
    words = subject.arguments
    with suppress(KeyError, ValueError):
        words = [*shlex.split(subject.env["GUNICORN_CMD_ARGS"]), *words]
        draft.other_variables.remove("GUNICORN_CMD_ARGS")
    joined = (re.fullmatch(r"(-[bcp])=?(.+)", word) or word for word in words)
    return [
        part for each in joined for part in ([each] if isinstance(each, str) else each.groups())
    ]


def _with_one_address(subject: Subject, server: str, options: list[Option]) -> list[Option]:
    """Names the address that it listens on, which may have come from a default or a file."""
    given = [each.value or "" for each in options if each.name in _ADDRESSES]
    given += [subject.env.get(name, "") for name in ("UVICORN_PORT", "PORT")]
    named = [text.rpartition(":")[2] for text in given] + [str(_USUAL_PORT)]
    # The app may open a port for its metrics as it is imported, which is before the server binds.
    latest_first = sorted(listening([subject.pid]), key=lambda each: -each.inode)
    by_name = [each for port in named for each in latest_first if str(each.port) == port]
    others = without(options, *_ADDRESSES)
    if not latest_first:
        return others
    main = (by_name or latest_first)[0]
    return others + address_flags(server, str(main.host), str(main.port))


def _before_chdir(subject: Subject, options: list[Option]) -> str:
    """Gives the folder that it was started in, which its relative paths start from."""
    target = value_of(options, "--chdir")
    if not target:
        return subject.cwd
    parent = subject.cwd.removesuffix("/" + os.path.normpath(target))
    for folder in filter(None, (subject.env.get("PWD"), parent)):
        if os.path.realpath(os.path.join(folder, target)) == subject.cwd:
            return folder
    return subject.cwd


def _without_gunicorns_files(subject: Subject, draft: Draft, options: list[Option]) -> list[Option]:
    if value_of(options, "-p", "--pid"):
        draft.note("Its pid file is left out, as the live server writes there.")
    has_socket = any(path.endswith(".ctl") for path in files_in_use([subject.pid]))
    if has_socket or value_of(options, "--control-socket"):
        options = [*options, Option("--no-control-socket", None)]
        draft.note("Its control socket is off here, and so in exports: a study would replace it.")
    config = value_of(options, "-c", "--config") or "gunicorn.conf.py"
    if own := _OWN_IN_A_CONFIG.findall(subject.text_of(config.removeprefix("file:"))):
        draft.note(
            f"{config} sets {', '.join(own)}, which a study would share with the live server.",
            "Give server.command a copy of it without that.",
        )
    return without(options, *_OWN_FILES)
