"""On New or Updated File. A file is put away once its instances have ended, and not when they have loaded."""

from __future__ import annotations

import posixpath
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from hinny.connectors import files
from hinny.connectors.files.operations import relocate
from hinny.engine import Halted, Notes, signals
from hinny.front.triggers import Schedule, Watch
from hinny.masking.errors import as_sentence
from hinny.model.durations import seconds
from hinny.model.errors import HinnyError, InputError
from hinny.model.result import Result
from hinny.mule.compiler.compiler import Compiler, located
from hinny.mule.compiler.table import mule4
from hinny.mule.elements import places
from hinny.mule.elements.file import Matcher, format_for, matcher_of, place_of, settling, tags
from hinny.mule.elements.places import Place
from hinny.mule.elements.scheduler import strategy_of
from hinny.mule.reading.markup import Node
from hinny.mule.running.starter import Launch, Starter
from hinny.mule.runtime.documents import Document, Format
from hinny.mule.runtime.event import Event
from hinny.mule.runtime.visit import Visit, log, pause
from hinny.triggers import Firing, FolderTrigger, ScheduleTrigger, Trigger

#: Seconds for which a served file must stay as it is, unless the listener asks for more.
_SETTLE = 1.0
#: A listener that polls more rarely than this looks only when it is due.
_OFTEN = 60.0
LAST_LINE_BREAK = "hinny.file.lastLineBreak"


def wants_last_line_break(compiler: Compiler, node: Node) -> bool:
    value = (compiler.properties.get(LAST_LINE_BREAK) or "true").lower()
    if value not in ("true", "false"):
        raise node.refusal(f"The property {LAST_LINE_BREAK} must be true or false.")
    return value == "true"


