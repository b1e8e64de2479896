"""Where files are that are not on this machine, with what it takes to log in."""

from __future__ import annotations

import dataclasses
import os
import re
from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any
from urllib.parse import quote, unquote

from hinny.masking.secrets import is_secret_name, register
from hinny.model.durations import seconds
from hinny.model.errors import UsageError

#: For each scheme of object storage, the package that gives it to fsspec.
STORES = {"s3": "s3fs", "gs": "gcsfs", "gcs": "gcsfs", "az": "adlfs", "abfs": "adlfs", "abfss": "adlfs"}
_SFTP = re.compile(
    r"sftp://(?:(?P<user>[^:/]*)(?::(?P<password>[^/]*))?@)?(?P<host>\[[0-9a-f:.]+\]|[\w.-]+)"
    r"(?::(?P<port>\d{1,5}))?(?P<path>/.*?)?(?:\?(?P<query>\w+=.*))?",
    re.I,
)


class Server(ABC):
    @property
    @abstractmethod
    def url(self) -> str:
        """It holds no secret."""

    @abstractmethod
    def url_of(self, path: str) -> str: ...

    @abstractmethod
    def _public(self) -> dict[str, Any]:
        """Its fields, without the secrets."""

    def __reduce__(self) -> tuple[Any, ...]:
        """A listed file may become a payload, so what is stored leaves the secrets with this process."""
        public = tuple(self._public().items())
        if dict(public) != vars(self):
            _with_secrets[repr(public)] = self
        return restore, (public,)


_with_secrets: dict[str, Server] = {}


def restore(public: tuple[tuple[str, Any], ...]) -> Server:
    fields = dict(public)
    return _with_secrets.get(repr(public)) or (SftpServer if "host" in fields else Bucket)(**fields)


@dataclass(frozen=True, kw_only=True)
class SftpServer(Server):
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

    @property
    def url(self) -> str:
        user = f"{quote(self.user, safe='')}@" if self.user else ""
        host = f"[{self.host}]" if ":" in self.host else self.host
        return f"sftp://{user}{host}{'' if self.port == 22 else f':{self.port}'}"

    def url_of(self, path: str) -> str:
        absolute = path if path.startswith("/") else f"/~/{path}"
        return self.url + absolute.replace("%", "%25").replace("=", "%3D")

    def _public(self) -> dict[str, Any]:
        return {**vars(self), "password": None, "passphrase": None}


@dataclass(frozen=True, kw_only=True)
class Bucket(Server):
    """Its paths are keys with a slash before them."""

    scheme: str
    name: str
    storage_options: Mapping[str, Any] = field(default_factory=dict, repr=False, hash=False)

    @property
    def url(self) -> str:
        return f"{self.scheme}://{self.name}"

    def url_of(self, path: str) -> str:
        return f"{self.url}/{path.removeprefix('/')}"

    def _public(self) -> dict[str, Any]:
        return {**vars(self), "storage_options": _without_secrets(self.storage_options)}


SFTP_OPTIONS = [item.name for item in dataclasses.fields(SftpServer) if item.name not in ("host", "port")]


def parse_sftp(text: str, login: dict[str, Any]) -> tuple[str, Server]:
    """The path and the server."""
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
        if name not in SFTP_OPTIONS:
            raise UsageError(f"There is no option {name}=. Those for SFTP are: {', '.join(SFTP_OPTIONS)}.")
        given[name] = unquote(value)
    given |= {name: value for name, value in login.items() if name in SFTP_OPTIONS}
    register(given.get("password"), given.get("passphrase"), match["password"])
    for name in given.keys() & {"key_file", "known_hosts"}:
        given[name] = os.path.expanduser(given[name])
    if "timeout" in given:
        given["timeout"] = seconds(given["timeout"], "timeout")
    if not re.fullmatch(r"any|SHA256:[A-Za-z0-9+/]{43}=?", str(given.get("host_key", "any"))):
        raise UsageError('host_key= is a fingerprint as `ssh-keygen -l` prints it: "SHA256:...".')
    path = unquote(match["path"] or "/~")
    if path == "/~" or path.startswith("/~/"):
        path = path[3:] or "."
    return path, SftpServer(host=match["host"].strip("[]"), port=int(match["port"] or 22), **given)


def parse_bucket(text: str, login: dict[str, Any]) -> tuple[str, Server]:
    """The path and the bucket. As in the stores' own tools, a key is written as it is, with no escapes."""
    scheme, _, rest = text.partition("://")
    name, _, key = rest.partition("/")
    if not re.fullmatch(r"[\w.@-]+", name):
        # The URL is not shown, since it may hold a key.
        raise UsageError(
            f"The URL looks like {scheme}://bucket/folder/file.csv. Credentials and the endpoint come from "
            "the environment, or from storage_options=."
        )
    if not isinstance(options := login.get("storage_options", {}), Mapping):
        raise UsageError("storage_options= is a dict of options for the store's fsspec package.")
    _without_secrets(options)
    _without_secrets(
        {name: value for name, value in os.environ.items() if name.startswith(("AWS_", "AZURE_"))}
    )
    return f"/{key}", Bucket(scheme=scheme.lower(), name=name, storage_options=dict(options))


def _without_secrets(options: Mapping[str, Any], *, all_secret: bool = False) -> dict[str, Any]:
    """The options that may be stored. The others are masked from now on."""
    public = {}
    for name, value in options.items():
        is_secret = (
            all_secret
            or is_secret_name(name)
            or name.lower().endswith(("key", "key_id", "connection_string"))
        )
        if isinstance(value, Mapping):
            value = _without_secrets(value, all_secret=is_secret)
        if is_secret and isinstance(value, str):
            register(value)
        elif not is_secret and isinstance(value, str | int | float | dict | None):
            public[name] = value
    return public
