"""Sorts the many flags of `study` and `verify` into named groups, for their help."""

from typing import Any

from autotune.cli.repeat_warning import WarnsOfRepeats

# Flags by their names in StudyFlags, in the order in which they are shown.
GROUPS = {
    "Start here": "server model concurrency batch_size time_budget",
    "The study": "config from_ name dry_run trials tune seed beside_live trust",
    "A gate": (
        "against against_model against_version against_binary against_image against_python "
        "max_drop strict markdown"
    ),
    "The goal and its limits": (
        "objective slo max_error_rate memory_limit gpu_memory_limit tolerance max_rows rows"
    ),
    "The server": (
        "model_name model_version signature protocol server_binary python embedded image "
        "start_timeout"
    ),
    "The load": (
        "request_rate request_distribution burst request_timestamps request_intervals "
        "input_data shape keep_connections warmup duration timeout"
    ),
    "Language models": "prompt_tokens output_tokens shared_prefix",
    "Headers and TLS": "header cacert tls_name insecure",
    "CPUs and GPUs": "server_cpus client_cpus client_host gpus",
    "A running server": (
        "attach url metrics metrics_requests metrics_latency metrics_errors metrics_unit yes"
    ),
    "Several hosts": "storage worker_timeout storage_wait",
}
ARGUMENTS, THE_REST = "Arguments", "Other flags"


def grouped(flags: list[Any]) -> dict[str, list[Any]]:
    """Returns the flags under each title that has any. Those that no group names come last."""
    groups = {ARGUMENTS: [flag for flag in flags if flag.param_type_name == "argument"]}
    left = {flag.name: flag for flag in flags if flag.param_type_name == "option"}
    for title, names in GROUPS.items():
        groups[title] = [left.pop(name) for name in names.split() if name in left]
    groups[THE_REST] = list(left.values())
    return {title: members for title, members in groups.items() if members}


class GroupsItsHelp(WarnsOfRepeats):
    """A command whose help lists its flags in groups."""

    def format_options(self, ctx: Any, formatter: Any) -> None:
        for title, flags in grouped(self.get_params(ctx)).items():
            records = (flag.get_help_record(ctx) for flag in flags)
            with formatter.section(title):
                formatter.write_dl(list(filter(None, records)))
