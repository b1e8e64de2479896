"""Fires for each file that has arrived whole, and puts it away by how its instances ended."""

from __future__ import annotations

import os
import posixpath
import shlex
import time
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from logging import ERROR, INFO, WARNING

from hinny.connectors import files
from hinny.connectors.files.appending import digest
from hinny.connectors.files.location import split_login
from hinny.connectors.files.operations import relocate
from hinny.connectors.files.system import is_hidden, is_pattern
from hinny.engine import Settings
from hinny.front.triggers import Watch
from hinny.model.durations import seconds
from hinny.model.errors import InputError, UsageError
from hinny.model.result import Result, StartedBy, Status
from hinny.model.retry import Retry
from hinny.triggers import uploads
from hinny.triggers.base import Trigger, short_hash
from hinny.triggers.firing import PASSING, Firing

# What programs call a file while they upload it.
_UNFINISHED = (".part", ".partial", ".filepart", ".crdownload", ".tmp")
#: Seconds of firing after which the files that are done get their turn to be put away.
_LONGEST_POLL = 10.0
#: A file whose last line has no end waits so many times `settle`, and at least so many seconds.
_PATIENCE, _LEAST_PATIENCE = 15, 10.0
#: For how many seconds, and how many of them, files that were moved are watched in case their upload goes on.
_AFTER_MOVING, _MOST_MOVED = 3600.0, 100
_Stamp = tuple[int, float]


@dataclass
class _Note:
    """What is stored about a file, from just before it fires until a while after it has left the folder."""

    stamp: _Stamp
    digest: str
    marker: _Stamp | None
    firing: str
    #: Each one's job and id. None until the firing is over.
    instances: list[tuple[str, str]] | None = None
    raised: bool = False
    #: It has been dealt with, and has no folder to go to.
    stays: bool = False
    #: Its last line had no end.
    is_cut: bool = False
    #: How many records at its start were loaded before it grew.
    loaded_before: int = 0
    #: Where it has gone, while that is watched in case its upload goes on.
    moved_to: str | None = None


@dataclass
class _Sighting:
    stamp: _Stamp
    since: float
    failures: int = 0
    not_before: float = 0.0
    is_cut: bool | None = None
    is_open: bool = False


def _stamp(entry: files.Entry) -> _Stamp:
    return entry.size, entry.mtime


def _absolute(location: files.Location) -> files.Location:
    if location.server:
        return location.at(posixpath.normpath(location.path))
    return location.at(os.path.abspath(location.path).replace(os.sep, "/"))


