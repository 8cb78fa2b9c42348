"""How the client host is logged in to, and which ones are refused."""

import os
import shutil
import subprocess
from pathlib import Path

import pytest

from tests.access.support import KEY, write_certificates
from tests.host.trees import wait_until
from tests.mix.support import two_routes
from tests.remote.machines import CLIENT, NAME, finished, ip, script
from tests.remote.support import asked, held_midway, remote_study
from tests.support import REPO, autotune_json

NOBODY = 65534


@pytest.mark.studies
def test_under_sudo_a_mix_reaches_replicas_over_tls_and_its_secrets_stay_hidden(machines, tmp_path):
    # Only the caller's agent has the key, and only the process above the command knows of it.
    folder = machines.folder / "agent"
    folder.mkdir()
    os.chown(folder, NOBODY, NOBODY)
    variable = {"SSH_AUTH_SOCK": str(folder / "socket")}
    command = ["ssh-agent", "-D", "-a", folder / "socket"]
    files = write_certificates(tmp_path, "localhost")
    replicas = min(2, len(os.sched_getaffinity(0)))
    load = {"concurrency": 4, "warmup": "0s", "duration": "300ms", "mix": two_routes()}
    words = remote_study(
        *("--holds-at", 1, "--tls", files.server, files.ca),
        server={"tls": {"cacert": files.ca, "cert": files.client}, "env": {"KEY": "${API_KEY}"}},
        load=load | {"headers": {"X-API-Key": "${API_KEY}"}},
        baseline={"workers": 1, "replicas": replicas},
    )
    with subprocess.Popen(command, user=NOBODY, stdout=subprocess.PIPE) as agent:
        try:
            wait_until((folder / "socket").exists)
            subprocess.run(
                ["ssh-add", "-q", machines.folder / "user_key"], env=variable, check=True
            )
            sudo = ["sh", "-c", 'env -u SSH_AUTH_SOCK "$@"; exit $?', "sudo"]
            caller = {"SUDO_UID": str(NOBODY), "SUDO_GID": str(NOBODY), "API_KEY": KEY}
            study = held_midway(machines, *words, under=sudo, env=variable | caller)
            (ssh,) = (each for each in machines.tuner_side() if each.name() == "ssh")
            assert set(ssh.uids()) == set(ssh.gids()) == {NOBODY}
            for process in (ssh, *machines.client_side()):
                assert KEY not in str([process.cmdline(), process.environ()])
            # Nor does it read the tuner's own copies, which a real client host would lack.
            (client,) = machines.client_side("-m autotune client")
            held = [os.readlink(path) for path in Path(f"/proc/{client.pid}/fd").iterdir()]
            assert sum("memfd:autotune-tls" in name for name in held) == 2
            Path("hold").unlink()
            finished(study)
        finally:
            agent.kill()
    ((_, socket, arguments),) = machines.ssh_calls()
    assert socket == variable["SSH_AUTH_SOCK"]
    assert f" -- {NAME} sh -c" in arguments and "HostKey" not in arguments
    metrics = autotune_json("report")["baseline"]["metrics"]
    assert metrics["errors"] == 0 and all(part["requests"] for part in metrics["parts"].values())
    assert set(asked("path", peer=CLIENT)) == {"/search", "/rare"}
    assert len(set(asked("pid", peer=CLIENT))) == replicas
    wait_until(machines.has_nothing_left)


@pytest.mark.studies
def test_a_host_whose_key_is_unknown_or_has_changed_is_refused(machines):
    known, other = machines.folder / "known_hosts", machines.folder / "user_key.pub"
    for content in ("", f"{CLIENT} {other.read_text()}"):
        known.write_text(content)
        said = machines.autotune(*remote_study(), expect=1)
        assert "Host key verification failed" in said and f"`ssh {NAME} true`" in said
        assert known.read_text() == content
    assert not Path("results").exists()


@pytest.mark.studies
def test_a_client_host_with_other_code_or_none_is_refused(machines, tmp_path):
    copy = shutil.copytree(REPO / "autotune", tmp_path / "other/autotune")
    with open(copy / "load/client/sender.py", "a") as source:
        source.write("# changed\n")
    machines.program.write_text(
        machines.program.read_text().replace(f"={REPO} ", f"={copy.parent} ")
    )
    assert "has another version of autotune: 0." in machines.autotune(*remote_study(), expect=3)
    machines.program.unlink()
    said = machines.autotune(*remote_study(), expect=3)
    assert "has no autotune on its PATH" in said and "~/.local/bin" in said
    assert not Path("results").exists()


@pytest.mark.release
def test_a_release_from_before_client_hosts_is_refused(machines):
    script(machines.program, "echo \"Error: No such command 'client'.\" >&2; exit 2")
    assert "another version of autotune: an older one" in machines.autotune(
        *remote_study(), expect=3
    )


@pytest.mark.release
def test_a_firewall_is_named_before_any_start(machines):
    ip(machines.client, "rule add priority 1 sport 22 table main", "rule add priority 2 prohibit")
    said = machines.autotune(*remote_study(), expect=1)
    assert "cannot reach this host at 192.0.2.1" in said and "firewall" in said
    assert not Path("results").exists()


@pytest.mark.release
def test_a_config_that_keeps_connections_leaves_no_master_behind(machines):
    with open(machines.folder / "ssh_config", "a") as config:
        config.write(f"ControlMaster auto\nControlPersist 1m\nControlPath {machines.folder}/cm\n")
        config.write("RequestTTY force\nRemoteCommand top\n")
    machines.autotune(*remote_study())
    wait_until(machines.has_nothing_left)
