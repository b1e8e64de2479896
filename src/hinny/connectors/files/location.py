"""A path or an sftp:// URL, with what it takes to log in."""

from __future__ import annotations

import dataclasses
import os
import re
from dataclasses import dataclass, field
from typing import Any
from urllib.parse import quote, unquote

from hinny.connectors.files.local import LocalFiles
from hinny.connectors.files.system import Entry, FileSystem, is_pattern
from hinny.masking import secrets
from hinny.model.durations import seconds
from hinny.model.errors import UsageError, needs_extra

_SCHEME = re.compile(r"([a-z][a-z0-9+.-]+)://", re.I)
_SFTP = re.compile(
    r"sftp://(?:(?P<user>[^:/]*)(?::(?P<password>[^/]*))?@)?(?P<host>\[[0-9a-f:.]+\]|[\w.-]+)"
    r"(?::(?P<port>\d{1,5}))?(?P<path>/.*?)?(?:\?(?P<query>\w+=.*))?",
    re.I,
)


@dataclass(frozen=True, kw_only=True)
class Server:
    host: str
    port: int = 22
    user: str | None = None
    password: str | None = field(default=None, repr=False)
    key_file: str | None = None
    passphrase: str | None = field(default=None, repr=False)
    known_hosts: str | None = None
    #: The fingerprint of the one key to trust, as "SHA256:...", or "any".
    host_key: str | None = None
    timeout: float = 30.0

    def __reduce__(self) -> tuple[Any, ...]:
        """A listed file may become a payload, so what is stored leaves the secrets with this process."""
        public = tuple({**vars(self), "password": None, "passphrase": None}.items())
        if self.password or self.passphrase:
            _with_secrets[public] = self
        return _restore, (public,)

    @property
    def url(self) -> str:
        user = f"{quote(self.user, safe='')}@" if self.user else ""
        host = f"[{self.host}]" if ":" in self.host else self.host
        return f"sftp://{user}{host}{'' if self.port == 22 else f':{self.port}'}"

    def url_of(self, path: str) -> str:
        absolute = path if path.startswith("/") else f"/~/{path}"
        return self.url + absolute.replace("%", "%25").replace("=", "%3D")


_with_secrets: dict[tuple[tuple[str, Any], ...], Server] = {}


def _restore(public: tuple[tuple[str, Any], ...]) -> Server:
    return _with_secrets.get(public) or Server(**dict(public))


_LOGIN_OPTIONS = [item.name for item in dataclasses.fields(Server) if item.name not in ("host", "port")]


@dataclass(frozen=True)
class Location:
    path: str
    #: None for a local path.
    server: Server | None = None

    def __str__(self) -> str:
        return self.server.url_of(self.path) if self.server else self.path

    def at(self, path: str) -> Location:
        return Location(path, self.server)

    @property
    def is_pattern(self) -> bool:
        return is_pattern(self.path)

    def matches(self, system: FileSystem) -> list[Entry]:
        """The files that it names."""
        if self.is_pattern:
            return system.glob(self.path)
        entry = system.stat(self.path)
        return [entry] if entry and not entry.is_dir else []

    def connect(self) -> FileSystem:
        if self.server is None:
            return LocalFiles()
        with needs_extra("sftp"):
            from hinny.connectors.files.sftp import SftpFiles
        return SftpFiles(self.server)


Url = str | os.PathLike[str] | Location


def split_login(options: dict[str, Any]) -> tuple[dict[str, Any], dict[str, Any]]:
    """The options that are for logging in, and the others."""
    login = {name: value for name, value in options.items() if name in _LOGIN_OPTIONS}
    return login, {name: value for name, value in options.items() if name not in login}


def locate(url: Url, **login: Any) -> Location:
    """Does no I/O. A local path ignores `login`, so that one job can take both kinds of place."""
    _refuse_unknown(login)
    if isinstance(url, Location):
        given = {name: value for name, value in login.items() if value is not None}
        if url.server and given:
            known = {name: getattr(url.server, name) for name in _LOGIN_OPTIONS}
            return dataclasses.replace(url, server=_on_server(url.server.url, known | given).server)
        return url
    if not isinstance(url, str | os.PathLike) or not os.fspath(url):
        raise UsageError(f"A file is named by a path or an sftp:// URL, not by {url!r}.")
    text = os.fspath(url)
    scheme = _SCHEME.match(text)
    if scheme is None:
        return Location(os.path.expanduser(text).replace(os.sep, "/"))
    if scheme[1].lower() == "file":
        return Location(unquote(text[scheme.end() :].removeprefix("localhost")))
    if scheme[1].lower() != "sftp":
        raise UsageError(f"{scheme[0]} is not supported. A file is named by a path or an sftp:// URL.")
    return _on_server(text, login)


def _refuse_unknown(login: dict[str, Any]) -> None:
    for name in login:
        if name not in _LOGIN_OPTIONS:
            raise UsageError(f"There is no option {name}=. Those for SFTP are: {', '.join(_LOGIN_OPTIONS)}.")


def _on_server(text: str, login: dict[str, Any]) -> Location:
    match = _SFTP.fullmatch(text)
    # In "user:12/34@host", what looks like a port and a path is a password.
    if not match or int(match["port"] or 22) > 65535 or re.match(r"[^:]+://[^@/]+:\d+/[^/]*@", text):
        # The URL is not shown, since there is no telling which part of it is the password.
        raise UsageError(
            "An SFTP URL looks like sftp://user:password@host:22/folder/file.csv. "
            "In a password, write / as %2F."
        )
    given: dict[str, Any] = {name: unquote(match[name]) for name in ("user", "password") if match[name]}
    for pair in filter(None, (match["query"] or "").split("&")):
        name, _, value = pair.partition("=")
        given[name] = unquote(value)
    _refuse_unknown(given)
    given |= {name: value for name, value in login.items() if value is not None}
    secrets.register(given.get("password"), given.get("passphrase"), match["password"])
    for name in given.keys() & {"key_file", "known_hosts"}:
        given[name] = os.path.expanduser(given[name])
    if "timeout" in given:
        given["timeout"] = seconds(given["timeout"], "timeout")
    if not re.fullmatch(r"any|SHA256:[A-Za-z0-9+/]{43}=?", str(given.get("host_key", "any"))):
        raise UsageError('host_key= is a fingerprint as `ssh-keygen -l` prints it: "SHA256:...".')
    path = unquote(match["path"] or "/~")
    if path == "/~" or path.startswith("/~/"):
        path = path[3:] or "."
    return Location(path, Server(host=match["host"].strip("[]"), port=int(match["port"] or 22), **given))
