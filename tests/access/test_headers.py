"""What -H and a URL put on the wire, and what is refused before anything is sent."""

import json

import grpc
import pytest

from autotune.errors import BadInput
from autotune.load.client.messages import Payload
from autotune.load.client.one_call import send_one
from autotune.load.drive.probe import Refused, probe
from autotune.load.preparing import _protocol_for, fetch_signature, prepare
from autotune.load.protocols.control import http_call, route_to
from autotune.load.protocols.loading import has_finished_loading
from autotune.load.protocols.protocol import NotReady
from tests.access.support import KEY, KEY_HEADER, grpc_server
from tests.load.servers import http_reply, http_server
from tests.load.support import QUICK, bodies, plain_bench
from tests.load.test_bench import flags
from tests.support import autotune


def first_request(**given):
    """Probes a server with these flags of `bench`, and gives the request that it saw."""
    seen = []
    with http_server(lambda request: seen.append(request) or http_reply()) as address:
        given["url"] = given.get("url", "{}").format(address)
        checked = flags(protocol="http", input_data=[bodies()], **given)
        target, address = checked.endpoint()
        probe(prepare(target, checked.load, None, 0), address, 30)
    return seen[0]


def test_headers_are_sent_with_their_variables_and_replace_our_own(monkeypatch):
    monkeypatch.setenv("TOKEN", " a$b ${API_KEY}\r\n")
    given = ["Authorization:Bearer ${TOKEN}", "host: api.test", "content-type: text/x", "At: 1:2"]
    headers = first_request(header=given).headers
    assert headers["Authorization"] == "Bearer a$b ${API_KEY}"
    assert (headers.get_all("Host"), headers.get_all("Content-Type")) == (["api.test"], ["text/x"])
    assert headers["At"] == "1:2"


@pytest.mark.parametrize(
    "url, path, posted_to",
    [
        ("http://{}/api/predict", None, "/api/predict"),
        ("{}/score", "/predict", "/predict"),
        ("{}/a b/predict?v=1", None, "/a%20b/predict?v=1"),
        ("{}/api", "/api/predict", "/api/predict"),
    ],
)
def test_plain_http_posts_to_the_urls_path_unless_the_flag_replaces_it(url, path, posted_to):
    assert first_request(url=url, path=path).path == posted_to


@pytest.mark.parametrize(
    "url, address, authority",
    [
        ("https://127.0.0.1", "127.0.0.1:443", "127.0.0.1"),
        ("HTTP://127.0.0.1/api", "127.0.0.1:80", "127.0.0.1"),
        ("grpcs://[::1]", "[::1]:443", "[::1]"),
        ("https://127.0.0.1:80", "127.0.0.1:80", "127.0.0.1:80"),
    ],
)
def test_a_scheme_has_its_usual_port(url, address, authority):
    target, found = flags(url=url, insecure=url.lower()[4] == "s").endpoint()
    assert (found, route_to(found, "/", target.access, grpc=False).authority) == (
        address,
        authority,
    )


@pytest.mark.parametrize("protocol", ["kserve-http", "tfserving-rest"])
def test_every_call_about_a_model_has_the_headers_and_the_prefix(protocol):
    seen = []

    def respond(request):
        seen.append((request.path.startswith("/team/v"), request.headers["X-API-Key"]))
        return http_reply(b"{}", 404)

    with http_server(respond) as address:
        url = f"{address}/team"
        target, _ = flags(protocol=protocol, url=url, header=[KEY_HEADER[1]]).endpoint()
        with pytest.raises(NotReady):
            fetch_signature(target, address, 30)
        has_finished_loading(target, address, 30)
        _protocol_for(target).statistics(address)
        _protocol_for(target).model_totals(address)
    assert len(seen) >= 3 and set(seen) == {(True, KEY)}


@pytest.mark.parametrize("protocol", ["kserve-grpc", "tfserving-grpc"])
def test_so_has_every_call_over_grpc_and_a_refusal_is_masked(protocol):
    seen = []

    def refuse(method, metadata, context):
        seen.append((method.startswith("/team/"), metadata["x-api-key"]))
        context.abort(grpc.StatusCode.UNAUTHENTICATED, f"who is {metadata['x-api-key']}?")

    with grpc_server(refuse) as address:
        url = f"{address}/team"
        target, _ = flags(protocol=protocol, url=url, header=[KEY_HEADER[1]]).endpoint()
        with pytest.raises(NotReady, match=r"UNAUTHENTICATED: who is \*+\?"):
            fetch_signature(target, address, 30)
        has_finished_loading(target, address, 30)
        _protocol_for(target).model_totals(address)
    assert len(seen) >= 2 and set(seen) == {(True, KEY)}


