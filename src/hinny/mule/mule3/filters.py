"""Mule 3's filters. One that turns a message away ends the work on it."""

from __future__ import annotations

from collections.abc import Callable
from fnmatch import fnmatchcase

from hinny.dataweave import java_regex
from hinny.model.errors import Skip
from hinny.mule.compiler.compiler import Compiler
from hinny.mule.compiler.table import mule3
from hinny.mule.compiler.usage import Usage
from hinny.mule.mule3.mel import java
from hinny.mule.mule3.mel.scope import seen
from hinny.mule.reading.markup import Node
from hinny.mule.runtime.documents import shown
from hinny.mule.runtime.errors import failure
from hinny.mule.runtime.event import Event, Processor

_FILTERS = [
    f"{kind}-filter" for kind in ("expression", "and", "or", "not", "regex", "wildcard", "payload-type")
]


def _test(compiler: Compiler, node: Node) -> Callable[[Event], bool]:
    node.ignore("name")
    match node.tag:
        case "expression-filter":
            return compiler.expressions.condition(node, node.need("expression"))
        case "filter":
            return compiler.build(
                compiler.named(node, node.need("ref"), lambda each: each.tag in _FILTERS, "filter"), _test
            )
        case "regex-filter":
            search = java_regex(node.need("pattern")).search
            text = compiler.expressions.shown(node, node.get("value", "#[payload]"))
            return lambda event: bool(search(text(event)))
        case "wildcard-filter":
            fold = str if node.flag("caseSensitive", True) else str.lower
            patterns = [fold(each.strip()) for each in node.need("pattern").split(",")]
            return lambda event: any(fnmatchcase(fold(shown(event.payload)), each) for each in patterns)
        case "payload-type-filter":
            if (is_one := java.TYPES.get((name := node.need("expectedType")).rpartition(".")[2])) is None:
                raise node.refusal(f"The Java class {name} is not supported.")
            return lambda event: is_one(seen(event.payload))
    tests = [_test(compiler, each) for each in node.all(*_FILTERS, "filter")]
    join = any if node.tag == "or-filter" else all
    return lambda event: join(test(event) for test in tests) != (node.tag == "not-filter")


@mule3.processor(*_FILTERS, "filter", "message-filter", harmless=True)
def _filter(compiler: Compiler, node: Node) -> Processor:
    passes, raises, other = _test(compiler, node), node.flag("throwOnUnaccepted"), None
    if name := node.get("onUnaccepted"):
        other = compiler.call(node, compiler.named(node, name, compiler.is_flow, "flow"))
        compiler.usage.add(other.usage or Usage.unknown())

    def run(event: Event) -> None:
        if passes(event):
            return
        if other:
            other.run(event)
        if raises:
            raise failure("MULE:UNACCEPTED", "Message has been rejected by filter.")
        raise Skip(f"{node.place}: the filter turned it away.")

    return run
