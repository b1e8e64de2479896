"""Signs that an upload has stalled, although its file has not changed for a while."""

from __future__ import annotations

import os
import signal
import sys
from contextlib import suppress

from hinny.connectors import files
from hinny.connectors.files.system import RenamingFileSystem
from hinny.front.triggers import Watch
from hinny.model.errors import InputError

_JSON_LINES = ("jsonl", "ndjson")
#: A file of another kind that is cut short cannot be read at all.
_OF_LINES = ("csv", "tsv", "tab", "txt", "dat", "psv", "prn", "fixed", *_JSON_LINES)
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


def _kind(entry: files.Entry, watch: Watch) -> str:
    ending = entry.name.lower().rpartition(".")[2]
    return ending if ending in ("gz", "zip") else str(watch.options.get("format") or ending).lower()


def ends_within_a_line(system: files.FileSystem, entry: files.Entry, watch: Watch) -> bool:
    # An object store lists a file only once it is whole.
    if _kind(entry, watch) not in _OF_LINES or not isinstance(system, RenamingFileSystem):
        return False
    if not entry.size:
        return True
    with system.open(entry.path) as stream:
        stream.seek(max(0, entry.size - 4))
        # UTF-16 ends a line with a zero byte, and DOS ends a file with Ctrl-Z.
        return not stream.read(4).rstrip(b"\0\x1a").endswith((b"\n", b"\r"))


def refuse_if_unended(entry: files.Entry, watch: Watch) -> None:
    """For a file that ends within a line, and has had its time to go on."""
    advice = "Have it sent again, or add a line break at its end if it is whole."
    # Half a JSON object cannot be read, but half an amount can.
    if entry.size and watch.last_line_break and _kind(entry, watch) not in _JSON_LINES:
        raise InputError(
            f"The last line has no line break, so the upload may have broken off. {advice} If its sender "
            "never ends the last line, give watch() last_line_break=False."
        )
    if entry.size and not entry.size % _BLOCK:
        raise InputError(
            f"It ends within a line and at a multiple of {_BLOCK} bytes, as a broken upload does. {advice}"
        )
