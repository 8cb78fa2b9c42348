"""A server for a container: stub.py HOST PORT [MEGABYTES [WORDS...]]

It prints one line of JSON about where it finds itself, and answers every POST with {}.
"""

import json
import os
import resource
import socket
import sys
import threading

host, port, megabytes, *words = [*sys.argv[1:], "0"] if len(sys.argv) == 3 else sys.argv[1:]
with open("/proc/self/status") as status:
    nodes = next(line.split()[1] for line in status if line.startswith("Mems_allowed_list"))
shm = os.statvfs("/dev/shm")
seen = {
    "pid": os.getpid(),
    "uid": os.getuid(),
    "port": int(port),
    "words": words,
    "env": dict(os.environ),
    "cpus": sorted(os.sched_getaffinity(0)),
    "nodes": nodes,
    "shm": shm.f_blocks * shm.f_frsize,
    "open files": resource.getrlimit(resource.RLIMIT_NOFILE),
    "read-only": [w for w in words if os.path.isdir(w) and os.statvfs(w).f_flag & os.ST_RDONLY],
}
held = b"x" * (int(megabytes) << 20)


def serve(connection):
    with connection, connection.makefile("rb") as stream:
        for line in stream:
            if line.lower().startswith(b"content-length:"):
                length = int(line.split(b":")[1])
            elif line == b"\r\n":
                stream.read(length)
                connection.sendall(b"HTTP/1.1 200 OK\r\nContent-Length: 2\r\n\r\n{}")


with socket.create_server((host, int(port))) as listener:
    os.write(1, json.dumps(seen).encode() + b"\n")
    while True:
        threading.Thread(target=serve, args=[listener.accept()[0]], daemon=True).start()
