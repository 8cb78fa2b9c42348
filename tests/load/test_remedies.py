"""An error that other inputs would not cure gets its own remedy, at once."""

import json

import grpc
import pytest

from autotune.files.load_section import LoadSpec
from autotune.load.drive.probe import Refused, probe
from autotune.load.preparing import fetch_signature, prepare
from autotune.load.protocols.loading import has_finished_loading
from autotune.load.protocols.protocol import NeverReady, NotReady, Target
from autotune.load.protocols.tf_protos import get_model_status_pb2
from autotune.load.replies.remedies import remedy_for
from tests.load.servers import grpc_server, http_reply, http_server
from tests.load.support import QUICK, captured, plain_bench, plain_traffic
from tests.servers.faulty_models import FAULTS
from tests.servers.support import CASES
from tests.support import autotune

GRPC = Target("tfserving-grpc", "wide_deep")
XLA = (CASES["grpc_jit_model"]["grpc_status"], CASES["grpc_jit_model"]["message"])
NO_OP = ("NOT_FOUND", FAULTS["missing_op"]["message"])
TOO_LARGE = ("INVALID_ARGUMENT", "Task size 33 is larger than maximum input batch size 32")
NO_THREAD = ("RESOURCE_EXHAUSTED", "Server Threadpool Exhausted")
NO_ROOM = tuple(CASES["batching_split_without_sizes"]["predict"].values())


def failing(status, words):
    return lambda _, call: call.abort(grpc.StatusCode[status], words)


def tfserving(fault, good=lambda number: False):
    """Describes the captured model, and fails each Predict whose number is not `good`."""
    calls = []

    def predict(request, call):
        calls.append(request)
        if good(len(calls)):
            return captured("predict_wide_deep.response.pb")
        return failing(*fault)(request, call)

    metadata = captured("metadata_wide_deep.response.pb")
    return grpc_server({"Predict": predict, "GetModelMetadata": lambda *_: metadata})


def bench(address, **options):
    words = ("--protocol", "tfserving-grpc", "-u", address, "-m", "wide_deep", "-b", 2, *QUICK)
    return autotune("bench", *words, "--json", **options)


def probe_grpc(address):
    signature = fetch_signature(GRPC, address, 10)
    probe(prepare(GRPC, LoadSpec(batch_size=2), signature, 0), address, 10)


@pytest.mark.parametrize(
    ("fault", "code", "remedy"),
    [
        (XLA, 1, "--xla_cpu_compilation_enabled=true"),
        (NO_OP, 1, "has the operation Softplux"),
        (TOO_LARGE, 2, "-b 32"),
    ],
)
def test_bench_ends_at_the_first_request_with_the_remedy(fault, code, remedy):
    with tfserving(fault) as address:
        done = bench(address, expect=code)
    assert remedy in done.stderr
    assert "--input-data" not in done.stderr and "does not serve" not in done.stderr
    assert json.loads(done.stdout)["levels"][0]["errors"] == 1


@pytest.mark.parametrize(
    ("fault", "remedy"), [(NO_THREAD, "--grpc_max_threads"), (TOO_LARGE, "-b 32")]
)
def test_errors_during_the_load_get_the_remedy_too(fault, remedy):
    with tfserving(fault, good=lambda number: number % 2) as address:
        (level,) = json.loads(bench(address).stdout)["levels"]
    assert level["requests"] and remedy in " ".join(level["warnings"])


def test_a_load_with_no_success_gets_the_remedy_once():
    with tfserving(NO_THREAD) as address:
        said = bench(address, expect=1).stderr
    assert said.count("--grpc_max_threads") == 1 and "--input-data" not in said


@pytest.mark.parametrize(
    ("fault", "remedy"),
    [
        (XLA, "server.args"),
        (NO_OP, "Softplux"),
        (NO_ROOM, "max_enqueued_batches"),
        (("NOT_FOUND", "Resource t does not exist. [[{{node lookup}}]]"), "Export it again"),
        (("UNAUTHENTICATED", "still loading the keys"), "credentials"),
        (("PERMISSION_DENIED", ""), "credentials"),
        (("UNIMPLEMENTED", "Method not found!"), "--protocol"),
        (("UNIMPLEMENTED", "Cast string to float is not supported"), "--input-data"),
    ],
)
def test_a_probe_does_not_call_these_not_ready(fault, remedy):
    with tfserving(fault) as address, pytest.raises(Refused) as error:
        probe_grpc(address)
    assert remedy in error.value.remedy


