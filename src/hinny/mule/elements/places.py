"""Where the File and SFTP connectors work, and reading and writing there."""

from __future__ import annotations

import posixpath
import shutil
import threading
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from datetime import UTC, datetime
from typing import Any

from hinny.connectors import files
from hinny.connectors.files.location import Server
from hinny.engine import current_context
from hinny.model.call import current_call
from hinny.model.errors import HinnyError
from hinny.mule.compiler.compiler import Compiler
from hinny.mule.reading.markup import Node
from hinny.mule.reading.problems import Unresolved
from hinny.mule.runtime.documents import (
    Data,
    Document,
    Format,
    as_file,
    encoded,
    format_of_file,
    pieces,
)
from hinny.mule.runtime.paths import PathMap
from hinny.mule.runtime.spools import hold_bytes
from hinny.mule.runtime.visit import Visit

_APPENDS_NOTED = 200
_appending = threading.Lock()


class Place:
    """A connector's configuration: this machine or a server, and a working directory."""

    def __init__(
        self, paths: PathMap, folder: str = "", server: Server | None = None, encoding: str = ""
    ) -> None:
        self._paths, self._folder, self.server, self.encoding = paths, folder, server, encoding

    def locate(self, path: str) -> files.File:
        """A `File` is never taken for a pattern."""
        return files.File(self._paths.resolve(path, self._folder, is_local=self.server is None), self.server)

    def _open(self) -> Iterator[files.FileSystem]:
        with files.Location("", self.server).connect() as system:
            yield system

    @contextmanager
    def connected(self) -> Iterator[files.FileSystem]:
        """In a job, each thread keeps its connection."""
        call, is_short_lived = current_call.get(), threading.current_thread().name.startswith("hinny-mule")
        if self.server and call and not is_short_lived:
            yield call.resource(self._open)
        else:
            yield from self._open()


def server_of(compiler: Compiler, node: Node, user: str) -> Server:
    """`user` is the attribute that names the user."""

    def file(name: str) -> str | None:
        if not (given := node.fixed(name)):
            return None
        with suppress(Unresolved):
            return str(compiler.layout.find(given))
        return compiler.paths.resolve(given)

    setting = compiler.properties.get
    located = files.locate(
        f"sftp://{node.fixed('host') or node.need('host')}:{node.number('port', 22)}",
        user=node.fixed(user) or None,
        password=node.secret("password") or None,
        passphrase=node.secret("passphrase") or None,
        key_file=file("identityFile"),
        known_hosts=file("knownHostsFile") or setting("hinny.sftp.knownHosts"),
        host_key=setting("hinny.sftp.fingerprint"),
    )
    assert located.server
    compiler.shared["server", located.server.url] = located.server
    compiler.probes[located.server.url] = located.at("/").try_folder
    return located.server


def attributes_of(entry: files.Entry) -> dict[str, Any]:
    time = datetime.fromtimestamp(entry.mtime, UTC).astimezone().replace(tzinfo=None)
    return {
        "path": entry.path,
        "fileName": entry.name,
        "name": entry.name,
        "size": entry.size,
        **dict.fromkeys(("lastModifiedTime", "lastAccessTime", "creationTime", "timestamp"), time),
        "regularFile": not entry.is_dir,
        "directory": entry.is_dir,
        "symbolicLink": False,
    }


def content_of(system: files.FileSystem, path: str) -> Data:
    """A copy, so that the flow may move or overwrite the file before it has used what it read."""
    with system.open(path) as stream:
        return hold_bytes(pieces(stream))


def read(
    location: files.Location, format: Format | None = None, system: files.FileSystem | None = None
) -> tuple[Document, dict[str, Any]]:
    if system is None:
        with location.connect() as own:
            return read(location, format, own)
    entry = system.stat(location.path)
    if entry is None or entry.is_dir:
        raise FileNotFoundError(2, "It is a folder" if entry else "There is no such file", str(location))
    document = Document(
        format or format_of_file(entry.name), data=content_of(system, entry.path), name=str(location)
    )
    if current_call.get() is None and len((visit := Visit.current()).files) < 100:
        visit.files[location.server.url if location.server else "", entry.path] = entry.size, entry.mtime
        visit.sources.append(str(location))
    return document, attributes_of(entry)


def changed(compiler: Compiler, stamps: Mapping[tuple[str, str], tuple[int, float]]) -> str | None:
    """A file that is there, and is not as it was."""
    for (url, path), stamp in stamps.items():
        location = files.Location(path, compiler.shared.get(("server", url)))
        with suppress(HinnyError, OSError), location.connect() as system:
            if (entry := system.stat(path)) and (entry.size, entry.mtime) != stamp:
                return str(location)
    return None


def write(system: files.FileSystem, path: str, content: Any, mode: str, encoding: str = "") -> None:
    document = encoded(as_file(content, path), encoding)
    if mode == "APPEND":
        return _append(system, path, document)
    with system.write(path, overwrite=mode == "OVERWRITE") as stream:
        return shutil.copyfileobj(document.open(), stream)


def _append(system: files.FileSystem, path: str, document: Document) -> None:
    """An aggregator notes where each of its appends begins, so that a repeat adds only what is missing."""
    stream, call, context = document.open(), current_call.get(), current_context()
    with _appending:
        if call and call.group and context:
            number = next(number for number, step in context.steps.items() if step.name == call.step)
            notes, key = context.sink_context(number).notes, call.group.next_call()
            size, begun = (entry.size if (entry := system.stat(path)) else 0), notes.get("appends", {})
            if (earlier := begun.get(key)) and earlier[0] == path:
                later = [start for at, start in begun.values() if at == path and start > earlier[1]]
                if later and size >= min(later):
                    return
                for _ in range((written := max(size - earlier[1], 0)) // 2**20):
                    stream.read(2**20)
                stream.read(written % 2**20)
            else:
                notes["appends"] = dict([*begun.items(), (key, [path, size])][-_APPENDS_NOTED:])
        system.append(path, stream.read(2**24))
        for piece in pieces(stream):
            system.append(path, piece)


def needs_folder(system: files.FileSystem, path: str) -> None:
    if not system.exists(folder := posixpath.dirname(path) or "."):
        raise FileNotFoundError(2, "There is no such folder, and createParentDirectories is false", folder)
