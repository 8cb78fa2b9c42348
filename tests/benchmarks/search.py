"""Simulated studies against their targets. Exits 1 if one is missed."""

import argparse
import os
import random
import resource
import sys
import time
from collections import Counter
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from statistics import median

os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # the matrices are tiny; use processes instead

from autotune.errors import RunFailed
from autotune.knobs import IntRange
from autotune.study.method.model.sampler import Sampler
from autotune.study.plan.budget import Budget
from autotune.study.plan.verification import DEFAULT_STARTS
from tests import landscapes, simulation, slow_starts
from tests.switching import DEAD, LIVE_PROFILE, REAL, SwitchedHost, recommended

TEN_TRIALS = Budget.of(10, None, 0)
TWELVE_PAIRS = Budget(3600, starts=DEFAULT_STARTS)  # as `verify` has by default
DOING_NOTHING = {
    "plain": {},
    "2% either way from start to start": {"gain_spread": 0.02},
    "noise that carries over": {"echo": 0.7},
    "2% borrowed from the next block": {"borrowed": 0.02},
    "attached, traffic doubles and halves": {"attached": True, "traffic_swings": True},
}
FAMILIES = (
    landscapes.ridge,
    landscapes.coarse,
    landscapes.cluttered,
    landscapes.nested,
    landscapes.pipeline,
    landscapes.thirty,
    landscapes.thirty_mild,
    landscapes.sharded,
    landscapes.queued,
    landscapes.replayed,
)
UNTUNED_SEEDS = range(200, 260)  # the median of twenty moves by two points from chance alone
missed = []


def report(label, figure, target="", met=True):
    print(f"{label:62} {figure:>14}  {target}{'' if met else '  MISSED'}", flush=True)
    missed.extend([] if met else [label])


def null_study(drift, seed):
    noise = random.Random(f"{seed}/noise").uniform(0.02, 0.10)
    lab, verdict = simulation.whole_study(landscapes.flat(seed), seed, noise, 10, 70, drift)
    readings = [run.score for run in lab.runs if run.role in ("baseline", "search")]
    return verdict.kind == "gain", max(readings) / readings[0] - 1


def covered_study(seed):
    rng = random.Random(f"{seed}/noise")
    landscape = landscapes.guide(seed, strength=rng.uniform(0.1, 1.5))
    noise, drift = rng.uniform(0.02, 0.10), seed % 2
    lab, verdict = simulation.whole_study(landscape, seed, noise, 10, 44, drift)
    return (
        verdict.gain
        and verdict.gain.low <= simulation.true_gain(landscape, lab) <= verdict.gain.high
    )


def guide_study(seed):
    lab, verdict = simulation.whole_study(landscapes.guide(seed), seed, 0.02, 30, 150)
    changed = {name for name, value in verdict.best.items() if value != lab.space.baseline[name]}
    if verdict.best[landscapes.THP] != "always":
        changed.discard(landscapes.THP)
    return changed, len(lab.runs)


def worth_at_24(family, seed):
    """Gives the share of the optimum that is reached with first guesses, and without."""
    landscape = family(seed)
    best, starts = landscape.best(), (landscape.with_guesses(landscape.cpus), landscape)
    histories = (simulation.our_search(start, seed, 0.02, 24) for start in starts)
    return [simulation.progress(landscape, history, best)[-1] for history in histories]


def race(family, seed):
    """Counts the trials to 90% of the optimum, for us and for Optuna's default sampler."""
    landscape = family(seed)
    histories = (
        simulation.our_search(landscape.with_guesses(landscape.cpus), seed, 0.02, 40),
        simulation.tpe_search(landscape, seed, 0.02, 100),
    )
    best = landscape.best()
    curves = (simulation.progress(landscape, history, best) for history in histories)
    return [simulation.trials_to(0.9, curve) for curve in curves]


