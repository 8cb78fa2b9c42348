"""The tuned module: a runtime's template and the start-up, as one file with the settings in it."""

import ast
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from itertools import chain
from pathlib import Path

ENGINES = Path(__file__).parents[2] / "engines"
_STARTUP = "runtimes/startup.py"


def render(templates: Sequence[str], values: Mapping[str, object]) -> str:
    """Joins the templates and the start-up. `values` replace the constants of those names."""
    parts = [_parts(name, values) for name in (*templates, _STARTUP)]
    docstrings, imports, settings, (code, *more_code) = zip(*parts, strict=True)
    head = "\n\n".join([docstrings[0], _joined(chain(*imports)), *filter(None, settings)])
    body, mark, main = code.rpartition("\n\n\nworker = ")
    return "\n\n\n".join([head, body, *more_code]) + f"{mark}{main}\n"


def _joined(imports: Iterable[str]) -> str:
    """Writes import lines so that each name is imported once."""
    modules, names = set(), defaultdict(set)
    for line in imports:
        source, _, listed = line.partition(" import ")
        if listed:
            names[source].update(listed.split(", "))
        else:
            modules.add(line)
    by_source = (f"{source} import {', '.join(sorted(names[source]))}" for source in sorted(names))
    return "\n".join([*sorted(modules), *by_source])


def _parts(name: str, values: Mapping[str, object]) -> tuple[str, list[str], str, str]:
    """Splits a template into its docstring, imports, filled-in settings and code."""
    lines = (ENGINES / name).read_text().split("\n")
    docstring, *nodes = ast.parse("\n".join(lines)).body
    imports = [node for node in nodes if isinstance(node, ast.Import | ast.ImportFrom)]
    code = next(node for node in nodes if isinstance(node, ast.FunctionDef | ast.ClassDef))
    for node in nodes[len(imports) : nodes.index(code)]:
        assert isinstance(node, ast.Assign | ast.AnnAssign) and node.value
        line = lines[node.lineno - 1]
        constant = line.split()[0].rstrip(":")
        after = line[node.value.end_col_offset :]
        lines[node.lineno - 1] = _assignment(constant, values[constant]) + after
    return (
        "\n".join(lines[: docstring.end_lineno]),
        [line for line in map(ast.unparse, imports) if "autotune" not in line],
        "\n".join(lines[imports[-1].end_lineno : code.lineno - 1]).strip(),
        "\n".join(lines[code.lineno - 1 :]).strip(),
    )


def _assignment(name: str, value: object) -> str:
    if isinstance(value, dict) and value:
        entries = "".join(f"    {key!r}: {item!r},\n" for key, item in value.items())
        return f"{name} = {{\n{entries}}}"
    if isinstance(value, list):
        entries = "".join(f"    {item!r},\n" for item in value)
        return f"{name} = [\n{entries}]"
    return f"{name} = {value!r}"
