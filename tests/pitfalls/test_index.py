"""The table in README.md names tests, and stays true as they move or are renamed."""

import re
from pathlib import Path

from tests.support import REPO


def test_every_trap_names_tests_that_exist():
    lines = Path(__file__).with_name("README.md").read_text().splitlines()
    rows = [line for line in lines if line.startswith("| ")][1:]
    named = [re.findall(r"`(test_\w+)`", row) for row in rows]
    assert rows and all(named)
    source = "\n".join(path.read_text() for path in (REPO / "tests").rglob("test_*.py"))
    defined = set(re.findall(r"^def (test_\w+)", source, re.MULTILINE))
    assert [name for names in named for name in names if name not in defined] == []
