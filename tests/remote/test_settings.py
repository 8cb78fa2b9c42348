"""`client_host` in flags, study files and profiles. Nothing here may run ssh."""

import os
import subprocess
from pathlib import Path

import pytest
import yaml

from autotune.deploy.client_cpus import with_client_at
from autotune.deploy.profiles import load_profile
from autotune.deploy.trust import needs_trust
from autotune.errors import BadInput
from autotune.files.document import Document
from autotune.files.server_section import ServerSpec
from autotune.files.study_file import StudySpec
from autotune.servers.kinds.command.address import listening_at, names_an_address
from autotune.study.plan.setup import set_up
from autotune.units import format_cpus
from tests.host.trees import host_at
from tests.remote.machines import NAME, script
from tests.remote.support import remote_study, words_of
from tests.support import autotune, autotune_json

EVERY_CPU = format_cpus(frozenset(os.sched_getaffinity(0)))


@pytest.fixture(autouse=True)
def no_ssh(tmp_path, monkeypatch):
    script(tmp_path / "bin/ssh", f"touch {tmp_path}/ssh-was-run; exit 255")
    monkeypatch.setenv("PATH", f"{tmp_path}/bin:{os.environ['PATH']}")
    yield
    assert not (tmp_path / "ssh-was-run").exists()


def checked(text):
    return Document(data={"server": {"kind": "triton"}, "client_host": text}).check(StudySpec)


def profile_file(**keys):
    profile = {
        "format": 1,
        "settings": {"tensorflow_intra_op_parallelism": 1},
        "server": {"kind": "tfserving"},
    } | keys
    Path("p.yaml").write_text(yaml.safe_dump(profile))
    return "p.yaml"


@pytest.mark.parametrize("text", ["load-1.example", "me@10.0.0.7", "me@corp.example@box_2"])
def test_a_host_may_have_a_user(text):
    assert checked(f" {text} ").client_host == text


@pytest.mark.parametrize(
    "text",
    ["-oProxyCommand=x", "me@-x", "-l@x", "a;b", "$(a)", "`a`", "a b", "a\nb", "a'", "a%h", "a:22"],
)
def test_a_host_that_ssh_or_a_shell_would_read_as_more_is_refused(text):
    with pytest.raises(BadInput, match=r"is not \[USER@\]HOST"):
        checked(text)


def test_the_flag_is_checked_as_the_key_is():
    done = autotune(*remote_study(), "--client-host=-oProxyCommand=true", expect=2)
    assert "--client-host: '-oProxyCommand=true' is not [USER@]HOST" in words_of(done.stderr)


def test_a_profiles_client_host_is_shown_and_needs_trust():
    done = autotune("verify", profile_file(client_host="me@elsewhere"), expect=2)
    assert "me@elsewhere" in done.stdout and "add --trust" in words_of(done.stderr)
    profile = load_profile("p.yaml")
    assert not needs_trust(profile, sends_load=False)  # `run` logs in nowhere
    assert not needs_trust(with_client_at(profile, "mine"), sends_load=True)


@pytest.mark.parametrize(
    ("keys", "flag", "kept"),
    [
        ({"client_cpus": "1"}, "mine", None),
        ({"client_host": "theirs"}, "none", "0"),
        ({"client_host": "theirs"}, "mine", "0"),
        ({"client_cpus": "1"}, "none", "0"),
        ({}, "mine", "0"),
    ],
)
def test_a_profiles_pool_is_chosen_again_only_when_its_client_leaves(keys, flag, kept):
    profile = load_profile(profile_file(server_cpus="0", **keys))
    assert with_client_at(profile, flag).server_cpus == kept


@pytest.mark.parametrize(
    ("keys", "cause"),
    [
        ({"client_cpus": "0"}, "the client uses no CPU of this one"),
        ({"server": {"kind": "python", "entry": "a:b"}}, "there is no server here"),
        ({"server": {"kind": "onnxruntime"}}, "there is no server here"),
        ({"server": {"kind": "command", "command": ["cat"], "protocol": "none"}}, "no server here"),
    ],
)
def test_what_has_no_use_for_a_client_host_is_refused(host_root, keys, cause):
    document = Document(data={"server": {"kind": "tfserving"}, "client_host": NAME} | keys)
    with pytest.raises(BadInput, match=cause):
        set_up(document, host_at(host_root), None, print)


@pytest.mark.studies
def test_a_dry_run_gives_the_server_every_cpu_and_warns_of_an_open_port():
    words = remote_study(address=(), client_host=None, client_cpus="0")
    plan = autotune_json(*words, "--client-host", NAME, "--dry-run")
    assert (plan["client_host"], plan["server_cpus"], plan["client_cpus"]) == (
        NAME,
        EVERY_CPU,
        None,
    )
    assert any("anyone who reaches this host" in warning for warning in plan["warnings"])


@pytest.mark.studies
def test_without_a_terminal_an_open_port_needs_yes():
    said = words_of(autotune(*remote_study(address=()), expect=2, input="y\n").stderr)
    assert "The command names no address" in said and "add --yes" in said
    assert not Path("results").exists()


@pytest.mark.release
def test_an_attached_study_has_no_client_host():
    with subprocess.Popen(["cat"], stdin=subprocess.PIPE) as server:
        done = autotune("study", "--attach", server.pid, "--client-host", NAME, expect=2)
    assert "--attach sends its load from this host" in words_of(done.stderr)


@pytest.mark.parametrize(
    ("written", "started"),
    [
        ("app --host 127.0.0.1 --port {port}", "app --host A --port {port}"),
        ("app --host=0.0.0.0 --port={port}", "app --host=A --port={port}"),
        ("app -b [::]:{port} --db localhost:5432", "app -b A:{port} --db localhost:5432"),
        ("a --host localhost ; b -l localhost:{port}", "a --host localhost ; b -l A:{port}"),
        ("app --redis-host 127.0.0.1 {port}", None),
        ("app -b 10.0.0.0:{port}", None),
    ],
)
def test_only_the_address_that_a_command_listens_on_is_replaced(written, started):
    spec = ServerSpec(kind="command", command=written.split())
    assert names_an_address(spec) == bool(started)
    assert " ".join(listening_at(spec, "A").command) == (started or written)


def test_an_address_in_a_variable_is_replaced_too():
    spec = ServerSpec(kind="command", command=["app"], env={"X": "a=b", "HOST": "127.0.0.1"})
    assert listening_at(spec, "A").env == {"X": "a=b", "HOST": "A"}
