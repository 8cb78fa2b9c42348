"""Loads the user's function through the tuned module, and takes a trial's loads."""

import io
import json
import marshal
import os
import sys
from contextlib import suppress
from importlib.util import module_from_spec, spec_from_file_location
from types import ModuleType
from typing import Any, NamedTuple, NoReturn

from autotune.engines.functions.answers import plain
from autotune.load.client import frames
from autotune.load.client.in_process import RuntimeCalls, serve
from autotune.load.client.messages import CodeFailure

# The launch has moved the tuner's pipes here, so that nothing that is printed can reach them.
SOURCE, SINK = 3, 4
_MOST_LOGGED = 20  # different tracebacks


class _Request(NamedTuple):
    """Holds a request in a form that a fresh copy is quickly made from."""

    value: bytes  # marshalled, if it is a JSON value
    arrays: dict[str, Any]
    rows: int | None

    def fresh(self) -> Any:
        if self.value:
            return marshal.loads(self.value)
        return {name: array.copy() for name, array in self.arrays.items()}


class _Calls:
    """Calls the user's function, and keeps the first exception that it raises."""

    def __init__(self, tuned: ModuleType) -> None:
        self.first_failure: CodeFailure | None = None
        self._tuned, self._pid = tuned, os.getpid()
        self._places: set[str] = set()  # of the tracebacks that are in the log
        self._ignores_batch_size = False

    def load(self, slot: int) -> None:
        tuned = self._tuned
        tuned.start(slot)
        if tuned.worker.error:
            self._note(tuned.worker.error, f"Loading {tuned.ENTRY}")
        elif "batch_size" in tuned.KNOBS:
            self._ignores_batch_size = "batch_size" not in tuned.knobs_for(tuned.import_entry())

    def read(self, body: bytes) -> _Request:
        value, saved_arrays, rows = frames.loads(body)
        if self._tuned.worker.error:
            raise RuntimeError("the function did not load")
        if rows is None and self._ignores_batch_size:
            self._refuse(
                f"{self._tuned.ENTRY} takes no batch_size, and these requests cannot be cut.",
                "Leave that knob out, or give an .npz file whose arrays all have the same rows.",
            )
        if not saved_arrays:
            return _Request(marshal.dumps(value), {}, rows)
        try:
            import numpy
        except ImportError:
            self._refuse(
                f"The arrays of an .npz file need numpy, which {sys.executable} lacks.",
                "Install it there, or give JSON requests.",
            )
        arrays = {name: numpy.load(io.BytesIO(saved)) for name, saved in saved_arrays.items()}
        return _Request(b"", arrays, rows)

    def call(self, request: _Request) -> tuple[Any, int | None]:
        try:
            # It gets a copy, since it may change its request.
            return self._tuned.infer(request.fresh()), request.rows
        except BaseException as error:  # sys.exit() too
            raise RuntimeError(self._note(error, "A call")) from None

    def write(self, result: tuple[Any, int | None], whole: bool) -> bytes:
        answer, rows = result
        return frames.dumps(plain(answer, rows))

    def _refuse(self, cause: str, remedy: str) -> NoReturn:
        self.first_failure = CodeFailure(cause, remedy, traceback="")
        raise RuntimeError(cause)

    def _note(self, error: BaseException, what: str) -> str:
        """Logs a traceback that is new, and gives the line that stands for it."""
        if os.getpid() != self._pid:  # a child that their code forked must not become a worker
            code = error.code if isinstance(error, SystemExit) else 1
            os._exit(code if isinstance(code, int) else int(code is not None))
        failure = CodeFailure(*self._tuned.explained(error, what))
        self.first_failure = self.first_failure or failure
        place = failure.traceback.rstrip().rpartition("\n")[0]
        if place not in self._places and len(self._places) < _MOST_LOGGED:
            self._places.add(place)
            with suppress(OSError, ValueError):  # their code may have closed it
                sys.stdout.flush()
            os.write(2, (failure.traceback or f"{failure.cause}\n").encode(errors="replace"))
        return failure.cause.rstrip(".")


def main(path: str, task: str) -> None:
    """Does a `task`: the number of a worker's slot, or `find` or `fit` for `doctor`."""
    _keep_pipes_from_children()
    tuned = _import_file(path)
    sys.argv = [tuned.ENTRY.partition(":")[0]]  # for code that reads its own options
    if not task.isdecimal():
        _check(tuned, with_knobs=task == "fit")
    calls = _Calls(tuned)
    calls.load(int(task))
    runtime = RuntimeCalls(1, calls.read, calls.call, calls.write, lambda: calls.first_failure)
    serve(runtime, SOURCE, SINK)


def _check(tuned: ModuleType, *, with_knobs: bool) -> None:
    """Imports the entry without calling it, tells `doctor` what is wrong, and ends the process."""
    failure = None
    try:
        entry = tuned.import_entry()
        if with_knobs:
            tuned.knobs_for(entry)
    except Exception as error:
        failure = tuned.explained(error, f"Loading {tuned.ENTRY}")
    os.write(SINK, json.dumps(failure).encode())
    os._exit(0)


def _keep_pipes_from_children() -> None:
    """Closes the tuner's pipes in every child of this worker.

    A child that held the pipes open would hide this worker's end from the tuner.
    """
    nowhere = os.open(os.devnull, os.O_RDWR)

    def drop_pipes() -> None:
        for pipe in (SOURCE, SINK):
            with suppress(OSError):
                os.dup2(nowhere, pipe, inheritable=False)

    for pipe in (SOURCE, SINK):
        os.set_inheritable(pipe, False)
    os.register_at_fork(after_in_child=drop_pipes)


def _import_file(path: str) -> ModuleType:
    spec = spec_from_file_location("tuned_python", path)
    assert spec
    tuned = module_from_spec(spec)
    with open(path, "rb") as source:
        exec(compile(source.read(), path, "exec"), vars(tuned))
    return tuned
