"""Makes the runs of a gate, each on the server of its own side."""

from collections.abc import Callable
from pathlib import Path

from autotune.errors import BadInput, RunFailed
from autotune.host.owner import Owner
from autotune.host.permissions.sudo import make_folder
from autotune.knobs import Settings
from autotune.study.mode import Readable, Stage
from autotune.study.plan.plan import Plan
from autotune.study.plan.sides import Sides, about_the_baseline
from autotune.study.runs.answers import ANSWERS
from autotune.study.runs.run import Outcome, Run
from autotune.study.trial.judge import Judge
from autotune.study.trial.runner import Runner

_BASELINES_FOLDER = "baseline"  # for its answers, where they are not the candidate's too


class _JudgeOfBoth(Judge):
    """Holds the candidate to the baseline's answers, even if their settings are the same."""

    arm = ""

    def measure(self, server: Readable, settings: Settings, rival: float | None) -> Outcome:
        return super().measure(server, settings | {"the side": self.arm}, rival)


class TwoSides:
    """Starts and measures both servers of a gate. `folder` gets their logs and answers."""

    def __init__(
        self,
        sides: Sides,
        plans: tuple[Plan, Plan],
        owner: Owner,
        folder: Path,
        on_stage: Callable[[Stage], None],
    ) -> None:
        before, after = plans
        self._sides, self._folder = sides, folder
        self._baseline = Runner(sides.baseline.setup, before, owner, folder, on_stage)
        self._candidate = Runner(sides.candidate.setup, after, owner, folder, on_stage)
        self._judge = _JudgeOfBoth(after, folder)
        if after.gate and after.gate.compares_answers:
            self._baseline.judge = self._candidate.judge = self._judge
        else:
            make_folder(folder / _BASELINES_FOLDER)
            self._baseline.judge = Judge(before, folder / _BASELINES_FOLDER)

    def measure(self, run: Run, rival: float | None) -> Outcome:
        """Measures a run on a fresh start of its side."""
        self._judge.arm = run.arm
        for side in (self._sides.baseline, self._sides.candidate):
            side.setup.mode.wait_for_gpu_memory()  # a start waits only for its own side's last
        outcome = self._of_baseline(run) if run.arm == "baseline" else self._of_candidate(run)
        self._sides.refuse_unlike_requests()  # some servers describe their model only once started
        return outcome

    def _of_baseline(self, run: Run) -> Outcome:
        with about_the_baseline(self._sides.baseline.label):
            outcome = self._baseline.measure(run, None)
            # A gate that exits 0 for want of a baseline would let every change through.
            if run.role == "baseline" and outcome.state == "infeasible" and not outcome.score:
                raise RunFailed(
                    f"It cannot be measured: {str(outcome.reason).rstrip('.')}.",
                    f"Mend it, or compare with another. Its log is in {self._folder / 'logs'}.",
                )
        return outcome

    def _of_candidate(self, run: Run) -> Outcome:
        try:
            return self._candidate.measure(run, None)
        except BadInput as error:  # the baseline has served the same load, so that is not at fault
            reason = error.message[0].lower() + error.message[1:].rstrip(".")
            return Outcome(state="infeasible", reason=reason)


def forget_answers(folder: Path) -> None:
    """Removes the answers of an earlier gate of the same name, which measured nothing."""
    for place in (folder, folder / _BASELINES_FOLDER):
        (place / ANSWERS).unlink(missing_ok=True)
