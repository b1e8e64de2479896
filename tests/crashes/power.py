"""power.py IMAGES UNSYNCED ARGUMENTS: the command, which notes what a power cut would leave of its folder.

After each sync it writes such an image into IMAGES. A file holds what it did at its last sync, and a folder
has the names that it had at its own. Syncs of paths that match UNSYNCED count for nothing.
"""

import ctypes
import fcntl
import itertools
import os
import re
import stat
import sys
import threading
from contextlib import suppress
from pathlib import Path

from hinny.cli import main

images, unsynced = Path(sys.argv.pop(1)), sys.argv.pop(1)
#: By inode: a file's bytes, or a folder's names, each with its inode and whether it is a folder.
disk, pinned = {}, set()
numbers, lock = itertools.count(), threading.Lock()


def inode_of(path):
    # It is kept open, so that no later file gets its number. Closing this kind drops none of SQLite's locks.
    descriptor = os.open(path, os.O_PATH)
    status = os.fstat(descriptor)
    if status.st_ino in pinned:
        os.close(descriptor)
    pinned.add(status.st_ino)
    return status.st_ino, stat.S_ISDIR(status.st_mode)


def names_in(folder):
    names = {}
    for name in os.listdir(folder):
        with suppress(FileNotFoundError):
            names[name] = inode_of(os.path.join(folder, name))
    return names


def write_image(path, inode, is_folder):
    if not is_folder:
        path.write_bytes(disk.get(inode, b""))
        return
    path.mkdir(parents=True)
    for name, entry in disk.get(inode, {}).items():
        write_image(path / name, *entry)


@ctypes.CFUNCTYPE(None, ctypes.c_int)
def on_sync(descriptor):
    path = f"/proc/self/fd/{descriptor}"
    with lock:
        if re.search(unsynced, os.readlink(path)):
            return
        inode, is_folder = inode_of(path)
        if is_folder:
            disk[inode] = names_in(path)
        elif fcntl.fcntl(descriptor, fcntl.F_GETFL) & os.O_WRONLY:
            disk[inode] = Path(path).read_bytes()
        else:
            disk[inode] = os.pread(descriptor, os.fstat(descriptor).st_size, 0)
        write_image(images / f"{next(numbers):04}", *root)


root = inode_of(".")
for each in [Path(), *Path().rglob("*")]:
    disk[inode_of(each)[0]] = names_in(each) if each.is_dir() else each.read_bytes()
hook = ctypes.c_void_p.in_dll(ctypes.CDLL(None), "on_sync")
hook.value = ctypes.cast(on_sync, ctypes.c_void_p).value
try:
    main()
finally:
    hook.value = None