@dataclass(kw_only=True)
class FileListener(Starter):
    node: Node
    place: Place
    folder: str
    schedule: Schedule
    recursive: bool
    matches: Matcher
    format: Callable[[str], Format]
    settle: float
    last_line_break: bool
    #: Makes Mule 3's properties of the attributes. They are the flow's first variables too.
    properties: Callable[[dict[str, Any]], dict[str, Any]] | None = None
    #: Whether a file that is left in place is passed over by the next `hinny run`.
    remembers: bool
    #: Whether it deletes, moves or renames a file that went well.
    puts_away: bool
    deletes: bool
    move_to: Callable[[Event], str | None]
    rename_to: Callable[[Event], str | None]
    overwrites: bool
    also_when_failed: bool
    keeps_track = True

    def _event(self, document: Document, attributes: dict[str, Any]) -> Event:
        event = Event(document.retyped(self.format(document.name)), attributes)
        if self.properties:
            event.attributes = event.vars = self.properties(attributes)
        return event

    def _process(self, flow: Launch, file: files.File) -> None:
        event = self._event(*places.read(file))
        arrival = event.fork()
        try:
            flow.run(event)
        finally:
            arrival.vars = event.vars
            try:
                folder, name = self.move_to(arrival), self.rename_to(arrival)
            except HinnyError as error:
                log.error("%s", located(error, self.node))
                folder, name = self.move_to(arrival), None
            into = self.place.locate(folder).path if folder else posixpath.dirname(file.path)
            goal = posixpath.join(into, name or file.name) if folder or name else None
            flow.keys.change({f"goal {file}": goal})

    def _dispose(self, flow: Launch, file: files.File, went_well: bool) -> files.Location | None:
        goal = flow.keys.get(f"goal {file}")
        if not went_well and not self.also_when_failed:
            log.warning("%s stays where it is, since it failed.", file)
        elif goal:
            # Where Mule would leave or delete a file whose new name is taken, it is numbered.
            moved = relocate(file, file.at(goal), "replace" if self.overwrites else "rename")
            flow.keys.change({f"goal {file}": None})
            log.info("Moved %s to %s.", file.name, moved)
            return moved if went_well else None
        elif self.deletes and went_well:
            files.delete(file)
        elif self.deletes:
            log.warning("%s is not deleted, since it failed.", file)
        return None

    def _watching(
        self, flow: Launch, every: float, settle: float, visits: list[Visit] | None
    ) -> FolderTrigger:
        folder = self.place.locate(self.folder).path
        try:
            goal = self.move_to(Event())
        except HinnyError:
            goal = None
        archive = f"{self.place.locate(goal).path}/" if goal else None

        def accept(file: files.File) -> bool:
            is_put_away = archive and file.path.startswith(archive) and not f"{folder}/".startswith(archive)
            return not is_put_away and self.matches(files.Entry(file.path, file.size, file.mtime))

        def fire(firing: Firing[files.File]) -> None:
            with flow.fired(firing, visits):
                self._process(flow, firing.data)

        url = files.Location(
            posixpath.join(folder, "**", "*") if self.recursive else folder, self.place.server
        )
        return FolderTrigger(
            flow.owner,
            Watch(url=url, every=every, settle=settle, last_line_break=self.last_line_break),  # type: ignore[arg-type]
            fire,
            flow.settings,
            accept=accept,
            dispose=lambda file, went_well: self._dispose(flow, file, went_well),
            may_grow=not self.puts_away,
            how_to_take_unended=f"pass -D {LAST_LINE_BREAK}=false",
        )

    def _poll(self, flow: Launch, settle: float) -> tuple[list[Visit], dict[str, BaseException]]:
        """Takes the files, waits for their instances, and puts them away. Also returns which are stuck."""
        visits: list[Visit] = []
        trigger = self._watching(flow, 86400, settle, visits)
        trigger.most_underway = 16
        try:
            if settle:
                trigger.step()
                pause(settle)
            taken = -1
            while (taken < len(visits) or trigger.is_waiting) and not signals.received():
                pause(1 if trigger.is_waiting else 0)
                taken = len(visits)
                trigger.step()
                for visit in visits[taken:]:
                    visit.wait()
                trigger.underway.wait()
        except (HinnyError, OSError) as error:
            raise located(error, self.node) from None
        finally:
            trigger.close()
        return visits, trigger.stuck

    def _reconsider_files_that_stay(self, flow: Launch, notes: Notes) -> None:
        """One that was kept since it failed must not be loaded twice. It waits for a retry, or a cancel."""
        for key, note in notes.under("file ").items():
            if not note["stays"]:
                continue
            results = flow.results_of(note["instances"])
            is_known = self.puts_away and not note["raised"] and len(results) == len(note["instances"])
            if is_known and all(each.open or each.status.is_completed for each in results):
                notes.change({key: {**note, "stays": False}})
            elif not self.remembers:
                notes.change({key: None})

    def once(self, flow: Launch, payload: Document | None) -> list[Result]:
        if payload is not None:
            flow.run(self._event(*places.read(files.Location(payload.name))))
            return []
        results, notes = flow.finish_all(), Notes(flow.settings.home, flow.owner)
        self._reconsider_files_that_stay(flow, notes)
        visits, stuck = self._poll(flow, self.settle)
        if signals.received() and not visits:
            raise Halted
        results += [result for visit in visits for result in visit.wait()]
        ours = {each.instance_id for each in results}
        for note in notes.under("file ").values():
            for left in flow.results_of(note["instances"] or ()):
                if left.open and left.instance_id not in ours:
                    log.warning("%s is still open, so its file is not taken again.", left.instance_id)
                    results.append(left)
        if not (visits or results or stuck):
            log.info("There is no new file in %s.", self.place.locate(self.folder))
        Visit.current().errors += [error for visit in visits for error in visit.errors]
        Visit.current().errors += [
            InputError(f"{path} stays. {as_sentence(error)}") for path, error in stuck.items()
        ]
        return results

    def trigger(self, flow: Launch) -> Trigger:
        settle, every = max(self.settle, _SETTLE), self.schedule.every
        if every is not None and seconds(every, "frequency") <= _OFTEN:
            return self._watching(flow, seconds(every, "frequency"), settle, None)
        return ScheduleTrigger(
            flow.owner, self.schedule, lambda _: self._poll(flow, settle), flow.settings, jobs=flow.jobs
        )


@mule4.source(*tags("listener"))
def _listener(compiler: Compiler, node: Node) -> Starter:
    node.ignore("primaryNodeOnly")
    node.drop("redelivery-policy")
    modes = ("DISABLED", "CREATED_TIMESTAMP", "MODIFIED_TIMESTAMP")
    return FileListener(
        node=node,
        place=place_of(compiler, node),
        folder=node.fixed("directory", "."),
        schedule=strategy_of(node),
        recursive=node.flag("recursive", True),
        matches=matcher_of(compiler, node),
        format=format_for(node),
        settle=settling(node),
        last_line_break=wants_last_line_break(compiler, node),
        remembers=node.flag("watermarkEnabled")
        | (node.choice("watermarkMode", modes, "DISABLED") != "DISABLED"),
        puts_away=node.flag("autoDelete") or bool(node.get("moveToDirectory") or node.get("renameTo")),
        deletes=node.flag("autoDelete"),
        move_to=compiler.expressions.optional_text(node, node.get("moveToDirectory")),
        rename_to=compiler.expressions.optional_text(node, node.get("renameTo")),
        overwrites=node.flag("overwrite"),
        also_when_failed=node.flag("applyPostActionWhenFailed", True),
    )