class FolderTrigger(Trigger):
    """Files fire one at a time, oldest first. `accept` passes over those for which it is false.

    `dispose` puts a file away, and returns where to watch it in case its upload goes on. Without `may_grow`,
    one that grows after it went well is refused, since `fire` could not leave out what it has had.
    """

    started_by = StartedBy.FOLDER
    #: Whether the last step left a file that ends within a line, to give it time to go on.
    is_waiting = False

    def __init__(
        self,
        owner: str,
        watch: Watch,
        fire: Callable[[Firing[files.File]], object],
        settings: Settings,
        *,
        accept: Callable[[files.File], bool] = lambda _: True,
        dispose: Callable[[files.File, bool], files.Location | None] | None = None,
        may_grow: bool = True,
        how_to_take_unended: str = "give watch() last_line_break=False",
    ) -> None:
        login, _ = split_login(dict(watch.options))
        self._place = _absolute(files.locate(watch.url, **login))
        super().__init__(owner, f"watching {self._place}", settings)
        self._watch, self._fire, self._accept, self._dispose = watch, fire, accept, dispose
        self._may_grow, self._how_to_take_unended = may_grow, how_to_take_unended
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
        #: By their paths, the files that stay because of an error, and the ids of their problems.
        self.stuck: dict[str, BaseException] = {}
        self._troubled: set[str] = set()
        self._markers: dict[str, files.Entry] = {}
        #: How many files each marker stands for.
        self._marked = Counter[str]()
        #: By its path in the folder, until when a file that was moved is watched.
        self._moved: dict[str, float] = {}

    def forget(self) -> None:
        self._notes, self._seen = None, {}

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
            prefix = self._state_key("")
            self._notes = {
                key[len(prefix) :]: _Note(**note) for key, note in self.notes.under(prefix).items()
            }
            moved = [path for path, note in self._notes.items() if note.moved_to]
            self._moved = dict.fromkeys(moved, self.clock() + _AFTER_MOVING)
            self.say(INFO, "Started.")
        self.is_waiting = False
        self._take_back_what_grew()
        entries, now = self._list(), self.clock()
        self._troubled = self.reports.ids(f"file-{self.id}")
        if self._troubled:
            self.reports.clear(*self._troubled - set(map(self._problem_of, entries)))
        for path in self._notes.keys() - {entry.path for entry in entries} - self._moved.keys():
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
                if self._needs_firing(entry) and self._is_whole(entry, sighting, now):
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
            sighting.failures += 1
            pause = Retry(delay=self._watch.every, max_delay="15m").wait(sighting.failures)
            sighting.not_before = self.clock() + pause
            if not self.is_stopping:
                self.report(error, f"{entry.name} stays, and is tried again in {pause:.3g} s.")
                self._is_stuck(entry, error)

    def _is_stuck(self, entry: files.Entry, error: BaseException) -> None:
        self.stuck[entry.path] = error
        self.note(self._problem_of(entry), f"{entry.name} is stuck in the watched folder.", error)

    def _problem_of(self, entry: files.Entry) -> str:
        return f"file-{self.id}-{short_hash(entry.path, size=4)}"

    def _has_got_on(self, entry: files.Entry) -> None:
        self.stuck.pop(entry.path, None)
        self.reports.clear(*self._troubled & {self._problem_of(entry)})

    # Which files are ready

    def _list(self) -> list[files.Entry]:
        system, place, done = self._files, self._place, self._watch.done
        found = system.stat(place.path)
        if found and found.is_dir:
            entries = [each for each in system.entries(place.path) if not is_hidden(each.name)]
        elif found or system.has_folder(self._folder or ".") or self._names_one_file():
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

    def _is_whole(self, entry: files.Entry, sighting: _Sighting, now: float) -> bool:
        note = self._note(entry)
        if note and note.instances is None and note.stamp == _stamp(entry):
            return True
        if self._watch.done is None:
            return self._has_settled(entry, sighting, now - sighting.since)
        marker = self._markers.get(entry.path)
        # The marker of an earlier file of this name says nothing about this one.
        return marker is not None and not (note and note.marker == _stamp(marker))

    def _has_settled(self, entry: files.Entry, sighting: _Sighting, unchanged_for: float) -> bool:
        settle = seconds(self._watch.settle, "settle")
        if unchanged_for < settle:
            return False
        if uploads.is_open_for_writing(self._file(entry)):
            if not sighting.is_open:
                self.say(INFO, f"{entry.name} is still being written, so it is left for now.")
            sighting.is_open = True
            return False
        patience = max(_PATIENCE * settle, _LEAST_PATIENCE)
        if sighting.is_cut is None:
            sighting.is_cut = uploads.ends_within_a_line(self._files, entry, self._watch)
            if sighting.is_cut:
                self.say(
                    INFO, f"{entry.name} does not end with a whole line, so it gets {patience:g} s to go on."
                )
        if sighting.is_cut and unchanged_for < patience:
            self.is_waiting = True
            return False
        if sighting.is_cut:
            uploads.refuse_if_unended(entry, self._watch, self._how_to_take_unended)
        return True

    def _digest(self, entry: files.Entry, size: int | None = None) -> str:
        with self._files.open(entry.path) as stream:
            return digest(stream, 0, size)

    def _is_unchanged(self, entry: files.Entry) -> bool:
        now = self._files.stat(entry.path)
        return now is not None and _stamp(now) == _stamp(entry)

    # Firing

    def _state_key(self, path: str) -> str:
        return f"file {self.key} {path}"

    def _note(self, entry: files.Entry) -> _Note | None:
        return None if entry.path in self._moved else (self._notes or {}).get(entry.path)

    def _store(self, path: str, note: _Note | None) -> None:
        assert self._notes is not None
        self.notes.change({self._state_key(path): note and vars(note)}, self.lease)
        self._moved.pop(path, None)
        if note and note.moved_to:
            self._moved[path] = self.clock() + _AFTER_MOVING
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
        elif (loaded_before := self._loaded_before(entry, note)) is None:
            return
        else:
            note = _Note(_stamp(entry), content, _stamp(marker) if marker else None, os.urandom(12).hex())
            note.is_cut, note.loaded_before = bool(self._seen[entry.path].is_cut), loaded_before
        self._store(entry.path, note)
        if note.instances is not None:
            return
        firing, raised = self.firing(self._file(entry), note.firing), None
        firing.loaded_before = note.loaded_before
        try:
            self._fire(firing)
        except Exception as error:
            if isinstance(error, PASSING) or firing.cut_short or self.is_stopping:
                raise
            self.report(error, f"{entry.name} failed.")
            raised = error
        if firing.cut_short:
            # The file stays and tells of that itself, so a load that failed for no fault of its does not.
            self._is_stuck(entry, firing.cut_short)
            for job, started in firing.instances:
                if not started.is_loaded:
                    self.notes.dismiss(job, started.id)
            raise firing.cut_short
        if raised:
            self.reports.note(f"failed-{note.firing[:8]}", f"The file {entry.name} failed.", raised)
        note.instances, note.raised = [(job, started.id) for job, started in firing.instances], bool(raised)
        self._store(entry.path, note)
        self._has_got_on(entry)
        firing.forget()

    def _loaded_before(self, entry: files.Entry, note: _Note | None) -> int | None:
        """For a file that has only grown since it fired. None while its instance has not ended."""
        size = note.stamp[0] if note else 0
        if not (note and note.instances is not None and 0 < size < entry.size):
            return 0
        if self._digest(entry, size) != note.digest:
            return 0
        if (went_well := self._outcome(note)) is None:
            return None
        if went_well and not self._may_grow:
            raise InputError(
                f"It has grown since its first {size:,} bytes were processed, as an upload that had "
                "stalled does. Take those lines out of it, or they would be processed twice."
            )
        result = next(iter(self._results(note)), None)
        if not (result and result.status.is_completed):
            return note.loaded_before
        with self._files.open(entry.path) as stream:
            stream.seek(size)
            was_cut = note.is_cut and stream.read(1) not in b"\r\n"
        if was_cut:
            what = (
                f"{entry.name} went on after its last line was loaded, as record {result.loaded_records} of "
                f"{result.instance_id}. That line is loaded again, whole."
            )
            advice = "Remove what the part of it wrote."
            self.say(ERROR, f"{what} {advice}")
            self.reports.note(f"cut-{note.firing[:8]}", what, advice=advice)
        return note.loaded_before + result.loaded_records - was_cut

    # Putting away

    def _take_back_what_grew(self) -> None:
        """Moving a file does not disturb a writer that has it open."""
        assert self._notes is not None
        for place, (path, until) in enumerate(reversed(list(self._moved.items()))):
            note = self._notes[path]
            is_watched = place < _MOST_MOVED and self.clock() < until
            now = self._files.stat(note.moved_to) if note.moved_to and is_watched else None
            if now and now.size == note.stamp[0]:
                continue
            has_grown = now and now.size > note.stamp[0] and self._digest(now, note.stamp[0]) == note.digest
            if now and has_grown and not self._files.exists(path):
                self.say(
                    WARNING, f"{now.name} has grown since it was moved, so it is taken back for the rest."
                )
                # Noted first, so that after a crash it is not taken for a new file.
                self._store(path, note := replace(note, stays=True))
                files.move(self._place.at(now.path), self._place.at(path))
            self._store(path, replace(note, moved_to=None) if note.stays else None)

    def _needs_firing(self, entry: files.Entry) -> bool:
        """Puts the file away, if it is time to."""
        note = self._note(entry)
        if note is None or note.instances is None or note.stamp != _stamp(entry):
            return True
        if not note.stays and (went_well := self._outcome(note)) is not None:
            self._finish(entry, note, went_well)
        return False

    def _results(self, note: _Note) -> list[Result | None]:
        return [self.notes.result(job, instance_id) for job, instance_id in note.instances or ()]

    def _outcome(self, note: _Note) -> bool | None:
        """None while an instance is running, or may go on."""
        results = self._results(note)
        statuses = [each.status for each in results if each]
        if any(each.is_live or each in (Status.INTERRUPTED, Status.STOPPED) for each in statuses):
            return None
        return not note.raised and all(results) and all(each.is_completed for each in statuses)

    def _finish(self, entry: files.Entry, note: _Note, went_well: bool) -> None:
        goal, moved = self._goals.get(went_well), None
        if goal or self._dispose:
            # Size and time can be the same for other content, which must not be put away unread.
            if self._digest(entry) != note.digest:
                self._store(entry.path, None)
                del self._seen[entry.path]
                return
            if not self._is_unchanged(entry):
                return
            self.confirm_lease()
            self._remove_marker(entry)
        if self._dispose:
            moved = self._dispose(self._file(entry), went_well)
        elif goal:
            inner = posixpath.dirname(entry.path).removeprefix(self._folder).strip("/")
            inner = "" if entry.path == self._folder else inner
            moved = relocate(self._file(entry), goal.at(posixpath.join(goal.path, inner, "")), "rename")
            self.say(INFO if went_well else WARNING, f"Moved {entry.name} to {goal}.")
            if moved and not went_well:
                self._tell_where(entry, note, moved)
        is_near = moved and self._watch.done is None and str(moved.at("")) == str(self._place.at(""))
        moved_to = moved.path if moved and is_near else None
        note.stays = (goal is None or self._dispose is not None) and self._is_unchanged(entry)
        self._store(entry.path, replace(note, moved_to=moved_to) if note.stays or moved_to else None)
        self._has_got_on(entry)
        if not note.stays:
            del self._seen[entry.path]

    def _tell_where(self, entry: files.Entry, note: _Note, moved: files.Location) -> None:
        """The advice in a refusal names the file where it was."""
        for result in self._results(note):
            if result and result.load_error:
                old, new = (shlex.quote(str(each)) for each in (self._place.at(entry.path), moved))
                error = InputError(result.load_error.replace(f"--with {old}", f"--with {new}"))
                if str(error) != result.load_error:
                    self.say(WARNING, str(error))
                what = f"The file {entry.name} failed, and is now {moved}."
                self.reports.note(f"failed-{note.firing[:8]}", what, error, instance=result.instance_id)

    def _remove_marker(self, entry: files.Entry) -> None:
        """Before the file goes, so that no crash leaves a marker for the next file of that name."""
        if marker := self._markers.pop(entry.path, None):
            self._marked[marker.path] -= 1
            if not self._marked[marker.path]:
                self._files.delete(marker.path)
