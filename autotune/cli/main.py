"""The entry point: the list of commands, and how errors become exit codes."""

import gc
import sys
from collections.abc import Callable
from typing import Annotated

import typer

from autotune.cli.apply import apply, revert, status
from autotune.cli.bench import bench
from autotune.cli.bench_perf_analyzer import TakesPerfAnalyzerFlags
from autotune.cli.client import client
from autotune.cli.doctor import doctor
from autotune.cli.encoding import escape_what_cannot_be_printed, use_utf8_in_ascii_locale
from autotune.cli.export import export
from autotune.cli.help_groups import GroupsItsHelp
from autotune.cli.init import init
from autotune.cli.repeat_warning import WarnsOfRepeats
from autotune.cli.results import compare, report, studies, trials
from autotune.cli.run import run
from autotune.cli.schema import schema
from autotune.cli.study import study, verify
from autotune.digits import refuse_long_numbers_in_arguments
from autotune.errors import AutotuneError, explaining_os_errors
from autotune.host.undo.signals import Interrupts

app = typer.Typer(
    help="Find the fastest settings for a Linux inference host, and prove the gain.",
    epilog="\b\nExample:\n  autotune study --server tfserving",
    no_args_is_help=True,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)

# Each command's function, with the example that ends its help.
COMMANDS: list[tuple[Callable[..., None], str]] = [
    (doctor, "doctor --server tfserving --model /models/ranker"),
    (init, "init --from-unit tfserving.service -o study.yaml"),
    (study, "study --server tfserving --model ./ranker --concurrency 32 -b 64"),
    (studies, "studies --json"),
    (trials, "trials --sort p99 --state ok --top 5"),
    (compare, "compare baseline best"),
    (report, "report ranker --html ranker.html"),
    (export, "export -o ranker.yaml"),
    (verify, "verify ranker.yaml --time-budget 10m"),
    (bench, "bench -u localhost:8000 -m ranker --concurrency-range 1:16:5"),
    (apply, "apply ranker.yaml --dry-run"),
    (status, "status --json"),
    (revert, "revert"),
    (run, "run ranker.yaml --port 8500"),
    (schema, "schema study > study.schema.json"),
]
PARSERS: dict[Callable[..., None], type[WarnsOfRepeats]] = {
    bench: TakesPerfAnalyzerFlags,
    study: GroupsItsHelp,
    verify: GroupsItsHelp,
}
for command, example in COMMANDS:
    epilog = f"\b\nExample:\n  autotune {example}"
    parser = PARSERS.get(command, WarnsOfRepeats)
    # Given outright, the summary is wrapped in the list of commands, and not cut short.
    app.command(cls=parser, short_help=command.__doc__, epilog=epilog)(command)
app.command(hidden=True)(client)


def _print_version(wanted: bool) -> None:
    if wanted:
        from importlib.metadata import version

        print(f"autotune {version('autotune')}")
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, help="Show the version.")
    ] = False,
) -> None:
    pass


def main() -> None:
    gc.set_threshold(50_000)  # or collecting takes a tenth of a short command, as it imports
    use_utf8_in_ascii_locale()
    escape_what_cannot_be_printed()
    try:
        # From the start, since an import can swallow a Ctrl-C as well as anything later can.
        with Interrupts().installed(), explaining_os_errors():
            refuse_long_numbers_in_arguments(sys.argv[1:])
            app(prog_name="autotune")
    except KeyboardInterrupt:  # while the commands are being built, before typer handles it
        sys.exit(130)
    except AutotuneError as error:
        from autotune.cli.output import print_error

        print_error(error)
        sys.exit(error.exit_code)
