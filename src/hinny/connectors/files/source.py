"""Files, and open binary streams, as sources."""

import io
import os
import shutil
import tempfile
import weakref
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from typing import IO, Any

from hinny import formats
from hinny.connectors.files.appending import digest
from hinny.connectors.files.location import Location
from hinny.connectors.files.packing import is_zip, members, unpacked
from hinny.connectors.files.system import Entry, FileSystem, is_pattern, whose_fault
from hinny.model.errors import HinnyError, InputError, UsageError
from hinny.model.source import Chunk, InputFile, Loading, Source


class _Contents:
    """Turns a file's bytes into records, through whatever they are packed in."""

    def __init__(self, name: str, format: str | None, options: dict[str, Any]) -> None:
        self._format, self._options = format, dict(options)
        self._member = self._options.pop("member", None)
        if not isinstance(self._member, str | None):
            raise UsageError('member= is the name of a file in a zip archive, or a pattern such as "*.csv".')
        name = self._member or name
        if format or not (is_zip(name) or is_pattern(name.rpartition(".")[2])):
            self._reader(name)  # Refuses wrong options now, not at night.

    def _reader(self, name: str) -> formats.Reader:
        return formats.reader(formats.format_of(name, self._format), **self._options)

    def chunks(
        self, stream: IO[bytes], name: str, loading: Loading, is_there: Callable[[], bool]
    ) -> Iterator[Chunk]:
        """`stream` is seekable, and stands at its start."""
        content = digest(stream)
        stream.seek(0)
        # A workbook is a zip archive too, so the first bytes count only where the format is another.
        is_archive = (
            is_zip(name)
            or self._member
            or (stream.read(4) == b"PK\x03\x04" and self._format not in (None, "xlsx"))
        )
        stream.seek(0)
        if not is_archive:
            loading.files[name] = InputFile(content, is_there)
            yield from self._records(stream, name, loading, is_packed=False)
            return
        with members(stream, name, self._member) as found:
            for path, member in found:
                loading.files[f"{name}/{path}"] = InputFile(f"{content}/{path}", is_there)
                yield from self._records(member, f"{name}/{path}", loading, is_packed=True)

    def _records(self, stream: IO[bytes], name: str, loading: Loading, is_packed: bool) -> Iterator[Chunk]:
        try:
            reader = self._reader(name)
        except UsageError as error:
            # The call was checked as far as it could be, so the fault lies with this file.
            raise InputError(str(error)) from None
        with ExitStack() as stack:
            content = stack.enter_context(unpacked(stream, name))
            # These are read back and forth, and each step back would unpack them anew.
            seeks = formats.format_of(name, self._format) in ("xlsx", "parquet")
            if seeks and (is_packed or content is not stream):
                content = stack.enter_context(_copy_of(content))
            yield from reader.chunks(content, name, loading)


@contextmanager
def _copy_of(stream: IO[bytes]) -> Iterator[IO[bytes]]:
    with tempfile.TemporaryFile() as copy:
        shutil.copyfileobj(stream, copy)
        copy.seek(0)
        yield copy


class FileSource(Source):
    def __init__(self, location: Location, format: str | None, options: dict[str, Any]) -> None:
        self.location, self._contents = location, _Contents(str(location), format, options)

    def __repr__(self) -> str:
        return f"files.read({str(self.location)!r})"

    def chunks(self, loading: Loading) -> Iterator[Chunk]:
        with self.location.connect() as system:
            for entry in self.location.matches(system) or self._nothing(system):
                name = system.url(entry.path)
                # A file without records has no chunk to name it.
                if name not in loading.sources:
                    loading.sources.append(name)
                try:
                    yield from self._read(system, entry, name, loading)
                except FileNotFoundError:
                    raise InputError(f"{name} was moved or deleted before it could be read.") from None

    def probe(self) -> str:
        with self.location.connect() as system:
            first, *others = self.location.matches(system) or self._nothing(system)
            if not self.location.server and not os.access(first.path, os.R_OK):
                raise InputError(f"This user may not read {first.path}.")
            more = f", and {len(others):,} more" if others else ""
            return f"{system.url(first.path)}, of {first.size:,} bytes{more}"

    def _read(self, system: FileSystem, entry: Entry, name: str, loading: Loading) -> Iterator[Chunk]:
        with ExitStack() as stack:
            stack.enter_context(whose_fault(name))
            stream = stack.enter_context(system.open(entry.path))
            if not stream.seekable():
                stream = stack.enter_context(_copy_of(stream))
            before = os.fstat(stream.fileno())
            yield from self._contents.chunks(stream, name, loading, partial(self._is_there, entry))
            after = os.fstat(stream.fileno())
        if (before.st_size, before.st_mtime_ns) != (after.st_size, after.st_mtime_ns):
            raise InputError(f"{name} changed while it was read. Run again when it is complete.")

    def _is_there(self, entry: Entry) -> bool:
        with suppress(HinnyError, OSError), self.location.connect() as system:
            return bool(
                (now := system.stat(entry.path)) and (now.size, now.mtime) == (entry.size, entry.mtime)
            )
        return False

    def _nothing(self, system: FileSystem) -> list[Entry]:
        path = self.location.path
        if system.exists(path):
            raise InputError(f"{self.location} is a folder. Name its files with a pattern such as *.csv.")
        where = "" if self.location.server or os.path.isabs(path) else f" in {os.getcwd()}"
        problem = "No file matches" if self.location.is_pattern else "There is no file"
        raise InputError(f"{problem} {self.location}{where}.")


class StreamSource(Source):
    """What a stream holds from where it stands. It is copied to disk, so that it can be read again."""

    def __init__(self, stream: IO[bytes], format: str | None, options: dict[str, Any]) -> None:
        if isinstance(stream, io.TextIOBase):
            raise UsageError('files.read takes a stream of bytes. Open it with "rb", or pass its .buffer.')
        name = getattr(stream, "name", None)
        self._name = name if isinstance(name, str) and name else "the stream"
        self._stream, self._contents = stream, _Contents(self._name, format, options)
        self._kept: IO[bytes] | None = None
        self._is_spent = False

    def __repr__(self) -> str:
        return f"files.read(<{self._name}>)"

    def chunks(self, loading: Loading) -> Iterator[Chunk]:
        with whose_fault(self._name):
            self._kept = self._kept or self._keep()
            self._kept.seek(0)
            # Each reading has a copy with a position of its own.
            with _copy_of(self._kept) as copy:
                yield from self._contents.chunks(copy, self._name, loading, lambda: False)

    def _keep(self) -> IO[bytes]:
        if self._is_spent or getattr(self._stream, "closed", False):
            raise InputError(f"{self._name} was closed or broke off before its records were read.")
        self._is_spent, stack = True, ExitStack()
        weakref.finalize(self, stack.close)
        kept = stack.enter_context(_copy_of(self._stream))
        if not kept.read(1) and getattr(self._stream, "seekable", bool)() and self._stream.tell():
            raise InputError(f"{self._name} stands at its end. Call seek(0) on it first.")
        return kept
