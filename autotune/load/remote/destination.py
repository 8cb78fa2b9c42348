"""Has a client host send a load, while its windows and its replies are judged here."""

from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from autotune.load.client.messages import CLOSED, NO_CONNECTION, UNANSWERED, Job, Pace, Report, Tls
from autotune.load.drive.client_limits import Ceiling
from autotune.load.drive.clients import Senders
from autotune.load.drive.destinations import Listeners
from autotune.load.remote.calls import Room
from autotune.load.remote.channel import Garbled
from autotune.load.remote.client_host import ClientHost, ClientLost
from autotune.load.remote.untrusted import Asked, on_our_clock, printable
from autotune.load.traffic import Traffic

_MAY_BE_THE_NETWORK = {NO_CONNECTION, CLOSED, UNANSWERED}


class RemoteListeners(Listeners):
    """Reaches servers on this host from a client host. Only the probes are sent from here."""

    def __init__(self, addresses: Sequence[str], client: ClientHost) -> None:
        super().__init__(addresses)
        self._client = client

    def senders(self, job: Job, most_in_flight: int) -> Senders:
        return RemoteSenders(job, self._client, most_in_flight)

    def ceiling(self, traffic: Traffic) -> Ceiling:
        client = self._client
        requests, cause, remedy = client.call(Ceiling, "ceiling", traffic.protocol.grpc, len(self))
        return Ceiling(max(1, requests), f"on {client.name}, {printable(cause)}", printable(remedy))


class RemoteSenders(Senders):
    """Stands for the senders that the agent directs. Every time that it shows is on our clock."""

    def __init__(self, job: Job, client: ClientHost, most_in_flight: int) -> None:
        client.hand_over(job.payloads)
        files = _contents(job.route.tls)
        room = client.call(Room, "begin", job._replace(payloads=[]), files, most_in_flight)
        super().__init__(job, None, first=room.first, most=room.most)
        self._client, self._asked, self._size = client, Asked.of(job), 0
        # Once for each load: clocks drift apart too slowly to matter within one.
        self._offset_s, self.round_trip_s = client.clock()
        self._met_silence = False

    def __len__(self) -> int:
        return self._size

    def grow(self, size: int) -> None:
        self._client.call(object, "grow", size)
        self._size = size

    def set_pace(self, whole: Pace) -> list[Report]:
        turn, offset_s = whole.turn, self._offset_s
        turn = turn._replace(origin=turn.origin - offset_s, since=turn.since - offset_s)
        return self._reports("set_pace", whole._replace(until=whole.until - offset_s, turn=turn))

    def ask(self, last: bool = False) -> list[Report]:
        reports = self._reports("ask", last)
        # ssh may take another way than the load, and so outlive the load's.
        if last and self._met_silence and (cause := self._client.why_cut_off()):
            raise ClientLost(f"the client host {self._client.name} was cut off ({cause})")
        return reports

    def close(self) -> None:
        with suppress(ClientLost):  # its agent then ends them itself
            self._client.call(object, "end")

    def _reports(self, name: str, argument: object) -> list[Report]:
        theirs = self._client.call(list[Report], name, argument)
        with self._client.checking():
            if len(theirs) != len(self):
                raise Garbled("the wrong number of reports")
            reports = [on_our_clock(report, self._asked, self._offset_s) for report in theirs]
        self._met_silence |= any(_MAY_BE_THE_NETWORK & report.words.keys() for report in reports)
        return self._noted(reports)


def _contents(tls: Tls | None) -> dict[str, bytes]:
    """Reads the files that the client's TLS needs, since the client host has none of them."""
    paths = {"cacert": tls.cacert, "cert": tls.cert, "key": tls.key} if tls else {}
    return {name: Path(path).read_bytes() for name, path in paths.items() if path}
