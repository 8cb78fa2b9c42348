"""What `verify --against` does once its flags are read."""

import copy
import os
from collections.abc import Callable
from contextlib import ExitStack, suppress
from dataclasses import replace

from rich.console import Console
from typer import Exit

from autotune.cli.client_host import connected
from autotune.cli.gate_flags import TWINS, GateFlags
from autotune.cli.markdown_file import append_summary, check_appendable
from autotune.cli.options import spelling
from autotune.cli.output import open_console, print_json
from autotune.cli.study_document import override
from autotune.cli.study_flags import KEYS, StudyFlags
from autotune.cli.study_run import say_stopped
from autotune.deploy.client_cpus import with_client_at
from autotune.deploy.profiles import load_profile
from autotune.deploy.trust import needs_trust, require_trust
from autotune.discover.live import check_live
from autotune.errors import BadInput
from autotune.files.document import Document
from autotune.files.profile import Profile
from autotune.host.root import Host, open_host
from autotune.report.gate import gate_json, gate_summary
from autotune.report.plan import plan_json
from autotune.report.progress import watching
from autotune.report.summary import show_summary
from autotune.report.terminal import say
from autotune.servers.catalog import refuse_unread_keys
from autotune.study.execution.gate import baselines_plan, refuse_other_gate, run_gate_here
from autotune.study.execution.one_host import resumable
from autotune.study.plan.setup import set_up
from autotune.study.plan.sides import (
    Contender,
    Sides,
    about_the_baseline,
    put_under_load_of,
    refuse_unlike_replies,
    with_a_load,
)
from autotune.study.plan.verification import document_for
from autotune.study.results.stored_study import StoredStudy
from autotune.study.storage.study_folder import folder_of, unused_name

_CANDIDATES_ALONE = ("server", *TWINS.values())


def run_gate_command(
    profile: str, gate: GateFlags, flags: StudyFlags, *, trusted: bool, started_at: float
) -> None:
    """Sets a gate up, runs what it lacks, shows its verdict, and exits with the verdict's code."""
    console = open_console(stderr=flags.json)
    if gate.markdown:
        check_appendable(gate.markdown)
    folder = folder_of(flags.results_dir, flags.name or unused_name(flags.results_dir, "gate"))
    earlier = resumable(folder)
    if earlier and not earlier.plan.gate:
        raise BadInput(f"{folder.name} is a study, and no gate.", "Give another --name.")
    try:
        with watching(console) as progress, ExitStack() as stack:
            sides = _sides(profile, gate, flags, earlier, progress.say, trusted=trusted)
            setup, live = sides.candidate.setup, []
            if not (earlier and earlier.verdict):
                live = check_live(setup.host, setup.spec.server, flags.beside_live or flags.dry_run)
                both = (setup, sides.baseline.setup)
                live += stack.enter_context(connected(both, flags, console, progress))
            if flags.dry_run:
                _, plan = plans = sides.plans(live)
                if earlier:
                    refuse_other_gate(earlier, plans)
                progress.planned(folder.name, plan, 0)
                if flags.json:
                    print_json(plan_json(folder.name, plan))
                return
            done = run_gate_here(sides, live, folder, progress, started_at=started_at)
    except KeyboardInterrupt:
        with suppress(OSError):  # the terminal may be what went away
            say_stopped(console, folder, shared=False)
        raise Exit(130) from None
    raise Exit(_conclude(console, done, gate, as_json=flags.json))


def _conclude(console: Console, done: StoredStudy, gate: GateFlags, *, as_json: bool) -> int:
    """Shows the verdict, and gives the exit code."""
    assert done.verdict
    summary, code = gate_summary(done), done.verdict.exit_code
    if gate.strict and not done.verdict.conclusive:
        notes = ["Under --strict, a gate that cannot tell fails.", *summary.notes]
        summary, code = replace(summary, tone="bad", notes=notes), 3
    console.print()
    show_summary(console, summary)
    if as_json:
        print_json(gate_json(done))
    if gate.markdown:
        append_summary(gate.markdown, summary)
    return code


