"""Checks the reports of a client host, and moves their times onto our own clock."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from autotune.load.client.messages import FailedRequests, Job, Report, StreamRecord
from autotune.load.client.mix import jobs_by_part
from autotune.load.protocols.protocol import plain_words
from autotune.load.remote.channel import Garbled

_MOST_COUNT = 2**53  # that a double holds exactly
_MOST_SECONDS = 1e10
_DOUBLE_BYTES = 8


def printable(text: str) -> str:
    """Gives another machine's words on one short line, without secrets or control characters."""
    return "".join(each if each.isprintable() else "?" for each in plain_words(text))


class Asked(NamedTuple):
    """Says what a load's reports can be of."""

    counts: tuple[int | None, ...]  # of each part's requests; None where they are stamped
    streamed: bool

    @classmethod
    def of(cls, job: Job) -> "Asked":
        parts = [part.payloads for part in jobs_by_part(job)]
        counts = (None if any(each.wheels for each in part) else len(part) for part in parts)
        return cls(tuple(counts), job.payloads[0].streamed)


def on_our_clock(report: Report, asked: Asked, offset_s: float) -> Report:
    """Adds `offset_s` to each of a report's times. It raises Garbled if no sender made it.

    Both ends of a request move alike, so a latency stays as the client's clock measured it.
    """
    if not _is_possible(report, asked):
        raise Garbled("a report with impossible figures")
    samples = np.frombuffer(report.samples).reshape(-1, 3) + np.array([offset_s, offset_s, 0])
    return report._replace(
        samples=samples.tobytes(),
        failures=[
            FailedRequests(start + offset_s, printable(kind), requests, part)
            for start, kind, requests, part in report.failures
        ],
        oldest=report.oldest + offset_s,
        heard=report.heard + offset_s,
        clock=report.clock + offset_s,
        ignored_since=report.ignored_since + offset_s,
        lost=report.lost and printable(report.lost),
        streams=tuple(_moved(record, offset_s) for record in report.streams),
    )


def _moved(record: StreamRecord, offset_s: float) -> StreamRecord:
    start, end, times = record
    times = times._replace(first=times.first + offset_s, last=times.last + offset_s)
    return StreamRecord(start + offset_s, end + offset_s, times)


def _is_possible(report: Report, asked: Asked) -> bool:
    if len(report.samples) % (3 * _DOUBLE_BYTES):
        return False
    starts, ends, forms = np.frombuffer(report.samples).reshape(-1, 3).T
    owed = [time for time in (report.oldest, report.ignored_since) if time != math.inf]
    seconds = [report.heard, report.clock, report.cpu_s, report.slowest_s, *owed]
    seconds += [failed.start for failed in report.failures]
    counts = [report.late, report.resent, *report.examples, *report.latest]
    counts += [failed.requests for failed in report.failures]
    return (
        all(abs(each) < _MOST_SECONDS for each in seconds)
        and all(0 <= each < _MOST_COUNT for each in counts)
        and bool(np.all((starts > -_MOST_SECONDS) & (starts <= ends) & (ends <= report.clock)))
        and bool(np.all((forms >= 0) & (forms < _MOST_COUNT)))
        and not report.exhausted  # the agent raises that itself
        and all(_is_a_stream(record, report.clock) for record in report.streams)
        and (asked.streamed or not report.streams)
        and _names_our_requests(report, asked.counts)
    )


def _is_a_stream(record: StreamRecord, now: float) -> bool:
    start, end, times = record
    if len(times.gaps) % _DOUBLE_BYTES:
        return False
    gaps = np.frombuffer(times.gaps)
    tokens = (times.output_tokens, times.prompt_tokens, times.cached_tokens or 0)
    return (
        start > -_MOST_SECONDS
        and all(start <= time <= now for time in (times.first, times.last, end))
        and all(abs(count) < _MOST_COUNT for count in tokens)
        and bool(np.all((gaps >= 0) & (gaps < _MOST_SECONDS)))
    )


def _names_our_requests(report: Report, counts: Sequence[int | None]) -> bool:
    """Says whether each reply is to a request that we have, so that it can be looked up."""

    def is_ours(number: int, *, is_form: bool) -> bool:
        request, part = divmod(number, len(counts))
        count = counts[part]
        return count is None or (request % (count + 1) if is_form else request) < count

    forms_fit = all(is_ours(form, is_form=True) for form in report.examples)
    return forms_fit and all(is_ours(number, is_form=False) for number in report.latest)
