"""What the modes that take requests share: making them, and waiting until one is answered."""

import time
from abc import abstractmethod
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import lru_cache

from autotune.errors import AutotuneError, BadInput, Infeasible, OutOfTime
from autotune.files.server_section import UNTYPED_PROTOCOLS
from autotune.files.study_file import Conditions
from autotune.host.process.running import Running
from autotune.host.root import Host
from autotune.knobs import Settings
from autotune.load.drive.destinations import Destination
from autotune.load.drive.probe import Refused
from autotune.load.mix import SignatureOf, naming, prepare_load
from autotune.load.preparing import fetch_signature, prepare
from autotune.load.protocols.protocol import NeverReady, NotReady
from autotune.load.tensors import Signature
from autotune.load.traffic import Target, Traffic
from autotune.servers.assemble import replicas_in
from autotune.servers.causes import log_tail
from autotune.servers.server import Batches, Server
from autotune.study.mode import Measurable, Mode, ServerFailed, Start
from autotune.study.modes.as_labelled import check_start
from autotune.study.modes.client_side import is_listening
from autotune.study.modes.readiness import Readiness
from autotune.study.modes.ready_server import ReadyServer, RunLoad, StoppedAnswering
from autotune.study.modes.room import refuse_too_large
from autotune.study.modes.waiting import StartWatch
from autotune.study.objective import Objective
from autotune.units import format_duration

POLL_S = 0.02
LAST_LINE_CHARACTERS = 300


class _TimedOut(Infeasible):
    pass


