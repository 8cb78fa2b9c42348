"""The options that several commands share."""

from collections.abc import Callable
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from autotune.cli import completion


def text_flag(
    metavar: str, help: str, *names: str, offers: Callable[[], list[str]] | None = None
) -> object:
    """A flag that arrives as text, so that the same code checks it as checks a study file."""
    return Option(*names, metavar=metavar, help=help, autocompletion=offers)


def spelling(name: str) -> str:
    """Spells a field as its flag. One that is a word of Python's ends with an underscore."""
    return "--" + name.rstrip("_").replace("_", "-")


Json = Annotated[bool, Option("--json", help="Print one JSON document on stdout.")]
AllCpus = Annotated[
    bool, Option("--all-cpus", help="Also use the CPUs that the study kept for its client.")
]
Force = Annotated[bool, Option("--force", help="Replace files that exist.")]
Markdown = Annotated[
    str | None, text_flag("FILE", "Add a gate's summary to this file, for a pull request.")
]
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
    bool, Option("--trust", help="Use the command, variables or host that the profile names.")
]
StudyName = Annotated[
    str | None,
    Argument(
        metavar="[STUDY]",
        help="A study's name. Default: the latest.",
        autocompletion=completion.studies,
    ),
]
ProfileName = Annotated[
    str, Argument(metavar="PROFILE", help="A profile's file, or the name of a shipped one.")
]

RESULTS = Path("results")

Concurrency = Annotated[str | None, text_flag("N", "Closed loop: keep N requests in flight.")]
RequestRate = Annotated[str | None, text_flag("R", "Open loop: send R requests a second.")]
RequestDistribution = Annotated[
    str | None, text_flag("KIND", "Open loop arrivals: poisson (default) or constant.")
]
Burst = Annotated[str | None, text_flag("N", "Open loop: requests arrive N at a time.")]
RequestTimestamps = Annotated[
    str | None, text_flag("FILE", "Replay the arrivals of a log, with one request a line.")
]
RequestIntervals = Annotated[
    str | None, text_flag("FILE", "Replay these microseconds between requests.")
]
BatchSize = Annotated[str | None, text_flag("ROWS", "Rows in each request.", "--batch-size", "-b")]
InputData = Annotated[
    list[str] | None,
    text_flag("FILE", "A file of requests, or `random` or `zero`. May be repeated."),
]
Shape = Annotated[
    list[str] | None,
    text_flag("NAME:D1,D2", "An input's shape, without the rows. May be repeated."),
]
PromptTokens = Annotated[
    str | None, text_flag("N|A-B", "The tokens of each new prompt. Default: 128.")
]
OutputTokens = Annotated[
    str | None, text_flag("N|A-B", "The tokens that each reply is forced to. Default: 64.")
]
SharedPrefix = Annotated[
    str | None, text_flag("N|A-B", "The tokens that all prompts start with. Default: 0.")
]
KeepConnections = Annotated[
    bool, Option("--keep-connections", help="Do not spread connections over the server's workers.")
]
Header = Annotated[
    list[str] | None,
    text_flag(
        "'NAME: VALUE'",
        "A header, or gRPC metadata. ${VAR} is read from the environment. May be repeated.",
        "--header",
        "-H",
    ),
]
Cacert = Annotated[str | None, text_flag("FILE", "Speak TLS, and trust the authorities in it.")]
Insecure = Annotated[bool, Option("--insecure", help="Speak TLS, and accept any certificate.")]
TlsName = Annotated[str | None, text_flag("NAME", "The name that the server's certificate is for.")]
Warmup = Annotated[
    str | None,
    text_flag("TIME", "Load before measuring, like 1s. Default: until steady."),
]
Timeout = Annotated[
    str | None, text_flag("TIME", "The longest wait for a reply. Default: 20s, or 5m for an LLM.")
]
Duration = Annotated[
    str | None, text_flag("TIME", "Time to measure, like 5s. Default: until steady.")
]
