"""The settings that a study may try: each knob as a short ladder of values."""

import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property

from autotune.host.knobs.cpu_power import PREFERENCE, is_overridden
from autotune.host.knobs.placement import CPU_BINDING
from autotune.knobs import (
    KERNEL_GROUPS,
    REPLICAS,
    Choice,
    IntRange,
    Knob,
    Settings,
    Value,
    effective_value,
    normalise,
)
from autotune.study.space.mending import Mender
from autotune.study.space.rules import rule_of

MOST_RUNGS = 32


def ladder(span: IntRange) -> list[int]:
    """Lists every value of a short range, and evenly spread round numbers of a long one."""
    if span.high - span.low < MOST_RUNGS:
        return list(range(span.low, span.high + 1))
    rungs: set[int] = set()
    if span.log:
        # Counts of threads and rows are round in binary; times are round in decimal.
        base, forms = (2, ((4, 5, 6, 7), (2, 3), (1,))) if span.high <= 4096 else (10, ((1, 2, 5),))
        for digits in forms:
            rungs = {1, 2, 3} if base == 2 else set()
            rungs |= {digit * base**power for digit in digits for power in range(20)}
            rungs = {rung for rung in rungs if span.low < rung < span.high}
            if len(rungs) < MOST_RUNGS:
                break
    if len(rungs) < 3:
        step = math.ceil((span.high - span.low) / MOST_RUNGS)
        rungs = set(range(span.low - span.low % step + step, span.high, step))
    return sorted(rungs | {span.low, span.high})


def is_number(value: Value) -> bool:
    return isinstance(value, int | float) and not isinstance(value, bool)


