"""Reads one streamed reply of an OpenAI-style server, and notes when its tokens came."""

import json
import re
from array import array
from itertools import pairwise
from typing import Any, NamedTuple

from autotune.load.client import messages
from autotune.load.client.messages import Fault, StreamTimes

# A role, or an empty text, is no output: some servers send one before they have done any work.
_OUTPUTS = ("content", "reasoning", "reasoning_content", "tool_calls", "function_call", "refusal")
_FAILED = ("error", "abort")  # as reasons to finish
_MOST_SILENT_TOKENS = 4  # the end token is not sent, and nor is a character that was cut off
_MOST_LINE_BYTES = 2**26
_MOST_WORDS = 2000
_TEXT = re.compile(rb'(?:[^"\\\n]|\\.)+')  # inside a JSON string
_KEY_AND_TEXT = re.compile(rb'"(?:content|text|reasoning(?:_content)?)": ?"(%s)"' % _TEXT.pattern)
_decode = json.JSONDecoder().raw_decode


class Asked(NamedTuple):
    """Says how long a request wants its reply to be."""

    most_tokens: int = 0  # or 0, if it does not say
    forced: bool = False  # it wants exactly that many


class EventReader:
    """Takes a reply's body piece by piece, and then says how the reply ended."""

    def __init__(self) -> None:
        self._unread = b""
        self._is_stream: bool | None = None  # until the first bytes show it
        self._output_at: list[float] = []  # for each event with output
        self._finished_at = 0.0
        self._finish_reason = ""
        self._output_tokens: int | None = None
        self._prompt_tokens: int | None = None
        self._cached_tokens: int | None = None
        self._fault: Fault | None = None
        self._frame: tuple[bytes, bytes] | None = None  # around the text of the latest token

    def feed(self, data: bytes, now: float) -> None:
        """Takes the bytes that arrived at `now`."""
        if self._frame:
            # Most events differ from the last only in their text, and need not be decoded.
            before, after = self._frame
            is_framed = data.startswith(before) and data.endswith(after)
            if is_framed and _TEXT.fullmatch(data, len(before), len(data) - len(after)):
                self._output_at.append(now)
                return
        outputs, was_between_events = len(self._output_at), not self._unread
        self._frame = None
        self._read_lines(data, now)
        is_one_token = len(self._output_at) == outputs + 1 and data.count(b"data:") == 1
        if is_one_token and was_between_events and not (self._unread or self._finish_reason):
            text = _KEY_AND_TEXT.search(data)
            self._frame = text and (data[: text.start(1)], data[text.end(1) :])

    def _read_lines(self, data: bytes, now: float) -> None:
        if self._fault:
            return
        data = self._unread + data
        if self._is_stream is None and data.strip():
            self._is_stream = not data.lstrip().startswith((b"{", b"<"))
        if self._is_stream:
            *lines, data = data.split(b"\n")
            for line in lines:
                if line:
                    self._read_line(line, now)
        self._unread = data
        if len(data) > _MOST_LINE_BYTES:
            self._fault = messages.MALFORMED, "an event has no end"

    def ending(self, asked: Asked, now: float) -> StreamTimes | Fault:
        """Gives the times and counts of a reply whose last byte came at `now`, or its fault."""
        if self._is_stream:
            self._read_lines(b"\n", now)
        elif self._is_stream is None:
            return messages.EMPTY, "the reply has no body"
        elif not self._fault:
            self._read_event(self._unread, now)
        if fault := self._fault or self._shortfall(asked):
            return fault
        times = self._output_at
        return StreamTimes(
            first=times[0] if times else self._finished_at,
            # The last tokens may have no text, and so no event of their own.
            last=max([self._finished_at, *times[-1:]]),
            output_tokens=self._output_tokens or len(times),
            prompt_tokens=self._prompt_tokens or 0,
            cached_tokens=self._cached_tokens,
            gaps=array("d", [later - earlier for earlier, later in pairwise(times)]).tobytes(),
            counted=bool(self._output_tokens),
            streamed=bool(self._is_stream),
        )

    def _shortfall(self, asked: Asked) -> Fault | None:
        """Says how a reply without an error event is still less than was asked for."""
        reason, tokens = self._finish_reason, self._output_tokens or 0
        if not reason:
            return messages.TRUNCATED, "the stream ended without a finish reason"
        if reason in _FAILED:
            return messages.STREAM_ERROR, f"the finish reason is {reason}"
        if tokens or not self._output_at:
            # A reply that fills the server's context also ends for its length.
            is_short = tokens < asked.most_tokens and (asked.forced or reason == "length")
        else:
            is_short = asked.forced and reason != "length"
        if is_short:
            got = f"{tokens or len(self._output_at):,} of {asked.most_tokens:,} tokens came"
            return messages.SHORT, f"{got}, with the finish reason {reason}"
        if not self._output_at and tokens > _MOST_SILENT_TOKENS:
            return messages.EMPTY, f"the server counted {tokens:,} tokens, and sent no text"
        return None

    def _read_line(self, line: bytes, now: float) -> None:
        if line.startswith(b"data:"):
            event = line[5:].strip()
            if event and event != b"[DONE]":
                self._read_event(event, now)
        elif line.startswith(b"error:"):  # from an older llama-server
            self._fault = self._fault or (messages.STREAM_ERROR, error_words(line[6:]))

    def _read_event(self, text: bytes, now: float) -> None:
        try:
            event = _decode(text.decode(errors="replace").lstrip())[0]
            if event.get("error") or event.get("object") == "error":
                self._fault = self._fault or (messages.STREAM_ERROR, error_words(text))
                return
            for choice in event.get("choices") or ():
                self._read_choice(choice, now)
            if usage := event.get("usage"):
                self._read_usage(usage)
            elif self._finish_reason and not self._output_tokens and "timings" in event:
                self._read_timings(event["timings"])
        except (ValueError, TypeError, AttributeError, LookupError, ArithmeticError, RuntimeError):
            shown = text[:_MOST_WORDS].decode(errors="replace")
            self._fault = self._fault or (messages.MALFORMED, f"not an OpenAI event: {shown}")

    def _read_choice(self, choice: dict[str, Any], now: float) -> None:
        delta = choice.get("delta") or choice.get("message")
        if any(map(delta.get, _OUTPUTS)) if delta else choice.get("text"):
            self._output_at.append(now)
        if not self._finish_reason and (reason := choice.get("finish_reason")):
            self._finish_reason, self._finished_at = str(reason), now

    def _read_usage(self, usage: dict[str, Any]) -> None:
        self._output_tokens = _count(usage.get("completion_tokens"))
        self._prompt_tokens = _count(usage.get("prompt_tokens"))
        details = usage.get("prompt_tokens_details") or {}
        self._cached_tokens = _count(details.get("cached_tokens"))

    def _read_timings(self, timings: dict[str, Any]) -> None:
        """Takes llama-server's own counts, which it sends even where it sends no usage."""
        self._output_tokens = _count(timings.get("predicted_n"))
        self._cached_tokens = _count(timings.get("cache_n"))
        self._prompt_tokens = (_count(timings.get("prompt_n")) or 0) + (self._cached_tokens or 0)


def _count(value: Any) -> int | None:
    if value is not None and not 0 <= value < 2**32:
        raise ValueError("not a count of tokens")
    return None if value is None else int(value)


def error_words(body: bytes) -> str:
    """Gives the message of an OpenAI-style error, or else the body as it is."""
    text = body.decode(errors="replace")
    try:
        error = json.loads(text)
        error = error.get("error") or error
        return error if isinstance(error, str) else str(error["message"])
    except (ValueError, AttributeError, LookupError, TypeError, RecursionError):
        return text[:_MOST_WORDS]
