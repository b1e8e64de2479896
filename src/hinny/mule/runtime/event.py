"""What a processor works on."""

from __future__ import annotations

import uuid
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

from hinny.dataweave import Single
from hinny.model.record import StepError
from hinny.mule.runtime.documents import CsvRow, opened
from hinny.mule.runtime.errors import MuleError
from hinny.mule.runtime.members import Members


class Event:
    """Processors change it in place. One is made for each record and step, so the defaults are the class's.

    Its dicts are replaced and never changed, so that events can share them.
    """

    attributes: Any = None
    vars: Mapping[str, Any] = {}
    #: The error that is being handled.
    error: MuleError | None = None
    #: The record's failures in earlier steps.
    failures: Sequence[StepError] = ()
    #: Inside an aggregator, the records that the payload stands for.
    members: Members | None = None
    #: Inside a transaction, what runs the database's statements.
    transaction: Any = None
    # These three are Mule 3's.
    record_vars: Mapping[str, Any] = {}
    session_vars: Mapping[str, Any] = {}
    outbound: Mapping[str, Any] = {}
    _correlation_id = ""

    def __init__(self, payload: Any = None, attributes: Any = None) -> None:
        self.payload = payload
        if attributes is not None:
            self.attributes = attributes

    @property
    def correlation_id(self) -> str:
        self._correlation_id = self._correlation_id or str(uuid.uuid4())
        return self._correlation_id

    def fork(self) -> Event:
        other = Event()
        other.__dict__.update(self.__dict__)
        return other

    def become(self, other: Event) -> None:
        self.__dict__ = dict(other.__dict__)

    def variable(self, name: str) -> Any:
        return self.vars.get(name_among(self.vars, name))

    def set_variable(self, name: str, value: Any) -> None:
        self.vars = {**self.vars, name: value}

    def set_message(self, payload: Any, attributes: Any = None) -> None:
        self.payload, self.attributes = payload, attributes

    def take(self, element: Any) -> None:
        """An element of a collection becomes the message. One that is a message keeps its attributes."""
        if type(element) is Message:
            self.payload, self.attributes = element.payload, element.attributes
        else:
            self.payload, self.attributes = element, None

    def message(self) -> Message:
        return Message(self.payload, self.attributes)


Processor = Callable[[Event], None]
Expression = Callable[[Event], Any]


class Message(Mapping[str, Any]):
    def __init__(self, payload: Any, attributes: Any = None) -> None:
        self.payload, self.attributes = payload, attributes

    def __getitem__(self, name: str) -> Any:
        return opened(vars(self)[name])

    def __iter__(self) -> Iterator[str]:
        return iter(("payload", "attributes"))

    def __len__(self) -> int:
        return 2


def name_among(names: Mapping[str, Any], name: str) -> str:
    """The name as it is spelt there: exactly so, or else in another letter case."""
    if name in names:
        return name
    wanted = str(name).lower()
    return next((each for each in names if each.lower() == wanted), name)


def for_script(value: Any) -> Any:
    return Single([dict(value)]) if type(value) is CsvRow else opened(value)


class Variables(Mapping[str, Any]):
    """The variables as a script sees them. A document is parsed only if the script asks for it."""

    def __init__(self, values: Mapping[str, Any]) -> None:
        self._values = values

    def __getitem__(self, name: str) -> Any:
        return for_script(self._values[name_among(self._values, name)])

    def __iter__(self) -> Iterator[str]:
        return iter(self._values)

    def __len__(self) -> int:
        return len(self._values)

    def __reduce__(self) -> tuple[Any, ...]:
        return dict, (dict(self),)


class AnyCase(dict[str, Any]):
    """A selected row, or HTTP headers: a key is found whatever its case."""

    __slots__ = ()

    def __missing__(self, name: Any) -> Any:
        if (key := name_among(self, name)) not in self:
            raise KeyError(name)
        return self[key]
