"""What every kind of server must do. A new kind adds one entry to `spec`."""

import json
import sys
from dataclasses import replace

import pytest

from autotune.files.document import Document
from autotune.files.study_file import SERVER_KINDS, Conditions, LoadSpec, ServerSpec
from autotune.host.owner import owning
from autotune.host.topology import read_topology
from autotune.knobs import AnyValue, Choice, normalise
from autotune.launch import Symbol
from autotune.load.run import run_load
from autotune.load.traffic import prepare
from autotune.servers.assemble import assemble, demand_for
from autotune.servers.catalog import KINDS, check_settings, open_server
from autotune.servers.server import Demand, Share
from tests.host.trees import host_at, wait_until
from tests.servers.support import hollow_model
from tests.support import REPO

DEMAND = Demand(rows=8, in_flight=48, concurrency=48)


@pytest.fixture(params=[*SERVER_KINDS, "embedded"])
def spec(request, tmp_path, stand_in, demo_cache):
    toy = [sys.executable, str(REPO / "tests" / "toy_server.py")]
    return {
        "tfserving": ServerSpec(kind="tfserving", model=str(hollow_model(tmp_path / "m" / "3"))),
        "embedded": ServerSpec(kind="tfserving", embedded=True),
        "command": ServerSpec(
            kind="command", command=(*toy, "--port={port}", "--workers={workers}"), protocol="http"
        ),
    }[request.param]


def knobs_of(server, cpus):
    """A command's knobs get their values from the study file."""
    return [
        replace(knob, default=2, search=Choice((1, 4))) if knob.accepts == AnyValue() else knob
        for knob in server.knobs(cpus, DEMAND)
    ]


def ends(search):
    return search.values if isinstance(search, Choice) else (search.low, search.high)


def test_every_kind_is_in_the_catalog():
    assert set(KINDS) == set(SERVER_KINDS)


def test_the_resolved_spec_opens_the_same_server_from_anywhere(spec, monkeypatch):
    server = open_server(spec)
    monkeypatch.chdir("/")
    again = open_server(ServerSpec.model_validate(json.loads(json.dumps(server.spec.plain()))))
    settings, share = normalise({}, knobs_of(server, 4)), Share(4, DEMAND, private=True)
    assert (again.spec, again.target, again.engine) == (server.spec, server.target, server.engine)
    assert again.launch(settings, share) == server.launch(settings, share)
    assert again.fingerprint() == server.fingerprint()


@pytest.mark.parametrize("cpus", [1, 2, 48, 512])
def test_every_value_that_it_offers_is_one_that_a_profile_may_hold(spec, cpus):
    server = open_server(spec)
    knobs = {knob.name: knob for knob in knobs_of(server, cpus)}
    offered = [{name: value} for name, k in knobs.items() for value in (k.default, *ends(k.search))]
    guesses = server.first_guesses(cpus, DEMAND)
    for settings in (*offered, *guesses):
        assert {name: knobs[name].accepts.parse(v) for name, v in settings.items()} == settings
        assert check_settings(settings, server.spec, Document(), "settings") == settings
    assert len(guesses) <= 5
    for index, knob in enumerate(knobs.values()):
        assert knob.when is None or knob.when[0] in list(knobs)[:index]


def test_every_knob_reaches_the_launch(spec):
    server = open_server(spec)
    knobs, share = knobs_of(server, 4), Share(4, DEMAND, private=True)
    for knob in knobs:
        when = dict([knob.when] if knob.when else [])
        first, *_, last = (normalise(when | {knob.name: v}, knobs) for v in ends(knob.search))
        assert server.launch(first, share) != server.launch(last, share), knob.name


def test_real_clients_get_a_port(spec):
    server = open_server(spec, here=False)
    launch = server.launch(normalise({}, knobs_of(server, 4)), Share(4, DEMAND, private=False))
    assert [process.address for process in launch.processes] == [Symbol.PORT]
    assert not server.engine.embedded
    assert server.explain("") is None


def test_its_first_guess_starts_and_admits_the_whole_load(spec, host_root, tmp_path):
    server, host = open_server(spec), host_at(host_root)
    server.prepare(print)
    (tmp_path / "bodies.jsonl").write_text('{"x": 1}\n')
    rows = {"batch_size": 2} if server.signature() else {"input_data": "bodies.jsonl"}
    load = LoadSpec(concurrency=48, warmup="0s", duration="200ms", **rows)
    demand, topology = demand_for(Conditions(load=load), 2), read_topology(host)
    settings = normalise([*server.first_guesses(1, demand), {}][0], knobs_of(server, 1))
    launch = assemble(server, settings, topology, topology.cpus, demand, private=True)
    traffic = prepare(server.target, load, server.signature(), seed=0)
    with owning(host, "test", False) as owner, owner.running(launch, tmp_path / "log", None) as up:
        wait_until(lambda: up.listening() or up.death())
        assert not up.death(), (tmp_path / "log").read_text()
        measurement = run_load(traffic, up.address, load, min_requests=100).measurement
    assert (measurement.errors, measurement.requests >= 100) == (0, True)
