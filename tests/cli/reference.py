"""The command line as it is, for the tests that hold the docs to it.

`python -m tests.cli.reference` writes docs/reference/flags.md again.
"""

from typer.main import get_command

from autotune.cli.main import app
from tests.support import REPO

PAGE = REPO / "docs/reference/flags.md"
PROGRAM = get_command(app)
COMMANDS = {name: command for name, command in PROGRAM.commands.items() if not command.hidden}
HEAD = """\
# Flags

Every command's arguments and flags, as `autotune COMMAND --help` gives them.
[Commands](commands.md) says what each command is for.
"""


def parse(words):
    """Raises if the command would refuse these flags. It runs nothing."""
    name, *rest = words
    if name.startswith("-"):
        assert any(name in flag.opts for flag in PROGRAM.params) or name == "--help", name
    elif rest != ["--help"]:
        COMMANDS[name].make_context(name, rest)


def _row(flag):
    names = ", ".join(sorted(flag.opts, key=len)) if flag.param_type_name == "option" else ""
    usage = " ".join(filter(None, (names, flag.metavar)))
    variable = f" Or `{flag.envvar}`." if flag.envvar else ""
    cells = (f"`{usage}`", flag.help + variable)
    return "| " + " | ".join(cell.replace("|", "\\|") for cell in cells) + " |\n"


def _table(flags):
    return "\n| Flag | Means |\n|---|---|\n" + "".join(map(_row, flags))


def page():
    sections = (
        f"\n## {name}\n\n{command.help}\n{_table(command.params)}"
        for name, command in COMMANDS.items()
    )
    return HEAD + _table(PROGRAM.params) + "".join(sections)


if __name__ == "__main__":
    PAGE.write_text(page())
