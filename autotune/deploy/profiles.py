"""From what the user typed to a profile whose every value is checked."""

import os
from collections.abc import Mapping
from pathlib import Path

from autotune.deploy.shipped import shipped_folder
from autotune.errors import BadInput
from autotune.files.document import Document
from autotune.files.profile import Profile, read_profile
from autotune.host.knobs.cpu_power import OVERRIDDEN, PREFERENCE, is_overridden
from autotune.host.knobs.kernel import usual_name
from autotune.host.permissions.private import require_private
from autotune.knobs import Settings, Value
from autotune.servers.catalog import check_settings

BOOT_PROFILE = "etc/autotune/profile.yaml"


def find_profile(name_or_path: str) -> Path:
    """Returns a profile's path. A file comes before a shipped profile of the same name."""
    shipped = {path.stem: path for path in sorted(shipped_folder("profiles").glob("*.yaml"))}
    path, name = Path(name_or_path), name_or_path.removesuffix(".yaml")
    if name in shipped and not os.path.isfile(path):
        return shipped[name]
    if "/" not in name_or_path and not os.path.lexists(path):
        raise BadInput(
            f"There is no profile {name_or_path}.",
            f"Give a file's path, or the name of a shipped profile: {', '.join(shipped)}.",
        )
    return path


def load_profile(name_or_path: str) -> Profile:
    path = find_profile(name_or_path)
    if os.geteuid() == 0 and os.path.abspath(path).endswith(f"/{BOOT_PROFILE}"):
        require_private(path.parent, "the boot profile")
        require_private(path, "the boot profile")
    profile, document = read_profile(path)

    def checked(values: Mapping[str, Value], under: str) -> Settings:
        values = _under_usual_names(values, document, under)
        return check_settings(values, profile.server, document, under)

    settings = checked(profile.settings, "settings")
    if is_overridden(settings):
        remedy = "Leave this line out, or choose another governor."
        raise document.error(("settings", PREFERENCE), OVERRIDDEN.cause, remedy)
    return profile.model_copy(
        update={"settings": settings, "baseline": checked(profile.baseline, "baseline")}
    )


def _under_usual_names(values: Mapping[str, Value], document: Document, under: str) -> Settings:
    for name in values:
        if (usual := usual_name(name)) != name:
            if usual in values:
                raise document.error((under, name), f"is {usual} again", "Keep one of them.")
            document.lines[under, usual] = document.lines[under, name]
    return {usual_name(name): value for name, value in values.items()}
