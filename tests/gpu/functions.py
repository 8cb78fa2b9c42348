"""Entries whose functions return while their work still runs on the GPU.

`functions.py ENTRY` prints the milliseconds of a call in a plain loop, without and with a wait.
"""

import sys
import time

SIZE = 4096


def on_torch(precision="float32", spare_gib=0):
    import torch

    torch.manual_seed(0)
    torch.backends.cuda.matmul.allow_tf32 = precision == "tf32"
    weights = torch.randn(SIZE, SIZE, device="cuda") / SIZE**0.5
    on_torch.spare = torch.empty(spare_gib * 2**30, dtype=torch.uint8, device="cuda")
    return lambda request: through_layers(weights, request)


def on_jax():
    import jax

    weights = jax.random.normal(jax.random.key(0), (SIZE, SIZE)) / SIZE**0.5
    return lambda request: through_layers(weights, request)


def on_cupy():
    import cupy

    weights = cupy.random.RandomState(0).randn(SIZE, SIZE, dtype="float32") / SIZE**0.5
    return lambda request: through_layers(weights, request)


def through_layers(weights, request):
    rows = weights * request["x"]
    for _ in range(16):
        rows = rows @ weights
    return rows[:2, :16]


def milliseconds_of(call, count):
    began = time.perf_counter()
    for _ in range(count):
        call({"x": 1})
    return (time.perf_counter() - began) / count * 1000


if __name__ == "__main__":
    begin = globals()[sys.argv[1]]()

    def finish(request):
        return begin(request).tolist()

    milliseconds_of(finish, 10)
    waited = milliseconds_of(finish, 50)
    print(milliseconds_of(begin, 1), waited)
