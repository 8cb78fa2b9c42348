"""`doctor`."""

from collections.abc import Sequence
from dataclasses import asdict, replace
from typing import TYPE_CHECKING, Annotated

from typer import Option

from autotune.cli.options import HostRoot, Json, StateDir
from autotune.errors import BadInput, Problem
from autotune.knobs import spell
from autotune.units import format_cpus, format_size

if TYPE_CHECKING:
    from rich.console import Console

    from autotune.discover.doctor import Findings


def doctor(
    server: Annotated[
        str | None,
        Option(
            metavar="KIND",
            help="Check this kind of server too: tfserving, triton, onnxruntime or ctranslate2.",
        ),
    ] = None,
    model: Annotated[
        str | None,
        Option(
            metavar="PATH",
            help="Check this model too: its folder or file, a Triton config, a DeepStream "
            "nvinferserver file, or demo:NAME. A mistake in it gives exit code 2.",
        ),
    ] = None,
    json: Json = False,
    host_root: HostRoot = None,
    state_dir: StateDir = None,
    model_name: Annotated[
        str | None,
        Option("--model-name", "-m", metavar="NAME", help="Which model, if --model has several."),
    ] = None,
) -> None:
    """Show the host, its GPUs, each knob's value, and what cannot be tuned and why."""
    from autotune.cli.output import open_console, print_json
    from autotune.discover.doctor import examine
    from autotune.discover.kind import guess_kind
    from autotune.files.document import Document
    from autotune.files.study_file import ServerSpec
    from autotune.host.root import open_host

    spec = None
    if server or model:
        flags = Document()
        flags.override(("kind",), server or guess_kind(model or ""), "--server")
        flags.override(("model",), model, "--model")
        flags.override(("model_name",), model_name, "--model-name")
        spec = flags.check(ServerSpec)
    host = open_host(host_root, state_dir)
    try:
        findings = examine(host, spec)
    except BadInput as error:
        if json and spec:
            mistakes = [Problem(error.message, error.remedy)]
            print_json(_document(replace(examine(host, None), mistakes=mistakes)))
        raise
    if json:
        print_json(_document(findings))
    else:
        _show(open_console(), findings)
    if count := len(findings.mistakes):
        _say_by_file(open_console(stderr=True), findings.mistakes, "Mistakes", "red")
        raise BadInput(f"The model has {count} mistake{'s' * (count > 1)}.")


def _problem_json(problem: Problem) -> dict[str, object]:
    return {"file": None, "line": None} | asdict(problem)


def _document(found: "Findings") -> dict[str, object]:
    from autotune.discover.gpus import gpus_json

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
        **gpus_json(found.gpus),
        "servers": dict(found.programs),
        "running": [{"kind": live.kind, "pid": live.pid} for live in found.running],
        "engine": found.server and found.server.engine.name,
        "knobs": knobs,
        "problems": [_problem_json(problem) for problem in found.problems],
        "mistakes": [_problem_json(mistake) for mistake in found.mistakes],
    }


def _host_facts(found: "Findings") -> list[tuple[str, str]]:
    from autotune.discover.gpus import gpu_facts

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
        *gpu_facts(found.gpus),
        ("Placement", f"the server on CPUs {server}" + f", the client on {client}" * bool(client)),
        *(("Server", f"{name}: {path or 'not on PATH'}") for name, path in found.programs),
    ]
    if found.server:
        rows += [("Engine", found.server.engine.description)]
        rows += [("Model", found.server.spec.model)] if found.server.spec.model else []
    return rows


def _show(console: "Console", found: "Findings") -> None:
    from autotune.cli.problems import say_problems
    from autotune.report.terminal import facts
    from autotune.servers.triton.config import Remark

    facts(console, _host_facts(found))
    # The knobs can wait until the model is mended, and would push its mistakes off the screen.
    general = [] if found.mistakes else _show_knobs(console, found)
    general += [each for each in found.problems if not isinstance(each, Remark)]
    if general:
        console.print()
        say_problems(console, general)
    remarks = [each for each in found.problems if isinstance(each, Remark)]
    _say_by_file(console, remarks, "Warnings", "yellow")


def _say_by_file(console: "Console", problems: Sequence[Problem], title: str, style: str) -> None:
    from autotune.report.terminal import facts, say
    from autotune.servers.triton.config import MOST_SHOWN

    by_file: dict[object, list[tuple[str, str]]] = {}
    for each in map(_problem_json, problems[:MOST_SHOWN]):
        where = f"line {each['line']}" if each["line"] else "-"
        row = (f"  {where}", f"{each['cause']} {each['remedy']}")
        by_file.setdefault(each["file"], []).append(row)
    for file, rows in by_file.items():
        say(console, f"\n{title} in {file}:", style)
        facts(console, rows)
    if len(problems) > MOST_SHOWN:
        say(console, f"There are {len(problems) - MOST_SHOWN} more, which --json lists.")


def _show_knobs(console: "Console", found: "Findings") -> list[Problem]:
    """Returns how to tune those that cannot be."""
    from autotune.report.terminal import say, table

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
    return [Problem(f"Cannot tune {', '.join(names)}.", how) for how, names in remedies.items()]
