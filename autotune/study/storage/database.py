"""Optuna's storage in PostgreSQL, used one whole transaction at a time.

Optuna commits each small write by itself. Here it is handed a connection that ignores that, so a
step of a study is stored whole or not at all, and under a lock that ends with the transaction. A
restart of the database can therefore never leave a worker writing without its lock.
"""

import os
import re
import socket
import threading
import time
import zlib
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from typing import Any, TypeVar
from urllib.parse import quote, urlencode

import psycopg
from optuna.exceptions import StorageInternalError
from optuna.storages import RDBStorage
from psycopg.conninfo import conninfo_to_dict
from sqlalchemy import NullPool
from sqlalchemy.exc import SQLAlchemyError

from autotune.errors import AutotuneError, BadInput, RunFailed
from autotune.secrets import sounds_secret
from autotune.units import format_duration

T = TypeVar("T")

HANG_S = (5, 30)  # how long one transaction may take: the whole wait, but within these
RETRY_S = 0.5
_REFUSED = re.compile(r"authentication failed|no password|pg_hba|does not exist|permission denied")


class _Held(psycopg.Connection[Any]):
    """Only `Database` ends its transaction. After an error in it, PostgreSQL refuses the rest."""

    def commit(self) -> None:
        pass

    def rollback(self) -> None:
        pass

    def close(self) -> None:
        pass


class Database:
    def __init__(self, url: str, wait_s: float) -> None:
        self._given, self._parameters = url, _parameters(url)
        self.url = _without_secrets(self._parameters)
        self.say: Callable[[str], None] = lambda text: None
        self._wait_s = wait_s
        self._hang_s = round(min(max(wait_s, HANG_S[0]), HANG_S[1]))
        self._local = threading.local()

    def hide_password(self) -> None:
        """Takes it out of the environment, which every server inherits."""
        if password := os.environ.pop("PGPASSWORD", None):
            self._parameters.setdefault("password", password)
        if any(map(sounds_secret, _parameters(self._given))):
            for name, value in list(os.environ.items()):
                if self._given in value:
                    del os.environ[name]

    def storage(self, create: bool = False) -> RDBStorage | None:
        """None if Optuna's tables are absent. It can be used only inside `run`."""

        def open_tables(_: float) -> RDBStorage | None:
            query = "SELECT to_regclass('trial_heartbeats') IS NOT NULL"
            exist = self._local.connection.execute(query).fetchone()[0]
            if not (exist or create):
                return None
            # Neither Optuna nor SQLAlchemy sees the real URL, so no message of theirs can hold it.
            engine = {"creator": lambda: self._local.connection, "poolclass": NullPool}
            try:
                return RDBStorage("postgresql+psycopg://", engine, skip_table_creation=exist)
            except RuntimeError as error:
                raise BadInput(f"Cannot use the tables in {self.url}.", str(error)) from None

        return self.run(open_tables, "/tables" if create else None, patient=create)

    def run(self, act: Callable[[float], T], lock: str | None = None, patient: bool = False) -> T:
        """`act` gets the database's time. If `patient`, it is tried again until it commits."""
        away_since = None
        while True:
            try:
                with self._transaction(lock) as now:
                    result = act(now)
            except (psycopg.Error, SQLAlchemyError, StorageInternalError) as error:
                cause = _root(error)
            else:
                if away_since is not None:
                    self.say("The database is back.")
                return result
            if not patient or isinstance(cause, psycopg.ProgrammingError):
                raise self._failure(cause)
            wait = format_duration(self._wait_s)
            if away_since is None:
                away_since = time.monotonic()
                self.say(f"The database is away. The host is as it was; waiting up to {wait}.")
            if time.monotonic() - away_since >= self._wait_s:
                raise RunFailed(
                    f"The database {self.url} was away for {wait}: {self._words(cause)}.",
                    "The host is as it was. When the database is back, repeat the command.",
                )
            time.sleep(RETRY_S)

    @contextmanager
    def _transaction(self, lock: str | None) -> Iterator[float]:
        options: dict[str, Any] = {"connect_timeout": self._hang_s} | self._parameters
        connection = self._local.connection = _Held.connect(prepare_threshold=None, **options)
        with ExitStack() as stack:
            stack.callback(psycopg.Connection.close, connection)
            stack.enter_context(_cut_off(connection.fileno(), self._hang_s))
            # Whatever the database's default, a lock's holder must see what the last one wrote.
            connection.isolation_level = psycopg.IsolationLevel.READ_COMMITTED
            # So the database itself takes the lock from a worker that is paused or cut off.
            for limit in ("idle_in_transaction_session_timeout", "statement_timeout"):
                connection.execute("SELECT set_config(%s, %s, true)", [limit, f"{self._hang_s}s"])
            if lock:
                key = zlib.crc32(f"autotune/{lock}".encode())
                connection.execute("SELECT pg_advisory_xact_lock(%s::bigint)", [key])
            now = connection.execute("SELECT extract(epoch FROM clock_timestamp())").fetchall()
            yield float(now[0][0])
            psycopg.Connection.commit(connection)

    def _failure(self, cause: BaseException) -> AutotuneError:
        words = self._words(cause)
        if isinstance(cause, psycopg.ProgrammingError):
            return BadInput(
                f"Cannot use the database {self.url}: {words}.",
                "Give autotune a database of its own, and log in as its owner.",
            )
        if _REFUSED.search(words):
            return BadInput(
                f"The database {self.url} refused the login: {words}.",
                "Check the user, the database (createdb makes one) and the password, "
                "which may be in ~/.pgpass or PGPASSWORD.",
            )
        return RunFailed(
            f"Cannot reach the database {self.url}: {words}.",
            "Check that PostgreSQL is running, and listens at that address.",
        )

    def _words(self, cause: BaseException) -> str:
        line = (str(cause) or type(cause).__name__).splitlines()[0]
        return re.split(r"FATAL: +| failed: +", line)[-1].rstrip(".")


