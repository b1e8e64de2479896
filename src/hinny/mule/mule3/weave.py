"""DataWeave 1 scripts, bound to the event of Mule 3."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any

from hinny import dataweave
from hinny.mule.compiler.compiler import Compiler
from hinny.mule.compiler.usage import EVERY
from hinny.mule.compiler.weave import Host, current_event, knowing_the_event
from hinny.mule.reading.markup import Node
from hinny.mule.runtime.documents import JAVA, Document, Format, finished, opened, with_type
from hinny.mule.runtime.event import Event, Expression, Variables
from hinny.mule.runtime.spools import hold_bytes

#: By the name of an input, the event's field that holds it.
FIELDS = {"flowVars": "vars", "recordVars": "record_vars", "sessionVars": "session_vars"}
FIELDS |= {"inboundProperties": "attributes", "outboundProperties": "outbound"}


def retyped(value: Any, mime: str, properties: Mapping[str, Any]) -> Any:
    """Text, as the script is told to read it. A Java value stays what it is."""
    own = value.format if type(value) is Document else Format(JAVA)
    if not (own.kind != JAVA or isinstance(opened(value), str | bytes)) or not (mime or properties):
        return value
    format = Format.for_reading(mime or own.mime, properties)
    kept = own.properties if format.kind == own.kind else {}
    return with_type(value, Format(format.mime, {**kept, **format.properties}))


class Weave1:
    def __init__(self, compiler: Compiler) -> None:
        self._compiler, self._host = compiler, Host(compiler)

    def offer(self, name: str, function: Callable[..., Any]) -> None:
        """Lets scripts call a global function of MEL, which takes the event first."""
        self._host.functions[name] = lambda *arguments: function(current_event(), *arguments)

    def compile(self, node: Node, source: str, file: str | None = None) -> Expression:
        script = self._host.script(node, source.strip(), file, ["payload", *FIELDS], 1)
        usage = self._compiler.usage
        usage.reads.update([EVERY] * bool(set(script.uses) - {"payload"}))
        usage.sees_rows = True
        mime, properties = script.inputs.get("payload", ("", {}))

        def value_of(event: Event, name: str) -> Any:
            if name != "payload":
                return Variables(getattr(event, FIELDS[name]) or {})
            return opened(retyped(event.payload, mime, properties) if mime else event.payload)

        def evaluate(event: Event) -> Any:
            values = [value_of(event, name) for name in script.uses]
            result = script.evaluate(*values)
            if script.format in (None, JAVA):
                return finished(result)
            # Mule 3 parses nothing by itself, so the result is its text.
            format = Format(str(script.mime), script.properties(*values), takes_data=True)
            return format(hold_bytes(dataweave.chunks(result, str(script.format), format.properties)))

        return knowing_the_event(evaluate)
