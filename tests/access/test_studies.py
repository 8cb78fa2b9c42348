"""A study of a server that wants a key, after which the key is in nothing that we wrote."""

import json
import sys
from pathlib import Path

import pytest
import yaml

import autotune as api
from autotune.cli.spelled_flags import spelled_flags
from autotune.cli.study_document import override
from autotune.cli.study_flags import StudyFlags
from autotune.errors import BadInput
from autotune.files.reading import read_document
from autotune.files.study_file import StudySpec
from autotune.host.root import open_host
from autotune.study.plan.setup import set_up
from tests.access.support import KEY, KEY_HEADER, files_that_hold, uvicorn, uvicorn_command
from tests.load.support import bodies
from tests.load.test_bench import flags
from tests.support import autotune, toy_study

SERVER = {"kind": "command", "command": [sys.executable, "{port}"], "protocol": "http"}


def planned(server=(), headers=(), **given):
    """Sets a study up from a file with these keys, and gives its spec as it would be stored."""
    load = {"input_data": bodies(), "headers": dict(headers)}
    Path("s.yaml").write_text(yaml.safe_dump({"server": SERVER | dict(server), "load": load}))
    document = read_document(Path("s.yaml"))
    override(document, StudyFlags(**given))
    setup = set_up(document, open_host(Path("host"), None), None, print)
    return setup.spec.plain(), setup.server.target.access


def test_a_secret_that_the_shell_expanded_is_stored_as_its_variable(capsys):
    given = {"header": [f"authorization: Bearer {KEY}"]}
    spec, access = planned({"env": {"SERVER_KEY": KEY}}, {"Authorization": "x", "A": "b"}, **given)
    assert spec["load"]["headers"] == {"A": "b", "authorization": "Bearer ${API_KEY}"}
    assert spec["server"]["env"] == {"SERVER_KEY": "${API_KEY}"}
    assert dict(access.headers)["authorization"] == f"Bearer {KEY}"
    assert spelled_flags(StudyFlags(**given)) == (("--header", "authorization: Bearer ${API_KEY}"),)
    assert "${API_KEY}" in capsys.readouterr().err


def test_one_that_is_in_no_variable_is_given_one():
    spec, access = planned(headers={"X-API-Key": "hunter2"})
    assert spec["load"]["headers"] == {"X-API-Key": "${AUTOTUNE_X_API_KEY}"}
    assert access.headers == (("X-API-Key", "hunter2"),)


@pytest.mark.parametrize(
    "server, said",
    [
        ({"command": ["sh", "{port}", f"--key={KEY}"]}, "server.command: it holds the secret"),
        ({"env": {"KEYS": f"old,{KEY}"}}, "server.env.KEYS: it holds the secret"),
        ({"command": ["sh", "{port}", "${API_KEY}"]}, "any user can read a command line"),
        ({"env": {"KEYS": "old,${API_KEY}"}}, "only where it is the whole value"),
        ({"env": {"A": "${UNSET}"}}, "server.env.A needs the variable UNSET"),
        ({"env": {"PATH": "${PATH}"}}, "server.env.PATH: cannot come from a variable"),
        ({"protocol": "none", "command": ["cat"]}, "no request goes over a connection"),
        ({"tls": False}, "server.tls: cannot be false"),
        ({"tls": {"cacert": "absent.pem"}}, "Cannot read"),
    ],
)
def test_what_would_store_a_secret_or_lose_it_is_refused(server, said):
    with pytest.raises(BadInput, match=said) as refusal:
        planned(server, {"X-API-Key": "${API_KEY}"})
    assert KEY not in refusal.value.message + refusal.value.remedy


def test_a_secret_beside_a_variable_is_refused():
    with pytest.raises(BadInput, match="looks like a secret"):
        planned(headers={"Cookie": "session=0123456789abcdef; csrf=${API_KEY}"})


