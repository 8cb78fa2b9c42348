"""Tries on a running server what production may ask of it, and a trial's load does not."""

import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial

from autotune.errors import BadInput, Infeasible
from autotune.files.load_section import MOST_CONCURRENCY, MOST_RATE, LoadSpec
from autotune.host.machine.listener import LOOPBACK
from autotune.load.client.messages import UNSENT
from autotune.load.drive.probe import try_request
from autotune.load.drive.run import run_load, usual_timeout
from autotune.load.inputs.generate import guessed_shapes
from autotune.load.mix import over_protocol
from autotune.load.preparing import fetch_signature, prepare
from autotune.load.protocols.protocol import NotReady
from autotune.load.traffic import Target, Traffic
from autotune.measurement import Measurement
from autotune.servers.server import Neighbour, Port
from autotune.study.mode import Mode, Start
from autotune.study.modes.client_side import listeners_for
from autotune.study.modes.ready_server import ReadyServer
from autotune.study.runs.run import Probe
from autotune.units import counted

MOST_LOAD_S = 2.0
NEIGHBOURS_LOAD = LoadSpec.model_construct(concurrency=4, warmup=0.1, duration=0.5)
LARGE_ROWS = 1024  # stands for the largest request, where the baseline sets no limit
GROWTH = 4  # from one large request to the next
# After a reply this slow, no larger request is sent. The baseline has longer, so that it is
# sent whatever the candidate was.
PATIENCE_S, BASELINES_PATIENCE_S = 0.5, 2.5
MOST_REQUEST_BYTES = 2**24
LATE_PORT_S = 3.0  # a server may open its other ports a moment after the first


@dataclass(frozen=True)
class _Model:
    """A model beside the tuned one, and the requests that it took."""

    target: Target
    load: LoadSpec
    traffic: Traffic

    def with_rows(self, rows: int) -> Traffic:
        load = self.load.model_copy(update={"batch_size": rows})
        return prepare(self.target, load, self.traffic.signature, seed=0, by_row=True)


