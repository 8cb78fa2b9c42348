"""Short ways to put load on a test's own server."""

from pathlib import Path

from autotune.files.load_section import LoadSpec
from autotune.load.drive.destinations import Destination, Listeners
from autotune.load.drive.run import run_load
from autotune.load.preparing import prepare
from autotune.load.traffic import Target
from tests.support import DATA, autotune_json

QUICK = ("--warmup", "0s", "--duration", "0.2s")


def captured(name):
    return (DATA / "tfserving-captures" / name).read_bytes()


def bodies(text='{"x": 1}\n{"x": 2}\n'):
    Path("bodies.jsonl").write_text(text)
    return "bodies.jsonl"


def plain_traffic():
    return prepare(Target("http", ""), LoadSpec(input_data=bodies()), None, 0)


def load(to, traffic=None, options=None, **spec):
    """Runs a short load against an address, a list of them, or any `Destination`."""
    options = dict(options or {})
    if not isinstance(to, Destination):
        addresses = [to] if isinstance(to, str) else to
        to = Listeners(addresses, processes=options.pop("processes", None))
    spec = LoadSpec(**{"warmup": "0s", "duration": "0.2s"} | spec)
    return run_load(traffic or plain_traffic(), to, spec, **options)


def plain_bench(address, *flags):
    return ("bench", "--protocol", "http", "-u", address, "--input-data", bodies(), *flags)


def level(address, *flags, **options):
    (only,) = autotune_json(*plain_bench(address, *flags), **options)["levels"]
    return only
