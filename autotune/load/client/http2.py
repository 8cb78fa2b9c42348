"""One HTTP/2 connection that makes unary gRPC calls (RFC 9113). It does no I/O."""

import struct
from collections.abc import Iterable, Mapping

from autotune.load.client.codec import Broken, Call, Sink
from autotune.load.client.grpc_headers import ReplyHeaders, RequestHeaders
from autotune.load.client.messages import CLOSED, EMPTY, MALFORMED, TRUNCATED, Payload, Route

PREFACE = b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n"
DATA, HEADERS, RST_STREAM, SETTINGS, PING, GOAWAY, WINDOW_UPDATE = 0, 1, 3, 4, 6, 7, 8
CONTINUATION = 9
END_STREAM, ACK, END_HEADERS, PADDED, PRIORITY = 1, 1, 4, 8, 32
HEADER_TABLE_SIZE, ENABLE_PUSH, MAX_STREAMS, INITIAL_WINDOW, MAX_FRAME = 1, 2, 3, 4, 5
REFUSED_STREAM, CANCEL = 7, 8
DEFAULT_WINDOW, DEFAULT_FRAME, LARGEST = 65_535, 16_384, 2**31 - 1

_FRAME = struct.Struct(">IBI")  # length << 8 | type, flags, stream
_WORD = struct.Struct(">I")
_SETTING = struct.Struct(">HI")
_MESSAGE = struct.Struct(">BI")  # compressed or not, length
_head = _FRAME.pack
_MOST_RETRIES = 10


def frame(kind: int, flags: int, stream: int, content: bytes = b"") -> bytes:
    return _head(len(content) << 8 | kind, flags, stream) + content


def encode(route: Route, payload: Payload) -> bytes:
    return _MESSAGE.pack(0, len(payload.body)) + payload.body


