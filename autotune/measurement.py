"""What one stretch of load showed. This is the METRICS object of the JSON output."""

from dataclasses import dataclass, field, replace

OFF_ITS_CPUS = "The server left its CPUs"  # how that warning starts, by which a report finds it
UNEVEN_WORKERS = "The load reached the server unevenly"  # likewise
CLIENT_IS_FULL = "The client is the limit"  # likewise
OVERLOADED = "The server is overloaded"  # likewise
CLIENT_HELD_BACK = "Requests waited in the client"  # likewise
DISTURBED = ("The hypervisor took", "A CPU quota throttled", "Other processes used")


@dataclass(frozen=True)
class Latency:
    mean: float
    # None where it comes from a server's own counters, which give only the mean.
    p50: float | None = None
    p90: float | None = None
    p95: float | None = None
    p99: float | None = None


@dataclass(frozen=True)
class LlmFigures:
    """What a language model's streams showed. A figure is None where nothing stands behind it."""

    ttft_ms: Latency | None  # from when a request was due to its first token
    tpot_ms: Latency | None  # each request's mean time for a later token
    itl_ms: Latency | None  # every gap between two events with output
    output_tokens_per_s: float
    prompt_tokens_per_s: float | None
    cached_share: float | None  # of the prompts' tokens
    mean_output_tokens: float
    mean_prompt_tokens: float | None
    late_requests: dict[str, int] = field(default_factory=dict)  # by the name of each limit


@dataclass(frozen=True)
class Activity:
    """How a server's threads fared on its CPUs, as the kernel counts it."""

    cpus: float  # that it may run on
    cpu_quota: float | None  # the CPUs' worth of time that its control groups allow
    waiting_threads: float  # the mean number that were ready to run, and had no CPU
    nonstop_threads: float  # the mean number that all but never slept
    kernel_share: float  # of its CPU time
    page_faults_per_s: float  # those that read no disk
    disk_faults_per_s: float
    client_share: float  # of its CPUs' time, which autotune and its load took


@dataclass(frozen=True)
class Queue:
    """What a server says of the model in which requests spent the most time."""

    model: str
    queue_ms: float  # a request's mean wait for the model
    compute_ms: float  # and its mean time inside it
    waiting_requests: float  # the mean number, in one replica
    requests_per_batch: float
    rows_per_batch: float
    batch_limit: float | None  # the rows of a full batch. 0 if none are merged, None if unknown
    # Of the load, if it is sent straight to this model:
    shapes: float | None = None  # how many its requests have, rows apart
    alike_in_a_row: float | None = None  # the mean number of requests before the shape changes


@dataclass(frozen=True)
class ServerUsage:
    cpu_s: float  # over the measured time only
    peak_memory_bytes: int
    context_switches: int = 0
    huge_page_bytes: int = 0
    gpu_memory_bytes: int | None = None  # the peak, over all its processes and devices
    gpu_load: float | None = None  # the mean share of time in which its devices were busy
    activity: Activity | None = None


@dataclass(frozen=True)
class Disturbance:
    """What competed with the server, each as a share of its CPUs' time."""

    steal: float
    throttled: float
    other_processes: float


@dataclass(frozen=True)
class Measurement:
    seconds: float
    requests: int  # successes only
    requests_per_s: float
    inferences_per_s: float  # rows
    latency_ms: Latency | None  # None when nothing succeeded
    errors: int = 0
    errors_by_kind: dict[str, int] = field(default_factory=dict)
    error_messages: dict[str, str] = field(default_factory=dict)  # kind -> the server's words
    concurrency: int | None = None
    request_rate: float | None = None
    client_cpu_s: float | None = None
    rows_per_batch: float | None = None  # the mean that the server achieved, where it says
    # Since the server's start, or since `bench` began, warm-ups included:
    requests_sent: int | None = None
    distinct_requests: int | None = None
    server: ServerUsage | None = None
    disturbance: Disturbance | None = None
    warnings: tuple[str, ...] = ()
    parts: dict[str, "Measurement"] = field(default_factory=dict)  # of a mix, by name
    llm: LlmFigures | None = None
    goodput_per_s: float | None = None  # a language model's requests that kept every limit
    queue: Queue | None = None

    @property
    def error_rate(self) -> float:
        return self.errors / max(1, self.requests + self.errors)

    def warnings_starting(self, *starts: str) -> list[str]:
        """Lists the warnings that start in one of these ways."""
        return [warning for warning in self.warnings if warning.startswith(starts)]

    def with_repeats_of(self, whole: "Measurement") -> "Measurement":
        """Gives a block the counts of requests sent, which are known only for its whole load."""
        return replace(
            self,
            requests_sent=whole.requests_sent,
            distinct_requests=whole.distinct_requests,
            parts={
                name: own.with_repeats_of(whole.parts[name]) for name, own in self.parts.items()
            },
        )
