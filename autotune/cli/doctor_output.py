"""What `doctor` found, for people and as JSON."""

from collections.abc import Sequence
from dataclasses import asdict

from rich.console import Console

from autotune.cli.output import say_problems
from autotune.discover.doctor import Findings
from autotune.discover.gpus import gpu_facts, gpus_json
from autotune.errors import Problem
from autotune.report.terminal import facts, say, table
from autotune.report.wording import pages_text, shown
from autotune.secrets import masked
from autotune.servers.pbtxt.file import MOST_SHOWN, Remark
from autotune.units import format_cpus


def _problem_json(problem: Problem) -> dict[str, object]:
    return {"file": None, "line": None} | asdict(problem)


def findings_json(found: Findings) -> dict[str, object]:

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
        "file_kind": found.checked.file_kind,
        "study_needs": found.checked.study_needs and asdict(found.checked.study_needs),
        "knobs": knobs,
        "problems": [_problem_json(problem) for problem in found.problems],
        "mistakes": [_problem_json(mistake) for mistake in found.mistakes],
    }


def _host_facts(found: Findings) -> list[tuple[str, str]]:

    host, shape, quota = found.host, found.host.shape, found.usable.quota
    kernel = f"Linux {host.kernel}" if host.kernel else None
    cpus = f"{shape.cpus} in {len(found.whole.cores(found.whole.cpus))} cores"
    cpus += f"; we may use {format_cpus(found.usable.cpus)}"
    cpus += f", with a quota of {quota:g}" if quota else ""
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
        ("Pages", pages_text(shape)),
        *gpu_facts(found.gpus),
        (
            "Placement",
            f"the server on CPUs {server}" + (f", the client on {client}" if client else ""),
        ),
        *(("Server", f"{name}: {path or 'not on PATH'}") for name, path in found.programs),
    ]
    if found.checked.file_kind:
        rows.append(("Checked as", found.checked.file_kind))
    if found.server:
        rows += [("Engine", masked(found.server.engine.description))]
        rows += [("Model", found.server.spec.model)] if found.server.spec.model else []
    return rows


def show_findings(console: Console, found: Findings) -> None:

    facts(console, _host_facts(found))
    # The knobs can wait until the model is mended, and would push its mistakes off the screen.
    general = [] if found.mistakes else _show_knobs(console, found)
    general += [each for each in found.problems if not isinstance(each, Remark)]
    if general:
        console.print()
        say_problems(console, general)
    remarks = [each for each in found.problems if isinstance(each, Remark)]
    say_by_file(console, remarks, "Warnings", "yellow")


def say_by_file(console: Console, problems: Sequence[Problem], title: str, style: str) -> None:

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


def _show_knobs(console: Console, found: Findings) -> list[Problem]:
    """Returns how to tune those that cannot be."""

    rows = []
    remedies: dict[str, list[str]] = {}
    for each in found.knobs:
        name = each.knob.name + (" *" if each.knob.named_only else "")
        name += f"\n ({each.alias})" if each.alias else ""
        search = f"no: {each.problem.cause}" if each.problem else str(each.knob.search)
        rows.append([name, shown(each.value), search])
        if each.problem and each.problem.remedy:
            remedies.setdefault(each.problem.remedy, []).append(each.knob.name)
    console.print()
    console.print(table(["Knob", ">Now", "Searched"], rows))
    say(console, "* only when a study file's `space` names it", "dim")
    return [Problem(f"Cannot tune {', '.join(names)}.", how) for how, names in remedies.items()]
