"""A trial's server in containers. Our children are the engine's clients, and not the server."""

import os
import secrets
import socket
import time
from collections.abc import Callable, Iterable, Sequence
from contextlib import ExitStack, suppress
from functools import cached_property
from ipaddress import ip_address, ip_network
from pathlib import Path
from typing import Any

import psutil

from autotune.errors import AutotuneError, BadInput, DoesNotFit
from autotune.host.machine.container_engine import ContainerEngine, find_engines
from autotune.host.machine.container_facts import inspect_image
from autotune.host.machine.listener import (
    free_ports,
    listeners,
    shares_our_network,
    sockets_of,
    tcp_listeners,
)
from autotune.host.machine.network import join_network_of
from autotune.host.machine.processes import (
    MARK_VARIABLE,
    Family,
    remove_regions,
    shared_regions,
    status_of,
)
from autotune.host.process.child import Child, let_through
from autotune.host.process.container_command import engine_process, mount_option
from autotune.host.process.engine_faults import start_failure
from autotune.host.process.running import Running
from autotune.host.process.spawn import write_files
from autotune.host.process.starting import replica_log, temp_folder
from autotune.host.root import Host, read_or_empty
from autotune.host.undo.journal import EndProcess, RemoveContainer, RemoveFolder, Step
from autotune.launch import Bind, Launch, Symbol
from autotune.units import format_cpus

_UNSEEN_FOR_S = 2.0  # an engine may name a process that has just ended
_ENGINE_EXIT_CODES = (125, 126, 127)  # of `run` itself, and for a program that it cannot start
_TRIAL_OPTIONS = (
    "--oom-score-adj=1000",  # if memory runs out, the kernel picks the trial first
    "--stop-timeout=0",  # or Podman's `rm --force` waits for a first process that ignores SIGTERM
    "--no-healthcheck",  # it would ask the usual port, which may be the live server's
    "--log-driver=none",  # we keep the output, and the engine's own copy would have no limit
)


