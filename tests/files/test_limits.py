"""Each limit is stated, lets through what reaches it, and refuses more without the memory."""

import io
import os
import re
import tracemalloc
import zipfile
from pathlib import Path

import numpy as np
import pytest
from typer.testing import CliRunner

from autotune.cli.main import app
from autotune.files import limits, load_section
from autotune.files.load_section import LoadSpec
from autotune.files.profile import read_profile
from autotune.files.reading import read_document
from autotune.files.text import read_bytes
from autotune.load.drive import levels as sweep
from autotune.load.inputs import sentences
from autotune.load.inputs.bodies import read_bodies
from autotune.load.inputs.request import MOST_REQUESTS
from autotune.load.inputs.requests import make_requests
from autotune.load.tensors import Signature, TensorSpec
from autotune.servers.kinds.tfserving.saved_model import MOST_GRAPH_BYTES
from autotune.servers.pbtxt.file import LARGEST
from autotune.servers.pbtxt.syntax import DEEPEST
from autotune.study.modes.job_lines import MOST_INPUT_BYTES, read_lines
from autotune.study.results import capacity
from tests.files.support import FOLDER, refusal, save, study, tensor_of, warm_up_file
from tests.support import REPO, autotune, toy_study

PBTXT = "`config.pbtxt`, batching file, `models.config`"
STATED = {
    ("Study file, profile", "Size"): limits.MOST_YAML_BYTES,
    ("Study file, profile", "Levels"): limits.MOST_YAML_DEPTH,
    ("Study file, profile", "Keys"): limits.MOST_YAML_VALUES,
    (PBTXT, "Size"): LARGEST,
    (PBTXT, "Levels"): DEEPEST,
    ("SavedModel", "Size"): MOST_GRAPH_BYTES,
    ("Input data", "Size, also"): limits.MOST_DATA_BYTES,
    ("Input data", "Size, for a command"): MOST_INPUT_BYTES,
    ("Input data", "Levels"): limits.MOST_JSON_DEPTH,
    ("Request", "Size"): limits.MOST_DATA_BYTES,
    ("Request", "Dimensions"): limits.MOST_DIMENSIONS,
    ("Request", "Rows"): limits.MOST_REQUEST_ROWS,
    ("Request", "Sentences"): sentences.MOST_BATCH,
    ("Request", "Tokens"): limits.MOST_TOKENS,
    ("Load", "Requests in flight"): load_section.MOST_CONCURRENCY,
    ("Load", "Requests a second"): load_section.MOST_RATE,
    ("Load", "Parts"): load_section.MOST_PARTS,
    ("Load", "Requests in a burst"): load_section.MOST_BURST,
    ("Load", "Levels"): sweep.MOST_LEVELS,
    ("Log of arrivals", "Size"): limits.MOST_DATA_BYTES,
    ("Bulk job", "Rows"): limits.MOST_JOB_ROWS,
    ("Sizing", "Target"): capacity.MOST_TARGET,
    ("Any time", "Days"): limits.MOST_SECONDS / 86_400,
}


def test_the_page_states_the_limits_that_hold():
    page = (REPO / "docs/reference/limits.md").read_text()
    rows = re.findall(r"^\| (.+) \| (.+) \| ([\d,]+)( MiB| GiB)? \|$", page, re.MULTILINE)
    for (of, what, number, unit), ((wanted_of, start), most) in zip(
        rows, STATED.items(), strict=True
    ):
        stated = int(number.replace(",", "")) * {"": 1, " MiB": 2**20, " GiB": 2**30}[unit]
        assert (of, what[: len(start)], stated) == (wanted_of, start, most)
    assert f"| Headroom | {capacity.MOST_HEADROOM:,.0%} |" in page
    assert f"The least rate is {load_section.LEAST_RATE} " in page
    assert f"The first {MOST_REQUESTS:,} |" in page
    assert f"A sample of {sentences.POOL}," in page


