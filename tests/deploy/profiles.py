"""Profiles whose server only writes down how it was started."""

import yaml

# Each of these means something to a shell, to systemd or to both.
AWKWARD = ["two words", "50% %h", "$HOME ${HOME} $$", "'\"\\", ";", "", "é\n#", "`id` *"]
RECORDER = """\
#!/bin/sh
printf '%s\\0' "$@" "$ODD" "$PWD" "$(id -un)" "$LD_PRELOAD" >"$RECORD"
grep Cpus_allowed_list /proc/self/status | cut -f2 | tr '\\n' '\\0' >>"$RECORD"
"""


def write_profile(path, settings, **keys):
    path.write_text(yaml.safe_dump({"format": 1, "settings": settings, **keys}))
    return path


def recording_server(folder, record, **keys):
    """Its one knob, {workers}, comes after the port and before the awkward words."""
    folder.mkdir(parents=True)
    (folder / "serve").write_text(RECORDER)
    (folder / "serve").chmod(0o755)
    words = [word.replace("{", "{{").replace("}", "}}") for word in AWKWARD]
    return {
        "kind": "command",
        "command": ["./serve", "{port}", "{workers}", *words],
        "env": {"ODD": "".join(words), "RECORD": str(record)},
        "directory": str(folder),
        "protocol": "http",
    } | keys


def recorded(record):
    *argv, odd, directory, user, preload, cpus = record.read_text().split("\0")[:-1]
    assert (argv[2:], odd) == (AWKWARD, "".join(AWKWARD))
    port, workers = argv[:2]
    return {
        "port": port,
        "workers": workers,
        "directory": directory,
        "user": user,
        "preload": preload,
        "cpus": cpus,
    }