class RunningContainers(Running):
    """A trial's server while it runs, with each replica in a container of its own."""

    def __init__(
        self,
        host: Host,
        children: Sequence[Child],
        family: Family,
        limits: tuple[int | None, int | None],
        engine: ContainerEngine,
        network: str,
        removals: Sequence[RemoveContainer],
    ) -> None:
        self._engine, self._network, self._removals = engine, network, removals
        self._pids: dict[Child, int] = {}  # each container's first process, once it runs
        self._unseen_since: dict[Child, float] = {}
        super().__init__(host, children, family, *limits)

    def death(self) -> str | None:
        """Returns how the server died, if it did. Raises if the engine could not start it."""
        dead = self._first_dead()
        if dead and dead not in self._pids and dead.exit_code() in _ENGINE_EXIT_CODES:
            raise start_failure(self._engine.name, dead.log)
        return super().death()

    def listening(self) -> bool:
        """Returns whether every replica listens. Raises if one is open to the host's network."""
        if not all(child in self._pids or self._locate(child) for child in self._children):
            return False
        if self._network == "host":
            # In this order, so that no socket is found ready that was not checked.
            ready = super().listening()
            self._refuse_exposure()
            return ready
        # Each has a network of its own, so whoever listens there is the server.
        return all(map(self._listens, self._children, self.addresses))

    def stop(self) -> None:
        """Removes the containers, and the shared memory that they leave behind."""
        self._stopping.set()
        self._watcher.join()
        regions = shared_regions(self._members())  # with `ipc: host`, they outlive the container
        for removal in self._removals:  # the journal tries again, and reports a failure
            removal.undo(Path("/"))
        remove_regions(regions)
        for child in self._children:
            child.close()

    def _leader(self, child: Child) -> int:
        return self._pids.get(child, child.pid)

    def _killed_by_kernel(self) -> bool:
        return super()._killed_by_kernel() or bool(self._first_dead() and self._engine_saw_oom)

    @cached_property
    def _engine_saw_oom(self) -> bool:
        """Returns whether the engine saw a process of any container killed for memory.

        The one that was killed may be a worker, whose parent then ends with any code.
        """
        with suppress(AutotuneError):
            return any(self._inspect(c).get("State", {}).get("OOMKilled") for c in self._children)
        return False

    def _inspect(self, child: Child) -> dict[str, Any]:
        return self._engine.inspect("container", child.symbols[Symbol.NAME]) or {}

    def _locate(self, child: Child) -> bool:
        """Starts to watch a container's first process, and returns False if there is none yet."""
        data = self._inspect(child)
        if not data.get("State", {}).get("Running"):
            return False
        pid = data["State"]["Pid"]
        # From another machine or pid namespace, that number is a stranger's.
        ours = data["Id"] in read_or_empty(f"/proc/{pid}/cgroup") or pid in self._members()
        status = status_of(pid) if ours else None
        if not status:
            since = self._unseen_since.setdefault(child, time.monotonic())
            if time.monotonic() - since < _UNSEEN_FOR_S:
                return False
            raise BadInput(
                "The container's processes are not visible here, so they cannot be measured.",
                f"Run autotune on the host of {self._engine.name}: as root, and in no container.",
            )
        cpus = child.process.cpus
        with suppress(ProcessLookupError):
            if cpus and not os.sched_getaffinity(pid) <= cpus:
                raise DoesNotFit(
                    f"{self._engine.name} did not bind the container to CPUs {format_cpus(cpus)}.",
                    "Run autotune with sudo: a rootless engine seldom has the cpuset controller.",
                )
        if self._network == "host" and _has_another_network(pid):
            raise BadInput(
                f"The host network of {self._engine.name} is not this host's, as under rootless "
                "Docker, so the server cannot be reached.",
                "Use an engine that runs as root, or Podman.",
            )
        with self._mutex:
            self._family.add(pid, status.started)
            self._cpu.add_quotas_of(pid)
        if self._network == "none" and child.process.address is Symbol.PORT:
            join_network_of(pid)
        if self._network == "bridge":
            own = f"{_container_address(data)}:{child.symbols[Symbol.PORT]}"
            self.addresses[self._children.index(child)] = own
        self._pids[child] = pid
        return True

    def _listens(self, child: Child, address: str) -> bool:
        pid = self._pids[child]
        if child.process.address is Symbol.SOCKET:
            ready = bool(listeners(address, pid))
            if ready and _closed_to_us(child):
                raise BadInput(
                    "The server's socket belongs to the container's user, and is closed to us.",
                    f"Run autotune with sudo, or set server.container.user to {os.geteuid()}.",
                )
            return ready
        port = int(child.symbols[Symbol.PORT])
        opened = [each for each in tcp_listeners(pid) if each.port == port]
        if listeners(address, pid):
            return True
        if opened and all(each.host.is_loopback for each in opened):
            raise BadInput(
                "The server listens on its container's loopback, which nothing outside can reach.",
                "Have it listen on 0.0.0.0, as no port is published; "
                "or set `network: host` under server.container.",
            )
        return False

    def _refuse_exposure(self) -> None:
        ports = {int(child.symbols[Symbol.PORT]) for child in self._children}
        first = self._children[0].process
        if first.open_at and first.listens_everywhere:
            return  # the user has agreed to that, for a client host
        outward = [
            each
            for each in tcp_listeners()
            if not each.host.is_loopback and str(each.host) != first.open_at
        ]
        try:
            ours = sockets_of(self._members())
            exposed = [each for each in outward if each.inode in ours]
        except PermissionError:
            exposed = [each for each in outward if each.port in ports]
        if exposed:
            raise BadInput(
                f"The server opened {exposed[0].host}:{exposed[0].port} on the host's network, "
                "where others could reach it, so it was stopped.",
                "Have it listen on 127.0.0.1 only. Check that the entry point passes its "
                "arguments on; for a command, leave server.container.network out.",
            )


def _has_another_network(pid: int) -> bool:
    try:
        return not shares_our_network(pid)
    except OSError:  # it has ended, or it is root's, whose engine is not rootless
        return False


