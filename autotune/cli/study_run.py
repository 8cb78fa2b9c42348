"""What `study` and `verify` do once their flags are read."""

import shlex
from collections.abc import Callable
from contextlib import ExitStack, suppress
from dataclasses import replace
from pathlib import Path
from typing import NoReturn

from rich.console import Console
from typer import Exit

from autotune.cli.client_host import connected
from autotune.cli.output import open_console, print_json
from autotune.cli.spelled_flags import spelled_flags
from autotune.cli.study_flags import StudyFlags
from autotune.discover.live import check_live
from autotune.errors import BadInput, Problem
from autotune.files.document import Document
from autotune.host.root import Host
from autotune.report.plan import plan_json
from autotune.report.progress import watching
from autotune.report.terminal import say
from autotune.report.verdict import show_next_step, show_verdict
from autotune.report.verdict_json import verdict_json
from autotune.study.execution.joining import Sharing, for_this_host, refuse_unlike, take_part
from autotune.study.execution.one_host import resumable, run_on_this_host
from autotune.study.plan.inheritance import Inheritance
from autotune.study.plan.plan import Plan, refuse_mismatch
from autotune.study.plan.setup import Setup, set_up
from autotune.study.results.lookup import read_study
from autotune.study.results.stored_study import StoredStudy
from autotune.study.storage.shared_store import STORAGE_WAIT_S, WORKER_TIMEOUT_S, open_database
from autotune.study.storage.study_folder import folder_of, unused_name
from autotune.units import parse_duration


def sharing_of(
    storage: str | None, name: str | None, timeout: str | None, wait: str | None
) -> Sharing | None:
    """Checks the flags of a shared study. It gives None for a study on one host."""

    def seconds(flag: str, text: str | None, default: float) -> float:
        if text is not None and storage is None:
            raise BadInput(f"{flag} does nothing without --storage.", "Leave it out.")
        try:
            value = default if text is None else parse_duration(text)
        except ValueError as error:
            raise BadInput(f"{flag}: {error}.") from None
        if not 1 <= value <= 24 * 3600:
            raise BadInput(f"{flag}: {text} is out of range.", "Give from 1s to 24h.")
        return value

    timeout_s = seconds("--worker-timeout", timeout, WORKER_TIMEOUT_S)
    wait_s = seconds("--storage-wait", wait, STORAGE_WAIT_S)
    if storage is None:
        return None
    database = open_database(storage, wait_s)
    if not name:
        raise BadInput("A shared study needs a name.", "Give every host the same --name.")
    database.hide_password()
    return Sharing(database, timeout_s)


def run_study(
    document: Document,
    host: Host,
    make_plan: Callable[[Setup, list[Problem]], Plan],
    flags: StudyFlags,
    *,
    name: str | None,
    started_at: float,
    command: tuple[str, ...] | None,
    sharing: Sharing | None = None,
    built_on: Inheritance | None = None,
) -> None:
    """Sets a study up, runs what it lacks, shows its verdict, and exits with the verdict's code.

    `command` is the words before its flags, or None where the name alone resumes it.
    """
    results, console = flags.results_dir, open_console(stderr=flags.json)
    database = sharing.database if sharing else None
    earlier = resumable(folder_of(results, name), database) if name else None
    if earlier:
        earlier.refuse_if_attached()
    finished = bool(earlier and earlier.verdict)
    try:
        with watching(console) as progress, ExitStack() as stack:
            before = earlier.plan if earlier else None
            before = for_this_host(before) if before and sharing else before
            setup = set_up(
                document, host, before, progress.say, dry_run=flags.dry_run, built_on=built_on
            )
            if command:
                setup = replace(setup, command=(command, *spelled_flags(flags)))
            elif before:
                setup = replace(setup, command=before.command)
            name = name or unused_name(results, setup.spec.server.kind)
            live = (
                []
                if finished
                else check_live(host, setup.spec.server, flags.beside_live or flags.dry_run)
            )

            if not finished:
                live += stack.enter_context(connected([setup], flags, console, progress))

            def plan_with(problems: list[Problem]) -> Plan:
                return make_plan(setup, [*problems, *live])

            if flags.dry_run:
                plan = plan_with([])
                if earlier:
                    refuse = refuse_unlike if sharing else refuse_mismatch
                    refuse(name, earlier.plan, plan, finished)
                setup.server.check_code(plan.space.baseline)
                progress.planned(name, plan, 0)
                if flags.json:
                    print_json(plan_json(name, plan))
                return
            folder = folder_of(results, name)
            if sharing:
                done = take_part(
                    setup,
                    sharing,
                    folder,
                    progress,
                    problems=live,
                    earlier=earlier,
                    started_at=started_at,
                )
            else:
                done = run_on_this_host(setup, plan_with, folder, progress, started_at=started_at)
    except KeyboardInterrupt:
        with suppress(OSError):  # the terminal may be what went away
            say_stopped(console, folder_of(results, name) if name else None, shared=bool(sharing))
        raise Exit(130) from None
    end_with_verdict(console, done, as_json=flags.json)


def end_with_verdict(console: Console, done: StoredStudy, *, as_json: bool) -> NoReturn:
    console.print()
    show_verdict(console, done)
    show_next_step(console, done)
    if as_json:
        print_json(verdict_json(done))
    raise Exit(done.verdict.exit_code if done.verdict else 1)


def say_stopped(console: Console, folder: Path | None, *, shared: bool) -> None:
    say(console, "\nStopped. The host is as it was, and finished runs are kept.")
    if shared:
        say(console, "Other workers go on. To join again, repeat the command.")
    elif folder and (stopped := read_study(folder)):
        if stopped.plan.verifies:
            say(console, f"To go on, repeat the command with --name {shlex.quote(folder.name)}")
        else:
            show_next_step(console, stopped)
