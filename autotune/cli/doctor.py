"""`doctor`."""

from dataclasses import asdict
from typing import TYPE_CHECKING, Annotated

from typer import Option

from autotune.cli.options import HostRoot, Json, StateDir
from autotune.errors import Problem
from autotune.knobs import spell
from autotune.units import format_cpus, format_size

if TYPE_CHECKING:
    from rich.console import Console

    from autotune.discover.doctor import Findings


def doctor(
    server: Annotated[
        str | None, Option(metavar="KIND", help="Check this kind of server too: tfserving.")
    ] = None,
    model: Annotated[
        str | None, Option(metavar="PATH", help="Check this model too: a folder, or demo:NAME.")
    ] = None,
    json: Json = False,
    host_root: HostRoot = None,
    state_dir: StateDir = None,
) -> None:
    """Show the host, each knob's value, and what cannot be tuned and why."""
    from autotune.cli.output import open_console, print_json
    from autotune.discover.doctor import examine
    from autotune.files.document import Document
    from autotune.files.study_file import ServerSpec
    from autotune.host.root import open_host

    spec = None
    if server or model:
        flags = Document()
        flags.override(("kind",), server or "tfserving", "--server")
        flags.override(("model",), model, "--model")
        spec = flags.check(ServerSpec)
    findings = examine(open_host(host_root, state_dir), spec)
    if json:
        print_json(_document(findings))
    else:
        _show(open_console(), findings)


def _document(found: "Findings") -> dict[str, object]:
    nodes = [
        {"node": number, "cpus": format_cpus(node.cpus), "has_memory": node.has_memory}
        for number, node in found.whole.nodes.items()
    ]
    knobs = [
        {
            "name": each.knob.name,
            "alias": each.alias,
            "group": each.knob.group,
            "value": each.value,
            "tunable": each.problem is None,
            "named_only": each.knob.named_only,
            "search": str(each.knob.search),
            "path": each.path,
            "problem": each.problem and asdict(each.problem),
            "help": each.knob.help,
        }
        for each in found.knobs
    ]
    return {
        "host": found.host.model_dump(mode="json"),
        "topology": {
            "nodes": nodes,
            "usable_cpus": format_cpus(found.usable.cpus),
            "cpu_quota": found.usable.quota,
            "server_cpus": format_cpus(found.pools.server),
            "client_cpus": format_cpus(found.pools.client),
        },
        "servers": dict(found.programs),
        "engine": found.server and found.server.engine.name,
        "knobs": knobs,
        "problems": [asdict(problem) for problem in found.problems],
    }


def _host_facts(found: "Findings") -> list[tuple[str, str]]:
    host, shape, quota = found.host, found.host.shape, found.usable.quota
    kernel = f"Linux {host.kernel}" if host.kernel else None
    cpus = f"{shape.cpus} in {len(found.whole.cores(found.whole.cpus))} cores"
    cpus += f"; we may use {format_cpus(found.usable.cpus)}"
    cpus += f", with a quota of {quota:g}" if quota else ""
    pages = f"{shape.page_bytes // 1024} KiB"
    pages += f", huge {format_size(shape.huge_page_bytes)}" if shape.huge_page_bytes else ""
    server, client = format_cpus(found.pools.server), format_cpus(found.pools.client)
    rows = [
        ("Host", ", ".join(filter(None, (host.name, kernel, shape.architecture, host.cpu_model)))),
        ("CPUs", cpus),
        *(
            (
                f"Node {n}",
                f"CPUs {format_cpus(node.cpus) or 'none'}"
                + ("" if node.has_memory else ", no memory"),
            )
            for n, node in found.whole.nodes.items()
        ),
        ("Pages", pages),
        ("Placement", f"the server on CPUs {server}, the client on {client}"),
        *(("Server", f"{name}: {path or 'not on PATH'}") for name, path in found.programs),
    ]
    if found.server:
        rows += [("Engine", found.server.engine.description)]
        rows += [("Model", found.server.spec.model)] if found.server.spec.model else []
    return rows


def _show(console: "Console", found: "Findings") -> None:
    from autotune.cli.problems import say_problems
    from autotune.report.terminal import facts, say, table

    facts(console, _host_facts(found))
    rows = []
    remedies: dict[str, list[str]] = {}
    for each in found.knobs:
        name = each.knob.name + (" *" if each.knob.named_only else "")
        name += f"\n ({each.alias})" if each.alias else ""
        search = f"no: {each.problem.cause}" if each.problem else str(each.knob.search)
        rows.append([name, "-" if each.value is None else spell(each.value), search])
        if each.problem and each.problem.remedy:
            remedies.setdefault(each.problem.remedy, []).append(each.knob.name)
    console.print()
    console.print(table(["Knob", ">Now", "Searched"], rows))
    say(console, "* only when a study file's `space` names it", "dim")
    blocked = [Problem(f"Cannot tune {', '.join(names)}.", how) for how, names in remedies.items()]
    if blocked or found.problems:
        console.print()
        say_problems(console, blocked + found.problems)
