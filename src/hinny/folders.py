"""What differs between systems about folders: where a user's state lies, and how a folder is synced."""

import errno
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager


def default_home() -> str:
    """Users' instances lie there, so it must never change."""
    if sys.platform == "win32":
        local = os.environ.get("LOCALAPPDATA") or os.path.expanduser(r"~\AppData\Local")
        return os.path.join(local, "hinny", "hinny")
    usual = "~/Library/Application Support" if sys.platform == "darwin" else "~/.local/state"
    chosen = os.environ.get("XDG_STATE_HOME", "")
    return os.path.join(chosen if os.path.isabs(chosen) else os.path.expanduser(usual), "hinny")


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
    """Without this, a new name in it may be lost in a power cut."""
    with folder_handle(folder) as handle:
        try:
            if handle is not None:
                os.fsync(handle)
        except OSError as error:
            if error.errno not in (errno.EINVAL, errno.ENOTSUP):
                raise
