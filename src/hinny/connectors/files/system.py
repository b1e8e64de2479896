"""One small interface over local folders, SFTP servers and object stores."""

from __future__ import annotations

import errno
import fnmatch
import posixpath
import re
import secrets
import shutil
from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from dataclasses import dataclass
from typing import IO, Self

from hinny.model.errors import Misconfigured, Unavailable

_WILDCARD = re.compile(r"[*?]|\[.+\]")
_PASSING = {errno.ENOSPC, errno.EDQUOT, errno.EIO, errno.ESTALE, errno.EMFILE, errno.ENFILE, errno.ETIMEDOUT}


@dataclass(frozen=True, slots=True)
class Entry:
    path: str
    size: int
    #: Seconds since the epoch. An SFTP server tells only whole seconds.
    mtime: float
    is_dir: bool = False

    @property
    def name(self) -> str:
        return posixpath.basename(self.path)


class FileSystem(ABC):
    """Paths are text with forward slashes. Use one from one thread, and close it.

    A missing file raises `FileNotFoundError`, and one that is in the way `FileExistsError`. A full disk or a
    lost connection raises `Unavailable`, and whatever else is refused raises `Misconfigured`.
    """

    @abstractmethod
    def url(self, path: str) -> str:
        """What messages and origins call the path. It holds no password."""

    @abstractmethod
    def stat(self, path: str) -> Entry | None:
        """None if nothing is there."""

    @abstractmethod
    def entries(self, folder: str) -> list[Entry]:
        """All that a folder holds, by name."""

    @abstractmethod
    def open(self, path: str) -> AbstractContextManager[IO[bytes]]:
        """A seekable stream of the file's bytes."""

    def mkdirs(self, folder: str) -> None:  # noqa: B027
        """Makes the folder and its parents, unless they are there or the place has no folders."""

    @abstractmethod
    def write(
        self, path: str, *, overwrite: bool = True, token: str | None = None
    ) -> AbstractContextManager[IO[bytes]]:
        """A stream whose bytes appear at `path`, all at once, when the block ends. Folders are made.

        If a write with a `token` fails or is killed, its temporary file stays until `discard`.
        """

    @abstractmethod
    def may_have_written(self, path: str, token: str) -> bool:
        """False if a write under `lock` that has begun with this token is known not to have appeared."""

    def discard(self, path: str, token: str) -> None:  # noqa: B027
        """Deletes what a write with this token has left."""

    @abstractmethod
    def append(self, path: str, data: bytes) -> None:
        """Adds to the end of a file, making it if need be. A crash can leave part of the data."""

    @abstractmethod
    def lock(self, path: str) -> AbstractContextManager[object]:
        """For rewriting a file. Another hinny process waits, or one of the two writes is `Unavailable`."""

    @abstractmethod
    def _rename(self, source: str, target: str, overwrite: bool) -> None: ...

    @abstractmethod
    def _remove(self, entry: Entry) -> None: ...

    def close(self) -> None:  # noqa: B027
        """Disconnects."""

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def recover(self, path: str) -> None:  # noqa: B027
        """Puts a file back that a crash caught while it was being replaced."""

    def resolve(self, path: str) -> str:
        """The file that a link stands for."""
        return path

    def exists(self, path: str) -> bool:
        return self.stat(path) is not None

    def has_folder(self, path: str) -> bool:
        return (entry := self.stat(path)) is not None and entry.is_dir

    def copy(
        self, source: str, target: str, *, overwrite: bool = False, to: FileSystem | None = None
    ) -> None:
        """Copies a file, to another file system if `to` is given. The copy appears whole."""
        with self.open(source) as old, (to or self).write(target, overwrite=overwrite) as new:
            shutil.copyfileobj(old, new)

    def move(self, source: str, target: str, *, overwrite: bool = False) -> None:
        if not self.exists(source):
            raise FileNotFoundError(errno.ENOENT, "No such file", self.url(source))
        self.mkdirs(posixpath.dirname(target))
        self._rename(source, target, overwrite)

    def delete(self, path: str) -> bool:
        """Deletes a file or an empty folder. False if nothing was there."""
        entry = self.stat(path)
        if entry:
            with suppress(FileNotFoundError):
                self._remove(entry)
        return entry is not None

    def glob(self, pattern: str) -> list[Entry]:
        """The files that match, by path. A file whose own name looks like a pattern is found too.

        `**` stands for any depth of folders. Wildcards pass over hidden files.
        """
        if exact := self.stat(pattern):
            return [] if exact.is_dir else [exact]
        parts = pattern.split("/")
        fixed = next((at for at, part in enumerate(parts) if _WILDCARD.search(part)), None)
        if fixed is None:
            return []
        root = "/".join(parts[:fixed])
        # Without its slash, "C:" is the working folder on that drive.
        root += "/" * bool(fixed and re.fullmatch("([A-Za-z]:)?", root))
        found = {entry.path: entry for entry in self._matches(root, [part for part in parts[fixed:] if part])}
        return [found[path] for path in sorted(found)]

    def _matches(self, folder: str, parts: list[str]) -> Iterator[Entry]:
        part, rest = parts[0], parts[1:]
        if not self.has_folder(folder or "."):
            return
        if part == "**":
            yield from self._matches(folder, rest or ["*"])
        for entry in self.entries(folder):
            if is_hidden(entry.name) and not is_hidden(part):
                continue
            if part == "**":
                # Links are not followed here, since they can form a loop.
                if entry.is_dir and self.resolve(entry.path) == entry.path:
                    yield from self._matches(entry.path, parts)
            elif entry.name == part or fnmatch.fnmatchcase(entry.name, part):
                if rest and entry.is_dir:
                    yield from self._matches(entry.path, rest)
                elif not rest and not entry.is_dir:
                    yield entry


