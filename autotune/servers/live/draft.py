"""The study file that `init` writes, with its comments."""

from dataclasses import dataclass, field
from textwrap import indent, wrap
from typing import Any

from autotune.errors import Problem
from autotune.files.server_section import LLM_PROTOCOLS
from autotune.files.study_file import FILL_IN
from autotune.files.writing import to_yaml
from autotune.knobs import Settings
from autotune.servers.live.sieve import Sieve

WIDTH = 78
_LOAD = f"""\
# Yours to fill in: the load that your clients send. Flags will do as well.
load:
  concurrency: {FILL_IN}  # or request_rate
"""
_PASS_A_SECRET = (
    "If the server needs such a variable, export it before the study, and name it under "
    'server.env like NAME: "${NAME}".'
)
_ROWS = "  # batch_size: 1\n  # input_data: requests.json\n"
_BODIES = "  # input_data: bodies.jsonl\n"
_SLO = "# slo: {p99: 20ms}\n"
_TOKENS = """\
  # prompt_tokens: 200-800  # or input_data: prompts.jsonl
  # output_tokens: 128
# slo: {ttft.p99: 500ms, tpot.p99: 50ms}
"""


@dataclass
class Draft:
    """A study file in the making, filled in from a running server."""

    source: str
    sieve: Sieve
    server: dict[str, Any]
    env: dict[str, str] = field(default_factory=dict)
    space: dict[str, Any] = field(default_factory=dict)
    baseline: Settings = field(default_factory=dict)
    limits: dict[str, str] = field(default_factory=dict)
    comments: dict[str, str] = field(default_factory=dict)  # a key -> what stands above it
    notes: list[Problem] = field(default_factory=list)  # where a study will differ, or needs help
    other_variables: list[str] = field(default_factory=list)  # not copied, though no secrets

    def note(self, cause: str, remedy: str = "") -> None:
        """Adds a note for the user, which also stands at the head of the file."""
        self.notes.append(Problem(cause, remedy))

    @property
    def load_flags(self) -> str:
        """Returns the load flags that the user must add."""
        if self._has_tokens:
            return "--concurrency N --prompt-tokens N --output-tokens N"
        return f"--concurrency N {'-b ROWS' if self._has_rows else '--input-data FILE'}"

    @property
    def _has_tokens(self) -> bool:
        return self.server.get("protocol") in LLM_PROTOCOLS

    @property
    def _has_rows(self) -> bool:
        return self.server.get("protocol") != "http"

    def data(self) -> dict[str, Any]:
        """Returns the file's values, without the server keys that are empty."""
        server = {key: value for key, value in (self.server | {"env": self.env}).items() if value}
        space = {"space": self.space} if self.space else {}
        return {"server": server, **space, "baseline": self.baseline, **self.limits}

    def text(self) -> str:
        """Returns the file as YAML, with its comments and a load for the user to fill in."""
        head = [f"Written by `autotune init` from {self.source}.", *map(str, self.notes)]
        if self.sieve.left_out:
            names = ", ".join(self.sieve.left_out)
            head.append(f"Secrets are not copied. Left out: {names}. {_PASS_A_SECRET}")
        comments = "#\n".join(map(_comment, head))
        data = self.data()
        server = self._entries(data.pop("server"), margin="  ")
        rest = self._entries(data, margin="")
        inputs = _ROWS if self._has_rows else _BODIES
        hints = _TOKENS if self._has_tokens else inputs + _SLO
        return f"{comments}\nserver:\n{server}\n{rest}\n{_LOAD}{hints}"

    def _entries(self, values: dict[str, Any], margin: str) -> str:
        return "".join(self._entry(key, value, margin) for key, value in values.items())

    def _entry(self, key: str, value: Any, margin: str) -> str:
        comment = _comment(self.comments[key]) if key in self.comments else ""
        return indent(comment + to_yaml({key: value}), margin)


def _comment(text: str) -> str:
    """Returns `text` as a wrapped YAML comment, which no line break in a user's text can end."""
    plain = "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text)
    lines = wrap(plain, WIDTH - 2, break_long_words=False, break_on_hyphens=False)
    return "".join(f"# {line}\n" for line in lines)
