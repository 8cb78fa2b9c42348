"""What every kind of server must do. A kind that needs a model adds an entry to `spec`."""

import json
import sys
from dataclasses import replace

import pytest

from autotune.choices import SERVER_KINDS
from autotune.errors import BadInput
from autotune.files.document import Document
from autotune.files.server_section import ServerSpec
from autotune.files.tls import TlsSpec
from autotune.host.knobs.replicas import REPLICAS_ACCEPTS
from autotune.host.owner import owning
from autotune.knobs import REPLICAS, AnyValue, Choice, Knob, normalise
from autotune.launch import Symbol
from autotune.servers.catalog import OPTIONAL_KEYS, check_settings, kind_named, open_server
from autotune.servers.server import Demand, Share
from autotune.study.mode import mode_of
from autotune.study.plan.setup import set_up
from autotune.study.runs.run import Run
from autotune.study.trial.runner import Runner
from tests import triton_wheel
from tests.host.trees import host_at
from tests.language import support as language
from tests.servers.support import hollow_model
from tests.support import REPO

DEMAND = Demand(rows=8, in_flight=48, concurrency=48)
SHARE = Share(4, DEMAND, for_trial=True, cores=tuple(frozenset({cpu}) for cpu in range(4)))

FORMS = [*SERVER_KINDS, "embedded", "completion"]
LANGUAGE_KINDS = ("llama.cpp", "vllm")
ENGINES = ("embedded", "triton", "onnxruntime", "ctranslate2", "python", *LANGUAGE_KINDS)


@pytest.fixture(params=FORMS)
def spec(request, tmp_path, stand_in, demo_cache):
    if request.param == "triton":
        triton_wheel.need()
    if request.param in LANGUAGE_KINDS:
        return ServerSpec(**language.section(request.param, tmp_path))
    toy = [sys.executable, str(REPO / "tests" / "toy_server.py")]
    (tmp_path / "echo.py").write_text("def load():\n    return lambda request: request\n")
    return {
        "python": ServerSpec(kind="python", entry="echo:load"),
        "tfserving": ServerSpec(kind="tfserving", model=str(hollow_model(tmp_path / "m" / "3"))),
        "triton": ServerSpec(kind="triton", embedded=True),
        "completion": ServerSpec(
            kind="command",
            command=("sed", "-n", "w {output}", "{input}"),
            env={"WORKERS": "{workers}"},
            protocol="none",
        ),
        "embedded": ServerSpec(kind="tfserving", embedded=True),
        "command": ServerSpec(
            kind="command", command=(*toy, "--port={port}", "--workers={workers}"), protocol="http"
        ),
    }.get(request.param) or ServerSpec(kind=request.param)


def knobs_of(server, cpus):
    """A command's knobs get their values from the study file."""
    return [
        replace(knob, default=2, search=Choice((1, 4))) if knob.accepts == AnyValue() else knob
        for knob in server.knobs(cpus, DEMAND)
    ]


def ends(search):
    return search.values if isinstance(search, Choice) else (search.low, search.high)


def test_the_resolved_spec_opens_the_same_server_from_anywhere(spec, monkeypatch):
    server = open_server(spec)
    monkeypatch.chdir("/")
    again = open_server(ServerSpec.model_validate(json.loads(json.dumps(server.spec.plain()))))
    settings, share = normalise({}, knobs_of(server, 4)), SHARE
    assert (again.spec, again.target, again.engine) == (server.spec, server.target, server.engine)
    assert again.launch(settings, share) == server.launch(settings, share)
    assert again.fingerprint() == server.fingerprint()


@pytest.mark.parametrize("cpus", [1, 2, 48, 512])
def test_every_value_that_it_offers_is_one_that_a_profile_may_hold(spec, cpus):
    server = open_server(spec)
    replicas = Knob(REPLICAS, "server", REPLICAS_ACCEPTS, Choice((1,)), 1)
    knobs = {knob.name: knob for knob in (replicas, *knobs_of(server, cpus))}
    offered = [{name: value} for name, k in knobs.items() for value in (k.default, *ends(k.search))]
    guesses = server.first_guesses(cpus, DEMAND)
    for settings in (*offered, *guesses):
        assert {name: knobs[name].accepts.parse(v) for name, v in settings.items()} == settings
        assert check_settings(settings, server.spec, Document(), "settings") == settings
    assert len(guesses) <= 5
    for index, knob in enumerate(knobs.values()):
        earlier = {*(knob.threads_of or ()), *(knob.when or ())[:1]}
        assert earlier <= set(list(knobs)[:index])
        # One value to search is a pin, which every winner would then carry as a change.
        assert len(set(ends(knob.search))) > 1 or set(ends(knob.search)) == {knob.default}