class Http2:
    def __init__(self, route: Route, messages: Mapping[int, bytes], sink: Sink) -> None:
        # Our windows are as wide as can be, so a reply never waits for us.
        ours = _SETTING.pack(ENABLE_PUSH, 0) + _SETTING.pack(INITIAL_WINDOW, LARGEST)
        self.out: list[bytes | memoryview] = [
            PREFACE,
            frame(SETTINGS, 0, 0, ours),
            frame(WINDOW_UPDATE, 0, 0, _WORD.pack(LARGEST - DEFAULT_WINDOW)),
        ]
        self.room = LARGEST
        self.spent = False
        self.mid_reply = False
        self.returned: list[Call] = []
        self._messages = messages
        self._sink = sink
        self._request_headers = RequestHeaders(route)
        self._reply_headers = ReplyHeaders()
        self._greeted = False  # the server's first SETTINGS has come
        self._retired = False
        self._most_streams = LARGEST
        self._window = self._stream_window = DEFAULT_WINDOW
        self._most_frame = DEFAULT_FRAME
        self._next_stream = 1
        self._waiting: list[Call] = []  # for the server to say how many streams it allows
        self._streams: dict[int, tuple[Call, list[bytes]]] = {}
        self._unsent: dict[int, tuple[memoryview, int]] = {}  # the rest, and the stream's window
        self._received = 0
        self._rest = b""
        self._open_block: tuple[int, bytes] | None = None  # flags, and a header block so far

    def start(self, call: Call) -> None:
        self.room -= 1
        if not self._greeted or not self._most_streams:
            self._waiting.append(call)
            return
        stream = self._next_stream
        self._next_stream += 2
        self._streams[stream] = (call, [])
        block = self._request_headers.settled or self._request_headers.encode()
        opening = _head(len(block) << 8 | HEADERS, END_HEADERS, stream)
        message = self._messages[call[1]]
        size = len(message)
        if size <= self._window and size <= self._stream_window and size <= self._most_frame:
            self._window -= size
            self.out += (opening, block, _head(size << 8, END_STREAM, stream), message)
        else:
            self.out += (opening, block)
            self._unsent[stream] = (memoryview(message), self._stream_window)
            self._send_what_fits()
        if stream == LARGEST:
            self._retired, self.room = True, 0

    def _send_what_fits(self) -> None:
        for stream, (rest, window) in list(self._unsent.items()):
            while (size := min(len(rest), window, self._window, self._most_frame)) > 0:
                self.out += (
                    _head(size << 8, END_STREAM * (size == len(rest)), stream),
                    rest[:size],
                )
                rest, window = rest[size:], window - size
                self._window -= size
            if rest:
                self._unsent[stream] = (rest, window)
            else:
                del self._unsent[stream]
            if self._window <= 0:
                return

    def feed(self, data: bytes) -> None:
        data = self._rest + data
        start, size = 0, len(data)
        while start + 9 <= size:
            word, flags, stream = _FRAME.unpack_from(data, start)
            kind, end = word & 255, start + 9 + (word >> 8)
            if word >> 8 > DEFAULT_FRAME or not (self._greeted or kind == SETTINGS):
                raise Broken("the reply is not cleartext HTTP/2, which gRPC needs")
            if end > size:
                break
            content, start = data[start + 9 : end], end
            try:
                if kind == HEADERS:
                    self._on_headers(flags, stream & LARGEST, content)
                elif kind == DATA:
                    self._on_data(flags, stream & LARGEST, content)
                else:
                    self._on_control(kind, flags, stream & LARGEST, content)
            except (struct.error, IndexError):
                raise Broken(f"an HTTP/2 frame of type {kind} has the wrong size") from None
        self._rest = data[start:]
        if self._unsent:
            self._send_what_fits()
        self._count_room()

    def _count_room(self) -> None:
        held = len(self._streams) + len(self._waiting)
        # While no stream is allowed, calls wait here: more connections would fare no better.
        self.room = 0 if self._retired else max(0, (self._most_streams or LARGEST) - held)
        self.spent = self._retired and not held

    def _on_data(self, flags: int, stream: int, content: bytes) -> None:
        self._received += len(content)
        if self._received > LARGEST // 2:
            self.out.append(frame(WINDOW_UPDATE, 0, 0, _WORD.pack(self._received)))
            self._received = 0
        if entry := self._streams.get(stream):
            entry[1].append(_unpadded(content) if flags & PADDED else content)
            if flags & END_STREAM:
                self._end(stream, None, "")

    def _on_headers(self, flags: int, stream: int, block: bytes) -> None:
        if flags & (PADDED | PRIORITY):
            block = (_unpadded(block) if flags & PADDED else block)[5 if flags & PRIORITY else 0 :]
        if not flags & END_HEADERS:
            self._open_block = (flags & END_STREAM, block)
            return
        # Even a cancelled stream's block is decoded, as it may change the table.
        status, words = self._reply_headers.known.get(block) or self._reply_headers.decode(block)
        if (status or flags & END_STREAM) and stream in self._streams:
            self._end(stream, status, words)
            if not flags & END_STREAM:
                self._reset(stream)

    def _end(self, stream: int, status: str | None, words: str) -> None:
        call, parts = self._streams.pop(stream)
        if stream in self._unsent:
            self._reset(stream)
        message = b"".join(parts)
        if status is None:
            self._sink.fail(call, TRUNCATED, "the call ended without a gRPC status")
        elif status != "OK":
            self._sink.fail(call, status, words)
        elif len(message) <= _MESSAGE.size and not any(message):
            self._sink.fail(call, EMPTY, "the status is OK, but the reply holds nothing")
        elif message[0]:
            self._sink.fail(call, MALFORMED, "the reply is compressed, which was not asked for")
        elif message[1:5] != (len(message) - 5).to_bytes(4, "big", signed=True):
            self._sink.fail(call, TRUNCATED, "the reply is not as long as it says")
        else:
            self._sink.reply(call, message[5:])

    def _reset(self, stream: int) -> None:
        self._unsent.pop(stream, None)
        self.out.append(frame(RST_STREAM, 0, stream, _WORD.pack(CANCEL)))

    def _on_control(self, kind: int, flags: int, stream: int, content: bytes) -> None:
        if kind == WINDOW_UPDATE:
            more = _WORD.unpack(content)[0] & LARGEST
            if not stream:
                self._window += more
            elif stream in self._unsent:
                rest, window = self._unsent[stream]
                self._unsent[stream] = (rest, window + more)
        elif kind == PING and not flags & ACK:
            self.out.append(frame(PING, ACK, 0, content))
        elif kind == SETTINGS and not flags & ACK:
            self._on_settings(content)
        elif kind == CONTINUATION and self._open_block:
            (ends, block), self._open_block = self._open_block, None
            self._on_headers(ends | flags & END_HEADERS, stream, block + content)
        elif kind == RST_STREAM and stream in self._streams:
            code = _WORD.unpack(content)[0]
            # A busy server counts streams for a while after they end, so try another connection.
            self._retired |= code == REFUSED_STREAM
            words = f"RST_STREAM with error code {code}"
            self._drop(stream, words, never_begun=code == REFUSED_STREAM)
        elif kind == GOAWAY:
            last, code = struct.unpack_from(">II", content)
            words = f"GOAWAY with error code {code} {content[8:].decode(errors='replace')}"
            self._retired = True
            self.returned += self._waiting
            self._waiting = []
            for unseen in [number for number in self._streams if number > last & LARGEST]:
                self._drop(unseen, words.strip(), never_begun=True)

    def _drop(self, stream: int, words: str, *, never_begun: bool) -> None:
        (start, payload, turned_back), _ = self._streams.pop(stream)
        self._unsent.pop(stream, None)
        if never_begun and turned_back < _MOST_RETRIES:
            self.returned.append((start, payload, turned_back + 1))
        else:
            self._sink.fail((start, payload, turned_back), "stream reset", words)

    def _on_settings(self, content: bytes) -> None:
        for name, value in _SETTING.iter_unpack(content):
            if name == HEADER_TABLE_SIZE:
                self._request_headers.resize(value)
            elif name == MAX_STREAMS:
                self._most_streams = value
            elif name == MAX_FRAME:
                self._most_frame = min(max(value, DEFAULT_FRAME), 2**24 - 1)
            elif name == INITIAL_WINDOW:
                for stream, (rest, window) in self._unsent.items():
                    self._unsent[stream] = (rest, window + value - self._stream_window)
                self._stream_window = value
        self.out.append(frame(SETTINGS, ACK, 0))
        self._greeted = True
        waiting, self._waiting = self._waiting, []
        for call in waiting:
            self._count_room()
            if self.room:
                self.start(call)
            else:
                self.returned.append(call)

    def calls(self) -> Iterable[Call]:
        return [*(call for call, _ in self._streams.values()), *self._waiting]

    def cancel(self, before: float) -> list[Call]:
        cancelled = [call for call in self.calls() if call[0] < before]
        if cancelled:
            self._waiting = [call for call in self._waiting if call[0] >= before]
            for stream in [n for n, (call, _) in self._streams.items() if call[0] < before]:
                del self._streams[stream]
                self._reset(stream)
            self._count_room()
        return cancelled

    def close(self, kind: str, words: str) -> None:
        for call, parts in self._streams.values():
            self._sink.fail(call, TRUNCATED if parts and kind == CLOSED else kind, words)
        for call in self._waiting:
            self._sink.fail(call, kind, words)
        self._streams, self._waiting, self._unsent, self._retired = {}, [], {}, True
        self._count_room()


def _unpadded(content: bytes) -> bytes:
    return content[1 : len(content) - content[0]]
