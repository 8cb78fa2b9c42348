"""Reads when requests arrived, from a log of timestamps or from perf_analyzer's intervals."""

import re
from collections.abc import Iterator
from datetime import datetime
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple

import numpy as np

from autotune.errors import BadInput
from autotune.files.limits import MOST_DATA_BYTES
from autotune.files.text import read_text
from autotune.load.tensors import Array

_FRACTION = r"(?P<fraction>[.,]\d+)?"
_ISO = re.compile(
    rf"(?P<day>\d{{4}}-\d\d-\d\d)[T ](?P<time>\d\d:\d\d:\d\d){_FRACTION} ?"
    r"(?P<zone>Z|[+-]\d\d:?\d\d)?"
)
_ACCESS_LOG = re.compile(
    rf"(?P<day>\d\d/[A-Z][a-z]{{2}}/\d{{4}}):(?P<time>\d\d:\d\d:\d\d){_FRACTION} ?"
    r"(?P<zone>[+-]\d{4})?"
)
_DAY_FORMATS = {_ISO: "%Y-%m-%d", _ACCESS_LOG: "%d/%b/%Y"}
_NUMBER = r"\d+(?:\.\d*)?(?:[eE][+-]?\d\d?)?"
_FIRST_FIELD = re.compile(rf'"?({_NUMBER})"?(?:$|[\s;]|,)')
_DECIMAL_COMMA = re.compile(r'"?\d+,\d+"?(?:$|;)')
_LATER_TIME = re.compile(r"\b\d?\d:\d\d\b|\b1\d{9}")  # a clock's, or one since 1970
_LEAST_EPOCH = 1e9
# Seconds since 1970 stay below the first of these for three thousand years.
_EPOCH_UNITS = ((1e17, 1e9), (1e14, 1e6), (1e11, 1e3))
_TIMESTAMPS = (
    "Give one a line: seconds, a date like 2026-01-31T09:30:00.250, or an access log's line."
)
_INTERVALS = "Give the microseconds from each request to the next, one number a line."


class ArrivalLog(NamedTuple):
    """Holds a log's requests as seconds from its start."""

    times: Array  # in order
    seconds: float  # until the request after its last would have come


def read_timestamps(path: Path) -> ArrivalLog:
    """Reads a log with one request a line, in any order. It may begin with a heading."""
    lines = list(_lines(path))
    if lines and not re.search(r"\d\d|^\W*\d", lines[0][1]):
        del lines[0]
    if len(lines) < 2:
        raise BadInput(f"{path} holds fewer than two requests.", _TIMESTAMPS)
    if form := _form_of_first_date(lines[0][1]):
        times = np.array([_date_in(line, form, path, number) for number, line in lines])
    else:
        times = np.array([_number_in(line, path, number) for number, line in lines])
        times /= next((unit for least, unit in _EPOCH_UNITS if times.min() >= least), 1)
    whole_seconds = bool((times == times.round()).all())
    times = np.sort(times - times.min())
    if whole_seconds and len(np.unique(times)) < len(times):
        # The log is too coarse to say more, and sending a second's requests at once would be false.
        spread = times + np.random.default_rng(0).random(len(times))
        return ArrivalLog(np.sort(spread), float(times[-1] + 1))
    if not times[-1]:
        raise BadInput(f"Every request in {path} has the same time.", "For that, use --burst.")
    return ArrivalLog(times, float(times[-1] * len(times) / (len(times) - 1)))


def read_intervals(path: Path) -> ArrivalLog:
    """Reads the microseconds between requests."""
    gaps = []
    for number, line in _lines(path):
        if not re.fullmatch(_NUMBER, line):
            raise _unreadable(path, number, "is not a number of microseconds", _INTERVALS)
        gaps.append(float(line) / 1e6)
    if not any(gaps):
        raise BadInput(f"{path} holds no interval above zero.", _INTERVALS)
    ends = np.cumsum(gaps)
    return ArrivalLog(np.concatenate([[0], ends[:-1]]), float(ends[-1]))


def _lines(path: Path) -> Iterator[tuple[int, str]]:
    text = read_text(path, MOST_DATA_BYTES)
    for number, line in enumerate(re.split(r"\r\n?|\n", text), start=1):
        # A spreadsheet saves an empty row as its separators.
        if (line := line.strip()).strip(',;"\t') and not line.startswith("#"):
            yield number, line


def _form_of_first_date(line: str) -> re.Pattern[str] | None:
    """A later date may be the request's own, as in its URL."""
    dates = filter(None, (form.search(line) for form in _DAY_FORMATS))
    first = min(dates, key=lambda date: date.start(), default=None)
    return first.re if first else None


def _number_in(line: str, path: Path, number: int) -> float:
    if _DECIMAL_COMMA.match(line) and "." not in line:
        remedy = "Write a fraction with a point, or keep only the column of times."
        raise _unreadable(path, number, "has a comma that may be a decimal one", remedy)
    if not (found := _FIRST_FIELD.match(line)):
        raise _unreadable(path, number, "does not start with a time", _TIMESTAMPS)
    if float(found[1]) < _LEAST_EPOCH and _LATER_TIME.search(line, found.end()):
        remedy = "Keep only the column of times, with any date written like 2026-01-31T09:30:00."
        raise _unreadable(path, number, "starts with a number that may not be its time", remedy)
    return float(found[1])


def _date_in(line: str, form: re.Pattern[str], path: Path, number: int) -> float:
    if not (found := form.search(line)):
        raise _unreadable(path, number, "has no date like the first line's", _TIMESTAMPS)
    try:
        whole = _seconds(found["day"], found["time"], found["zone"] or "Z", _DAY_FORMATS[form])
    except ValueError:
        raise _unreadable(path, number, "has a date that does not exist", _TIMESTAMPS) from None
    return whole + float((found["fraction"] or "0").replace(",", "."))


@lru_cache(maxsize=1024)
def _seconds(day: str, time: str, zone: str, day_format: str) -> float:
    return datetime.strptime(f"{day} {time} {zone}", f"{day_format} %H:%M:%S %z").timestamp()


def _unreadable(path: Path, number: int, fault: str, remedy: str) -> BadInput:
    # The line itself is not shown, since a log's lines hold users' addresses and tokens.
    return BadInput(f"{path}, line {number}: it {fault}.", remedy)
