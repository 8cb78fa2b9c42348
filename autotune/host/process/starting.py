"""Starts a trial's server as processes, and chooses the places of its logs and files."""

import os
import re
import secrets
import tempfile
from collections.abc import Callable, Iterable, Sequence
from contextlib import ExitStack, suppress
from pathlib import Path

from autotune.errors import BadInput, RunFailed
from autotune.host.machine.listener import free_ports
from autotune.host.machine.processes import Family
from autotune.host.process.child import Child, let_through
from autotune.host.process.running import Running
from autotune.host.process.spawn import Account, account, write_files
from autotune.host.process.traits import give_schedule
from autotune.host.root import Host
from autotune.host.undo.journal import EndProcess, RemoveFolder, Step
from autotune.launch import Launch, Symbol

_LONGEST_TEMP_PATH = 60  # a socket's whole path must fit in 107 bytes


def start_server(
    host: Host,
    launch: Launch,
    log: Path,
    memory_limit: int | None,
    record: Callable[[Iterable[Step]], None],
    gpu_memory_limit: int | None = None,
    inputs: Sequence[bytes] = (),
) -> Running:
    """Starts each replica of a launch as a process, without waiting for it to listen.

    `record` journals a step before it is taken. `inputs` fills each replica's INPUT file.
    """
    first = launch.processes[0]
    user, mark = account(first), secrets.token_hex(8)
    if first.directory and not os.path.isdir(first.directory):
        raise BadInput(f"The server's folder {first.directory} does not exist.", "Check the path.")
    folder = temp_folder(user) / f"autotune-{mark}"
    record([RemoveFolder(str(folder))])
    folder.mkdir(0o700)
    for replica, content in enumerate(inputs):
        (folder / f"input-{replica}").write_bytes(content)
    write_files(folder, launch, user)
    children: list[Child] = []
    with ExitStack() as on_failure:
        ports = free_ports(len(launch.processes), everywhere=bool(first.open_at))
        for replica, (process, port) in enumerate(zip(launch.processes, ports, strict=True)):
            symbols = {Symbol.FILES: str(folder), Symbol.PORT: str(port)} | {
                symbol: str(folder / f"{symbol.value}-{replica}")
                for symbol in (Symbol.SOCKET, Symbol.INPUT, Symbol.OUTPUT)
            }
            child = Child(process, symbols, mark, replica_log(log, replica))
            children.append(child)
            on_failure.callback(child.turn_back)
            give_schedule(child.pid, process.traits)  # to the keeper, so that its child inherits it
        record([EndProcess(child.pid, child.started, mark) for child in children])
        family = Family(children[0].started, mark)
        for child in children:
            family.add(child.pid, child.started)
            child.wait_at_gate()
        running = Running(host, children, family, memory_limit, gpu_memory_limit)
        on_failure.pop_all()
    firsts = let_through(children)
    with suppress(RunFailed):  # these only matter if a keeper is killed, as by `pkill -9 autotune`
        record([EndProcess(pid, started, mark) for pid, started in firsts])
    return running


def replica_log(log: Path, replica: int) -> Path:
    """Returns the path of a replica's log. The first replica's is `log` itself."""
    return log.with_name(f"{log.stem}.replica-{replica}{log.suffix}") if replica else log


def temp_folder(user: Account | None) -> Path:
    """Returns the folder for a trial's files.

    It is TMPDIR, unless that would not do in a socket's address, or may be closed to the server.
    """
    folder = tempfile.gettempdir()
    plain = len(folder) <= _LONGEST_TEMP_PATH and re.fullmatch(r"[\w/.-]+", folder, re.ASCII)
    return Path(folder if plain and user is None else "/tmp")
