"""Adds to a command's draft all that is known of it because it is uvicorn or gunicorn."""

from autotune.host.machine.listener import LOOPBACK
from autotune.servers.kinds.command.app_servers.flags import value_of
from autotune.servers.kinds.command.app_servers.knobs import with_knobs
from autotune.servers.kinds.command.app_servers.routes import describe_routes
from autotune.servers.kinds.command.app_servers.started import address_flags
from autotune.servers.live.draft import Draft
from autotune.servers.live.options import Option
from autotune.servers.live.subject import Subject


def describe_app(
    subject: Subject, draft: Draft, server: str, options: list[Option]
) -> list[Option]:
    """Writes its knobs, paths and TLS, and gives the options that its trials start with."""
    if not value_of(options, "--port", "--bind"):
        host = "0.0.0.0" if subject.container else LOOPBACK
        options = options + address_flags(server, host, "{port}")
        draft.note("It listens on no TCP port. Studies and exports do, in place of its socket.")
    if draft.server["protocol"] == "http":
        describe_routes(subject, draft, options)
        del draft.comments["protocol"]
    if certificate := value_of(options, "--ssl-certfile", "--certfile"):
        draft.server["tls"] = {"cacert": subject.readable(certificate)}
        draft.comments["tls"] = "Add `name`, unless its certificate is for localhost."
    return with_knobs(subject, draft, server, options)