def _closed_to_us(child: Child) -> bool:
    path = child.symbols[Symbol.SOCKET]
    return os.path.exists(path) and not os.access(path, os.W_OK)


def _container_address(data: dict[str, Any]) -> str:
    """Returns a container's IP address.

    Only one on a link of this host will do, or the load would go somewhere else.
    """
    links = [
        ip_network(f"{each.address}/{each.netmask}", strict=False)
        for addresses in psutil.net_if_addrs().values()
        for each in addresses
        if each.family == socket.AF_INET and each.netmask
    ]
    settings = data.get("NetworkSettings") or {}
    for network in (*(settings.get("Networks") or {}).values(), settings):
        own = network.get("IPAddress")
        if own and any(ip_address(own) in link for link in links):
            return str(own)
    raise BadInput(
        "The container has no address that this host can reach, as under a rootless engine.",
        "Run autotune with sudo. Or, under Podman, have the server listen on 127.0.0.1, "
        "and set `network: host` under server.container.",
    )


def start_containers(
    host: Host,
    launch: Launch,
    log: Path,
    memory_limit: int | None,
    record: Callable[[Iterable[Step]], None],
    gpu_memory_limit: int | None = None,
) -> Running:
    """Starts each replica of a launch in a container, without waiting for it to listen.

    `record` journals a step before it is taken.
    """
    assert launch.container
    (engine,) = find_engines([launch.container.engine])
    if engine.name == "docker":  # it would pull an image that has been removed since the plan
        inspect_image(launch.container.image, engine.name)
    mark = secrets.token_hex(8)
    folder = temp_folder(None) / f"autotune-{mark}"
    record([RemoveFolder(str(folder))])
    files, sockets = _make_folders(folder, launch)
    inner_mark = f"{mark}-inside"  # so that the engine's own work is not counted as the server's
    options = [*_TRIAL_OPTIONS, f"--env={MARK_VARIABLE}={inner_mark}"]
    if launch.processes[0].address is Symbol.SOCKET:
        options.append(mount_option(Bind(str(sockets), str(sockets), read_only=False)))
    children: list[Child] = []
    with ExitStack() as on_failure:
        ports = free_ports(len(launch.processes), everywhere=bool(launch.processes[0].open_at))
        for replica, (process, port) in enumerate(zip(launch.processes, ports, strict=True)):
            symbols = {
                Symbol.FILES: str(files),
                Symbol.PORT: str(port),
                Symbol.SOCKET: str(sockets / str(replica)),
                Symbol.NAME: f"autotune-{mark}-{replica}",
            }
            client = engine_process(launch, process, options)
            child = Child(process, symbols, mark, replica_log(log, replica), client)
            children.append(child)
            on_failure.callback(child.turn_back)
        ending = [EndProcess(child.pid, child.started, mark) for child in children]
        made_by = (engine.name, engine.path, dict(engine.env))
        removing = [
            RemoveContainer(child.symbols[Symbol.NAME], *made_by, child.pid, child.started)
            for child in children
        ]
        record([*ending, *removing])
        for child in children:
            child.wait_at_gate()
        family = Family(children[0].started, inner_mark)
        limits = (memory_limit, gpu_memory_limit)
        running = RunningContainers(
            host, children, family, limits, engine, launch.container.network, removing
        )
        on_failure.pop_all()
    let_through(children)
    return running


def _make_folders(folder: Path, launch: Launch) -> tuple[Path, Path]:
    """Makes the folders for a launch's files and its sockets, and returns them.

    Both are open to whoever the container's user is. On the host, their parent shuts all out.
    """
    files, sockets = folder / "files", folder / "sockets"
    folder.mkdir(0o700)
    files.mkdir()
    sockets.mkdir()
    write_files(files, launch, None)
    for parent, _, _ in os.walk(files):
        os.chmod(parent, 0o755)
    for name in launch.files:
        (files / name).chmod(0o644)
    sockets.chmod(0o777)
    return files, sockets
