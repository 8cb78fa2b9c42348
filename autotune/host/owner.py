"""The only way to change a host: every change is journalled first, and a guard stands by."""

import fcntl
import os
import secrets
import subprocess
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager
from pathlib import Path

from autotune.errors import Infeasible, Problem, RunFailed, Voided
from autotune.host.knobs.attached_threads import AttachedThreads
from autotune.host.knobs.held import HeldKnobs
from autotune.host.machine.attached import Attached
from autotune.host.machine.tuned import tuned_problems
from autotune.host.permissions.private import private_folder
from autotune.host.process.in_containers import start_containers
from autotune.host.process.running import Running
from autotune.host.process.starting import start_server
from autotune.host.root import Host
from autotune.host.undo.applied import read_applied
from autotune.host.undo.claims import claim_process
from autotune.host.undo.guard import start_guard
from autotune.host.undo.journal import FORMAT, Header, Journal, RestoreKnob, Step, undo
from autotune.host.undo.lock import Lock, host_lock
from autotune.host.undo.pauses import Pauses
from autotune.host.undo.recovery import JOURNAL, journal_folder, not_restored, recover, replay
from autotune.host.undo.signals import Interrupts
from autotune.host.undo.thread_step import RestoreThreads
from autotune.host.undo.turns import Turns
from autotune.knobs import Value
from autotune.launch import Launch
from autotune.memory_file import memory_file

SUSPENDED = "autotune was suspended during the run"


