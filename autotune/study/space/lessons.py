"""What an old study or a profile teaches a new search. None of it is ever evidence."""

from dataclasses import dataclass, replace

from autotune.knobs import Settings
from autotune.study.space.space import Space


@dataclass(frozen=True)
class Scale:
    """The sizes that the best counts follow."""

    cpus: int | None = None
    rows_at_once: int | None = None  # unknown in an open loop


@dataclass(frozen=True)
class Reading:
    """How some settings did in the old study."""

    settings: Settings
    merit: float | None  # the logarithm of its score, higher being better; None if it failed


@dataclass(frozen=True)
class Lessons:
    """The old leaders, and all else that was learnt beside them."""

    leaders: tuple[Settings, ...]  # the best first
    then: Scale
    now: Scale = Scale()
    readings: tuple[Reading, ...] = ()
    idle: tuple[str, ...] = ()  # knobs that did nothing
    space: Space | None = None  # that the readings are from

    @property
    def failures(self) -> int:
        return sum(reading.merit is None for reading in self.readings)

    def widened(self, space: Space) -> Space:
        """Puts the old best among the guesses, so that each range has a rung at its very values."""
        return replace(space, guesses=(*space.guesses, *self.leaders[:1]))
