"""Carries an old study's settings into a new space: other knobs, ranges, cores or load."""

from functools import cached_property

from autotune.knobs import Settings
from autotune.study.space.guesses import knobs_by_meaning
from autotune.study.space.lessons import Lessons
from autotune.study.space.space import Space, is_number

Move = dict[str, float]  # a factor for each count that follows the cores or the load


class Carrier:
    """Translates between an old study's space and a new one."""

    def __init__(self, lessons: Lessons, space: Space) -> None:
        self._lessons, self._space = lessons, space

    @cached_property
    def moves(self) -> list[Move]:
        """The ways in which the best counts may have moved.

        More cores go to more threads, or to more copies, which then share the load.
        """
        now, then = self._lessons.now, self._lessons.then
        cpus, rows = _ratio(now.cpus, then.cpus), _ratio(now.rows_at_once, then.rows_at_once)
        names = knobs_by_meaning(self._space)
        ways = [{"threads": cpus, "batch": rows}]
        if cpus != 1 and "copies" in names:
            ways.insert(0, {"copies": cpus, "batch": rows / cpus})
        return [{names[key]: by for key, by in way.items() if key in names} for way in ways]

    def lead(self, leader: Settings, move: Move) -> Settings:
        """Carries a leader over, without its changes that did nothing."""
        idle = [knob for knob in self._space.other_knobs if knob.name in self._lessons.idle]
        return self._space.nearest(self._space.without(self.forward(leader, move), idle))

    def forward(self, old: Settings, move: Move) -> Settings:
        """Finds the new space's nearest point to some old settings."""
        return self._space.nearest(_moved(old, move))

    def backward(self, new: Settings, move: Move) -> Settings:
        """Gives the old settings that a point stands for. A lost knob is at its old baseline."""
        old = self._lessons.space
        assert old
        return old.normal(old.baseline | _moved(new, {name: 1 / by for name, by in move.items()}))

    def is_familiar(self, new: Settings) -> bool:
        """Says whether a point leaves alone each knob that the old study did not search."""
        old, space = self._lessons.space, self._space
        assert old
        searched = {knob.name for knob in old.varied}
        added = [knob for knob in space.other_knobs if knob.name not in searched]
        as_then = space.nearest(new | {k.name: old.origin.get(k.name, k.default) for k in added})
        return space.identity(new, added) == space.identity(as_then, added)


def _ratio(now: int | None, then: int | None) -> float:
    return now / then if now and then else 1


def _moved(settings: Settings, move: Move) -> Settings:
    """Scales counts. Zero, which mostly means "automatic", stays."""
    counts = {name: float(settings[name]) for name in move if is_number(settings.get(name, ""))}
    return settings | {name: count * move[name] for name, count in counts.items() if count > 0}
