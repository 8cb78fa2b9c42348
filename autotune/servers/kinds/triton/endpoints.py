"""The ports that Triton opens under the user's flags, and the flags that place them."""

import secrets
from collections.abc import Sequence

from autotune.host.machine.listener import LOOPBACK
from autotune.launch import Symbol, Template
from autotune.servers.kinds.triton.flags import Flag, is_on, last_of
from autotune.servers.refusals import whole_flag
from autotune.servers.server import Port, Share

PROTOCOLS = {"kserve-grpc": "grpc", "kserve-http": "http"}
PORTS = {"http": 8000, "grpc": 8001, "metrics": 8002}  # open unless a flag closes them
_CLOUD_PORTS = {"sagemaker": 8080, "vertex-ai": 8080}  # closed by default; no flag gives an address
ENDPOINTS = PORTS | _CLOUD_PORTS
PORT_STEP = 10
EXPLICIT = "--model-control-mode=explicit"
_RESTRICTS = {"grpc": "grpc-restricted-protocol", "http": "http-restricted-api"}
_EVERYWHERE = ("", "0.0.0.0", "::", "[::]")
_TITLES = {"http": "HTTP", "grpc": "gRPC", "sagemaker": "SageMaker", "vertex-ai": "Vertex AI"}


class Endpoints:
    """Triton's endpoints. With `loopback`, those that take an address bind only that."""

    def __init__(self, flags: Sequence[Flag], protocol: str | None, *, loopback: bool) -> None:
        self._flags, self._loopback = flags, loopback
        self.protocol = protocol or ("kserve-grpc" if self._is_allowed("grpc") else "kserve-http")
        self._measured = PROTOCOLS[self.protocol]
        self._others = [name for name in ENDPOINTS if name != self._measured]
        self._numbers = {
            name: whole_flag(f"{name}-port", last_of(flags, f"{name}-port") or "0") or usual
            for name, usual in ENDPOINTS.items()
        }

    def ports(self) -> list[Port]:
        """Lists the ports that real clients find open, with the measured one first."""
        speaks = {name: protocol for protocol, name in PROTOCOLS.items()}
        return [
            Port(_TITLES.get(name, name), self._numbers[name], speaks.get(name), self._host(name))
            for name in self._open()
        ]

    def flags(self, share: Share) -> list[Template]:
        """Returns the flags for one replica's ports. A trial opens only the measured endpoint."""
        flags: list[Template] = [(f"--{self._measured}-port=", Symbol.PORT)]
        if share.for_trial:
            closed = (f"--allow-{name}=false" for name in self._others if name in PORTS)
            return [*flags, f"--{self._measured}-address={share.open_at or LOOPBACK}", *closed]
        if not self._is_allowed(self._measured):
            flags.append(f"--allow-{self._measured}=true")
        shift = share.port_shift + share.replica * PORT_STEP
        for name in self._others:
            if name in PORTS or self._is_allowed(name):
                flags.append(f"--{name}-port={self._numbers[name] + shift}")
        for name in PORTS:
            # A rehearsal's network has no address but loopback.
            if self._loopback or (share.rehearsal and self._host(name)):
                flags.append(f"--{name}-address={LOOPBACK}")
        return flags

    def guard_flags(self, share: Share, others: Sequence[str]) -> list[str]:
        """Locks the loading of models in a trial that the network reaches, if `others` allow it.

        Whoever can load a model can run code. The key is given to no one.
        """
        if not (share.open_at and EXPLICIT in others):
            return []
        return [f"--{_RESTRICTS[self._measured]}=model-repository:key={secrets.token_hex(16)}"]

    def _open(self) -> list[str]:
        return [self._measured, *filter(self._is_allowed, self._others)]

    def _is_allowed(self, name: str) -> bool:
        return is_on(self._flags, f"allow-{name}", default=name in PORTS)

    def _host(self, name: str) -> str | None:
        """Returns the one address that an endpoint binds, or None for every interface."""
        if name in _CLOUD_PORTS:
            return None
        if self._loopback:
            return LOOPBACK
        address = last_of(self._flags, f"{name}-address")
        if name == "metrics" and not address:
            return self._host("http")
        return None if address in _EVERYWHERE else address
