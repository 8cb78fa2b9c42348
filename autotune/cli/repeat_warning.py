"""Warns when a flag that takes one value is given several times."""

import shlex
from collections import Counter
from typing import Any

from typer.core import TyperCommand, TyperOption


class WarnsOfRepeats(TyperCommand):
    """A command that says so when a flag's last value replaces its earlier ones."""

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        if not ctx.resilient_parsing:  # as when the shell asks for completions
            values, _, given = self.make_parser(ctx).parse_args(list(args))
            for option, count in Counter(given).items():
                if count > 1 and isinstance(option, TyperOption) and _takes_one_value(option):
                    _warn(max(option.opts, key=len), count, values[str(option.name)])
        return super().parse_args(ctx, args)


def _takes_one_value(option: TyperOption) -> bool:
    return not (option.multiple or option.is_flag)


def _warn(flag: str, count: int, last: str) -> None:
    from autotune.cli.output import open_console
    from autotune.report.terminal import say
    from autotune.secrets import masked

    words = f"{flag} was given {count} times, and only the last counts: {masked(shlex.quote(last))}"
    say(open_console(stderr=True), f"Warning: {words}", "yellow")
