"""A study as it is stored, and what follows from it."""

import shlex
import time
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from statistics import fmean
from typing import Any

from autotune.errors import BadInput, DoesNotFit
from autotune.files.profile import FORMAT, Evidence, Gain, Profile
from autotune.files.study_file import Conditions
from autotune.host.knobs.cpu_power import in_effect
from autotune.host.permissions.private import open_to_others
from autotune.knobs import Settings
from autotune.servers.catalog import kind_of
from autotune.study.method.confirm import Confirmation, sides_by_step
from autotune.study.method.gate import gate_verdict
from autotune.study.method.phases import ONE_START
from autotune.study.method.sweep import every_start
from autotune.study.method.switched_pairs import SwitchedPairs
from autotune.study.method.verdict import Verdict, verdict_of
from autotune.study.objective import Advice
from autotune.study.own_files import without_own_files
from autotune.study.plan.plan import Plan
from autotune.study.results.slowed_parts import slowed_parts
from autotune.study.runs.merge import merged_metrics, warnings_of
from autotune.study.runs.movement import Movement
from autotune.study.runs.run import NOT_STARTED, TRIAL_ROLES, Run, best_of
from autotune.study.storage import study_folder
from autotune.study.storage.store import NEVER_SERVED, Store

PROFILE = "profile.yaml"
MOST_NAMED = 8
_RUNS_CODE = {"command", "binary", "env", "image", "container", "args"}  # keys of `server`


@dataclass(frozen=True)
class Ending:
    """The last thing that a study stores."""

    date: str
    caveats: tuple[str, ...]  # the server's, on the recommended settings

    @classmethod
    def today(cls, caveats: Iterable[str] = ()) -> "Ending":
        return cls(time.strftime("%Y-%m-%d"), tuple(caveats))


