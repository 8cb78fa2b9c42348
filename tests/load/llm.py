"""Language models for the load's tests: a real process that sleeps, and one on a made-up clock."""

import heapq
import json
import math
import subprocess
import sys
from collections import deque
from contextlib import contextmanager
from itertools import count
from pathlib import Path
from unittest.mock import patch

from autotune.files.load_section import LoadSpec
from autotune.files.slo import Slo
from autotune.load.client import streaming
from autotune.load.client.messages import Job, Route
from autotune.load.client.pool import codec_maker
from autotune.load.drive import recorder, stages
from autotune.load.drive.run import run_load
from autotune.load.preparing import prepare
from autotune.load.traffic import Target
from tests import llm_server
from tests.load import simulation
from tests.support import autotune_json

COMMAND = [sys.executable, "-S", llm_server.__file__]
_ROUTE = Route(0, None, "localhost", "/", grpc=False)
_TOKEN = llm_server.chunk({"choices": [{"delta": {"content": " word"}}]})
_ROLE = llm_server.chunk({"choices": [{"delta": {"role": "assistant"}}]})


@contextmanager
def serving(*flags):
    """Runs tests/llm_server.py, and yields its address."""
    command = [*COMMAND, "--log", "requests.jsonl", *map(str, flags)]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as server:
        try:
            yield f"127.0.0.1:{int(server.stdout.readline())}"
        finally:
            server.kill()


def received():
    """Gives the path, the headers and the body of each request that `serving` got."""
    return [json.loads(line) for line in Path("requests.jsonl").read_text().splitlines()]


def bench(url, *flags, protocol="openai-chat"):
    timing = ("--warmup", "0s", "--duration", "0.2s")
    return ("bench", "-u", url, "--protocol", protocol, *timing, *flags)


def level(url, *flags, protocol="openai-chat", **options):
    (only,) = autotune_json(*bench(url, *flags, protocol=protocol), **options)["levels"]
    return only


def traffic_of(protocol="openai-chat", model="", **load):
    return prepare(Target(protocol, model), LoadSpec(**load), None, seed=0)


class SimulatedModel(simulation.Simulation):
    """Streams real bytes to the real client, on the made-up clock.

    Each other reply that is being written adds `crowding` to the time of a token, and at most
    `slots` are written at once. `ttft` may be a function of the request's number.
    """

    def __init__(self, ttft, tpot, crowding=0.0, slots=math.inf, tokens_an_event=1):
        super().__init__(server=None)
        self.ttft = ttft if callable(ttft) else lambda number: ttft
        self.tpot, self.crowding, self.step = tpot, crowding, tokens_an_event
        self.slots, self.writing, self.waiting = slots, 0, deque()

    def load(self, slo=None, **spec):
        spec = {"request_distribution": "constant", "prompt_tokens": 8} | spec
        with (
            patch.object(stages, "time", self),
            patch.object(recorder, "time", self),
            patch.object(simulation.sender, "monotonic", self.monotonic),
            patch.object(streaming, "monotonic", self.monotonic),
        ):
            return run_load(traffic_of(**spec), self, LoadSpec(**spec), slo=Slo(**slo or {}))

    def senders(self, job, most_in_flight):
        return _Senders(job, self)

    def reply_to(self, body, codec):
        """Feeds a reply to the codec, and yields the seconds until each further piece."""
        tokens, number = body["max_tokens"], self.arrivals
        self.arrivals += 1
        yield self.ttft(number)
        codec.feed(_TOKEN)
        for _ in range(self.step, tokens, self.step):
            yield self.step * (self.tpot + self.crowding * (self.writing - 1))
            codec.feed(_TOKEN)
        prompt = len(llm_server.words_of(body))
        usage = {"completion_tokens": tokens, "prompt_tokens": prompt}
        last = {"choices": [{"delta": {}, "finish_reason": "length"}], "usage": usage}
        codec.feed(llm_server.chunk(last) + b"0\r\n\r\n")


class _Senders(simulation._Senders):
    def _new_handle(self):
        self._simulation.clients.append(_Client(self._simulation, busy=0))
        return self._simulation.clients[-1]


class _Client(simulation._Client):
    """Its `in_flight` is a heap of (when the next piece comes, order, codec, reply)."""

    def tell(self, message):
        if isinstance(message, Job):
            self._new_codec, self._order = codec_maker(_ROUTE, message.payloads), count()
        super().tell(message)

    def send(self, call):
        codec = self._new_codec(self._sender)
        codec.start(call)
        body = json.loads(codec.out[0].partition(b"\r\n\r\n")[2])
        codec.feed(llm_server.HEAD + _ROLE)
        self._simulation.waiting.append((codec, self._simulation.reply_to(body, codec)))
        self.deliver()

    def deliver(self):
        model = self._simulation
        while self.in_flight and self.in_flight[0][0] <= model.now:
            self._go_on(*heapq.heappop(self.in_flight)[2:])
        while model.waiting and model.writing < model.slots:
            model.writing += 1
            self._go_on(*model.waiting.popleft())

    def _go_on(self, codec, reply):
        wait = next(reply, None)
        if wait is None:
            self._simulation.writing -= 1
        else:
            due = self._simulation.now + wait
            heapq.heappush(self.in_flight, (due, next(self._order), codec, reply))

    def _codecs(self):
        writing = [each[2] for each in self.in_flight]
        return writing + [codec for codec, _ in self._simulation.waiting]

    def oldest(self):
        starts = (call[0] for codec in self._codecs() for call in codec.calls())
        return min(starts, default=math.inf)

    def cancel(self, before):
        return [call for codec in self._codecs() for call in codec.cancel(before)]
