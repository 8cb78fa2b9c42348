"""Lets an old study's lessons guide the search, for as long as new trials bear them out."""

import math
from collections.abc import Sequence
from functools import cached_property
from statistics import median

import numpy as np

from autotune.knobs import Settings
from autotune.study.method.lab import Lab
from autotune.study.method.model.axes import Axes
from autotune.study.method.model.sampler import Sampler, Hearsay, merits_of, model_of
from autotune.study.method.model.surrogate import Surrogate
from autotune.study.runs.run import Run, key_of
from autotune.study.space.carrying import Carrier
from autotune.study.space.lessons import Lessons
from autotune.study.space.space import Space

NOISE = 0.03
FAR = 0.12
DRIFT = 0.05
SLOPE = 0.3
WIGGLE = 0.1
LENGTH = 0.4
MISLED = 0.3
FORGET = 12
GUESS = 1
FADE = 0.0
CRASHES = 5


def sampler_for(lab: Lab) -> Sampler:
    guide = OldStudy(lab.lessons, lab.space, lab.sign) if lab.lessons else None
    return Sampler(lab.space, lab.sign, lab.seed, lambda: lab.runs, guide)


class OldStudy:
    def __init__(self, lessons, space, sign):
        self._lessons, self._space, self._sign = lessons, space, sign
        self._carrier = Carrier(lessons, space)
        self._axes = Axes(space)

    def leads(self):
        return self._carrier.leads()

    def _old(self, crashes):
        readings = [r for r in self._lessons.readings if crashes or r.merit is not None]
        typical = median(r.merit for r in readings if r.merit is not None)
        merits = [typical - 0.3 - math.log(min(r.excess or 2, 2)) if r.merit is None else r.merit for r in readings]
        noise = [NOISE + FAR * (max(merits) - m) for m in merits]
        return readings, Surrogate(Axes(self._lessons.space), [r.settings for r in readings], merits, noise)

    def is_worth(self, guess, runs):
        told = self.hearsay(runs)
        if not told or GUESS > 50:
            return True
        model = model_of(runs, self._axes, self._sign, told)
        mean, sd = model.predict([guess, *(r.settings for r in runs)])
        return mean[0] + GUESS * sd[0] > mean[1:].max()

    def hearsay(self, runs):
        if not any(r.merit is not None for r in self._lessons.readings) or len(runs) > FORGET or not any(r.ok for r in runs):
            return []
        c = self._carrier
        readings, old = self._old(len(runs) < CRASHES)
        y = np.array(merits_of(runs, self._sign))
        by = {key_of(self._space.without(r.settings, self._space.kernel_knobs)): m for r, m in zip(runs, y)}
        move = max(c.moves, key=lambda m: by.get(key_of(self._space.without(c.forward(self._lessons.leaders[0], m), self._space.kernel_knobs)), -math.inf))
        points = list({key_of(p): p for p in (c.forward(r.settings, move) for r in readings)}.values())
        new = [r.settings for r in runs]
        mean, sd = old.predict([c.backward(p, move) for p in (*new, *points)])
        n = len(new)
        x = self._axes.of([*new, *points]); w = self._axes.weights
        d = np.sqrt((((x[:, None] - x) ** 2) * w).sum(axis=2)) / LENGTH * math.sqrt(3)
        k = 100 + SLOPE**2 * ((x - 0.5) * w**2) @ (x - 0.5).T + WIGGLE**2 * (1 + d) * np.exp(-d)
        r = y - mean[:n]
        own = np.hypot(NOISE + FAR * (y.max() - y), sd[:n])
        inv = np.linalg.inv(k[:n, :n] + np.diag(own**2))
        r0 = r[np.argmax(y)]
        shift = r0 + k[n:, :n] @ inv @ (r - r0)
        var = np.diag(k)[n:] - ((k[n:, :n] @ inv) * k[n:, :n]).sum(axis=1)
        surprise = (r - r0) @ inv @ (r - r0) / max(1, n - 1)
        if surprise > MISLED * 30:
            return []
        merits = mean[n:] + shift
        noise = np.sqrt(np.maximum(var, 0) * max(1, surprise) + sd[n:] ** 2 + (DRIFT + FADE * n) ** 2) + FAR * (merits.max() - merits)
        return [Hearsay(*each) for each in zip(points, merits, noise)]