def test_a_header_that_fastapi_misses_is_not_blamed_on_the_bodies():
    said = b'{"detail":[{"type":"missing","loc":["header","x-api-key"],"msg":"Field required"}]}'
    with http_server(lambda _: http_reply(said, 422)) as address, pytest.raises(Refused) as error:
        probe(plain_traffic(), address, 10)
    assert "the header x-api-key. Give it with -H" in error.value.remedy


def test_a_probe_outlasts_a_busy_moment():
    with tfserving(NO_THREAD, good=lambda number: number > 3) as address:
        probe_grpc(address)
    with tfserving(("UNAVAILABLE", "later")) as address, pytest.raises(NotReady):
        probe_grpc(address)


@pytest.mark.parametrize("status", [401, 403])
@pytest.mark.parametrize("protocol", ["kserve-http", "tfserving-rest"])
def test_http_metadata_that_wants_credentials(protocol, status):
    with http_server(lambda _: http_reply(b'{"error": "no token"}', status)) as address:
        with pytest.raises(NeverReady, match=f"refused a call: HTTP {status}: no token") as error:
            fetch_signature(Target(protocol, "m"), address, 10)
        with pytest.raises(Refused) as refused:
            probe(plain_traffic(), address, 10)
    assert "wants credentials" in error.value.remedy == refused.value.remedy


@pytest.mark.parametrize("status", ["UNAUTHENTICATED", "PERMISSION_DENIED"])
@pytest.mark.parametrize("protocol", ["kserve-grpc", "tfserving-grpc"])
def test_grpc_metadata_that_wants_credentials(protocol, status):
    methods = dict.fromkeys(("ModelMetadata", "GetModelMetadata"), failing(status, "no token"))
    with grpc_server(methods) as address, pytest.raises(NeverReady, match=status) as error:
        fetch_signature(Target(protocol, "m"), address, 10)
    assert "wants credentials" in error.value.remedy


def test_bench_names_credentials_and_their_flag():
    with http_server(lambda _: http_reply(b"", 401)) as address:
        for words, code in ((("bench", "-u", address, "-m", "m"), 1), (plain_bench(address), 2)):
            error = autotune(*words, expect=code).stderr.partition("Error: ")[2]
            assert "HTTP 401" in error and "wants credentials" in error and " -H " in error


@pytest.mark.parametrize(
    ("protocol", "server"),
    [
        ("kserve-grpc", lambda: grpc_server({})),
        ("tfserving-grpc", lambda: grpc_server({})),
        ("kserve-http", lambda: grpc_server({})),
        ("tfserving-grpc", lambda: http_server(lambda _: http_reply())),
    ],
)
def test_another_protocol_is_not_waited_for(protocol, server):
    with server() as address, pytest.raises(NeverReady) as error:
        fetch_signature(Target(protocol, "m"), address, 10)
    assert "--protocol" in error.value.remedy


def test_a_missing_operation_over_rest_is_no_bad_input():
    def respond(request):
        if request.path.endswith("/metadata"):
            return http_reply(captured("rest_metadata_wide_deep.json"))
        return http_reply(json.dumps({"error": NO_OP[1]}).encode(), FAULTS["missing_op"]["http"])

    with http_server(respond) as address:
        words = ("bench", "--protocol", "tfserving-rest", "-u", address, "-m", "m")
        assert "has the operation Softplux" in autotune(*words, expect=1).stderr


def in_state(state):
    reply = get_model_status_pb2.GetModelStatusResponse(model_version_status=[{"state": state}])
    return {"GetModelStatus": lambda *_: reply.SerializeToString()}


@pytest.mark.parametrize(
    ("methods", "finished"),
    [
        (
            {"GetModelStatus": failing("NOT_FOUND", CASES["grpc_status_wrong_model"]["message"])},
            True,
        ),
        (in_state("AVAILABLE"), True),
        (in_state("LOADING"), False),
        ({}, False),
    ],
)
def test_tfservings_status_says_whether_a_model_may_yet_come(methods, finished):
    with grpc_server(methods) as address:
        assert has_finished_loading(GRPC, address, 10) == finished


def test_a_name_in_the_servers_words_is_no_status():
    assert remedy_for("HTTP 400", "input HTTP 401: is unknown") is None