def test_only_the_load_asks_for_the_users_compression():
    given = {"header": ["accept-encoding: gzip"]}
    assert first_request(**given).headers["Accept-Encoding"] == "gzip"
    with http_server(lambda request: http_reply(request.headers["Accept-Encoding"].encode())) as at:
        access = flags(**given).endpoint()[0].access
        assert http_call(at, "GET", "/", 30, access).body == b"identity"


def test_long_metadata_arrives_whole():
    with grpc_server(lambda _, metadata, __: b"%d" % len(metadata["jwt"])) as address:
        target, _ = flags(transport="grpc", header=["JWT: " + "x" * 6000]).endpoint()
        route = route_to(address, "/test/Call", target.access, grpc=True)
        assert send_one(route, Payload(b"?"), 30) == b"6000"


@pytest.mark.parametrize(
    "header, said",
    [
        ("hunter2", "has no colon"),
        ("Bearer hunter2: x", "name is empty, or has a space"),
        (":authority: hunter2", "name is empty"),
        ("A: hunter2\r\nB: c", "a line break"),
        ("A: hunter2\u00e9", "not ASCII"),
        ("A: ${TWO_LINES}", "the variable TWO_LINES has a line break"),
        ("A: ${BLANK}", "BLANK, which is empty"),
        ("A: ${UNSET}", "The header A needs the variable UNSET, which is not set"),
        ("A: ${API_KEY:-hunter2}", "names no variable"),
        ("A: Bearer $API_KEY", "without braces"),
        ("Content-Length: 0", "autotune's to send"),
        ("Transfer-Encoding: chunked", "autotune's to send"),
        ("Connection: close", "gRPC has no metadata"),
        ("A: " + "x" * 20_000, "gRPC is sent 12,000 at most"),
        ("x-api-KEY: hunter2", "given twice"),
    ],
    ids=lambda text: text[:30],
)
def test_a_header_that_cannot_be_sent_is_refused_unquoted(header, said, monkeypatch):
    monkeypatch.setenv("TWO_LINES", "hunter2\nB: c")
    monkeypatch.setenv("BLANK", "\n")
    with pytest.raises(BadInput, match=said) as refusal:
        flags(transport="grpc", header=[KEY_HEADER[1], header]).endpoint()
    assert "hunter2" not in refusal.value.message + refusal.value.remedy


def test_a_login_in_the_url_is_refused_unquoted():
    with pytest.raises(BadInput, match="has a login") as refusal:
        flags(url="https://me:hunter2@localhost:1").endpoint()
    assert "hunter2" not in refusal.value.message


def test_a_variable_that_sudo_dropped_is_explained(monkeypatch):
    monkeypatch.setenv("SUDO_USER", "ann")
    with pytest.raises(BadInput) as refusal:
        flags(header=["A: ${UNSET}"]).endpoint()
    assert "sudo --preserve-env=UNSET" in refusal.value.remedy


def test_a_server_that_wants_a_key_gets_the_advice():
    with http_server(lambda _: http_reply(b"who?", 401)) as address:
        checked = flags(protocol="http", url=address, input_data=[bodies()])
        with pytest.raises(Refused) as refusal:
            probe(prepare(checked.endpoint()[0], checked.load, None, 0), address, 30)
    assert "-H 'X-API-Key: ${API_KEY}'" in refusal.value.remedy
    assert "-H 'Authorization: Bearer ${API_KEY}'" in refusal.value.remedy


def test_bench_sends_a_key_with_every_request_and_shows_it_nowhere():
    sent = set()

    def respond(request):
        sent.add(key := request.headers["Authorization"])
        body = json.dumps({"error": f"{key} is over its quota"}).replace("/", "\\/").encode()
        return http_reply(body, 429) if request.number else http_reply()

    with http_server(respond) as address:
        command = plain_bench(address, *QUICK, "--json", "-H", f"Authorization: Bearer {KEY}")
        done = autotune(*command, expect=(0, 1))
    (level,) = json.loads(done.stdout)["levels"]
    assert sent == {f"Bearer {KEY}"} and KEY not in done.stdout + done.stderr
    assert level["error_messages"] == {"HTTP 429": f"Bearer {'*' * len(KEY)} is over its quota"}
