"""The finding that a range which the user wrote may have ended too soon."""

from autotune.knobs import AnyValue, IntRange, Settings
from autotune.study.findings.finding import Finding
from autotune.study.space.space import Space


def range_ends(space: Space, best: Settings) -> list[Finding]:
    """Finds the user's own knobs that the best settings raised to the top of their range."""
    # A built-in range ends where the host or the load does, and a low end is mostly 0 or 1.
    at_top = [
        f"{knob.name} ({knob.search})"
        for knob in space.knobs
        if isinstance(knob.accepts, AnyValue)
        and isinstance(knob.search, IntRange)
        and best.get(knob.name) == knob.search.high != space.baseline.get(knob.name)
    ]
    if not at_top:
        return []
    finding = Finding(
        "range_end",
        "A range may have ended too soon",
        f"The best settings have the highest value of {' and of '.join(at_top)}.",
        "If the server can take more, raise `high` in a study file, and give that to "
        "`autotune study --from` as its --config.",
    )
    return [finding]
