"""What is stored: a line for each study."""

from collections.abc import Mapping, Sequence
from typing import Any

from rich.console import Console

from autotune.files.profile import PLAIN_FILES
from autotune.report.terminal import say, table
from autotune.report.wording import UNSET, signed
from autotune.study.results.stored_study import StoredStudy
from autotune.study.runs.run import TRIAL_ROLES

_WITHOUT_TRIALS = {"verification": "verify", "gate": "gate"}
_KEYS = (
    "name",
    "state",
    "kind",
    "server",
    "model",
    "engine",
    "objective",
    "verdict",
    "conclusive",
    "gain",
    "trials",
    "server_starts",
    "hosts",
    "last_ran",
    "plain_files",
    "error",
)


def _entry(study: StoredStudy) -> dict[str, Any]:
    plan, verdict, last_ran = study.plan, study.verdict, study.store.last_ran
    running = any(run.state == "running" for run in study.runs)
    return {
        "name": study.name,
        "state": "finished" if verdict else "running" if running else "unfinished",
        "kind": "gate" if plan.gate else "verification" if plan.verifies else "study",
        "server": plan.spec.server.kind,
        "model": plan.spec.server.model,
        "engine": plan.engine.name,
        "objective": plan.objective.name,
        "verdict": verdict and verdict.kind,
        "conclusive": verdict and verdict.conclusive,
        "gain": verdict and verdict.gain and verdict.gain.model_dump(),
        "trials": sum(run.role in TRIAL_ROLES and run.finished for run in study.runs),
        "server_starts": study.server_starts,
        "hosts": list(dict.fromkeys(run.host for run in study.runs)),
        "last_ran": last_ran and last_ran.astimezone().isoformat(timespec="seconds"),
        "plain_files": plan.on_plain_files,
    }


def studies_json(studies: Sequence[StoredStudy], damaged: Mapping[str, str]) -> dict[str, Any]:
    """`damaged` gives why each of the others cannot be read."""
    lost = [{"name": name, "state": "damaged", "error": why} for name, why in damaged.items()]
    return {"studies": [dict.fromkeys(_KEYS) | each for each in (*map(_entry, studies), *lost)]}


def show_studies(
    console: Console, studies: Sequence[StoredStudy], damaged: Mapping[str, str], place: str
) -> None:
    def row(entry: dict[str, Any]) -> list[str]:
        result = (entry["verdict"] or entry["state"]).replace("_", " ")
        if entry["conclusive"] is False:
            result = "inconclusive"
        elif entry["gain"] and entry["verdict"] in ("gain", "worse"):
            result += f" {signed(entry['gain']['percent'])}"
        when = (entry["last_ran"] or UNSET)[:16].replace("T", " ")
        trials = _WITHOUT_TRIALS.get(entry["kind"]) or f"{entry['trials']:,}"
        return [entry["name"], when, entry["server"], trials, result]

    if studies:
        listing = table(
            ["Study", "Last ran", "Server", ">Trials", "Verdict"], map(row, map(_entry, studies))
        )
        for column in listing.columns[1:]:
            column.no_wrap = True
        console.print(listing)
    if names := [study.name for study in studies if study.plan.on_plain_files]:
        say(console, f"{', '.join(names)}: {PLAIN_FILES}", "yellow")
    for name, why in damaged.items():
        say(console, f"{name} cannot be read: {why}", "yellow")
    if not (studies or damaged):
        say(console, f"No study is stored in {place}. `autotune study` runs one.")
