"""A server with one planted bottleneck: `planted_server.py PORT FAULT [FILE]`."""

import hashlib
import itertools
import mmap
import os
import sys
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

port, fault, *rest = sys.argv[1:]
BLOCK = bytes(2**21)
began = time.monotonic()
lock = threading.Lock()
requests = itertools.count()


def sleeps():
    time.sleep(0.05)


def computes():
    hashlib.sha512(BLOCK).digest()  # without the GIL


def is_throttled():
    """Keeps the books of a control group that is stopped half of the time, on every CPU."""
    sleeps()
    with lock:
        stopped_us = round((time.monotonic() - began) * os.cpu_count() * 5e5)
        Path(f"{rest[0]}.new").write_text(f"throttled_usec {stopped_us}\n")
        os.replace(f"{rest[0]}.new", rest[0])


def compiles_first():
    """Leaves the stand-in's GPU idle for its first requests, and keeps it busy from then on."""
    sleeps()
    with lock:
        if next(requests) == 25:
            Path(f"{rest[0]}.new").write_text(
                Path(rest[0]).read_text().replace('"load": 0', '"load": 96')
            )
            os.replace(f"{rest[0]}.new", rest[0])


def takes_fresh_memory():
    with mmap.mmap(-1, 2**22, mmap.MAP_PRIVATE) as memory:
        memory.madvise(mmap.MADV_NOHUGEPAGE)
        memory[:: mmap.PAGESIZE] = bytes(len(memory) // mmap.PAGESIZE)
    time.sleep(0.002)


def reads_from_disk():
    with open(rest[0], "rb") as file:
        os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
        with mmap.mmap(file.fileno(), 0, prot=mmap.PROT_READ) as memory:
            memory.madvise(mmap.MADV_RANDOM)
            memory[:: mmap.PAGESIZE]
    time.sleep(0.01)


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_POST(self):
        self.rfile.read(int(self.headers["Content-Length"]))
        globals()[fault]()
        self.send_response(200)
        self.send_header("Content-Length", "8")
        self.end_headers()
        self.wfile.write(b'{"y": 1}')

    def log_message(self, *_):
        pass


ThreadingHTTPServer.request_queue_size = 64
ThreadingHTTPServer(("127.0.0.1", int(port)), Handler).serve_forever()
