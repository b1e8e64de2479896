"""Variables in a job. The flow's are the instance's params, which are stored once and not for each record."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from copy import deepcopy
from typing import Any

from hinny.engine import WorkerContext, current_context
from hinny.masking import secrets
from hinny.model.errors import Misconfigured
from hinny.model.record import Record
from hinny.mule.reading.problems import Unresolved
from hinny.mule.reading.properties import Properties
from hinny.mule.runtime.documents import PLAIN, Document
from hinny.mule.runtime.event import AnyCase, Event
from hinny.mule.runtime.members import Members
from hinny.pickling import IMMUTABLE

#: The record's variable that names the last step to accept it, for the sake of that step's aggregator.
ACCEPTED = "(accepted by)"
_OTHERS = "other variables"
_LONGEST_SHOWN = 200
_SHORTEST_SECRET = 6


class Held:
    """Variables that are too large to show among an instance's params."""

    def __init__(self, values: dict[str, Any]) -> None:
        self.values = values

    def __str__(self) -> str:
        return ", ".join(self.values)


class Concealed:
    """Text as it is stored: each odd part is the name of a secret property, in place of its value."""

    def __init__(self, parts: list[str]) -> None:
        self.parts = parts


def _rebuilt(value: Any, change: Callable[[Any], Any]) -> Any:
    cls = type(value)
    if cls is dict or cls is AnyCase:
        return cls({key: _rebuilt(item, change) for key, item in value.items()})
    if cls is list:
        return [_rebuilt(item, change) for item in value]
    if cls is Document and not value.has_data:
        return value.format(_rebuilt(value.value(), change))
    return change(value)


def conceal(value: Any, properties: Properties) -> Any:
    known = {text: name for name, text in properties.secrets.items() if len(text) >= _SHORTEST_SECRET}

    def change(item: Any) -> Any:
        if not isinstance(item, str):
            return item
        parts = [item]
        for text, name in known.items():
            for at in reversed(range(0, len(parts), 2)):
                parts[at : at + 1] = [each for piece in parts[at].split(text) for each in (name, piece)][1:]
        return Concealed(parts) if len(parts) > 1 else item

    return _rebuilt(value, change) if known else value


def reveal(value: Any, properties: Properties) -> Any:
    def secret(name: str) -> str:
        try:
            return properties.fill(f"${{{name}}}", is_secret=True)
        except Unresolved as error:
            raise Misconfigured(str(error)) from None

    def change(item: Any) -> Any:
        if type(item) is not Concealed:
            return item
        return "".join(secret(part) if at % 2 else part for at, part in enumerate(item.parts))

    return _rebuilt(value, change)


def as_params(variables: Mapping[str, Any], read: set[str] | None, properties: Properties) -> dict[str, Any]:
    """A large one is left out unless the job reads it. The engine withholds what looks like a secret."""
    params, others = {}, {}
    wanted = {
        name: value
        for name, value in variables.items()
        if name != "batchJobInstanceId" and (read is None or name.lower() in read or type(value) in IMMUTABLE)
    }
    for name, value in conceal(wanted, properties).items():
        is_small = type(value) in IMMUTABLE and len(str(value)) <= _LONGEST_SHOWN
        is_secret = secrets.is_secret_name(name) or (isinstance(value, str) and secrets.scrub(value) != value)
        if is_small or (is_secret and type(value) is not Concealed):
            params[name] = value
        elif read is None or name.lower() in read:
            others[name] = value
    return {**params, _OTHERS: Held(others)} if others else params


def of_instance(context: WorkerContext, properties: Properties) -> dict[str, Any]:
    params, variables = context.identity.params, {}
    for name in params:
        try:
            variables[name] = params[name]
        except Misconfigured:
            # Asking again raises again, but only for a script that needs this one.
            variables[name] = Document(PLAIN, data=lambda name=name: params[name])  # type: ignore[misc]
    others = variables.pop(_OTHERS, Held({})).values
    return {"batchJobInstanceId": context.port.summary.id, **variables, **reveal(others, properties)}


class RecordVariables:
    """A record stores only the variables that it has set, and of those only what a later step reads."""

    def __init__(self, properties: Properties, version: int, *, copies: bool) -> None:
        self._properties, self._is_mule3, self._copies = properties, version == 3, copies
        #: The names to store, in lower case. None is all.
        self.kept: set[str] | None = set()

    def of_flow(self) -> dict[str, Any]:
        context = current_context()
        assert context
        variables: dict[str, Any] = context.shared(
            "mule variables", lambda: of_instance(context, self._properties)
        )
        return deepcopy(variables) if self._copies else variables

    def load(self, event: Event, record: Record, carried: Mapping[str, Any] = {}) -> None:
        own = {name: value for name, value in record.vars.items() if name != ACCEPTED}
        own = reveal(own, self._properties) if self._properties.secrets else own
        event.failures = record.errors
        if self._is_mule3:
            event.vars, event.record_vars = {**self.of_flow(), **carried}, own
        else:
            event.vars = {**self.of_flow(), **carried, **own}

    def save(self, event: Event, before: Mapping[str, Any], record: Record) -> dict[str, Any]:
        """Returns the variables that differ from `before`. One that was removed is null."""
        now = event.vars
        changed = {name: now.get(name) for name in {*now, *before} if now.get(name) is not before.get(name)}
        if self._is_mule3:
            mark = {ACCEPTED: record.vars[ACCEPTED]} if ACCEPTED in record.vars else {}
            record.vars = {**conceal(dict(event.record_vars), self._properties), **mark}
        else:
            kept = {
                name: value
                for name, value in changed.items()
                if self.kept is None or name.lower() in self.kept
            }
            record.vars.update(conceal(kept, self._properties))
        return changed

    def each_record(self, members: Members, event: Event) -> Iterator[None]:
        """Gives the event each record's variables in turn, and gives the record what was set meanwhile."""
        assert members.records is not None
        outer, failures, changed = event.vars, event.failures, members.changed
        carried = {
            name: value for name, value in outer.items() if members.initial.get(name, self) is not value
        }
        for at, given in enumerate(members.records):
            record = changed.get(at, given) if changed else given
            stored = dict(record.vars)
            self.load(event, record, carried)
            before = event.vars
            yield
            carried |= self.save(event, before, record)
            if changed is not None and record.vars != stored:
                changed[at] = record
        event.vars, event.failures = {**outer, **carried}, failures
        yield
