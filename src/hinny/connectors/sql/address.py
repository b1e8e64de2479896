"""Where a database is. Reading a URL connects to nothing and imports no driver."""

from __future__ import annotations

import os
import re
from typing import Any
from urllib.parse import parse_qsl, unquote

from hinny.masking import secrets
from hinny.model.errors import UsageError

#: The databases that have a dialect of their own. Any other is reached through SQLAlchemy's.
_KINDS = {
    "sqlite": "sqlite",
    "postgresql": "postgresql",
    "postgres": "postgresql",
    "mysql": "mysql",
    "mariadb": "mysql",
    "oracle": "oracle",
    "mssql": "sqlserver",
    "firebird": "firebird",
}
SCHEMES = (
    "A database's URL starts with sqlite:///, postgresql://, mysql://, mariadb://, oracle:// or mssql://"
)
_URL = re.compile(r"(\w+)(?:\+\w+)?://(.*)", re.S)
_SERVER = re.compile(
    r"(?:([^:/]*)(?::(.*))?@)?(\[[^\]]*\]|[^:/?@]*)(?::(\d+))?(?:/([^?@]*))?(?:\?(.*))?", re.S
)


_PORTS = {"postgresql": 5432, "mysql": 3306, "oracle": 1521, "sqlserver": 1433, "firebird": 3050}
#: The options of a URL that say where rows go.
_PLACES = ("host", "port", "dbname", "service", "options", "unix_socket", "service_name", "sid", "dsn")


def place(host: str, port: int | None) -> list[Any]:
    """A server's address, with one name for this machine."""
    return ["localhost" if host in ("127.0.0.1", "::1") else host.lower(), port]


class Address:
    user: str | None = None
    password: str | None = None
    host = ""
    port: int | None = None

    def __init__(self, url: Any) -> None:
        if hasattr(url, "render_as_string"):  # SQLAlchemy's URL, whose str() hides the password.
            url = url.render_as_string(hide_password=False)
        match = _URL.fullmatch(url.strip()) if isinstance(url, str) else None
        if not match:
            # The URL is not shown: if it is malformed, its password cannot be told from the rest.
            raise UsageError(f"{SCHEMES}, as in sqlite:///warehouse.db.")
        self.scheme, self.scheme_and_driver = match[1].lower(), match[0].partition(":")[0].lower()
        self.kind = _KINDS.get(self.scheme, "general")
        if self.kind == "sqlite":
            self._read_file(match[2])
        else:
            self._read_server(match[2])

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

    def _read_server(self, rest: str) -> None:
        # An @ among the options, as in ?user=a@b, does not end a password.
        head, mark, query = rest.partition("?")
        plain = _SERVER.fullmatch(head) if "/" in head and re.match(r"\w+=|$", query) else None
        match = plain or _SERVER.fullmatch(rest)
        if not match:
            raise UsageError(f"The URL is not of the form {self.scheme}://user:password@host:port/database.")
        user, password, host, port = match.group(1, 2, 3, 4)
        self.user, self.password = (unquote(each) if each else None for each in (user, password))
        self.host, self.port = unquote(host).strip("[]"), int(port) if port else None
        self.database = unquote(match[5] or "")
        self.options = dict(parse_qsl(query if plain and mark else match[6] or ""))
        secrets.register(password, self.password)
        secrets.register(*(value for name, value in self.options.items() if secrets.is_secret_name(name)))
        secrets.register(*re.findall(r"\bpwd=\{?([^;}]+)", self.options.get("odbc_connect", ""), re.I))
        name = self.database or self.options.get("service_name", "")
        self.label = f"{self.scheme}://{host}{f':{port}' if port else ''}/{name}"

    def __repr__(self) -> str:
        return self.label

    @property
    def path(self) -> str:
        """Of a database that is a file."""
        return os.path.realpath(os.path.expanduser(self.database))

    @property
    def target(self) -> str:
        """The database, spelled alike whatever the login and the driver."""
        if self.kind == "sqlite":
            return self.path
        given = {"host": self.host, "port": self.port, "database": self.database}
        if self.kind == "postgresql":
            given = {name: value or os.environ.get(f"PG{name.upper()}") for name, value in given.items()}
        host, port = place(str(given["host"] or ""), int(given["port"] or _PORTS.get(self.kind, 0)))
        # In Oracle a user is a schema.
        user = f"{self.user}@".lower() if self.kind == "oracle" else ""
        options = "".join(f" {name}={self.options[name]}" for name in _PLACES if name in self.options)
        return f"{self.kind}://{user}{host}{f':{port}' if port else ''}/{given['database'] or ''}{options}"

    def login(self, database: str) -> dict[str, Any]:
        """The parts that the URL gives, as a driver's arguments. `database` is its word for that part."""
        parts = {"user": self.user, "password": self.password, "host": self.host, "port": self.port}
        return {name: value for name, value in {**parts, database: self.database}.items() if value}

    def is_same_login(self, other: Address) -> bool:
        if self.kind == other.kind == "sqlite":
            return self.path == other.path
        return (self.target, self.user, self.options) == (other.target, other.user, other.options)
