"""Tells a binding that only kept a study's client apart from one that was chosen or tuned."""

import shlex
from contextlib import suppress

from autotune.deploy.deployment import server_pool
from autotune.deploy.trust import needs_trust
from autotune.errors import DoesNotFit
from autotune.files.client_host import NO_CLIENT_HOST
from autotune.files.profile import Profile
from autotune.host.knobs.placement import bound_cpus
from autotune.host.machine.topology import Topology
from autotune.units import format_cpus, parse_cpus


def on_all_cpus(profile: Profile) -> Profile:
    """Gives the profile without its pool. A tuned cpu_binding then applies to the whole host."""
    return profile.model_copy(update={"server_cpus": None, "client_cpus": None})


def with_client_at(profile: Profile, client_host: str | None) -> Profile:
    """Readies a profile for the flag --client-host, if it is given.

    The flag replaces the profile's own host, which then needs no trust. A client that leaves
    this host frees its CPUs for the server, unless the server's pool was chosen.
    """
    if not client_host:
        return profile
    leaves = profile.client_cpus and client_host.lower() != NO_CLIENT_HOST
    is_chosen = bool(profile.evidence and profile.evidence.pool_chosen)
    if leaves and not is_chosen:
        profile = on_all_cpus(profile)
    return profile.model_copy(update={"client_host": None})


def pool_caveats(profile: Profile, source: str, topology: Topology, *, dropped: bool) -> list[str]:
    """Says what the study's pool costs in production, or that it was `dropped` unmeasured."""
    try:
        measured, whole = (
            bound_cpus(profile.settings, topology, pool)
            for pool in (server_pool(profile, topology), topology.cpus)
        )
    except DoesNotFit:  # a profile for another host, which whatever binds it here reports
        return []
    was_asked_for = not profile.client_cpus or (profile.evidence and profile.evidence.pool_chosen)
    if measured == whole or (was_asked_for and not dropped):
        return []
    words = ["autotune", "verify", source, "--server-cpus", _both_pools(profile, topology)]
    verify = shlex.join([*words, "--trust"] if needs_trust(profile, sends_load=True) else words)
    cpus = f"{len(measured)} of the host's {len(topology.cpus)} CPUs ({format_cpus(measured)})"
    if dropped:
        return [f"It was measured on {cpus}, and may now use more. Check that with `{verify}`."]
    return [
        f"It holds the server to {cpus}. That is no tuned setting: it only kept the study's "
        "client apart. To drop it, add --all-cpus where you run or export the server, and check "
        f"that with `{verify}`."
    ]


def _both_pools(profile: Profile, topology: Topology) -> str:
    """Gives the CPUs that the study had, which may be fewer than the host's."""
    with suppress(ValueError):  # no client's, or a node's name
        client = topology.with_siblings(parse_cpus(profile.client_cpus or "none") & topology.cpus)
        return format_cpus(server_pool(profile, topology) | client)
    return format_cpus(topology.cpus)
