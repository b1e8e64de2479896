"""CSV, JSON, XML, xlsx, Parquet and fixed-width files, at a local path or an sftp:// URL."""

import os
from collections.abc import Iterable
from contextlib import closing
from typing import IO, Any, cast

from hinny import formats
from hinny.connectors.files.location import Location, Url, locate, split_login
from hinny.connectors.files.operations import File, delete, move
from hinny.connectors.files.operations import list_files as list
from hinny.connectors.files.packing import is_zip
from hinny.connectors.files.sink import FileSink
from hinny.connectors.files.source import FileSource, StreamSource
from hinny.connectors.files.system import Entry, FileSystem
from hinny.model.call import is_trial
from hinny.model.errors import BadRecord, UsageError
from hinny.model.sink import SinkContext
from hinny.model.source import Source

__all__ = [
    "Entry",
    "File",
    "FileSystem",
    "Location",
    "delete",
    "dump",
    "list",
    "locate",
    "move",
    "read",
    "read_back",
    "save",
    "write",
]


def read(url: Url | IO[bytes], *, format: str | None = None, **options: Any) -> Source:
    """The records of a file, of all that match a pattern, or of an open binary stream.

    The options are the format's, `member=` for a zip archive, and those for logging in.
    """
    login, options = split_login(options)
    if hasattr(url, "read"):
        return StreamSource(cast(IO[bytes], url), format, options)
    return FileSource(locate(url, **login), format, options)


def read_back(url: Url, *, format: str | None = None, **options: Any) -> Source:
    """Like `read`, for a file that hinny wrote: text that was made safe for spreadsheets is as it was."""
    kind = formats.format_of(options.get("member") or str(locate(url)), format)
    if kind in ("csv", "tsv", "xlsx"):
        header_line = 1 if options.get("header", True) else None
        options = {"subheader": 0, "footer": 0, "header_line": header_line, **options}
    if kind in ("csv", "tsv"):
        options = {"spreadsheet_safe": True, **options}
    if kind == "xml":
        options = {"record_path": "/records/record", **options}
    return read(url, format=kind, **options)


def write(
    url: Url,
    *,
    format: str | None = None,
    if_exists: str | None = None,
    member: str | None = None,
    **options: Any,
) -> FileSink:
    """A sink whose file appears whole. `if_exists` is "replace" (the default), "append" or "error"."""
    login, options = split_login(options)
    location = locate(url, **login)
    if is_zip(location.path) or member:
        if if_exists == "append":
            raise UsageError("Records cannot be appended to a zip archive. Use a .gz file.")
        name = location.path.rpartition("/")[2][: -len(".zip")]
        stem, _, extension = name.replace("{instance_id}", "").partition(".")
        format = formats.format_of(member or location.path, format)
        member = member or f"{stem.strip('-_ ') or 'records'}.{extension or format}"
    return FileSink(location, format, if_exists, member, options)


def save(url: Url, payloads: Iterable[Any], **options: Any) -> int:
    """Writes a file outside a job, with the options of `write`, and returns the number of payloads.

    A payload that cannot be written raises `BadRecord`, and the file is left as it was.
    """
    file = write(url, **options)
    if is_trial():
        with open(os.devnull, "wb") as nowhere:
            return dump(payloads, nowhere, file.format, **file.options)
    sink = file.open(SinkContext())
    count = 0
    try:
        for count, payload in enumerate(payloads, 1):
            if outcomes := sink.write([payload], ()):
                raise BadRecord(f"Payload {count}: {outcomes[0]}")
    except BaseException:
        sink.abort()
        raise
    sink.commit()
    return count


def dump(payloads: Iterable[Any], stream: IO[bytes], format: str, **options: Any) -> int:
    """Like `save`, to an open binary stream, which stays open."""
    writer = formats.writer(format, **options)
    writer.start(stream)
    count = 0
    with closing(writer):
        for count, payload in enumerate(payloads, 1):
            try:
                writer.write(payload)
            except BadRecord as error:
                raise BadRecord(f"Payload {count}: {error}") from None
        writer.finish()
    return count
