"""OpenAI's chat and completions routes, streamed. The client itself reads their replies."""

from abc import abstractmethod
from typing import Any

from autotune.load.client.messages import Fault, Payload
from autotune.load.protocols.access import base_path
from autotune.load.protocols.protocol import Protocol, Target, json_payload
from autotune.load.replies.bodies import decode_body
from autotune.load.tensors import Tensors

Body = dict[str, Any]

LENGTH_KEYS = ("max_completion_tokens", "max_tokens")  # the first beats the second
UNFORCED = (
    "The server refuses ignore_eos, so the output's length is only a limit, and a reply may end "
    "sooner. Compare tokens a second, and not requests."
)
_FORCING = b'"ignore_eos":true,'


class OpenAi(Protocol):
    """Encodes prompts for one of the two routes."""

    streams = True
    route: str  # after /v1
    prompt_key: str

    def __init__(self, target: Target) -> None:
        super().__init__(target)
        self.can_force: bool | None = None  # until the server has taken or refused ignore_eos

    def path(self) -> str:
        """Takes the user's path as the whole route, or as a base URL with or without its /v1."""
        given = base_path(self.target.path)
        if given.partition("?")[0].endswith("/completions"):
            return given
        has_version = f"{self.target.access.prefix}{given}".endswith("/v1")
        return given + ("" if has_version else "/v1") + self.route

    def decode(self, reply: bytes) -> Tensors:
        return decode_body(reply)

    @abstractmethod
    def body_for(self, prompt: str) -> Body:
        """Gives the keys that carry one prompt."""

    def encode(self, body: Body, output_tokens: int | None) -> Payload:
        """Makes a streamed request of a body, and forces its reply to `output_tokens` if given.

        The length comes first, where the client reads it, and the prompt last.
        """
        rest = dict(body)
        if output_tokens:
            for key in (*LENGTH_KEYS, "min_tokens", "stop", "stop_token_ids"):
                rest.pop(key, None)
            rest |= {"ignore_eos": True, "max_tokens": output_tokens}
        first: Body = {}
        if length := next(filter(rest.get, LENGTH_KEYS), None):
            if rest.get("ignore_eos") is True and not rest.get("stop"):
                first["ignore_eos"] = rest.pop("ignore_eos")
            first[length] = rest.pop(length)
        if self.target.model_name:
            rest["model"] = self.target.model_name
        rest |= {"stream": True, "stream_options": {"include_usage": True}}
        rest[self.prompt_key] = rest.pop(self.prompt_key)
        return json_payload(first | rest)._replace(streamed=True)

    def adapt(self, payloads: list[Payload], fault: Fault | None) -> bool:
        """Stops forcing the length, if the server refuses that and has never taken it."""
        if self.can_force is not None:
            return False
        if fault is None:
            self.can_force = True
        elif fault[0] in ("HTTP 400", "HTTP 422") and "ignore_eos" in fault[1]:
            self.can_force = False
            self.warnings = (UNFORCED,)
            payloads[:] = map(_unforced, payloads)
        return self.can_force is False


def _unforced(payload: Payload) -> Payload:
    # Stamps count their places from the end, so they still fit.
    if not payload.body.startswith(_FORCING, 1):
        return payload
    return payload._replace(body=payload.body.replace(_FORCING, b"", 1))


class OpenAiChat(OpenAi):
    route = "/chat/completions"
    prompt_key = "messages"

    def body_for(self, prompt: str) -> Body:
        return {"messages": [{"role": "user", "content": prompt}]}


class OpenAiCompletions(OpenAi):
    route = "/completions"
    prompt_key = "prompt"

    def body_for(self, prompt: str) -> Body:
        return {"prompt": prompt}
