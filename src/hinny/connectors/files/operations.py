"""Listing, moving and deleting files, in ways that are safe to repeat."""

from __future__ import annotations

import errno
import posixpath
from dataclasses import dataclass
from typing import Any

from hinny.connectors.files.appending import digest
from hinny.connectors.files.location import Location, Url, locate
from hinny.connectors.files.system import FileSystem, is_hidden
from hinny.model.call import is_trial
from hinny.model.errors import UsageError


@dataclass(frozen=True)
class File(Location):
    """A file that was listed. It can be given wherever a URL can, and brings its login with it."""

    size: int = 0
    #: Seconds since the epoch.
    mtime: float = 0.0

    @property
    def name(self) -> str:
        return posixpath.basename(self.path)

    @property
    def is_pattern(self) -> bool:
        """Once "report[1].csv" is gone, it must not come to mean "report1.csv"."""
        return False

    @property
    def url(self) -> str:
        """Without a password."""
        return str(self)


def list_files(url: Url, **login: Any) -> list[File]:
    """The files in a folder, or those that match a pattern, by path. Hidden files are passed over."""
    location = locate(url, **login)
    with location.connect() as system:
        is_there = system.exists(location.path)
        if (is_there or not location.is_pattern) and system.has_folder(location.path):
            found = [
                each for each in system.entries(location.path) if not (each.is_dir or is_hidden(each.name))
            ]
        elif is_there or location.is_pattern:
            found = location.matches(system)
        else:
            raise FileNotFoundError(errno.ENOENT, "No such folder", str(location))
    return [File(entry.path, location.server, entry.size, entry.mtime) for entry in found]


def move(source: Url, target: Url, *, if_exists: str = "error", **login: Any) -> None:
    """Moves a file, or those that match a pattern. A target that is a folder, or ends in "/", takes them in.

    It does nothing if the move has already been made. Another file that is in the way raises
    `FileExistsError`, unless `if_exists` is "replace", or "rename", which numbers the newcomer.
    """
    if if_exists not in ("error", "replace", "rename"):
        raise UsageError(f'if_exists={if_exists!r} must be "error", "replace" or "rename".')
    if not is_trial():
        relocate(locate(source, **login), locate(target, **login), if_exists)


def relocate(origin: Location, goal: Location, if_exists: str) -> Location | None:
    """As `move`. Returns where the last file went."""
    moved = None
    if origin.server and goal.server and origin.server.url == goal.server.url:
        goal = origin.at(goal.path)
    with origin.connect() as here, goal.connect() as other:
        there = here if origin.server == goal.server else other
        at_goal = there.stat(goal.path)
        into = goal.path.endswith("/") or bool(at_goal and at_goal.is_dir)
        paths = [entry.path for entry in origin.matches(here)]
        if len(paths) > 1 and not into:
            raise UsageError(f'{origin} matches several files, so {goal} must be a folder. End it with "/".')
        if not paths and here.exists(origin.path):
            raise UsageError(f"{origin} is a folder. Name its files with a pattern such as *.csv.")
        for path in paths or ([] if origin.is_pattern else [origin.path]):
            new = posixpath.join(goal.path, posixpath.basename(path)) if into else goal.path
            if paths:
                moved = goal.at(_move_one(here, path, there, new, if_exists))
            elif not there.exists(new):
                raise FileNotFoundError(errno.ENOENT, "No such file", str(origin))
    return moved


def _move_one(here: FileSystem, path: str, there: FileSystem, target: str, if_exists: str) -> str:
    folder, name = posixpath.split(target)
    stem, dot, extensions = name.partition(".")
    number = 1
    while there.exists(target):
        if _same_content(here, path, there, target):
            # A move that was cut short leaves both. But two names may also be one file, by a link or by two
            # URLs of one server, so the source is set aside first to see whether the target stays.
            aside = posixpath.join(posixpath.dirname(path), f".{posixpath.basename(path)[:50]}.moving")
            here.move(path, aside, overwrite=True)
            if there.exists(target):
                here.delete(aside)
            else:
                here.move(aside, path)
            return target
        if if_exists == "replace":
            break
        if if_exists == "error":
            advice = 'Another file has this name. Pass if_exists="rename" or "replace"'
            raise FileExistsError(errno.EEXIST, advice, there.url(target))
        number += 1
        target = posixpath.join(folder, f"{stem}-{number}{dot}{extensions}")
    if there is here:
        here.move(path, target, overwrite=if_exists == "replace")
    else:
        here.copy(path, target, overwrite=if_exists == "replace", to=there)
        here.delete(path)
    return target


def _same_content(here: FileSystem, path: str, there: FileSystem, target: str) -> bool:
    if len({entry and entry.size for entry in (here.stat(path), there.stat(target))}) > 1:
        return False
    with here.open(path) as one, there.open(target) as other:
        return digest(one) == digest(other)


def delete(url: Url, **login: Any) -> int:
    """Deletes a file, or those that match a pattern, and says how many there were. None is no error."""
    location = locate(url, **login)
    with location.connect() as system:
        if (entry := system.stat(location.path)) and entry.is_dir:
            raise UsageError(f"{location} is a folder. Name its files with a pattern such as *.csv.")
        return sum(is_trial() or system.delete(entry.path) for entry in location.matches(system))
