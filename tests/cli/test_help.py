"""Help, the version, completion and colour."""

import os
import pty
import re
import shlex
import subprocess
import sys
from importlib.metadata import version
from pathlib import Path

import pytest
from typer.testing import CliRunner

from autotune.choices import OBJECTIVES, SERVER_KINDS
from autotune.cli.help_groups import GROUPS
from autotune.cli.main import app
from autotune.deploy.export import FORMATS
from autotune.files.server_section import PROTOCOLS
from tests.cli.reference import COMMANDS, parse
from tests.support import AUTOTUNE, autotune


@pytest.mark.parametrize("name", ["", *COMMANDS])
def test_help_fits_80_columns_and_ends_with_an_example_that_parses(name):
    lines = (
        CliRunner().invoke(app, [*name.split(), "--help"], terminal_width=80).output.splitlines()
    )
    assert max(map(len, lines)) <= 80
    assert not any(line.endswith("...") for line in lines[1:])
    assert lines[-2].strip() == "Example:"
    words = shlex.split(lines[-1].partition(" > ")[0])
    assert words[:2] == ["autotune", name or "study"]
    parse(words[1:])


@pytest.mark.parametrize("name", ["study", "verify"])
def test_the_usual_flags_come_first_and_every_flag_is_shown_once(name):
    shown = CliRunner().invoke(app, [name, "--help"], terminal_width=80).output
    flags = re.findall(r"^  (?:-\w, )?(--[\w-]+)", shown, re.M)
    assert flags[:5] == ["--server", "--model", "--concurrency", "--batch-size", "--time-budget"]
    options = [each for each in COMMANDS[name].params if each.param_type_name == "option"]
    assert sorted(flags) == sorted(["--help", *(max(each.opts, key=len) for each in options)])


def test_the_groups_of_the_help_name_only_flags_that_exist():
    flags = {flag.name for name in ("study", "verify") for flag in COMMANDS[name].params}
    assert set(" ".join(GROUPS.values()).split()) <= flags


@pytest.mark.parametrize(
    ("name", "flag", "choices"),
    [
        ("study", "server", SERVER_KINDS),
        ("study", "objective", OBJECTIVES),
        ("doctor", "server", set(SERVER_KINDS) - {"command"}),
        ("bench", "protocol", PROTOCOLS),
        ("export", "format", FORMATS),
    ],
)
def test_help_names_every_choice(name, flag, choices):
    [help] = [each.help for each in COMMANDS[name].params if each.name == flag]
    assert set(choices) <= set(re.findall(r"[\w-]+(?:\.\w+)?", help))


@pytest.mark.parametrize("words", [["--help"], ["study", "--help"], ["--version"]])
def test_help_loads_none_of_the_slow_libraries(words):
    done = subprocess.run(
        [sys.executable, "-X", "importtime", "-m", "autotune", *words],
        capture_output=True,
        text=True,
        check=True,
    )
    loaded = {line.split("|")[-1].strip() for line in done.stderr.splitlines()}
    assert "typer" in loaded
    assert not loaded & {"numpy", "optuna", "rich", "yaml", "grpc", "psutil", "autotune.files"}


def test_the_version_is_the_installed_one():
    assert autotune("--version").stdout == f"autotune {version('autotune')}\n"


@pytest.mark.parametrize(
    ("typed", "offered"),
    [
        ("stu", ["study", "studies"]),
        ("study --time-b", ["--time-budget"]),
        ("study --server t", ["tfserving", "triton"]),
        ("study --objective m", ["max-rate"]),
        ("bench --protocol kserve", ["kserve-http", "kserve-grpc"]),
        ("export --format s", ["server", "systemd"]),
        ("report r", ["ranker"]),
    ],
)
def test_bash_completes_commands_flags_and_values(typed, offered):
    Path("results/ranker").mkdir(parents=True)
    Path("results/ranker/journal.log").touch()
    script = f"""
        eval "$(autotune --show-completion)"
        COMP_WORDS=(autotune {typed}) COMP_CWORD={len(typed.split())}
        _autotune_completion autotune
        echo "${{COMPREPLY[@]}}"
    """
    path = f"{Path(sys.executable).parent}:{os.environ['PATH']}"
    done = subprocess.run(
        ["bash", "-c", script], env=os.environ | {"PATH": path}, capture_output=True, text=True
    )
    assert (done.stdout.split(), done.stderr) == (offered, "")


@pytest.mark.parametrize(("variables", "red"), [({}, True), ({"NO_COLOR": "1"}, False)])
def test_a_terminal_gets_colour_unless_no_color_is_set(variables, red, monkeypatch):
    monkeypatch.delenv("NO_COLOR", raising=False)
    ours, theirs = pty.openpty()
    env = os.environ | {"TERM": "xterm"} | variables
    subprocess.run([*AUTOTUNE, "apply", "absent.yaml"], env=env, stdout=theirs, stderr=theirs)
    shown = os.read(ours, 4096).decode()
    os.close(ours), os.close(theirs)
    assert "absent.yaml" in shown
    assert ("\x1b[31m" in shown, "\x1b" in shown) == (red, red)
