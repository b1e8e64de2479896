"""The files of an SFTP server."""

import errno
import hashlib
import io
import posixpath
import stat
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import IO, Any

import paramiko

from hinny.connectors.files.servers import SftpServer
from hinny.connectors.files.ssh import log_in
from hinny.connectors.files.system import Entry, RenamingFileSystem, whose_fault
from hinny.connectors.files.transfer import download, finish, upload
from hinny.model.errors import Misconfigured, Unavailable

_BATCH = 2 * 2**20
_LOST = ".lost"


class SftpFiles(RenamingFileSystem):
    """Connects at its first use, and again after a connection is lost."""

    def __init__(self, server: SftpServer) -> None:
        self._server = server
        self._ssh: paramiko.SSHClient | None = None
        #: For each locked path, what was there at that moment.
        self._locked: dict[str, Entry | None] = {}

    def url(self, path: str) -> str:
        return self._server.url_of(path)

    def close(self) -> None:
        if self._ssh:
            self._ssh.close()
            self._ssh = None

    def _connect(self) -> None:
        self._ssh = log_in(self._server)
        try:
            self._client = self._ssh.open_sftp()
        except (paramiko.SSHException, paramiko.SFTPError, OSError, EOFError) as error:
            transport = self._ssh.get_transport()
            kind = Misconfigured if transport and transport.is_active() else Unavailable
            self.close()
            raise kind(f"{self._server.url} took the login, but did not start SFTP: {error}.") from None
        self._channel = self._client.sock
        self._channel.settimeout(self._server.timeout)
        self._channel.get_transport().set_keepalive(15)

    @contextmanager
    def _asking(self, path: str, *, needs_space: bool = False) -> Iterator[paramiko.SFTPClient]:
        if self._ssh is None:
            self._connect()
        url = self.url(path)
        try:
            yield self._client
        except FileNotFoundError:
            raise FileNotFoundError(errno.ENOENT, "No such file", url) from None
        except PermissionError:
            raise Misconfigured(f"{url}: Permission denied.") from None
        except UnicodeDecodeError:
            raise Misconfigured(f"{url} holds a name that is not UTF-8. Rename that file.") from None
        except (OSError, EOFError, paramiko.SSHException, paramiko.SFTPError) as error:
            if (
                type(error) is not OSError
                or self._channel.closed
                or not self._channel.get_transport().is_active()
            ):
                self.close()
                what = (
                    "gave no answer in time" if isinstance(error, TimeoutError) else "dropped the connection"
                )
                raise Unavailable(f"The server of {url} {what}.") from None
            if error.errno is not None:
                with whose_fault(f"the local copy of {url}"):
                    raise
            # The protocol has no code for a full disk: servers answer with a bare "Failure".
            if needs_space:
                raise Unavailable(
                    f"{url} cannot be written ({error}). The server's disk may be full."
                ) from None
            raise Misconfigured(f"{url}: the server refused ({error}).") from None

    def stat(self, path: str) -> Entry | None:
        try:
            with self._asking(path) as client:
                return _entry(path, client.stat(path))
        except FileNotFoundError:
            return None

    def entries(self, folder: str) -> list[Entry]:
        with self._asking(folder) as client:
            listed = sorted(client.listdir_attr(folder or "."), key=lambda found: found.filename)
        entries = []
        for found in listed:
            path = posixpath.join(folder, found.filename)
            # A name with a slash in it would lead out of the folder.
            if "/" not in found.filename:
                entries.append(self.stat(path) if stat.S_ISLNK(found.st_mode or 0) else _entry(path, found))
        return list(filter(None, entries))

    def resolve(self, path: str) -> str:
        with suppress(FileNotFoundError), self._asking(path) as client:
            if stat.S_ISLNK(client.lstat(path).st_mode or 0):
                return client.normalize(path)
        return path

    @contextmanager
    def open(self, path: str) -> Iterator[IO[bytes]]:
        """Downloads the file first, so that no reader waits on the network or sees half of it."""
        with tempfile.TemporaryFile() as copy:
            with self._asking(path) as client:
                before = _entry(path, client.stat(path))
                with client.open(path, "rb") as file:
                    download(file, before.size, copy)
                copy.flush()
            # Some servers take a file away once it has been fetched.
            if copy.tell() != before.size or self.stat(path) not in (before, None):
                raise Unavailable(f"{self.url(path)} changed while it was downloaded.")
            copy.seek(0)
            yield copy

    def mkdirs(self, folder: str) -> None:
        folder = folder.rstrip("/")
        if not folder:
            return
        if (entry := self.stat(folder)) is None:
            self.mkdirs(posixpath.dirname(folder))
            try:
                with self._asking(folder, needs_space=True) as client:
                    client.mkdir(folder)
            except Unavailable:
                if not self.exists(folder):
                    raise
        elif not entry.is_dir:
            raise Misconfigured(f"{self.url(folder)} is a file, so nothing can be put in it.")

    @contextmanager
    def _create(self, path: str, *, like: str) -> Iterator[IO[bytes]]:
        mode = None
        with suppress(FileNotFoundError), self._asking(like) as client:
            mode = client.stat(like).st_mode
        with self._upload(path, "wb", like, mode) as stream:
            yield stream

    def append(self, path: str, data: bytes) -> None:
        self.mkdirs(posixpath.dirname(path))
        with self._upload(path, "ab", path, None) as stream:
            stream.write(data)

    @contextmanager
    def _upload(self, path: str, how: str, shown: str, mode: int | None) -> Iterator[IO[bytes]]:
        with self._asking(shown, needs_space=True) as client:
            file = client.open(path, how, 0)
            if mode is not None:
                with suppress(OSError):  # Many servers have no permissions.
                    file.chmod(stat.S_IMODE(mode))
        size = file.tell()

        def send(data: memoryview) -> int:
            nonlocal size
            with self._asking(shown, needs_space=True):
                size += (sent := upload(file, size, data))
            return sent

        raw = _Sender(send)
        try:
            yield (stream := io.BufferedWriter(raw, _BATCH))
            stream.flush()
            with self._asking(shown, needs_space=True):
                finish(file)
        finally:
            raw.close()
            with suppress(OSError, EOFError, paramiko.SSHException):
                file.close()
        if (stored := self.stat(path)) and stored.size < size:
            raise Unavailable(f"The server of {self.url(shown)} kept only {stored.size:,} of {size:,} bytes.")

    @contextmanager
    def lock(self, path: str) -> Iterator[None]:
        """SFTP has no locks, and one that a crash left would hold for good. So `_claim` picks a winner."""
        self._locked[path := self.resolve(path)] = self.stat(path)
        try:
            yield
        finally:
            del self._locked[path]

    def _leftovers(self, path: str, token: str) -> list[str]:
        return [part := self._part_of(path, token), part + _LOST]

    def _claim(self, part: str, path: str) -> None:
        """A rival has either replaced the file already, which shows, or loses its temporary file here."""
        start = self._part_of(path, "").removesuffix(".part")
        for entry in self.entries(posixpath.dirname(path)):
            if entry.path != part and entry.path.startswith(start) and entry.path.endswith(".part"):
                # Were it deleted, its owner would think after a crash that it had been published.
                with suppress(FileNotFoundError), self._asking(entry.path) as client:
                    client.rename(entry.path, entry.path + _LOST)
        self.recover(path)
        if self.stat(path) != self._locked[path]:
            raise Unavailable(f"{self.url(path)} changed while it was being rewritten.")

    @contextmanager
    def write(self, path: str, *, overwrite: bool = True, token: str | None = None) -> Iterator[IO[bytes]]:
        is_written = False
        try:
            with super().write(path, overwrite=overwrite, token=token) as stream:
                yield stream
                is_written = True
        except FileNotFoundError:
            if not is_written:
                raise
            raise Unavailable(f"{self.url(path)} changed while it was being rewritten.") from None

    def _rename(self, source: str, target: str, overwrite: bool) -> None:
        if target in self._locked:
            self._claim(source, target)
        taken = self.exists(target)
        if taken and not overwrite:
            raise FileExistsError(errno.EEXIST, "File exists", self.url(target))
        with self._asking(target) as client:
            if not taken:
                client.rename(source, target)
                return
            try:
                client.posix_rename(source, target)
                return
            except OSError as error:
                # Servers that lack this extension of OpenSSH have many ways to say so.
                if type(error) not in (OSError, PermissionError):
                    raise
        self._replace_in_steps(source, target)

    def _replace_in_steps(self, source: str, target: str) -> None:
        """The old file is set aside, not deleted, until the new one has its name."""
        self.recover(target)
        try:
            with self._asking(target) as client:
                client.rename(target, _aside(target))
                client.rename(source, target)
        finally:
            self.recover(target)

    def recover(self, path: str) -> None:
        path = self.resolve(path)
        if self.exists(aside := _aside(path)):
            replaced = self.exists(path)
            with self._asking(path) as client:
                if replaced:
                    client.remove(aside)
                else:
                    client.rename(aside, path)

    def _remove(self, entry: Entry) -> None:
        with self._asking(entry.path) as client:
            (client.rmdir if entry.is_dir else client.remove)(entry.path)


class _Sender(io.RawIOBase):
    def __init__(self, send: Callable[[memoryview], int]) -> None:
        self._send = send

    def writable(self) -> bool:
        return True

    def write(self, data: Any) -> int:
        return self._send(memoryview(data))


def _entry(path: str, found: paramiko.SFTPAttributes) -> Entry:
    return Entry(path, found.st_size or 0, float(found.st_mtime or 0), stat.S_ISDIR(found.st_mode or 0))


def _aside(path: str) -> str:
    folder, name = posixpath.split(path)
    return posixpath.join(folder, f".{name[:50]}.{hashlib.sha256(name.encode()).hexdigest()[:12]}.old")
