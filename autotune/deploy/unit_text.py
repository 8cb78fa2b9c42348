"""Text inside a systemd unit, where %, $, quotes and backslashes would otherwise act."""

import re
from collections.abc import Sequence


def unit_word(text: str) -> str:
    """Quotes one word of a setting that takes several, such as Environment=."""
    text = text.replace("%", "%%")
    if re.fullmatch(r"[\w@%+=:,./-]+", text, re.ASCII):
        return text
    escaped = re.sub(r'["\\]', r"\\\g<0>", text)
    return '"' + re.sub(r"[\0-\x1f\x7f]", lambda c: f"\\x{ord(c[0]):02x}", escaped) + '"'


def exec_argument(text: str) -> str:
    """Quotes one argument of a unit's command.

    systemd expands variables in a command's arguments, but not in its program's path.
    """
    return unit_word(text.replace("$", "$$"))


def exec_line(argv: Sequence[str]) -> str:
    return " ".join([unit_word(argv[0]), *map(exec_argument, argv[1:])])
