"""Python functions in place of flows and elements, and the stubs for those that are still needed."""

from __future__ import annotations

import inspect
import keyword
import re
import runpy
import sys
import traceback
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, MutableMapping
from contextvars import ContextVar
from copy import deepcopy
from pathlib import Path
from typing import Any, TypeVar

from hinny.model.errors import UsageError
from hinny.mule.reading.markup import Node
from hinny.mule.runtime.documents import is_long, opened
from hinny.mule.runtime.event import Event, Processor, name_among
from hinny.mule.runtime.records import single_valued
from hinny.mule.runtime.spools import hold_items

#: The property that `--python` sets, so that an instance remembers the file as it does other options.
PROPERTY = "hinny.python"
_OPTIONAL = ("attributes", "record_vars")
F = TypeVar("F", bound=Callable[..., Any])
_found: ContextVar[dict[str, Callable[..., Any]] | None] = ContextVar("hinny.mule.replacements", default=None)


def replaces(name: str) -> Callable[[F], F]:
    """Puts `function(payload, vars)` in place of a flow, or of the element with that doc:name or doc:id.

    It returns the new payload, or None to keep the payload, and may change `vars`.
    """
    if not isinstance(name, str):
        raise UsageError('Say what the function replaces, as in @mule.replaces("Score the order").')

    def enter(function: F) -> F:
        try:
            inspect.signature(function).bind(None, None, **dict.fromkeys(_wanted(function)))
        except TypeError:
            raise UsageError(f"{function.__name__} must take the payload and the variables.") from None
        if inspect.iscoroutinefunction(function):
            raise UsageError(f"{function.__name__} must be a plain function, not an async one.")
        if (found := _found.get()) is not None and found.setdefault(name, function) is not function:
            raise UsageError(f"Two functions replace {name}.")
        return function

    return enter


def _wanted(function: Callable[..., Any]) -> list[str]:
    return [name for name in list(inspect.signature(function).parameters)[2:] if name in _OPTIONAL]


def _load(file: Path) -> dict[str, Callable[..., Any]]:
    if not file.is_file():
        raise UsageError(f"There is no file {file}.")
    if str(file.parent) not in sys.path:
        sys.path.append(str(file.parent))
    token = _found.set(found := dict[str, Callable[..., Any]]())
    try:
        runpy.run_path(str(file), run_name=file.stem)
    except Exception as error:
        lines = [
            each.lineno for each in traceback.extract_tb(error.__traceback__) if each.filename == str(file)
        ]
        line = lines[-1] if lines else getattr(error, "lineno", 1)
        raise UsageError(f"{file} line {line}: {type(error).__name__}: {error}") from None
    finally:
        _found.reset(token)
    if not found:
        raise UsageError(f"{file} replaces nothing. Mark a function with @mule.replaces(NAME).")
    return found


def _names(node: Node) -> list[str]:
    return [node.attributes.get("name", "")] * (node.tag == "batch:step") + node.labels


