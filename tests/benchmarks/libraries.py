"""An interpreter that has PyTorch, scikit-learn and their like, and no autotune. It is cached."""

import subprocess
import venv

from autotune.servers.cache import make_once
from tests.benchmarks.public_models import CACHE

FOLDER = CACHE / "libraries"
WHEELS = ("torch==2.13.0", "sentence-transformers", "scikit-learn", "pandas", "jax", "xgboost-cpu")


def interpreter():
    # Tests that run side by side ask for it at once.
    make_once(FOLDER, _install)
    return str(FOLDER / "bin" / "python")


def _install(draft, lock):
    venv.create(draft, symlinks=True, with_pip=True)
    pip = [draft / "bin" / "pip", "install", "--quiet", "--no-compile", *WHEELS]
    subprocess.run(pip, check=True, pass_fds=[lock])