def cheap_refusal(read, *arguments, **options):
    tracemalloc.start()
    try:
        said = refusal(read, *arguments, **options)
        assert tracemalloc.get_traced_memory()[1] < 2**25
    finally:
        tracemalloc.stop()
    return said


def requests(dtype, taken, content=None, **load):
    if content is not None:
        load["input_data"] = str(save(content, "input"))
    model = Signature((TensorSpec("x", dtype, taken),), (), batched=True)
    return make_requests(LoadSpec(**load), model, None, 0)[0]


def translate(path):
    save('["a"]', "shared_vocabulary.json")
    return sentences.sentence_requests(LoadSpec(input_data=str(path)), FOLDER, 0)


@pytest.mark.parametrize(
    ("read", "name", "most"),
    [
        (read_document, "study.yaml", limits.MOST_YAML_BYTES),
        (read_profile, "profile.yaml", limits.MOST_YAML_BYTES),
        (lambda path: requests("FP32", None, input_data=str(path)), "in", limits.MOST_DATA_BYTES),
        (read_bodies, "bodies.jsonl", limits.MOST_DATA_BYTES),
        (read_bodies, "body.png", limits.MOST_DATA_BYTES),
        (translate, "sentences.txt", limits.MOST_DATA_BYTES),
        (read_lines, "lines.txt", MOST_INPUT_BYTES),
    ],
)
def test_a_file_that_is_too_large_is_not_read(read, name, most):
    os.truncate(path := save("", name), most + 1)  # it takes no space
    assert f"{name} is larger than the limit" in cheap_refusal(read, path)


def test_a_file_may_reach_its_limit_and_an_endless_one_ends_there():
    assert len(read_bytes(save(bytes(2**20)), 2**20)) == 2**20
    assert "larger than the limit of 1 MiB" in cheap_refusal(read_document, Path("/dev/zero"))


def test_yamls_nesting_and_aliases():
    def nested(levels):
        return save("a: " + "[" * (levels - 1) + "1" + "]" * (levels - 1))

    assert str(read_document(nested(20)).data["a"]).count("[") == 19
    for levels in (21, 100_000):
        assert "over 20 levels" in refusal(read_document, nested(levels))
    assert "over 20 levels" in refusal(read_document, save("a: &a {<<: *a}"))
    tenfold = "".join(f"k{n + 1}: &k{n + 1} [{f'*k{n}, ' * 10}]\n" for n in range(9))
    for text in ("k0: &k0 1\n" + tenfold, "a:\n" + "- 1\n" * 200_000):
        assert "20,000 values" in refusal(read_document, save(text))


def test_jsons_nesting():
    def nested(levels):
        return save("[" * levels + "]" * levels, "body.json")

    assert read_bodies(nested(100))[0][0].body.count(b"[") == 100
    for levels in (101, 100_000):
        assert "line 1: it is nested over 100 levels" in refusal(read_bodies, nested(levels))


def test_a_tensors_dimensions():
    def nested(levels):
        return '{"inputs": ' + "[" * levels + "1" + "]" * levels + "}"

    assert requests("FP32", None, nested(31))[0].inputs["x"].ndim == 31
    assert "x has over 31 dimensions" in refusal(requests, "FP32", None, nested(32))
    assert requests("FP32", None, shape={"x": [1] * 31})[0].inputs["x"].ndim == 32


@pytest.mark.parametrize(
    ("dtype", "shape", "content"),
    [
        ("FP32", (-1, 269), None),
        ("BYTES", (-1, 100), None),
        ("FP32", (-1, 269), f'{{"instances": [{[1] * 269}]}}'),
        ("BYTES", (-1,), f'{{"instances": ["{"a" * 1100}"]}}'),
    ],
    ids=["numbers", "strings", "a file's numbers", "a file's strings"],
)
def test_a_request_that_is_too_large_is_not_made(dtype, shape, content):
    said = cheap_refusal(requests, dtype, shape, content, batch_size=limits.MOST_REQUEST_ROWS)
    assert "One request would take over 1.0 GiB. Lower --batch-size" in said


