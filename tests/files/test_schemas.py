"""The published schemas take what the readers take, and catch the usual mistakes."""

import json
import re
import subprocess
import sys
from pathlib import Path

import pytest
import yaml
from jsonschema import Draft202012Validator

from autotune.files.profile import read_profile
from autotune.files.schema import RECORDS, generate, schema_text
from tests.files.support import STUDY, changed, refusal, save, study
from tests.support import REPO, autotune

PROFILE = (REPO / "profiles" / "wide-deep-demo.yaml").read_text()


def faults(text, name="study"):
    validator = Draft202012Validator(json.loads(schema_text(name)))
    return [error.json_path for error in validator.iter_errors(yaml.safe_load(text))]


def keys_in(part):
    if isinstance(part, dict):
        yield from part.get("properties", {}).items()
    for inner in part.values() if isinstance(part, dict) else part:
        if isinstance(inner, dict | list):
            yield from keys_in(inner)


@pytest.mark.parametrize("name", RECORDS)
def test_the_schema_is_current_valid_and_described(name):
    assert schema_text(name) == generate(name), "run `python -m autotune.files.schema`"
    schema = json.loads(schema_text(name))
    Draft202012Validator.check_schema(schema)
    assert schema["$schema"] == Draft202012Validator.META_SCHEMA["$id"]
    keys = list(keys_in(schema))
    assert {"kind", "p99", "read_only"} < dict(keys).keys()
    assert [key for key, part in keys if not part.get("description")] == []


def test_every_example_fits():
    files = [*REPO.glob("docs/examples/**/*.yaml"), *REPO.glob("profiles/*.yaml")]
    texts = [path.read_text() for path in files]
    for page in (REPO / "README.md", *REPO.glob("docs/**/*.md")):
        blocks = re.findall(r"^```yaml\n(.*?)^```", page.read_text(), re.MULTILINE | re.DOTALL)
        texts += [block for block in blocks if "ansible" not in block]
    assert len(texts) > 10
    for text in texts:
        assert faults(text, "profile" if "format: 1" in text else "study") == [], text


def test_what_init_writes_fits():
    listen = "import socket; s = socket.create_server(('127.0.0.1', 0)); print(flush=True); input()"
    argv, pipe = [sys.executable, "-S", "-c", listen], subprocess.PIPE
    with subprocess.Popen(argv, stdin=pipe, stdout=pipe, stderr=pipe) as server:
        server.stdout.readline()
        autotune("init", "--from-pid", server.pid, "-o", "study.yaml")
    assert "concurrency: FILL_IN" in (text := Path("study.yaml").read_text())
    assert faults(text) == []


def test_what_export_writes_fits():
    limits = "slo: {p99: 1.5ms}\nmemory_limit: 8GB\nmax_error_rate: 0.001%\n"
    assert faults(read_profile(save(PROFILE + limits))[0].text(), "profile") == []


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("1000", '"1_000"'),
        ("kind: command", "kind: Command"),
        ("[host, server]", "host"),
        ('[./serve.sh, --port, "{port}", --workers, "{workers}"]', "./serve.sh {port}"),
        ("{low: 1, high: 8, log: true}", "[1, a, true]"),
        ("{low: 1, high: 8, log: true}", "4"),
        ("{p50: 1.5ms, p99: 20ms}", "p50=1.5ms, p99=20 ms"),
        ("90s", "1m30s\nrows:"),
        ("8GB", "8 GiB"),
        ("0.5%", "0.005"),
        ("0,2", "[0, 2]"),
        ("[3, 224]", "128"),
        ("ranker", "ranker\n  container: {mounts: 'a:/b:ro', ulimits: {memlock: -1}}"),
    ],
)
def test_what_the_reader_takes_fits(old, new):
    study(text := changed(old, new))
    assert faults(text) == []


@pytest.mark.parametrize(
    ("old", "new", "where"),
    [
        ("time_budget", "budget", "$"),
        ("  protocol", "  protocl", "$.server"),
        ("  kind: command\n", "", "$.server"),
        ("kind: command", "kind: nginx", "$.server.kind"),
        ('"{port}"', "{port}", "$.server.command"),
        ("[host, server]", "[kernel]", "$.tune"),
        ("low: 1, high: 8", "min: 1, high: 8", "$.space"),
        ("{low: 1, high: 8, log: true}", "[]", "$.space"),
        ("1000", "10001", "$.load"),
        ("1000", "1,5", "$.load"),
        ("1000", "1.5", "$.load"),
        ("20ms", "20", "$.slo"),
        ("p99", "p42", "$.slo"),
        ("8GB", "8", "$.memory_limit"),
        ("0.5%", "5", "$.max_error_rate"),
        ("max-rate", "fastest", "$.objective"),
    ],
)
def test_a_mistake_that_the_reader_refuses_does_not_fit(old, new, where):
    assert "line" in refusal(study, text := changed(old, new))
    assert faults(text) == [where]


def test_a_profile_needs_its_format_and_settings():
    assert faults("format: 1\nsettings: {a: 1}", "profile") == []
    assert faults("format: 2\nsettings: {}", "profile") == ["$.format", "$.settings"]
    assert faults("settings: {a: [1, 2]}", "profile") == ["$.settings.a", "$"]
    assert faults(STUDY, "profile")
    assert faults(PROFILE, "study") == ["$"]
