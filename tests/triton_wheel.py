"""Real Triton and perf_analyzer, from NVIDIA's wheels, each in a cached folder of its own.

`python -m tests.triton_wheel [perf_analyzer]` installs them. Triton's Python backend gives empty
outputs under numpy 2, so it cannot share our environment.
"""

import os
import platform
import shutil
import subprocess
import sys
import sysconfig
import venv
from pathlib import Path

PYTHON = f"{sys.version_info.major}.{sys.version_info.minor}"
CACHE = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "autotune"
TRITON = CACHE / f"triton-2.51-python{PYTHON}"
PERF_ANALYZER = CACHE / "perf_analyzer-2.51"
_PACKAGES = TRITON / "lib" / f"python{PYTHON}" / "site-packages"
_SERVER = _PACKAGES / "pytriton" / "tritonserver"
_LIBPYTHON = f"libpython{PYTHON}.so.1.0"


def why_not_here():
    """Why the wheel cannot run on this host, or None."""
    libc, version = platform.libc_ver()
    if platform.machine() != "x86_64":
        return "Triton's wheel is used on x86-64 only"
    if sys.version_info >= (3, 13):
        return "Triton's wheel needs numpy 1, which Python 3.13 and later lack"
    if libc != "glibc" or tuple(map(int, version.split(".")[:2])) < (2, 35):
        return "Triton's wheel needs glibc 2.35 or later"
    if not (Path(sysconfig.get_config_var("LIBDIR")) / _LIBPYTHON).exists():
        return f"Triton's Python backend needs {_LIBPYTHON}, which this Python lacks"
    return None


def is_installed(folder):
    return (folder / "installed").exists()


def _pip_install(python, *arguments):
    uv = [sys.executable, "-m", "uv", "pip", "install", "--quiet", "--no-deps", "--python", python]
    subprocess.run([*uv, *arguments], check=True)


def install_triton():
    venv.create(TRITON, clear=True, symlinks=True)
    wheels = ("nvidia-pytriton==0.7.0", "numpy==1.26.4")
    _pip_install(TRITON / "bin" / "python", "--compile-bytecode", *wheels)
    stub = _SERVER / "python_backend_stubs" / PYTHON / "triton_python_backend_stub"
    shutil.copy(stub, _SERVER / "backends" / "python")
    (TRITON / "installed").touch()


def install_perf_analyzer():
    """The newest build that runs on glibc 2.35. It borrows two libraries from Triton's wheel."""
    shutil.rmtree(PERF_ANALYZER, ignore_errors=True)
    _pip_install(sys.executable, "--target", PERF_ANALYZER, "tritonclient==2.51.0")
    libraries = _PACKAGES / "nvidia_pytriton.libs"
    for pattern, name in (("libb64-*", "libb64.so.0d"), ("libcudart-*", "libcudart.so.12")):
        shutil.copy(next(libraries.glob(pattern)), PERF_ANALYZER / name)
    (PERF_ANALYZER / "installed").touch()


def triton_command():
    """The start of the server's command line, and its environment."""
    argv = [_SERVER / "bin" / "tritonserver", f"--backend-directory={_SERVER / 'backends'}"]
    environment = os.environ | {
        "PATH": f"{TRITON / 'bin'}:{os.environ['PATH']}",
        # Without it the stub dies, and the server neither starts nor exits.
        "LD_LIBRARY_PATH": sysconfig.get_config_var("LIBDIR"),
    }
    return [*argv, f"--cache-directory={_SERVER / 'caches'}"], environment


def perf_analyzer_command():
    environment = os.environ | {"LD_LIBRARY_PATH": str(PERF_ANALYZER)}
    return [PERF_ANALYZER / "bin" / "perf_analyzer"], environment


if __name__ == "__main__":
    if reason := why_not_here():
        print(f"{reason}, so what needs it is skipped.")
        sys.exit()
    if not is_installed(TRITON):
        install_triton()
    if "perf_analyzer" in sys.argv and not is_installed(PERF_ANALYZER):
        install_perf_analyzer()
