"""`study` and `verify`: the commands that start servers."""

import time
from typing import TYPE_CHECKING

from autotune.cli import gate_flags as g
from autotune.cli import options as o
from autotune.cli.sources import refuse_study_as_profile
from autotune.cli.study_flags import StudyFlags, refuse_without_attach, takes_study_flags
from autotune.errors import BadInput, Problem

if TYPE_CHECKING:
    from autotune.study.plan.plan import Plan
    from autotune.study.plan.setup import Setup


@takes_study_flags(searches=True)
def study(*, flags: StudyFlags) -> None:
    """Search for the best settings, and confirm their gain."""
    started_at = time.monotonic()
    if flags.attach is not None:
        from autotune.cli.study_attach import study_attached

        return study_attached(flags)
    refuse_without_attach(flags)
    from autotune.cli.study_document import override
    from autotune.cli.study_run import run_study, sharing_of
    from autotune.files.document import Document
    from autotune.files.reading import read_document
    from autotune.files.study_file import StudySpec
    from autotune.host.root import open_host
    from autotune.study.plan.setup import Setup

    built_on = None
    if flags.from_ is not None:
        from autotune.cli.study_from import build_on

        host = open_host(flags.host_root, flags.state_dir)
        document, built_on = build_on(flags.from_, flags, host)
    elif flags.trust:
        raise BadInput("--trust does nothing without --from.", "Leave it out.")
    elif flags.config:
        document = read_document(flags.config)
    elif flags.server:
        document = Document()
    elif flags.name:
        from autotune.study.results.lookup import open_study

        begun = open_study(flags.results_dir, flags.name, flags.storage)
        document, built_on = Document(data=begun.asked_again()), begun.plan.built_on
    else:
        from autotune.discover.live import point_to_init

        remedy = point_to_init(open_host(flags.host_root, flags.state_dir))
        raise BadInput("No server is named.", remedy or "Try `autotune study --server tfserving`.")
    override(document, flags)
    name = document.check(StudySpec).name
    sharing = sharing_of(flags.storage, name, flags.worker_timeout, flags.storage_wait)
    host = open_host(flags.host_root, flags.state_dir)
    run_study(
        document,
        host,
        Setup.plan,
        flags,
        name=name,
        started_at=started_at,
        command=("study",) if flags.config or flags.server or flags.from_ else None,
        built_on=built_on,
        sharing=sharing,
    )


@takes_study_flags(searches=False)
def verify(
    profile: o.ProfileName,
    trust: o.Trust = False,
    against: g.Against = None,
    against_model: g.AgainstModel = None,
    against_version: g.AgainstVersion = None,
    against_binary: g.AgainstBinary = None,
    against_image: g.AgainstImage = None,
    against_python: g.AgainstPython = None,
    max_drop: g.MaxDrop = None,
    strict: g.Strict = False,
    markdown: o.Markdown = None,
    *,
    flags: StudyFlags,
) -> None:
    """Measure a profile against its baseline, or another profile, model or server."""
    started_at = time.monotonic()
    gate = g.GateFlags(
        against=against,
        against_model=against_model,
        against_version=against_version,
        against_binary=against_binary,
        against_image=against_image,
        against_python=against_python,
        max_drop=max_drop,
        strict=strict,
        markdown=markdown,
    )
    gate.check()
    for word in filter(None, (profile, against)):
        refuse_study_as_profile(word, flags.results_dir)
    if gate.is_gate:
        from autotune.cli.gate_run import run_gate_command

        return run_gate_command(profile, gate, flags, trusted=trust, started_at=started_at)
    from autotune.cli.output import open_console
    from autotune.cli.study_document import override
    from autotune.cli.study_run import run_study
    from autotune.deploy.client_cpus import with_client_at
    from autotune.deploy.profiles import load_profile
    from autotune.deploy.trust import require_trust
    from autotune.host.root import open_host
    from autotune.report.terminal import say
    from autotune.servers.catalog import refuse_unread_keys
    from autotune.study.plan.verification import document_for, plan_for
    from autotune.study.storage.study_folder import unused_name

    loaded, host = load_profile(profile), open_host(flags.host_root, flags.state_dir)
    if not (loaded.server or flags.server):
        raise BadInput(f"{profile} names no server to measure.", "Add --server and --model.")
    if loaded.server:  # or --server could bring another kind's keys to life, unseen
        refuse_unread_keys(loaded.server)
    loaded = with_client_at(loaded, flags.client_host)
    require_trust(loaded, trust, lambda text: say(open_console(stderr=flags.json), text))
    document = document_for(loaded, host)
    override(document, flags)

    def make_plan(setup: "Setup", problems: list[Problem]) -> "Plan":
        return plan_for(setup, loaded, profile, problems)

    name = flags.name or unused_name(flags.results_dir, "verify")
    command = ("verify", profile, "--trust") if trust else ("verify", profile)
    run_study(document, host, make_plan, flags, name=name, started_at=started_at, command=command)
