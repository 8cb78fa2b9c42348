"""Profiles to compare, and the command in this process, where it starts no server."""

import json
from contextlib import redirect_stdout
from io import StringIO
from pathlib import Path

import yaml

from autotune.cli.main import app
from tests.support import toy_study


def write_profile(name, settings, **keys):
    Path(name).write_text(yaml.safe_dump({"format": 1, "settings": settings} | keys))
    return name


def toy_profile(name, *flags, workers=4, **keys):
    """Writes a profile of tests/toy_server.py, which `known_scores` scores by its workers."""
    study = yaml.safe_load(toy_study(Path(), *flags, duration="100ms").read_text())
    usual = {"server": study["server"], "load": study["load"], "baseline": {"workers": 1}}
    return write_profile(name, {"workers": workers}, **usual | keys)


def printed(*words):
    """Runs a command in this process, and gives what it printed. Its errors are raised."""
    with redirect_stdout(StringIO()) as output:
        app(list(map(str, words)), standalone_mode=False)
    return output.getvalue()


def printed_json(*words):
    return json.loads(printed(*words, "--json"))


def planned(*words):
    return printed_json("verify", *words, "--trust", "--dry-run")


def differences(document):
    return {
        each["what"]: (each["baseline"], each["candidate"])
        for each in document["gate"]["differences"]
    }
