"""Made-up and replayed hosts whose true throughput is known, for simulated studies."""

import csv
import math
import random
from collections.abc import Callable
from dataclasses import dataclass, replace

from autotune.knobs import AnyValue, Choice, IntRange, Knob
from autotune.study.space.guesses import guesses_by_name
from autotune.study.space.space import Space
from tests.support import DATA

THP = "transparent_hugepage_mode"


@dataclass
class Landscape:
    space: Space
    truth: Callable  # settings -> throughput, or None where the server dies
    cpus: int = 1
    rows_at_once: int = 1
    apart: tuple = ()  # knobs whose best value does not depend on the others'

    def with_guesses(self, cpus):
        """As a study of a user's own command begins, on a host that has `cpus`."""
        guesses = guesses_by_name(self.space, cpus, self.rows_at_once)
        return replace(self, space=replace(self.space, guesses=tuple(guesses)))

    def random_points(self, count, rng):
        values = self.space.values.items()
        return [
            self.space.normal({name: rng.choice(v) for name, v in values}) for _ in range(count)
        ]

    def best(self):
        start = self.space.nearest({})
        for each in self.apart:
            moves = (start | {each.name: value} for value in self.space.values[each.name])
            start = max(moves, key=self.truth)
        tied = [each for each in self.space.other_knobs if each not in self.apart]
        points = self.space.points(tied, start)
        return max(self.truth(point) or 0 for point in points)


def knob(name, search, default, group="server", when=None):
    search = search if isinstance(search, IntRange) else Choice(tuple(search))
    return Knob(name, group, AnyValue(), search, default, when)


def space_of(*knobs):
    space = Space(knobs, {})
    return Space(knobs, space.normal({}))


DEAD_KERNEL_KNOBS = (
    knob("kernel.sched_migration_cost_ns", IntRange(100_000, 5_000_000, log=True), 500_000, "host"),
    knob("kernel.sched_nr_migrate", IntRange(1, 128, log=True), 32, "host"),
    knob("kernel.sched_cluster", [0, 1], 0, "host"),
    knob("kernel.sched_child_runs_first", [0, 1], 0, "host"),
)
GUIDE_SPACE = space_of(
    *DEAD_KERNEL_KNOBS,
    knob(THP, ["always", "madvise", "never"], "never", "host"),
    knob("threads", IntRange(1, 128, log=True), 128),
    knob("max_batch_size", IntRange(32, 1024, log=True), 1000),
)


def flat(_seed):
    return Landscape(GUIDE_SPACE, lambda settings: 1000.0)


def _hill(value, top, baseline, gain):
    """1 at the baseline, and 1 + gain at the top."""
    return (1 + gain) ** (1 - (math.log(value / top) / math.log(baseline / top)) ** 2)


def guide(_seed, strength=1):
    """Threads +16%, batch size +7%, one THP mode +2%, and four dead knobs."""

    def truth(settings):
        threads = _hill(settings["threads"], 32, 128, 0.16)
        batch = _hill(settings["max_batch_size"], 190, 1000, 0.07)
        return 1000 * (threads * batch * (1.02 if settings[THP] == "always" else 1)) ** strength

    return Landscape(GUIDE_SPACE, truth)


def _server(rng):
    """A random server under a closed loop. Its instances share the cores, and split the load."""
    cores = rng.choice([8, 12, 16, 24, 32])
    load = rng.choice([32, 64, 128])
    parallel, crowding = rng.uniform(0.85, 0.98), rng.uniform(0.3, 1.0)
    overhead_ms, row_ms = rng.uniform(2, 12), rng.uniform(0.2, 1.0)
    gather_ms, too_large = rng.uniform(0.2, 2), rng.uniform(0.03, 0.15)

    def throughput(instances, threads, limit, delay_us):
        instances, waiting = min(instances, load), max(1, load / instances)
        # Without a delay a batch leaves half empty; a delay that cannot fill it is time lost.
        gathered = waiting * (1 - 0.6 * math.exp(-delay_us / 1000 / gather_ms))
        rows = max(1, min(limit, gathered))
        wait_ms = delay_us / 1000 if gathered < limit else 0
        crowd = max(1, instances * threads / cores) ** (1 + crowding)
        work_ms = (overhead_ms + rows * row_ms) * (1 - parallel + parallel / threads) * crowd
        buffers = 1 + too_large * max(0, math.log2(limit / waiting))
        return 1000 * instances * rows / (work_ms * buffers + wait_ms)

    return cores, load, throughput


