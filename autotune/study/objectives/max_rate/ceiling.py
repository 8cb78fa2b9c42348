"""The rate above which a server of known capacity must break its limits sooner or later.

Near its capacity a queue takes minutes to reach its usual length, so a short load looks better
than a long one. This bound comes from queueing theory, and needs no time.
"""

import math

from autotune.files.slo import Slo
from autotune.files.study_file import Conditions
from autotune.load.measure.overload import CHANCE_REQUESTS
from autotune.measurement import Measurement

MOST_BUSY = 0.98  # of the capacity, since a queue at the capacity itself never empties


def capacity_in(overloaded: Measurement) -> float:
    """Gives the requests a second that an overloaded server got through.

    A mix counts only as far as its slowest part kept up, since the others hide that part's queue.
    """
    rates = [overloaded.requests_per_s]
    for part in overloaded.parts.values():
        if due := part.requests + part.errors:
            served = part.requests_per_s * overloaded.seconds + CHANCE_REQUESTS
            rates.append(served / due * (overloaded.requests + overloaded.errors) / part.seconds)
    return min(rates)


def ceiling_for(capacity: float, conditions: Conditions, usual: Measurement) -> float:
    """Gives the highest rate at which even a perfectly regular server could keep the limits.

    Under Poisson arrivals, the share of its requests that wait over t seconds falls as
    exp(-decay * t), where rate = decay / (exp(decay / capacity) - 1). `usual` is a load that the
    server kept up with.
    """
    load, slos = conditions.load, conditions.slos()
    # Parts may have queues of their own, so only the most patient one speaks for the whole.
    decay = min(_least_decay(slo, usual) for name, slo in slos.items() if name or not load.mix)
    if not decay or load.arrivals_file or load.request_distribution != "poisson":
        return MOST_BUSY * capacity
    each = min(decay * (load.burst or 1) / capacity, 100)
    return capacity * min(MOST_BUSY, each / math.expm1(each))


def _least_decay(slo: Slo, usual: Measurement) -> float:
    """Says how quickly long waits must become rare for these limits, or 0 if they allow any."""
    decays = [0.0]
    for metric, seconds in slo.times().items():
        if metric.token_time == "tpot":
            continue  # the wait in a queue is no part of it
        if metric.token_time and usual.latency_ms:
            seconds += usual.latency_ms.mean / 1000  # the reply still has to be written
        rarity = -math.log(1 - metric.percentile / 100) if metric.percentile else 1
        decays.append(rarity / seconds)
    return max(decays)
