"""One run: change the host, start a server, load it, judge it, and put everything back."""

import os
import time
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

from autotune.errors import BadInput, Infeasible, RunFailed, Voided
from autotune.files.study_file import LoadSpec
from autotune.host.owner import Owner
from autotune.host.running import Running
from autotune.load.run import run_load
from autotune.load.traffic import NotReady, Refused, Traffic, fetch_signature, prepare, probe
from autotune.measurement import Measurement
from autotune.servers.assemble import assemble
from autotune.study.answers import DEFAULT_TOLERANCE, Answers
from autotune.study.limits import checks_of, describe, requests_needed
from autotune.study.metrics import disturbance_warnings
from autotune.study.objectives import Reading
from autotune.study.plan import Plan
from autotune.study.runs import Check, Outcome, Run
from autotune.study.setup import Setup
from autotune.units import format_duration

ANSWERS = "answers.npz"
HOPELESS = 0.5  # of the best score so far
POLL_S = 0.02
LOG_TAIL_BYTES = 65536


class _NeverReady(Infeasible):
    pass


class Trials:
    def __init__(self, setup: Setup, plan: Plan, owner: Owner, folder: Path) -> None:
        self._setup, self._plan, self._owner, self._folder = setup, plan, owner, folder
        tolerance = plan.spec.tolerance
        self._answers = Answers(
            folder / ANSWERS, DEFAULT_TOLERANCE if tolerance is None else tolerance
        )

    def measure(self, run: Run, rival: float | None) -> Outcome:
        setup, limit = self._setup, self._plan.spec.memory_limit
        launch = assemble(
            setup.server, run.settings, setup.topology, setup.pools.server, setup.demand, True
        )
        log = self._folder / "logs" / f"{run.number}.log"
        try:
            # THP only affects later page faults, so the host changes before the server starts.
            with (
                self._owner.changed(run.settings),
                self._owner.running(launch, log, limit) as server,
            ):
                serving = False
                try:
                    traffic = self._wait_until_ready(server, run)
                    serving = True
                    return self._load(server, traffic, run, rival)
                except Infeasible as failure:
                    return self._failed(server, run, failure, log, serving)
        except Infeasible as failure:
            return Outcome(state="infeasible", reason=str(failure))
        except Voided as spoiled:
            return Outcome(state="voided", reason=str(spoiled))

    def _wait_until_ready(self, server: Running, run: Run) -> Traffic:
        """Ready means that it answered a real request; some servers say so long before."""
        setup, spec = self._setup, self._plan.spec
        timeout = spec.start_timeout or 0
        deadline, waiting_for = time.monotonic() + timeout, "listen"
        while (left := deadline - time.monotonic()) > 0:
            if server.death():
                raise Infeasible
            try:
                if server.listening():
                    if setup.traffic is None:
                        signature = fetch_signature(setup.server.target, server.address, left)
                        setup.traffic = prepare(
                            setup.server.target, spec.load, signature, spec.seed or 0
                        )
                    probe(setup.traffic, server.address, left)
                    return setup.traffic
            except NotReady as error:
                waiting_for = f"answer ({error.message.rstrip('.')})"
            except Refused as error:
                # The same request was good before, so now it is the settings that are at fault.
                if run.role == "baseline" and not server.death():
                    raise
                raise Infeasible(error.message.rstrip(".")) from None
            time.sleep(POLL_S)
        raise _NeverReady(f"within {format_duration(timeout)} the server did not {waiting_for}")

    def _load(self, server: Running, traffic: Traffic, run: Run, rival: float | None) -> Outcome:
        spec, objective = self._plan.spec, self._plan.objective
        if missing := server.missing_preloads():
            raise Infeasible(f"the server did not load {', '.join(missing)}")
        replies: dict[int, list[bytes]] = {}

        def drive(
            load: LoadSpec, give_up: Callable[[Measurement], bool] | None, *, prove_limits: bool
        ) -> Reading:
            result = run_load(
                traffic,
                server.address,
                load,
                cpus=self._setup.pools.client,
                seed=(spec.seed or 0) + run.number,
                min_requests=requests_needed(spec) if prove_limits else 0,
                counters=server.counters,
                give_up=give_up,
            )
            usage, disturbance = server.usage(result.counters, result.measurement.seconds)
            if result.lost or server.death():
                time.sleep(0.2)  # its connections close a moment before it can be seen to have died
                raise Infeasible((result.lost or "").rstrip("."))
            for index, first_and_last in result.replies.items():
                replies.setdefault(index, []).extend(first_and_last)
            warnings = (*result.measurement.warnings, *disturbance_warnings(disturbance))
            metrics = replace(
                result.measurement, server=usage, disturbance=disturbance, warnings=warnings
            )
            return Reading(metrics, checks_of(spec, metrics, result.slower_than), result.gave_up)

        def hopeless(score: float | None) -> bool:
            return bool(rival and score and (score / rival) ** objective.sign < HOPELESS)

        reading = objective.read(drive, spec, hopeless, final=run.role == "confirm")
        return self._judge(run, reading, traffic, replies)

    def _judge(
        self, run: Run, reading: Reading, traffic: Traffic, replies: dict[int, list[bytes]]
    ) -> Outcome:
        metrics, score = reading.metrics, self._plan.objective.score(reading.metrics) or None
        try:
            seen = {i: [*map(traffic.decode, dict.fromkeys(each))] for i, each in replies.items()}
            wrong = self._answers.check(run.settings, seen)
        except ValueError as error:
            wrong = f"a reply cannot be read: {error}"
        faults = [describe(check) for check in reading.checks if check.broken]
        if faults and metrics.errors:
            faults[0] += "".join(
                f" ({words})" for words in list(metrics.error_messages.values())[:1]
            )
        if wrong:
            faults.insert(0, f"wrong answers: {wrong}")
        if not (score or faults):
            faults.append("no request was answered in the measured time")
        stopped = "it trailed far behind the best" if reading.gave_up else None
        return Outcome(
            state="infeasible" if faults else "stopped_early" if stopped else "ok",
            reason="; ".join(faults) or stopped,
            score=score,
            metrics=metrics,
            checks=reading.checks,
            wrong_answers=bool(wrong),
            unchecked_outputs=tuple(sorted(self._answers.varying)),
        )

    def _failed(
        self, server: Running, run: Run, failure: Infeasible, log: Path, serving: bool
    ) -> Outcome:
        death = server.death()
        reason = f"the server {death}" if death else str(failure)
        if server.out_of_memory:
            limit = self._plan.spec.memory_limit
            peak = server.usage({}, 1)[0].peak_memory_bytes
            checks = (Check("memory", peak, limit),) if limit else ()
            return Outcome(state="infeasible", reason=reason, checks=checks)
        hung = isinstance(failure, _NeverReady)
        cause = self._setup.server.explain(_tail(log)) if death or hung else None
        reason += f": {cause.text}" if cause else ""
        message, see_log = f"{reason[0].upper()}{reason[1:].rstrip('.')}.", f"Its log is {log}."
        if cause and cause.fatal and run.settings == self._plan.space.baseline:
            raise BadInput(message, f"{cause.remedy} {see_log}".strip())
        if run.role == "baseline" and not serving:
            if hung:
                raise RunFailed(
                    message, f"If it only needs longer, raise --start-timeout. {see_log}"
                )
            if self._setup.server.defaults_must_start:
                raise RunFailed(message, f"{cause.remedy if cause else ''} {see_log}".strip())
        return Outcome(state="infeasible", reason=reason)


def _tail(log: Path) -> str:
    with log.open("rb") as file:
        file.seek(max(0, os.fstat(file.fileno()).st_size - LOG_TAIL_BYTES))
        return file.read().decode(errors="replace")
