"""Signs that an upload has stalled, although its file has not changed for a while."""

from __future__ import annotations

import os
import re
import signal
import sys
from contextlib import suppress

from hinny import formats
from hinny.connectors import files
from hinny.connectors.files.system import RenamingFileSystem
from hinny.front.triggers import Watch
from hinny.model.errors import InputError, UsageError

#: A file of another format that is cut short cannot be read at all.
_OF_LINES = ("csv", "tsv", "fixed", "jsonl")
#: Control characters that are no separators. Random bytes have one in 14, and text a stray one.
_BINARY = re.compile(rb"[\0\x04-\x08\x0e-\x19]")
_UTF_16 = re.compile(rb"\xff\xfe|\xfe\xff|\0?([^\0]\0){3}")
#: What may stand around a text's first and last character: space, byte-order marks, UTF-16's zeros, Ctrl-Z.
_AROUND = b" \t\r\n\xef\xbb\xbf\xfe\xff\0\x1a"
#: Uploads are written by the block, so one that breaks off nearly always has a multiple of this size.
_BLOCK = 512


def is_open_for_writing(file: files.File) -> bool:
    """Linux tells that of a local file to its owner, by refusing a lease on it."""
    if sys.platform != "linux" or file.server:
        return False
    import fcntl

    with suppress(OSError), open(os.open(file.path, os.O_RDONLY | os.O_NONBLOCK), "rb") as stream:
        # If a writer comes in that instant, the usual signal would end this process.
        fcntl.fcntl(stream, fcntl.F_SETSIG, signal.SIGURG)
        try:
            fcntl.fcntl(stream, fcntl.F_SETLEASE, fcntl.F_RDLCK)
        except BlockingIOError:
            return True
    return False


def _format(entry: files.Entry, watch: Watch) -> str | None:
    if entry.name.lower().endswith((".gz", ".zip")):
        return "packed"
    with suppress(UsageError):
        return formats.format_of(entry.name, watch.options.get("format"))
    return None


def ends_within_a_line(system: files.FileSystem, entry: files.Entry, watch: Watch) -> bool:
    format = _format(entry, watch)
    # An object store lists a file only once it is whole.
    if format not in (*_OF_LINES, None) or not isinstance(system, RenamingFileSystem):
        return False
    with system.open(entry.path) as stream:
        start = stream.read(4096)
        stream.seek(max(0, entry.size - 64))
        end = stream.read(64)
    if end.rstrip(b"\0\x1a").endswith((b"\n", b"\r")):
        return False
    # The job's own code may read it, so any text counts as lines unless it closes as JSON or XML does.
    is_text = len(_BINARY.findall(start)) <= len(start) / 100 or _UTF_16.match(start)
    is_closed = start.lstrip(_AROUND)[:1] + end.rstrip(_AROUND)[-1:] in (b"[]", b"{}", b"<>")
    return bool(format or (is_text and not is_closed))


def refuse_if_unended(entry: files.Entry, watch: Watch, way_out: str) -> None:
    """For a file that ends within a line, and has had its time to go on."""
    advice = "Have it sent again, or add a line break at its end if it is whole."
    # Half a JSON object cannot be read, but half an amount can.
    if entry.size and watch.last_line_break and _format(entry, watch) != "jsonl":
        raise InputError(
            f"The last line has no line break, so the upload may have broken off. {advice} If its sender "
            f"never ends the last line, {way_out}."
        )
    if entry.size and not entry.size % _BLOCK:
        raise InputError(
            f"It ends within a line and at a multiple of {_BLOCK} bytes, as a broken upload does. {advice}"
        )
