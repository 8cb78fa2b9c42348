"""Finds the fastest settings for a Linux inference host, and proves the gain.

The names in `__all__` are the public API, which docs/reference/python.md describes. Every module
inside this package is internal, and may change in any release.
"""

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from autotune.api import (
        Profile,
        Study,
        apply_profile,
        load_profile,
        load_study,
        revert_profile,
    )
    from autotune.errors import AutotuneError, BadInput, DoesNotFit, RunFailed

__all__ = [
    "AutotuneError",
    "BadInput",
    "DoesNotFit",
    "Profile",
    "RunFailed",
    "Study",
    "apply_profile",
    "load_profile",
    "load_study",
    "revert_profile",
]


def __getattr__(name: str) -> object:
    # On first use, since `--help` and every child process import this package too.
    if name not in __all__:
        raise AttributeError(f"module 'autotune' has no attribute {name!r}")
    from autotune import api, errors

    return getattr(errors, name, None) or getattr(api, name)


def __dir__() -> list[str]:
    return __all__