DELAYS = [0, 100, 250, 500, 1000, 2000, 5000, 10000]


def ridge(seed):
    """Instances x threads against the cores, and batch size and delay against the load."""
    cores, load, throughput = _server(random.Random(seed))
    space = space_of(
        knob("instances", IntRange(1, min(cores, 16), log=True), 1),
        knob("threads", IntRange(1, cores, log=True), cores),
        knob("batch", [1, 2, 4, 8, 16, 32, 64, 128], 1),
        knob("delay", DELAYS, 0),
    )
    return Landscape(space, lambda s: throughput(*(s[k.name] for k in space.knobs)), cores, load)


def coarse(seed):
    """Short lists of values, and another formula: smooth hills with a sharp edge at the cores."""
    rng = random.Random(seed)
    cores, load = rng.choice([6, 8, 12, 16, 24]), rng.choice([16, 32, 64])
    best_threads, best_delay = rng.choice([1, 2, 3, 4]), rng.choice([200, 1000, 3000])
    steep, half_full = rng.uniform(0.5, 1.5), rng.uniform(2, 10)
    counts = [1, 2, 3, 4, 6, 8, 12, 16]
    space = space_of(
        knob("instances", counts, 1),
        knob("threads", counts, rng.choice([1, 16])),
        knob("batch", [1, 4, 8, 16, 32, 64], 1),
        knob("delay", [0, 200, 1000, 5000], 0),
    )

    def truth(s):
        used = s["instances"] * s["threads"] / cores
        rows = min(s["batch"], max(1, load / s["instances"]))
        shape = math.exp(-0.12 * math.log(s["threads"] / best_threads) ** 2)
        timing = 1 / (1 + 0.05 * math.log((s["delay"] + 100) / best_delay) ** 2)
        unfilled = 1 + (s["batch"] > rows) * s["delay"] / 10_000
        return (
            1000 * min(used, used**-steep) * rows / (rows + half_full) * shape * timing / unfilled
        )

    return Landscape(space, truth, cores, load)


def cluttered(seed):
    """The ridge, with a batching switch, an unordered choice, dead knobs and a crash zone."""
    rng = random.Random(seed)
    cores, load, throughput = _server(rng)
    kernels = dict(zip("abc", rng.sample([1, 0.9, 0.75], 3), strict=True))
    space = space_of(
        *DEAD_KERNEL_KNOBS,
        knob("instances", IntRange(1, min(cores, 16), log=True), 1),
        knob("threads", [1, 2, 3, 4, 6, 8, 12, 16, 24, 32], 8),
        knob("batching", [False, True], False),
        knob("batch", [2, 4, 8, 16, 32, 64, 128], 128, when=("batching", True)),
        knob("delay", DELAYS, 0, when=("batching", True)),
        knob("kernels", "abc", "a"),
        knob("dead", [1, 2, 8], 8),
    )

    def truth(s):
        batch = s.get("batch", 1)
        if s["instances"] * batch > 512:
            return None
        return kernels[s["kernels"]] * throughput(
            s["instances"], s["threads"], batch, s.get("delay", 0)
        )

    return Landscape(space, truth, cores, load)


def nested(seed):
    """Processes x sessions x threads against the cores, and their batches against the load."""
    rng = random.Random(f"{seed}/nested")
    cores, load, throughput = _server(rng)
    lock, copy_cost = rng.uniform(0.03, 0.15), rng.uniform(0.02, 0.08)
    space = space_of(
        knob("processes", [1, 2, 3, 4, 6, 8], 1),
        knob("sessions", [1, 2, 3, 4, 6, 8], 1),
        knob("threads", [1, 2, 3, 4, 6, 8, 12, 16, 24, 32], cores),
        knob("batch", [1, 2, 4, 8, 16, 32, 64, 128], 1),
        knob("delay", [0, 250, 1000, 2000, 5000], 0),
    )

    def truth(s):
        # The sessions of a process share a lock, and each process has its own weights to cache.
        lost = (1 + lock * (s["sessions"] - 1)) * (1 + copy_cost * (s["processes"] - 1))
        copies = s["processes"] * s["sessions"]
        return throughput(copies, s["threads"], s["batch"], s["delay"]) / lost

    return Landscape(space, truth, cores, load)