class RenamingFileSystem(FileSystem):
    """One in which a file appears whole by being written under another name, and then renamed."""

    @abstractmethod
    def _create(self, path: str, *, like: str) -> AbstractContextManager[IO[bytes]]:
        """A new file with the permissions of `like`, if that exists. It is synced when the block ends."""

    def _part_of(self, path: str, token: str) -> str:
        """The temporary file in which `write` gathers the bytes."""
        folder, name = posixpath.split(self.resolve(path))
        return posixpath.join(folder, f".{name[:50]}.{token}.part")

    def _leftovers(self, path: str, token: str) -> list[str]:
        return [self._part_of(path, token)]

    def may_have_written(self, path: str, token: str) -> bool:
        return not any(map(self.exists, self._leftovers(path, token)))

    def discard(self, path: str, token: str) -> None:
        for each in self._leftovers(path, token):
            self.delete(each)

    @contextmanager
    def write(self, path: str, *, overwrite: bool = True, token: str | None = None) -> Iterator[IO[bytes]]:
        path, own_token = self.resolve(path), token or secrets.token_hex(6)
        part = self._part_of(path, own_token)
        if self.has_folder(path):
            raise Misconfigured(f"{self.url(path)} is a folder, so it cannot be written as a file.")
        self.mkdirs(posixpath.dirname(path))
        try:
            self.delete(part)
            with self._create(part, like=path) as stream:
                yield stream
            self._rename(part, path, overwrite)
        except BaseException:
            if token is None:
                with suppress(OSError, Unavailable, Misconfigured):
                    self.discard(path, own_token)
            raise


def is_hidden(name: str) -> bool:
    """Also Excel's lock files."""
    return name.startswith((".", "~$"))


def is_pattern(path: str) -> bool:
    return _WILDCARD.search(path) is not None


@contextmanager
def whose_fault(url: str) -> Iterator[None]:
    """Tells an operating system's errors that pass from those that waiting will not mend."""
    try:
        yield
    except (FileNotFoundError, FileExistsError):
        raise
    except OSError as error:
        if error.errno is None:
            raise
        if error.errno in (errno.ENOSPC, errno.EDQUOT):
            raise Unavailable(f"The disk is full, so {url} cannot be written. Free some space.") from error
        kind = Unavailable if error.errno in _PASSING else Misconfigured
        raise kind(f"{url}: {error.strerror}.") from error
