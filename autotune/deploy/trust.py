"""A profile may come from anyone, so what it would run or read is shown, and needs --trust."""

import json
import shlex
from collections.abc import Callable
from itertools import islice
from pathlib import Path

from autotune.errors import BadInput
from autotune.files.profile import Profile
from autotune.files.server_section import ServerSpec
from autotune.host.permissions.private import open_to_others
from autotune.secrets import masked
from autotune.servers.catalog import kind_of

MOST_FILES_SHOWN = 5


def needs_trust(profile: Profile, *, sends_load: bool) -> bool:
    reaches_out = profile.load.reading_headers or profile.client_host
    return brings_code(profile) or bool(sends_load and reaches_out)


def brings_code(profile: Profile) -> bool:
    if (spec := profile.server) is None:
        return False
    own_way = (spec.command, spec.binary, spec.env, spec.args, spec.image, spec.container.plain())
    return any((*own_way, kind_of(spec).keys_to_trust(spec), _foreign_code(profile, spec)))


def _foreign_code(profile: Profile, spec: ServerSpec) -> list[Path]:
    """Lists the code in a model that came with the profile, or that another user can write."""
    code = kind_of(spec).code_in_model(spec)
    foreign = (p for p in code if profile.brings_model or open_to_others(p))
    return list(islice(foreign, MOST_FILES_SHOWN))


def require_trust(
    profile: Profile,
    trusted: bool,
    say: Callable[[str], None],
    *,
    sends_load: bool = True,
    what: str = "profile",
) -> None:
    """Shows what the profile would run and read, and refuses to go on unless it is `trusted`."""
    if profile.server and brings_code(profile):
        say(f"The {what} brings its own way to start the server:")
        _show_code(profile, profile.server, trusted, say)
    if sends_load and profile.load.reading_headers:
        say(f"The {what}'s headers read variables from your environment:")
        for name, text in profile.load.reading_headers.items():
            say(f"  {name}: {text}")
    if sends_load and profile.client_host:
        say(f"The {what} has your ssh log in to a client host, and sends it the requests:")
        say(f"  {profile.client_host}")
    if not trusted and needs_trust(profile, sends_load=sends_load):
        raise BadInput(
            f"Nothing was started, because the {what} is not trusted.",
            "Read the lines above, and add --trust to use them.",
        )


def _show_code(
    profile: Profile, spec: ServerSpec, trusted: bool, say: Callable[[str], None]
) -> None:
    kind = kind_of(spec)
    code, container = _foreign_code(profile, spec), spec.container.plain()

    def shown(text: str) -> str:
        # The values of a command's knobs are part of what it runs.
        text = kind.as_started(text, profile.baseline | profile.settings, spec)
        return shlex.quote(text) if text.isprintable() else ascii(text)

    brought = [
        ("command", " ".join(map(shown, spec.command))),
        ("binary", spec.binary and shown(spec.binary)),
        ("args", " ".join(map(shown, spec.args))),
        ("image", spec.image),
        *(("container", f"{key}: {json.dumps(value)}") for key, value in container.items()),
        *((label, ascii(line)[1:-1]) for label, line in kind.keys_to_trust(spec)),
        *(("env", f"{name}={shown(text)}") for name, text in spec.written_env.items()),
        *(("env", f"{name} from your variable {ours}") for name, ours in spec.passed_env.items()),
        *(("code", ascii(str(path))[1:-1]) for path in code),
        ("directory", spec.command and spec.directory and ascii(spec.directory)[1:-1]),
        ("user", spec.user and ascii(spec.user)[1:-1]),
    ]
    for label, text in brought:
        if text:
            # Whoever has yet to decide must see it all. With --trust it may go to a service's log.
            say(f"  {label + ':':11}{masked(text) if trusted else text}")
