"""python -m autotune.engines.tfserving, with the flags of tensorflow_model_server."""

import os
import signal
import sys
import time
from pathlib import Path

from grpc import StatusCode

from autotune.engines.tfserving.config import (
    ModelConfig,
    read_batching,
    read_model_batching,
    read_model_config,
)
from autotune.engines.tfserving.flags import Flags, check_flags, parse_flags
from autotune.engines.tfserving.status import Failure


def log(line: str) -> None:
    print(line, file=sys.stderr)


def wait_for_version(config: ModelConfig) -> Path:
    """Returns the folder of the version to serve. Like the real server, it waits for ever."""
    name, base = config.name, config.base
    while True:
        try:
            versions = {int(path.name): path for path in base.iterdir() if path.name.isdecimal()}
        except OSError as error:
            log(f"Could not find base path {base} for servable {name} with error {error.strerror}")
        else:
            wanted = max(versions, default=None) if config.version is None else config.version
            if wanted in versions:
                return versions[wanted]
            log(
                f"No versions of servable {name} found under base path {base}. "
                "Did you forget to name your leaf directory as a number (eg. '/1/')?"
            )
        time.sleep(1)


def serve(flags: Flags) -> None:
    check_flags(flags)
    batching, config = read_batching(flags), read_model_config(flags)
    folder = wait_for_version(config)
    if batching and flags["enable_per_model_batching_parameters"]:
        batching = read_model_batching(folder, batching.num_batch_threads)
    # Only now, so that a mistake in the flags does not wait for TensorFlow to load.
    from autotune.engines.tfserving.c_api import disable_xla
    from autotune.engines.tfserving.model import Model
    from autotune.engines.tfserving.service import ADDRESS, start_server

    if not (flags["xla_cpu_compilation_enabled"] or flags["xla_gpu_compilation_enabled"]):
        disable_xla()
    servable = f"{{name: {config.name} version: {int(folder.name)}}}"
    retries = flags["max_num_load_retries"]
    while True:
        try:
            model = Model(config.name, folder, flags, batching)
            break
        except Failure as failure:
            log(f"Loading servable: {servable} failed: {failure}")
            if retries == 0:
                cause = f"{{{{{servable} due to error: {failure}}}, }}"
                message = f"1 servable(s) did not become available: {cause}"
                raise Failure(message, StatusCode.UNKNOWN) from None
        retries -= 1
        time.sleep(flags["load_retry_interval_micros"] / 1e6)
    log(f"Successfully loaded servable version {servable}")
    server = start_server(model, flags)
    if flags["port"]:
        log(f"Running gRPC ModelServer at {ADDRESS}:{flags['port']} ...")
    if flags["grpc_socket_path"]:
        log(f"Running gRPC ModelServer at UNIX socket {flags['grpc_socket_path']} ...")
    if flags["rest_api_port"]:
        log("The embedded engine has no REST API. Skipped exporting HTTP/REST API.")
    server.wait_for_termination()


signal.signal(signal.SIGINT, signal.SIG_DFL)
try:
    serve(parse_flags(sys.argv[1:]))
except (Failure, OSError) as error:
    print(f"Failed to start server. Error: {error}", flush=True)
    os._exit(255)  # TensorFlow's threads do not survive Python's own shutdown
