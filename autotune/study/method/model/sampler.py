"""Picks the next settings: an expert's guesses, a spread, then the greatest expected gain."""

import math
import random
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import islice
from statistics import median

import numpy as np

from autotune.knobs import Knob, Settings
from autotune.study.method.model.axes import Axes
from autotune.study.method.model.climb import Climb
from autotune.study.method.model.hazard import Hazard
from autotune.study.method.model.ladders import Ladders
from autotune.study.method.model.nudge import nudged
from autotune.study.method.model.surrogate import Surrogate
from autotune.study.runs.run import TRIAL_ROLES, Run, key_of
from autotune.study.space.space import Space

OPENING = 4  # runs before the model is asked, the baseline included
RUNS_PER_COUNT = 0.75  # where there are many counts and no guesses
LONGEST_OPENING = 10
NOISE = 0.03
FAR_NOISE = 0.1
MOST_EXCESS = 2  # times a limit; further over it counts as no worse
MOST_FITTED = 150  # runs, the best; more would only make a proposal slow
SPREAD_CANDIDATES = 100
RANDOM_CANDIDATES = 20
LEADERS_EXPLORED = 3


@dataclass(frozen=True, kw_only=True)
class Hearsay(Run):
    """What an old study suggests that a run would show. It is never stored."""

    doubt: float  # added to a run's noise


def finished_trials(runs: Sequence[Run]) -> list[Run]:
    """Lists the runs that may teach the sampler. Of a repeated setting, the last one counts."""
    taught = (run for run in runs if run.role in TRIAL_ROLES and run.finished)
    return list({key_of(run.settings): run for run in taught}.values())


def _measured(runs: Sequence[Run]) -> Sequence[Run]:
    """Leaves out the runs that died, which say where not to go but nothing about speed."""
    return [run for run in runs if run.state != "infeasible" or run.excess < math.inf] or runs


def model_of(runs: Sequence[Run], axes: Axes, sign: int) -> Surrogate:
    """Fits the model. A run over a limit counts as below the typical one, by how far it is."""
    runs = _measured(runs)
    scored = {run.number: run.merit(sign) for run in runs if run.state != "infeasible"}
    typical = median(scored.values() or [0])
    merits = [
        scored.get(run.number, typical - 0.3 - math.log(min(run.excess, MOST_EXCESS)))
        for run in runs
    ]
    fitted = sorted(np.argsort(merits, kind="stable")[-MOST_FITTED:])
    runs, merits = [runs[index] for index in fitted], [merits[index] for index in fitted]
    # The model need not fit poor runs closely, and so keeps its detail for the good ones.
    noise = [NOISE + FAR_NOISE * (max(merits) - merit) for merit in merits]
    doubts = [run.doubt if isinstance(run, Hearsay) else 0 for run in runs]
    return Surrogate(axes, [run.settings for run in runs], merits, list(np.hypot(noise, doubts)))


