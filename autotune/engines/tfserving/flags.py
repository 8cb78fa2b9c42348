"""tensorflow_model_server's command line, with its quirks."""

import os
import re
import sys
from importlib.metadata import version
from typing import Any, NoReturn

from autotune.engines.tfserving.status import Failure

Flags = dict[str, Any]

CPUS = len(os.sched_getaffinity(0))
HONOURED: Flags = {
    "port": 8500,
    "grpc_socket_path": "",
    "grpc_channel_arguments": "",
    "grpc_max_threads": 4 * CPUS,
    "tensorflow_intra_op_parallelism": 0,
    "tensorflow_inter_op_parallelism": 0,
    "tensorflow_session_parallelism": 0,
    "enable_batching": False,
    "batching_parameters_file": "",
    "enable_per_model_batching_parameters": False,
    "model_name": "default",
    "model_base_path": "",
    "model_config_file": "",
    "max_num_load_retries": 5,
    "load_retry_interval_micros": 60_000_000,
    "enable_model_warmup": True,
    "num_request_iterations_for_warmup": 0,
    "enable_serialization_as_tensor_content": False,
    "xla_cpu_compilation_enabled": False,
    "xla_gpu_compilation_enabled": False,
    "version": False,
}
# These leave the speed and the answers of a gRPC call as they are.
IGNORED: Flags = {
    "rest_api_port": 0,
    "rest_api_num_threads": 4 * CPUS,
    "rest_api_timeout_in_ms": 30_000,
    "monitoring_config_file": "",
    "file_system_poll_wait_seconds": 1,
    "model_config_file_poll_wait_seconds": 0,
    "allow_version_labels_for_unavailable_models": False,
    "num_load_threads": 0,
    "num_unload_threads": 0,
    "enable_grpc_healthcheck_service": False,
    "enable_profiler": True,
    "rest_api_enable_cors_support": False,
    "flush_filesystem_caches": True,
    "remove_unused_fields_from_bundle_metagraph": True,
    "enable_signature_method_name_check": False,
    "num_tflite_pools": CPUS,
    "num_tflite_interpreters_per_pool": 1,
    "skip_initialize_tpu": False,
}
# These would not, so ignoring them would measure something else than was asked for.
REFUSED: Flags = {
    "tensorflow_session_config_file": "",
    "platform_config_file": "",
    "per_process_gpu_memory_fraction": 0.0,
    "mixed_precision": "",
    "prefer_tflite_model": False,
    "saved_model_tags": "serve",
    "thread_pool_factory_config_file": "",
    "ssl_config_file": "",
    "use_alts_credentials": False,
}
DEFAULTS = HONOURED | IGNORED | REFUSED
_BOOLEANS = {"true": True, "True": True, "1": True, "false": False, "False": False, "0": False}


def parse_flags(arguments: list[str]) -> Flags:
    """Reads the command line as the real server does.

    Only `--flag=value` counts, and an unknown argument is named but stops nothing.
    """
    flags, unknown = dict(DEFAULTS), []
    for argument in arguments:
        match = re.fullmatch(r"--(\w+)(?:=(.*))?", argument, re.DOTALL)
        if argument == "--help":
            _exit_with_usage()
        if not match or match[1] not in DEFAULTS:
            unknown.append(argument)
        elif match[2] is not None:
            flags[match[1]] = _value(match[1], match[2])
        elif isinstance(DEFAULTS[match[1]], bool):
            flags[match[1]] = True
        else:
            unknown.append(argument)
    if flags["version"]:
        print(f"TensorFlow ModelServer: embedded in autotune {version('autotune')}")
        sys.exit(0)
    if unknown:
        print(f"unknown argument: {unknown[0]}\n{_usage()}", flush=True)
    return flags


def check_flags(flags: Flags) -> None:
    if not flags["port"] and not flags["grpc_socket_path"]:
        raise Failure(
            "At least one of server_options.grpc_port or server_options.grpc_socket_path "
            "must be set."
        )
    if not flags["model_base_path"] and not flags["model_config_file"]:
        raise Failure(
            "Both server_options.model_base_path and server_options.model_config_file are empty!"
        )
    if flags["batching_parameters_file"] and not flags["enable_batching"]:
        raise Failure(
            "server_options.batching_parameters_file is set without setting "
            "server_options.enable_batching to true."
        )
    if min(_parallelism(flags)) > 0:
        raise Failure(
            "Either configure server_options.tensorflow_session_parallelism or "
            "(server_options.tensorflow_intra_op_parallelism, "
            "server_options.tensorflow_inter_op_parallelism) separately. You cannot configure all."
        )
    if flags["grpc_max_threads"] < 1:
        raise Failure("No thread quota available to even create the minimum polling threads")
    for name, default in REFUSED.items():
        if flags[name] and flags[name] != default:
            raise Failure(f"The embedded engine does not support --{name}.")


def op_threads(flags: Flags) -> tuple[int, int]:
    """Returns the counts of intra-op and inter-op threads.

    Either of their own flags silences the one that sets both.
    """
    intra, inter, session = _parallelism(flags)
    return (intra, inter) if intra > 0 or inter > 0 else (session, session)


def _parallelism(flags: Flags) -> list[int]:
    return [flags[f"tensorflow_{pool}_parallelism"] for pool in ("intra_op", "inter_op", "session")]


def _value(name: str, text: str) -> Any:
    kind = type(DEFAULTS[name])
    try:
        return _BOOLEANS[text] if kind is bool else kind(text)
    except (KeyError, ValueError):
        print(f"Couldn't interpret value {text} for flag {name}.", file=sys.stderr)
        _exit_with_usage()


def _usage() -> str:
    lines = (
        f"\t--{name}={str(default).lower()}\t{type(default).__name__}"
        for name, default in (HONOURED | IGNORED).items()
    )
    return "\n".join(["usage: tensorflow_model_server", "Flags:", *lines])


def _exit_with_usage() -> NoReturn:
    print(_usage())
    sys.exit(255)
