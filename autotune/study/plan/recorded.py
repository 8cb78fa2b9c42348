"""What a profile recorded of its own measurement, set against the plan that measures it again."""

from dataclasses import dataclass

from autotune.files.profile import Evidence, HostRecord, Profile
from autotune.files.study_file import Conditions
from autotune.servers.file_marks import FileMarks, changes_since

_DECIDE_A_SCORE = ("objective", "load", "slo", "rows", "server_cpus")


@dataclass(frozen=True)
class Recorded:
    """How a verification differs from the study that its profile came from."""

    model_change: str = ""  # which files differ, if any do
    score: float | None = None  # of the profile's settings, in that study
    unlike: tuple[str, ...] = ()  # conditions that differ, so that the scores do not compare


def model_change(evidence: Evidence | None, files: FileMarks, fingerprint: str | None) -> str:
    """Says how a model differs from the one that was measured. It is empty if it does not."""
    if evidence is None:
        return ""
    if evidence.files:
        return changes_since(evidence.files, files)
    # An older profile has one mark for the whole model.
    measured = evidence.model_fingerprint
    return "its checksum differs" if measured and fingerprint and measured != fingerprint else ""


def unlike_conditions(profile: Profile, now: Conditions, host: HostRecord) -> tuple[str, ...]:
    """Names what decides a score, and is not as the profile has it."""
    before, after = profile.plain(), now.plain()
    unlike = [key for key in _DECIDE_A_SCORE if before.get(key) != after.get(key)]
    if profile.host and profile.host.cpu_model != host.cpu_model:
        unlike.append("processor")
    return tuple(unlike)
