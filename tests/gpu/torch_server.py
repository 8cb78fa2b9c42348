"""A batching server on PyTorch with one planted limit: `torch_server.py PORT WORK MAX_BATCH`.

One thread reads the requests, works on a batch and answers it.
"""

import asyncio
import json
import re
import sys
import time

import torch

port, work, max_batch = sys.argv[1:]
device = "cpu" if work == "leaves_the_gpu_alone" else "cuda"
LARGE = torch.ones(4096, 4096, device=device)
SMALL = torch.eye(8, device=device)


def compute_for(seconds):
    end = time.perf_counter() + seconds
    while time.perf_counter() < end:
        pass


def multiplies():
    for _ in range(4):
        LARGE @ LARGE


def does_little():
    pass


def prepares_on_the_cpu():
    compute_for(0.005)


def takes_turns():
    """Gives the GPU two thirds of the time, and the CPU the rest."""
    began = time.perf_counter()
    multiplies()
    torch.cuda.synchronize()
    compute_for((time.perf_counter() - began) / 2)


def sleeps():
    time.sleep(0.01)


leaves_the_gpu_alone = sleeps


def infer(numbers):
    globals()[work]()
    rows = torch.tensor(numbers, dtype=torch.float32, device=device)[:, None].expand(-1, 8)
    return (rows @ SMALL)[:, 0].tolist()


class Connection(asyncio.Protocol):
    def connection_made(self, transport):
        self.transport, self.unread = transport, b""

    def data_received(self, data):
        self.unread += data
        head, gap, body = self.unread.partition(b"\r\n\r\n")
        if gap and len(body) == int(re.search(rb"(?i)content-length: *(\d+)", head)[1]):
            self.unread = b""
            waiting.put_nowait((self.transport, json.loads(body)["x"]))


async def serve():
    await asyncio.get_running_loop().create_server(Connection, "127.0.0.1", port, backlog=1024)
    while True:
        batch = [await waiting.get()]
        while len(batch) < int(max_batch) and not waiting.empty():
            batch.append(waiting.get_nowait())
        transports, numbers = zip(*batch, strict=True)
        for transport, answer in zip(transports, infer(numbers), strict=True):
            body = b'{"y": %g}' % answer
            transport.write(b"HTTP/1.1 200 OK\r\nContent-Length: %d\r\n\r\n%b" % (len(body), body))


waiting = asyncio.Queue()
asyncio.run(serve())
