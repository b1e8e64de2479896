"""Fires for each file that has arrived whole, and puts it away by how its instances ended."""

from __future__ import annotations

import os
import posixpath
import time
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from logging import INFO, WARNING

from hinny.connectors import files
from hinny.connectors.files.appending import digest
from hinny.connectors.files.location import split_login
from hinny.connectors.files.system import is_pattern
from hinny.engine.launch import Settings
from hinny.front.triggers import Watch
from hinny.model.durations import seconds
from hinny.model.errors import InputError, UsageError
from hinny.model.result import Status
from hinny.triggers.base import Trigger
from hinny.triggers.firing import PASSING, Firing, find

# What programs call a file while they upload it.
_UNFINISHED = (".part", ".partial", ".filepart", ".crdownload", ".tmp")
_LONGEST_PAUSE = 900.0
#: Seconds of firing after which the files that are done get their turn to be put away.
_LONGEST_POLL = 10.0
_Stamp = tuple[int, float]


@dataclass
class _Note:
    """What is stored about a file, from just before it fires until it has left the folder."""

    stamp: _Stamp
    digest: str
    marker: _Stamp | None
    firing: str
    #: Each one's job and id. None until the firing is over.
    instances: list[tuple[str, str]] | None = None
    raised: bool = False
    #: It has been dealt with, and has no folder to go to.
    stays: bool = False


@dataclass
class _Sighting:
    stamp: _Stamp
    since: float
    pause: float = 0.0
    not_before: float = 0.0


def _stamp(entry: files.Entry) -> _Stamp:
    return entry.size, entry.mtime


def _absolute(location: files.Location) -> files.Location:
    if location.server:
        return location.at(posixpath.normpath(location.path))
    return location.at(os.path.abspath(location.path).replace(os.sep, "/"))


