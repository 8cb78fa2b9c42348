"""What can be tuned, which values it takes, and the one normal form of settings."""

from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from typing import Literal

from autotune.units import parse_bool, parse_int, parse_number

Value = bool | int | float | str
Settings = dict[str, Value]
Group = Literal["host", "process", "placement", "server"]
KERNEL_GROUPS = ("host", "process")  # what the kernel does, with effects that are mostly small

REPLICAS = "replicas"
BATCH_LIMIT = "max_batch_size"
EXECUTION_SIZE = "max_execution_batch_size"  # the rows of a batch, where larger requests are split
BATCH_SIZE = "batch_size"  # a runtime's rows a call, which is the load's as well
CHUNK_SIZE = "chunk_size"  # this and the next are the client's, in a bulk job
IN_FLIGHT = "requests_in_flight"
CLIENT_KNOBS = (CHUNK_SIZE, IN_FLIGHT)


def is_batch_limit(name: str) -> bool:
    """Says whether a knob is a batch limit, which may have its model's name before it."""
    return name.rpartition(".")[2] == BATCH_LIMIT


def spell(value: Value) -> str:
    """A value as files, command lines and tables show it."""
    return str(value).lower() if isinstance(value, bool) else str(value)


@dataclass(frozen=True)
class IntRange:
    low: int
    high: int
    log: bool = False
    or_zero: bool = False  # 0 is accepted too, though it lies outside

    def parse(self, value: Value) -> Value:
        number = parse_int(value)
        if not (self.low <= number <= self.high or (self.or_zero and number == 0)):
            nor_zero = ", and is not 0" if self.or_zero else ""
            raise ValueError(f"{value} is outside {self.low} to {self.high}{nor_zero}")
        return number

    def __str__(self) -> str:
        return f"{self.low}{' to ' if self.low < 0 else '-'}{self.high}"


CHUNK_ACCEPTS = IntRange(1, 2**31 - 1)


@dataclass(frozen=True)
class Choice:
    values: tuple[Value, ...]

    def parse(self, value: Value) -> Value:
        switch = {each for each in self.values if not isinstance(each, str)} == {0, 1}
        for choice in self.values:
            with suppress(ValueError):
                if isinstance(choice, str):
                    same = spell(value).strip().lower() == choice.lower()
                elif isinstance(choice, bool) or (switch and spell(value).strip().isalpha()):
                    same = parse_bool(value) == choice
                else:
                    same = parse_number(value) == choice
                if same:
                    return choice
        raise ValueError(f"{spell(value)!r} is not one of {self}")

    def __str__(self) -> str:
        return ", ".join(map(spell, self.values))


@dataclass(frozen=True)
class AnyValue:
    """The values of a user's own knob."""

    def parse(self, value: Value) -> Value:
        # Text becomes a number only if it spells back the same, so `007` and `1.10` reach the
        # user's server as they were typed.
        for convert in (parse_int, parse_number, parse_bool):
            with suppress(ValueError):
                if spell(typed := convert(value)) == spell(value):
                    return typed
        return value


@dataclass(frozen=True)
class Knob:
    name: str
    group: Group
    accepts: IntRange | Choice | AnyValue
    search: IntRange | Choice
    default: Value
    when: tuple[str, Value] | None = None  # applies only while that knob has that value
    automatic: tuple[Value, Value] | None = None  # (0, 8): 0 means "you choose", and acts as 8
    named_only: bool = False  # left out of a study unless the user's space names it
    help: str = ""
    # For a count of threads: the knobs, beside `replicas`, that count who shares the CPUs.
    threads_of: tuple[str, ...] | None = None
    at_most: str | None = None  # a knob that this one never exceeds, while both apply
    instead_of: str | None = None  # a knob that is `named_only` in a space which names this one
    changes_answers: bool = False  # so answers that differ are counted, and are no fault
    never_undone: bool = False  # going back to its baseline, to see if it is missed, costs too much
    never_lowered: bool = False  # a value below its baseline would refuse what that one serves
    default_of: str | None = None  # a knob whose baseline is this one's too, unless it is given one
    live: bool = False  # it takes effect at once, so it can be switched on a running server
    optional: bool = False  # it is among a study's settings only if it is searched or named
    only_merges: bool = False  # all that it decides is how waiting requests are merged into batches


def effective_value(knob: Knob, value: Value) -> Value:
    """Gives what an automatic value stands for, and any other as it is."""
    return knob.automatic[1] if knob.automatic and value == knob.automatic[0] else value


def normalise(settings: Mapping[str, Value], knobs: Iterable[Knob]) -> Settings:
    """Every knob that applies, with its default where `settings` is silent, and no other.

    A knob must come after the one that its `when` names.
    """
    normal: Settings = {}
    for knob in knobs:
        if knob.when is None or normal.get(knob.when[0]) == knob.when[1]:
            normal[knob.name] = settings.get(knob.name, knob.default)
    return normal


def changes_from(baseline: Mapping[str, Value], settings: Mapping[str, Value]) -> Settings:
    return {name: value for name, value in settings.items() if baseline.get(name) != value}
