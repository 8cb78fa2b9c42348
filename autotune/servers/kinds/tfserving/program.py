"""Chooses what runs a study of TF Serving, and says what that inherits from our environment."""

import os
import sys

from autotune.errors import Problem
from autotune.files.server_section import ServerSpec
from autotune.servers.kinds.tfserving.args import EMBEDDED_MODULE
from autotune.servers.kinds.tfserving.kind import PROGRAM
from autotune.servers.kinds.tfserving.knobs import FALLBACKS
from autotune.servers.programs import find_binary
from autotune.servers.server import Engine

GET_THE_SERVER = (
    "Install the tensorflow-model-server package (tensorflow.org/tfx/serving/setup) or copy the "
    "binary out of the tensorflow/serving image, and put it on PATH or name it with "
    "--server-binary. Or use --embedded, which runs the model in TensorFlow itself."
)
_EMBEDDED = (sys.executable, "-m", EMBEDDED_MODULE)


def find_engine(
    spec: ServerSpec, *, embedded: bool, runs_here: bool
) -> tuple[tuple[str, ...], Engine]:
    """Gives the words that start the real server or the embedded engine, and which it is."""
    if embedded:
        about = "embedded engine (TensorFlow's runtime and batch scheduler, not the real server)"
        return _EMBEDDED, Engine("embedded", embedded=True, description=about)
    path, engine = find_binary(spec, PROGRAM, runs_here, GET_THE_SERVER)
    return (path,), engine


def inherited_env(spec: ServerSpec) -> dict[str, str]:
    return {} if spec.image else dict(os.environ)


def unexported_variables(spec: ServerSpec) -> list[Problem]:
    """Warns of each variable that a run would inherit from us, and an export would lack."""
    return [
        Problem(
            f"{name} is set in this environment: the server inherits it, but no export does.",
            "Unset it, or put it under server.env.",
        )
        for name in FALLBACKS.values()
        if name in inherited_env(spec) and name not in spec.env
    ]