def troubled(landscape, seed, p99_limit=2.0):
    noise = random.Random(f"{seed}/noise").uniform(0.02, 0.10)
    return simulation.Troubled(landscape, seed, noise, failing=0.15, p99_limit=p99_limit)


def troubled_study(p99_limit, seed):
    return troubled(landscapes.flat(seed), seed, p99_limit).study(TEN_TRIALS).kind


def troubled_verification(p99_limit, worth, seed):
    return troubled(landscapes.profile(worth), seed, p99_limit).verification(TWELVE_PAIRS).kind


def troubled_gain(family, seed):
    try:
        return troubled(family(seed), seed).study(TEN_TRIALS).kind
    except RunFailed:  # in a space of two, both starts can die by chance
        return None


def failing_starts(pool):
    def kinds(function, *arguments, count=1000):
        return Counter(pool.map(partial(function, *arguments), range(count), chunksize=20))

    print("With limits, 15% of starts failing and 2-10% noise:")
    # At the tight limit the baseline's own noise decides whether it is kept.
    for tightness, limit in (("loose", 2.0), ("tight", 1.03)):
        for label, seen in (
            ("studies", kinds(troubled_study, limit)),
            ("verifications", kinds(troubled_verification, limit, 1.0)),
        ):
            claims = seen["gain"] + seen["worse"] + seen["meets_limits"]
            label = f"  do-nothing {label}, {tightness} limit: a claim"
            report(label, f"{claims} of 1000", "<= 50", claims <= 50)
    for family in (landscapes.one_switch, landscapes.one_of_many):
        share = kinds(troubled_gain, family, count=500)["gain"] / 500
        label = f"  a true +30% is confirmed, {family.__name__}"
        report(label, f"{share:.1%}", ">= 80%", share >= 0.8)
    share = kinds(troubled_verification, 2.0, None)["worse"] / 1000
    report("  a profile that always fails is worse", f"{share:.1%}", ">= 95%", share >= 0.95)


def slow_study(family, seed):
    lab, verdict = slow_starts.SlowHost(family(seed), seed, 0.05).study()
    return verdict.kind == "gain", sum(run.role == "search" for run in lab.runs)


def slow(pool):
    print("Two hours of five-minute starts, with 5% noise:")
    for family in (landscapes.one_switch, landscapes.one_of_many, slow_starts.token_server):
        gains, trials = zip(*pool.map(partial(slow_study, family), range(1000, 1400)), strict=True)
        label, share = f"  a true +30% is confirmed, {family.__name__}", sum(gains) / 400
        report(label, f"{share:.1%}", ">= 80%", share >= 0.8)
    report("  trials beside the baseline, in the last", f"{median(trials):g}")
    dead = pool.map(partial(slow_study, slow_starts.dead_server), range(1000, 2000), chunksize=20)
    claims = sum(gain for gain, _ in dead)
    report("  do-nothing studies that claim a gain", f"{claims} of 1000", "<= 50", claims <= 50)


def false_gains(pool):
    for drift in (False, True):
        claims, luck = zip(
            *pool.map(partial(null_study, drift), range(1000), chunksize=20), strict=True
        )
        label = f"Dead knobs, 2-10% noise, {'with' if drift else 'no'} drift"
        report(f"{label}: claim a gain", f"{sum(claims)} of 1000", "<= 50", sum(claims) <= 50)
        report("  the best reading's median lead over the baseline's", f"{median(luck):.1%}")


def coverage(pool):
    held = [
        result for result in pool.map(covered_study, range(500), chunksize=20) if result is not None
    ]
    met = sum(held) >= 0.9 * len(held)
    report("The interval covers the true gain", f"{sum(held)} of {len(held)}", ">= 90%", met)