class RequestMode(Mode):
    """A mode in which the model is started once, and then sent one request after another."""

    can_switch = True

    def __init__(self, server: Server, spec: Conditions, objective: Objective, host: Host) -> None:
        super().__init__(server, spec, objective, host)
        # A confirmation goes back and forth between two sizes.
        self._cut = lru_cache(maxsize=2)(self._cut_into)
        self._last: Running | None = None  # the server of the run before

    @abstractmethod
    def destination(self, running: Running, start: Start) -> Destination:
        """Says how the load reaches the replicas."""

    @abstractmethod
    def load_changes(self, settings: Settings) -> dict[str, int]:
        """Gives the keys of the load that a run's knobs set."""

    def readiness(self, running: Running) -> list[Readiness]:
        """Gives what follows the start of each replica that may have several workers."""
        return []

    def prepare(self, say: Callable[[str], None]) -> None:
        if self.traffic:
            return
        self.server.prepare(say)
        if self.server.target.protocol in UNTYPED_PROTOCOLS or self._knows_signatures():
            self.traffic = self._usual_traffic(self.server.signature_of)

    def _knows_signatures(self) -> bool:
        """Says whether the requests can be made without asking a running server."""
        for part in self.spec.load.mix:
            with naming(part.name):
                if not self.server.signature_of(self.server.target_of(part)):
                    return False
        return bool(self.spec.load.mix or self.server.signature())

    def batches(self, settings: Settings) -> Batches:
        """Says how much all the replicas can run together."""
        each = self.server.batches(settings)
        return replace(each, at_once=each.at_once * replicas_in(settings, self.server.spec))

    def wait_for_gpu_memory(self) -> None:
        if self._last:
            self._last.wait_for_gpu_memory()

    @contextmanager
    def started(self, start: Start) -> Iterator[Measurable]:
        limits = self.spec.memory_limit, self.spec.gpu_memory_limit
        self.wait_for_gpu_memory()
        refuse_too_large(self, start)
        with start.owner.running(start.launch, start.log, *limits) as running:
            self._last = running
            running.deadline, ready = start.deadline, None
            try:
                ready = self._wait_until_ready(running, start)
                if missing := running.missing_preloads():
                    raise Infeasible(f"the server did not load {', '.join(missing)}")
                check_start(self.server, running, start, self.spec.baseline)
                yield ready
            except Infeasible as failure:
                if running.out_of_time:
                    raise OutOfTime from None
                raise self._diagnose(failure, running, start, was_ready=bool(ready)) from None

    def _wait_until_ready(self, running: Running, start: Start) -> ReadyServer:
        """Waits until every replica has answered a real request; some say "ready" long before."""
        timeout = self.spec.start_timeout or 0
        deadline, waiting_for = time.monotonic() + timeout, "listen"
        watch = StartWatch(self.server, start.log, timeout)
        replicas: list[Readiness] = []
        probed = None
        while time.monotonic() < deadline:
            if running.death():
                raise Infeasible
            ready = None
            try:
                if is_listening(running, start):
                    replicas = replicas or self.readiness(running)
                    for replica in replicas:
                        replica.check_path(self.server.target)
                    probed = probed or self._try_probe(running, start, deadline, watch)
                    for replica in replicas:
                        replica.check_requests(probed.traffic)
                    ready, probed.replicas = probed, replicas
            except (Refused, NeverReady) as error:
                # The same request was good before, so now it is the settings that are at fault.
                if start.run.role == "baseline" and not running.death():
                    raise self._with_hint(error, start) from None
                raise Infeasible(error.message.rstrip(".")) from None
            except NotReady as error:
                waiting_for = f"answer ({error.message.rstrip('.')})"
            if cause := watch.cause_to_stop(is_last_look=bool(ready)):
                raise ServerFailed("the start was given up", cause, was_ready=False)
            if ready:
                return ready
            time.sleep(POLL_S)
        raise _TimedOut(f"within {format_duration(timeout)} the server did not {waiting_for}")

    def _with_hint(self, error: AutotuneError, start: Start) -> AutotuneError:
        """Adds where an app's own exception is, and that its model may only be yet to load."""
        spec = self.server.spec
        if spec.command and "HTTP 500" in error.message:
            error.remedy = f"Look for the cause in its log, {start.log}. {error.remedy}"
            if not spec.ready_path:
                error.remedy += " If it fails so while it loads, give server.ready_path."
        return error

    def _try_probe(
        self, running: Running, start: Start, deadline: float, watch: StartWatch
    ) -> ReadyServer:
        try:
            return self._probe(running, start, deadline)
        except NotReady as error:
            watch.check(error)
            raise

    def _probe(self, running: Running, start: Start, deadline: float) -> ReadyServer:
        def time_left() -> float:
            return max(POLL_S, deadline - time.monotonic())

        idle_bytes, settings = running.memory_usage().peak_memory_bytes, start.run.settings
        changes = self.load_changes(settings)

        def fetched(target: Target) -> Signature | None:
            signature = fetch_signature(target, running.address, time_left())
            if signature and "batch_size" in changes:
                # Its limit is this start's, and the next may have another.
                signature = replace(signature, max_rows=None)
            return signature

        if self.traffic is None:
            self.traffic = self._usual_traffic(fetched)
        load = RunLoad(
            changes_for=self.load_changes,
            conditions=self.spec.model_copy(
                update={"load": self.spec.load.model_copy(update=changes)}
            ),
            rows=changes.get("batch_size"),
            traffic_with=self._traffic_with,
            batches=lambda: self.batches(settings),
            destination=self.destination(running, start),
        )
        traffic = self._traffic_with(load.rows)
        for replica in range(len(load.destination)):
            load.destination.probe(traffic, replica, time_left())
        return ReadyServer(self, running, start, load, idle_bytes)

    def _usual_traffic(self, signature_of: SignatureOf) -> Traffic:
        server, seed = self.server, self.spec.seed or 0
        return prepare_load(server.target, self.spec.load, signature_of, seed, server.target_of)

    def _traffic_with(self, rows: int | None) -> Traffic:
        assert self.traffic
        return self.traffic if rows is None else self._cut(self.traffic.signature, rows)

    def _cut_into(self, signature: Signature | None, rows: int) -> Traffic:
        load = self.spec.load.model_copy(update={"batch_size": rows})
        try:
            return prepare(self.server.target, load, signature, self.spec.seed or 0, by_row=True)
        except BadInput as error:
            # The same inputs were good at the baseline's size.
            raise Infeasible(error.message[0].lower() + error.message[1:].rstrip(".")) from None

    def _diagnose(
        self, failure: Infeasible, running: Running, start: Start, *, was_ready: bool
    ) -> ServerFailed:
        if isinstance(failure, ServerFailed):
            return failure
        death, timed_out = running.death(), isinstance(failure, _TimedOut)
        failed = ServerFailed(
            f"the server {death}" if death else str(failure),
            was_ready=was_ready,
            timed_out=timed_out,
        )
        if running.out_of_memory or running.over_gpu_limit:
            failed.too_large = running.memory_usage()
        elif death or timed_out or isinstance(failure, StoppedAnswering):
            log = log_tail(start.log)
            if death or timed_out:
                failed.cause = self.server.explain(log)
            if log.strip():
                failed.last_line = log.strip().splitlines()[-1].strip()[-LAST_LINE_CHARACTERS:]
        return failed
