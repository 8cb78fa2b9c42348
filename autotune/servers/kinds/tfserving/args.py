"""The user's own flags for TF Serving: how it reads them, and which a trial goes without."""

import re
from collections.abc import Sequence

from autotune.errors import BadInput, Problem
from autotune.knobs import BATCH_LIMIT, EXECUTION_SIZE
from autotune.launch import Symbol, Template
from autotune.servers.kinds.tfserving.batching import TUNED
from autotune.servers.kinds.tfserving.knobs import INTER_OP, INTRA_OP
from autotune.servers.refusals import NO_TLS, refuse_relative, whole_flag
from autotune.servers.server import Port, Share

EMBEDDED_MODULE = "autotune.engines.tfserving"
SESSION = "tensorflow_session_parallelism"
PLATFORM = "platform_config_file"
PER_MODEL = "enable_per_model_batching_parameters"
REST_PORT = "rest_api_port"
SOCKET = "grpc_socket_path"
THREADS = "grpc_max_threads"
REST_THREADS = "rest_api_num_threads"
LEAST_THREADS = 1024
GRPC, REST = "tfserving-grpc", "tfserving-rest"
USUAL_PORT, USUAL_REST_PORT = 8500, 8501
PORT_STEP = 10  # between replicas that each have a REST port too
# The flags that a study sets itself, and where their values go in its file.
TAKEN = {
    "model_name": "server.model_name",
    "model_base_path": "server.model",
    "model_config_file": "server.models_file",
    "batching_parameters_file": "server.batching_file",
    **dict.fromkeys(("enable_batching", INTRA_OP, INTER_OP), "`baseline`"),
    SESSION: f"`baseline`, as {INTRA_OP} and {INTER_OP}",
}
_TLS = ("ssl_config_file", "use_alts_credentials")
_RETRIES = "max_num_load_retries"
_SWITCH = re.compile(
    r"(rest_api_)?enable_|(use|allow|force|prefer|flush|remove|enforce|skip|xla)_", re.ASCII
)


def read_flags(words: Sequence[str]) -> tuple[dict[str, str], list[str]]:
    """Returns each flag's last value, and the words that the server passes over, like `--a b`."""
    flags, ignored = {}, []
    for word in words:
        match = re.fullmatch(r"--(\w+)(?:=(.*))?", word, re.DOTALL)
        if match and (match[2] is not None or _SWITCH.match(match[1])):
            flags[match[1]] = "true" if match[2] is None else match[2]
        else:
            ignored.append(word)
    return flags, ignored


def is_on(value: str | None) -> bool:
    return value in ("true", "True", "1")


def inert_knobs(flags: dict[str, str]) -> dict[str, Problem]:
    """Returns the knobs that do nothing under these flags, each with the reason."""
    if flags.get(PLATFORM):
        problem = Problem(
            f"TF Serving takes threads and batching from --{PLATFORM}, so its flags do nothing",
            "To tune them, take that flag out of server.args.",
        )
        return dict.fromkeys(
            (INTRA_OP, INTER_OP, "enable_batching", EXECUTION_SIZE, *TUNED), problem
        )
    if is_on(flags.get(PER_MODEL)):
        problem = Problem(
            f"with --{PER_MODEL}, the model's own batching_params.pbtxt sets it",
            "To tune it, take that flag out of server.args.",
        )
        return dict.fromkeys((BATCH_LIMIT, EXECUTION_SIZE, "batch_timeout_micros"), problem)
    return {}