@dataclass(frozen=True)
class StoredStudy:
    """A study's plan and runs, finished or not."""

    folder: Path
    plan: Plan
    store: Store
    storage: str | None = None  # the URL of a shared study's database, without its password

    @property
    def name(self) -> str:
        return self.folder.name

    @property
    def runs(self) -> list[Run]:
        return self.store.runs

    @cached_property
    def verdict(self) -> Verdict | None:
        if self.plan.gate:
            return gate_verdict(self.store, self.plan.gate, self.plan.objective.sign)
        return verdict_of(self.store, self.plan.space, self.plan.objective.sign)

    @property
    def versions(self) -> dict[str, str]:
        return self.store.recall("versions", dict[str, str]) or {}

    @property
    def never_served(self) -> bool:
        return bool(self.store.recall(NEVER_SERVED, bool))

    @property
    def on_one_start(self) -> bool:
        """Whether every run was a stretch of one server's life."""
        return bool(self.store.recall(ONE_START, bool))

    @property
    def server_starts(self) -> int:
        if self.on_one_start:
            return 0
        reasons = (run.reason or "" for run in every_start(self.store))
        return sum(not reason.startswith(NOT_STARTED) for reason in reasons)

    @property
    def profile_path(self) -> Path | None:
        return self.folder / PROFILE if self.verdict and self.verdict.recommends else None

    @cached_property
    def advice(self) -> Advice | None:
        """What the user's client must do, with the best settings or with the baseline's."""
        if not self.verdict:
            return None
        metrics = merged_metrics([run for run in self.verdict.best_runs if run.ok])
        if not metrics or self.verdict.kind == "infeasible":
            return None
        return self.plan.objective.advice(self.plan.spec, self.verdict.best, metrics)

    @property
    def changed_answers(self) -> tuple[int, int] | None:
        """How many of the best settings' answers differ by design, and how many were compared."""
        runs = self.runs_of(self.verdict.best) if self.verdict else []
        counts = [run.changed_answers for run in runs if run.changed_answers]
        return max(counts, key=lambda count: count[1], default=None)

    @property
    def moved_answers(self) -> Movement | None:
        """The furthest that a language model's answers moved in any run of the best settings."""
        runs = self.runs_of(self.verdict.best) if self.verdict else []
        moved = (run.moved_answers for run in runs if run.moved_answers)
        return max(moved, key=lambda each: each.share, default=None)

    @property
    def unchecked_outputs(self) -> list[str]:
        """The outputs that varied under the same settings, and so were not compared."""
        return sorted({name for run in self.runs for name in run.unchecked_outputs})

    def refuse_if_attached(self) -> None:
        """Refuses to go on with the study of a running server, which may since have changed."""
        if self.plan.attachment:
            raise BadInput(
                f"The study {self.name} was attached to a running server, and is never resumed.",
                "Attach again under another --name. `autotune report` shows what it found.",
            )

    def asked_again(self) -> dict[str, Any]:
        """Gives what the user asked for when it began, to resume it by name alone."""
        self.refuse_if_attached()
        if self.plan.verifies:
            raise BadInput(f"{self.name} is a verification.", "Resume it with `autotune verify`.")
        runs_code = self.plan.asked.get("server", {}).keys() & _RUNS_CODE
        if runs_code and (
            weak := self.storage or open_to_others(self.folder / study_folder.JOURNAL)
        ):
            raise BadInput(
                f"Another user can write {weak}, so the command stored there is not run.",
                f"Repeat the study's first command, with --name {shlex.quote(self.name)}.",
            )
        return self.plan.asked

    def run(self, number: int) -> Run:
        if run := next((run for run in every_start(self.store) if run.number == number), None):
            return run
        raise BadInput(
            f"The study {self.name} has no trial {number}.", "`autotune trials --all` lists them."
        )

    def runs_of(self, settings: Settings) -> list[Run]:
        """Lists the finished runs of some settings, less rehearsals and sustained or mixed runs."""
        runs = [run for run in self.runs if run.role not in ("rehearse", "sustain", "confirm")]
        runs = [*(run for run in runs if not run.switching), *self.paired_runs.values()]
        return [run for run in runs if run.finished and run.settings == settings]

    @cached_property
    def paired_runs(self) -> dict[str, Run]:
        """Each side of each pair of the confirmation, under a step such as confirm/3/baseline."""
        plan = self.store.recall("confirmation", Confirmation)
        return sides_by_step(plan, self.runs) if plan else {}

    @property
    def switched_pairs(self) -> SwitchedPairs | None:
        """The blocks of each pair, if a pair was one start on which the changes were switched."""
        plan = self.store.recall("confirmation", Confirmation)
        return plan.switched if plan else None

    def best_settings(self) -> Settings:
        """Gives the verdict's settings, or those of the best reading while there is none."""
        if self.verdict and self.verdict.kind == "infeasible":
            met = "met" if self.verdict.conclusive else "was shown to meet"
            raise DoesNotFit(
                f"Nothing in the study {self.name} {met} the limits, so it has no best.",
                "`autotune report` shows the nearest miss.",
            )
        if self.verdict:
            return self.verdict.best
        if good := [run for run in self.runs if run.ok and run.role in TRIAL_ROLES]:
            return best_of(good, self.plan.objective.sign).settings
        raise BadInput(
            f"The study {self.name} has no good trial yet.", "Resume it with its --name."
        )

    def notes(self) -> list[str]:
        """Lists what a reader of the verdict must know beside it."""
        if not (verdict := self.verdict):
            return []
        ending = self.store.recall("ending", Ending)
        notes = [*(ending.caveats if ending else ()), *verdict.notes]
        if self.on_one_start and verdict.conclusive:
            notes.append(
                "This rests on one start of the server. An effect that is clear on one start can "
                "vanish on the next, so attach again after a restart."
            )
        if verdict.paired and verdict.paired.carried_over and verdict.gain:
            notes.append("Part of the gain may not outlast a switch, so that part is not counted.")
        if self.changed_answers:
            differ, compared = self.changed_answers
            what = kind_of(self.plan.spec.server).answers
            notes.append(
                f"{differ:,} of the {compared:,} {what} compared differ from the baseline's."
            )
        if varying := self.unchecked_outputs:
            notes.append(
                f"Answers were not checked for {first_few(varying)}: they vary between replies "
                "even with the same settings."
            )
        if voided := [run for run in self.runs if run.state == "voided"]:
            notes.append(
                f"Runs voided and made again: {len(voided)}. The last: {voided[-1].reason}."
            )
        hosts = dict.fromkeys(run.host for run in self.runs if run.finished)
        if self.storage and len(hosts) > 1:
            notes.append(f"The search was shared by {', '.join(hosts)}.")
            if verdict.pairs:
                notes[-1] += f" Every pair ran on {verdict.baseline_runs[0].host}."
        judged = [run for run in self.runs if run.role == "confirm"] or self.runs
        return notes + warnings_of([run for run in judged if run.metrics])

    def profile(self, trial: int | None = None) -> Profile:
        """Makes the profile of the best settings, or of one trial's."""
        plan = self.plan
        if plan.gate:
            raise BadInput(
                f"{self.name} is a gate, which compares profiles and makes none.",
                f"Name a study, or the profile {plan.gate.candidate.profile}.",
            )
        settings = self.best_settings() if trial is None else self._settings_of(trial)
        conditions = {name: getattr(plan.spec, name) for name in Conditions.model_fields}
        conditions["baseline"] = plan.space.baseline
        if plan.attachment:  # its CPUs were only seen, and are not ours to set
            conditions |= {"server_cpus": None, "client_cpus": None}
        return Profile.model_construct(
            **conditions,
            format=FORMAT,
            settings=in_effect(settings),
            server=None if plan.attachment else plan.spec.server,
            host=plan.host,
            evidence=self._evidence(settings, trial),
        )

    def _settings_of(self, trial: int) -> Settings:
        run = self.run(trial)
        if run.switching:
            raise BadInput(
                f"Trial {trial} switched between settings as it ran.",
                "Export a trial of the search, or leave out --trial.",
            )
        if not run.ok:
            raise DoesNotFit(
                f"Trial {trial} is {run.state.replace('_', ' ')}: {run.reason or 'no result yet'}.",
                "Export a trial whose state is ok.",
            )
        return run.settings

    def _evidence(self, settings: Settings, trial: int | None) -> Evidence:
        plan, verdict, ending = self.plan, self.verdict, self.store.recall("ending", Ending)
        evidence = Evidence.model_construct(
            engine=plan.engine.name,
            embedded_engine=plan.engine.embedded,
            study=self.name,
            trial=trial,
            date=ending.date if ending else None,
            model_fingerprint=plan.fingerprints.get("model"),
            files=without_own_files(plan, self.store).files.marks,
            pool_chosen="server_cpus" in plan.asked,
            loopback_only=any(run.loopback_only for run in self.runs),
            plain_files=plan.on_plain_files,
        )
        if verdict is None or settings != verdict.best:
            return evidence
        shown: dict[str, object] = {"verdict": verdict.kind}
        if scores := [run.score for run in verdict.best_runs if run.ok and run.score]:
            shown["score"] = float(f"{fmean(scores):.4g}")
        if verdict.recommends:
            notes = (*slowed_parts(verdict, self.plan.spec), *self.notes())
            shown |= {"confirmed": True, "pairs": verdict.pairs, "notes": notes}
            if verdict.gain:
                shown["gain"] = Gain(**{name: round(value, 2) for name, value in verdict.gain})
        return evidence.model_copy(update=shown)


def first_few(names: Sequence[str]) -> str:
    named = ", ".join(names[:MOST_NAMED])
    return f"{named} and more" if len(names) > MOST_NAMED else named
