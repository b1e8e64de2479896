"""A file as a sink.

Records go to a nameless temporary file, which a crash cannot leave behind, and `commit` publishes it. A
commit may follow one that already took effect, so the notes say beforehand what is about to be published.
"""

from __future__ import annotations

import glob
import hashlib
import os
import posixpath
import shutil
import tempfile
import uuid
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import IO, Any, cast
from urllib.parse import quote

import hinny.connectors.files.appending as appending
from hinny import formats
from hinny.connectors.files.location import Location, locate
from hinny.connectors.files.packing import packed, unpacked, zipped
from hinny.connectors.files.system import FileSystem, whose_fault
from hinny.formats.writer import TextWriter
from hinny.model.errors import BadRecord, InputError, Misconfigured, Unavailable, UsageError
from hinny.model.record import Record
from hinny.model.sink import Sink, SinkContext

_INSTANCE = "{instance_id}"


class FileSink(Sink):
    name = "write"
    size = 1000
    streaming = takes_tables = True

    def __init__(
        self,
        location: Location,
        format: str | None,
        if_exists: str | None,
        member: str | None,
        options: dict[str, Any],
    ) -> None:
        self.location, self.if_exists, self.member, self.options = location, if_exists, member, options
        self.format = formats.format_of(str(location), format)
        if if_exists not in (None, "replace", "append", "error"):
            raise UsageError(f'if_exists={if_exists!r} must be "replace", "append" or "error".')
        self.adds = if_exists == "append"
        writer = formats.writer(self.format, **self.options)
        if if_exists == "append":
            if not writer.appendable:
                raise UsageError(f"Records cannot be appended to {self.format}. Use CSV or JSON Lines.")
            if not "\n".encode(options.get("encoding", "utf-8")).endswith(b"\n"):
                raise UsageError(f"Records cannot be appended in {options['encoding']}. Use UTF-8.")

    def __repr__(self) -> str:
        return f"files.write({str(self.location)!r})"

    @property
    def target(self) -> str:  # type: ignore[override]
        location = self.location
        return str(location if location.server else location.at(os.path.realpath(location.path)))

    def replaces(self, context: SinkContext) -> str | None:
        return None if self.adds or _INSTANCE in self.location.path else self.target

    def for_trial(self, folder: Callable[[], str]) -> Sink:
        name = posixpath.basename(self.location.path)
        own = tempfile.mkdtemp(dir=folder()) if name in os.listdir(folder()) else folder()
        Path(own, name.replace(_INSTANCE, "trial")).touch()
        location = locate(os.path.join(own, name.replace(_INSTANCE, "trial")))
        return FileSink(location, self.format, "replace", self.member, self.options)

    def check(self, context: SinkContext) -> None:
        if context.incremental and self.if_exists is None and _INSTANCE not in self.location.path:
            raise UsageError(
                f"This job reads only what is new, so each run would overwrite the last {self.location}. "
                f'Put {_INSTANCE} in the name, or pass if_exists="append", "replace" or "error".'
            )

    def open(self, context: SinkContext) -> Sink:
        # An id such as "../x" stays a part of one name.
        instance = quote(context.instance_id, safe=":+@ ")
        instance = instance if instance.strip(".") else instance.replace(".", "%2E")
        return _OpenFile(self, self.location.at(self.location.path.replace(_INSTANCE, instance)), context)

    def probe(self) -> str:
        folder = posixpath.dirname(self.location.path.partition(_INSTANCE)[0])
        return self.location.at(folder).try_folder(creates=True)

    def write(self, payloads: list[Any], records: Sequence[Record]) -> Sequence[Any] | None:
        raise UsageError("Write to the sink that open() returns, or use files.save().")