class TfServingArgs:
    """The user's flags for TF Serving, checked for any that a study cannot keep."""

    def __init__(self, words: Sequence[str], in_image: bool, over_rest: bool = False) -> None:
        self.flags, ignored = read_flags(words)
        if ignored:
            raise BadInput(
                f"server.args: TF Serving would pass over {ignored[0]!r}.",
                "Write each flag as one item, like --num_load_threads=4.",
            )
        if taken := TAKEN.keys() & self.flags.keys():
            name = min(taken)
            raise BadInput(f"server.args: the study sets --{name}.", f"Give it in {TAKEN[name]}.")
        for name, value in self.flags.items():
            if name.endswith("_file") and not in_image:
                refuse_relative(name, value)
        self._in_image, self._over_rest = in_image, over_rest
        port, rest_port, self._threads, self._rest_threads = (
            whole_flag(name, self.flags.get(name, "0"))
            for name in ("port", REST_PORT, THREADS, REST_THREADS)
        )
        self._port = port or USUAL_PORT
        if over_rest and "port" in self.flags:
            self._port = port  # 0 turns it off, which only the measured port cannot be
        self._rest_port = rest_port or (USUAL_REST_PORT if over_rest else 0)
        self.port_step = PORT_STEP if self._rest_port else 1

    def ports(self) -> list[Port]:
        """Returns the ports that real clients get, with the measured one first."""
        ports = [Port("gRPC", self._port, GRPC), Port("REST", self._rest_port, REST)]
        if self._over_rest:
            ports.reverse()
        return [port for port in ports if port.number]

    def words(self, share: Share, new_batching: bool) -> list[Template]:
        """Returns one replica's flags: the user's, with ours where those would not do.

        `new_batching` says that it batches otherwise than the user's own file does.
        """
        flags: dict[str, Template] = dict(self.flags)
        if share.is_private:
            for name in (SOCKET, *_TLS):  # the server would replace the live one's socket
                flags.pop(name, None)
            flags[_RETRIES] = "0"  # or a broken model takes five minutes to fail
        flags.setdefault(_RETRIES, "0")
        if share.for_trial:
            flags.pop(REST_PORT, None)
            flags |= self._private_addresses(share)
        else:
            flags |= self._public_addresses(share)
        if self._in_image:  # its entry point may open a REST port unasked
            flags.setdefault(REST_PORT, "0")
        flags |= {name: str(count) for name, count in self.threads(share, new_batching).items()}
        return [
            f"--{name}={value}" if isinstance(value, str) else (f"--{name}=", *value)
            for name, value in flags.items()
        ]

    def threads(self, share: Share, new_batching: bool) -> dict[str, int]:
        """Sizes each protocol's threads. A request holds one while it waits for its batch."""
        demand, usual = share.demand, 4 * max(share.cpus, share.visible_cpus)
        threads = {THREADS: self._threads}
        if new_batching or not self._admits(demand.concurrency):
            threads[THREADS] = max(self._threads, usual, _ample_threads(demand.in_flight))
        if self._over_rest or (self._rest_port and not share.for_trial):
            # These are all made at the start, and a request beyond them only waits.
            enough = max(self._rest_threads or usual, _threads_for(demand.concurrency))
            threads[REST_THREADS] = enough if new_batching else self._rest_threads or enough
        return threads

    def _private_addresses(self, share: Share) -> dict[str, Template]:
        """Gives a trial a socket in place of gRPC's port, which would open on every interface."""
        if share.open_at and not self._over_rest:  # a client host can reach no socket
            return {"port": (Symbol.PORT,)}
        flags: dict[str, Template] = {"port": "0", SOCKET: (Symbol.SOCKET,)}
        if self._over_rest:  # REST has no socket, and the server does not start without gRPC
            flags[REST_PORT] = (Symbol.PORT,)
        return flags

    def _public_addresses(self, share: Share) -> dict[str, Template]:
        names = {GRPC: "port", REST: REST_PORT}
        first, *others = self.ports()
        flags: dict[str, Template] = {names[str(first.protocol)]: (Symbol.PORT,)}
        for port in others:
            number = port.number + share.port_shift + share.replica * self.port_step
            flags[names[str(port.protocol)]] = str(number)
        channel = list(filter(None, self.flags.get("grpc_channel_arguments", "").split(",")))
        if not any(item.startswith("grpc.so_reuseport=") for item in channel):
            flags["grpc_channel_arguments"] = ",".join([*channel, "grpc.so_reuseport=0"])
        if share.rehearsal and not self._port:
            flags[SOCKET] = (Symbol.SOCKET,)
        elif share.replica and self.flags.get(SOCKET) and not share.rehearsal:
            flags[SOCKET] = f"{self.flags[SOCKET]}.{share.replica}"
        return flags

    def _admits(self, requests: int) -> bool:
        return self._threads >= _threads_for(requests)

    def problems(self, concurrency: int, in_flight: int) -> list[Problem]:
        """Returns warnings about the user's flags that a trial replaces or goes without."""
        problems = []
        if self._threads and not self._admits(concurrency):
            cause = (
                f"--{THREADS}={self._threads} would refuse some of {concurrency} requests at once, "
                f"so studies and exports have {_ample_threads(in_flight)} or more."
            )
            problems.append(Problem(cause))
        if self.flags.get(_TLS[0]) or is_on(self.flags.get(_TLS[1])):
            problems.append(NO_TLS)
        return problems


def _threads_for(requests: int) -> int:
    # It refuses calls beyond its limit (4 a CPU by default). A thread is still counted for a
    # moment after it has replied, hence twice the load.
    return 2 * requests + 2


def _ample_threads(requests: int) -> int:
    # gRPC makes threads only as calls need them, so a limit that is never met costs nothing.
    return max(LEAST_THREADS, 4 * _threads_for(requests))
