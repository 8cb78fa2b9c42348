"""Reads the load and the model of `bench --config` from a study file or a profile."""

from pathlib import Path
from typing import Any

from autotune.errors import BadInput
from autotune.files.profile import Profile, read_profile
from autotune.files.reading import read_document
from autotune.files.study_file import StudySpec

OF_A_TARGET = ("model_name", "model_version", "signature", "protocol", "path", "url_prefix")
USUAL_PROTOCOLS = {"tfserving": "tfserving-grpc"}


def keys_from(path: Path, *, trusted: bool) -> dict[str, Any]:
    """Gives the file's values under the names of bench's own, for its flags to be written over."""
    document = read_document(path)
    spec: StudySpec | Profile
    if "settings" in document.data:
        spec = read_profile(path)[0]
        if not trusted:
            _refuse_untrusted(spec)
    else:
        spec = document.check(StudySpec)
    keys: dict[str, Any] = {"load": spec.load.plain()}
    if server := spec.server:
        usual = {
            "protocol": USUAL_PROTOCOLS.get(server.kind),
            "model_name": next(iter(server.mix_models), None),
        }
        keys |= {key: getattr(server, key) or usual.get(key) for key in OF_A_TARGET}
        keys["tls"] = server.tls.plain() if server.tls else None
    return keys


def _refuse_untrusted(profile: Profile) -> None:
    """Refuses to send our variables, or to loosen TLS, for a file that may come from anyone."""
    asked = [f"{name}: {text}" for name, text in profile.load.reading_headers.items()]
    if profile.server and profile.server.tls:
        asked += [f"tls.{key}: {value!a}" for key, value in profile.server.tls.plain().items()]
    if asked:
        raise BadInput(
            f"Nothing was sent, because the profile is not trusted and has {'; '.join(asked)}.",
            "Add --trust to use that.",
        )
