"""The findings about the client, the CPUs, memory and the GPU."""

from collections.abc import Iterator
from dataclasses import dataclass

from autotune.measurement import (
    CLIENT_HELD_BACK,
    CLIENT_IS_FULL,
    Activity,
    Disturbance,
    Measurement,
)
from autotune.study.findings.finding import Finding, in_flight, keeps_up
from autotune.units import format_number

BUSY = 0.85  # of the CPUs' time, or of a GPU's
CPUS_IDLE = 0.7
GPU_IDLE = 0.5
THROTTLED = 0.05  # of the CPU time that the quota allows
TAKEN = 0.2  # of the CPUs' time
HELD_UP = 0.25  # the time waited for a CPU, over the time run
LEAST_WORK = 0.1  # CPUs. Below it, what befalls a server's threads costs it next to nothing
CROWDED = 1.5  # waiting threads for each CPU
MANY_FAULTS = 50_000  # in a second of CPU time
IN_KERNEL = 0.25  # of the CPU time
MANY_DISK_FAULTS = 100  # a second


@dataclass(frozen=True)
class _Cpus:
    """What one measurement says of the server's CPUs."""

    busy: float
    activity: Activity
    disturbance: Disturbance

    @property
    def usable(self) -> float:
        return min(self.activity.cpus, self.activity.cpu_quota or self.activity.cpus)

    @property
    def share(self) -> float:
        return min(1.0, self.busy / self.usable)

    @property
    def use(self) -> str:
        """Completes "It used ..."."""
        return f"{self.share:.0%} of its {_cpus_text(self.usable)}"


def _cpus_text(count: float) -> str:
    return f"{round(count, 2):g} CPU{'' if count == 1 else 's'}"


def resource_findings(metrics: Measurement) -> list[Finding]:
    """Lists what limited one measurement, the plainest cause first."""
    found = [*_client(metrics), *_throttled(metrics), *_gpu_busy(metrics)]
    server = metrics.server
    if not (server and server.activity and metrics.disturbance):
        return found or list(_gpu_idle(metrics))
    cpus = _Cpus(server.cpu_s / metrics.seconds, server.activity, metrics.disturbance)
    codes = {finding.code for finding in found}
    # A quota makes threads wait too, and a thread that waits for a GPU often spins.
    if not codes & {"throttled", "gpu_busy"}:
        found += [*_cpus_taken(cpus), *_cores_busy(cpus), *_waiting_to_run(cpus)]
    if not found:
        found += _one_busy_thread(cpus)
    found += _disk_faults(cpus)
    if not codes & {"client", "gpu_busy"}:
        found += _gpu_idle(metrics)
    if not (found or server.gpu_memory_bytes):  # idle cores are news only if nothing explains them
        found += _cores_idle(cpus, metrics)
    return [*found, *_page_faults(cpus)]


def _client(metrics: Measurement) -> Iterator[Finding]:
    title = "The client was the limit"
    if metrics.warnings_starting(CLIENT_IS_FULL):
        used = (metrics.client_cpu_s or 0) / metrics.seconds
        yield Finding(
            "client",
            title,
            f"It used {used:.2f} CPUs to send {format_number(metrics.requests_per_s)} requests/s, "
            "and one of its processes had no time to spare.",
            "The server may be faster than this. Try more --client-cpus, or --client-host.",
        )
    elif warnings := metrics.warnings_starting(CLIENT_HELD_BACK):
        evidence, _, remedy = warnings[0].rpartition(". ")
        yield Finding("client", title, f"{evidence}.", remedy)


def _throttled(metrics: Measurement) -> Iterator[Finding]:
    if not metrics.disturbance:
        return
    share, quota = metrics.disturbance.throttled, ""
    activity = metrics.server.activity if metrics.server else None
    if activity and activity.cpu_quota:
        share *= activity.cpus / min(activity.cpus, activity.cpu_quota)
        quota = f" of {_cpus_text(activity.cpu_quota)}"
    if share > THROTTLED:
        yield Finding(
            "throttled",
            "A CPU quota held it back",
            f"Its quota{quota} stopped it for {metrics.disturbance.throttled:.0%} of its CPUs' "
            "time.",
            "Raise the control group's CPU limit, or run no more threads than that allows.",
        )


def _gpu_load(metrics: Measurement) -> float | None:
    server = metrics.server
    return server.gpu_load if server and server.gpu_memory_bytes else None


def _gpu_busy(metrics: Measurement) -> Iterator[Finding]:
    if (load := _gpu_load(metrics)) is not None and load >= BUSY:
        yield Finding(
            "gpu_busy",
            "The GPU was busy",
            f"Its load was {load:.0%}, counting any other program's work.",
            "Try larger batches, a lower precision or another GPU.",
        )


