"""The local file system."""

import errno
import os
import posixpath
import shutil
import stat
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import IO

from hinny.connectors.files.system import Entry, RenamingFileSystem, whose_fault
from hinny.folders import folder_handle, sync_folder
from hinny.model.errors import Misconfigured


class LocalFiles(RenamingFileSystem):
    def url(self, path: str) -> str:
        return path

    def resolve(self, path: str) -> str:
        return os.path.realpath(path).replace(os.sep, "/") if os.path.islink(path) else path

    def stat(self, path: str) -> Entry | None:
        with whose_fault(path):
            try:
                found = os.stat(path)
            except (FileNotFoundError, NotADirectoryError):
                return None
        return Entry(path, found.st_size, found.st_mtime, stat.S_ISDIR(found.st_mode))

    def entries(self, folder: str) -> list[Entry]:
        with whose_fault(folder):
            names = sorted(os.listdir(folder or "."))
        return [entry for name in names if (entry := self.stat(posixpath.join(folder, name)))]

    @contextmanager
    def open(self, path: str) -> Iterator[IO[bytes]]:
        with whose_fault(path):
            stream = open(path, "rb")  # noqa: SIM115
        with stream:
            yield stream

    def mkdirs(self, folder: str) -> None:
        if folder and not os.path.isdir(folder):
            parent = os.path.dirname(folder.rstrip("/"))
            if len(parent) >= len(folder.rstrip("/")):
                raise Misconfigured(f"{folder} is not there. Check that the drive or share is connected.")
            self.mkdirs(parent)
            with whose_fault(folder):
                try:
                    os.makedirs(folder, exist_ok=True)
                except FileExistsError:
                    raise Misconfigured(f"{folder} is a file, so nothing can be put in it.") from None
                sync_folder(parent)

    @contextmanager
    def _create(self, path: str, *, like: str) -> Iterator[IO[bytes]]:
        old = os.stat(like) if os.path.exists(like) else None
        if old and not stat.S_ISREG(old.st_mode):
            raise Misconfigured(f"{like} is not an ordinary file, so it cannot be replaced.")
        mode = stat.S_IMODE(old.st_mode) if old else 0o666
        with (
            whose_fault(like),
            open(path, "xb", opener=lambda name, flags: os.open(name, flags, mode)) as stream,
        ):
            if old and sys.platform != "win32":
                with suppress(PermissionError):
                    os.fchmod(stream.fileno(), mode)
                    os.fchown(stream.fileno(), old.st_uid if os.geteuid() == 0 else -1, old.st_gid)
            yield stream
            stream.flush()
            os.fsync(stream.fileno())

    def append(self, path: str, data: bytes) -> None:
        self.mkdirs(posixpath.dirname(path))
        with whose_fault(path), open(path, "ab") as stream:
            stream.write(data)
            stream.flush()
            os.fsync(stream.fileno())

    def _rename(self, source: str, target: str, overwrite: bool) -> None:
        with whose_fault(target):
            try:
                if overwrite:
                    os.replace(source, target)
                else:
                    _rename_unless_taken(source, target)
            except OSError as error:
                if error.errno != errno.EXDEV:
                    raise
                self.copy(source, target, overwrite=overwrite)
                shutil.copystat(source, target)
                os.remove(source)
            for folder in {os.path.dirname(target), os.path.dirname(source)}:
                sync_folder(folder)

    def _remove(self, entry: Entry) -> None:
        with whose_fault(entry.path):
            (os.rmdir if entry.is_dir and not os.path.islink(entry.path) else os.remove)(entry.path)
            sync_folder(os.path.dirname(entry.path))

    @contextmanager
    def lock(self, path: str) -> Iterator[None]:
        # The folder is locked, not the file, because a rename puts another file in its place.
        with folder_handle(os.path.dirname(self.resolve(path))) as handle:
            if handle is not None and sys.platform != "win32":
                import fcntl

                with suppress(OSError):  # Some network file systems have no locks.
                    fcntl.flock(handle, fcntl.LOCK_EX)
            yield


def _rename_unless_taken(source: str, target: str) -> None:
    # Unlike a rename, a link is refused when the name is taken.
    try:
        os.link(source, target)
    except FileExistsError:
        raise
    except OSError:
        if os.path.lexists(target):
            raise FileExistsError(errno.EEXIST, "File exists", target) from None
        os.rename(source, target)
    else:
        os.remove(source)
