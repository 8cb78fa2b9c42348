"""The search of a study that builds on an old one."""

from collections.abc import Callable, Iterable

from autotune.knobs import Settings
from autotune.study.method.hindsight import FAILURES_HEEDED_FOR, Hindsight
from autotune.study.method.lab import Lab
from autotune.study.method.model.sampler import Sampler, finished_trials, model_of
from autotune.study.runs.run import Run, best_of
from autotune.study.space.carrying import Carrier
from autotune.study.space.lessons import Lessons

HOPE = 1.0  # standard deviations, by which a first guess may beat its expected merit
LEAST_LEAD = 0.02  # over the best trial, for which an old point is tried again
PUT_OFF_FOR = 12  # trials: for knobs that did nothing, and first guesses without hope


def sampler_for(lab: Lab) -> Sampler:
    """Makes a study's sampler, which an old study guides if there is one."""
    if lab.lessons:
        return GuidedSampler(lab, lab.lessons)
    return Sampler(lab.space, lab.sign, lab.seed, lambda: lab.runs)


class GuidedSampler(Sampler):
    """Tries the old best first, and then searches with the old results as hearsay.

    They count as untried, and are no part of `model`, by which the later phases choose.
    """

    def __init__(self, lab: Lab, lessons: Lessons) -> None:
        super().__init__(lab.space, lab.sign, lab.seed, lambda: lab.runs)
        self._lessons, self._carrier = lessons, Carrier(lessons, lab.space)
        self._hindsight = Hindsight(lessons, lab.space, lab.sign)
        self._knobs_that_mattered = [k for k in lab.space.other_knobs if k.name not in lessons.idle]
        self._told: list[Run] = []  # for the proposal in hand

    def _choose(self) -> Settings:
        runs = finished_trials(self._runs())
        self._told = self._hindsight.hearsay(runs)
        leads = self._untried_of([*self._leaders(runs), *self._ahead(runs)])
        return leads[0] if leads and not self._cut_short() else super()._choose()

    def _hearsay(self) -> list[Run]:
        return self._told

    def _untried_of(self, points: Iterable[Settings]) -> list[Settings]:
        knobs = self.space.other_knobs or self.space.varied
        tried = self._tried(knobs)
        return [point for point in points if self._identity(point, knobs) not in tried]

    def _leaders(self, runs: list[Run]) -> list[Settings]:
        """Lists the old best under each move, and the runners-up until some trial has held up."""
        carrier, leaders = self._carrier, self._lessons.leaders
        if any(run.ok and run.role == "search" for run in runs):
            leaders = leaders[:1]
        return [carrier.lead(leader, move) for leader in leaders for move in carrier.moves]

    def _ahead(self, runs: list[Run]) -> list[Settings]:
        """Lists the old points that should beat every trial so far, the best first."""
        if not (good := [run for run in runs if run.ok]):
            return []
        to_beat = best_of(good, self._sign).merit(self._sign) + LEAST_LEAD
        ahead = [run for run in self._told if run.ok and run.merit(self._sign) > to_beat]
        return [run.settings for run in sorted(ahead, key=lambda run: -run.merit(self._sign))]

    def _first_guesses(self) -> list[Settings]:
        """Puts off the guesses that are known or have no hope, the first of them not for long."""
        runs, guesses = finished_trials(self._runs()), super()._first_guesses()
        if len(runs) > FAILURES_HEEDED_FOR and (first := self._untried_of(guesses[:1])):
            return first
        guesses = self._untried_of(guesses)
        if not guesses or len(runs) >= PUT_OFF_FOR:
            return guesses
        knobs = self._knobs_that_mattered
        known = self._tried(knobs) | {self._identity(run.settings, knobs) for run in self._told}
        return self._hopeful([g for g in guesses if self._identity(g, knobs) not in known], runs)

    def _hopeful(self, points: list[Settings], runs: list[Run]) -> list[Settings]:
        """Keeps the points that may yet beat every trial, going by the hearsay too."""
        good = [run.settings for run in runs if run.ok]
        if not (points and good and any(run.ok for run in self._told)):
            return points
        model = model_of([*runs, *self._told], self._axes, self._sign)
        mean, spread = model.predict(points)
        is_hopeful = mean + HOPE * spread > model.predict(good)[0].max()
        return [point for point, hopeful in zip(points, is_hopeful, strict=True) if hopeful]

    def _most_promising(
        self,
        runs: list[Run],
        pending: list[Run],
        candidates: list[Settings],
        is_fresh: Callable[[Settings], bool],
    ) -> Settings:
        """Passes over what failed then, and what is new only in knobs that did nothing."""
        knobs = self._knobs_that_mattered
        failed = {self._identity(run.settings, knobs) for run in self._told if not run.ok}
        known = self._tried(knobs) | failed

        def is_news(point: Settings) -> bool:
            return self._identity(point, knobs) not in known and is_fresh(point)

        news = list(filter(is_news, candidates))
        if news and len(finished_trials(self._runs())) < PUT_OFF_FOR:
            return super()._most_promising(runs, pending, news, is_news)
        return super()._most_promising(runs, pending, candidates, is_fresh)
