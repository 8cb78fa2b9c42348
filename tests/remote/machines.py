"""Two machines that are network namespaces: the tuner's, and a client host with a real sshd.

A veth pair joins them, and nothing else leads in or out. The client host has its own processes,
and a clock that is a day ahead. All keys and settings are in a folder of the test's own.
"""

import json
import os
import shlex
import shutil
import signal
import subprocess
import sys
import tempfile
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

import psutil
import pytest

from autotune.host.machine.listener import tcp_listeners
from tests import support
from tests.host.trees import wait_until

TUNER, CLIENT = "192.0.2.1", "192.0.2.2"
NAME = "loadgen"  # known only to the ssh config
SSHD = "/usr/sbin/sshd"
_OWN_WORLD = ["--mount", "--pid", "--mount-proc", "--time", "--monotonic=86400", "--fork"]


@dataclass
class Machines:
    folder: Path
    tuner: int  # a process in each network
    client: int

    @property
    def home(self):
        return self.folder / "home"

    @property
    def program(self):
        """The client host's autotune."""
        return self.home / ".local/bin/autotune"

    def start(self, *args, under=(), env=None, **options):
        """Starts the real command on the tuner's machine."""
        path = {"PATH": f"{self.folder}/bin:{os.environ['PATH']}"}
        pipes = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
        return subprocess.Popen(
            [*inside(self.tuner), *under, *support.AUTOTUNE, *map(str, args)],
            env=os.environ | path | (env or {}),
            text=True,
            **(pipes | options),
        )

    def autotune(self, *args, expect=0, **options):
        """Runs the real command, and gives all that it printed, on one line."""
        return " ".join(" ".join(finished(self.start(*args, **options), expect)).split())

    def autotune_json(self, *args, **options):
        return json.loads(finished(self.start(*args, "--json", **options))[0])

    def ssh_calls(self):
        """Lists the user id, the agent's socket and the arguments of each ssh that was run."""
        calls = self.folder / "ssh-calls"
        return [line.split(" ", 2) for line in calls.read_text().splitlines()]

    def set_link(self, state):
        ip(self.client, f"link set dev cable {state}")

    def client_side(self, word="autotune"):
        """Lists the client host's processes that have this word in their command line."""
        return [each for each in _in_network_of(self.client) if word in _command_line(each)]

    def tuner_side(self):
        return [each for each in _in_network_of(self.tuner) if each.pid != self.tuner]

    def has_nothing_left(self):
        files = [path for path in self.home.rglob("*") if path.is_file()]
        return not (self.client_side() or self.tuner_side()) and files == [self.program]


def finished(process, expect=0):
    out, errors = process.communicate()
    assert "Traceback" not in errors, errors
    assert process.returncode == expect, f"exit {process.returncode}\n{out}\n{errors}"
    return out, errors


def inside(pid):
    return ["nsenter", f"--net=/proc/{pid}/ns/net"]


def ip(pid, *commands):
    subprocess.run(
        [*inside(pid), "ip", "-batch", "-"], input="\n".join(commands).encode(), check=True
    )


def script(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(f"#!/bin/sh\n{text}\n")
    path.chmod(0o755)


@contextmanager
def two_machines(*, joined=True):
    """Yields the machines. Unless `joined`, they share one network that has only loopback."""
    _skip_unless_possible()
    # Not under pytest's folder, which is closed to the user that sudo would name.
    with tempfile.TemporaryDirectory(prefix="two-machines-") as name, ExitStack() as stack:
        folder, address = Path(name), CLIENT if joined else "127.0.0.1"
        _write_settings(folder, address)
        tuner = _held(stack, ["unshare", "--net"], "ip link set lo up; echo; exec cat")
        network = ["unshare", "--net"] if joined else [*inside(tuner.pid), "unshare"]
        sshd = f"exec {SSHD} -D -E {folder}/sshd.log -f {folder}/sshd_config"
        steps = f"mount -t tmpfs tmpfs /run; mkdir /run/sshd; echo; read go; {sshd}"
        client = _held(stack, [*network, *_OWN_WORLD, "--kill-child"], steps)
        if joined:
            cable = f"link add name cable type veth peer name cable netns {client.pid}"
            ip(tuner.pid, cable, f"address add {TUNER}/24 dev cable", "link set dev cable up")
            ip(client.pid, f"address add {CLIENT}/24 dev cable", "link set dev cable up")
        client.stdin.write(b"\n")
        wait_until(lambda: tcp_listeners(client.pid))
        stack.callback(_end_tuners, tuner.pid)
        yield Machines(folder, tuner.pid, client.pid)


def _skip_unless_possible():
    if not (os.path.exists(SSHD) and shutil.which("ssh") and shutil.which("ip")):
        pytest.skip("it needs openssh-server, openssh-client and iproute2")
    if subprocess.run(["unshare", "--net", *_OWN_WORLD, "true"], capture_output=True).returncode:
        pytest.skip("namespaces cannot be made here")


def _held(stack, prefix, steps):
    """Starts a shell in new namespaces, and waits for its first line."""
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "bufsize": 0}
    process = stack.enter_context(subprocess.Popen([*prefix, "sh", "-ec", steps], **pipes))
    stack.callback(process.kill)
    assert process.stdout.readline()
    return process


def _end_tuners(holder):
    """Ends a command that a failed test has left running."""
    for child in set(psutil.Process().children()) & set(_in_network_of(holder)):
        if child.pid != holder:
            child.send_signal(signal.SIGINT)


def _write_settings(folder, address):
    folder.chmod(0o755)
    for key in ("host_key", "user_key"):
        subprocess.run(["ssh-keygen", "-qt", "ed25519", "-N", "", "-f", folder / key], check=True)
    (folder / "known_hosts").write_text(f"{address} {(folder / 'host_key.pub').read_text()}")
    (folder / "sshd_config").write_text(
        f"ListenAddress {address}\nHostKey {folder}/host_key\nPidFile none\nStrictModes no\n"
        f"AuthorizedKeysFile {folder}/user_key.pub\nPasswordAuthentication no\nPermitUserRC no\n"
        f"SetEnv HOME={folder}/home PATH=/usr/bin:/bin\n"
    )
    (folder / "ssh_config").write_text(
        f"Host {NAME}\nHostName {address}\nUser root\nIdentityFile {folder}/user_key\n"
        f"UserKnownHostsFile {folder}/known_hosts\nGlobalKnownHostsFile /dev/null\n"
        "KexAlgorithms curve25519-sha256\n"
    )
    (folder / "ssh-calls").touch()
    (folder / "ssh-calls").chmod(0o666)
    note = f'echo "$(id -u) ${{SSH_AUTH_SOCK:-none}} $*" >> {folder}/ssh-calls'
    real = f'exec {shutil.which("ssh")} -F {folder}/ssh_config "$@"'
    script(folder / "bin/ssh", f"{note}\n{real}")
    python = shlex.join([f"PYTHONPATH={support.REPO}", "OPENBLAS_NUM_THREADS=1", sys.executable])
    # As a shell's start-up file may, it prints something first.
    script(
        folder / "home/.local/bin/autotune", f'printf Welcome; exec env {python} -m autotune "$@"'
    )


def _in_network_of(pid):
    found = []
    for process in psutil.process_iter():
        with suppress(OSError):
            if os.path.samefile(f"/proc/{process.pid}/ns/net", f"/proc/{pid}/ns/net"):
                found.append(process)
    return found


def _command_line(process):
    try:
        return " ".join(process.cmdline())
    except psutil.Error:
        return ""
