"""`study --attach`: shows what would be switched on a running server, asks, and runs the study."""

from contextlib import suppress

from rich.console import Console
from typer import Exit

from autotune.cli.asking import can_ask, is_agreed
from autotune.cli.attach_flags import refuse_idle_flags, source_of
from autotune.cli.output import open_console, print_json
from autotune.cli.spelled_flags import spelled_flags
from autotune.cli.study_document import override
from autotune.cli.study_flags import StudyFlags
from autotune.cli.study_run import end_with_verdict
from autotune.discover.live import find_live
from autotune.errors import BadInput, Problem
from autotune.files.document import Document
from autotune.files.reading import read_document
from autotune.host.machine.attached import attach_to
from autotune.host.owner import owning
from autotune.host.root import open_host
from autotune.report.plan import plan_json, show_plan
from autotune.report.progress import watching
from autotune.report.terminal import say
from autotune.study.attach.setup import AttachedSetup, kind_of_process, set_up
from autotune.study.execution.attached import run_attached
from autotune.study.execution.one_host import resumable
from autotune.study.plan.plan import Plan
from autotune.study.storage.study_folder import folder_of, unused_name
from autotune.units import parse_int


def study_attached(flags: StudyFlags) -> None:
    """Runs the study, shows its verdict, and exits with the verdict's code."""
    setup, console = _set_up(flags), open_console(stderr=flags.json)
    name = setup.spec.name or unused_name(flags.results_dir, "attach")
    folder = folder_of(flags.results_dir, name)
    if resumable(folder):
        raise BadInput(
            f"There is a study {name} already, and --attach never resumes one.",
            "Give another --name. `autotune report` shows what that one found.",
        )
    if flags.dry_run:
        plan = _plan(setup, flags, [])
        show_plan(console, name, plan)
        if flags.json:
            print_json(plan_json(name, plan))
        return
    try:
        with owning(setup.host, f"study {name}", setup.writes_knobs) as owner:
            owner.claim(setup.server)
            plan = _plan(setup, flags, owner.problems)
            show_plan(console, name, plan)
            if not flags.yes:
                _ask(console)
            with watching(console, plan) as progress:
                done = run_attached(setup, plan, owner, folder, progress)
    except KeyboardInterrupt:
        with suppress(OSError):  # the terminal may be what went away
            say(console, "\nStopped. The server and the host are as they were.")
        raise Exit(130) from None
    end_with_verdict(console, done, as_json=flags.json)


def _set_up(flags: StudyFlags) -> AttachedSetup:
    refuse_idle_flags(flags)
    try:
        pid = parse_int(flags.attach)
    except ValueError as error:
        raise BadInput(f"--attach: {error}.", "Give the server's process id.") from None
    server = attach_to(pid)
    document = read_document(flags.config) if flags.config else Document()
    override(document, flags)
    document.override(("server", "kind"), kind_of_process(server), "--attach")
    source = source_of(flags, document)
    return set_up(document, open_host(flags.host_root, flags.state_dir), server, source)


def _plan(setup: AttachedSetup, flags: StudyFlags, problems: list[Problem]) -> Plan:
    own = setup.server.pids()
    neighbours = [str(live) for live in find_live(setup.host) if live.pid not in own]
    return setup.plan(problems, (("study",), *spelled_flags(flags)), neighbours)


def _ask(console: Console) -> None:
    """Goes on only after a yes on a terminal."""
    if not can_ask():
        raise BadInput(
            "Nothing was switched: the plan needs a yes, and there is no terminal to ask on.",
            "Read the plan, and add --yes.",
        )
    if not is_agreed(console, "Switch these on the running server?"):
        raise BadInput("Nothing was switched, as the answer was not yes.")