class Replacements:
    def __init__(self, elements: Iterable[Node], file: str | None) -> None:
        #: By each name that a function can give: a flow's, a doc:name, a doc:id, or a file and line.
        self._named: dict[str, list[Node]] = {}
        self._places: dict[Node, str] = {}
        seen = Counter[str]()
        flows = [top for top in elements if top.tag in ("flow", "sub-flow")]
        for top in elements:
            for node in top.descendants():
                seen[node.place] += 1
                self._places[node] = node.place + f", element {seen[node.place]}" * (seen[node.place] > 1)
                for name in dict.fromkeys([*_names(node), self._places[node]]):
                    self._named.setdefault(name, []).append(node)
        # A flow-ref is often labelled with the name of its flow.
        self._named |= {flow.attributes.get("name", ""): [flow] for flow in flows}
        self.used: set[Node] = set()
        self.functions: dict[Node, Callable[..., Any]] = {}
        for name, function in (_load(Path(file)) if file else {}).items():
            if not (found := self._named.get(name)):
                raise UsageError(f"{file} replaces {name}, but no flow, doc:name or doc:id is called so.")
            if len(found) > 1:
                names = " or ".join(f'"{self.name_of(each, name)}"' for each in found[:5])
                raise UsageError(
                    f"{file} replaces {name}, but several elements are called so. Write {names}."
                )
            self.functions[found[0]] = function

    def take(self, node: Node) -> Callable[..., Any] | None:
        self.used.add(node)
        return self.functions.get(node)

    def name_of(self, node: Node, unlike: str = "") -> str:
        return next(
            (name for name in _names(node) if name != unlike and self._named.get(name) == [node]),
            self._places[node],
        )

    def stubs(self, nodes: Iterable[Node]) -> str:
        """A file for `--python`, to be filled in."""
        parts, taken = ["from hinny import mule"], {"mule"}
        for node in nodes:
            word = re.sub(r"[^a-z0-9]+", "_", [*_names(node), node.name][0].lower()).strip("_")[:40]
            word = word if word.isidentifier() and not keyword.iskeyword(word) else f"replace_{word}"
            taken.add(word := f"{word}_{len(taken)}" if word in taken else word)
            name, is_condition = self.name_of(node), node.tag in ("batch:step", "when")
            what, result = (
                ("the condition of", "True or False") if is_condition else ("the", "the new payload")
            )
            quoted = f'"{name}"' if name.isprintable() and not {'"', "\\"} & set(name) else repr(name)
            parts.append(
                f"@mule.replaces({quoted})\ndef {word}(payload, vars):\n"
                f"    # In place of {what} <{node.tag}>, {ascii(node.place)[1:-1]}. Return {result}.\n"
                "    raise NotImplementedError"
            )
        return "\n\n\n".join(parts) + "\n" if len(parts) > 1 else ""


def _own(value: Any) -> Any:
    """A plain value that the function may change, although other events share the original."""
    value = single_valued(opened(value))
    return value if is_long(value) else deepcopy(dict(value) if isinstance(value, Mapping) else value)


class _Variables(MutableMapping[str, Any]):
    """Only those that the function touches are copied, and only those that it changes are set."""

    def __init__(self, values: Mapping[str, Any]) -> None:
        self._values, self._touched = dict(values), dict[str, Any]()

    def __getitem__(self, name: str) -> Any:
        if (name := name_among(self._values, name)) not in self._touched:
            self._touched[name] = _own(self._values[name])
        return self._touched[name]

    def __setitem__(self, name: str, value: Any) -> None:
        self._values[name] = self._touched[name] = value

    def __delitem__(self, name: str) -> None:
        del self._values[name := name_among(self._values, name)]
        self._touched.pop(name, None)

    def __iter__(self) -> Iterator[str]:
        return iter(self._values)

    def __len__(self) -> int:
        return len(self._values)

    def after(self) -> dict[str, Any]:
        return self._values | {
            name: new for name, new in self._touched.items() if new != opened(self._values[name])
        }


def _call(function: Callable[..., Any], wanted: list[str], event: Event) -> Any:
    variables, of_record, payload = _Variables(event.vars), _Variables(event.record_vars), _own(event.payload)
    optional = {"attributes": event.attributes, "record_vars": of_record}
    result = function(payload, variables, **{name: optional[name] for name in wanted})
    event.vars, event.record_vars = variables.after(), of_record.after()
    if result is None and isinstance(payload, dict | list) and payload != opened(event.payload):
        return payload
    return hold_items(result) if isinstance(result, Iterator) else result


def processor(function: Callable[..., Any]) -> Processor:
    wanted = _wanted(function)

    def run(event: Event) -> None:
        if (result := _call(function, wanted, event)) is not None:
            event.payload = result

    return run


def condition(function: Callable[..., Any]) -> Callable[[Event], bool]:
    wanted = _wanted(function)
    return lambda event: bool(_call(function, wanted, event.fork()))
