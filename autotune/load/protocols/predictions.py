"""Asks a language model what it expects after some fixed prompts, and how long a request may be."""

import json
import math
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from autotune.load.client.messages import Route
from autotune.load.client.one_call import send_one
from autotune.load.protocols.control import get_json
from autotune.load.protocols.protocol import NotReady, Protocol, json_payload, plain_words

TOKENS = 6  # of each reply. Only the later ones are read from the cache
LIKELIEST = 5  # tokens at each step, which is the most that OpenAI's completions allow
TIMEOUT_S = 300.0
_TOO_LATE = "no answer came in time"
_UNREADABLE = (ValueError, LookupError, TypeError, AttributeError, OverflowError, RecursionError)

# Some have one likely ending, for a server that tells only its text. The others have many, and
# so show a small change. The last is long, since a fault of the cache grows with the context.
PROMPTS = (
    "Monday, Tuesday, Wednesday,",
    "One, two, three, four, five,",
    "The capital of France is",
    "def add(a, b):\n    return",
    "Water freezes at a temperature of",
    "When the old ship finally reached the harbour, the",
    "The best way to learn a new language is to",
    "El libro que estoy leyendo trata de",
    "A database index speeds up queries because",
    "Mara kept the lighthouse on the northern island for eleven years. Every evening she climbed "
    "the ninety steps, cleaned the great lens, and wrote the weather in a green notebook. Her "
    "brother Tomas brought bread and letters by boat on Fridays, unless the sea was too rough. One "
    "winter a storm broke the radio, and no boat came for three weeks. When the wind dropped at "
    "last, she saw a sail in the south, and knew at once that it was",
)


@dataclass(frozen=True)
class Way:
    """How a server is asked."""

    chat: bool
    probabilities: bool


# Completions come first, since a chat's reply tends to begin alike whatever was asked.
WAYS = (
    Way(chat=False, probabilities=True),
    Way(chat=True, probabilities=True),
    Way(chat=False, probabilities=False),
    Way(chat=True, probabilities=False),
)


@dataclass(frozen=True)
class Step:
    """One token of a reply."""

    token: str
    likeliest: dict[str, float]  # the probability of each token that might have stood here


@dataclass(frozen=True)
class Prediction:
    """The greedy reply to one prompt."""

    text: str = ""
    steps: tuple[Step, ...] = ()
    fault: str | None = None  # why there is none


@dataclass(frozen=True)
class Predictions:
    way: Way
    replies: tuple[Prediction, ...]  # one for each of PROMPTS


@dataclass(frozen=True)
class Examiner:
    """Puts questions to one server that is ready. None of them is timed."""

    protocol: Protocol
    route: Route  # of its load
    address: str

    def context_tokens(self) -> int | None:
        """Reads how many tokens one request may have, from a server that tells."""
        with suppress(NotReady, *_UNREADABLE):  # llama.cpp
            return int(self._get("/props")["default_generation_settings"]["n_ctx"])
        with suppress(NotReady, *_UNREADABLE):  # vLLM and SGLang
            models = self._get(_beside(self.protocol.path(), "/models"))["data"]
            return max(int(model.get("max_model_len") or 0) for model in models) or None
        return None

    def predictions(self, way: Way | None = None) -> Predictions | None:
        """Asks in that way, or in the best that the server takes. It is None if it takes none."""
        way = way or next(filter(self._takes, WAYS), None)
        if way is None:
            return None
        # All at once, so that they are batched as a load's requests are.
        pool = ThreadPoolExecutor(len(PROMPTS))
        try:
            replies = list(pool.map(lambda prompt: self._ask(prompt, way), PROMPTS))
        finally:
            pool.shutdown(wait=False)  # on Ctrl-C, they end with the server
        for index, reply in enumerate(replies):
            if reply.fault not in (None, _TOO_LATE):  # a small cache may not hold them all at once
                replies[index] = self._ask(PROMPTS[index], way)
        return Predictions(way, tuple(replies))

    def _get(self, path: str) -> Any:
        access = self.protocol.target.access
        return get_json(self.address, path, TIMEOUT_S, access)

    def _takes(self, way: Way) -> bool:
        reply = self._ask(PROMPTS[0], way)
        return bool(reply.steps if way.probabilities else reply.text.strip())

    def _ask(self, prompt: str, way: Way) -> Prediction:
        body = _body(prompt, way)
        if self.protocol.target.model_name:
            body["model"] = self.protocol.target.model_name
        path = _beside(self.route.path, "/chat/completions" if way.chat else "/completions")
        ending = send_one(self.route._replace(path=path), json_payload(body), TIMEOUT_S)
        if ending is None:
            return Prediction(fault=_TOO_LATE)
        if not isinstance(ending, bytes):
            return Prediction(fault=f"{ending[0]}: {plain_words(ending[1])}")
        try:
            return read_prediction(ending)
        except _UNREADABLE:
            return Prediction(fault="the reply cannot be read")


def _beside(path: str, route: str) -> str:
    """Gives another of OpenAI's routes, under the same base and with the same query."""
    path, mark, query = path.partition("?")
    return path.removesuffix("/completions").removesuffix("/chat") + route + mark + query


def _body(prompt: str, way: Way) -> dict[str, Any]:
    body: dict[str, Any] = {"max_tokens": TOKENS, "temperature": 0, "stream": False}
    if way.chat:
        body["messages"] = [{"role": "user", "content": prompt}]
        wanted: dict[str, Any] = {"logprobs": True, "top_logprobs": LIKELIEST}
    else:
        body["prompt"] = prompt
        wanted = {"logprobs": LIKELIEST}
    return body | wanted if way.probabilities else body


def read_prediction(reply: bytes) -> Prediction:
    """Reads a whole reply of either route."""
    choice = json.loads(reply.decode(errors="replace"))["choices"][0]
    message = choice.get("message") or {}
    parts = (message.get(key) for key in ("reasoning_content", "reasoning", "content"))
    text = choice.get("text") or next(filter(None, parts), "")
    told = choice.get("logprobs") or {}
    if told.get("content"):  # chat's form, which llama.cpp has on both routes
        steps = [
            _step(each["token"], [(top["token"], top["logprob"]) for top in each["top_logprobs"]])
            for each in told["content"]
        ]
    else:
        tops = zip(told.get("tokens") or (), told.get("top_logprobs") or (), strict=False)
        steps = [_step(token, list((top or {}).items())) for token, top in tops]
    has_any = any(step.likeliest for step in steps)
    return Prediction(_storable(text), tuple(steps) if has_any else ())


def _step(token: str, logarithms: Sequence[tuple[str, float | None]]) -> Step:
    likeliest: dict[str, float] = {}
    for text, logarithm in logarithms:
        # A broken model gives NaN, which JSON may turn into null. Two tokens may look alike.
        if logarithm is not None and not math.isnan(logarithm):
            name = _storable(text)
            likeliest[name] = likeliest.get(name, 0) + math.exp(logarithm)
    return Step(_storable(token), likeliest)


def _storable(text: str) -> str:
    """Spells out any half of a character, which a token may be."""
    return text.encode(errors="backslashreplace").decode()
