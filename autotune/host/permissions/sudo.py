"""Gives the caller of sudo what we make in their own folders, and runs their ssh as them."""

import os
import pwd
import re
import stat
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Any

_AGENT = "SSH_AUTH_SOCK"
_HANDED_ON = ("PATH", "TERM", "LANG", "KRB5CCNAME")


def _sudo_caller_ids() -> tuple[int, int] | None:
    ids = [os.environ.get(name, "") for name in ("SUDO_UID", "SUDO_GID")]
    if os.geteuid() != 0 or not all(re.fullmatch("[0-9]{1,9}", each) for each in ids):
        return None
    return int(ids[0]), int(ids[1])


def hand_over(path: Path) -> None:
    """Gives a file or folder that we have made to the caller of sudo, if its parent is theirs.

    A file system that refuses leaves it root's.
    """
    caller = _sudo_caller_ids()
    if not caller:
        return
    # The caller can swap any name here, so both checks are made on what was opened, and no link
    # of either kind can lead to another's file.
    with suppress(OSError), ExitStack() as opened:
        folder = os.open(path.parent, os.O_PATH | os.O_DIRECTORY)
        opened.callback(os.close, folder)
        if os.fstat(folder).st_uid != caller[0]:
            return
        made = os.open(path.name, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK, dir_fd=folder)
        opened.callback(os.close, made)
        status = os.fstat(made)
        plain = stat.S_ISREG(status.st_mode) and status.st_nlink == 1
        if status.st_uid == 0 and (plain or stat.S_ISDIR(status.st_mode)):
            os.fchown(made, *caller)


def make_folder(path: Path) -> list[Path]:
    """Makes a folder as `mkdir -p` does, and returns those it made, the outermost first."""
    missing = [folder for folder in (*reversed(path.parents), path) if not folder.is_dir()]
    for folder in missing:
        folder.mkdir(exist_ok=True)
        hand_over(folder)
    return missing


def as_sudo_caller() -> dict[str, Any]:
    """Gives the options of `Popen` that run a program as the caller of sudo, if there is one.

    It gets their groups and their ssh agent, and none of root's other variables.
    """
    caller = _sudo_caller_ids()
    if not caller or caller[0] == 0:
        return {}
    uid, gid = caller
    env = {name: os.environ[name] for name in _HANDED_ON if name in os.environ}
    groups = [gid]
    with suppress(KeyError):
        account = pwd.getpwuid(uid)
        env |= {"HOME": account.pw_dir, "USER": account.pw_name, "LOGNAME": account.pw_name}
        groups = os.getgrouplist(account.pw_name, gid)
    if agent := _ssh_agent_of(uid):
        env[_AGENT] = agent
    return {"user": uid, "group": gid, "extra_groups": groups, "env": env, "cwd": "/"}


def _ssh_agent_of(uid: int) -> str | None:
    """Finds a user's agent. sudo drops its variable, but was itself started with it."""
    import psutil  # slow to import, and few commands need it

    ours = psutil.Process()
    for process in (ours, *ours.parents()):
        with suppress(psutil.Error, OSError, KeyError):
            path = process.environ()[_AGENT]
            if os.stat(path).st_uid == uid:
                return str(path)
    return None