@contextmanager
def _cut_off(descriptor: int, seconds: float) -> Iterator[None]:
    """A server that has frozen still acknowledges packets, so no timeout of TCP's would do."""
    with socket.socket(fileno=os.dup(descriptor)) as line:

        def cut() -> None:
            with suppress(OSError):
                line.shutdown(socket.SHUT_RDWR)

        timer = threading.Timer(seconds, cut)
        timer.daemon = True
        timer.start()
        try:
            yield
        finally:
            timer.cancel()


def _root(error: BaseException) -> BaseException:
    while error.__cause__ and not isinstance(error, psycopg.Error):
        error = error.__cause__
    return error


def _parameters(url: str) -> dict[str, str]:
    """As libpq reads it. A driver's name is for other tools, which may be given the same URL."""
    try:
        read = conninfo_to_dict("postgresql://" + url.partition("://")[2])
    except (psycopg.Error, ValueError):
        read = None  # its message quotes the URL
    found = {name: str(value) for name, value in (read or {}).items()}
    # A password with a bare @ or / spills into the parts that are shown.
    spilt = any("@" in value for name, value in found.items() if name in ("host", "dbname"))
    port = found.get("port", "")
    if read is None or spilt or "?" in found.get("user", "") or port.strip("0123456789,"):
        raise BadInput(
            "--storage cannot be read as a URL.",
            "Write it like postgresql://USER@HOST:5432/NAME. "
            "In a password, write @ as %40, / as %2F, & as %26 and % as %25.",
        )
    return found


def _without_secrets(parameters: dict[str, str]) -> str:
    rest = {name: value for name, value in parameters.items() if not sounds_secret(name)}
    user = quote(rest.pop("user"), safe="") + "@" if "user" in rest else ""
    address = ""
    if re.fullmatch(r"[\w.-]+", rest.get("host", "")):
        address = rest.pop("host") + (f":{rest.pop('port')}" if "port" in rest else "")
    name = quote(rest.pop("dbname", ""), safe="")
    query = urlencode(rest, safe="/,:", quote_via=quote)
    url = f"postgresql://{user}{address}/{name}"
    return f"{url}?{query}" if query else url
