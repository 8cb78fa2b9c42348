"""Many settings at once, as rows of rungs: each varied knob's place in its list of values."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from autotune.knobs import Settings, normalise
from autotune.study.method.model.axes import Array, Axes
from autotune.study.space.space import Space

Rungs = NDArray[np.int64]


class Ladders:
    """Converts between settings, rungs and coordinates."""

    def __init__(self, space: Space, axes: Axes) -> None:
        self.space, self.axes = space, axes
        self.columns = {knob.name: column for column, knob in enumerate(space.varied)}
        self.lengths = np.array([len(space.values[name]) for name in self.columns])
        self._firsts = {name: values[0] for name, values in space.values.items()}
        # The last row of each is where the knob stands when it does not apply.
        self.places = [
            np.array([axes.place(knob, value) for value in (*space.values[knob.name], None)])
            for knob in space.varied
        ]

    def rungs(self, points: Sequence[Settings], rng: np.random.Generator) -> Rungs:
        """Gives each point's rungs, with any rung for a knob that does not apply."""
        space = self.space
        rungs = rng.integers(self.lengths, size=(len(points), len(self.lengths)))
        for column, knob in enumerate(space.varied):
            values = space.values[knob.name]
            index = {value: rung for rung, value in enumerate(values)}
            for row, point in enumerate(points):
                if knob.name in point:
                    rungs[row, column] = index.get(point[knob.name], 0)
        return rungs

    def settings(self, rungs: Rungs) -> Settings:
        """Gives the settings of one row."""
        values = self.space.values
        chosen = {name: values[name][rung] for name, rung in zip(self.columns, rungs, strict=True)}
        return normalise(self._firsts | chosen, self.space.knobs)

    def coordinates(self, rungs: Rungs) -> Array:
        applies: dict[str, NDArray[np.bool_]] = {}
        for knob in self.space.knobs:
            applies[knob.name] = np.ones(len(rungs), bool)
            if knob.when:
                switch, wanted = knob.when
                is_on = np.array([value == wanted for value in self.space.values[switch]])
                rung = rungs[:, self.columns[switch]] if switch in self.columns else 0
                applies[knob.name] = applies[switch] & is_on[rung]
        return np.hstack(
            [
                self.places[column][np.where(applies[name], rungs[:, column], -1)]
                for name, column in self.columns.items()
            ]
        )
