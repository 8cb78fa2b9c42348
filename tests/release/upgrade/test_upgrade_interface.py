"""Every flag, key of a file and Python name of the first release, as its own code lists them."""

import json
import re
import shlex
from pathlib import Path

import pytest
import yaml

import autotune
from autotune.files.reading import read_document
from autotune.files.study_file import StudySpec
from tests.cli.reference import parse
from tests.release.upgrade.releases import both, lost_values
from tests.release.upgrade.schemas import Schemas

pytestmark = pytest.mark.release


@pytest.fixture
def interfaces(old, new):
    script = Path(__file__).with_name("interface.py")
    return both(old, new, lambda release: json.loads(release.script(script)))


def test_every_command_and_flag_is_still_there(interfaces):
    then, now = (each["program"] for each in interfaces)
    assert "tfserving" in then["commands"]["study"]["flags"]["--server"]["choices"]
    assert lost_values(then, now) == []


def test_every_python_name_has_its_signature_and_its_members(interfaces):
    then, now = (each["python"] for each in interfaces)
    assert "all" in then["Study"]["members"]["trials"]["parameters"]
    assert lost_values(then, now) == []


@pytest.mark.parametrize("kind", ["study", "profile"])
def test_a_file_may_still_hold_every_key_and_value(old, new, kind):
    then, now = both(old, new, lambda release: json.loads(release.run("schema", kind).stdout))
    assert Schemas(then, now).narrowed() == []


def test_the_commands_in_its_manual_are_still_understood(old):
    pages = [old.source / "README.md", *old.source.glob("docs/*.md")]
    text = "".join(page.read_text() for page in pages).replace("\\\n", " ")
    text = "".join(re.findall(r"^```\w+\n(.*?)^```", text, re.M | re.S))
    lines = re.findall(r"^(?:\$ )?(?:sudo )?(?:\S*/)?autotune (.+)", text, re.M)
    assert len(lines) > 30
    for line in lines:
        parse(shlex.split(line.partition(" > ")[0], comments=True))


def test_the_files_that_it_came_with_are_read_whole(old):
    profiles = list(old.source.glob("profiles/*.yaml"))
    studies = list(old.source.glob("docs/examples/**/*.yaml"))
    assert profiles and studies
    for path in profiles:
        code = f"import autotune; print(autotune.load_profile({str(path)!r}).text())"
        then = yaml.safe_load(old.script("-c", code))
        assert lost_values(then, yaml.safe_load(autotune.load_profile(path).text())) == []
        assert autotune.load_profile(path.stem).settings
    for path in studies:
        assert read_document(path).check(StudySpec).server.kind


def test_its_demos_are_still_the_same_models(old, new):
    """A study knows its demo by a hash of the builder's file."""
    builders = list(old.source.glob("autotune/workloads/[!_]*.py"))
    assert builders
    for path in builders:
        assert (new.source / path.relative_to(old.source)).read_text() == path.read_text()
