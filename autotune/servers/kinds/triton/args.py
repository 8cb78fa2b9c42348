"""The user's own flags for Triton, and which of them a trial or a rehearsal goes without."""

import re
from collections.abc import Sequence

from autotune.errors import BadInput, Problem
from autotune.files.server_section import ServerSpec
from autotune.servers.kinds.triton.endpoints import ENDPOINTS
from autotune.servers.kinds.triton.flags import (
    REPOSITORY,
    Flag,
    is_on,
    last_of,
    read_flags,
    values_of,
)
from autotune.servers.kinds.triton.knobs import THREADS
from autotune.servers.kinds.triton.models import ONNX, Model
from autotune.servers.refusals import NO_TLS, refuse_relative
from autotune.servers.server import Share

TAKEN = {REPOSITORY: "server.repositories", "load-model": "server.load_models"}
# No server that a study starts gets these. They would write the live server's files, answer from
# its cache, take its connections, or shut the load generator out.
_LIVE_ONLY = (
    *(f"trace-{name}" for name in ("config", "file", "level", "rate", "count", "log-frequency")),
    *(f"grpc-{name}" for name in ("use-ssl", "use-ssl-mutual", "restricted-protocol")),
    *(f"grpc-{name}" for name in ("server-cert", "server-key", "root-cert")),
    "http-restricted-api",
    "reuse-http-port",
    "reuse-grpc-port",
    "log-file",
    "cache-config",
    "response-cache-byte-size",
)
# A trial goes without these too. They would open a port, or hide a model that did not load.
_NOT_IN_TRIALS = (
    *(f"allow-{name}" for name in (*ENDPOINTS, "gpu-metrics", "cpu-metrics")),
    *(f"{name}-address" for name in ENDPOINTS),
    "model-control-mode",
    "repository-poll-secs",
    "exit-on-error",
)
_PORT_FLAGS = tuple(f"{name}-port" for name in ENDPOINTS)


class TritonArgs:
    """The user's flags for Triton, checked for any that a study cannot keep."""

    def __init__(self, words: Sequence[str], *, has_directory: bool) -> None:
        self.flags, stray = read_flags(words)
        if stray:
            raise BadInput(
                f"server.args: {stray[0]!r} is not a flag.", "Write each like --log-verbose=1."
            )
        for name, key in TAKEN.items():
            if self.all(name):
                raise BadInput(f"server.args: the study sets --{name}.", f"Give it in {key}.")
        for flag in self.flags:
            if flag.name.endswith(("-file", "-directory", "-cert", "-key")) and not has_directory:
                refuse_relative(flag.name, flag.value or "")

    def all(self, name: str) -> list[str]:
        """Returns every value that a flag was given, in order."""
        return values_of(self.flags, name)

    def last(self, name: str) -> str:
        """Returns the last value that a flag was given, or an empty string."""
        return last_of(self.flags, name)

    def inert_knobs(self, model: Model) -> dict[str, Problem]:
        """Returns the model's knobs that do nothing under these flags, each with the reason."""
        pool = rf"{ONNX},enable-global-threadpool=(1|true|on)"
        if model.backend != ONNX or not any(
            re.fullmatch(pool, each, re.IGNORECASE) for each in self.all("backend-config")
        ):
            return {}
        problem = Problem(
            "with enable-global-threadpool, Triton passes over a model's own thread counts",
            "To tune them, take that flag out of server.args.",
        )
        return dict.fromkeys(THREADS[ONNX], problem)

    def words(self, share: Share) -> list[str]:
        """Returns the user's flags that a launch keeps, without the ports."""
        flags = [flag for flag in self.flags if flag.name not in _PORT_FLAGS]
        if share.is_private:
            flags = [flag for flag in flags if not _is_live_only(flag)]
        if share.for_trial:
            flags = [flag for flag in flags if flag.name not in _NOT_IN_TRIALS]
        return list(map(str, flags))

    def problems(self) -> list[Problem]:
        """Returns a warning if the flags turn on TLS, which a trial goes without."""
        if is_on(self.flags, "grpc-use-ssl") or is_on(self.flags, "grpc-use-ssl-mutual"):
            return [NO_TLS]
        return []


def _is_live_only(flag: Flag) -> bool:
    # Two servers with one prefix would meet in each other's shared memory.
    shared = flag.name == "backend-config" and "shm-region-prefix-name" in (flag.value or "")
    return shared or flag.name in _LIVE_ONLY


def args_of(spec: ServerSpec) -> TritonArgs:
    """Reads the flags of a `server` section."""
    return TritonArgs(spec.args, has_directory=bool(spec.image or spec.directory))