def _sides(
    label: str,
    gate: GateFlags,
    flags: StudyFlags,
    earlier: StoredStudy | None,
    tell: Callable[[str], None],
    *,
    trusted: bool,
) -> Sides:
    """Reads both profiles, and checks all that can be checked without starting a server."""
    max_drop, old_label = gate.allowed_drop(), gate.against or label
    new, old = load_profile(label), _load_baseline(old_label)
    new, old = (with_client_at(profile, flags.client_host) for profile in (new, old))
    if not (new.server or flags.server):
        raise BadInput(f"{label} names no server to measure.", "Add --server and --model.")
    _require_trust({label: new, old_label: old}, flags, trusted=trusted)
    new, host = with_a_load(new, old), open_host(flags.host_root, flags.state_dir)
    document = document_for(new, host)
    override(document, flags)
    before = earlier.plan if earlier else None
    candidate = set_up(document, host, before, tell, dry_run=flags.dry_run)
    with about_the_baseline(old_label):
        old_document = _baselines_document(old, document, host, gate, flags)
        put_under_load_of(candidate, old_document)
        baseline = set_up(old_document, host, baselines_plan(earlier), tell, dry_run=flags.dry_run)
    baseline = replace(baseline, client=candidate.client)  # one connection serves both
    refuse_unlike_replies(baseline, candidate)
    if old_label == label and baseline.spec.server == candidate.spec.server:
        _refuse_lone_flag(label, gate, flags)
    return Sides(
        Contender(old_label, old, baseline),
        Contender(label, new, candidate),
        max_drop,
        answers_must_agree=flags.tolerance is not None,
        names_old_model=bool(gate.against_model or gate.against_version),
    )


def _refuse_lone_flag(label: str, gate: GateFlags, flags: StudyFlags) -> None:
    """Refuses a flag of the baseline that repeats the profile, as that gate could only pass."""
    for name, twin in TWINS.items():
        if getattr(gate, name) and not getattr(flags, twin):
            raise BadInput(
                f"{spelling(name)} gives what {label} already has, so both sides are the same.",
                f"Give the candidate's with {spelling(twin)}.",
            )


def _load_baseline(label: str) -> Profile:
    if os.path.isdir(label):
        raise BadInput(
            f"--against takes a profile, and {label} is a folder.",
            "Give a model with --against-model.",
        )
    return load_profile(label)


def _require_trust(profiles: dict[str, Profile], flags: StudyFlags, *, trusted: bool) -> None:
    """Shows what every profile would run before it refuses any, since --trust is for them all."""
    console, refusal = open_console(stderr=flags.json), None
    for label, profile in profiles.items():
        if profile.server:  # or --server could bring another kind's keys to life, unseen
            refuse_unread_keys(profile.server)
        if needs_trust(profile, sends_load=True):
            say(console, f"{label}:", "bold")
        try:
            require_trust(profile, trusted, lambda text: say(console, text))
        except BadInput as error:
            refusal = error
    if refusal:
        raise refusal


def _baselines_document(
    old: Profile, candidates: Document, host: Host, gate: GateFlags, flags: StudyFlags
) -> Document:
    """Writes the baseline's own flags, and those of the server that are for both, over it."""
    document = document_for(old, host)
    if not old.server:
        document.data["server"] = copy.deepcopy(candidates.data["server"])
    given = {
        name: value
        for name, value in vars(flags).items()
        if KEYS[name][:1] in (("server",), ("start_timeout",)) and name not in _CANDIDATES_ALONE
    }
    own = {twin: value for name, twin in TWINS.items() if (value := getattr(gate, name))}
    if own.keys() & {"server_binary", "image"}:
        given["embedded"] = False
    elif flags.model and not old.server:
        own.setdefault("model", flags.model)  # as a flag, which is how a function's entry is read
    override(document, StudyFlags(**given | own))
    for name, twin in TWINS.items():
        if getattr(gate, name):
            document.flags[KEYS[twin]] = spelling(name)
    return document