def _gpu_idle(metrics: Measurement) -> Iterator[Finding]:
    if (load := _gpu_load(metrics)) is None or load >= GPU_IDLE:
        return
    advice = "Feed it more: try larger batches, more instances on it or more requests at once."
    if keeps_up(metrics):
        advice = "It has room for a higher --request-rate."
    yield Finding("gpu_idle", "The GPU was mostly idle", f"Its load was {load:.0%}.", advice)


def _cpus_taken(cpus: _Cpus) -> Iterator[Finding]:
    activity, disturbance = cpus.activity, cpus.disturbance
    takers = [
        (disturbance.other_processes, "Other processes", "Stop them, or change --server-cpus."),
        (activity.client_share, "The client", "Part the two with --server-cpus and --client-cpus."),
        (disturbance.steal, "The hypervisor", "Measure on a host with cores of its own."),
    ]  # fmt: skip
    share, taker, advice = max(takers)
    # The kernel does not count stolen time as a thread's wait.
    lost = activity.waiting_threads + disturbance.steal * activity.cpus
    if share >= TAKEN and lost >= HELD_UP * cpus.busy and cpus.busy >= LEAST_WORK:
        yield Finding(
            "cpus_taken",
            "It had to share its CPUs",
            f"{taker} took {share:.0%} of their time, and its threads waited "
            f"{lost / cpus.busy:.1f} s for each second that they ran.",
            advice,
        )


def _cores_busy(cpus: _Cpus) -> Iterator[Finding]:
    if cpus.share >= BUSY:
        yield Finding(
            "cores_busy",
            "Its CPUs were full",
            f"It used {cpus.use}.",
            "Give it more CPUs, or make each request cheaper, as with a quantised model.",
        )


def _waiting_to_run(cpus: _Cpus) -> Iterator[Finding]:
    waiting = cpus.activity.waiting_threads
    # Only where its own threads are what they waited behind.
    if waiting >= CROWDED * cpus.activity.cpus and cpus.share >= CPUS_IDLE:
        yield Finding(
            "waiting_to_run",
            "Its threads waited for each other",
            f"On average {waiting:.1f} were ready to run and had no CPU, "
            f"on {_cpus_text(cpus.activity.cpus)}.",
            "Try fewer threads or workers, so that together they match the CPUs.",
        )


def _one_busy_thread(cpus: _Cpus) -> Iterator[Finding]:
    if round(cpus.activity.nonstop_threads) == 1 and cpus.usable >= 2:
        yield Finding(
            "one_busy_thread",
            "One thread never rested",
            f"It worked without a pause, while the whole server used {cpus.use}.",
            "Spread its work: try more workers, instances or replicas, or more threads for each.",
        )


def _cores_idle(cpus: _Cpus, metrics: Measurement) -> Iterator[Finding]:
    if cpus.share >= CPUS_IDLE:
        return
    evidence = f"It used {cpus.use}"
    advice = "Try more workers, instances or threads, unless it waits for something else."
    if keeps_up(metrics):
        evidence += f" at {format_number(metrics.requests_per_s)} requests/s"
        advice = "It kept up, so shorten each request's own time, or try a higher --request-rate."
    elif (nonstop := round(cpus.activity.nonstop_threads)) > 1:
        evidence += f", though {nonstop} threads never rested"
        advice = "Try more workers, instances or threads."
    elif metrics.concurrency:
        evidence += f", with {in_flight(metrics):.0f} in flight"
        advice += " More requests at once may also help."
    yield Finding("cores_idle", "Its CPUs had time to spare", f"{evidence}.", advice)


def _page_faults(cpus: _Cpus) -> Iterator[Finding]:
    faults, in_kernel = cpus.activity.page_faults_per_s, cpus.activity.kernel_share
    if cpus.busy >= LEAST_WORK and faults >= MANY_FAULTS * cpus.busy and in_kernel >= IN_KERNEL:
        yield Finding(
            "page_faults",
            "It kept taking fresh memory",
            f"It had {format_number(faults)} page faults a second, and spent {in_kernel:.0%} of "
            "its CPU time in the kernel.",
            "Try an allocator that keeps freed memory, such as tcmalloc, or huge pages.",
        )


def _disk_faults(cpus: _Cpus) -> Iterator[Finding]:
    if (faults := cpus.activity.disk_faults_per_s) >= MANY_DISK_FAULTS:
        yield Finding(
            "disk_faults",
            "It read its memory from disk",
            f"It had {format_number(faults)} major page faults a second.",
            "Give it enough memory to hold the model, or a longer --warmup to read it in.",
        )