def pipeline(seed):
    """Decoders feed a model's instances. The slower stage sets the pace, and both share cores."""
    rng = random.Random(f"{seed}/pipeline")
    cores, load = rng.choice([12, 16, 24, 32, 48]), rng.choice([64, 128, 256])
    decode_ms, call_ms, row_ms = rng.uniform(0.3, 1.5), rng.uniform(3, 15), rng.uniform(0.5, 1.5)
    scaling, crowding = rng.uniform(0.6, 0.9), rng.uniform(1.2, 1.8)
    codecs = dict(zip("abc", rng.sample([1, 1.2, 1.6], 3), strict=True))
    counts = [1, 2, 3, 4, 6, 8, 12, 16, 24, 32]
    dead = knob("log_buffer", [16, 64, 256, 1024], 64)
    space = space_of(
        knob("decoders", counts, 2),
        knob("instances", counts[:8], 1),
        knob("threads", counts, 4),
        knob("batch", [1, 2, 4, 8, 16, 32, 64], 1),
        knob("codec", "abc", "a"),
        dead,
    )

    def truth(s):
        rows = min(s["batch"], max(1, load / 2 / s["instances"]))
        padding = (s["batch"] / rows) ** 0.3
        model = s["instances"] * s["threads"] ** scaling * rows / (call_ms + rows * row_ms)
        decoding = s["decoders"] / (decode_ms * codecs[s["codec"]])
        crowd = max(1, (s["decoders"] + s["instances"] * s["threads"]) / cores) ** crowding
        return 1000 * min(model / padding, decoding) / crowd

    return Landscape(space, truth, cores, load, apart=(dead,))


def thirty(seed):
    """The ridge among 26 dead knobs, in any order. Eight of those look like counts."""
    return replace(thirty_mild(seed), truth=ridge(f"{seed}/inner").truth)


def thirty_mild(seed):
    """The same thirty knobs, where three of the 26 are worth 3 to 8% each."""
    rng = random.Random(f"{seed}/thirty")
    inner = ridge(f"{seed}/inner")
    sizes = [knob(f"size_{n}", [2**e for e in range(n, n + 6)], 2 ** (n + 2)) for n in range(8)]
    switches = [knob(f"switch_{n}", [False, True], False) for n in range(6)]
    modes = [knob(f"mode_{n}", "abc", "a") for n in range(4)]
    kernel = [knob(f"kernel.{n}", IntRange(1, 128, log=True), 32, "host") for n in range(8)]
    clutter = (*sizes, *switches, *modes)
    knobs = [*inner.space.knobs, *clutter, *kernel]
    space = space_of(*rng.sample(knobs, len(knobs)))
    liked = {
        each.name: (rng.choice(space.values[each.name]), rng.uniform(0.03, 0.08))
        for each in (sizes[0], switches[0], modes[0])
    }

    def truth(s):
        worth = inner.truth(s)
        for name, (value, gain) in liked.items():
            miss = abs(math.log2(s[name] / value)) / 3 if name == "size_0" else s[name] != value
            worth /= 1 + gain * miss
        return worth

    return Landscape(space, truth, inner.cpus, inner.rows_at_once, apart=clutter)


