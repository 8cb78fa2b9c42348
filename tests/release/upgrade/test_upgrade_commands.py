"""The commands that need no stored study give the JSON keys and exit codes that they gave."""

import csv
import json
import subprocess
from pathlib import Path

import pytest
import yaml

from autotune.host.machine.listener import free_ports, listeners
from tests.discover.models import BATCHING, write_model
from tests.host.trees import wait_until
from tests.release.upgrade.releases import both, lost_keys, old_toy_study

pytestmark = pytest.mark.release

BENCH = "bench --protocol http --input-data bodies.jsonl --warmup 0s --duration 300ms"


@pytest.fixture(autouse=True)
def files(old):
    study = old_toy_study(old, ".")
    profiles = {
        "toy": {"workers": 4, "kernel.sched_nr_migrate": 8},
        "lacking": {"cpu_governor": "performance"},
        "mistyped": {"kernel.sched_nr_migrate": "many"},
    }
    for name, settings in profiles.items():
        server = {"server": study["server"], "load": study["load"]} if name == "toy" else {}
        Path(f"{name}.yaml").write_text(
            yaml.safe_dump({"format": 1, "settings": settings} | server)
        )
    study["server"]["command"] += ["--fail-every", "1"]
    Path("failing.yaml").write_text(yaml.safe_dump(study))
    write_model(Path("sound"), BATCHING, "1/model.py")
    write_model(Path("faulty"), "max_batch_size: many")


@pytest.fixture
def server(old):
    (port,) = free_ports(1)
    command = [old.python, "-S", old.source / "tests/toy_server.py", "--port", str(port)]
    with subprocess.Popen(command) as process:
        try:
            wait_until(lambda: listeners(f"127.0.0.1:{port}"))
            yield process.pid, f"127.0.0.1:{port}"
        finally:
            process.kill()


def check_alike(old, new, line, code):
    """Runs a line with both releases, in which {own} is a name that the other does not use."""

    then, now = (
        release.run(*line.format(own=own).split(), "--json", expect=code).stdout
        for release, own in ((old, "then"), (new, "now"))
    )
    assert bool(then) == bool(now)
    if then:
        assert lost_keys(json.loads(then), json.loads(now)) == []


@pytest.mark.parametrize(
    ("line", "code"),
    [
        ("doctor", 0),
        ("doctor --server triton --model sound", 0),
        ("doctor --server triton --model faulty", 2),
        ("study --config study.yaml --dry-run --tune host,placement,server --seed 1", 0),
        ("study --config failing.yaml --name {own}", 2),
        ("study --config absent.yaml", 2),
        ("study --config study.yaml --trials many", 2),
        ("study --no-such-flag", 2),
        ("verify toy.yaml", 2),
        ("studies", 0),
        ("report absent", 2),
        ("export toy.yaml -o study.yaml", 2),
        ("export toy.yaml -o study.yaml/{own} --format server", 2),
        ("apply toy.yaml --dry-run", 0),
        ("apply lacking.yaml", 3),
        ("apply lacking.yaml --force --dry-run", 0),
        ("apply mistyped.yaml", 2),
        ("status", 0),
        ("revert", 0),
    ],
)
def test_a_command_ends_as_it_did(old, new, line, code):
    check_alike(old, new, line, code)


def test_every_format_exports_the_files_that_it_did(old, new):
    code = "from autotune.deploy.export import FORMATS; print(*FORMATS)"
    for format in old.script("-c", code).split():

        def export(release, format=format):
            output = Path("then" if release is old else "now", format)
            output.parent.mkdir(exist_ok=True)
            image = ("--image", "toy:1") if format in ("docker", "kubernetes") else ()
            done = release.json("export", "toy.yaml", "--format", format, "-o", output, *image)
            return done, {Path(file).relative_to(output) for file in done["files"]}

        (then, files_then), (now, files_now) = both(old, new, export)
        assert lost_keys(then, now) == []
        assert files_then <= files_now


def test_bench_and_init_read_a_running_server_as_they_did(old, new, server):
    pid, address = server
    check_alike(old, new, f"{BENCH} -u {address} --concurrency-range 1:2 -f {{own}}.csv", 0)
    then, now = (
        next(csv.reader(Path(f"{n}.csv").read_text().split("\n"))) for n in ("then", "now")
    )
    assert then == now[: len(then)]
    check_alike(old, new, f"{BENCH} -u {address} --request-rate 50", 0)
    check_alike(old, new, f"init --from-pid {pid} -o {{own}}.yaml", 0)
    load = ("--input-data", "bodies.jsonl", "--concurrency", 4)
    new.run("study", "--config", "then.yaml", *load, "--dry-run")


def test_bench_fails_as_it_did_where_nothing_listens(old, new):
    (port,) = free_ports(1)
    check_alike(old, new, f"{BENCH} -u 127.0.0.1:{port}", 1)
