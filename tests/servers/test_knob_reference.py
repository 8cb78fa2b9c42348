"""docs/reference/knobs.md lists every knob as the code has it, and no other."""

import re
from pathlib import Path

import pytest

from autotune.choices import SERVER_KINDS
from autotune.files.load_section import LoadSpec
from autotune.files.server_section import ServerSpec
from autotune.files.study_file import StudySpec
from autotune.host.knobs.allocator import allocator_knob
from autotune.host.knobs.kernel import KERNEL_KNOBS
from autotune.host.knobs.placement import PLACEMENT_ACCEPTS, placement_knobs
from autotune.host.knobs.process import PROCESS_KNOBS
from autotune.host.knobs.replicas import replicas_knob
from autotune.host.machine.topology import whole_topology
from autotune.knobs import IntRange, spell
from autotune.servers.catalog import kind_named, open_server
from autotune.servers.kinds.onnxruntime import server as onnx
from autotune.servers.server import Demand
from autotune.study.objective import Search, objective_named
from autotune.study.plan.demand import demand_of
from tests.host.trees import host_at
from tests.nvml import fake_gpus  # noqa: F401
from tests.servers.triton_models import ONNX, TENSORS, model
from tests.support import REPO

PAGE = (REPO / "docs/reference/knobs.md").read_text()
CPUS, DEMAND = 32, Demand(rows=64, in_flight=48, concurrency=48)
KINDS = [kind for kind in SERVER_KINDS if kind != "command"]  # whose knobs are the user's own


def tables():
    """Each heading, with the rows under it."""
    sections = re.findall(r"^#+ (.*)\n((?:(?!#).*\n)*)", PAGE, re.MULTILINE)
    found = {
        title: [
            (name, *cells.split(" | "))
            for name, cells in re.findall(r"^\| `(.*?)` \| (.*) \|$", text, re.MULTILINE)
        ]
        for title, text in sections
    }
    return {title: rows for title, rows in found.items() if rows}


def shown(values):
    if not isinstance(values, IntRange):
        return str(values)
    return f"{'0, or ' if values.or_zero else ''}{values.low} to {values.high}"


def searched(knob):
    return shown(knob.search) + " (when named)" * knob.named_only


def row_of(knob):
    return knob.name, knob.help, shown(knob.accepts), spell(knob.default), searched(knob)


def test_no_table_goes_unchecked():
    assert sorted(tables()) == sorted(
        ["host", "process", "placement", "server", "Bulk jobs", *KINDS]
    )


def test_the_kernels_knobs():
    assert tables()["host"] == [
        (
            row.name,
            row.help,
            shown(row.accepts),
            searched(row),
            "no" if row.needs_restart else "yes",
        )
        for row in KERNEL_KNOBS
    ]
    for row in KERNEL_KNOBS:
        assert row.alias is None or f"`{row.alias}`" in PAGE


def test_the_knobs_of_the_servers_processes():
    assert tables()["process"] == list(map(row_of, PROCESS_KNOBS))


def test_the_knobs_whose_search_follows_the_host(host_root):
    topology = whole_topology(host_at(host_root))
    assert tables()["placement"] == [
        (knob.name, knob.help, str(PLACEMENT_ACCEPTS[knob.name]), spell(knob.default))
        for knob in placement_knobs(topology, topology.cpus)
    ]
    common = (allocator_knob(), replicas_knob(topology, topology.cpus, named_only=True))
    assert tables()["server"] == [row_of(knob)[:-1] for knob in common]


def test_the_clients_knobs():
    load = LoadSpec(concurrency=48, batch_size=64)
    spec = StudySpec(server=ServerSpec(kind="tfserving"), load=load, objective="bulk")
    search = Search(spec, demand_of(spec, spec.server), CPUS, has_client=True, traffic=None)
    knobs = objective_named("bulk").knobs([], search)
    assert tables()["Bulk jobs"] == list(map(row_of, knobs))


def triton_models():
    """One for each backend that has knobs of its own."""
    parallel = 'parameters { key: "execution_mode" value { string_value: "1" } }'
    yield model(Path("onnx"), f"{ONNX}max_batch_size: 128\n{parallel}")
    others = {"tensorflow": "model.graphdef", "pytorch": "model.pt", "openvino": "model.xml"}
    for backend, file in others.items():
        yield model(Path(backend), f'backend: "{backend}"\n{TENSORS}', file)
    yield model(Path("torch"), f'backend: "pytorch" runtime: "model.py"\n{TENSORS}', "model.py")


@pytest.mark.parametrize("kind", KINDS)
def test_a_kind_of_servers_knobs(kind, fake_gpus, monkeypatch):  # noqa: F811
    specs = [ServerSpec(kind=kind)]
    if kind == "triton":
        gpus = fake_gpus({})
        specs = [ServerSpec(kind=kind, model=str(path), gpus=gpus) for path in triton_models()]
    elif kind == "python":
        specs = [ServerSpec(kind=kind, entry="model:load")]
    elif kind == "vllm":
        specs = [ServerSpec(kind=kind, model="/models/on-another-host")]
    elif kind == "onnxruntime":
        fake_gpus({}, {})
        monkeypatch.setattr(onnx, "_built_for_cuda", lambda: True)
    rows = {}
    for spec in specs:
        for knob in open_server(spec, runs_here=False).knobs(CPUS, DEMAND):
            rows.setdefault(knob.name, row_of(knob))
    assert tables()[kind] == list(rows.values())
    assert rows.keys() == kind_named(kind).parsers(None).keys()
