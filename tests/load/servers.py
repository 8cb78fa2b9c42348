"""Servers with known behaviour, on loopback, in threads of the test."""

import itertools
import socket
import socketserver
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import grpc


def free_ports(count):
    with ExitStack() as stack:
        sockets = [
            stack.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in range(count)
        ]
        return [each.getsockname()[1] for each in sockets]


@contextmanager
def own_port(listening):
    """A port that we hold: it refuses connections, or takes them and says nothing."""
    with socket.socket() as held:
        held.bind(("127.0.0.1", 0))
        if listening:
            held.listen()
        yield f"127.0.0.1:{held.getsockname()[1]}"


def http_reply(body=b'{"y": 1}', status=200, length=None, headers=""):
    size = len(body) if length is None else length
    return f"HTTP/1.1 {status} X\r\nContent-Length: {size}\r\n{headers}\r\n".encode() + body


class _Server(ThreadingHTTPServer):
    request_queue_size = 2048

    def handle_error(self, request, client_address):
        pass  # clients hang up


@contextmanager
def http_server(respond):
    """`respond(request)` gives the reply's raw bytes. The request has `number`, `path`, `body`."""
    numbers = itertools.count()

    class Handler(BaseHTTPRequestHandler):
        protocol_version = "HTTP/1.1"

        def do_POST(self):
            self.number = next(numbers)
            self.body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
            with suppress(OSError):
                self.wfile.write(respond(self))

        do_GET = do_POST

    with _running(Handler) as address:
        yield address


@contextmanager
def _running(handler):
    with _Server(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield f"127.0.0.1:{server.server_address[1]}"
        finally:
            server.shutdown()


@contextmanager
def grpc_server(methods, options=(), address="127.0.0.1:0"):
    """A grpcio server. `methods` maps a call's short name to `function(bytes, context)`."""

    class Handlers(grpc.GenericRpcHandler):
        def service(self, details):
            method = methods.get(details.method.rpartition("/")[2])
            return method and grpc.unary_unary_rpc_method_handler(method)

    limits = [("grpc.max_receive_message_length", -1), ("grpc.so_reuseport", 0), *options]
    server = grpc.server(ThreadPoolExecutor(32), [Handlers()], options=limits)
    port = server.add_insecure_port(address)
    server.start()
    try:
        yield address if address.startswith("unix:") else f"127.0.0.1:{port}"
    finally:
        server.stop(0).wait()


def after(seconds):
    """A `respond` that takes so long."""

    def respond(request):
        time.sleep(seconds)
        return http_reply()

    return respond


@contextmanager
def quick_server():
    """Answers each read at once, without parsing it. For small requests only."""

    class Handler(socketserver.BaseRequestHandler):
        def handle(self):
            reply = http_reply()
            while self.request.recv(65536):
                self.request.sendall(reply)

    with _running(Handler) as address:
        yield address
