"""The options that several commands share."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

Json = Annotated[bool, Option("--json", help="Print one JSON document on stdout.")]
Force = Annotated[bool, Option("--force", help="Replace files that exist.")]
ResultsDir = Annotated[Path, Option(metavar="DIR", help="Where studies are stored.")]
Storage = Annotated[
    str | None,
    Option(metavar="URL", help="A database that several hosts share: postgresql://USER@HOST/NAME."),
]
HostRoot = Annotated[
    Path | None,
    Option(
        metavar="DIR",
        envvar="AUTOTUNE_HOST_ROOT",
        help="Where the host's proc/sys, sys, run and etc are found.",
    ),
]
StateDir = Annotated[
    Path | None,
    Option(metavar="DIR", envvar="AUTOTUNE_STATE_DIR", help="Where the undo journal is kept."),
]
Trust = Annotated[
    bool, Option("--trust", help="Use the command, binary or environment that the profile brings.")
]
StudyName = Annotated[
    str | None, Argument(metavar="[STUDY]", help="A study's name. Default: the latest.")
]
ProfileName = Annotated[
    str, Argument(metavar="PROFILE", help="A profile's file, or the name of a shipped one.")
]

RESULTS = Path("results")

# The load flags arrive as text, so that they are checked by the same code as a study file.
Concurrency = Annotated[
    str | None, Option(metavar="N", help="Closed loop: keep N requests in flight.")
]
RequestRate = Annotated[
    str | None, Option(metavar="R", help="Open loop: send R requests a second.")
]
RequestDistribution = Annotated[
    str | None, Option(metavar="KIND", help="Open loop arrivals: poisson (default) or constant.")
]
BatchSize = Annotated[
    str | None, Option("--batch-size", "-b", metavar="ROWS", help="Rows in each request.")
]
InputData = Annotated[
    str | None, Option(metavar="FILE", help="A file of requests, or `random` or `zero`.")
]
Shape = Annotated[
    list[str] | None,
    Option(metavar="NAME:D1,D2", help="An input's shape, without the rows. May be repeated."),
]
Warmup = Annotated[
    str | None,
    Option(metavar="TIME", help="Load before measuring, like 1s. Default: until steady."),
]
Duration = Annotated[
    str | None, Option(metavar="TIME", help="Time to measure, like 5s. Default: until steady.")
]
