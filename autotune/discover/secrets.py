"""Keeps passwords, keys and tokens out of a study file, which people commit and pass around."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace

from autotune.discover.options import options_in, words_of

_SURELY = r"secret|passw|passphrase|credential|restricted" + (
    r"|(?<![a-z])(db|user|admin|root)?(pass|pwd)(?![a-z])"
)
_LIKELY = (
    r"(api|access|private|account|license)key|connection.?string|token(?![a-z])"
    r"|(api|access|auth|bearer).?tokens"
    r"|(?<![a-z])(keys?|auth|authorization|bearer|cookie|dsn|sas|sig)(?![a-z])"
)
# A language model's tokens, and the keys of a request.
_NO_SECRETS = re.compile(r"-*((max|min|num|pad|eos|bos|unk|stop)[-_]token|(in|out)put[-_]key)")
_HARMLESS = re.compile(r"true|false|\d{1,4}", re.IGNORECASE)
# The shapes of well-known tokens, whatever they are called.
_SHAPES = re.compile(
    r"(?<![\w/.-])(hf_\w{20}|sk-[\w-]{20}|gh[pousr]_\w{20}|nvapi-[\w-]{20}|xox[a-z]-[\w-]{10}"
    r"|A[KS]IA[A-Z0-9]{16}|eyJ[\w-]{10,}\.[\w-]{10})|Bearer \S|PRIVATE KEY-----"
    r"|\w:\S+@(tcp|unix)\("
)
# NAME=VALUE, "NAME": VALUE, A-Header:VALUE and --NAME VALUE inside one word, but not module:app.
_INNER = re.compile(
    r"""(?=(?<![\w.-])(?:([\w.-]+)(?:["']?\s*=|["']\s*:|:\s)|(--[\w.-]+\s|\w+-[\w-]+:))"""
    r"\s*([^\s,;&]+))"
)
_URL_LOGIN = re.compile(r"(?<=://)[^/\s:]*(:\S*)?@")
_URL_PARAMETER = re.compile(r"(?<=[?&])([\w.-]+)=([^&\s]*)&?")


def sounds_secret(name: str, value: str) -> bool:
    name = re.sub(r"(?<=[a-z])(?=[A-Z])", "_", name).lower()
    harmless = _HARMLESS.fullmatch(value) or _NO_SECRETS.fullmatch(name)
    return bool(re.search(_SURELY, name) or (re.search(_LIKELY, name) and not harmless))


@dataclass
class Sieve:
    is_file: Callable[[str], bool]  # the path of a key is not the key
    left_out: list[str] = field(default_factory=list)

    def value(self, name: str, value: str) -> str | None:
        """None if nothing of it can be kept."""
        clean = self._without_login(value)
        pairs = [(name, clean), *((a or b, inner) for a, b, inner in _INNER.findall(clean))]
        if _SHAPES.search(clean) or any(
            sounds_secret(key, text) and not self.is_file(text) for key, text in pairs
        ):
            self.left_out.append(name or "an argument")
            return None
        if clean != value:
            self.left_out.append(f"the login in the URL of {name or 'an argument'}")
        return clean

    def words(self, words: Sequence[str]) -> list[str]:
        kept, in_a_list = [], False
        for option in options_in(words):
            if in_a_list and not option.name:
                continue  # as in --api-keys A B
            in_a_list = False
            if option.value is None:
                kept.append(option)
            elif (clean := self.value(option.name, option.value)) is not None:
                kept.append(replace(option, value=clean))
            else:
                in_a_list = option.glue is None and option.name.endswith("s")
        return words_of(kept)

    def url(self, what: str, text: str) -> str:
        """For a model's place, which must be shown even if it cannot be used."""
        if (clean := self._without_login(text)) != text:
            self.left_out.append(f"the login in the URL of {what}")
        return clean

    @staticmethod
    def _without_login(text: str) -> str:
        if "://" not in text:
            return text

        def parameter(found: re.Match[str]) -> str:
            return (
                ""
                if sounds_secret(*found.groups()) or "signature" in found[1].lower()
                else found[0]
            )

        clean = _URL_PARAMETER.sub(parameter, _URL_LOGIN.sub("", text))
        return clean if clean == text else clean.rstrip("?&")
