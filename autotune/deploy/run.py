"""Starts a profile's server in place of this process. No knob is written."""

import hashlib
import json
import os
import shlex
import signal
import sys
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import NoReturn

from autotune.deploy.deployment import Deployment, kernel_settings
from autotune.deploy.process_needs import ungranted_huge_pages
from autotune.deploy.shell import commands, container_commands
from autotune.errors import Problem, RunFailed
from autotune.files.profile import Profile
from autotune.host.knobs.kernel_state import survey
from autotune.host.machine.describe import describe_host, shape_differences
from autotune.host.permissions.private import private_folder, replace_private
from autotune.host.process.spawn import account, binding, command_line, environment
from autotune.host.process.traits import take_on
from autotune.host.root import Host
from autotune.knobs import spell
from autotune.launch import CopyOf, Launch, Process, Symbol, Traits
from autotune.memory_file import memory_file

_FILES = "the server's files"
_CODE_FD = 7  # sh can close only those below 10


def differences(profile: Profile, host: Host) -> list[Problem]:
    """Lists how this host differs from the one on which the profile was measured."""
    problems, states = [], {state.name: state for state in survey(host)}
    for row, wanted in kernel_settings(profile):
        state, has = states[row.name], f"the profile has {spell(wanted)}"
        if state.value is None and state.problem:
            cause = f"{row.name} cannot be read ({state.problem.cause}); {has}."
            problems.append(Problem(cause, state.problem.remedy))
        elif state.value != wanted:
            cause = f"{row.name} is {state.value} here, but {has}."
            problems.append(Problem(cause, "Set it with `autotune apply`."))
    if profile.host and (
        unlike := shape_differences(profile.host.shape, describe_host(host).shape)
    ):
        cause = f"This host is not the shape that was measured ({'; '.join(unlike)})."
        problems.append(Problem(cause, "Check the profile here with `autotune verify`."))
    return problems


def take_process_knobs(deployment: Deployment, host: Host) -> list[Problem]:
    """Gives this process what the server is to inherit, and says what it will go without."""
    is_contained = bool(deployment.launch.container)  # whose entry point sets them
    refused = [] if is_contained else take_on(deployment.process.traits)
    return refused + ungranted_huge_pages(deployment, host)


def place(launch: Launch, host: Host, port: int) -> dict[Symbol, str]:
    """Writes the launch's files, which must outlive us, and gives each symbol its value."""
    described = json.dumps([dict(launch.placed("").files), dict(launch.links)])
    folder = Path(host.state_dir, "servers", hashlib.sha256(described.encode()).hexdigest()[:12])
    try:
        for name, content in launch.placed(str(folder)).files.items():
            replace_private(folder / name, content, _FILES)
        for name, target in launch.links.items():
            if isinstance(target, CopyOf):
                replace_private(folder / name, Path(target).read_bytes(), _FILES)
                continue
            private_folder((folder / name).parent, _FILES)
            with suppress(FileExistsError):  # by the folder's name, it leads there already
                (folder / name).symlink_to(target)
    except OSError as error:
        raise RunFailed(
            f"Cannot write the server's files in {folder}: {error.strerror}.",
            "Free some space, or name another --state-dir.",
        ) from None
    return {Symbol.FILES: str(folder), Symbol.PORT: str(port)}


def start(
    deployment: Deployment, symbols: Mapping[Symbol, str], arguments: Sequence[str]
) -> NoReturn:
    """Replaces this process with the server, or with the code of start.sh if it needs watching."""
    launch, first = deployment.launch, deployment.process
    files, step = shlex.quote(symbols[Symbol.FILES]), deployment.server.port_step
    if launch.container:
        code = container_commands(launch, files, symbols[Symbol.PORT], step)
    elif len(launch.processes) == 1 and first.address is not Symbol.INPUT:
        _exec(replace(first, argv=(*first.argv, *arguments)), symbols)
    else:
        bound = [  # they inherit their traits from us
            replace(
                one, argv=(*binding(one), *one.argv), cpus=None, memory_policy=None, traits=Traits()
            )
            for one in launch.processes
        ]
        code = commands(bound, files, symbols[Symbol.PORT], step)
    # Through memory: it may be too long for an argument, and server.env may hold secrets.
    handle = memory_file("replicas")
    os.write(handle, os.fsencode(f"set -e\nexec {_CODE_FD}<&-\n{code}"))
    os.set_inheritable(os.dup2(handle, _CODE_FD), True)
    _exec(Process(("/bin/sh", f"/proc/self/fd/{_CODE_FD}", *arguments), user=first.user), {})


def _exec(process: Process, symbols: Mapping[Symbol, str]) -> NoReturn:
    """Replaces this process with another, as its user and in its folder.

    It takes over our pid, so a supervisor's signals and its exit code pass unchanged.
    """
    argv = command_line(process, symbols)
    env = environment(process, symbols)
    user = account(process)
    sys.stdout.flush()
    sys.stderr.flush()
    for number in (signal.SIGPIPE, signal.SIGXFSZ):  # Python ignores them, and exec keeps that
        signal.signal(number, signal.SIG_DFL)
    try:
        os.chdir(process.directory or ".")
        if user:
            os.setgroups(user.groups)
            os.setgid(user.gid)
            os.setuid(user.uid)
        os.execvpe(argv[0], argv, env)
    except OSError as error:
        raise RunFailed(
            f"Cannot start {argv[0]}: {error.strerror}.",
            "Check that the server's account can run it.",
        ) from None
