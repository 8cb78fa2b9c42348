"""`autotune bench`: load-tests a running server."""

from pathlib import Path
from typing import Annotated, Any

from typer import Option

from autotune.cli import options


def _text(*names: str, metavar: str, help: str) -> Any:
    return Option(*names, metavar=metavar, help=help)


Url = Annotated[
    str | None,
    _text("--url", "-u", metavar="HOST:PORT", help="Default: localhost, on the protocol's port."),
]
ModelName = Annotated[
    str | None, _text("--model-name", "-m", metavar="NAME", help="The served model's name.")
]
ModelVersion = Annotated[
    str | None, _text("--model-version", "-x", metavar="N", help="Default: the latest.")
]
Signature = Annotated[
    str | None,
    _text("--signature", "--model-signature-name", metavar="NAME", help="TF Serving's signature."),
]
Protocol = Annotated[
    str | None,
    _text(
        metavar="NAME",
        help="kserve-http (default), kserve-grpc, tfserving-grpc, tfserving-rest or http.",
    ),
]
Transport = Annotated[
    str | None, _text("-i", metavar="http|grpc", help="With --service-kind, names a protocol.")
]
ServiceKind = Annotated[str | None, _text(metavar="KIND", help="triton (default) or tfserving.")]
UrlPath = Annotated[str | None, _text(metavar="/PATH", help="Where plain http posts. Default: /.")]
ConcurrencyRange = Annotated[
    str | None, _text(metavar="A:B:STEP", help="Sweep the closed loop's concurrency.")
]
RateRange = Annotated[
    str | None,
    _text(metavar="A:B:STEP", help="Sweep the open loop's rate; constant arrivals by default."),
]
LatencyLimit = Annotated[
    str | None,
    _text("--latency-threshold", "-l", metavar="MS", help="End a sweep above this latency."),
]
Percentile = Annotated[
    str | None, _text(metavar="P", help="The latency that -l and -s judge by. Default: the mean.")
]
Interval = Annotated[
    str | None,
    _text("--measurement-interval", "-p", metavar="MS", help="A window's length. Default: 500."),
]
Stability = Annotated[
    str | None,
    _text("--stability-percentage", "-s", metavar="PERCENT", help="Steady within. Default: 10."),
]
MostWindows = Annotated[
    str | None,
    _text("--max-trials", "-r", metavar="N", help="Most windows. Default: 40, or 10 with -p."),
]
Timeout = Annotated[
    str | None, _text(metavar="TIME", help="The longest wait for a reply. Default: 20s.")
]
Seed = Annotated[str | None, _text(metavar="N", help="For inputs and arrivals. Default: 0.")]
ClientCpus = Annotated[
    str | None, _text(metavar="CPUS", help="Keep the client on these, like 0-3.")
]
Processes = Annotated[
    str | None, _text(metavar="N", help="Client processes. Default: as many as it takes.")
]
Csv = Annotated[
    Path | None, Option("--csv", "-f", metavar="FILE", help="Write perf_analyzer's CSV columns.")
]
VerboseCsv = Annotated[bool, Option("--verbose-csv", help="Add the mean latency to the CSV.")]


def bench(
    url: Url = None,
    model_name: ModelName = None,
    model_version: ModelVersion = None,
    signature: Signature = None,
    protocol: Protocol = None,
    transport: Transport = None,
    service_kind: ServiceKind = None,
    path: UrlPath = None,
    concurrency: options.Concurrency = None,
    request_rate: options.RequestRate = None,
    concurrency_range: ConcurrencyRange = None,
    request_rate_range: RateRange = None,
    request_distribution: options.RequestDistribution = None,
    batch_size: options.BatchSize = None,
    input_data: options.InputData = None,
    shape: options.Shape = None,
    warmup: options.Warmup = None,
    duration: options.Duration = None,
    latency_threshold: LatencyLimit = None,
    percentile: Percentile = None,
    measurement_interval: Interval = None,
    stability_percentage: Stability = None,
    max_trials: MostWindows = None,
    timeout: Timeout = None,
    seed: Seed = None,
    client_cpus: ClientCpus = None,
    client_processes: Processes = None,
    csv: Csv = None,
    verbose_csv: VerboseCsv = False,
    force: options.Force = False,
    json: options.Json = False,
) -> None:
    """Load-test a running server."""
    flags = dict(locals())
    from autotune.cli.bench_run import run_bench

    run_bench(flags)
