"""A study of a running server, whose baseline is what runs now."""

import os
import pwd
import re
from contextlib import suppress

from autotune.discover.process_baseline import describe_process_knobs, unwrapped
from autotune.files.document import Document
from autotune.files.study_file import StudySpec
from autotune.host.knobs.allocator import ALLOCATOR, installed_allocators
from autotune.host.knobs.placement import MEMORY_POLICY, bind_to
from autotune.host.machine.cgroup import cpu_quotas, memory_limit
from autotune.host.machine.gpus import VISIBLE, list_gpus
from autotune.host.machine.processes import allowed_nodes, status_field
from autotune.host.machine.topology import read_topology
from autotune.host.root import Host
from autotune.launch import NVIDIA_DEVICES, MemoryPolicy, Process
from autotune.secrets import sounds_secret
from autotune.servers.catalog import kind_named
from autotune.servers.live.draft import Draft
from autotune.servers.live.process import memory_policy_of
from autotune.servers.live.reader import LiveReader
from autotune.servers.live.sieve import Sieve
from autotune.servers.live.subject import Subject
from autotune.units import format_cpus, parse_cpus

_SEARCH_PATHS = ("PATH", "LD_LIBRARY_PATH", "PYTHONPATH")
# What moves a server's speed, and what it needs in order to start.
_RELEVANT = re.compile(
    r"(OMP|KMP|GOMP|MKL|OPENBLAS|DNNL|ONEDNN|MALLOC|TCMALLOC|CUDA|CUBLAS|CUDNN|ORT|CT2)_\w+"
    r"|TF_(NUM|ENABLE|DISABLE|USE|XLA|GPU|FORCE|CUDNN|CPP|ONEDNN|MKL|RUN|AUTOTUNE)_\w+"
    r"|\w+_(THREADS|WORKERS|PARALLELISM|CONCURRENCY)|XLA_FLAGS|GLIBC_TUNABLES"
    r"|\w+_VISIBLE_DEVICES|NVIDIA_(TF32_OVERRIDE|DRIVER_CAPABILITIES|DISABLE_REQUIRE)"
    r"|PYTORCH_CUDA_ALLOC_CONF|LD_PRELOAD|PYTHONHOME|VIRTUAL_ENV|" + "|".join(_SEARCH_PATHS),
    re.ASCII,
)
# A login or a service manager sets these, so no one needs to hear that they were left out.
_AMBIENT = re.compile(
    r"(LC|XDG|SSH|SUDO|SYSTEMD|AUTOTUNE|DBUS|TMUX|TERM|LANG)\w*|_|(OLD)?PWD|HOME|USER|LOGNAME|SHELL"
    r"|SHLVL|HOSTNAME|MAIL|LS_COLORS|INVOCATION_ID|JOURNAL_STREAM|NOTIFY_SOCKET|MEMORY_PRESSURE_\w+"
)
_SYSTEM_LIBRARY = re.compile(r"((/usr)?/lib(64)?/([\w-]+-linux-\w+/)?)?lib(je|tc)malloc[\w.]*")


def draft_study(subject: Subject, host: Host, model_name: str | None) -> Draft:
    """Writes the study of a running server, with notes on where trials will differ from it."""
    reader = kind_named(subject.kind).live_reader()
    assert reader  # the subject was found by it
    subject = unwrapped(subject)
    sieve = Sieve(lambda path: os.path.isfile(subject.readable(path)))
    draft = Draft(subject.label, sieve, {"kind": subject.kind})
    draft.comments["baseline"] = "What runs today. Kernel knobs are read from the host."
    _copy_environment(subject, draft)
    reader.describe(subject, draft, model_name)
    draft.other_variables = [name for name in draft.other_variables if name not in draft.env]
    if subject.container:
        _copy_container(subject, draft, reader)
    else:
        reader.describe_program(subject, draft)
        _copy_root_and_account(subject, draft)
        _copy_allocator(draft)
        _copy_limits(subject, draft, host)
    _copy_gpus(subject, draft)
    _copy_binding(subject, draft, host)
    describe_process_knobs(subject, draft, host)
    Document(data=draft.data()).check(StudySpec)
    return draft


def _copy_environment(subject: Subject, draft: Draft) -> None:
    for name, value in sorted((subject.container or subject).env.items()):
        if _RELEVANT.fullmatch(name):
            if name in _SEARCH_PATHS and value:  # trials start in another folder
                value = ":".join(map(subject.absolute, value.split(":")))
            if (clean := draft.sieve.value(name, value)) is not None:
                draft.env[name] = clean
        elif _AMBIENT.fullmatch(name):
            continue
        elif sounds_secret(name, value):
            draft.sieve.left_out.append(name)
        elif subject.container or os.environ.get(name) != value:
            draft.other_variables.append(name)