def sharded(seed):
    """Replicas x shards x threads against the cores, and slots against the load and the memory."""
    rng = random.Random(f"{seed}/sharded")
    cores, load = rng.choice([16, 24, 32, 48, 64]), rng.choice([32, 64, 128, 256])
    serial, talk = rng.uniform(0.05, 0.25), rng.uniform(0.02, 0.12)
    half_full, memory = rng.uniform(3, 16), load * rng.choice([2, 4])
    best_chunk, spin = rng.choice([128, 256, 512, 1024]), rng.uniform(0.3, 1.0)
    apart = (knob("pinned", [False, True], False), knob("keep_alive", [5, 30, 120], 30))
    space = space_of(
        knob("replicas", [1, 2, 3, 4, 6, 8], 1),
        knob("shards", [1, 2, 4, 8], 1),
        knob("threads", [1, 2, 3, 4, 6, 8, 12, 16, 32], 16),
        knob("batch", [1, 2, 4, 8, 16, 32, 64, 128], 4),
        knob("chunk", [64, 128, 256, 512, 1024, 2048], 2048),
        *apart,
    )

    def truth(s):
        if s["replicas"] * s["batch"] > memory:
            return None
        busy = min(s["batch"], load / s["replicas"])
        threads = s["threads"] / (1 + serial * (s["threads"] - 1))
        shards = s["shards"] / (1 + talk * s["shards"] * math.log2(s["shards"]))
        used = s["replicas"] * s["shards"] * s["threads"] / cores
        share = (1 + used**6) ** (-(1 + spin) / 6)
        filled = busy / (busy + half_full + 0.1 * s["batch"])
        chunk = 1 + 0.04 * math.log(s["chunk"] / best_chunk) ** 2
        return 100 * s["replicas"] * shards * threads * share * filled / chunk * 1.05 ** s["pinned"]

    return Landscape(space, truth, cores, load, apart)


def queued(seed):
    """Workers x lanes x batch against the load, and workers x lanes x threads against the cores."""
    rng = random.Random(f"{seed}/queued")
    cores, load = rng.choice([8, 16, 20, 32]), rng.choice([48, 96, 192])
    call_ms, row_ms, io_ms = rng.uniform(2, 10), rng.uniform(0.3, 1.2), rng.uniform(0.5, 4)
    scaling, switching = rng.uniform(0.55, 0.9), rng.uniform(0.1, 0.5)
    allocators = dict(zip("abc", rng.sample([1, 0.95, 0.88], 3), strict=True))
    apart = (knob("allocator", "abc", "a"), knob("backlog", [64, 256, 1024, 4096], 1024))
    space = space_of(
        *DEAD_KERNEL_KNOBS,
        *apart,
        knob("workers", IntRange(1, 12, log=True), 1),
        knob("lanes", [1, 2, 4, 8], 1),
        knob("threads", [1, 2, 4, 6, 8, 12, 16], 8),
        knob("batch", [1, 2, 4, 6, 8, 12, 16, 24, 32, 48, 64], 1),
    )

    def truth(s):
        calls = s["workers"] * s["lanes"]
        wanted, used = calls * s["batch"] / load, calls * s["threads"] / cores
        compute_ms = (call_ms + s["batch"] * row_ms) / s["threads"] ** scaling
        compute_ms *= max(1, used) * (1 + switching * max(0, math.log2(used)))
        cycle_ms = (compute_ms + io_ms * s["lanes"] ** 0.5) * (1 + 0.03 * s["workers"])
        # Batches are padded, so rows beyond the load are work for nothing.
        return 1000 * load * min(1, wanted) / cycle_ms * allocators[s["allocator"]]

    return Landscape(space, truth, cores, load, apart)


def replayed(seed):
    """One of two models, measured point by point on real Triton with one core."""
    names = ("instances", "intra_op", "max_batch_size", "queue_delay_us")
    with open(DATA / "landscape-one-core.csv") as file:
        table = {
            tuple(int(row[name]) for name in names): float(row["requests_per_s"])
            for row in csv.DictReader(file)
            if row["model"] == ("wide-deep", "large-mlp")[seed % 2]
        }
    values = [sorted({point[axis] for point in table}) for axis in range(len(names))]
    space = space_of(*(knob(name, v, v[0]) for name, v in zip(names, values, strict=True)))
    return Landscape(space, lambda settings: table[tuple(settings[name] for name in names)], 1, 256)


def profile(worth):
    """One pinned change, as `verify` has it, worth this many baselines. None means it dies."""
    space = space_of(knob("change", [1], 0))
    return Landscape(space, lambda s: worth and 100 * worth if s["change"] else 100)


def one_switch(seed):
    """The smallest space: one knob, whose other value is worth +30%."""
    return Landscape(space_of(knob("on", [0, 1], 0)), lambda s: 130 if s["on"] else 100)


def one_of_many(seed):
    """Among dead knobs, one whose upper half is worth +30%."""
    dead = flat(seed).space.knobs
    space = space_of(knob("size", [1, 2, 4, 8], 1), *dead)
    return Landscape(space, lambda s: 130 if s["size"] > 2 else 100)
