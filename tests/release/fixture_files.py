"""Writes and reads the files of tests/data/release-0.2.0/, which name no real machine."""

import gzip
import json
import re
import shutil
import socket
import sys
from pathlib import Path

import autotune
from autotune.host.machine.processes import status_of
from autotune.host.undo.orphans import cgroup_of
from tests import llama_server
from tests.support import DATA, REPO

FOLDER = DATA / "release-0.2.0"
PLACE = "/srv/toy"  # where each study seems to have run
BOOT = "5f0c2b1e-8d4a-4c37-9a61-2e7b3d9c0f48"
SECRET = "k3y-of-ours-4417"
# The server whose threads were changed. No kernel gives out so high a pid.
PID, STARTED, CGROUP = 4194399, 123456789, "0::/system.slice/ranker.service"


def keep_study(name):
    """Keeps a study of ./results, and beside it the verdict that this release gives."""
    kept = FOLDER / "results" / name
    shutil.rmtree(kept, ignore_errors=True)
    kept.mkdir(parents=True)
    folder, study = Path("results", name), autotune.load_study(name)
    _write_packed(kept / "journal.log.gz", (folder / "journal.log").read_text())
    _write_packed(kept / "result.json.gz", json.dumps(study.result()))
    if (folder / "answers.npz").exists():
        shutil.copyfile(folder / "answers.npz", kept / "answers.npz")
    # Not the study's own file, which tests/known_scores.py may have had a hand in.
    if study.result()["profile"]:
        (kept / "profile.yaml").write_text(_disguised(study.profile().text()))


def _write_packed(path, text):
    path.write_bytes(gzip.compress(_disguised(text).encode(), mtime=0))


def _disguised(text):
    for ours, theirs in (
        (sys.executable, "/usr/bin/python3"),
        (llama_server.SERVER, "/usr/bin/llama-server"),
        (Path.cwd(), PLACE),
        (REPO / "tests", PLACE),
    ):
        text = text.replace(str(ours), theirs)
    text = re.sub(rf"(?<![\w.-]){re.escape(socket.gethostname())}(?![\w.-])", "toy", text)
    for private in (SECRET, sys.prefix, REPO, f"{Path.home()}/", f"{Path.cwd().parent}/"):
        assert str(private) not in text, f"{private} is in a fixture"
    return text


def unpack_study(name):
    """Puts a kept study into ./results, and gives the verdict that was kept with it."""
    folder = Path(shutil.copytree(FOLDER / "results" / name, Path("results", name)))
    (folder / "journal.log").write_bytes(gzip.decompress((folder / "journal.log.gz").read_bytes()))
    return json.loads(gzip.decompress((folder / "result.json.gz").read_bytes()))


def keep_host_record(path, name, pid):
    """Keeps a record of a process's threads, as if it were of the process `PID`."""
    text = _moved(path.read_text(), _identity(pid), (PID, STARTED, CGROUP))
    FOLDER.mkdir(exist_ok=True)
    (FOLDER / name).write_text(_disguised(text))


def host_record(name, pid):
    """Gives a kept record of threads, as if it were of this process."""
    return _moved((FOLDER / name).read_text(), (PID, STARTED, CGROUP), _identity(pid))


def _identity(pid):
    return pid, status_of(pid).started, cgroup_of(pid)


def _moved(text, source, target):
    """Makes a record of one process into that of another. Each is a pid, a start and a cgroup."""
    words = dict(zip(map(json.dumps, source), map(json.dumps, target), strict=True))
    text = re.sub(r'"(?:[^"\\]|\\.)*"|\d+', lambda word: words.get(word[0], word[0]), text)
    return re.sub(r'"since": \d+', f'"since": {target[1] + 1}', text)