class Owner:
    """The holder of a host, which sets its knobs, starts servers on it, and undoes both."""

    def __init__(
        self, host: Host, lock: Lock | None, journal: Journal, signals: Interrupts
    ) -> None:
        self.problems: list[Problem] = []
        self.has_lock = lock is not None
        self._host, self._lock, self._journal, self._signals = host, lock, journal, signals
        self._empty_journal_size = journal.size()
        self._guard: subprocess.Popen[bytes] | None = None
        self._pauses, self._turns = Pauses(), Turns(memory_file("autotune-turns"))
        self._wakings_before: int | None = None  # the trial that is under way
        self._attached: dict[Attached, AttachedThreads] = {}
        self._claims: list[int] = []
        self._knobs = HeldKnobs(host, self._record, has_lock=self.has_lock)

    def spare(self, cpus: frozenset[int]) -> None:
        """Leaves these CPUs out of every knob that each CPU has for itself.

        A load client that woke sooner or ran faster would read as a faster server.
        """
        self._knobs.spare(cpus)

    @property
    def seconds_asleep(self) -> float:
        """Returns how far `time.monotonic` has run while this process was suspended."""
        return self._pauses.seconds()

    @contextmanager
    def changed(self, settings: Mapping[str, Value]) -> Iterator[None]:
        """Sets the kernel knobs among `settings` for the length of a trial, or of a block in one.

        Raises Voided if something else writes a knob, or if this process is suspended meanwhile.
        """
        knobs = self._knobs
        with self._undoing(), self._voiding_if_suspended():
            knobs.notice_outside_writes()
            with knobs.expecting_undo(settings):
                with self._writing():
                    knobs.set(settings, as_trial=True)
                try:
                    yield
                except Infeasible:  # the outside write may be what the server died of
                    knobs.notice_outside_writes()
                    raise
                knobs.notice_outside_writes()

    @contextmanager
    def kept(self, settings: Mapping[str, Value]) -> Iterator[list[RestoreKnob]]:
        """Sets the kernel knobs among `settings` for good, unless the block fails.

        Yields the steps that lead back.
        """
        with self._writing(), self._undoing() as start:
            yield self._knobs.set(settings, as_trial=False)
            self._journal.pop_to(start)

    def claim(self, server: Attached) -> None:
        """Keeps every other owner off a server's threads until we close, or raises InUse."""
        if server in self._attached:
            return
        with self._signals.deferred():
            self._claims += claim_process(server.pid)
            self._replace_guard()  # with one that shares the claim
            # Its last owner may have died since we began.
            self.problems += replay(self._host, locked=False)
            self._attached[server] = AttachedThreads(server, self._host.root, self._record_threads)

    @contextmanager
    def threads_changed(self, server: Attached, settings: Mapping[str, Value]) -> Iterator[None]:
        """Sets the live process knobs among `settings` on a running server, for the block.

        Raises Infeasible if the kernel refuses, and Voided if this process is suspended meanwhile.
        """
        self.claim(server)
        with self._undoing(), self._voiding_if_suspended():
            with self._signals.deferred():
                self._attached[server].set(settings)
            yield

    @contextmanager
    def threads_kept(
        self, server: Attached, settings: Mapping[str, Value]
    ) -> Iterator[RestoreThreads | None]:
        """Sets the live process knobs among `settings` for good, unless the block fails.

        Yields the step that leads back, or None if nothing had to change.
        """
        self.claim(server)
        with self._writing(), self._undoing() as start:
            yield self._attached[server].set(settings)
            self._journal.pop_to(start)

    @contextmanager
    def running(
        self,
        launch: Launch,
        log: Path,
        memory_limit: int | None,
        gpu_memory_limit: int | None = None,
        inputs: Sequence[bytes] = (),
    ) -> Iterator[Running]:
        """Starts a launch, yields it as it runs, and removes all of it when the block ends.

        Raises Voided if this process is suspended meanwhile.
        """
        with self._undoing(), ExitStack() as stack, self._voiding_if_suspended() as was_suspended:
            with self._signals.deferred():
                arguments = (self._host, launch, log, memory_limit, self._record, gpu_memory_limit)
                if launch.container:
                    server = start_containers(*arguments)
                else:
                    server = start_server(*arguments, inputs)
                stack.callback(self._stop, server)
                server.is_spoiled = was_suspended
            try:
                yield server
            except KeyboardInterrupt:
                # The knobs matter more than the server, which may be slow to go.
                with self._signals.deferred():
                    steps = self._journal.steps()
                    undo([s for s in steps if isinstance(s, RestoreKnob)], self._host.root)
                raise

    def uninterrupted(self) -> AbstractContextManager[None]:
        """Returns a context that holds back any signal until its block ends."""
        return self._signals.deferred()

    @contextmanager
    def _voiding_if_suspended(self) -> Iterator[Callable[[], bool]]:
        """Ends the block with Voided if we were suspended since the outermost such block began.

        That replaces any error, which may be no more than the pause's doing.
        """
        outer = self._wakings_before
        before = self._wakings_before = self._wakings() if outer is None else outer

        def was_suspended() -> bool:
            return self._wakings() != before

        try:
            with self._signals.suspending(self._restore_for_now, self._pauses.note_signal):
                yield was_suspended
        except Exception:
            if not was_suspended():
                raise
        finally:
            self._wakings_before = outer
        if was_suspended():
            raise Voided(SUSPENDED)

    def _wakings(self) -> int:
        return self._pauses.count() + self._turns.taken_by_guard()

    def _restore_for_now(self) -> None:
        """Undoes the trial but leaves the journal, so that its end reports whatever fails here."""
        with self._writing():
            undo(self._journal.steps(), self._host.root)

    @contextmanager
    def _writing(self) -> Iterator[None]:
        """Keeps signals and the guard out of a block that writes knobs."""
        with self._signals.deferred(), self._turns.tuners():
            yield

    def _stop(self, server: Running) -> None:
        with self._signals.deferred():
            server.stop()

    def _record(self, steps: Iterable[Step]) -> None:
        self._ensure_guard()
        try:
            self._journal.push(steps)
        except OSError as error:
            raise _no_journal(self._journal.path, error) from None

    def _record_threads(self, step: RestoreThreads) -> None:
        self._record([step])

    def _ensure_guard(self) -> None:
        if self._guard is None or self._guard.poll() is not None:
            self._replace_guard()

    def _replace_guard(self) -> None:
        """Starts a guard, and only then dismisses the last, so that one always stands by."""
        locks = [self._lock.handle, *self._claims] if self._lock else self._claims
        with self._signals.deferred():
            guard = start_guard(self._host.root, self._journal, self._turns, locks)
            self._dismiss_guard()
            self._guard = guard

    def _dismiss_guard(self) -> None:
        if self._guard:
            self._guard.kill()
            self._guard.communicate()

    @contextmanager
    def _undoing(self) -> Iterator[int]:
        start = self._journal.size()
        try:
            yield start
        finally:
            self._undo_to(start)

    def _undo_to(self, start: int) -> None:
        with self._signals.deferred():
            steps = self._journal.steps(start)
            # Threads take a while, so the guard keeps its turn in case we are stopped meanwhile.
            failures = undo([s for s in steps if isinstance(s, RestoreThreads)], self._host.root)
            with self._writing():
                others = [step for step in steps if not isinstance(step, RestoreThreads)]
                if failures := failures + undo(others, self._host.root):
                    raise not_restored(failures, self._journal)
                self._journal.pop_to(start)

    def _close(self) -> None:
        """Undoes what is left, deletes the journal and dismisses the guard.

        What cannot be undone stays in the journal, for the next command.
        """
        with self._signals.deferred():
            try:
                self._undo_to(self._empty_journal_size)
                self._journal.path.unlink(missing_ok=True)
            finally:
                self._dismiss_guard()
                for handle in (self._turns.handle, *self._claims):
                    os.close(handle)


