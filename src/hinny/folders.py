"""Syncs a folder, without which a new name in it may be lost in a power cut."""

import errno
import os
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def folder_handle(folder: str) -> Iterator[int | None]:
    """None on Windows, and for a drop folder that may be written to but not read."""
    try:
        handle = os.open(folder or ".", os.O_RDONLY)
    except PermissionError:
        handle = None
    try:
        yield handle
    finally:
        if handle is not None:
            os.close(handle)


def sync_folder(folder: str) -> None:
    with folder_handle(folder) as handle:
        try:
            if handle is not None:
                os.fsync(handle)
        except OSError as error:
            if error.errno not in (errno.EINVAL, errno.ENOTSUP):
                raise
