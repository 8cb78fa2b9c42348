"""ONNX Runtime with the settings that autotune measured, each worker process on its own cores.

    import tuned_onnxruntime as tuned

    with multiprocessing.Pool(len(tuned.WORKERS), tuned.start) as pool:
        outputs = pool.map(tuned.infer, batches)

With Celery, give --concurrency the same count, and call start() from worker_process_init.
`python tuned_onnxruntime.py [INPUTS.npz]` makes one call in every worker.
"""

import os
from typing import Any

from autotune.engines.runtimes.startup import Worker, in_every_worker, named_file, no_traceback

MODEL = "model.onnx"
BATCH_SIZE = 1  # the rows of each call, as measured
OPTIONS: dict[str, Any] = {}
ALLOW_SPINNING = True
PROVIDER: tuple[str, dict[str, int]] = ("CPUExecutionProvider", {})


def start(slot: int | None = None) -> None:
    """Call it first in each worker process. If it fails, infer() raises the reason."""
    worker.start(slot)


def infer(inputs: dict[str, Any]) -> Any:
    """Arrays by input name -> the list of outputs."""
    return worker.model().run(None, inputs)


def load() -> Any:
    import onnxruntime

    options = onnxruntime.SessionOptions()
    for name, value in OPTIONS.items():
        is_enum = isinstance(value, str)
        setattr(options, name, getattr(type(getattr(options, name)), value) if is_enum else value)
    for pool in ("intra_op", "inter_op"):
        options.add_session_config_entry(f"session.{pool}.allow_spinning", str(int(ALLOW_SPINNING)))
    if PROVIDER[0] == "CUDAExecutionProvider" and hasattr(onnxruntime, "preload_dlls"):
        onnxruntime.preload_dlls()
    session = onnxruntime.InferenceSession(MODEL, options, [PROVIDER])
    session.disable_fallback()
    if session.get_providers()[0] != PROVIDER[0]:
        raise RuntimeError(
            f"{PROVIDER[0]} did not load, and the CPU will not be used in its place."
        )
    return session


worker = Worker("onnxruntime", load)


def call_once(path: str | None) -> Any:
    import numpy

    def zeros(spec: Any) -> Any:
        free = [BATCH_SIZE, *[32] * len(spec.shape)]
        shape = [size if isinstance(size, int) else free[n] for n, size in enumerate(spec.shape)]
        name = spec.type.removeprefix("tensor(").removesuffix(")")
        return numpy.zeros(shape, {"float": "float32", "string": "str"}.get(name, name))

    specs = worker.model().get_inputs()
    inputs = dict(numpy.load(path)) if path else {s.name: zeros(s) for s in specs}
    return [numpy.shape(output) for output in infer(inputs)]


def try_out(slot: int, path: str | None) -> None:
    start(slot)
    with no_traceback():
        shapes = call_once(path)
    os.write(1, f"Worker {slot} on CPUs {sorted(os.sched_getaffinity(0))}: {shapes}\n".encode())


if __name__ == "__main__":
    in_every_worker(try_out, named_file(__doc__, "INPUTS.npz"))
