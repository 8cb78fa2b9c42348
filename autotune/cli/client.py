"""`client`: what `--client-host` runs on the other machine. It is no command for people."""

import sys

from autotune.errors import BadInput


def client() -> None:
    """Send the load of a study on another machine, which starts this over ssh."""
    if sys.stdin.isatty():
        raise BadInput(
            "A study on another machine starts this command by itself.",
            "Run `autotune study --client-host HOST` where the server is.",
        )
    from autotune.load.remote.agent import serve

    serve()
