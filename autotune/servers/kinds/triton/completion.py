"""What Triton adds to a model's config, by its backend and by how the server is started."""

import ast
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from autotune.servers.kinds.triton.backends import Backend, Completes
from autotune.servers.refusals import whole_flag

NO_COMPLETION = "disable-auto-complete-config"
DEFAULT_LIMIT = "default-max-batch-size"
USUAL_LIMIT = 4
LET_IT_COMPLETE = f"go without --{NO_COMPLETION} and strict_model_config"


@dataclass(frozen=True)
class Startup:
    """The facts about a Triton that change how it reads a config."""

    completes: bool = True
    default_limits: Mapping[str, int] = field(default_factory=dict)  # by backend; "" is for all
    release: str | None = None  # such as 24.10, if the name of its image tells

    def default_limit(self, backend: str) -> int:
        """Returns the limit for a model that can batch, and whose config is silent."""
        return self.default_limits.get(backend, self.default_limits.get("", USUAL_LIMIT))


@dataclass(frozen=True)
class Completion:
    """What Triton will add to one model's config. By default, nothing."""

    sets_limit: bool = False  # where the config has none, and the model can batch
    overrules_limit: bool = False  # even where the config has one
    default_limit: int = USUAL_LIMIT
    adds_batcher: bool = False  # where no scheduler is named, and the limit is above 1
    fills_listed_tensors: bool = False


def startup_of(values_of: Callable[[str], list[str]], image: str | None) -> Startup:
    """Reads the user's flags, through a function that gives all the values of one."""
    strict = ["", *values_of("strict-model-config")][-1].lower() in ("1", "true", "on")
    limits = {}
    for setting in values_of("backend-config"):
        if match := re.fullmatch(rf"(?:([^,=]*),)?{DEFAULT_LIMIT}=(.*)", setting, re.DOTALL):
            limits[match[1] or ""] = whole_flag(f"backend-config={DEFAULT_LIMIT}", match[2])
    release = re.search(r"tritonserver:(\d\d\.\d\d)\b", image or "", re.ASCII)
    return Startup(
        completes=not (strict or values_of(NO_COMPLETION)),
        default_limits={name: min(limit, 2**31 - 1) for name, limit in limits.items()},
        release=release[1] if release else None,
    )


def completion_of(
    name: str, backend: Backend, config: Any, artifact: Path | None, startup: Startup
) -> Completion:
    """Returns what Triton will add to the config of a model of the backend `name`."""
    if not (startup.completes and backend.completes_config(config)):
        return Completion()
    if backend.completes is Completes.BY_ITS_CODE:
        calls = _calls_in_completion(artifact) if artifact else set()
        sets_limit = "set_max_batch_size" in calls
        return Completion(
            sets_limit=sets_limit,
            overrules_limit=sets_limit,
            adds_batcher="set_dynamic_batching" in calls,
        )
    return Completion(
        sets_limit=True,
        default_limit=startup.default_limit(name),
        adds_batcher=True,
        fills_listed_tensors=backend.completes_listed_tensors,
    )


def _calls_in_completion(code: Path) -> set[str]:
    """Returns the methods that a Python model's `auto_complete_config` calls."""
    try:
        tree = ast.parse(code.read_bytes())
    except (OSError, SyntaxError, ValueError, RecursionError):
        return set()  # Triton's own message says more about it
    return {
        node.func.attr
        for function in ast.walk(tree)
        if isinstance(function, ast.FunctionDef) and function.name == "auto_complete_config"
        for node in ast.walk(function)
        if isinstance(node, ast.Call) and isinstance(node.func, ast.Attribute)
    }
