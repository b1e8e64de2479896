"""Signs that an upload has stalled, although its file has not changed for a while."""

from __future__ import annotations

import os
import signal
import sys
from contextlib import suppress

from hinny.connectors import files

#: A file of another kind that is cut short cannot be read at all.
_OF_LINES = (".csv", ".tsv", ".tab", ".txt", ".dat", ".jsonl", ".ndjson")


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


def ends_within_a_line(system: files.FileSystem, entry: files.Entry) -> bool:
    if not entry.name.lower().endswith(_OF_LINES):
        return False
    if not entry.size:
        return True
    with system.open(entry.path) as stream:
        stream.seek(max(0, entry.size - 4))
        # UTF-16 ends a line with a zero byte, and DOS ends a file with Ctrl-Z.
        return not stream.read(4).rstrip(b"\0\x1a").endswith((b"\n", b"\r"))