def test_a_small_file_that_stands_for_too_much_is_not_filled_out():
    tensor = tensor_of(np.zeros((1, 1), np.float32))
    tensor.tensor_content, tensor.tensor_shape.dim[1].size = b"", 2**28 + 1
    tensor.float_val.append(1)
    said = cheap_refusal(requests, "FP32", None, warm_up_file(tensor))
    assert "request 1: x takes the file past 1.0 GiB" in said

    with zipfile.ZipFile(packed := io.BytesIO(), "w") as archive:
        archive.writestr("x.npy", b"")
        archive.getinfo("x.npy").file_size = limits.MOST_DATA_BYTES + 1
    assert "unpacks to over 1.0 GiB" in cheap_refusal(requests, "FP32", None, packed.getvalue())

    stated = '{"data": [{"x": {"content": [1], "shape": [65536, 65536]}}]}'
    assert "the shape of x is too large" in cheap_refusal(requests, "FP32", None, stated)


@pytest.mark.parametrize(
    ("line", "most", "words"),
    [
        ("load: {concurrency: %d}", 10_000, "is outside 1 to 10,000"),
        ("load: {request_rate: %d}", 10**6, "is outside 0.01 to 1,000,000"),
        ("load: {batch_size: %d}", 10**6, "is outside 1 to 1,000,000"),
        ("load: {batch_size: 1024, shape: {x: [1024, %d]}}", 1024, "would take over 1.0 GiB"),
        ("rows: %d", 10**15, "is outside"),
        ("time_budget: %d days", 365, "is over a year"),
    ],
)
def test_a_key_may_reach_its_limit_and_not_pass_it(line, most, words):
    text = "server: {kind: triton}\n" + line
    assert study(text % most).plain().keys() == {"server", line.partition(":")[0]}
    assert re.search(f"line 2: .*{words}", refusal(study, text % (most + 1)))


def bench(*flags):
    """Nothing listens there, and no refusal may need anything to."""
    words = ["bench", "-u", f"unix:{Path.cwd()}/none", "--protocol", "http", *flags]
    CliRunner().invoke(app, words, catch_exceptions=False)


@pytest.mark.parametrize(
    ("flag", "most", "more"),
    [
        ("--concurrency", "10000", "10001"),
        ("--request-rate", "1e6", "1000001"),
        ("--request-rate", "0.01", "0.009"),
        ("--concurrency-range", "9999:10000", "9999:10001"),
        ("--concurrency-range", "1:1000", "1:1001"),
        ("--request-rate-range", "1:1e6:1e5", "1:1e7:1e6"),
        ("--request-rate-range", "1:2:0.01", "1:2:1e-300"),
        ("--batch-size", "1000000", "1000001"),
        ("--duration", "365d", "1e30s"),
        ("--timeout", "24h", "25h"),
        ("--max-trials", "1000", "1001"),
        ("--client-processes", "256", "257"),
    ],
)
def test_a_flag_of_bench_may_reach_its_limit_and_not_pass_it(flag, most, more):
    assert refusal(bench, flag, most).startswith("Plain http has no signature")  # the next check
    assert refusal(bench, flag, more).startswith(f"{flag}: ")


def test_a_shapes_dimensions():
    assert "--shape: has over 31 dimensions" in refusal(bench, "--shape", "x:" + "1," * 31 + "1")


def test_a_study_past_a_limit_starts_nothing(tmp_path):
    server = {"kind": "command", "command": ["touch", "{port}", "started", "{workers}"]}
    path = toy_study(tmp_path, server=server | {"protocol": "kserve-http", "model_name": "m"})
    os.truncate("bodies.jsonl", limits.MOST_DATA_BYTES + 1)
    assert (
        "larger than the limit of 1.0 GiB" in autotune("study", "--config", path, expect=2).stderr
    )
    assert not Path("started").exists()
    assert not Path("results").exists()
