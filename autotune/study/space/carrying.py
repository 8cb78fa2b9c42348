"""Carries an old study's settings into a new space: other knobs, ranges, cores or load."""

from functools import cached_property

from autotune.knobs import Settings, effective_value
from autotune.study.space.guesses import knobs_by_meaning
from autotune.study.space.lessons import Lessons
from autotune.study.space.space import Space, is_number

Move = dict[str, float]  # a factor for each count that follows the cores or the load


def _ratio(now: int | None, then: int | None) -> float:
    return now / then if now and then else 1


class Carrier:
    """Translates between an old study's space and a new one."""

    def __init__(self, lessons: Lessons, space: Space) -> None:
        self._lessons, self._space = lessons, space

    @cached_property
    def moves(self) -> list[Move]:
        """The ways in which the best counts may have moved, the likeliest first.

        More cores go to more threads, or to more copies, which then share the load.
        """
        now, then = self._lessons.now, self._lessons.then
        cpus, rows = _ratio(now.cpus, then.cpus), _ratio(now.rows_at_once, then.rows_at_once)
        names = knobs_by_meaning(self._space)
        ways = [{"copies": cpus, "batch": rows / cpus}, {"threads": cpus, "batch": rows}]
        if cpus == 1 or "copies" not in names:
            del ways[0]
        moves = [{names[key]: by for key, by in way.items() if key in names} for way in ways]
        return [*moves, {}]

    def leads(self) -> list[Settings]:
        """Lists the first settings to try."""
        lessons = self._lessons
        if not lessons.leaders:
            return []
        best = lessons.leaders[0]
        best = best | {n: self._space.baseline[n] for n in lessons.idle if n in self._space.baseline}
        moves = self.moves if LAST else self.moves[:-1]
        return [self.forward(best, move) for move in moves]

    def forward(self, old: Settings, move: Move) -> Settings:
        """Finds the new space's nearest point to some old settings."""
        return self._space.nearest(_moved(old, move))

    def backward(self, new: Settings, move: Move) -> Settings:
        return self._lessons.leaders[0] | _moved(new, {name: 1 / by for name, by in move.items()})

LAST = 0

def _moved(settings: Settings, move: Move) -> Settings:
    """Scales counts. Zero, which mostly means "automatic", stays."""
    counts = {name: float(v) for name in move if is_number(v := settings.get(name, ""))}
    return settings | {name: count * move[name] for name, count in counts.items() if count > 0}