@dataclass(frozen=True)
class Prober:
    """Probes one start of a server. Both sides of a study are asked the same things."""

    mode: Mode
    ready: ReadyServer
    start: Start
    most_rows: int | None  # of a request that must be served; None if any size must

    def probe(self) -> tuple[Probe, ...]:
        """Runs the probes, the roughest last. They end with the first that kills the server."""
        probes = []
        for probe in self._each(self.start.other_ports):
            if death := self.ready.running.death():
                probes.append(Probe(probe.what, f"the server {death}", failed_share=1))
                break
            probes.append(probe)
        if self.ready.running.out_of_time:
            raise Infeasible  # which the mode reports as such
        return tuple(probes)

    def _each(self, other_ports: Sequence[Port]) -> Iterator[Probe]:
        for port in other_ports:
            yield _caught(port.name, partial(self._port, port))
        answering: list[_Model] = []
        for neighbour in self.mode.server.neighbours():
            yield _caught(
                f"the model {neighbour.name}", partial(self._neighbour, neighbour, answering)
            )
        # A bulk job's client is ours to advise, so it sends what was measured and no more.
        if self.mode.objective.has_levels:
            yield _caught("twice the load", self._twice_the_load)
            for port in other_ports:
                what = f"twice the load over {port.name}"
                yield _caught(what, partial(self._twice_the_load, port=port))
        yield from self._growing(self.ready.traffic_with, self.ready.traffic, self.most_rows)
        yield from self._growing_parts()
        # The others may have been given a batch limit along with the tuned model.
        for model in answering:
            for probe in self._growing(model.with_rows, model.traffic, None):
                what = f"{probe.what} to the model {model.target.model_name}"
                yield replace(probe, what=what, is_detail=True)

    def _growing_parts(self) -> Iterator[Probe]:
        """Sends ever larger requests to each part of a mix, whose whole has no signature."""
        load = self.ready.load
        for part, (_, _, traffic) in zip(load.mix, self.ready.traffic.parts, strict=True):
            model = _Model(traffic.protocol.target, load.of_part(part), traffic)
            top = self.mode.server.most_rows_of(model.target, self.mode.spec.baseline)
            if self.start.may_refuse or model.target.model_name in self.start.may_refuse_for:
                top = part.max_rows or self.most_rows
            for probe in self._growing(model.with_rows, traffic, top):
                yield replace(probe, what=f"{probe.what} to {part.name}")

    def _port(self, port: Port, what: str) -> Probe:
        traffic, addresses = self._through(port)
        return self._load(what, traffic, addresses, self._own_load())

    def _neighbour(self, neighbour: Neighbour, answering: list[_Model], what: str) -> Probe:
        """Loads another model, and adds it to those that are `answering` if it is."""
        protocol, addresses = self.mode.server.target.protocol, self.ready.running.addresses
        access = self.mode.server.target.access
        target = Target(protocol, neighbour.name, signature=neighbour.signature_name, access=access)
        signature = neighbour.signature or fetch_signature(target, addresses[0], self._timeout)
        shapes = guessed_shapes(signature) if signature and not neighbour.input_data else {}
        requests = {"input_data": neighbour.input_data, "shape": shapes}
        load = NEIGHBOURS_LOAD.model_copy(update=requests)
        traffic = prepare(target, load, signature, seed=0)
        if fault := self._send_largest(traffic, addresses[0]):
            return Probe(what, fault, failed_share=1)
        answering.append(_Model(target, load, traffic))
        return self._load(what, traffic, addresses, load)

    def _twice_the_load(self, what: str, port: Port | None = None) -> Probe:
        load = self._own_load()
        twice: dict[str, object] = {"warmup": 0}
        if load.request_rate:
            twice["request_rate"] = min(2 * load.request_rate, MOST_RATE)
        else:
            twice["concurrency"] = min(2 * (load.concurrency or 1), MOST_CONCURRENCY)
        traffic, addresses = self.ready.traffic, self.ready.running.addresses
        if port:
            traffic, addresses = self._through(port)
        probe = self._load(what, traffic, addresses, load.model_copy(update=twice))
        # With more in flight, only failures count. A rate must also be kept up with.
        return probe if load.request_rate else replace(probe, speed=None, at_capacity=False)

    def _growing(
        self, cut: Callable[[int], Traffic], traffic: Traffic, top: int | None
    ) -> Iterator[Probe]:
        """Sends ever larger requests, until one has `top` rows, fails or takes long."""
        if not (traffic.signature and traffic.signature.batched):
            return
        rows = traffic.largest_rows
        top = top or max(LARGE_ROWS, GROWTH * rows)
        top = min(top, traffic.signature.max_rows or top)
        patience_s = BASELINES_PATIENCE_S if self.start.run.arm == "baseline" else PATIENCE_S
        while rows < top:
            size = max(len(payload.body) for payload in traffic.payloads)
            if GROWTH * size > MOST_REQUEST_BYTES:
                return
            rows = min(GROWTH * rows, top)
            try:
                traffic = cut(rows)
            except (BadInput, Infeasible):  # these inputs make no larger request
                return
            began = time.monotonic()
            fault = self._send_largest(traffic, self.ready.running.address)
            what = f"a request of {counted(rows, 'row')}"
            yield Probe(what, fault, failed_share=1 if fault else 0, rows=rows)
            if fault or time.monotonic() - began > patience_s:
                return

    def _through(self, port: Port) -> tuple[Traffic, list[str]]:
        """Encodes the study's requests for another port, and waits until that answers."""
        assert port.protocol
        server, count = self.mode.server, len(self.ready.running.addresses)
        numbers = (port.number + replica * server.port_step for replica in range(count))
        addresses = [f"{LOOPBACK}:{number}" for number in numbers]
        traffic = over_protocol(self.ready.traffic, self.ready.load, port.protocol)
        deadline = time.monotonic() + LATE_PORT_S
        while any(self._send_largest(traffic.each_part[0], address) for address in addresses):
            if time.monotonic() > deadline:
                break  # the load then shows how it fails
            time.sleep(0.1)
        return traffic, addresses

    def _send_largest(self, traffic: Traffic, address: str) -> str | None:
        """Sends one request, and gives its fault if it has one."""
        try:
            fault = try_request(traffic, address, self._timeout)
        except NotReady as error:
            return error.message.rstrip(".")
        return fault and ": ".join(filter(None, fault)).rstrip(".")

    def _load(self, what: str, traffic: Traffic, addresses: Sequence[str], load: LoadSpec) -> Probe:
        listeners = listeners_for(addresses, self.start)
        result = run_load(traffic, listeners, load, timeout=self._timeout)
        metrics = result.measurement
        if result.lost:
            return Probe(what, result.lost.rstrip("."), failed_share=1)
        by_part = (metrics.parts or {"": metrics}).items()
        worst = max((_failures(what, *each) for each in by_part), key=lambda p: p.failed_share)
        if worst.failed_share > self.mode.spec.max_error_rate:
            return worst
        at_capacity = result.overloaded or not load.request_rate
        return Probe(what, speed=metrics.requests_per_s, at_capacity=at_capacity)

    def _own_load(self) -> LoadSpec:
        """Gives the study's load, for a short time."""
        load = self.ready.load
        duration = min(load.duration or MOST_LOAD_S, MOST_LOAD_S)
        return load.model_copy(update={"warmup": duration / 4, "duration": duration})

    @property
    def _timeout(self) -> float:
        usual = self.mode.objective.request_timeout(self.mode.spec)
        return self.mode.spec.load.timeout or usual_timeout(self.ready.traffic, usual)


def _failures(what: str, part: str, metrics: Measurement) -> Probe:
    """Words the failed requests of a load, or of one part of a mix."""
    # What our client could not send says nothing of the server.
    errors = {kind: n for kind, n in metrics.errors_by_kind.items() if kind != UNSENT}
    if not errors:
        return Probe(what)
    failed, kind = sum(errors.values()), max(errors, key=errors.__getitem__)
    total, why = failed + metrics.requests, metrics.error_messages.get(kind) or kind
    whose = f" to {part}" if part else ""
    fault = f"{failed:,} of {total:,} requests{whose} failed ({why})"
    return Probe(what, fault, failed_share=failed / total)


def _caught(what: str, run: Callable[[str], Probe]) -> Probe:
    """Runs a probe whose requests may be impossible to make, or may find no model."""
    try:
        return run(what)
    except (BadInput, NotReady) as error:
        return Probe(what, error.message.rstrip("."), failed_share=1)
