"""Defines what the tuner and a client process say to each other."""

import math
import pickle
import socket
from typing import IO, Any, NamedTuple

# The kinds of error that are ours. The rest are named by the server's status.
NO_CONNECTION = "no connection"
CLOSED = "connection closed"
TRUNCATED = "truncated reply"
EMPTY = "empty reply"
MALFORMED = "malformed reply"
WRONG = "wrong output"
UNANSWERED = "unanswered"
UNSENT = "unsent"
RAISED = "runtime error"
TLS_FAILED = "TLS error"
STREAM_ERROR = "error in the stream"
SHORT = "short reply"

Fault = tuple[str, str]  # the kind of error, and the words for it

MOST_LATE_S = 3.0  # an open loop gives up on a request that it cannot send by then
SMALL_BYTES = 2**14  # a reply up to this size is never passed over for want of memory or time
LATE_S = 0.005  # a send that leaves later than this after its time counts as late


# Bytes of a request that are stamped together: each one's offset from the end, and its values.
Wheel = tuple[tuple[int, bytes], ...]


class Payload(NamedTuple):
    """Holds one request, encoded and ready to send."""

    body: bytes
    headers: tuple[tuple[str, str], ...] = ()  # for HTTP/1.1
    wheels: tuple[Wheel, ...] = ()  # turning them makes other requests of it
    streamed: bool = False  # its reply is a language model's events
    # In a mix:
    part: int = 0
    path: str = ""  # in place of the route's


class Tls(NamedTuple):
    """Says how a server's certificate is checked, and which one the client shows."""

    name: str  # that the server's must be for
    cacert: str | None = None  # None trusts the system's authorities
    insecure: bool = False
    cert: str | None = None
    key: str | None = None


class Route(NamedTuple):
    """Says where a client connects to, and how it addresses its requests there."""

    family: int
    socket_address: Any
    authority: str
    path: str
    grpc: bool
    headers: tuple[tuple[str, str], ...] = ()  # the user's own
    tls: Tls | None = None
    over: socket.socket | None = None  # a connection that is open already, for one untimed call

    def new_socket(self) -> socket.socket:
        return self.over.dup() if self.over else socket.socket(self.family)


# For a worker that calls its runtime itself.
NO_ROUTE = Route(family=0, socket_address=None, authority="", path="", grpc=False)


class Pattern(NamedTuple):
    """Says how the requests of an open loop bunch together."""

    burst: int = 1  # requests that are due at once
    seed: int = 0  # of the times of the bursts
    cycle: tuple[float, ...] = ()  # of a replay: each request's place in a lap, from 0 to 1


class Turn(NamedTuple):
    """Says which requests of a pattern are one sender's."""

    number: int = 0
    senders: int = 1
    origin: float = 0  # when the pattern began
    since: float = 0  # when these turns take over from the earlier ones


class Mix(NamedTuple):
    """Tells a sender how a job's requests are shared among parts. Each tuple has one for a part."""

    shares: tuple[float, ...]
    sent: tuple[int, ...]  # the requests that the server has had, from which to go on
    by_content: tuple[bool, ...]  # as for a Job
    by_chance: bool  # the shares hold only in the long run
    sender: int = 0  # which one this is
    senders: int = 1  # the most that there will be


class Job(NamedTuple):
    """Tells a sender what to send and where. It is the first message of a load."""

    route: Route
    payloads: list[Payload]
    first_payload: int
    seed: str
    poisson: bool
    timeout: float
    by_content: bool  # tell replies apart by their bytes, and not just by their size
    turns_over: bool = False  # connections are replaced, so that they reach every worker
    warmup_s: float | None = None  # if the user chose it
    other_routes: tuple[Route, ...] = ()  # to the replicas after the first
    pattern: Pattern | None = None
    mix: Mix | None = None


class Pace(NamedTuple):
    """Tells a sender how many requests to keep in flight, or how often to send one."""

    slots: int  # the most requests in flight
    rate: float | None  # None for a closed loop
    until: float = math.inf  # the end of an open loop's schedule
    phase: float = 0  # seconds to the first send, so that constant schedules interleave
    kept: tuple[int, ...] = ()  # for each route, the slots that no other may use
    most_slots: int = 0  # that an open loop may grow to, where the server is slow
    turn: Turn = Turn()


class Ask(NamedTuple):
    """Asks a sender for a report. The `last` one ends the load."""

    last: bool = False


class Try(NamedTuple):
    """Asks a runtime's worker for one call, outside any load."""

    body: bytes
    whole: bool  # or a sample of wide outputs will do


class AskFailure(NamedTuple):
    """Asks a function's worker for the first failure of the user's code, if there was one."""


class CodeFailure(NamedTuple):
    """Says how the user's code failed."""

    cause: str
    remedy: str
    traceback: str  # of the user's frames alone


class FailedRequests(NamedTuple):
    """Counts requests that were due at about `start` and failed in the same way."""

    start: float
    kind: str
    requests: int
    part: int = 0  # of a mix


class StreamTimes(NamedTuple):
    """Says when the tokens of one good, streamed reply came, and how many they were."""

    first: float
    last: float
    output_tokens: int
    prompt_tokens: int  # or 0, if the server does not say
    cached_tokens: int | None
    gaps: bytes  # a double for each gap between two events with output
    counted: bool  # the server counted the tokens; otherwise we counted its events
    streamed: bool  # or it came whole


class Streamed(bytes):
    """Stands for the body of a good, streamed reply, whose text is not kept."""

    times: StreamTimes

    def __new__(cls, times: StreamTimes) -> "Streamed":
        body = super().__new__(cls, b'{"finished":true}')
        body.times = times
        return body


class StreamRecord(NamedTuple):
    """Adds to a stream's times when its request was due, and when its reply ended."""

    start: float
    end: float
    times: StreamTimes


class Report(NamedTuple):
    """Says what ended since the last report. Times are `time.monotonic`, which processes share.

    A client decodes nothing. It sorts replies into forms, by payload and mark, and sends one
    example of each new form. The tuner decodes that, and so judges every reply of the form.
    """

    samples: bytes  # three doubles a reply: start, end, form
    # Form -> reply. Modulo (payloads + 1), a form is its payload; the last value means stamped.
    examples: dict[int, bytes]
    forms_forgotten: bool  # the next report starts its examples afresh
    latest: dict[int, bytes]  # request -> its latest reply; in the last report only
    failures: list[FailedRequests]
    words: dict[str, str]  # kind -> the first message
    late: int  # sends that left more than LATE_S after their time
    oldest: float  # the earliest start still owed an end, or infinity
    heard: float  # when the server last answered anything
    lost: str | None
    clock: float
    cpu_s: float
    # These are of the whole load so far.
    ignored_since: float = math.inf  # when a second request went out after the server was heard
    slowest_s: float = 0  # the longest that a reply has taken
    resent: int = 0  # requests that met a closed connection, and were sent again
    out_of_slots: bool = False  # an open loop needed more in flight than it may have
    exhausted: int = 0  # the errno of a connection that this host had no room for
    part_words: tuple[tuple[tuple[int, str], str], ...] = ()  # `words`, by part and kind
    streams: tuple[StreamRecord, ...] = ()  # of those that ended since the last report


def send(pipe: IO[bytes], message: object) -> None:
    pickle.dump(message, pipe, pickle.HIGHEST_PROTOCOL)
    pipe.flush()
