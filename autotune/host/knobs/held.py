"""Writes the kernel's knobs for their owner, and notices when something else does."""

from collections.abc import Callable, Container, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

from autotune.errors import Infeasible, Voided
from autotune.host.knobs.cpu_power import (
    FREQUENCY_KNOBS,
    cpu_of,
    frequency_of,
    in_effect,
    with_linked,
)
from autotune.host.knobs.kernel import word_for
from autotune.host.knobs.kernel_state import KnobState, settings_at, survey
from autotune.host.machine.host_slices import KNOB_FILE, note_hosts_slices
from autotune.host.machine.knob_files import read_content, read_word, write_word
from autotune.host.root import Host
from autotune.host.undo.journal import RestoreKnob
from autotune.knobs import Settings, Value


class HeldKnobs:
    """The kernel's knobs, as their owner last left them. `record` journals what leads back."""

    def __init__(
        self, host: Host, record: Callable[[list[RestoreKnob]], None], *, has_lock: bool
    ) -> None:
        self._host, self._record, self._has_lock = host, record, has_lock
        self._knobs = survey(host)
        self._written = {knob.name: knob.files for knob in self._knobs}
        self._expected = self._read()
        self._enclosing: Settings = {}  # what the changes that are still held asked for

    def spare(self, cpus: frozenset[int]) -> None:
        """Leaves these CPUs out of every knob that each CPU has for itself."""
        for knob in self._knobs:
            self._written[knob.name] = tuple(p for p in knob.files if cpu_of(p) not in cpus)

    @contextmanager
    def expecting_undo(self, settings: Mapping[str, Value]) -> Iterator[None]:
        """Encloses a `set` of these settings whose steps are undone when the block ends."""
        before, enclosing = self._expected, self._enclosing
        try:
            yield
        finally:
            ours = {knob.name for knob in self._knobs if self._may_write(knob)}
            restored = {name: before[name] for name in with_linked(ours & settings.keys())}
            self._expected, self._enclosing = self._expected | restored, enclosing

    def set(self, settings: Mapping[str, Value], *, as_trial: bool) -> list[RestoreKnob]:
        """Sets the kernel knobs among `settings`, and returns the steps that lead back.

        It journals and writes one knob after another, since one may change what the next holds.
        """
        asked = dict(settings)
        if as_trial and FREQUENCY_KNOBS & asked.keys():
            # Left to itself, one driver brings the preference back after the performance
            # governor, and another does not.
            asked = self._frequency() | asked
        wanted, steps = in_effect(asked), []
        for knob in self._knobs:
            if knob.name in wanted:
                steps += self._set_one(knob, wanted[knob.name])
        if as_trial:
            self._enclosing = self._enclosing | asked
        return steps

    def notice_outside_writes(self) -> None:
        """Raises Voided if a knob is not as we left it."""
        expected, self._expected = self._expected, self._read()
        writes = {
            f"{name} from {expected[name][path]} to {word}": None
            for name, words in self._expected.items()
            for path, word in words.items()
            if word != expected[name][path]
        }
        if writes:
            raise Voided(f"something outside autotune changed {' and '.join(writes)}")

    def _may_write(self, knob: KnobState) -> bool:
        return self._has_lock and knob.problem is None

    def _read(self, names: Container[str] | None = None) -> dict[str, dict[Path, str]]:
        return {
            knob.name: {path: read_word(path) for path in knob.files}
            for knob in self._knobs
            if names is None or knob.name in names
        }

    def _frequency(self) -> Settings:
        """Gives the governor and the preference that were last asked for, or else the host's."""
        now = {
            knob.name: self._expected[knob.name][path]
            for knob in filter(self._may_write, self._knobs)
            for path in self._written[knob.name][:1]
        }
        asked = {name: self._enclosing[name] for name in FREQUENCY_KNOBS & self._enclosing.keys()}
        return frequency_of(now) | asked

    def _set_one(self, knob: KnobState, value: Value) -> list[RestoreKnob]:
        wanted = {path: word_for(value, path) for path in self._written[knob.name]}
        differs = not knob.files or not wanted.items() <= self._expected[knob.name].items()
        if not self._may_write(knob):
            if differs:
                cause = knob.problem.cause if knob.problem else "the host's lock is not ours"
                raise Infeasible(f"{knob.name} cannot be set: {cause}")
            return []
        if not differs and knob.name in self._enclosing:
            return []  # it is in the journal already
        # Undo runs backwards, so what a knob drags along is listed before it.
        saved = settings_at(self._host, knob.row.also_changes) if differs else {}
        saved |= {path: read_content(path) for path in knob.files}
        saved |= settings_at(self._host, knob.row.depends_on)
        steps = [
            RestoreKnob(str(path.relative_to(self._host.root)), content)
            for path, content in saved.items()
        ]
        self._record(steps)
        if differs:
            self._write(knob.name, wanted)
        return steps

    def _write(self, name: str, words: Mapping[Path, str]) -> None:
        for path, word in words.items():
            if path.name == KNOB_FILE:
                note_hosts_slices(self._host.root, [self._expected[name][path], word])
            try:
                write_word(path, word)
            except OSError as error:
                raise Infeasible(f"the kernel refused {name} = {word}: {error.strerror}") from None
        # Read again, as CPUs may share a file, and the driver may have moved a linked knob.
        self._expected = self._expected | self._read(with_linked({name}))
