"""Where a database is. Reading a URL connects to nothing and imports no driver."""

from __future__ import annotations

import re
from importlib import import_module
from typing import Any
from urllib.parse import parse_qsl, unquote

from hinny.connectors.sql.connection import Connection
from hinny.connectors.sql.errors import Fault, Refused
from hinny.masking import secrets
from hinny.model.errors import HinnyError, Misconfigured, Unavailable, UsageError, needs_extra

_SCHEMES = {
    "sqlite": "sqlite",
    "postgresql": "postgresql",
    "postgres": "postgresql",
    "mysql": "mysql",
    "mariadb": "mysql",
    "oracle": "oracle",
}
#: For each database: the extra that installs its driver, and the driver.
_DRIVERS = {
    "postgresql": ("postgres", "psycopg"),
    "mysql": ("mysql", "pymysql"),
    "oracle": ("oracle", "oracledb"),
}
_URL = re.compile(r"(\w+)(?:\+\w+)?://(.*)", re.S)
_SERVER = re.compile(
    r"(?:([^:/]*)(?::(.*))?@)?(\[[^\]]*\]|[^:/?@]*)(?::(\d+))?(?:/([^?@]*))?(?:\?(.*))?", re.S
)


def place(host: str, port: int) -> list[Any]:
    """A server's address, with one name for this machine."""
    return ["localhost" if host in ("127.0.0.1", "::1") else host.lower(), port]


class Address:
    def __init__(self, url: Any) -> None:
        if hasattr(url, "render_as_string"):  # SQLAlchemy's URL, whose str() hides the password.
            url = url.render_as_string(hide_password=False)
        match = _URL.fullmatch(url.strip()) if isinstance(url, str) else None
        if not match or match[1].lower() not in _SCHEMES:
            # The URL is not shown: if it is malformed, its password cannot be told from the rest.
            raise UsageError(
                "A database's URL starts with sqlite:///, postgresql://, mysql://, mariadb:// or oracle://"
                + (f", not {match[1]}://." if match else ", as in sqlite:///warehouse.db.")
            )
        self.kind = _SCHEMES[match[1].lower()]
        if self.kind == "sqlite":
            self._read_file(match[2])
        else:
            self._read_server(match[1].lower(), match[2])

    def _read_file(self, rest: str) -> None:
        path, _, query = rest.partition("?")
        in_memory = path.lstrip("/") in ("", ":memory:")
        if in_memory or not path.startswith("/"):
            raise UsageError(
                "An SQLite URL names a file after three slashes: "
                "sqlite:///relative.db or sqlite:////absolute.db."
                + " A database in memory would not be shared between connections."
                * in_memory
            )
        self.database, self.options = path[1:], dict(parse_qsl(query))
        self.label = f"sqlite://{path}"
        if set(self.options) - {"timeout"} or not re.fullmatch(
            r"\d+(\.\d+)?", self.options.get("timeout", "0")
        ):
            raise UsageError(f"{self.label}: the only option for SQLite is ?timeout=SECONDS, not ?{query}.")

    def _read_server(self, scheme: str, rest: str) -> None:
        # An @ among the options, as in ?user=a@b, does not end a password.
        head, mark, query = rest.partition("?")
        plain = _SERVER.fullmatch(head) if "/" in head and re.match(r"\w+=|$", query) else None
        match = plain or _SERVER.fullmatch(rest)
        if not match:
            raise UsageError(f"The URL is not of the form {scheme}://user:password@host:port/database.")
        self._user, self._password, self._host, self._port = match.group(1, 2, 3, 4)
        self.database = unquote(match[5] or "")
        self._query = parse_qsl(query if plain and mark else match[6] or "")
        self.options = dict(self._query)
        secrets.register(self._password, unquote(self._password or ""))
        secrets.register(*(value for name, value in self._query if name.endswith(("password", "passwd"))))
        place = self._host + (f":{self._port}" if self._port else "")
        self.label = f"{scheme}://{place}/{self.database or self.options.get('service_name', '')}"

    def __repr__(self) -> str:
        return self.label

    @property
    def dialect(self) -> type[Connection]:
        if self.kind in _DRIVERS:
            extra, driver = _DRIVERS[self.kind]
            with needs_extra(extra):
                import_module(driver)
        dialect: type[Connection] = import_module(f"hinny.connectors.sql.{self.kind}").DIALECT
        return dialect

    @property
    def login(self) -> dict[str, Any]:
        """The parts of the URL that were given, by libpq's names."""
        parts = {
            "user": self._user and unquote(self._user),
            "password": self._password and unquote(self._password),
            "host": unquote(self._host).strip("[]"),
            "port": self._port and int(self._port),
            "dbname": self.database,
        }
        return {name: value for name, value in parts.items() if value}

    def driver_arguments(self) -> dict[str, Any]:
        """The arguments for the driver's `connect`. A URL's options mean what they do in SQLAlchemy."""
        from sqlalchemy.engine import URL

        parts: list[Any] = list(map(self.login.get, ("user", "password", "host", "port", "dbname")))
        url = URL.create(f"{self.kind}+{_DRIVERS[self.kind][1]}", *parts).update_query_pairs(self._query)
        url = url.difference_update_query(["booleans"])
        dialect: Any = url.get_dialect()
        return dict(dialect(dbapi=dialect.import_dbapi()).create_connect_args(url)[1])

    def connect(self, *, create: bool = False) -> Connection:
        dialect = self.dialect
        try:
            return dialect.open(self, create=create)
        except HinnyError:
            raise
        except Exception as error:
            fault, _, message = dialect.diagnose(error) or (Fault.SETUP, None, str(error))
            kind = Unavailable if fault in (Fault.OUTAGE, Fault.AGAIN) else Misconfigured
            raise kind(secrets.scrub(f"Cannot connect to {self.label}: {message}")) from None

    def fault(self, error: Exception) -> Fault | None:
        return self._diagnose(error)[0]

    def _diagnose(self, error: Exception) -> tuple[Fault | None, str | None, str]:
        if isinstance(error, HinnyError):
            return Fault.RECORD if isinstance(error, Refused) else None, None, ""
        if diagnosis := self.dialect.diagnose(error):
            return diagnosis
        # Drivers raise these for a value that they cannot encode.
        return Fault.RECORD if isinstance(error, UnicodeError | OverflowError) else None, None, str(error)

    def explain(self, error: Exception, *, maybe_sent: bool = False) -> Exception:
        """A driver's error as one that tells the engine whose fault it is. Any other is returned as it is."""
        fault, code, message = self._diagnose(error)
        if fault is None or isinstance(error, HinnyError):
            return error
        if fault is Fault.RECORD:
            return Refused(secrets.scrub(message), code)
        message = secrets.scrub(f"{self.label}: {message}")
        if fault is Fault.SETUP:
            return Misconfigured(message)
        return Unavailable(message, maybe_sent=maybe_sent and fault is Fault.OUTAGE)
