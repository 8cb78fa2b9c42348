"""docs/knobs.md lists every knob, as the code has it."""

import re

from autotune.host.allocator import allocator_knob
from autotune.host.kernel import KERNEL_KNOBS
from autotune.host.placement import PLACEMENT_ACCEPTS, placement_knobs
from autotune.host.replicas import replicas_knob
from autotune.host.topology import whole_topology
from autotune.knobs import IntRange, spell
from autotune.servers.server import Demand
from autotune.servers.tfserving.knobs import tfserving_knobs
from tests.host.trees import host_at
from tests.support import REPO


def shown(values):
    return f"{values.low} to {values.high}" if isinstance(values, IntRange) else str(values)


def expected_rows(topology):
    for row in KERNEL_KNOBS:
        searched = shown(row.search) + " (when named)" * row.named_only
        yield row.name, row.help, shown(row.accepts), searched
    for knob in placement_knobs(topology, topology.cpus):
        yield knob.name, knob.help, str(PLACEMENT_ACCEPTS[knob.name]), spell(knob.default)
    allocator = allocator_knob()
    yield allocator.name, allocator.help, str(allocator.accepts), allocator.default
    replicas = replicas_knob(topology, topology.cpus, named_only=True)
    yield replicas.name, replicas.help, shown(replicas.accepts), spell(replicas.default)
    for knob in tfserving_knobs(32, 32, Demand(rows=64, in_flight=48, concurrency=48), {}):
        yield knob.name, knob.help, shown(knob.accepts), spell(knob.default), shown(knob.search)


def test_the_tables_are_true(host_root):
    page = (REPO / "docs" / "knobs.md").read_text()
    lines = re.findall(r"^\| `(.*?)` \| (.*) \|$", page, re.MULTILINE)
    rows = [(name, *cells.split(" | ")) for name, cells in lines]
    assert rows == list(expected_rows(whole_topology(host_at(host_root))))
    for row in KERNEL_KNOBS:
        assert row.alias is None or f"`{row.alias}`" in page