class Sampler:
    """Proposes trials from the seed and the stored runs alone, so resuming changes nothing."""

    def __init__(self, space: Space, sign: int, seed: int, runs: Callable[[], list[Run]]) -> None:
        self.space, self._sign, self._seed, self._runs = space, sign, seed, runs
        self._axes = Axes(space)
        self._ladders = Ladders(space, self._axes)
        self._start = space.nearest({})

    def propose(self) -> Settings:
        """Chooses the next trial's settings, as a point of the space."""
        chosen = self._start | self._steadied(self._choose())
        values, settings = self.space.values, Settings()
        for knob in self.space.knobs:
            if knob.name in self.space.normal(settings):
                # The space's own value, since 1, 1.0 and true are equal but are not written alike.
                own = values[knob.name]
                settings[knob.name] = own[own.index(chosen[knob.name])] if own[1:] else own[0]
        return settings

    def _steadied(self, settings: Settings) -> Settings:
        """Leaves to the screen the small knobs that could hide what the server's own knobs do.

        They are searched too once all else is tried, or if the baseline needs mending.
        """
        space = self.space
        held = [knob for knob in space.kernel_knobs if knob.optional]
        is_sound = any(run.ok and run.role == "baseline" for run in self._runs())
        if held and is_sound and any(self.untried(space.other_knobs)):
            return space.without(settings, held)
        return settings

    def model(self) -> Surrogate:
        return model_of(finished_trials(self._runs()), self._axes, self._sign)

    def untried(self, knobs: Sequence[Knob]) -> Iterator[Settings]:
        """Yields the combinations of `knobs` that no trial has had."""
        tried = self._tried(knobs)
        points = self.space.points(knobs, self._start)
        return (point for point in points if self._identity(point, knobs) not in tried)

    def _identity(self, settings: Settings, knobs: Sequence[Knob]) -> object:
        # Pinned knobs count too: the baseline is not a trial of the pinned values.
        pinned = (knob for knob in self.space.knobs if len(self.space.values[knob.name]) == 1)
        return self.space.identity(settings, knobs), self.space.identity(settings, pinned)

    def _tried(self, knobs: Sequence[Knob]) -> set[object]:
        runs = [run for run in self._runs() if run.role in TRIAL_ROLES]
        # A trial that was cut short twice may be what brings the host down, so it gets no third go.
        cut = Counter(key_of(run.settings) for run in runs if run.state == "interrupted")
        done = (
            run
            for run in runs
            if run.finished or run.state == "running" or cut[key_of(run.settings)] > 1
        )
        return {self._identity(run.settings, knobs) for run in done}

    def _cut_short(self) -> Settings | None:
        """Finds a trial that is owed its second go."""
        varied = self.space.varied
        cut = [r.settings for r in self._runs() if r.role == "search" and r.state == "interrupted"]
        tried = self._tried(varied) if cut else set()
        return next((point for point in cut if self._identity(point, varied) not in tried), None)

    def _choose(self) -> Settings:
        if again := self._cut_short():
            return again
        runs = finished_trials(self._runs())
        pending = [run for run in self._runs() if run.role == "search" and run.state == "running"]
        turn = len(runs) + len(pending)
        rng = random.Random(f"{self._seed}/search/{turn}")
        # A change to kernel knobs alone is all but a repeat, so it waits until all else is tried.
        knobs = (
            self.space.other_knobs
            if any(self.untried(self.space.other_knobs))
            else self.space.varied
        )
        tried = self._tried(knobs)

        def fresh(points: Sequence[Settings]) -> list[Settings]:
            return [point for point in points if self._identity(point, knobs) not in tried]

        if guesses := fresh(self._first_guesses()):
            return (
                self._vary_kernel(guesses[0], turn)
                if knobs is self.space.other_knobs
                else guesses[0]
            )
        runs += self._hearsay()
        if nudge := fresh(nudged(self.space, self._axes, runs, self._sign, self._seed)):
            return nudge[0]
        is_opening = self._is_opening(runs)
        count = SPREAD_CANDIDATES if is_opening else RANDOM_CANDIDATES
        candidates = fresh([self._random(rng) for _ in range(count)])
        if not candidates:
            candidates = list(islice(self.untried(knobs), count))
        if len(candidates) == 1 and not any(islice(self.untried(knobs), 1, 2)):
            return candidates[0]
        if is_opening:
            return self._spread(candidates, [*runs, *pending])
        return self._most_promising(runs, pending, candidates, lambda p: bool(fresh([p])))

    def _is_opening(self, runs: Sequence[Run]) -> bool:
        """Says whether the runs are still too few, or too much alike, to ask the model."""
        if len(runs) < OPENING or all(run.score is None for run in runs):
            return True
        counts = self._axes.of([run.settings for run in runs])[:, self._axes.counts]
        if not self.space.guesses:
            return len(runs) < min(RUNS_PER_COUNT * counts.shape[1], LONGEST_OPENING)
        # A count that the guesses left alone may be the bottleneck that hid all they did.
        is_first = len(runs) <= len(self.space.guesses) + 1  # the baseline
        return is_first and bool((counts == counts[0]).all(axis=0).any())

    def _most_promising(
        self,
        runs: list[Run],
        pending: list[Run],
        candidates: list[Settings],
        is_fresh: Callable[[Settings], bool],
    ) -> Settings:
        """Climbs from the leaders and the candidates to the greatest expected improvement."""
        model = model_of(runs, self._axes, self._sign)
        hazard = Hazard(self._axes, runs, model.relevance)
        if pending:
            # Other hosts' trials are taken to end as expected, so that ours looks elsewhere.
            merits = self._sign * model.predict([run.settings for run in pending])[0]
            runs = runs + [
                replace(run, state="ok", score=math.exp(merit), host_factor=1.0)
                for run, merit in zip(pending, merits, strict=True)
            ]
            model = model_of(runs, self._axes, self._sign)
        measured = [run.settings for run in _measured(runs)]
        order = np.argsort(-model.predict(measured)[0], kind="stable")
        leaders = [self.space.nearest(measured[index]) for index in order[:LEADERS_EXPLORED]]
        rng = np.random.default_rng(random.Random(f"{self._seed}/{len(runs)}").getrandbits(64))
        climb = Climb(self._ladders, model.relevance, is_fresh, rng)
        return climb.best(leaders, candidates, lambda x: model.promise(x) * hazard.safety(x))

    def _first_guesses(self) -> list[Settings]:
        return [self.space.nearest(guess) for guess in self.space.guesses]

    def _hearsay(self) -> list[Run]:
        """Lists what is known beside the study's own runs. See `GuidedSampler`."""
        return []

    def _random(self, rng: random.Random) -> Settings:
        return self.space.normal({name: rng.choice(v) for name, v in self.space.values.items()})

    def _vary_kernel(self, settings: Settings, turn: int) -> Settings:
        """Gives each kernel knob another value than the baseline's, a new one each turn."""
        for knob in self.space.kernel_knobs:
            others = [
                v for v in self.space.values[knob.name] if v != self.space.baseline[knob.name]
            ]
            random.Random(f"{self._seed}/{knob.name}").shuffle(others)
            settings = settings | {knob.name: others[turn % len(others)]}
        return settings

    def _spread(self, candidates: list[Settings], runs: Sequence[Run]) -> Settings:
        """Picks a point far from those tried, and not in a corner, where the peak seldom is."""
        x, tried = self._axes.of(candidates), self._axes.of([run.settings for run in runs])
        distance = ((x[:, None] - tried) ** 2).sum(axis=2).min(axis=1)
        cornered = ((x[:, self._axes.counts] - 0.5) ** 2).sum(axis=1)
        point = candidates[int(np.argmax(distance - 2 * cornered))]
        varied = self._vary_kernel(point, len(runs))
        repeats = self._identity(varied, self.space.varied) in self._tried(self.space.varied)
        return point if repeats else varied
