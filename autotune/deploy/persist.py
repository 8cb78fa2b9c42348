"""A profile that is applied again at every boot."""

import os
import shutil
import subprocess
import sys
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from autotune.deploy.profiles import BOOT_PROFILE
from autotune.deploy.shipped import shipped_folder
from autotune.deploy.unit_text import exec_line
from autotune.errors import Problem
from autotune.files.profile import Profile
from autotune.host.machine.tuned import tuned_starts_at_boot
from autotune.host.permissions.private import open_to_others, private_folder, replace_private
from autotune.host.root import Host, read_or_empty

UNIT = "autotune-apply.service"
_WHAT = "the boot profile"
_UNIT_FILE = f"etc/systemd/system/{UNIT}"
_LINK = f"etc/systemd/system/multi-user.target.wants/{UNIT}"


def boot_files(host: Host, profile: Profile, force: bool) -> dict[str, str]:
    """Returns the files that apply a profile at boot, by their paths under the host's root."""
    command = [sys.executable, "-m", "autotune", "apply", f"/{BOOT_PROFILE}"]
    if host.is_this_machine:
        command += ["--state-dir", str(host.state_dir)]
    if force:
        command.append("--force")
    lines = []
    for line in (shipped_folder("systemd") / UNIT).read_text().splitlines():
        if line.startswith("ExecStart="):
            line = f"ExecStart={exec_line(command)}"
        elif line == "Before=basic.target" and tuned_starts_at_boot(host):
            line = "After=tuned.service"
        lines.append(line)
    # The profile is written from what was checked, and with its paths made absolute.
    return {BOOT_PROFILE: profile.text(), _UNIT_FILE: "\n".join(lines) + "\n"}


def is_installed(host: Host) -> bool:
    return os.path.islink(host.root / _LINK) and os.path.exists(host.root / BOOT_PROFILE)


def differs(host: Host, files: Mapping[str, str]) -> bool:
    same = all(host.read(name) == text.strip() for name, text in files.items())
    return bool(files) and not (same and is_installed(host))


def problems(host: Host, profile: Profile, installing: bool) -> list[Problem]:
    if not installing:
        if is_installed(host) and host.read(BOOT_PROFILE) != profile.text().strip():
            cause = f"The next boot applies another profile, /{BOOT_PROFILE}."
            return [Problem(cause, "Add --persist to replace it.")]
        return []
    found = []
    if tuned_starts_at_boot(host):
        found.append(
            Problem(
                f"{UNIT} has to wait for TuneD, so other services may start before it.",
                f"Add After={UNIT} to the server's unit.",
            )
        )
    if host.is_this_machine and not os.path.isdir("/run/systemd/system"):
        found.append(
            Problem(
                "systemd is not running here, so the unit may never start.",
                f"Have your init system run `autotune apply /{BOOT_PROFILE}`.",
            )
        )
    if weak := open_to_others(Path(sys.executable)) or open_to_others(Path(__file__)):
        found.append(
            Problem(
                f"At boot root will run autotune from {weak}, which another user can write.",
                "Install autotune as root and persist again, or use `export --format systemd`.",
            )
        )
    return found


@contextmanager
def installed(host: Host, files: Mapping[str, str]) -> Iterator[None]:
    """Writes the files and enables the unit. If that or the block fails, all is as it was."""
    with ExitStack() as way_back:
        for name, text in files.items():
            path = host.root / name
            private_folder(path.parent, _WHAT)
            if path.exists():
                way_back.callback(replace_private, path, read_or_empty(path) + "\n", _WHAT)
            else:
                way_back.callback(path.unlink, missing_ok=True)
            replace_private(path, text, _WHAT)
        link = host.root / _LINK
        if files and not link.is_symlink():
            # What `systemctl enable` does, which could not act on another root.
            link.parent.mkdir(0o755, exist_ok=True)
            link.symlink_to(f"/{_UNIT_FILE}")
            way_back.callback(link.unlink)
        yield
        way_back.pop_all()
    if files:
        _reload_systemd(host)


def remove(host: Host) -> bool:
    """Removes the boot profile and its unit, and says whether there was anything to remove."""
    paths = [host.root / name for name in (_LINK, _UNIT_FILE, BOOT_PROFILE)]
    if not any(map(os.path.lexists, paths)):
        return False
    for path in paths:
        path.unlink(missing_ok=True)
    with suppress(OSError):
        (host.root / BOOT_PROFILE).parent.rmdir()
    _reload_systemd(host)
    return True


def _reload_systemd(host: Host) -> None:
    # Only tidiness depends on it: the next boot reads the files afresh.
    if host.is_this_machine and (systemctl := shutil.which("systemctl")):
        subprocess.run([systemctl, "daemon-reload"], stdin=subprocess.DEVNULL, capture_output=True)
