"""Deals a file's lines out over a command's replicas, and times them to the end."""

import math
import time
from collections.abc import Callable, Sequence
from dataclasses import replace
from itertools import chain, zip_longest
from pathlib import Path

import numpy as np

from autotune.errors import BadInput
from autotune.files.text import read_text
from autotune.host.owner import Owner
from autotune.host.process.child import Spent
from autotune.host.process.running import Running
from autotune.launch import Launch
from autotune.load.replies.words import as_text, words_of
from autotune.measurement import Latency, Measurement
from autotune.study.mode import ServerFailed
from autotune.study.modes.as_labelled import stray_warning
from autotune.study.runs.answers import AT_LINE, LINE_COUNT, Seen
from autotune.units import format_duration

MOST_INPUT_BYTES = 256 << 20
POLL_S = 0.02
THREADS_EVERY_S = 0.2
STRETCHES = 256
NAMED_WORDS = 32  # of a line can each be left out, should they vary
MOST_WORDS = 2048  # of a stretch are compared one by one, and the rest by a checksum


def read_lines(path: Path) -> list[bytes]:
    """Reads lines without their endings. A blank one counts, so that the output lines up."""
    content = read_text(path, MOST_INPUT_BYTES).encode()
    lines = [line.removesuffix(b"\r") for line in _lines(content)]
    if not any(map(bytes.strip, lines)):
        raise BadInput(f"{path} has no text.", "Give a file with one input on each line.")
    if len(lines) == 1 and b"\r" in lines[0]:
        raise BadInput(f"{path} ends its lines in carriage returns.", "Save it with LF or CRLF.")
    return lines


def run_to_completion(
    owner: Owner,
    launch: Launch,
    log: Path,
    lines: Sequence[bytes],
    memory_limit: int | None,
    gpu_memory_limit: int | None,
    timeout_s: float,
    check: Callable[[Running], None] = lambda server: None,
) -> tuple[Measurement, list[bytes]]:
    """Runs the job, and gives its measurement and its output's lines.

    An inference is a line, and the whole job is one request. `check` looks at it while it runs.
    """
    processes = launch.processes[: len(lines)]
    # Dealt like cards, so that the shares are even also when the file is sorted by length.
    shares = [lines[replica :: len(processes)] for replica in range(len(processes))]
    inputs = [b"\n".join(share) + b"\n" for share in shares]
    launch = replace(launch, processes=processes)
    with owner.running(launch, log, memory_limit, gpu_memory_limit, inputs) as server:
        began, before = time.monotonic(), server.counters()
        spent, strays = _wait(server, began, timeout_s, check)
        increase = {name: count - before[name] for name, count in server.counters().items()}
        increase["context_switches"] = sum(one.context_switches for one in spent)
        increase["server_cpu_s"] = sum(one.cpu_s for one in spent)
        usage, disturbance = server.usage(increase, time.monotonic() - began)
        if death := server.death():
            raise _failed(f"the command {death}", server)
        outputs = [_lines(path.read_bytes()) if path.is_file() else None for path in server.outputs]
        if None in outputs or not any(outputs):
            raise _failed("the command exited with code 0, but wrote no output", server)
    output, warnings = _merged(shares, [output or [] for output in outputs])
    seconds = max(one.ended for one in spent) - min(one.started for one in spent)
    gpu_caveat = [server.gpu_caveat] if server.gpu_caveat else []
    if strays:
        warnings = (*warnings, stray_warning(strays))
    measurement = Measurement(
        seconds=seconds,
        requests=1,
        requests_per_s=1 / seconds,
        inferences_per_s=len(lines) / seconds,
        latency_ms=Latency(*[1000 * seconds] * 5),
        server=usage,
        disturbance=disturbance,
        warnings=(*warnings, *gpu_caveat),
    )
    return measurement, output


def answers_of(output: Sequence[bytes], input_lines: int) -> Seen:
    """Cuts the output into stretches of lines, and those into words.

    A line or a word that varies by itself then leaves the rest checked.
    """
    size, seen = math.ceil(input_lines / STRETCHES), {}
    for first in range(0, input_lines, size):
        end = first + size if first + size < input_lines else None
        lines = output[first:end]
        parts = words_of(list(map(as_text, lines)), named=NAMED_WORDS, most=MOST_WORDS)
        parts[LINE_COUNT] = np.array(len(lines))
        place = f"{AT_LINE} {first + 1}"
        if size > 1:
            place = f"{AT_LINE}s {first + 1} to {end or input_lines}"
        seen[first] = [{name + place: part for name, part in parts.items()}]
    return seen


def _failed(what: str, server: Running, *, timed_out: bool = False) -> ServerFailed:
    too_large = server.out_of_memory or server.over_gpu_limit
    usage = server.memory_usage() if too_large else None
    return ServerFailed(what, too_large=usage, timed_out=timed_out)


def _wait(
    server: Running, began: float, timeout_s: float, check: Callable[[Running], None]
) -> tuple[list[Spent], str | None]:
    """Waits for the job's end. Gives what it used, and any threads seen outside its CPUs."""
    strays, looked, check_after_s = None, began, THREADS_EVERY_S
    while (spent := server.finished()) is None:
        if death := server.death():
            raise _failed(f"the command {death}", server)
        if time.monotonic() - began > timeout_s:
            cause = f"the command did not finish within {format_duration(timeout_s)}"
            raise _failed(cause, server, timed_out=True)
        if time.monotonic() - looked > THREADS_EVERY_S:
            server.counters()  # the kernel forgets a thread's figures when it ends
            strays, looked = strays or server.stray_threads(), time.monotonic()
        if time.monotonic() - began > check_after_s:
            check(server)
            check_after_s *= 2  # ever more seldom, since it takes CPU time from the job
        time.sleep(POLL_S)
    return spent, strays


def _lines(content: bytes) -> list[bytes]:
    return content.removesuffix(b"\n").split(b"\n") if content else []


def _merged(
    shares: Sequence[Sequence[bytes]], outputs: Sequence[list[bytes]]
) -> tuple[list[bytes], tuple[str, ...]]:
    """Puts the replicas' lines back in the input's order, or gives a warning that it cannot."""
    if [*map(len, shares)] == [*map(len, outputs)]:
        return [line for turn in zip_longest(*outputs) for line in turn if line is not None], ()
    # Sorted, so that what one replica wrote can still be compared with what several did.
    return sorted(chain(*outputs)), (
        "The command does not write one line for each line that it reads, "
        "so several replicas' output cannot be put in the input's order.",
    )
