"""Runs the commands of either release, and finds what the later one has taken away."""

import json
import math
import os
import subprocess
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import yaml

from tests import warm_start
from tests.support import toy_study

FIRST_RELEASE = "5da2e73"
# Sentences for people, which a release may reword and add to.
PROSE = ("notes", "warnings", "problems", "cause", "remedy", "help")


@dataclass(frozen=True)
class Release:
    """One version of autotune. A command's host and state are those in the folder it runs in."""

    python: str
    source: Path
    is_installed: bool

    def variables(self, cwd):
        folder = Path(cwd).absolute()
        variables = os.environ | {"AUTOTUNE_HOST_ROOT": str(folder / "host")}
        variables["AUTOTUNE_STATE_DIR"] = str(folder / "state")
        if self.is_installed:
            variables.pop("PYTHONPATH", None)
        return variables

    def command(self, *words):
        return [self.python, "-m", "autotune", *map(str, words)]

    def run(self, *words, cwd=".", expect=0):
        command, place = self.command(*words), {"cwd": cwd, "env": self.variables(cwd)}
        if self.is_installed:
            done = subprocess.run(command, capture_output=True, text=True, **place)
        else:
            done = warm_start.run(command, **place)
        assert "Traceback" not in done.stderr, done.stderr
        assert expect in (None, done.returncode), f"{command}\n{done.stdout}\n{done.stderr}"
        return done

    def json(self, *words, **options):
        return json.loads(self.run(*words, "--json", **options).stdout)

    def script(self, *words, cwd="."):
        command = [self.python, *map(str, words)]
        return subprocess.check_output(command, cwd=cwd, env=self.variables(cwd), text=True)

    @contextmanager
    def started(self, *words, cwd="."):
        place = {"cwd": cwd, "env": self.variables(cwd)}
        with subprocess.Popen(self.command(*words), stdout=subprocess.PIPE, **place) as process:
            try:
                yield process
            finally:
                process.kill()


def both(old, new, act):
    """Gives what `act` returns for each release. They run side by side, as they mostly wait."""
    with ThreadPoolExecutor(1) as thread:
        then = thread.submit(act, old)
        now = act(new)
        return then.result(), now


def old_toy_study(old, folder, *flags, **keys):
    """Writes a study file for the first release's own toy server."""
    path = toy_study(Path(folder), *flags, **keys)
    study = yaml.safe_load(path.read_text())
    study["server"]["command"][:3] = [old.python, "-S", str(old.source / "tests/toy_server.py")]
    path.write_text(yaml.safe_dump(study, sort_keys=False))
    return study


def lost_values(then, now, path=""):
    """Lists where a document no longer says what it did. It may have more keys."""
    if isinstance(then, dict) and isinstance(now, dict):
        lost = [f"{path}.{key} is gone" for key in then if key not in now]
        for key in then.keys() & now.keys():
            compare = lost_keys if key in PROSE else lost_values
            lost += compare(then[key], now[key], f"{path}.{key}")
        return lost
    if isinstance(then, list) and isinstance(now, list) and len(then) == len(now):
        pairs = enumerate(zip(then, now, strict=True))
        return [each for n, pair in pairs for each in lost_values(*pair, f"{path}[{n}]")]
    if _type_of(then) == _type_of(now) == "number" and math.isclose(then, now):
        return []
    if then == now and _type_of(then) == _type_of(now):
        return []
    return [f"{path} was {then!r}, and is {now!r}"]


def lost_keys(then, now, path=""):
    """Lists the keys and types that a document of other measurements no longer has."""
    before, after = _outline(then, path), _outline(now, path)
    lost = []
    for place, types in before.items():
        if place not in after:
            if not _may_be_empty(place, after):
                lost.append(f"{place} is gone")
        elif not types - {"null"} <= after[place]:
            lost.append(f"{place} was {sorted(types)}, and is {sorted(after[place])}")
    return lost


def _may_be_empty(place, outline):
    """Says whether a place is in a list of prose that happens to have no item."""
    for name in PROSE:
        head, found, _ = place.partition(f".{name}[]")
        if found and head + found not in outline:
            return True
    return False


def _outline(value, path):
    """Gives the types at each place in a document. A list's items share one place."""
    outline = {path: {_type_of(value)}}
    if isinstance(value, dict):
        children = [(f"{path}.{key}", child) for key, child in value.items()]
    else:
        children = [(f"{path}[]", child) for child in value] if isinstance(value, list) else []
    for place, child in children:
        for inner, types in _outline(child, place).items():
            outline.setdefault(inner, set()).update(types)
    return outline


def _type_of(value):
    names = {type(None): "null", int: "number", float: "number"}
    return names.get(type(value), type(value).__name__)
