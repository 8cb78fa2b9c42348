"""Starts the agent on a client host through the user's own ssh, and words why that failed."""

import os
import re
import select
import subprocess
import threading
import time
from contextlib import suppress
from typing import IO, cast

from autotune.errors import DoesNotFit, RunFailed
from autotune.host.permissions.sudo import as_sudo_caller
from autotune.load.remote.calls import GREETING, own_version
from autotune.load.remote.channel import Channel
from autotune.load.remote.untrusted import printable

SILENT_S = 3.0  # a longer gap in the link would pass for a stall of the server

# It holds none of the user's text. A shell that is not a login shell seldom has pipx's folder.
_COMMAND = "sh -c 'PATH=$PATH:$HOME/.local/bin; exec autotune client'"
# These beat the user's config. None has to do with who the host is, or with how to log in.
_OPTIONS = (
    "ControlMaster=no",  # one that persists would outlive the study
    "ClearAllForwardings=yes",
    "ForwardAgent=no",
    "ForwardX11=no",
    "RemoteCommand=none",
    "ServerAliveInterval=5",  # so that ssh ends by itself if we are killed on a dead link
    "ServerAliveCountMax=3",
    "ConnectTimeout=10",
)
_GREETING_LINE = re.compile(rf"{GREETING} (\S+)\n".encode())
_GREETING_S, _PROMPT_S = 60.0, 300.0
_MOST_BEFORE_GREETING = 2**16  # of what a shell's start-up files print
_KEPT_ERROR_BYTES = 4096
_EXIT_S = 1.0
_NOT_FOUND, _USAGE = 127, 2  # the exit codes of a shell, and of a release without the agent


class Unreachable(RunFailed):
    """No connection was made this time."""


class Ssh:
    """One ssh process, and the channel to the agent that it runs."""

    def __init__(self, host: str, *, may_prompt: bool) -> None:
        """Connects. With `may_prompt`, ssh may ask on the terminal, as for a password."""
        self._host = host
        options = _OPTIONS if may_prompt else (*_OPTIONS, "BatchMode=yes")
        argv = ["ssh", "-T", *(f"-o{option}" for option in options), "--", host, _COMMAND]
        theirs, writing = os.pipe()
        try:
            self._process = _start(argv, theirs)
        except BaseException:
            os.close(writing)
            raise
        finally:
            os.close(theirs)
        self._errors = b""
        self._listener = threading.Thread(target=self._keep_errors, daemon=True)
        self._listener.start()
        self._output = cast(IO[bytes], self._process.stdout)
        try:
            self._check_version(self._greeting(_PROMPT_S if may_prompt else _GREETING_S))
        except BaseException:
            os.close(writing)
            self._end(patience_s=0)
            raise
        self.channel = Channel(self._output.fileno(), writing, silent_s=SILENT_S, trusting=False)

    def close(self, *, is_answering: bool) -> None:
        """Hangs up, at which the agent ends."""
        self.channel.close()
        self._end(_EXIT_S if is_answering else 0)

    def last_words(self) -> str:
        """Gives the last line that ssh or the agent wrote to stderr, once they have ended."""
        self._listener.join(_EXIT_S)
        lines = self._errors.decode(errors="replace").strip().splitlines()
        return printable(lines[-1]).rstrip(".") if lines else ""

    def _greeting(self, within_s: float) -> str:
        """Gives the agent's version. It reads a byte at a time, since frames follow."""
        deadline, line = time.monotonic() + within_s, bytearray()
        poller = select.poll()
        poller.register(self._output, select.POLLIN)
        for _ in range(_MOST_BEFORE_GREETING):
            if not poller.poll(max(0, deadline - time.monotonic()) * 1000):
                break
            byte = os.read(self._output.fileno(), 1)
            if not byte:
                raise self._failure()
            line += byte
            if byte == b"\n":
                if found := _GREETING_LINE.fullmatch(line):
                    return printable(found[1].decode(errors="replace"))
                line.clear()
        raise Unreachable(f"autotune did not start on {self._host}.", self._try_by_hand)

    def _check_version(self, theirs: str) -> None:
        if theirs != own_version():
            raise self._other_version(theirs)

    def _other_version(self, theirs: str) -> DoesNotFit:
        return DoesNotFit(
            f"The client host {self._host} has another version of autotune: {theirs}, "
            f"and this is {own_version()}.",
            "Install the same version on both machines.",
        )

    def _failure(self) -> RunFailed | DoesNotFit:
        """Makes the error for an ssh that ended before the agent had greeted us."""
        with suppress(subprocess.TimeoutExpired):
            self._process.wait(_EXIT_S)
        code, words = self._process.returncode, self.last_words()
        if code == _NOT_FOUND:
            return DoesNotFit(
                f"The client host {self._host} has no autotune on its PATH.",
                "Install the same version there, and link its `autotune` into ~/.local/bin or "
                "/usr/local/bin.",
            )
        if code == _USAGE and b"No such command" in self._errors:
            return self._other_version("an older one")
        cause = words or f"ssh ended with code {code}"
        return Unreachable(f"Cannot start the client on {self._host}: {cause}.", self._try_by_hand)

    @property
    def _try_by_hand(self) -> str:
        return f"See that `ssh {self._host} true` works, without sudo and without a question."

    def _keep_errors(self) -> None:
        with cast(IO[bytes], self._process.stderr) as pipe:
            while part := os.read(pipe.fileno(), _KEPT_ERROR_BYTES):
                self._errors = (self._errors + part)[-_KEPT_ERROR_BYTES:]

    def _end(self, patience_s: float) -> None:
        # Asked first, so that it ends its ProxyCommand and gives the terminal back.
        for end, wait_s in ((self._process.terminate, patience_s), (self._process.kill, _EXIT_S)):
            try:
                self._process.wait(wait_s)
            except subprocess.TimeoutExpired:
                end()
        self._process.wait()
        self._output.close()


def _start(argv: list[str], stdin: int) -> subprocess.Popen[bytes]:
    pipe = subprocess.PIPE
    try:
        return subprocess.Popen(argv, stdin=stdin, stdout=pipe, stderr=pipe, **as_sudo_caller())
    except (FileNotFoundError, PermissionError):
        raise DoesNotFit(
            "--client-host needs ssh, and there is none on PATH.", "Install OpenSSH's client."
        ) from None
