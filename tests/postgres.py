"""A private PostgreSQL on loopback, and workers that share a study through it."""

import json
import os
import shutil
import signal
import socket
import subprocess
import tempfile
import time
from contextlib import contextmanager, suppress
from pathlib import Path
from urllib.parse import quote

import psycopg

from tests.support import AUTOTUNE, make_host_root

PROGRAMS = max(Path("/usr/lib/postgresql").glob("*/bin/initdb"), default=None)
PASSWORD = "s3cr3t/{p@ss}"
ACCOUNT = {"user": "postgres", "group": "postgres", "extra_groups": []} if os.geteuid() == 0 else {}


class Cluster:
    def __init__(self, folder):
        self.folder = folder
        with socket.socket() as free:
            free.bind(("127.0.0.1", 0))
            self.port = free.getsockname()[1]
        self.address = f"127.0.0.1:{self.port}"
        self.url = f"postgresql://tuner:{quote(PASSWORD, safe='')}@{self.address}/postgres"

    def call(self, program, *args, check=True):
        command = [PROGRAMS.parent / program, "-D", self.folder / "data", *args]
        subprocess.run(command, cwd=self.folder, check=check, capture_output=True, **ACCOUNT)

    def start(self):
        options = f"-h 127.0.0.1 -p {self.port} -k '' -c fsync=off -c shared_buffers=16MB"
        self.call("pg_ctl", "start", "-l", self.folder / "log", "-o", options)

    def stop(self):
        """As in a crash: no client is waited for, and the next start must recover."""
        self.call("pg_ctl", "stop", "-m", "immediate", check=False)

    def rows(self, query):
        try:
            with psycopg.connect(self.url) as connection:
                return connection.execute(query).fetchall()
        except psycopg.errors.UndefinedTable:
            return []

    def runs(self, name):
        """As they were stored, without going through autotune."""
        rows = self.rows(
            "SELECT value_json FROM trial_user_attributes JOIN trials USING (trial_id) "
            f"JOIN studies USING (study_id) WHERE study_name = '{name}' ORDER BY number"
        )
        return [json.loads(row[0]) for row in rows]

    def decision(self, name, key):
        rows = self.rows(
            "SELECT value_json FROM study_user_attributes JOIN studies USING (study_id) "
            f"WHERE study_name = '{name}' AND key = '{key}'"
        )
        return json.loads(rows[0][0]) if rows else None


@contextmanager
def cluster():
    # Not under pytest's folder, which the user postgres cannot enter.
    with tempfile.TemporaryDirectory(prefix="autotune-postgres-") as name:
        made = Cluster(Path(name))
        (made.folder / "password").write_text(PASSWORD)
        if ACCOUNT:
            for path in (made.folder, made.folder / "password"):
                shutil.chown(path, "postgres", "postgres")
        login = ["-U", "tuner", "-A", "scram-sha-256", "--pwfile", made.folder / "password"]
        made.call("initdb", *login, "--no-sync", "--no-locale", "-E", "UTF8")
        try:
            made.start()
            yield made
        finally:
            made.stop()


class Worker:
    """The real command, with a host, a state folder and results of its own."""

    def __init__(self, folder, args, env=None):
        self.folder, self.root = folder, folder / "host"
        if not self.root.exists():
            make_host_root(self.root, "debian-6.1")
            (self.root / "proc/sys/kernel/hostname").write_text(folder.name)
        own = ["--host-root", self.root, "--state-dir", folder / "state"]
        with (folder / "out").open("w") as out, (folder / "err").open("w") as err:
            self.process = subprocess.Popen(
                list(map(str, [*AUTOTUNE, "study", *args, *own, "--json"])),
                cwd=folder,
                env=os.environ | (env or {}),
                stdout=out,
                stderr=err,
            )

    @property
    def said(self):
        return (self.folder / "err").read_text()

    def result(self, expect=0):
        assert self.process.wait(150) == expect, self.said
        assert "Traceback" not in self.said, self.said
        return json.loads((self.folder / "out").read_text() or "null")


@contextmanager
def workers(folder):
    """Yields a function that starts one on the host of a given name."""
    started = []

    def start(host, *args, env=None):
        started.append(Worker(folder / host, args, env))
        return started[-1]

    try:
        yield start
    finally:
        for worker in started:
            worker.process.send_signal(signal.SIGCONT)
            worker.process.terminate()
        for worker in started:
            with suppress(subprocess.TimeoutExpired):
                worker.process.wait(20)
            worker.process.kill()


def until(condition, *watched):
    """Returns the condition's first true value. None of the `watched` workers may end before."""
    deadline = time.monotonic() + 200
    while not (value := condition()):
        for worker in watched:
            assert worker.process.poll() is None, worker.said
        assert time.monotonic() < deadline, [worker.said for worker in watched]
        time.sleep(0.1)
    return value