class _OpenFile(Sink):
    streaming = takes_tables = True

    def __init__(self, sink: FileSink, location: Location, context: SinkContext) -> None:
        self._sink, self._location, self._notes = sink, location, context.notes
        self._path, self._url = location.path, str(location)
        # Temporary files are named after their owner, which lets a resumed run clear away what a crash left.
        owner = repr((context.job, context.instance_id or uuid.uuid4(), context.step, self._url))
        self._owner = _short_hash(owner)
        # Beside a local file, since the system's temporary folder is often small, or in memory.
        self._scratch = tempfile.gettempdir() if location.server else os.path.dirname(self._path) or "."
        self._cleanup = ExitStack()
        try:
            # The connection is not held while records arrive, which may take hours.
            with whose_fault(self._url), location.connect() as system:
                system.mkdirs(os.path.dirname(self._path))
                system.stat(self._path)  # A missing bucket shows now, and not after the last record.
                system.recover(self._path)
                self._clear_away(system)
                self._options = sink.options
                if sink.if_exists in ("append", "error"):
                    with self._old(system) as old:
                        self._options = self._options_beside(old)
                self._records = self._cleanup.enter_context(self._spool())
                self._archive = self._cleanup.enter_context(ExitStack())
                self._writer = self._start_writer()
        except BaseException:
            self.abort()
            raise

    @property
    def _token(self) -> str:
        """Another after each append that is known to be published, so that it tells of the next one alone."""
        last = (self._notes.get("published") or {}).get("token")
        return _short_hash(last) if last else self._owner

    def _clear_away(self, system: FileSystem) -> None:
        """What a write that failed has left."""
        is_unconfirmed = (self._notes.get("publishing") or {}).get("token") == self._token
        if is_unconfirmed and not system.may_have_written(self._path, self._token):
            # The same bytes in the file would be another instance's.
            self._notes["publishing"] = None
        system.discard(self._path, self._token)

    def _spool(self) -> IO[bytes]:
        return tempfile.TemporaryFile(dir=self._scratch, prefix=".")

    def _start_writer(self) -> formats.Writer:
        writer = formats.writer(self._sink.format, **self._options)
        writer.scratch_folder, writer.scratch_prefix = self._scratch, f".hinny-{self._owner}-"
        for stale in glob.glob(os.path.join(glob.escape(self._scratch), writer.scratch_prefix + "*")):
            shutil.rmtree(stale, ignore_errors=True)
        member = self._sink.member
        writer.start(self._archive.enter_context(zipped(self._records, member)) if member else self._records)
        self._cleanup.callback(writer.close)
        return writer

    @contextmanager
    def _old(self, system: FileSystem) -> Iterator[IO[bytes] | None]:
        """What the file holds now, unpacked."""
        if not system.exists(self._path):
            yield None
            return
        with system.open(self._path) as stream, ExitStack() as stack:
            try:
                with unpacked(stream, self._url) as content:
                    if content is not stream:
                        stream = stack.enter_context(self._spool())
                        shutil.copyfileobj(content, stream)
            except InputError as error:
                raise Misconfigured(str(error)) from None
            yield stream

    def _options_beside(self, old: IO[bytes] | None) -> dict[str, Any]:
        """The writer's options, given the file that is there. Raises if it is in the way."""
        if old is None:
            return self._sink.options
        if self._sink.if_exists == "append":
            delimited = self._sink.format != "jsonl"
            return appending.options_to_match(old, self._url, self._sink.options, delimited=delimited)
        if appending.digest(old) not in self._notes.get("digests", ()):
            raise self._in_the_way()
        return self._sink.options

    def _in_the_way(self) -> Misconfigured:
        return Misconfigured(f'{self._url} exists already, and if_exists is "error". Move it away to go on.')

    def write(self, payloads: list[Any], records: Sequence[Record]) -> Sequence[Any] | None:
        with whose_fault(self._url):
            if getattr(payloads, "frame", None) is None:
                outcomes = self._write_rows(payloads, records)
            else:
                from hinny.connectors.files.frames import write_frame

                # The first row gives the file its columns.
                outcomes, rest = self._write_rows(payloads[:1], ()), cast(Any, payloads[1:])
                is_written = rest and write_frame(self._writer, rest)
                outcomes += [None] * len(rest) if is_written else self._write_rows(rest, ())
        return outcomes if any(outcomes) else None

    def _write_rows(self, payloads: list[Any], records: Sequence[Record]) -> list[BadRecord | None]:
        outcomes: list[BadRecord | None] = [None] * len(payloads)
        for at, payload in enumerate(payloads):
            try:
                if isinstance(payload, str) and records and _failed_to_load(records[at]):
                    self._writer.write_unparsed(payload)
                else:
                    self._writer.write(payload)
            except BadRecord as error:
                outcomes[at] = error
        return outcomes

    def commit(self) -> None:
        try:
            with whose_fault(self._url):
                self._writer.finish()
                self._writer.close()
                self._archive.close()
                with self._location.connect() as system:
                    if self._sink.if_exists == "append":
                        self._append(system)
                    else:
                        self._publish(system)
        finally:
            self.abort()

    def abort(self) -> None:
        with suppress(OSError):  # Closing flushes, which fails again on a full disk.
            self._cleanup.close()

    @contextmanager
    def _target(self, system: FileSystem, overwrite: bool) -> Iterator[IO[bytes]]:
        try:
            with (
                system.write(self._path, overwrite=overwrite, token=self._token) as stream,
                packed(stream, self._path) as target,
            ):
                yield target
                # Setting a note fails in a process that has lost its instance to another, which then
                # publishes nothing.
                self._notes["commits"] = self._notes.get("commits", 0) + 1
        except BaseException:
            with suppress(OSError, Unavailable, Misconfigured):
                self._clear_away(system)
            raise

    def _publish(self, system: FileSystem) -> None:
        overwrite = True
        if self._sink.if_exists == "error":
            with self._old(system) as old:
                self._options_beside(old)
                overwrite = old is not None
            self._notes["digests"] = [*self._notes.get("digests", ()), appending.digest(self._records)]
        try:
            with self._target(system, overwrite) as target:
                target.writelines(appending.blocks(self._records))
        except FileExistsError:
            raise self._in_the_way() from None

    def _append(self, system: FileSystem) -> None:
        assert isinstance(self._writer, TextWriter)
        head = self._writer.head_size
        changed = Unavailable(f"{self._url} changed while records were being added to it.")
        with system.lock(self._path):
            before = system.stat(self._path)
            with self._old(system) as old:
                if self._options_beside(old) != self._options:
                    raise changed
                if old is not None and not any(block.strip() for block in appending.blocks(old)):
                    old = None
                start, end = self._own_part(old)
                gap = b""
                if old is not None and start == end:
                    old.seek(start - 1)
                    gap = b"" if old.read(1) in b"\r\n" else self._options.get("newline", "\n").encode()
                segment = appending.describe(self._records, head, start + len(gap) if old else head, old)
                segment["token"] = self._token
                with self._target(system, overwrite=True) as target:
                    if old is None:
                        target.writelines(appending.blocks(self._records))
                    else:
                        target.writelines(appending.blocks(old, 0, start))
                        target.write(gap)
                        target.writelines(appending.blocks(self._records, head))
                        target.writelines(appending.blocks(old, end))
                    if system.stat(self._path) != before:
                        raise changed
                    self._notes["publishing"] = segment
            self._notes["published"] = segment

    def _own_part(self, old: IO[bytes] | None) -> tuple[int, int]:
        """Where this instance's records stand in the file, or else its end."""
        if old is None:
            return 0, 0
        publishing, published = self._notes.get("publishing"), self._notes.get("published")
        if publishing and publishing != published and appending.was_published(old, publishing):
            self._notes["published"] = published = publishing
        if not published or not published["size"]:
            return (old.seek(0, os.SEEK_END),) * 2
        start = appending.find(old, published)
        if start is None:
            raise Misconfigured(
                f"{self._url} was edited or replaced since this instance added its records, so they cannot "
                "be brought up to date in it. Move it away, and they are written to a new file."
            )
        return start, start + published["size"]


def _short_hash(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()[:12]


def _failed_to_load(record: Record) -> bool:
    return any(error.is_of_loading for error in record.errors)
