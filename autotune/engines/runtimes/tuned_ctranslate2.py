"""CTranslate2 with the settings that autotune measured, each worker process on its own cores.

    import tuned_ctranslate2 as tuned

    with multiprocessing.Pool(len(tuned.WORKERS), tuned.start) as pool:
        translations = pool.map(tuned.translate, lists_of_tokenised_sentences)

With Celery, give --concurrency the same count, and call start() from worker_process_init.
`python tuned_ctranslate2.py` makes one call in every worker, and
`python tuned_ctranslate2.py SOURCE.txt > TARGET.txt` translates a file of tokenised lines.
"""

import concurrent.futures
import multiprocessing
import os
import re
import sys
from typing import Any

from autotune.engines.runtimes.startup import (
    WORKERS,
    Worker,
    in_every_worker,
    named_file,
    no_traceback,
)

MODEL = "model"
OPTIONS: dict[str, Any] = {}
DECODING: dict[str, Any] = {}


def start(slot: int | None = None) -> None:
    """Call it first in each worker process. If it fails, translate() raises the reason."""
    worker.start(slot)


def translate(sentences: list[list[str]]) -> list[list[str]]:
    """Tokens in, tokens out. It takes max_batch_size x inter_threads to keep a worker busy."""
    results = worker.model().translate_batch(sentences, **DECODING)
    return [result.hypotheses[0] for result in results]


def load() -> Any:
    import ctranslate2

    return ctranslate2.Translator(MODEL, **OPTIONS)


worker = Worker("ctranslate2", load)


def translate_file(path: str) -> None:
    with open(path, encoding="utf-8-sig") as file:
        sentences = [re.findall(r"\S+", line, re.ASCII) for line in file]
    size = DECODING["max_batch_size"] * OPTIONS["inter_threads"]
    size *= max(1, min(8, len(sentences) // (4 * size * len(WORKERS))))
    tasks = (sentences[first : first + size] for first in range(0, len(sentences), size))
    spawn = multiprocessing.get_context("spawn")
    with concurrent.futures.ProcessPoolExecutor(len(WORKERS), spawn, start) as pool:
        for translations in pool.map(translate, tasks):
            sys.stdout.buffer.writelines(f"{' '.join(each)}\n".encode() for each in translations)


def try_out(slot: int) -> None:
    start(slot)
    with no_traceback():
        [tokens] = translate([["Hello", "world", "!"]])
    os.write(1, f"Worker {slot} on CPUs {sorted(os.sched_getaffinity(0))}: {tokens}\n".encode())


if __name__ == "__main__":
    if source := named_file(__doc__, "SOURCE.txt"):
        with no_traceback():
            translate_file(source)
    else:
        in_every_worker(try_out)
