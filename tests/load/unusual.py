"""Unusual requests that TF Serving takes, each with the outputs that it must get."""

import fcntl
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from autotune.files.load_section import LoadSpec
from autotune.load.drive.probe import probe
from autotune.load.preparing import fetch_signature, prepare
from autotune.load.traffic import Target
from tests.load.logs import bodies_file, example, floats, log_file
from tests.load.support import load

GRPC, REST = "tfserving-grpc", "tfserving-rest"
BOTH = (GRPC, REST)
RANKING = {"inputs": {"user": [[1, 2]], "items": [[1, 2], [3, 4], [5, 6]]}}
RANKED = {"y": [[1, 4], [3, 8], [5, 12]], "z": [[2, 4], [4, 6], [6, 8]]}
EXAMPLES = {"context": {"bias": 0.5}, "examples": [{"x": 1.0}, {"x": [2.0]}]}
CLASSES = {"classes": [["up", "down"]] * 2, "scores": [[1.5, -1.5], [2.5, -2.5]]}


def logged(call, signature, **request):
    return {f"{call}_log": {"request": {"model_spec": {"signature_name": signature}} | request}}


def examples(call):
    return logged(call, call, input={"example_list": {"examples": [example(1.5), example(2.5)]}})


FILTERED = logged(
    "predict", "", inputs=dict.fromkeys(("user", "items"), floats(1, 2)), output_filter=["z"]
)
# The protocols that carry it, its signature, the request, and its outputs.
CASES = {
    "unequal first sizes": (BOTH, None, RANKING, RANKED),
    "instances": (
        BOTH,
        None,
        {"instances": [{"user": [1, 2], "items": [1, 2]}]},
        {"y": [[1, 4]], "z": [[2, 4]]},
    ),
    "unread input": (BOTH, None, {"inputs": RANKING["inputs"] | {"more": 1}}, RANKED),
    "output filter": ((GRPC,), None, FILTERED, {"z": [[2, 2]]}),
    "unlisted size": (BOTH, "pair", {"instances": [[1, 2, 3]]}, {"y": [[1, 2, 3]]}),
    "unlisted rank": (BOTH, "pair", {"inputs": 7}, {"y": 7}),
    "scalar": (BOTH, "scalar", {"inputs": 3.5}, {"y": 3.5}),
    "unknown rank": (BOTH, "any", {"inputs": [[[1]], [[2]]]}, {"y": [[[1]], [[2]]]}),
    "scalar of unknown rank": (BOTH, "any", {"inputs": 2}, {"y": 2}),
    "no values": (BOTH, "any", {"inputs": [[], []]}, {"y": [[], []]}),
    "no rows": ((GRPC,), "pair", logged("predict", "pair", inputs={"x": floats(0, 2)}), {"y": []}),
    "implied zeros": (
        BOTH,
        "pair",
        logged("predict", "pair", inputs={"x": floats(1, 2) | {"float_val": []}}),
        {"y": [[0, 0]]},
    ),
    "half": ((GRPC,), "half", {"inputs": [[0.5, 3]]}, {"y": [[0.5, 3]]}),
    "bfloat": ((GRPC,), "bfloat", {"inputs": [[0.5, 1.003]]}, {"y": [[0.5, 1]]}),
    "b64": (BOTH, "bytes", {"instances": [{"b64": "YWI="}, "é"]}, {"y": ["ab", "é"]}),
    "classify body": (BOTH, "classify", EXAMPLES, CLASSES),
    "classify log": (BOTH, "classify", examples("classify"), CLASSES),
    "regress body": (BOTH, "regress", EXAMPLES, {"outputs": [1.5, 2.5]}),
    "regress log": (BOTH, "regress", examples("regress"), {"outputs": [1.5, 2.5]}),
}


@pytest.fixture(scope="session")
def unusual_model(run_folder):
    base = run_folder / "unusual"
    with open(run_folder / "unusual.lock", "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not base.exists():
            builder = Path(__file__).with_name("build_unusual_model.py")
            subprocess.run([sys.executable, builder, base / "1"], check=True)
    return base


def outputs_from(address, protocol, signature, request):
    """Puts a short load of one request on the model `m`, and gives the outputs of a reply."""
    is_log = next(iter(request)).endswith("_log")
    spec = LoadSpec(input_data=(log_file if is_log else bodies_file)(request))
    target = Target(protocol, "m", signature=signature)
    traffic = prepare(target, spec, fetch_signature(target, address, 10), 0)
    probe(traffic, address, 30)
    result = load(address, traffic, concurrency=1, duration="50ms")
    assert result.measurement.error_messages == {}
    as_text = np.frompyfunc(lambda each: each.decode() if isinstance(each, bytes) else each, 1, 1)
    outputs = traffic.decode(result.replies[0][0])
    return {name: np.asarray(as_text(array)).tolist() for name, array in outputs.items()}


def check_every_case(address, protocol):
    cases = {name: case[1:] for name, case in CASES.items() if protocol in case[0]}
    got = {name: outputs_from(address, protocol, *case[:2]) for name, case in cases.items()}
    assert got == {name: case[2] for name, case in cases.items()}
