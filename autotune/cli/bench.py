"""`autotune bench`: load-tests a running server."""

from pathlib import Path
from typing import Annotated

from typer import Option

from autotune.cli import completion, options
from autotune.cli.options import text_flag

Config = Annotated[
    Path | None,
    Option(metavar="FILE", help="Send the load of a study file or a profile, such as its mix."),
]
Url = Annotated[
    str | None,
    text_flag(
        "URL",
        "HOST:PORT or https://HOST/PREFIX. Default: localhost, on the protocol's port.",
        "--url",
        "-u",
    ),
]
ModelName = Annotated[
    str | None, text_flag("NAME", "The served model's name.", "--model-name", "-m")
]
ModelVersion = Annotated[
    str | None, text_flag("N", "The model's version. Default: the latest.", "--model-version", "-x")
]
Signature = Annotated[
    str | None,
    text_flag("NAME", "TF Serving's signature.", "--signature", "--model-signature-name"),
]
Protocol = Annotated[
    str | None,
    text_flag(
        "NAME",
        "kserve-http (default), kserve-grpc, tfserving-grpc, tfserving-rest, http, openai-chat "
        "or openai-completions.",
        offers=completion.protocols,
    ),
]
Transport = Annotated[
    str | None, text_flag("http|grpc", "With --service-kind, names a protocol.", "-i")
]
ServiceKind = Annotated[str | None, text_flag("KIND", "triton (default) or tfserving.")]
UrlPath = Annotated[str | None, text_flag("/PATH", "Where plain http posts. Default: /.")]
Tls = Annotated[bool, Option("--tls", help="Speak TLS, as https:// in the URL says too.")]
Cert = Annotated[str | None, text_flag("FILE", "The client's certificate, in PEM.", "--cert")]
Key = Annotated[str | None, text_flag("FILE", "That certificate's key.", "--key")]
ConcurrencyRange = Annotated[
    str | None, text_flag("A:B:STEP", "Sweep the closed loop's concurrency.")
]
RateRange = Annotated[
    str | None,
    text_flag("A:B:STEP", "Sweep the open loop's rate; constant arrivals by default."),
]
LatencyLimit = Annotated[
    str | None,
    text_flag("MS", "End a sweep above this latency.", "--latency-threshold", "-l"),
]
Limits = Annotated[
    list[str] | None,
    text_flag("p99=20ms", "A latency limit; exit 3 if no level keeps all. May be repeated."),
]
Percentile = Annotated[
    str | None, text_flag("P", "The latency that -l and -s judge by. Default: the mean.")
]
Interval = Annotated[
    str | None,
    text_flag("MS", "A window's length. Default: 500.", "--measurement-interval", "-p"),
]
Stability = Annotated[
    str | None,
    text_flag("PERCENT", "Steady within. Default: 10.", "--stability-percentage", "-s"),
]
MostWindows = Annotated[
    str | None,
    text_flag("N", "Most windows. Default: 40, or 10 with -p.", "--max-trials", "-r"),
]
Seed = Annotated[str | None, text_flag("N", "For inputs and arrivals. Default: 0.")]
ClientCpus = Annotated[str | None, text_flag("CPUS", "Keep the client on these, like 0-3.")]
Processes = Annotated[str | None, text_flag("N", "Client processes. Default: as many as it takes.")]
Csv = Annotated[
    Path | None, Option("--csv", "-f", metavar="FILE", help="Write perf_analyzer's CSV columns.")
]
VerboseCsv = Annotated[bool, Option("--verbose-csv", help="Add the mean latency to the CSV.")]


def bench(
    config: Config = None,
    trust: options.Trust = False,
    url: Url = None,
    model_name: ModelName = None,
    model_version: ModelVersion = None,
    signature: Signature = None,
    protocol: Protocol = None,
    transport: Transport = None,
    service_kind: ServiceKind = None,
    path: UrlPath = None,
    header: options.Header = None,
    tls: Tls = False,
    cacert: options.Cacert = None,
    tls_name: options.TlsName = None,
    insecure: options.Insecure = False,
    cert: Cert = None,
    key: Key = None,
    concurrency: options.Concurrency = None,
    request_rate: options.RequestRate = None,
    concurrency_range: ConcurrencyRange = None,
    request_rate_range: RateRange = None,
    request_distribution: options.RequestDistribution = None,
    burst: options.Burst = None,
    request_timestamps: options.RequestTimestamps = None,
    request_intervals: options.RequestIntervals = None,
    batch_size: options.BatchSize = None,
    input_data: options.InputData = None,
    shape: options.Shape = None,
    prompt_tokens: options.PromptTokens = None,
    output_tokens: options.OutputTokens = None,
    shared_prefix: options.SharedPrefix = None,
    slo: Limits = None,
    keep_connections: options.KeepConnections = False,
    warmup: options.Warmup = None,
    duration: options.Duration = None,
    latency_threshold: LatencyLimit = None,
    percentile: Percentile = None,
    measurement_interval: Interval = None,
    stability_percentage: Stability = None,
    max_trials: MostWindows = None,
    timeout: options.Timeout = None,
    seed: Seed = None,
    client_cpus: ClientCpus = None,
    client_processes: Processes = None,
    csv: Csv = None,
    verbose_csv: VerboseCsv = False,
    markdown: options.Markdown = None,
    force: options.Force = False,
    json: options.Json = False,
) -> None:
    """Load-test a running server."""
    flags = dict(locals())
    from autotune.cli.bench_run import run_bench

    run_bench(flags)
