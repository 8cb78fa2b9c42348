"""Why a server did not start, or died, from what it printed."""

import os
import re
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

MOST_CHARACTERS = 300
LOG_TAIL_BYTES = 65536
_TROUBLE = re.compile(r"error|exception|fatal|panic|fail|cannot|out of memory", re.IGNORECASE)


@dataclass(frozen=True)
class Cause:
    text: str
    remedy: str = ""
    fatal: bool = False  # no settings can mend it, so the study stops
    ends_start: bool = False  # the server lives on, but is not worth waiting for


class Sign(NamedTuple):
    """Words in a log that give a cause away."""

    pattern: str  # its first group is quoted in the cause
    lead: str = ""  # what is said before that
    remedy: str = ""
    fatal: bool = False
    ends_start: bool = False


# The loader's words are the same for any server.
WRONG_BUILD = Sign(
    r"(error while loading shared libraries: .*|version `.*' not found.*)",
    remedy="Use a build of the server that suits this host.",
    fatal=True,
)


def first_sign(signs: Iterable[Sign], log: str) -> Cause | None:
    for sign in signs:
        if match := re.search(sign.pattern, log, re.MULTILINE):
            text = sign.lead + match[1].strip().rstrip(".")
            return Cause(text, sign.remedy, sign.fatal, sign.ends_start)
    return None


def last_trouble(log: str) -> Cause | None:
    """Finds a log's last line of trouble, or else its last line, for a server of unknown words."""
    lines = [line.strip() for line in log.splitlines() if line.strip()][-20:]
    lines = list(filter(_TROUBLE.search, lines)) or lines
    return Cause(lines[-1][:MOST_CHARACTERS]) if lines else None


def log_tail(log: Path) -> str:
    """Reads as much of a log's end as a cause is sought in."""
    with log.open("rb") as file:
        file.seek(max(0, os.fstat(file.fileno()).st_size - LOG_TAIL_BYTES))
        return file.read().decode(errors="replace")
