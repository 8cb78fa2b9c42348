"""The manual says what the product does."""

import re
import shlex

import pytest

from tests.cli import reference
from tests.support import REPO

PAGES = [REPO / "README.md", *sorted((REPO / "docs").rglob("*.md"))]
each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)


def prose(page):
    return re.sub(r"```.*?```", "", page.read_text(), flags=re.S)


def test_the_flag_reference_is_current():
    assert reference.PAGE.read_text() == reference.page(), "Run: python -m tests.cli.reference"


def test_the_command_table_has_every_command_and_no_other():
    table = (REPO / "docs/reference/commands.md").read_text().split("\n\n")[2]
    cells = [row.split(" | ")[0] for row in table.splitlines()[2:]]
    assert set(re.findall(r"`(\w+)", " ".join(cells))) == set(reference.COMMANDS)


@each_page
def test_every_command_in_the_docs_has_flags_that_exist(page):
    blocks = "".join(re.findall(r"```sh\n(.*?)```", page.read_text(), re.S)).replace("\\\n", " ")
    for line in re.findall(r"^(?:sudo )?(?:\S*/)?autotune (.*)", blocks, re.M):
        reference.parse(shlex.split(re.split(r" [>|&]", line)[0], comments=True))
    for name, rest in re.findall(r"`(?:sudo )?autotune ([a-z]+)([^`]*)`", prose(page)):
        flags = {word for flag in reference.COMMANDS[name].params for word in flag.opts}
        assert set(re.findall(r"(?<!\S)--?[a-z][a-z-]*", rest)) <= flags, f"{name}{rest}"


@each_page
def test_every_link_leads_somewhere(page):
    for name, anchor in re.findall(r"\]\((?!https?:)([^)#]*)(?:#([^)]*))?\)", prose(page)):
        target = page.parent / name if name else page
        assert target.exists(), name
        if anchor:
            headings = re.findall(r"^#+ (.*)", prose(target), re.M)
            slugs = {re.sub(r"[^\w -]", "", h.lower()).replace(" ", "-") for h in headings}
            assert anchor in slugs, f"{name}#{anchor}"


def test_the_readme_lists_every_page():
    listed = set(re.findall(r"\(docs/(?:\w+/)?([\w-]+\.md)", PAGES[0].read_text()))
    assert listed == {page.name for page in PAGES[1:]}


def test_troubleshooting_quotes_only_words_that_the_product_prints():
    source = "".join(path.read_text() for path in (REPO / "autotune").rglob("*.py"))
    printed = re.sub(r'"\n *f?"', "", source)  # joins a string that goes on over several lines
    page = prose(REPO / "docs/start/troubleshooting.md").replace("\n", " ")
    quoted = re.findall(r'"([^"]+)"', page)
    assert len(quoted) > 20
    assert [words for words in quoted if words not in printed] == []


@each_page
def test_every_source_file_that_the_docs_name_exists(page):
    for name in re.findall(r"`((?:\w+/)+(?:\w+\.py)?)`", prose(page)):
        if name.split("/")[0] in {"tests", "docs", "autotune"}:
            assert (REPO / name).exists(), name
        elif (REPO / "autotune" / name.split("/")[0]).is_dir():
            assert (REPO / "autotune" / name).exists(), name