@contextmanager
def owning(host: Host, who: str, writes_knobs: bool, measures: bool = True) -> Iterator[Owner]:
    """Yields the host's owner, once a dead owner's changes are undone and the guard stands by.

    `who` completes "This host is in use: ...", as in "study NAME".
    """
    signals = Interrupts()
    with ExitStack() as stack:
        stack.enter_context(signals.installed())
        lock = stack.enter_context(host_lock(host)) if writes_knobs else None
        with signals.deferred():
            problems = replay(host, locked=True) if lock else recover(host)
            applied = read_applied(host)
            journal = stack.enter_context(_new_journal(host, who))
            owner = Owner(host, lock, journal, signals)
            stack.callback(owner._close)
            stack.enter_context(owner._pauses.watching())
            if lock:
                stack.enter_context(lock.signed(who, journal.path.parent))
            owner._ensure_guard()
        owner.problems = problems + tuned_problems(host)
        if applied and measures:
            cause = f"The profile {applied.profile} is applied, and the host will return to it."
            owner.problems.append(Problem(cause, "A study takes its values as the baseline."))
        yield owner


@contextmanager
def _new_journal(host: Host, who: str) -> Iterator[Journal]:
    path = journal_folder(host) / f"{os.getpid()}-{secrets.token_hex(4)}.jsonl"
    draft = path.with_suffix(".new")
    with ExitStack() as stack:
        try:
            if os.geteuid() == 0:  # the folder itself, even if it is sticky
                private_folder(host.state_dir, JOURNAL)
            private_folder(path.parent, JOURNAL)
            journal = Journal(path, os.open(draft, os.O_RDWR | os.O_CREAT | os.O_EXCL, 0o600))
            stack.callback(os.close, journal.handle)
            stack.callback(draft.unlink, missing_ok=True)
            # Locked before it gets its name, so that no one takes it for a dead owner's.
            fcntl.flock(journal.handle, fcntl.LOCK_EX)
            journal.push([Header(FORMAT, host.boot_id(), who)])
            draft.rename(path)
        except OSError as error:
            raise _no_journal(path.parent, error) from None
        yield journal


def _no_journal(path: Path, error: OSError) -> RunFailed:
    return RunFailed(
        f"Cannot write {JOURNAL} in {path}: {error.strerror}.",
        "Nothing is changed without it. Free some space, or name another --state-dir.",
    )
