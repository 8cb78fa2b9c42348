"""Starts a profile's server in place of this process. No knob is written."""

import hashlib
import json
import os
import signal
import sys
from collections.abc import Mapping
from pathlib import Path
from typing import NoReturn

from autotune.deploy.deployment import kernel_settings
from autotune.errors import Problem, RunFailed
from autotune.files.profile import Profile
from autotune.host.describe import describe_host, shape_differences
from autotune.host.kernel import survey
from autotune.host.private import private_folder, replace_file
from autotune.host.root import Host
from autotune.host.spawn import account, command_line, environment
from autotune.knobs import spell
from autotune.launch import Launch, Process, Symbol


def differences(profile: Profile, host: Host) -> list[Problem]:
    """How this host is not as the profile was measured."""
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


def place(launch: Launch, host: Host, port: int) -> dict[Symbol, str]:
    """Writes the launch's files, which must outlive us, and gives each symbol its value."""
    digest = hashlib.sha256(json.dumps(dict(launch.files)).encode()).hexdigest()[:12]
    folder = Path(host.state_dir, "servers", digest)
    if launch.files:
        umask = os.umask(0o022)  # the server's account must be able to read them
        try:
            private_folder(folder, "the server's files")
        finally:
            os.umask(umask)
    for name, content in launch.files.items():
        replace_file(folder / name, content)
    return {Symbol.FILES: str(folder), Symbol.PORT: str(port)}


def become(process: Process, symbols: Mapping[Symbol, str]) -> NoReturn:
    """The server takes over our pid, so a supervisor's signals and its exit code pass unchanged."""
    argv, env, user = (
        command_line(process, symbols),
        environment(process, symbols),
        account(process),
    )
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