class FolderTrigger(Trigger):
    """Files fire one at a time, oldest first. `accept` passes over those for which it is false."""

    def __init__(
        self,
        owner: str,
        watch: Watch,
        fire: Callable[[Firing[files.File]], object],
        settings: Settings,
        *,
        accept: Callable[[files.File], bool] = lambda _: True,
        dispose: Callable[[files.File, bool], object] | None = None,
    ) -> None:
        login, _ = split_login(dict(watch.options))
        self._place = _absolute(files.locate(watch.url, **login))
        super().__init__(owner, f"watching {self._place}", settings)
        self._watch, self._fire, self._accept, self._dispose = watch, fire, accept, dispose
        self._folder = self._place.path
        while is_pattern(self._folder):
            self._folder = posixpath.dirname(self._folder)
        self._goals = {
            went_well: _absolute(files.locate(url, **login))
            for went_well, url in ((True, watch.archive), (False, watch.errors))
            if url is not None
        }
        here = self._place.server and self._place.server.url
        near = [goal.path for goal in self._goals.values() if (goal.server and goal.server.url) == here]
        if self._folder in near:
            raise UsageError(f"{self._place} is watched, so archive= and errors= must be other folders.")
        self._put_away = tuple(f"{path}/" for path in near if not self._folder.startswith(f"{path}/"))
        self._system: files.FileSystem | None = None
        self._notes: dict[str, _Note] | None = None
        self._seen: dict[str, _Sighting] = {}
        self._markers: dict[str, files.Entry] = {}
        #: How many files each marker stands for.
        self._marked = Counter[str]()

    def close(self) -> None:
        system, self._system = self._system, None
        if system:
            system.close()

    @property
    def _files(self) -> files.FileSystem:
        self._system = self._system or self._place.connect()
        return self._system

    def step(self) -> float:
        try:
            return self._poll()
        except Exception:
            self.close()
            raise

    def _poll(self) -> float:
        if self._notes is None:
            prefix, stored = self._state_key(""), self.home.state(self.owner).items()
            self._notes = {
                key[len(prefix) :]: _Note(**note) for key, note in stored if key.startswith(prefix)
            }
            self.say(INFO, "Started.")
        entries, now = self._list(), self.clock()
        for path in self._notes.keys() - {entry.path for entry in entries}:
            self._store(path, None)
        earlier, self._seen = self._seen, {}
        for entry in entries:
            known = earlier.get(entry.path)
            self._seen[entry.path] = (
                known if known and known.stamp == _stamp(entry) else _Sighting(_stamp(entry), now)
            )
        relist_at, has_waited_in_vain = time.monotonic() + _LONGEST_POLL, False
        for entry in entries:
            sighting = self._seen[entry.path]
            if self.is_stopping or now < sighting.not_before:
                continue
            with self._kept_on_error(entry, sighting):
                if self._needs_firing(entry) and self._is_whole(entry, now - sighting.since):
                    has_waited_in_vain = has_waited_in_vain or not self._wait_for_room()
                    if not has_waited_in_vain:
                        self._take(entry)
                        if time.monotonic() > relist_at:
                            return 0
        return seconds(self._watch.every, "every")

    def _wait_for_room(self) -> bool:
        """Briefly, so that a full folder is not listed again for every few files."""
        deadline = time.monotonic() + 1
        while not self.has_room and time.monotonic() < deadline:
            time.sleep(0.005)
        return self.has_room and not self.is_stopping

    @contextmanager
    def _kept_on_error(self, entry: files.Entry, sighting: _Sighting) -> Iterator[None]:
        """One file's trouble holds up no other."""
        try:
            yield
        except Exception as error:
            self.close()
            sighting.pause = min(2 * sighting.pause or seconds(self._watch.every, "every"), _LONGEST_PAUSE)
            sighting.not_before = self.clock() + sighting.pause
            if not self.is_stopping:
                self.report(error, f"{entry.name} stays, and is tried again in {sighting.pause:g} s.")

    # Which files are ready

    def _list(self) -> list[files.Entry]:
        system, place, done = self._files, self._place, self._watch.done
        found = system.stat(place.path)
        if found and found.is_dir:
            entries = [each for each in system.entries(place.path) if not each.name.startswith((".", "~$"))]
        elif found or system.exists(self._folder or ".") or self._names_one_file():
            entries = place.matches(system)
        else:
            raise InputError(f"There is no folder {place.at(self._folder)}.")
        ignored = (*_UNFINISHED, *([done.lower()] if done else []))
        asked_for = posixpath.splitext(place.path)[1].lower()
        entries = [
            each
            for each in entries
            if not (each.is_dir or each.path.startswith(self._put_away))
            and not each.name.lower().endswith(tuple(end for end in ignored if end != asked_for))
            and self._accept(self._file(each))
        ]
        self._markers = {each.path: marker for each in entries if (marker := self._marker(each))}
        self._marked = Counter(marker.path for marker in self._markers.values())
        return sorted(entries, key=lambda each: (each.mtime, each.path))

    def _names_one_file(self) -> bool:
        folder, name = posixpath.split(self._place.path)
        return "." in name and self._files.exists(folder or ".")

    def _file(self, entry: files.Entry) -> files.File:
        return files.File(entry.path, self._place.server, entry.size, entry.mtime)

    def _marker(self, entry: files.Entry) -> files.Entry | None:
        if not (done := self._watch.done):
            return None
        done = done if done[0] in "._-" else f".{done}"
        return self._files.stat(entry.path + done) or self._files.stat(
            posixpath.splitext(entry.path)[0] + done
        )

    def _is_whole(self, entry: files.Entry, unchanged_for: float) -> bool:
        note = self._note(entry)
        if note and note.instances is None and note.stamp == _stamp(entry):
            return True
        if self._watch.done is None:
            return unchanged_for >= seconds(self._watch.settle, "settle")
        marker = self._markers.get(entry.path)
        # The marker of an earlier file of this name says nothing about this one.
        return marker is not None and not (note and note.marker == _stamp(marker))

    def _digest(self, entry: files.Entry) -> str:
        with self._files.open(entry.path) as stream:
            return digest(stream)

    def _is_unchanged(self, entry: files.Entry) -> bool:
        now = self._files.stat(entry.path)
        return now is not None and _stamp(now) == _stamp(entry)

    # Firing

    def _state_key(self, path: str) -> str:
        return f"file {self.key} {path}"

    def _note(self, entry: files.Entry) -> _Note | None:
        return (self._notes or {}).get(entry.path)

    def _store(self, path: str, note: _Note | None) -> None:
        assert self._notes is not None
        self.home.change_state(self.owner, {self._state_key(path): note and vars(note)})
        if note:
            self._notes[path] = note
        else:
            del self._notes[path]

    def _take(self, entry: files.Entry) -> None:
        content, note, marker = self._digest(entry), self._note(entry), self._markers.get(entry.path)
        if not self._is_unchanged(entry):
            return
        if note and note.digest == content and not note.stays:
            note.stamp = _stamp(entry)
        else:
            note = _Note(_stamp(entry), content, _stamp(marker) if marker else None, os.urandom(12).hex())
        self._store(entry.path, note)
        if note.instances is not None:
            return
        firing, raised = self.firing(self._file(entry), note.firing), False
        try:
            self._fire(firing)
        except Exception as error:
            if isinstance(error, PASSING) or firing.cut_short or self.is_stopping:
                raise
            self.report(error, f"{entry.name} failed.")
            raised = True
        if firing.cut_short:
            raise firing.cut_short
        note.instances, note.raised = [(job, started.id) for job, started in firing.instances], raised
        self._store(entry.path, note)
        firing.forget()

    # Putting away

    def _needs_firing(self, entry: files.Entry) -> bool:
        """Puts the file away, if it is time to."""
        note = self._note(entry)
        if note is None or note.instances is None or note.stamp != _stamp(entry):
            return True
        if not note.stays and (went_well := self._outcome(note)) is not None:
            self._finish(entry, note, went_well)
        return False

    def _outcome(self, note: _Note) -> bool | None:
        """None while an instance is running, or may go on."""
        instances = [find(self.home, job, instance_id) for job, instance_id in note.instances or ()]
        statuses = [Status(self.home.summary(each).status) for each in instances if each]
        if any(each.is_live or each in (Status.INTERRUPTED, Status.STOPPED) for each in statuses):
            return None
        return not note.raised and all(instances) and all(each.is_completed for each in statuses)

    def _finish(self, entry: files.Entry, note: _Note, went_well: bool) -> None:
        goal = self._goals.get(went_well)
        if goal or self._dispose:
            # Size and time can be the same for other content, which must not be put away unread.
            if self._digest(entry) != note.digest:
                self._store(entry.path, None)
                del self._seen[entry.path]
                return
            if not self._is_unchanged(entry):
                return
            self._remove_marker(entry)
        if self._dispose:
            self._dispose(self._file(entry), went_well)
        elif goal:
            inner = posixpath.dirname(entry.path).removeprefix(self._folder).strip("/")
            inner = "" if entry.path == self._folder else inner
            files.move(self._file(entry), goal.at(posixpath.join(goal.path, inner, "")), if_exists="rename")
            self.say(INFO if went_well else WARNING, f"Moved {entry.name} to {goal}.")
        note.stays = (goal is None or self._dispose is not None) and self._is_unchanged(entry)
        self._store(entry.path, note if note.stays else None)
        if not note.stays:
            del self._seen[entry.path]

    def _remove_marker(self, entry: files.Entry) -> None:
        """Before the file goes, so that no crash leaves a marker for the next file of that name."""
        if marker := self._markers.pop(entry.path, None):
            self._marked[marker.path] -= 1
            if not self._marked[marker.path]:
                self._files.delete(marker.path)
