"""A path or a URL, with what it takes to log in."""

from __future__ import annotations

import dataclasses
import os
import posixpath
import re
from dataclasses import dataclass
from typing import Any
from urllib.parse import unquote

from hinny.connectors.files.local import LocalFiles
from hinny.connectors.files.objects import ObjectFiles
from hinny.connectors.files.servers import (
    SFTP_OPTIONS,
    STORES,
    Bucket,
    SftpServer,
    parse_bucket,
    parse_sftp,
    restore,
)
from hinny.connectors.files.servers import Server as Server
from hinny.connectors.files.system import Entry, FileSystem, is_pattern
from hinny.model.errors import Misconfigured, UsageError, needs_extra

_SCHEME = re.compile(r"([a-z][a-z0-9+.-]+)://", re.I)
_LOGIN_OPTIONS = (*SFTP_OPTIONS, "storage_options")
_KINDS = "A file is named by a path, or by an sftp://, s3://, gs:// or az:// URL"
# The files that version 0.1 stored name this.
_restore = restore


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

    def try_folder(self, *, creates: bool = False) -> str:
        """Tries the login and this folder. With `creates`, it is to be written, and may be made first."""
        with self.connect() as system:
            folder = self.path
            while not (found := system.stat(folder or ".")) and folder != posixpath.dirname(folder):
                folder = posixpath.dirname(folder)
            is_there = system.has_folder(self.path or ".")
        if not (found and found.is_dir and (is_there or creates)):
            raise Misconfigured(f"There is no folder {self if found and found.is_dir else self.at(folder)}.")
        if creates and not self.server and not os.access(folder or ".", os.W_OK | os.X_OK):
            raise Misconfigured(f"This user may not write in {folder or os.getcwd()}.")
        untried = "; the right to write was not tried" * bool(creates and self.server)
        return f"the folder {self.at(self.path or '.')}{' will be made' * (not is_there)}{untried}"

    def connect(self) -> FileSystem:
        if isinstance(self.server, Bucket):
            return ObjectFiles(self.server)
        if isinstance(self.server, SftpServer):
            with needs_extra("sftp"):
                from hinny.connectors.files.sftp import SftpFiles
            return SftpFiles(self.server)
        return LocalFiles()


Url = str | os.PathLike[str] | Location


def split_login(options: dict[str, Any]) -> tuple[dict[str, Any], dict[str, Any]]:
    """The options that are for logging in, and the others."""
    login = {name: value for name, value in options.items() if name in _LOGIN_OPTIONS}
    return login, {name: value for name, value in options.items() if name not in login}


def locate(url: Url, **login: Any) -> Location:
    """Does no I/O. Each kind of place ignores the others' options, so that one job can take any."""
    if unknown := login.keys() - set(_LOGIN_OPTIONS):
        raise UsageError(
            f"There is no option {min(unknown)}=. Those for logging in are: {', '.join(_LOGIN_OPTIONS)}."
        )
    login = {name: value for name, value in login.items() if value is not None}
    if isinstance(url, Location):
        if url.server and login:
            known = {name: value for name, value in vars(url.server).items() if name in _LOGIN_OPTIONS}
            return dataclasses.replace(url, server=locate(url.server.url, **known | login).server)
        return url
    if not isinstance(url, str | os.PathLike) or not os.fspath(url):
        raise UsageError(f"{_KINDS}, not by {url!r}.")
    text = os.fspath(url)
    if (found := _SCHEME.match(text)) is None:
        return Location(os.path.expanduser(text).replace(os.sep, "/"))
    if (scheme := found[1].lower()) == "file":
        return Location(_path_of(unquote(text[found.end() :]).replace(os.sep, "/")))
    if scheme != "sftp" and scheme not in STORES:
        raise UsageError(f"{found[0]} is not supported. {_KINDS}.")
    return Location(*(parse_sftp if scheme == "sftp" else parse_bucket)(text, login))


def _path_of(rest: str) -> str:
    """The path that follows "file://". On Windows, a host before it is that of a share."""
    path = re.sub(r"^localhost(?=/)", "", rest)
    if re.match(r"/?[A-Za-z]:/", path):
        return path.lstrip("/")
    return f"//{path}" if os.sep == "\\" and not path.startswith(("/", ".")) else path
