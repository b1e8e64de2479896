"""Files as a source."""

import os
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack
from typing import Any

from hinny import formats
from hinny.connectors.files.location import Location
from hinny.connectors.files.packing import unpacked
from hinny.connectors.files.system import Entry, FileSystem, is_pattern, whose_fault
from hinny.model.errors import InputError
from hinny.model.source import Chunk, Loading, Source


class FileSource(Source):
    def __init__(self, location: Location, format: str | None, options: dict[str, Any]) -> None:
        self.location, self._format, self._options = location, format, options
        if format or not is_pattern(location.path.rpartition(".")[2]):
            self._reader(str(location))  # Refuses wrong options now, not at night.

    def __repr__(self) -> str:
        return f"files.read({str(self.location)!r})"

    def _reader(self, name: str) -> formats.Reader:
        return formats.reader(formats.format_of(name, self._format), **self._options)

    def chunks(self, loading: Loading) -> Iterator[Chunk]:
        with self.location.connect() as system:
            for entry in self.location.matches(system) or self._nothing(system):
                name = system.url(entry.path)
                # A file without records has no chunk to name it.
                if name not in loading.sources:
                    loading.sources.append(name)
                try:
                    yield from self._read(system, entry, name)
                except FileNotFoundError:
                    raise InputError(f"{name} was moved or deleted before it could be read.") from None

    def _read(self, system: FileSystem, entry: Entry, name: str) -> Iterator[Chunk]:
        with ExitStack() as stack:
            stack.enter_context(whose_fault(name))
            stream = stack.enter_context(system.open(entry.path))
            if not stream.seekable():
                pipe, stream = stream, stack.enter_context(tempfile.TemporaryFile())
                shutil.copyfileobj(pipe, stream)
                stream.seek(0)
            before = os.fstat(stream.fileno())
            yield from self._reader(name).chunks(stack.enter_context(unpacked(stream, name)), name)
            after = os.fstat(stream.fileno())
        if (before.st_size, before.st_mtime_ns) != (after.st_size, after.st_mtime_ns):
            raise InputError(f"{name} changed while it was read. Run again when it is complete.")

    def _nothing(self, system: FileSystem) -> list[Entry]:
        path = self.location.path
        if system.exists(path):
            raise InputError(f"{self.location} is a folder. Name its files with a pattern such as *.csv.")
        where = "" if self.location.server or os.path.isabs(path) else f" in {os.getcwd()}"
        problem = "No file matches" if self.location.is_pattern else "There is no file"
        raise InputError(f"{problem} {self.location}{where}.")
