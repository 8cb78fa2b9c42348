"""The re-test, which picks a winner among the search's leaders."""

import math
from statistics import fmean

from autotune.knobs import Knob, Settings
from autotune.study.method.confirm import reserved_starts
from autotune.study.method.failures import failed, may_be_chance
from autotune.study.method.lab import AGAIN, MOST_USUAL_STARTS, Lab
from autotune.study.method.model.sampler import Sampler, finished_trials
from autotune.study.method.search import EXHAUSTED
from autotune.study.plan.budget import start_seconds
from autotune.study.runs.run import Run, key_of, noise_of

LEADERS = 4
FAR_BEHIND = 0.2  # a logarithm: too far to be luck, so not worth a start
RETEST_SHARE = 0.2  # of the starts left
RETEST_ROUNDS = 3
MOST_SECOND_TRIES = 2  # of trials that failed


def retest(lab: Lab, sampler: Sampler, held_back: list[Knob]) -> Settings | None:
    """Races the search's leaders again, since its best reading owes much to luck.

    The knobs in `held_back` are at the baseline for this. It gives None if no leader holds up.
    """
    queue = _leaders(lab, sampler, held_back)
    if not queue:
        return None
    spare = lab.store.decide("retest starts", int, lambda: _retest_starts(lab))
    if not spare:
        return queue[0][1]
    racers: list[Settings] = []
    lead = -math.inf
    for index, (worth, settings) in enumerate(queue):
        full = len(racers) >= min(LEADERS, max(1, spare // 2))
        if spare <= 0 or full or (racers and worth < lead - FAR_BEHIND):
            break
        spare -= 1
        run = lab.run("retest", f"retest/0/{index}", settings)
        if may_be_chance(run) and spare > 0:
            spare -= 1
            run = lab.run_again(run, has_room=True)
        if run.ok:
            racers.append(settings)
            lead = max(lead, worth)
    if racers and spare > 0:
        spare -= 1
        lab.run("retest", "retest/baseline", lab.space.baseline)
    for round_ in range(1, RETEST_ROUNDS):
        # A resumed study must rank them as it did then, without this round's readings.
        step = f"retest/{round_}/"
        stored = (run.number for run in lab.runs if run.finished and run.step.startswith(step))
        racers = _contenders(lab, racers, before=min(stored, default=math.inf))
        # A lone leader still gets a second reading, which the pruning compares with.
        if spare < len(racers) or (round_ > 1 and len(racers) < 2):
            break
        spare -= len(racers)
        for index in lab.rng(f"retest/{round_}").sample(range(len(racers)), len(racers)):
            lab.run("retest", f"retest/{round_}/{index}", racers[index])
    # With no sound racer, the pairs can still tell a leader's failures from the host's.
    unlucky = [settings for _, settings in queue if _may_be_unlucky(lab, settings)]
    return next(iter([*_contenders(lab, racers), *unlucky]), None)


def _may_be_unlucky(lab: Lab, settings: Settings) -> bool:
    runs = [run for run in lab.runs if run.settings == settings and run.finished]
    failures = failed(runs)
    return 0 < len(failures) < len(runs) and all(map(may_be_chance, failures))


def _leaders(lab: Lab, sampler: Sampler, held_back: list[Knob]) -> list[tuple[float, Settings]]:
    """Lists the good trials' distinct settings, each with its expected merit, the best first."""
    space = lab.space
    trials = [run for run in finished_trials(lab.runs) if run.role == "search"]
    good = [run for run in trials if run.ok]
    ranked: list[tuple[float, Run]] = []
    if good:
        expected = sampler.model().predict([run.settings for run in good])[0]
        ranked += zip(expected, good, strict=True)
    ranked += [(run.merit(lab.sign), run) for run in _second_tries(lab, trials) if run.ok]
    queue: dict[object, tuple[float, Settings]] = {}
    for worth, run in sorted(ranked, key=lambda pair: -pair[0]):
        settings = space.simplest(space.without(run.settings, held_back))
        if settings != space.baseline:
            queue.setdefault(key_of(settings), (worth, settings))
    return list(queue.values())


def _second_tries(lab: Lab, trials: list[Run]) -> list[Run]:
    """Starts again the most promising trials that may have failed by chance.

    In a large space the search finds a failed trial's neighbours, but a small one has none.
    """
    good = [run.merit(lab.sign) for run in trials if run.ok]
    if good and lab.store.recall("search ended", str) != EXHAUSTED:
        return []
    best, longest_s = max(good, default=-math.inf), MOST_USUAL_STARTS * start_seconds(lab.runs)
    quick = [run for run in trials if may_be_chance(run) and run.seconds < longest_s]
    hopeful = [run for run in quick if not run.score or run.merit(lab.sign) > best]
    hopeful.sort(key=lambda run: -run.merit(lab.sign) if run.score else math.inf)
    return [
        lab.run_again(run, has_room=lab.starts_left() > reserved_starts(lab))
        for run in hopeful[:MOST_SECOND_TRIES]
    ]


def _retest_starts(lab: Lab) -> int:
    free = lab.starts_left() - reserved_starts(lab)
    return max(0, min(free, max(3, round(RETEST_SHARE * lab.starts_left()))))


def _contenders(lab: Lab, racers: list[Settings], before: float = math.inf) -> list[Settings]:
    """Ranks the racers, without those that keep failing or clearly trail.

    It goes by the runs whose numbers are below `before`.
    """
    standing = [(merits, racer) for racer in racers if (merits := _merits(lab, racer, before))]
    standing.sort(key=lambda pair: -fmean(pair[0]))
    noise = noise_of(run for run in lab.runs if run.number < before)

    def trails(merits: list[float]) -> bool:
        if noise is None:
            return False
        gap = noise.difference(standing[0][0], merits)
        return gap.value > gap.margin(0.05)

    return [settings for merits, settings in standing if not trails(merits)]


def _merits(lab: Lab, settings: Settings, before: float) -> list[float]:
    """Lists a racer's merits, or none if its failures rule it out.

    One failure may be chance, or a limit that is close. It halves the racer's lead over the
    baseline, so that a safe rival which is nearly as good wins.
    """
    standing = [run for run in lab.runs_of(settings) if run.number < before]
    merits = [run.merit(lab.sign) for run in standing if run.ok]
    failures = [run for run in standing if not run.ok]
    retried = [run for run in standing if run.role == "retest" and run.step.endswith(AGAIN)]
    if not (failures or retried):
        return merits
    if len(failures) + len(retried) > 1 or not all(map(may_be_chance, failures)):
        return []
    baseline = [run.merit(lab.sign) for run in lab.runs_of(lab.space.baseline) if run.score]
    return [min(merit, (merit + fmean(baseline)) / 2) for merit in merits] if baseline else merits