def test_tls_from_a_word_a_flag_or_a_file_beside_the_study_file(certificates, tmp_path):
    _, access = planned({"tls": True, "url_prefix": "api/"}, cacert=certificates.ca)
    assert (access.tls.name, access.tls.cacert, access.prefix) == (
        "localhost",
        certificates.ca,
        "/api",
    )
    assert StudySpec(**planned({"tls": True})[0]).server.tls is not None
    (tmp_path / "sub").mkdir()
    Path("sub/s.yaml").write_text(yaml.safe_dump({"server": SERVER | {"tls": {"cert": "c.pem"}}}))
    document = read_document(Path("sub/s.yaml"))
    override(document, StudyFlags(cacert="ca.pem"))
    tls = document.check(StudySpec).server.tls
    assert (tls.cacert, tls.cert) == (str(tmp_path / "ca.pem"), str(tmp_path / "sub/c.pem"))


@pytest.mark.studies
def test_a_profiles_variables_are_not_read_without_trust():
    load = {"headers": {"X-Debug": "${API_KEY}"}}
    Path("p.yaml").write_text(
        yaml.safe_dump({"format": 1, "settings": {"replicas": 1}, "load": load})
    )
    done = autotune("verify", "p.yaml", "--server", "triton", "--model", "m", expect=2)
    assert "X-Debug: ${API_KEY}" in done.stdout and "add --trust" in done.stderr
    with pytest.raises(BadInput, match=r"not trusted and has X-Debug: \$\{API_KEY\}"):
        flags(config=Path("p.yaml"))
    target, _ = flags(config=Path("p.yaml"), trust=True).endpoint()
    assert target.access.headers == (("X-Debug", KEY),)


def test_bench_reaches_a_server_as_its_study_file_says():
    _, in_a_study = planned({"tls": {"insecure": True}, "url_prefix": "/api"}, {"A": "${API_KEY}"})
    assert flags(config=Path("s.yaml"), url="localhost:1").endpoint()[0].access == in_a_study
    assert not flags(config=Path("s.yaml"), url="http://localhost:1").endpoint()[0].access.tls


@pytest.mark.studies
def test_a_study_over_tls_leaves_the_key_in_no_file(tmp_path, certificates):
    server = SERVER | {
        "command": uvicorn_command("{port}", "--ssl-certfile", certificates.server),
        "env": {"SERVER_KEY": "${API_KEY}", "REPLY_MS": "{reply_ms}"},
        "tls": {"cacert": certificates.ca},
    }
    knobs = {"space": {"reply_ms": [40, 2]}, "baseline": {"reply_ms": 40}}
    study = toy_study(tmp_path, server=server, trials=1, **knobs)
    shown = autotune("study", "--config", study, "--name", "s", "-H", f"X-API-Key: {KEY}").stdout
    shown += autotune("report", "s", "--html", "s.html").stdout
    stored = api.load_study("s")
    shown += json.dumps([stored.result(), stored.trials(all=True)]) + stored.profile(0).text()

    assert {run["state"] for run in stored.trials(all=True)} == {"ok"}
    assert f"starting with {'*' * len(KEY)}" in Path("results/s/logs/0.log").read_text()
    assert Path("results/s/answers.npz") in files_that_hold("*" * len(KEY), Path("results"))
    assert files_that_hold(KEY, tmp_path) == [] and KEY not in shown
    assert "X-API-Key: ${API_KEY}" in stored.profile(0).text()


@pytest.mark.studies
def test_attaching_with_a_key_and_tls(certificates):
    with uvicorn("--ssl-certfile", certificates.server) as (port, server):
        attach = ("study", "--attach", server.pid, "--cacert", certificates.ca)
        metrics = ("--metrics", f"https://localhost:{port}", "--metrics-requests", "requests_total")
        refused = autotune(*attach, *metrics, "--dry-run", expect=1)
        counted = autotune(
            *attach, *metrics, *KEY_HEADER, "--yes", "--time-budget", "2s", expect=(0, 1)
        )
        load = ("-u", f"https://localhost:{port}", "--protocol", "http", "--input-data", bodies())
        load += ("--concurrency", 2, "--duration", "100ms", "--time-budget", "3s", "--name", "s")
        autotune(*attach, *load, *KEY_HEADER, "--yes", expect=(0, 1))
    assert "HTTP 401" in refused.stderr and "-H" in refused.stderr
    assert "none was counted" in counted.stdout  # so its page was read again during the study
    assert api.load_study("s").trials(all=True)[0]["state"] == "ok"
    assert files_that_hold(KEY, Path()) == []