def _copy_root_and_account(subject: Subject, draft: Draft) -> None:
    with suppress(OSError):
        if not os.path.samefile("/", subject.through_proc("/")):
            draft.note("It has a root folder of its own.", "Change its paths to this host's.")
    if uid := int(status_field(subject.pid, "Uid").split()[1]):
        try:
            draft.server["user"] = pwd.getpwuid(uid).pw_name
        except KeyError:
            draft.note(f"It runs as uid {uid}, which has no account.", "Name one in server.user.")


def _copy_container(subject: Subject, draft: Draft, reader: LiveReader) -> None:
    facts = subject.container
    assert facts
    entrypoint, takes_flags = reader.describe_entry_point(subject, draft)
    changes: dict[str, object] = {
        "entrypoint": tuple(draft.sieve.words(entrypoint)),
        "entrypoint_takes_flags": takes_flags,
    }
    container = facts.spec.model_copy(update=changes).plain() | draft.server.pop("container", {})
    draft.server |= {"image": facts.digest, "container": container}
    draft.comments["image"] = f"{facts.image}, as it runs now."
    draft.notes += facts.left_out
    if facts.spec.memory:
        draft.limits["memory_limit"] = _size(facts.spec.memory)


def _copy_allocator(draft: Draft) -> None:
    """Turns a preloaded allocator of the system's into the knob. Any other stays in LD_PRELOAD."""
    libraries = re.split(r"[:\s]+", draft.env.get("LD_PRELOAD", "").strip())
    for library in libraries:
        found = _SYSTEM_LIBRARY.fullmatch(library)
        if found and (name := f"{found[5]}malloc") in installed_allocators():
            draft.baseline[ALLOCATOR] = name
            draft.env["LD_PRELOAD"] = ":".join(each for each in libraries if each != library)
            if not draft.env["LD_PRELOAD"]:
                del draft.env["LD_PRELOAD"]
            return


def _copy_gpus(subject: Subject, draft: Draft) -> None:
    """Writes down which GPUs the server has, since a study would otherwise take the best one."""
    if VISIBLE in draft.env and (not subject.container or draft.env[VISIBLE] in ("", "-1")):
        return
    gpus = list_gpus()
    if not gpus:
        if subject.container and subject.container.gpus:
            draft.note(
                "Its container was given GPUs, and NVML lists none here, so a study chooses none.",
                "`autotune doctor` may say why.",
            )
        return
    used = [g.uuid for g in gpus if any(each.pid in subject.family for each in g.processes or ())]
    if given := used or list(subject.container.gpus if subject.container else ["all"]):
        draft.env.pop(VISIBLE, None)  # a container's numbers are not the host's
        draft.env.pop(NVIDIA_DEVICES, None)
        draft.server["gpus"] = given
    else:
        draft.env[VISIBLE] = ""


def _copy_limits(subject: Subject, draft: Draft, host: Host) -> None:
    """Writes down the limits of the server's control group that a trial would not meet in ours."""
    if (limit := memory_limit(host, subject.pid)) and limit != memory_limit(host):
        draft.limits["memory_limit"] = _size(limit)
    quota, ours = (min(cpu_quotas(host, pid).values(), default=0) for pid in (subject.pid, "self"))
    if quota and quota != ours:
        draft.note(
            f"It has a quota of {quota:g} CPUs, and a study's runs have none.",
            "Give them about as many with server_cpus.",
        )


def _copy_binding(subject: Subject, draft: Draft, host: Host) -> None:
    topology = read_topology(host)
    allowed = parse_cpus(status_field(subject.pid, "Cpus_allowed_list"))
    cpus = allowed & topology.cpus or topology.cpus
    if cpus != topology.cpus:
        draft.limits["server_cpus"] = format_cpus(cpus)
    if beyond := allowed - os.sched_getaffinity(0):
        draft.note(f"It may use CPUs {format_cpus(beyond)}, which autotune may not.")
    policy = memory_policy_of(subject.pid)
    nodes = allowed_nodes(subject.pid)
    if not policy and nodes and nodes < topology.memory_nodes:  # by its cpuset
        policy = MemoryPolicy("bind", nodes)
    if not policy:
        return
    has = f"Its memory policy is {policy.mode} on nodes {format_cpus(policy.nodes)}"
    if (problem := topology.no_memory_policy) and not subject.container:
        draft.note(f"{has}, but {problem.cause}", problem.remedy)
    elif subject.container and policy.mode != "bind":
        draft.note(f"{has}, which a study's container cannot be given.")
    elif topology.memory_nodes:
        draft.baseline[MEMORY_POLICY] = policy.mode
        ours = bind_to(Process(()), draft.baseline, topology, cpus).memory_policy
        if ours and ours != policy:
            draft.note(f"{has}, and the baseline's is on {format_cpus(ours.nodes)}.")


def _size(count: int) -> str:
    return f"{count}B" if count % 2**20 else f"{count // 2**20}MiB"
