"""TLS against real servers: uvicorn for HTTP, and grpcio's for gRPC."""

import socket
import ssl
import threading
import time
from contextlib import closing, suppress
from pathlib import Path

import grpc
import pytest

from autotune.errors import AutotuneError, BadInput
from autotune.load.client import hangups
from autotune.load.client.messages import Payload
from autotune.load.client.one_call import send_one
from autotune.load.client.pool import Pool
from autotune.load.drive.probe import probe
from autotune.load.preparing import fetch_signature, prepare
from autotune.load.protocols.control import route_to
from tests.access.support import KEY_HEADER, grpc_server, uvicorn
from tests.load.servers import http_reply
from tests.load.support import QUICK, bodies, level
from tests.load.test_bench import flags
from tests.load.test_http2 import Ends


@pytest.fixture(scope="module")
def port(certificates):
    with uvicorn("--ssl-certfile", certificates.server) as (port, _):
        yield port


@pytest.fixture(scope="module")
def cleartext():
    with uvicorn() as (port, _):
        yield port


def first_call(protocol, url, **given):
    """Makes the first call that `bench` would: the timed path's, or that of a signature."""
    checked = flags(
        protocol=protocol, url=url, input_data=[bodies()], header=KEY_HEADER[1:], **given
    )
    target, address = checked.endpoint()
    if protocol == "http":
        return probe(prepare(target, checked.load, None, 0), address, 30)
    return fetch_signature(target, address, 30)


def refusal_of(*arguments, **given):
    with pytest.raises(AutotuneError) as refusal:
        first_call(*arguments, **given)
    return f"{refusal.value.message} {refusal.value.remedy}"


def test_bench_loads_uvicorn_with_requests_and_replies_of_many_records(port, certificates):
    command = (*QUICK, *KEY_HEADER, "--cacert", certificates.ca, "--concurrency", "3")
    Path("large.jsonl").write_text(f'"{"x" * 300_000}"\n')
    figures = level(f"https://localhost:{port}", *command, "--input-data", "large.jsonl")
    assert figures["requests"] > figures["errors"] == 0


@pytest.mark.parametrize("protocol", ["http", "kserve-http"])
def test_a_certificate_is_checked_unasked_and_each_mistake_has_its_remedy(
    protocol, port, cleartext, certificates
):
    assert "--cacert FILE" in refusal_of(protocol, f"https://localhost:{port}")
    assert "--tls-name" in refusal_of(protocol, f"127.0.0.1:{port}", cacert=certificates.ca)
    assert "speaks TLS. Begin its URL with https://" in refusal_of(protocol, f"localhost:{port}")
    assert "does not speak TLS" in refusal_of(protocol, f"localhost:{cleartext}", insecure=True)


def test_another_name_no_check_or_the_systems_authorities_let_it_in(
    port, certificates, monkeypatch
):
    url = f"https://127.0.0.1:{port}"
    first_call("http", url, cacert=certificates.ca, tls_name="api.test")
    first_call("http", url, insecure=True)
    monkeypatch.setenv("SSL_CERT_FILE", certificates.ca)
    first_call("http", url, tls_name="api.test")


@pytest.fixture(scope="module")
def grpc_address(certificates):
    """Of a server that also asks for the client's certificate."""
    pem, authority = Path(certificates.server).read_bytes(), Path(certificates.ca).read_bytes()
    credentials = grpc.ssl_server_credentials([(pem, pem)], authority, require_client_auth=True)
    with grpc_server(lambda *_: b"y" * 100_000, credentials) as address:
        yield address.replace("127.0.0.1", "localhost")


def test_grpc_with_a_clients_certificate(grpc_address, certificates):
    given = {"cacert": certificates.ca, "cert": certificates.client}
    target, address = flags(transport="grpc", url=grpc_address, **given).endpoint()
    route = route_to(address, "/test/Call", target.access, grpc=True)
    assert send_one(route, Payload(b"x" * 200_000), 30) == b"y" * 100_000


def test_mistakes_over_grpc_have_their_remedies(grpc_address, certificates):
    assert "--cacert FILE" in refusal_of("kserve-grpc", grpc_address, tls=True)
    assert "speaks TLS" in refusal_of("kserve-grpc", grpc_address)
    assert "client's certificate" in refusal_of("kserve-grpc", grpc_address, cacert=certificates.ca)


@pytest.mark.parametrize(
    "given, said",
    [
        ({"cacert": "absent.pem"}, "Cannot read .*absent.pem: No such file"),
        ({"cacert": "text.pem"}, "holds no certificate"),
        ({"cacert": ""}, "--cacert is empty"),
        ({"cert": "text.pem", "insecure": True}, "Cannot use .*text.pem"),
        ({"key": "text.pem"}, "--key: a key needs its certificate"),
        ({"tls_name": "api.test:443"}, "--tls-name: not a host's name"),
    ],
)
def test_a_bad_setting_is_refused_before_any_call(given, said):
    Path("text.pem").write_text("no certificate\n")
    with pytest.raises(BadInput, match=said):
        flags(**given).endpoint()


def test_a_request_that_crossed_the_end_of_an_idle_session_is_sent_again(certificates, monkeypatch):
    monkeypatch.setattr(hangups, "_CROSSING_S", 600)
    monkeypatch.setattr(hangups, "_USUAL_IDLE_S", 0)
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(certificates.server)

    def serve(listener):
        """Ends TLS in place of a second reply, and leaves it to the client to close the socket."""
        for _ in range(2):
            with suppress(OSError), context.wrap_socket(listener.accept()[0], True) as session:
                session.recv(65536)
                session.sendall(http_reply())
                session.recv(65536)
                session.unwrap()

    with socket.create_server(("127.0.0.1", 0)) as listener:
        threading.Thread(target=serve, args=[listener], daemon=True).start()
        target, address = flags(
            url=f"127.0.0.1:{listener.getsockname()[1]}", insecure=True
        ).endpoint()
        route, ends = route_to(address, "/", target.access, grpc=False), Ends()
        with closing(Pool(route, [Payload(b"{}")], ends)) as pool:
            for count in (1, 2):
                pool.send((0, 0, 0))
                deadline = time.monotonic() + 30
                while len(ends) < count and time.monotonic() < deadline:
                    pool.poll(0.01)
    assert (len(ends.replies), ends.failures, pool.resent) == (2, [], 1)
