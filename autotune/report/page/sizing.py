"""The page's section on the hosts that a target rate takes."""

from typing import Any

from autotune.report.sizing.result import Sizing
from autotune.report.sizing.show import columns, headline, rows_of


def sizing_section(sizing: Sizing) -> dict[str, Any]:
    return {
        "headline": headline(sizing),
        "columns": list(columns(sizing)),
        "rows": rows_of(sizing),
        "assumes": sizing.assumes,
        "warnings": sizing.warnings,
        "next_step": sizing.next_step,
    }
