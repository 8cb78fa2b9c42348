"""A server that sleeps, and writes down where it listens and who asks it.

Like tests/toy_server.py, it doubles x, and is quickest with --workers 4.
"""

import argparse
import json
import math
import os
import socketserver
import ssl
import time
from http.server import BaseHTTPRequestHandler
from pathlib import Path

parser = argparse.ArgumentParser()
parser.add_argument("--host", default="127.0.0.1")
parser.add_argument("--really-at", help="an address that beats --host")
parser.add_argument("--port", type=int, required=True)
parser.add_argument("--workers", type=int, required=True)
parser.add_argument("--holds-at", type=int, help="workers, at which it waits while ./hold exists")
parser.add_argument("--under-batch", type=float, default=1, help="its speed under SCHED_BATCH")
parser.add_argument("--tls", nargs=2, metavar=("CERTIFICATE", "AUTHORITY"))
args = parser.parse_args()
host = args.really_at or args.host
delay = 0.01 * (1 + abs(math.log2(args.workers / 4)))
seen = set()


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_POST(self):
        x = json.loads(self.rfile.read(int(self.headers["Content-Length"])))["x"]
        peer = self.client_address[0]
        if (peer, self.path) not in seen:
            seen.add((peer, self.path))
            note = {"pid": os.getpid(), "host": host, "peer": peer, "path": self.path}
            with open("asked.jsonl", "a") as asked:
                asked.write(json.dumps(note | {"cpus": sorted(os.sched_getaffinity(0))}) + "\n")
        while args.workers == args.holds_at and peer != host and os.path.exists("hold"):
            Path("held").touch()
            time.sleep(0.02)
        time.sleep(delay / (args.under_batch if os.sched_getscheduler(0) == os.SCHED_BATCH else 1))
        body = json.dumps({"y": 2 * x}).encode()
        self.send_response(200 if self.headers["X-API-Key"] == os.environ.get("KEY") else 401)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_):
        pass


class Server(socketserver.ThreadingTCPServer):
    request_queue_size = 1024
    daemon_threads = True


server = Server((host, args.port), Handler)
if args.tls:
    context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH, cafile=args.tls[1])
    context.load_cert_chain(args.tls[0])
    context.verify_mode = ssl.CERT_REQUIRED
    server.socket = context.wrap_socket(server.socket, server_side=True)
server.serve_forever()
