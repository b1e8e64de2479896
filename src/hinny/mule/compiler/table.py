"""The table of elements. Each module of `elements` and `mule3` enters its own."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, TypeVar

from hinny.mule.compiler.expressions import Language
from hinny.mule.reading.markup import Node
from hinny.mule.running.starter import Starter
from hinny.mule.runtime.errors import Classify
from hinny.mule.runtime.event import Processor

B = TypeVar("B", bound=Callable[..., Any])


@dataclass
class Table:
    """Each builder takes the compiler and the element."""

    #: Makes the version's expression language, for a compiler.
    language: Callable[[Any], Language] = field(init=False)
    processors: dict[str, Callable[[Any, Node], Processor]] = field(default_factory=dict)
    #: The processors that change nothing outside the event, or whose children do whatever is done.
    harmless: set[str] = field(default_factory=set)
    sources: dict[str, Callable[[Any, Node], Starter]] = field(default_factory=dict)
    configs: dict[str, Callable[[Any, Node], Any]] = field(default_factory=dict)


TABLES = {3: Table(), 4: Table()}
#: By an element's prefix, the namespace of its errors' types and what gives their identifiers.
ERROR_TYPES: dict[str, tuple[str, Classify]] = {}


class Entering:
    """Decorators that enter a builder in the tables of some versions of Mule."""

    def __init__(self, *versions: int) -> None:
        self._tables = [TABLES[version] for version in versions]

    def _enter(self, part: str, tags: tuple[str, ...]) -> Callable[[B], B]:
        def enter(build: B) -> B:
            for table in self._tables:
                getattr(table, part).update(dict.fromkeys(tags, build))
            return build

        return enter

    def processor(self, *tags: str, harmless: bool = False) -> Callable[[B], B]:
        for table in self._tables if harmless else ():
            table.harmless.update(tags)
        return self._enter("processors", tags)

    def source(self, *tags: str) -> Callable[[B], B]:
        return self._enter("sources", tags)

    def config(self, *tags: str) -> Callable[[B], B]:
        return self._enter("configs", tags)


mule3, mule4, both = Entering(3), Entering(4), Entering(3, 4)