def test_a_key_that_it_would_not_read_is_refused(spec):
    own = kind_named(spec.kind).keys
    assert set(own) < set(OPTIONAL_KEYS)
    for key in set(OPTIONAL_KEYS) - set(own):
        typed = {"model_version": 0, "embedded": True, "tls": TlsSpec(), "model_versions": {"m": 1}}
        value = typed.get(key, "http")
        value = (value,) if getattr(spec, key) == () else value
        with pytest.raises(BadInput, match=rf"server\.{key} does not apply"):
            open_server(spec.model_copy(update={key: value}))


def test_every_knob_reaches_the_launch(spec):
    server = open_server(spec)
    knobs, share = knobs_of(server, 4), SHARE
    for knob in knobs:
        when = dict([knob.when] if knob.when else [])
        first, *_, last = (normalise(when | {knob.name: v}, knobs) for v in ends(knob.search))
        assert server.launch(first, share) != server.launch(last, share), knob.name


def test_real_clients_get_a_port_of_the_real_server(spec):
    server = open_server(spec, runs_here=False)
    launch = server.launch(normalise({}, knobs_of(server, 4)), replace(SHARE, for_trial=False))
    assert ([one.address for one in launch.processes] == [Symbol.PORT]) == mode_of(spec).has_client
    assert not server.engine.embedded
    assert server.explain("") is None


def test_a_client_host_gets_a_port_on_its_address_or_a_reason_why_not(spec):
    server = open_server(spec)
    if mode_of(spec).has_client:
        share = replace(SHARE, open_at="192.0.2.1")
        (process,) = server.launch(normalise({}, knobs_of(server, 4)), share).processes
        assert process.address is Symbol.PORT
        assert "192.0.2.1" in str([process.argv, process.env]) or server.why_not_one_address()


@pytest.mark.parametrize("replicas", [1, 2])
@pytest.mark.parametrize(
    "spec",
    [pytest.param(form, marks=[pytest.mark.engines] * (form in ENGINES)) for form in FORMS],
    indirect=True,
)
def test_its_first_guess_starts_and_admits_the_whole_load(spec, replicas, host_root, tmp_path):
    server = open_server(spec)
    served = mode_of(spec).has_client
    (tmp_path / "lines.jsonl").write_text('{"x": 1}\n' * 100)
    load = {"concurrency": 48, "warmup": "0s", "duration": "200ms"}
    study = {"server": spec.plain(), "load": load, "tune": ["server"], "server_cpus": "0-1"}
    # A confirmation goes on until it has enough requests to test that rate, which is over 100.
    study |= {"space": {REPLICAS: replicas}, "max_error_rate": "2.9%" if served else "0"}
    if spec.command:
        study["baseline"] = {"workers": 2}
    if server.target.protocol in ("http", "none", "function"):
        load["input_data"] = "lines.jsonl"
    elif spec.kind in LANGUAGE_KINDS:
        language.need(spec.kind)
        load |= {"prompt_tokens": 4, "output_tokens": 2}
    else:
        load["batch_size"] = 2
    host = host_at(host_root)
    setup = set_up(Document(data=study), host, None, print)
    plan = setup.plan([])
    setup.mode.prepare(print)
    settings = plan.space.nearest([*plan.space.guesses, {}][0])
    run = Run(state="running", number=1, role="confirm", step="", host="", settings=settings)
    with owning(host, "test", False) as owner:
        outcome = Runner(setup, plan, owner, tmp_path).measure(run, None)
    assert (outcome.state, outcome.reason, outcome.metrics.errors) == ("ok", None, 0)
    assert outcome.metrics.requests >= (100 if served else 1)
    assert outcome.metrics.server.peak_memory_bytes > 0
    assert len(list((tmp_path / "logs").iterdir())) == replicas
