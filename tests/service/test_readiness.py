"""A server is ready when every one of its workers is."""

import re
import sys
from pathlib import Path

import pytest

from autotune.errors import BadInput, RunFailed
from autotune.files.document import Document
from autotune.host.machine import port_workers
from autotune.load.protocols import ready_path
from autotune.study.modes import readiness
from tests.pitfalls.support import Study, at_each_edge
from tests.service.support import for_release, in_ci, marks, service

STAGGERED = {"STAGGER_S": "0.8"}


def study(*command, keys=None, **options):
    return Study(Document(data=service(*command, **options) | (keys or {})))


def loaded_when_measured(monkeypatch):
    counts = []
    at_each_edge(monkeypatch, lambda: counts.append(len(marks("loaded"))))
    return counts


@pytest.mark.parametrize(
    ("command", "loads", "options"),
    [
        for_release("uvicorn", "import", {}),
        in_ci("uvicorn", "lifespan", {"ready_path": "/ready"}),
        for_release("uvicorn", "thread", {}),
        in_ci("gunicorn", "import", {}),
        for_release("gthread", "thread", {"ready_path": "ready"}),
        for_release("gunicorn-uvicorn", "lifespan", {}),
    ],
)
def test_the_load_waits_for_the_last_worker(monkeypatch, command, loads, options):
    counts = loaded_when_measured(monkeypatch)
    outcome = study(command, env=STAGGERED | {"LOADS": loads}, **options).trial(workers=3)
    assert (outcome.state, outcome.metrics.errors, counts[0]) == ("ok", 0, 3)


@pytest.mark.studies
def test_a_ready_path_keeps_requests_from_workers_that_would_fail_them(monkeypatch):
    monkeypatch.setenv("API_KEY", "the-path-wants-it-too")
    env = STAGGERED | {"LOADS": "thread", "EARLY_STATUS": "500"}
    load = {"headers": {"X-API-Key": "${API_KEY}"}}
    outcome = study("gunicorn", env=env, load=load, ready_path="/ready").trial(workers=3)
    assert (outcome.state, outcome.metrics.errors) == ("ok", 0)


@pytest.mark.studies
def test_a_server_that_fails_requests_while_it_loads_is_told_of_the_ready_path():
    env = {"LOADS": "never", "EARLY_STATUS": "500"}
    with pytest.raises(BadInput, match="HTTP 500") as error:
        study("gunicorn", env=env).trial("baseline")
    assert "server.ready_path" in error.value.remedy
    assert Path(re.search(r"in its log, (.+?\.log)\.", error.value.remedy)[1]).is_file()


@pytest.mark.release
def test_a_worker_that_never_loads_fails_the_trial_in_its_own_words(monkeypatch):
    env = {"LOADS": "thread", "STAGGER_S": "600"}
    outcome = study("gunicorn", env=env, keys={"start_timeout": "8s"}).trial(workers=2)
    assert outcome.state == "infeasible" and "no model yet" in outcome.reason


@pytest.mark.studies
def test_a_helper_that_a_worker_forked_is_not_waited_for():
    outcome = study("gunicorn", env={"FORKS_A_HELPER": "1"}).trial(workers=2)
    assert outcome.state == "ok" and "measured without" not in str(outcome.metrics.warnings)


@pytest.mark.release
def test_a_process_that_never_accepts_is_waited_for_once_and_named(monkeypatch):
    monkeypatch.setattr(readiness, "SILENT_SHARE", 0.005)
    stuck = study("gunicorn", env={"STAGGER_S": "600"})
    for _ in range(2):
        outcome = stuck.trial(workers=2)
        assert "without 1 of the processes" in str(outcome.metrics.warnings)
        monkeypatch.setattr(readiness, "SILENT_SHARE", 100)  # longer than a start may take


@pytest.mark.studies
def test_a_server_that_hides_its_files_is_asked_several_times(monkeypatch):
    def hidden(pids):
        raise PermissionError

    monkeypatch.setattr(port_workers, "sockets_of", hidden)
    monkeypatch.setattr(readiness, "BRIEF_S", 60)
    outcome = study("gunicorn", load={"concurrency": 1}).trial(workers=1)
    served = sum(mark.stat().st_size for mark in marks("served"))
    assert served - outcome.metrics.requests_sent == 1 + 2 * readiness.IN_A_ROW


@pytest.mark.studies
@pytest.mark.parametrize(
    ("path", "env", "said"),
    [
        ("/redy", {}, "HTTP 404"),
        ("/ready/", {}, "HTTP 307"),
        ("/ready", {"API_KEY": "k"}, "HTTP 401"),
    ],
)
def test_a_ready_path_that_will_never_do_ends_the_start(monkeypatch, path, env, said):
    monkeypatch.setattr(ready_path, "LEAST_PATIENCE_S", 0.1)
    monkeypatch.setattr(ready_path, "PATIENCE_SHARE", 0)
    with pytest.raises(RunFailed, match=f"^The server answers {path} with {said}") as error:
        study("gunicorn", env=env, ready_path=path).trial("baseline")
    assert ("ready_path" in error.value.remedy) == (not env)


@pytest.mark.parametrize(
    ("keys", "said"),
    [
        ({"ready_path": "http://localhost:8000/ready"}, "is a whole URL"),
        ({"protocol": "kserve-grpc", "model_name": "m"}, "is asked over HTTP"),
        ({"protocol": "none", "command": [sys.executable]}, "does not apply to protocol none"),
    ],
)
def test_a_ready_path_that_cannot_be_asked_is_refused(keys, said):
    data = service(ready_path="/ready")
    data["server"] |= keys
    with pytest.raises(BadInput, match=said):
        Study(Document(data=data))
