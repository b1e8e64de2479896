"""Poll, and its watermark, which is the job's own: `hinny watermark` reads and sets it."""

from __future__ import annotations

from collections import ChainMap
from collections.abc import MutableMapping
from typing import Any

from hinny import engine, watermarks
from hinny.engine import POLL, JobState, Notes, Request
from hinny.front.triggers import Schedule
from hinny.model.result import Result
from hinny.model.source import Loading
from hinny.mule.compiler.compiler import Compiler, located
from hinny.mule.compiler.table import mule3
from hinny.mule.elements.scheduler import SHORTEST, schedule_of
from hinny.mule.reading.markup import Node
from hinny.mule.running.starter import Launch, Scheduled
from hinny.mule.runtime.documents import Document, opened
from hinny.mule.runtime.event import Event
from hinny.mule.runtime.records import split
from hinny.mule.runtime.spools import hold_items
from hinny.mule.runtime.visit import Visit, home_path, log, pause

_KEY = "watermark"


class _Watermark:
    def __init__(self, compiler: Compiler, node: Node) -> None:
        expressions, self.node = compiler.expressions, node
        node.ignore("object-store-ref")
        self.variable = node.need("variable")
        self.default = expressions.value(node, node.need("default-expression"))
        self.selector = node.choice("selector", ("", "MIN", "MAX", "FIRST", "LAST"), "")
        text = node.need("selector-expression") if self.selector else node.get("update-expression")
        self.expression = expressions.plain(node, text) if text else None

    def select(self, event: Event, state: MutableMapping[str, Any]) -> None:
        """Notes the new mark, from the polled items."""
        assert self.expression
        items = map(opened, split(event.payload))
        if self.selector != "MAX":
            values = [value for item in items if (value := self.expression(Event(item))) is not None]
            if values:
                state[_KEY] = (
                    min(values) if self.selector == "MIN" else values[0 if self.selector == "FIRST" else -1]
                )
            return
        poll = watermarks.Watermark(self.variable).poll(Loading(state))

        def is_wanted(item: Any) -> bool:
            """The query decides which rows come. Only those that tie with the mark are not repeated."""
            assert self.expression
            value = self.expression(Event(item))
            is_new = poll.is_new(value, item)
            return is_new or (
                bool(value) and watermarks.position(value) < watermarks.position(poll.since or value)
            )

        event.payload = hold_items(filter(is_wanted, items))
        poll.finish()


class _Poll(Scheduled):
    def __init__(self, compiler: Compiler, node: Node) -> None:
        strategy = node.child("fixed-frequency-scheduler", "schedulers:cron-scheduler")
        every = max(node.number("frequency", 1000) / 1000, SHORTEST)
        super().__init__(schedule_of(strategy) if strategy else Schedule(every=every))
        mark = node.child("watermark")
        self._mark, self._fetch = _Watermark(compiler, mark) if mark else None, compiler.chain(node.rest())
        self.keeps_track = bool(self._mark and self._mark.selector)
        # The mark is then stored after the flow, so a job's start is not its last act.
        compiler.usage.is_unordered |= bool(self._mark)

    def once(self, flow: Launch, payload: Document | None) -> list[Result]:
        event, mark = Event(payload), self._mark
        if mark is None or payload is not None:
            if payload is None:
                self._fetch(event)
            if event.payload is not None:
                flow.run(event)
            return []
        owner = flow.jobs[0] if flow.jobs else flow.owner
        # No two polls may start from one value, and the next begins where the open instance ends.
        with Notes(home_path(), owner).lease("poll") as lease:
            while not lease.acquire(POLL):
                pause()
            plan = flow.plans.get(owner)
            results = engine.finish_open(plan, Request(incremental=True), flow.settings) if plan else []
            if any(each.open for each in results):
                log.warning("%s is not polled, since %s is still open.", owner, results[-1].instance_id)
            else:
                self._poll(flow, owner, mark)
        return results

    def _poll(self, flow: Launch, owner: str, mark: _Watermark) -> None:
        event, visit, changes = Event(), Visit.current(), dict[str, Any]()
        with JobState(home_path(), owner) as stored:
            state = ChainMap(changes, {key: stored[key] for key in stored if _KEY in key})
        try:
            event.set_variable(mark.variable, state[_KEY] if _KEY in state else mark.default(event))
            self._fetch(event)
            if event.payload is None:
                return
            if mark.selector:
                mark.select(event, state)
                visit.watermark = owner, changes
            flow.run(event)
            if not mark.selector:
                value = mark.expression(event) if mark.expression else event.vars.get(mark.variable)
                changes |= {} if value is None else {_KEY: value}
        except Exception as error:
            raise located(error, mark.node) from None
        if changes and (visit.watermark or not mark.selector):
            Notes(home_path(), owner).change(changes)


mule3.source("poll")(_Poll)
