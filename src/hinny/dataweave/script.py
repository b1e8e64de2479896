"""A compiled script."""

from __future__ import annotations

import copy
import os
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import replace
from pathlib import Path
from typing import IO, Any, NamedTuple

from hinny.dataweave import formats
from hinny.dataweave.compiler.linking import Linker, within_limits
from hinny.dataweave.compiler.names import fixed_object
from hinny.dataweave.errors import OVERRUNS, CompileError, Error, overrun
from hinny.dataweave.runtime.plain import SIMPLE, all_simple, plain
from hinny.dataweave.runtime.values import is_lazy, kind
from hinny.dataweave.syntax import parse
from hinny.model.record import Record


class Input(NamedTuple):
    """What an `input` line of the header says."""

    mime: str
    properties: dict[str, Any]


class Script:
    """Made by `compile`. It keeps nothing between calls, so threads can share it."""

    def __init__(
        self,
        source: str,
        name: str,
        names: Iterable[str] | None,
        functions: Mapping[str, Callable[..., Any]] | None,
        path: Iterable[str | os.PathLike[str]],
        version: int,
    ) -> None:
        allowed, folders = None if names is None else list(names), [Path(each) for each in path]
        self._arguments = (source, name, allowed, functions, folders, version)
        self.source = source
        self.__name__ = Path(name).stem or "dataweave"
        with within_limits(source, name):
            block = parse(source, name, version=version)
            linker = Linker(functions or {}, folders, block.version)
            fixed = fixed_object(block.output.properties) if block.output else {}
            blocks = [block]
            if block.output and fixed is None:
                blocks.append(replace(block, body=block.output.properties))
            compiled, uses = linker.compile(source, name, blocks, allowed and [*allowed, *block.inputs])
        self.tree = block
        #: The inputs that the script uses. The positional methods take their values in this order.
        self.uses: tuple[str, ...] = uses
        #: The result as DataWeave holds it, with formats and XML attributes, for `write` or another script.
        self.evaluate: Callable[..., Any] = compiled[0]
        #: The writer properties. They may depend on the inputs, as in `header=vars.first`.
        self.properties: Callable[..., dict[str, Any]] = (
            compiled[1] if fixed is None else lambda *_: {**fixed}
        )
        #: The MIME type of the `output` line, with its spelling mended, or None.
        self.mime: str | None = None
        #: The MIME type that writes the result. It differs from `mime` after `with`.
        self.format: str | None = None
        self.inputs = {
            key: Input(line.format, fixed_object(line.properties) or {})
            for key, line in block.inputs.items()
            if line
        }
        if output := block.output:
            try:
                self.format = formats.check_output(output.format, fixed or {})
            except Error as error:
                raise CompileError(str(error), source, output.at, name) from None
            self.mime = self.format if output.mime == output.format else output.mime
        self._keeps_repeats = self.format not in (None, formats.JAVA)
        self._copies = linker.shares_values
        self._only_payload = uses == ("payload",)

    def __repr__(self) -> str:
        return f"<DataWeave script {self.__name__}>"

    def __reduce__(self) -> tuple[Any, ...]:
        return Script, self._arguments

    def __call__(
        self, payload: Any = None, vars: Any = None, record: Record | None = None, **inputs: Any
    ) -> Any:
        """The result as plain Python values. It is an iterator only if an input is a stream."""
        if self._only_payload:
            result = self.evaluate(payload)
        else:
            result = self.evaluate(*self._values(payload, vars, record, **inputs))
        if type(result) in SIMPLE or (type(result) is dict and all_simple(map(type, result.values()))):
            return self._plain(result) if self._copies else result
        result = self._plain(result)
        if isinstance(result, Iterator) and not any(map(_is_stream, (payload, *inputs.values()))):
            return list(result)
        return result

    def run(self, *values: Any) -> Any:
        """The result as plain Python values, for the values of `uses`."""
        result = self.evaluate(*values)
        return result if type(result) in SIMPLE else self._plain(result)

    def _plain(self, result: Any) -> Any:
        try:
            result = plain(result, self._keeps_repeats)
            return _detached(result) if self._copies else result
        except OVERRUNS as error:
            raise overrun(error) from None

    def _values(
        self, payload: Any = None, vars: Any = None, record: Record | None = None, **inputs: Any
    ) -> list[Any]:
        inputs["payload"] = payload
        inputs["vars"] = vars if vars is not None else record.vars if record else {}
        if "error" in self.uses and "error" not in inputs and record and record.errors:
            step, identifier, message = record.errors[-1][:3]
            inputs["error"] = {"description": message, "errorType": {"identifier": identifier}, "step": step}
        for name in self.uses:
            if name not in inputs and name not in ("attributes", "error"):
                raise Error(f"Unable to resolve `{name}`: it is not declared, and no input has that name.")
        return [inputs.get(name) for name in self.uses]

    def _texts(self, payload: Any, inputs: dict[str, Any]) -> tuple[Any, str, dict[str, Any]]:
        values = self._values(payload, **inputs)
        return self.evaluate(*values), self.format or formats.JSON, self.properties(*values)

    def render(self, payload: Any = None, **inputs: Any) -> str:
        """The result as text in the output format, which is JSON if the script names none."""
        return formats.render(*self._texts(payload, inputs))

    def chunks(self, payload: Any = None, **inputs: Any) -> Iterator[bytes]:
        """The same as bytes, made as they are asked for."""
        return formats.chunks(*self._texts(payload, inputs))

    def write(self, file: IO[bytes], payload: Any = None, **inputs: Any) -> None:
        for chunk in self.chunks(payload, **inputs):
            file.write(chunk)


def _is_stream(value: Any) -> bool:
    return kind(value) == "Array" and is_lazy(value)


def _detached(value: Any) -> Any:
    """A copy, so that a later step that changes a result does not change a module's variable."""
    if type(value) is dict:
        return {key: _detached(item) for key, item in value.items()}
    if type(value) is list:
        return [_detached(item) for item in value]
    if isinstance(value, Iterator):
        return map(_detached, value)
    return copy.deepcopy(value) if isinstance(value, dict) else value
