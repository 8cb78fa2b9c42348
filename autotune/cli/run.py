"""autotune run"""

from functools import partial
from typing import Annotated

from typer import Option

from autotune.cli.options import HostRoot, ProfileName, StateDir, Trust

Port = Annotated[
    int | None,
    Option(
        metavar="N",
        min=1,
        max=65535,
        help="Where it listens. Default: 8500 for TF Serving, 8000 for a command.",
    ),
]


def run(
    profile: ProfileName,
    port: Port = None,
    trust: Trust = False,
    host_root: HostRoot = None,
    state_dir: StateDir = None,
) -> None:
    """Start the server as it was measured. Writes no knob."""
    import shlex

    from autotune.cli.output import open_console
    from autotune.deploy.deployment import deployment_of
    from autotune.deploy.profiles import load_profile
    from autotune.deploy.run import become, differences, place
    from autotune.deploy.trust import require_trust
    from autotune.host.root import open_host
    from autotune.host.spawn import account, command_line
    from autotune.host.topology import read_topology
    from autotune.report.terminal import say

    tell = partial(say, open_console(stderr=True))  # stdout is the server's
    host, loaded = open_host(host_root, state_dir), load_profile(profile)
    require_trust(loaded, trust, tell)
    deployment = deployment_of(loaded, read_topology(host), here=True)
    server, process = deployment.server, deployment.process
    account(process)  # refuses an unknown user before any slow work
    server.prepare(tell)
    for caveat in (*loaded.caveats(), *server.caveats(loaded.settings)):
        tell(f"Note: {caveat}")
    for problem in differences(loaded, host):
        tell(f"Warning: {problem}", "yellow")
    port = port or server.default_port
    symbols = place(deployment.launch, host, port)
    reach = f" ({server.engine.reach})" if server.engine.reach else ""
    tell(f"Starting on port {port}{reach}: {shlex.join(command_line(process, symbols))}")
    become(process, symbols)
