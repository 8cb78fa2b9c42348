"""First guesses that no server module gives: for placement, and for a user's own knobs."""

import math
import re
from collections.abc import Sequence

from autotune.knobs import REPLICAS, Choice, Knob, Settings
from autotune.study.space.space import Space

# The first match wins, so that batch_timeout and batch_threads are not taken for sizes.
_MEANINGS = {
    "delay": r"delay|timeout|wait|linger|batch_time",
    "threads": r"thread|intra",
    "copies": r"instance|worker|replica|process",
    "batch": r"batch",
}


def placement_guesses(placement: Sequence[Knob], first: Settings) -> list[Settings]:
    """Guesses one node's CPUs with that node's memory, and whole cores, where there is a choice."""
    binding, policy = (knob.search for knob in placement)
    assert isinstance(binding, Choice) and isinstance(policy, Choice)
    node = next((value for value in binding.values if str(value).startswith("node")), "pool")
    if first.get(REPLICAS, 1) != 1:
        node = "pool"  # the copies fill it, and each is bound to its own node's memory
    guesses: list[Settings] = []
    if "bind" in policy.values:
        guesses.append(first | {"cpu_binding": node, "memory_policy": "bind"})
    if "physical" in binding.values:
        guesses.append(first | {"cpu_binding": "physical"})
    return guesses


def replica_guesses(space: Space, first: Settings, nodes: int) -> list[Settings]:
    """Guesses one copy a node, each with its own node's memory, and then the most copies."""
    if not (counts := space.values.get(REPLICAS, [])[1:]):
        return []
    most = first | {REPLICAS: counts[-1]}
    if nodes == 1:
        return [most]
    return [first | {REPLICAS: nodes, "memory_policy": "bind"}, most]


def node_guesses(space: Space, first: Settings, cpus: int, nodes: int) -> list[Settings]:
    """Guesses one worker of a runtime on each node, with threads that fill it."""
    if nodes == 1:
        return []
    counts = (k.name for k in space.bounded if k.threads_of is not None and k.name in first)
    threads: Settings = dict.fromkeys(counts, cpus // nodes)
    return [first | threads | {REPLICAS: nodes, "memory_policy": "bind"}]


def knobs_by_meaning(space: Space) -> dict[str, str]:
    """Names the first searched knob that sounds like a delay, threads, copies or a batch."""
    names: dict[str, str] = {}
    for knob in filter(space.ordered, space.other_knobs):
        meanings = (key for key, words in _MEANINGS.items() if re.search(words, knob.name, re.I))
        if meaning := next(meanings, None):
            names.setdefault(meaning, knob.name)
    return names


def guesses_by_name(space: Space, cpus: int, rows_at_once: int) -> list[Settings]:
    """Guesses from the knobs' names, as an expert would.

    Copies x threads fills the CPUs, and the copies' batches share the load. A wrong reading costs
    three starts at most.
    """
    names = knobs_by_meaning(space)
    if {"copies", "threads"} <= names.keys():
        even = max(n for n in range(1, math.isqrt(cpus) + 1) if cpus % n == 0)
        splits = [cpus // even, cpus, 1]
    else:
        splits = [cpus if "copies" in names else 1]
    guesses: list[Settings] = []
    for copies in dict.fromkeys(splits):
        wanted = {"copies": copies, "threads": cpus // copies, "batch": rows_at_once // copies}
        guess: Settings = {names[key]: value for key, value in wanted.items() if key in names}
        if "delay" in names:
            delays = space.values[names["delay"]]
            guess[names["delay"]] = delays[len(delays) // 2]
        switches = (knob.when for knob in space.knobs if knob.when and knob.name in guess)
        if guess:
            guesses.append(guess | dict(switches))
    return guesses
