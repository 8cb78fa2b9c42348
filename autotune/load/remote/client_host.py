"""Keeps one study's connection to its client host, and makes it again when it is lost."""

import math
import socket
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from itertools import count
from typing import NamedTuple, TypeVar

from autotune.errors import DoesNotFit, RunFailed, Voided
from autotune.host.machine.own_address import address_towards
from autotune.host.root import read_or_empty
from autotune.load.client.messages import Payload
from autotune.load.remote.agent import BOOT_ID
from autotune.load.remote.calls import Answer, Facts, read_as
from autotune.load.remote.channel import Garbled, Silent
from autotune.load.remote.ssh import SILENT_S, Ssh, Unreachable
from autotune.load.remote.untrusted import printable
from autotune.units import format_duration

_ANSWER_S = 600.0  # for an agent that is alive. It may be taking in large requests
_LONGEST_PAUSE_S = 10.0  # between tries. An sshd may lock out whoever keeps failing to log in
_PINGS = 8

T = TypeVar("T")


class ClientLost(Voided):
    """The client host went away during a run."""


class Clock(NamedTuple):
    """Relates the client host's monotonic clock to ours."""

    offset_s: float  # to add to its times
    round_trip_s: float


class ClientHost:
    """The machine that sends a study's load. Nothing is started until `connect`."""

    def __init__(self, name: str, say: Callable[[str], None]) -> None:
        self.name = name
        self.address = ""  # ours, at which it reaches a trial
        self.may_listen_everywhere = False  # the user agreed, for a server that binds no address
        self._say = say
        self._ssh: Ssh | None = None
        self._payloads: list[Payload] | None = None  # that the agent holds
        self._why_gone: RunFailed | None = None  # once it has been waited for in vain

    def connect(self, *, may_prompt: bool = False) -> Facts:
        """Starts the agent, and sees that it can reach this host."""
        self.close()
        self._ssh = Ssh(self.name, may_prompt=may_prompt)
        try:
            facts = self.call(Facts, "describe")
            self.address = self._address_for(facts)
            self._check_reach()
        except ClientLost as lost:
            raise Unreachable(f"{_sentence(lost)}.", "Check the network, and try again.") from None
        except BaseException:
            self.close()
            raise
        self._why_gone = None
        return facts

    def close(self) -> None:
        self._hang_up(is_answering=True)

    def be_ready(self) -> None:
        """Sees that the agent answers before a run, or raises ClientLost.

        It raises RunFailed if the host has been waited for already.
        """
        if self._why_gone:
            raise RunFailed(
                f"The client host {self.name} was lost, and has not come back. "
                f"{self._why_gone.message}",
                "Finished runs are kept. When it is back, resume with the same --name.",
            )
        try:
            self._connect_unless_well()
        except Unreachable:
            raise ClientLost(f"the client host {self.name} could not be reached") from None

    def await_return(self, seconds: float) -> None:
        """Tries to connect again for so long. If that fails, `be_ready` ends the study."""
        deadline = time.monotonic() + seconds
        for attempt in count():
            try:
                self._connect_unless_well()
                return
            except Unreachable as error:
                if time.monotonic() > deadline:
                    self._why_gone = error
                    return
            if not attempt:
                wait = format_duration(round(seconds))
                self._say(f"The client host {self.name} is lost. Waiting up to {wait} for it.")
            time.sleep(max(0, min(attempt + 1, _LONGEST_PAUSE_S, deadline - time.monotonic())))

    def call(self, kind: type[T], name: str, *arguments: object) -> T:
        """Has the agent run one of its methods, and reads the result as `kind`."""
        if not self._ssh:
            raise ClientLost(f"the client host {self.name} was lost")
        with self.checking():
            self._ssh.channel.send([name, *arguments])
            answer = read_as(Answer, self._ssh.channel.receive(_ANSWER_S))
            if not answer.trouble:
                return read_as(kind, answer.value)
        message, remedy, is_passing = answer.trouble
        if is_passing:
            raise ClientLost(f"on the client host {self.name}: {printable(message).rstrip('.')}")
        raise RunFailed(f"On the client host {self.name}: {printable(message)}", printable(remedy))

    @contextmanager
    def checking(self) -> Iterator[None]:
        """Hangs up if the block fails, since the two ends may then be out of step."""
        try:
            yield
        except BaseException as error:
            ssh = self._hang_up(is_answering=False)
            if isinstance(error, Garbled):
                raise RunFailed(
                    f"The client host {self.name} sent {error}.",
                    "See that nothing else writes to the output of its ssh sessions, and that "
                    "its autotune is intact.",
                ) from None
            if isinstance(error, EOFError):
                cause = (ssh and ssh.last_words()) or "the connection closed"
            elif isinstance(error, Silent):
                cause = f"the link was silent for {format_duration(SILENT_S)}"
            elif isinstance(error, TimeoutError):
                cause = f"it gave no answer for {format_duration(_ANSWER_S)}"
            else:
                raise
            raise ClientLost(f"the client host {self.name} was lost ({cause})") from None

    def hand_over(self, payloads: list[Payload]) -> None:
        """Sends the requests of a load, unless the agent has them from the last one."""
        if payloads is not self._payloads:
            self.call(object, "keep", payloads)
            self._payloads = payloads

    def clock(self) -> Clock:
        """Reads the agent's clock a few times, and goes by the answer that came quickest.

        A time that is moved by the offset is never earlier than it really was, nor later than the
        moment at which we hear of it.
        """
        offset_s = round_trip_s = math.inf
        for _ in range(_PINGS):
            asked = time.monotonic()
            theirs = self.call(float, "clock")
            heard = time.monotonic()
            offset_s = min(offset_s, heard - theirs)
            round_trip_s = min(round_trip_s, heard - asked)
        with self.checking():
            if not math.isfinite(offset_s):
                raise Garbled("an impossible time")
        return Clock(offset_s, round_trip_s)

    def why_cut_off(self) -> str:
        """Says why the agent cannot open a connection to this host. It is empty if it can."""
        try:
            door = socket.create_server((self.address, 0))
        except OSError as error:
            return (error.strerror or "").lower()
        with door:
            return printable(self.call(str, "knock", *door.getsockname()))

    def _connect_unless_well(self) -> None:
        """Keeps a connection that works, since a new one cannot ask for a password."""
        with suppress(ClientLost, Unreachable):
            if self._ssh:
                self._check_reach()
                return
        self.connect()

    def _check_reach(self) -> None:
        if cause := self.why_cut_off():
            raise Unreachable(
                f"The client host {self.name} cannot reach this host at {self.address}: {cause}.",
                "Each run listens on a new port, so let it through the firewall to all of "
                "net.ipv4.ip_local_port_range.",
            )

    def _address_for(self, facts: Facts) -> str:
        if address := address_towards(facts.connection):
            return address
        raise DoesNotFit(
            f"This host has no IPv4 address that leads to the client host {self.name}.",
            "Give its IPv4 address, or set `AddressFamily inet` for it in your ssh config.",
        )

    def _hang_up(self, *, is_answering: bool) -> Ssh | None:
        ssh, self._ssh, self._payloads = self._ssh, None, None
        if ssh:
            ssh.close(is_answering=is_answering)
        return ssh


def is_this_machine(facts: Facts) -> bool:
    return facts.boot_id == read_or_empty(BOOT_ID)


def _sentence(lost: ClientLost) -> str:
    return str(lost)[:1].upper() + str(lost)[1:]
