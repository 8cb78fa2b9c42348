"""A profile may come from anyone, so what it would run is shown, and needs --trust."""

import shlex
from collections.abc import Callable

from autotune.errors import BadInput
from autotune.files.profile import Profile
from autotune.servers.command import filled_in


def require_trust(profile: Profile, trusted: bool, say: Callable[[str], None]) -> None:
    spec = profile.server
    if spec is None or not (spec.command or spec.binary or spec.env):
        return

    def shown(text: str) -> str:
        # The values of a command's knobs are part of what it runs.
        text = filled_in(text, profile.baseline | profile.settings) if spec.command else text
        return shlex.quote(text) if text.isprintable() else ascii(text)

    brought = [
        ("command", " ".join(map(shown, spec.command))),
        ("binary", spec.binary and shown(spec.binary)),
        *(("env", f"{name}={shown(text)}") for name, text in spec.env.items()),
        ("directory", spec.command and spec.directory and ascii(spec.directory)[1:-1]),
        ("user", spec.user and ascii(spec.user)[1:-1]),
    ]
    say("The profile brings its own way to start the server:")
    for label, text in brought:
        if text:
            say(f"  {label + ':':11}{text}")
    if not trusted:
        raise BadInput(
            "Nothing was started, because the profile is not trusted.",
            "Read the lines above, and add --trust to use them.",
        )