@dataclass(frozen=True)
class Space:
    """Every knob of a study. One that is not searched has a single value to search."""

    knobs: tuple[Knob, ...]
    baseline: Settings
    guesses: tuple[Settings, ...] = ()
    cpus: dict[str, int] = field(default_factory=dict)  # a binding -> its usable CPUs
    constraints: tuple[str, ...] = ()  # the user's

    @cached_property
    def values(self) -> dict[str, list[Value]]:
        return {knob.name: self._values(knob) for knob in self.knobs}

    def _values(self, knob: Knob) -> list[Value]:
        if isinstance(knob.search, Choice):
            values = list(dict.fromkeys(knob.search.values))
            return sorted(values, key=float) if all(map(is_number, values)) else values
        known = [settings.get(knob.name) for settings in (self.baseline, *self.guesses)]
        low, high = knob.search.low, knob.search.high
        inside = {value for value in known if isinstance(value, int) and low <= value <= high}
        return [*sorted(inside.union(ladder(knob.search)))]

    @cached_property
    def varied(self) -> list[Knob]:
        """The knobs with several values, less those whose `when` can never hold."""
        return [
            knob
            for knob in self.knobs
            if len(self.values[knob.name]) > 1
            and (knob.when is None or knob.when[1] in self.values[knob.when[0]])
        ]

    @cached_property
    def kernel_knobs(self) -> list[Knob]:
        """The kernel's varied knobs, whose small effects need a test of their own."""
        return [knob for knob in self.varied if knob.group in KERNEL_GROUPS]

    @cached_property
    def other_knobs(self) -> list[Knob]:
        """The varied knobs of the server and its placement."""
        return [knob for knob in self.varied if knob.group not in KERNEL_GROUPS]

    @cached_property
    def live_knobs(self) -> list[Knob]:
        """The varied knobs that can be switched on a running server."""
        return [knob for knob in self.varied if knob.live]

    @cached_property
    def origin(self) -> Settings:
        """The least that a winner can be: the baseline, with the values that the user pinned."""
        pinned = {name: values[0] for name, values in self.values.items() if len(values) == 1}
        return self.normal(self.baseline | pinned)

    def normal(self, settings: Mapping[str, Value]) -> Settings:
        """Normalises settings, and moves them within the built-in bounds and the constraints."""
        normal = self._within_room(settings)
        return self.mender.mended(normal) if self.constraints else normal

    def allows(self, settings: Settings) -> bool:
        """Says whether `normal` would leave these settings alone, without the cost of mending."""
        return self.mender.accepts(settings) and self._within_room(settings) == settings

    @cached_property
    def mender(self) -> Mender:
        rules = [rule_of(text) for text in self.constraints]
        return Mender(rules, self.knobs, self.values, self.baseline, self.cpus, self._within_room)

    @cached_property
    def tied(self) -> set[str]:
        """The knobs whose value may have to give way to the others'."""
        return {*self.mender.names, *(knob.name for knob in self.bounded)}

    def _within_room(self, settings: Mapping[str, Value]) -> Settings:
        """Normalises settings, and lowers each searched knob to what the others leave room for."""
        normal = normalise(settings, self.knobs)
        if is_overridden(normal):  # so it is never shown as a change
            normal[PREFERENCE] = self.baseline[PREFERENCE]
        for knob in self.bounded:
            value, most = normal.get(knob.name), self._room(knob, normal)
            if isinstance(value, int) and value > most:
                counts = [v for v in self.values[knob.name] if isinstance(v, int) and v > 0]
                normal[knob.name] = max((v for v in counts if v <= most), default=value)
        return normal

    @cached_property
    def bounded(self) -> list[Knob]:
        return [knob for knob in self.varied if knob.at_most or knob.threads_of is not None]

    def _room(self, knob: Knob, settings: Settings) -> float:
        others = (knob.at_most,) if knob.at_most else (REPLICAS, *(knob.threads_of or ()))
        if all(settings.get(name) == self.baseline.get(name) for name in (knob.name, *others)):
            return math.inf  # what runs today is measured as it is
        counts = [n for name in others if isinstance(n := settings.get(name), int) and n > 0]
        if knob.at_most:
            return min(counts, default=math.inf)
        copies, cpus = math.prod(counts), self.cpus.get(str(settings.get(CPU_BINDING)))
        # A lone copy may have more threads than CPUs, which helps where they wait on one another.
        return max(1, cpus // copies) if cpus and copies > 1 else math.inf

    def ordered(self, knob: Knob) -> bool:
        return all(is_number(effective_value(knob, value)) for value in self.values[knob.name])

    def nearest(self, settings: Mapping[str, Value]) -> Settings:
        """Finds the point closest to `settings`, and to the baseline where they are silent."""
        wanted = {knob.name: knob.default for knob in self.knobs} | self.baseline | dict(settings)
        return self.normal(
            {k.name: self.closest(k, wanted[k.name], self.values[k.name]) for k in self.knobs}
        )

    def closest(self, knob: Knob, wanted: Value, values: list[Value]) -> Value:
        target = effective_value(knob, wanted)
        if wanted in values:
            return values[values.index(wanted)]
        numbers = [value for value in values if is_number(effective_value(knob, value))]
        if numbers and is_number(target):
            return min(
                numbers, key=lambda value: abs(float(effective_value(knob, value)) - float(target))
            )
        return target if target in values else values[0]

    def identity(self, settings: Settings, knobs: Iterable[Knob]) -> tuple[Value | None, ...]:
        """Gives a key that is equal for settings which start the same server, as `knobs` go."""
        return tuple(
            effective_value(knob, settings[knob.name]) if knob.name in settings else None
            for knob in knobs
        )

    def points(self, knobs: Sequence[Knob], start: Settings) -> Iterator[Settings]:
        """Yields every combination of `knobs`, with the others as in `start`."""
        if not knobs:
            yield self.normal(start)
            return
        knob = knobs[0]
        values = self.values[knob.name]
        applies = knob.name in self.normal(start)
        for value in values if applies else values[:1]:
            yield from self.points(knobs[1:], start | {knob.name: value})

    def without(self, settings: Settings, knobs: Iterable[Knob]) -> Settings:
        """Puts these knobs back at the baseline."""
        back = {knob.name: self.origin[knob.name] for knob in knobs if knob.name in self.origin}
        return self.normal(self.origin | settings | back)

    def simplest(self, settings: Settings) -> Settings:
        """Drops changes that only spell out an automatic value, unless the binding changes it."""
        origin = self.origin
        changed = [k for k in self.varied if settings.get(k.name) != origin.get(k.name)]
        if any(knob.group == "placement" for knob in changed):
            return settings
        same = [k for k in changed if self.identity(settings, [k]) == self.identity(origin, [k])]
        return self.without(settings, same)
