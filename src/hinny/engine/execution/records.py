"""The `Record` that a step gets. Each field is worked out when it is first read, since most never are."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import fields
from functools import cached_property
from typing import Any

from hinny.engine.execution.context import WorkerContext
from hinny.model.record import Record
from hinny.model.source import Chunk
from hinny.store.block import Block
from hinny.store.history import step_errors
from hinny.store.selections import Selection


class RecordFacts:
    """What is known of some records of a block, at one step. It belongs to one run of that step."""

    def __init__(
        self,
        context: WorkerContext,
        block: Block,
        step: int,
        selection: Selection,
        own_vars: Callable[[int], Any],
    ) -> None:
        self.context, self.block, self.step, self._selection = context, block, step, selection
        #: Gives a record's vars, or None if it has only the instance's.
        self.own_vars = own_vars
        self.summary = context.port.summary

    @cached_property
    def chunk(self) -> Chunk:
        return self.block.chunk()

    @cached_property
    def inputs(self) -> dict[int, Any]:
        return self.block.values(self._selection, entering=1).by_position()

    def key(self, position: int) -> str:
        # The number that the step had first, so that the key outlasts a change of the job's steps.
        step = self.summary.step_names.index(self.summary.steps[self.step].name, 1)
        return f"{self.summary.uid}-{self.block.first + position}-{step}"

    def vars(self, position: int) -> dict[str, Any]:
        own: dict[str, Any] | None = self.own_vars(position)
        return self.context.new_vars() if own is None else own

    def record(self, position: int, payload: Any, attempt: int) -> LazyRecord:
        record = _new(LazyRecord)
        record._facts, record._position, record.has_vars = self, position, False
        record.number, record.payload, record.attempt = self.block.first + position, payload, attempt
        if position in self.block.failures:
            record.errors = step_errors(self.block, position, self.summary.step_names)
            record.status = "failed"
        return record


class _Lazy:
    def __init__(self, find: Callable[[RecordFacts, int], Any]) -> None:
        self._find = find

    def __set_name__(self, owner: type, name: str) -> None:
        self._name = name

    def __get__(self, record: Any, owner: type) -> Any:
        value = record.__dict__[self._name] = self._find(record._facts, record._position)
        return value


def _lazy(find: Callable[[RecordFacts, int], Any]) -> Any:
    return _Lazy(find)


class LazyRecord(Record):
    __slots__ = ("__dict__", "_facts", "_position", "has_vars")
    _facts: RecordFacts
    #: Its vars were looked at, and so may have changed.
    has_vars: bool
    _position: int

    input = _lazy(lambda facts, position: facts.inputs[position])
    source = _lazy(lambda facts, position: facts.chunk.origin(position))
    params = _lazy(lambda facts, _: facts.context.identity.params)
    errors = _lazy(lambda *_: [])
    key = _lazy(RecordFacts.key)
    status = _lazy(lambda *_: "pending")
    trial = _lazy(lambda facts, _: facts.summary.trial)

    @property
    def vars(self) -> dict[str, Any]:
        if not self.has_vars:
            self.vars = self._facts.vars(self._position)
        return self._vars

    @vars.setter
    def vars(self, variables: dict[str, Any]) -> None:
        self._vars, self.has_vars = variables, True

    def whole(self) -> Record:
        """A plain one, which no longer needs its block."""
        return Record(**{name: getattr(self, name) for name in _FIELDS})

    def __reduce_ex__(self, protocol: Any) -> Any:
        return Record, (), (None, {name: getattr(self, name) for name in _FIELDS})


_new = object.__new__
_FIELDS = [each.name for each in fields(Record)]
