"""The part of a plan that only a gate has: its two sides, and the drop that it allows."""

from dataclasses import dataclass

from autotune.knobs import Settings


@dataclass(frozen=True)
class Side:
    """The baseline or the candidate of a gate."""

    profile: str  # as it was typed
    settings: Settings
    description: str  # of its server and its model


@dataclass(frozen=True)
class Difference:
    """One thing that the sides do not share."""

    what: str
    baseline: str
    candidate: str


@dataclass(frozen=True)
class Gate:
    """What `verify --against` compares, and by what rule."""

    baseline: Side
    candidate: Side
    max_drop: float  # a share of the baseline's speed
    compares_answers: bool
    differences: tuple[Difference, ...] = ()
    warnings: tuple[str, ...] = ()
