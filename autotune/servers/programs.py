"""Finds the program that a server is started with, or chooses its embedded engine."""

import os
import shutil

from autotune.errors import BadInput
from autotune.files.server_section import ServerSpec
from autotune.servers.server import Engine


def find_program(program: str, directory: str, path: str) -> str | None:
    """Finds a program as a process in `directory` would. Links stay, as a venv's must."""
    folders = [""] if "/" in program else (path or os.environ.get("PATH", os.defpath)).split(":")
    places = (os.path.abspath(os.path.join(directory, folder, program)) for folder in folders)
    return next(filter(shutil.which, places), None)


def find_binary(spec: ServerSpec, program: str, runs_here: bool, remedy: str) -> tuple[str, Engine]:
    """Finds the real server, and the first word of its argv. `remedy` says how to get `program`."""
    path = spec.binary or program
    if spec.image:
        return path, Engine(program, embedded=False, description=f"{path} in {spec.image}")
    if found := shutil.which(path):
        path = os.path.abspath(found)
    elif runs_here and spec.binary:
        raise BadInput(
            f"The server's binary {spec.binary} does not exist, or is not executable.",
            "Check the path and its mode.",
        )
    elif runs_here:
        raise BadInput(f"{program} is not on PATH.", remedy)
    return path, Engine(program, embedded=False, description=path)


def wants_embedded(spec: ServerSpec, program: str, is_demo: bool, runs_here: bool) -> bool:
    """Says whether the embedded engine was asked for, or is a demo's only way to run."""
    if spec.embedded and spec.binary:
        raise BadInput("Both the embedded engine and a binary were asked for.", "Choose one.")
    stranded = is_demo and not spec.binary and not shutil.which(program)
    return runs_here and not spec.image and (spec.embedded or stranded)
