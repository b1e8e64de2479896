"""What the names of a MEL expression stand for."""

from __future__ import annotations

import socket
from collections.abc import Callable, Iterator, MutableMapping
from typing import Any

from hinny.mule.mule3.mel import dates
from hinny.mule.runtime.documents import JAVA, Document
from hinny.mule.runtime.errors import exception_view
from hinny.mule.runtime.event import Event, name_among
from hinny.mule.runtime.records import storable


def seen(value: Any) -> Any:
    """Mule 3 parses nothing by itself, so a document is its text."""
    if type(value) is not Document:
        return value
    return value.text() if value.has_data and value.format.kind != JAVA else value.value()


class _Variables(MutableMapping[str, Any]):
    """One of the event's dicts, which a change replaces."""

    def __init__(self, event: Event, field: str) -> None:
        self._event, self._field = event, field

    def __getitem__(self, name: str) -> Any:
        values = getattr(self._event, self._field)
        return seen(values[name_among(values, name)])

    def __setitem__(self, name: str, value: Any) -> None:
        setattr(self._event, self._field, {**getattr(self._event, self._field), name: value})

    def __delitem__(self, name: str) -> None:
        remaining = dict(getattr(self._event, self._field))
        del remaining[name_among(remaining, name)]
        setattr(self._event, self._field, remaining)

    def __iter__(self) -> Iterator[str]:
        yield from getattr(self._event, self._field)

    def __len__(self) -> int:
        return len(getattr(self._event, self._field))


class _Holder(dict[str, Any]):
    """A message or a record, whose payload can be assigned."""

    def __init__(self, set_payload: Callable[[Any], None], **fields: Any) -> None:
        super().__init__(fields)
        self._set_payload = set_payload

    def __setitem__(self, name: str, value: Any) -> None:
        if name != "payload":
            raise TypeError(f"{name} cannot be assigned")
        self._set_payload(value)
        super().__setitem__(name, value)


def _message(event: Event) -> _Holder:
    return _Holder(
        lambda value: setattr(event, "payload", value),
        payload=seen(event.payload),
        inboundProperties=event.attributes or {},
        outboundProperties=_Variables(event, "outbound"),
        **dict.fromkeys(("id", "rootId", "correlationId"), event.correlation_id),
    )


def _member(event: Event, position: int, payload: Any, variables: Any) -> _Holder:
    def set_payload(value: Any) -> None:
        assert event.members
        if not isinstance(event.members.outcomes.get(position), Exception):
            event.members.outcomes[position] = storable(value)

    return _Holder(set_payload, payload=payload, recordVars=variables)


def _record(event: Event) -> _Holder:
    variables = _Variables(event, "record_vars")
    if event.members and len(event.members.window) == 1:
        return _member(event, event.members.window[0], seen(event.payload), variables)
    return _Holder(
        lambda value: setattr(event, "payload", value), payload=seen(event.payload), recordVars=variables
    )


def _records(event: Event) -> list[_Holder]:
    if not event.members or not isinstance(event.members.records, list):
        raise LookupError("records is known only in a commit of a fixed size")
    return [
        _member(event, at, seen(each.payload), each.vars) for at, each in enumerate(event.members.records)
    ]


_BUILT_IN: dict[str, Callable[[Event], Any]] = {
    "payload": lambda event: seen(event.payload),
    "message": _message,
    "flowVars": lambda event: _Variables(event, "vars"),
    "recordVars": lambda event: _Variables(event, "record_vars"),
    "sessionVars": lambda event: _Variables(event, "session_vars"),
    "exception": lambda event: event.error and exception_view(event.error.type, event.error.description),
    "record": _record,
    "records": _records,
    "server": lambda event: {"dateTime": dates.now(), "host": socket.gethostname(), "fileSeparator": "/"},
}


class Scope:
    __slots__ = ("event", "names")

    def __init__(self, event: Event, names: dict[str, Any]) -> None:
        self.event, self.names = event, names

    def get(self, name: str) -> Any:
        if name in self.names:
            return self.names[name]
        if name in _BUILT_IN:
            return _BUILT_IN[name](self.event)
        for variables in (self.event.vars, self.event.session_vars):
            if (spelt := name_among(variables, name)) in variables:
                return seen(variables[spelt])
        raise LookupError(f"there is no variable {name}")

    def put(self, name: str, value: Any) -> None:
        if name == "payload":
            self.event.payload = value
        elif name not in self.names and name in self.event.vars:
            self.event.set_variable(name, value)
        else:
            self.names[name] = value
