"""`init`."""

from pathlib import Path
from typing import Annotated

from typer import Option

from autotune.cli import options as o
from autotune.errors import BadInput

MOST_NAMES_SHOWN = 20


def init(
    output: Annotated[Path, Option("--output", "-o", metavar="FILE", help="The study file.")],
    from_pid: Annotated[
        int | None, Option(metavar="PID", help="The server, or a wrapper that started it.")
    ] = None,
    from_unit: Annotated[str | None, Option(metavar="UNIT", help="Its systemd unit.")] = None,
    from_container: Annotated[
        str | None, Option(metavar="NAME", help="Its Docker or Podman container.")
    ] = None,
    model_name: Annotated[
        str | None,
        Option("--model-name", "-m", metavar="NAME", help="The model to tune, if it has several."),
    ] = None,
    force: o.Force = False,
    json: o.Json = False,
    host_root: o.HostRoot = None,
    state_dir: o.StateDir = None,
) -> None:
    """Write a study file whose baseline is a running server."""
    import shlex
    from dataclasses import asdict

    from autotune.cli.output import open_console, print_json, say_problems
    from autotune.deploy.writing import write_all
    from autotune.discover import subject as find
    from autotune.discover.init import draft_study
    from autotune.discover.live import point_to_init
    from autotune.host.root import open_host
    from autotune.knobs import spell
    from autotune.report.terminal import facts, printable

    host = open_host(host_root, state_dir)
    if [from_pid is not None, bool(from_unit), bool(from_container)].count(True) != 1:
        raise BadInput(
            "Give one of --from-pid, --from-unit and --from-container.", point_to_init(host) or ""
        )
    if from_pid is not None:
        subject = find.from_pid(from_pid)
    else:
        subject = (
            find.from_unit(from_unit) if from_unit else find.from_container(str(from_container))
        )
    draft = draft_study(subject, host, model_name)
    write_all(output.parent, {output.name: draft.text()}, {}, force)

    console, others = open_console(stderr=json), draft.other_variables
    secrets = ", ".join(draft.sieve.left_out)
    rows = [
        ("Server", f"{subject.kind}, pid {subject.pid}"),
        ("Model", draft.server.get("model") or ""),
        ("Baseline", ", ".join(f"{name}={spell(v)}" for name, v in draft.baseline.items())),
        ("Secrets", secrets and f"{secrets} (left out)"),
        ("Variables", _variables_text(others) if others else ""),
        ("Wrote", str(output)),
    ]
    facts(console, [row for row in rows if row[1]])
    say_problems(console, draft.notes)
    command = shlex.join(["autotune", "study", "--config", str(output)])
    console.print("Next, with your clients' load:", style="bold")
    console.print(printable(f"  {command} {draft.load_flags}"), soft_wrap=True)
    if json:
        print_json(
            {
                "file": str(output),
                "pid": subject.pid,
                **draft.data(),
                "secrets_left_out": draft.sieve.left_out,
                "variables_left_out": others,
                "notes": list(map(asdict, draft.notes)),
            }
        )


def _variables_text(left_out: list[str]) -> str:
    names = ", ".join(left_out[:MOST_NAMES_SHOWN])
    if len(left_out) > MOST_NAMES_SHOWN:
        names += f" and {len(left_out) - MOST_NAMES_SHOWN} more"
    return f"{names} (left out; add any that it needs to server.env)"