def guide(pool):
    results = list(pool.map(guide_study, range(200), chunksize=10))
    counts = Counter(name for changed, _ in results for name in changed)
    most = max(starts for _, starts in results)
    report("The guide's host: most starts in a study", str(most), "<= 150", most <= 150)
    for knob in landscapes.GUIDE_SPACE.knobs:
        share, dead = counts[knob.name] / len(results), knob in landscapes.DEAD_KERNEL_KNOBS
        target = "<= 10%" if dead else ">= 80%" if knob.name == landscapes.THP else ""
        met = not target or (share <= 0.1 if dead else share >= 0.8)
        report(f"  recommends {knob.name}", f"{share:.1%}", target, met)


def speed(pool):
    for family in FAMILIES:
        worths = pool.map(partial(worth_at_24, family), UNTUNED_SEEDS)
        guessed, unguessed = map(median, zip(*worths, strict=True))
        label = f"{family.__name__}, at 24 trials"
        report(label, f"{guessed:.1%}", ">= 95%", guessed >= 0.95)
        report("  without guesses", f"{unguessed:.1%}", ">= 90%", unguessed >= 0.9)


def against_tpe(pool):
    for family in FAMILIES:
        ours, tpe = map(median, zip(*pool.map(partial(race, family), UNTUNED_SEEDS), strict=True))
        label = f"{family.__name__}, trials to 90%: ours, default TPE's"
        report(label, f"{ours:g}, {tpe:g}", "at most half", ours <= min(tpe, 100) / 2)


def proposal_cost(trials):
    """The seconds of a process's first proposal, and the most megabytes that it has held."""
    counts = (landscapes.knob(f"count_{n}", IntRange(1, 128, log=True), 1) for n in range(30))
    landscape = landscapes.Landscape(
        landscapes.space_of(*counts),
        lambda s: None if s["count_0"] * s["count_1"] > 2048 else s["count_0"] / s["count_2"],
    )
    runs = simulation.trials_of(landscape, landscape.random_points(trials, random.Random(0)))
    began = time.process_time()
    Sampler(landscape.space, 1, 0, lambda: runs).propose()
    return time.process_time() - began, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024


def proposals(_pool):
    for trials in (24, 100, 400):
        with ProcessPoolExecutor(1) as fresh:  # so that the peak of memory is this proposal's
            seconds, megabytes = fresh.submit(proposal_cost, trials).result()
        label = f"A proposal among 30 counts, after {trials} trials"
        met = seconds < 1 and megabytes < 400
        report(label, f"{seconds:.2f} s, {megabytes:.0f} MB", "< 1 s, < 400 MB", met)


def live_study(host, seed):
    return recommended(SwitchedHost(seed, **host).study()[1])


def live_verification(host, seed):
    return SwitchedHost(seed, space=LIVE_PROFILE, **host).verification(TWELVE_PAIRS)[1].recommends


def live(pool):
    def each(function, host, count):
        return list(pool.map(partial(function, host), range(count), chunksize=10))

    for label, host in (("own starts", {}), ("attached", {"attached": True})):
        found = Counter(name for f in each(live_study, host | {"gain": 0.02}, 400) for name in f)
        share, dead = found[REAL] / 400, max(found[name] for name in DEAD) / 400
        report(f"live +2%, {label}: found", f"{share:.1%}", ">= 80%", share >= 0.8)
        report(f"live +2%, {label}: the commonest dead knob", f"{dead:.1%}", "<= 5%", dead <= 0.05)
    for label, host in DOING_NOTHING.items():
        kinds = {"studies": live_study, "verifications": live_verification}
        for kind, function in list(kinds.items())[: 1 if host.get("attached") else 2]:
            claims = sum(map(bool, each(function, host, 200)))
            report(f"no live gain, {label}: {kind}", f"{claims} of 200", "<= 10", claims <= 10)


if __name__ == "__main__":
    every = (
        false_gains,
        failing_starts,
        coverage,
        guide,
        speed,
        against_tpe,
        proposals,
        live,
        slow,
    )
    parts = {part.__name__: part for part in every}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", choices=parts, action="append")
    with ProcessPoolExecutor() as pool:
        for name in parser.parse_args().only or parts:
            parts[name](pool)
    sys.exit(bool(missed))
