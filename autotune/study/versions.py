"""The versions of what did the measuring, kept with a study for whoever reads it later."""

import platform
from contextlib import suppress

from autotune.study.plan import Plan
from autotune.study.store import Store

# The packages that run the model, where it is not a program of the user's that does.
_RUNTIMES = {
    "tfserving": ("tensorflow",),
    "onnxruntime": ("onnxruntime", "onnxruntime-gpu"),
    "ctranslate2": ("ctranslate2",),
}


def keep_versions(store: Store, plan: Plan) -> None:
    from importlib.metadata import PackageNotFoundError, version

    kind = plan.spec.server.kind
    ours = plan.engine.embedded or plan.engine.name == kind
    found = {}
    for package in ("autotune", *(_RUNTIMES.get(kind, ()) if ours else ()), "optuna"):
        with suppress(PackageNotFoundError):
            found[package] = version(package)
    store.decide("versions", dict[str, str], lambda: found | {"Python": platform.python_version()})


def stored_versions(store: Store) -> dict[str, str]:
    return store.recall("versions", dict[str, str]) or {}
