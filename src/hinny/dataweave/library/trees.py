"""dw::util::Tree and dw::util::Values, which reach into a value by paths."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

from hinny.dataweave.runtime.coercion import refuse, to_boolean, to_number, to_string
from hinny.dataweave.runtime.functions import Callback, taking
from hinny.dataweave.runtime.operators import equal
from hinny.dataweave.runtime.overloads import Module
from hinny.dataweave.runtime.selectors import select
from hinny.dataweave.runtime.values import as_list, entries, kind, make_key, make_object

TREE = Module(OBJECT_TYPE="Object", ATTRIBUTE_TYPE="Attribute", ARRAY_TYPE="Array")
VALUES = Module()
Path = list[dict[str, Any]]
_DROPPED = object()


def _step(step_kind: str, namespace: Any, selector: Any) -> dict[str, Any]:
    return {"kind": step_kind, "namespace": namespace, "selector": selector}


def _children(value: Any, path: Path, change: Callable[[Any, Path], Any]) -> Any:
    """The value with each item, field and attribute changed or dropped."""

    def changed(members: Any, step_kind: str, above: Path) -> Iterator[tuple[str, Any]]:
        for key, item in entries(members):
            namespace = getattr(key, "namespace", None)
            here = [*above, _step(step_kind, namespace, to_string(key))]
            if own := getattr(key, "attributes", None):
                key = make_key(key, namespace, dict(changed(own, "Attribute", here)))
            if (made := change(item, here)) is not _DROPPED:
                yield key, made

    if kind(value) == "Object":
        return make_object(list(changed(value, "Object", path)))
    if kind(value) != "Array":
        return value
    made = (change(item, [*path, _step("Array", None, at)]) for at, item in enumerate(as_list(value)))
    return [item for item in made if item is not _DROPPED]


def _is_leaf(value: Any) -> bool:
    return kind(value) not in ("Object", "Array")


@TREE.define("mapLeafValues", "Any Function")
def _map_leaves(root: Any, function: Callback) -> Any:
    def change(value: Any, path: Path) -> Any:
        return taking(function, 2)(value, path) if _is_leaf(value) else _children(value, path, change)

    return change(root, [])


def _filter(under: tuple[str, ...] | None, root: Any, test: Callback) -> Any:
    """Tests the leaves that hang under these kinds of step or, without any, every node."""

    def change(value: Any, path: Path) -> Any:
        tested = under is None or (_is_leaf(value) and path[-1]["kind"] in under)
        if tested and not to_boolean(taking(test, 2)(value, path)):
            return _DROPPED
        return _children(value, path, change)

    return _children(root, [], change)


TREE.add("filterTree", "Any Function", partial(_filter, None))
TREE.add("filterArrayLeafs", "Any Function", partial(_filter, ("Array",)))
TREE.add("filterObjectLeafs", "Any Function", partial(_filter, ("Object", "Attribute")))


@TREE.define("nodeExists", "Any Function")
def _node_exists(root: Any, test: Callback) -> bool:
    found = False

    def visit(value: Any, path: Path) -> Any:
        nonlocal found
        found = found or to_boolean(taking(test, 2)(value, path))
        return value if found else _children(value, path, visit)

    visit(root, [])
    return found


@TREE.define("asExpressionString", "Array")
def _expression(path: list[Any]) -> str:
    shapes = {"Attribute": ".@{}", "Array": "[{}]"}
    steps = ((to_string(select(step, "kind")), to_string(select(step, "selector"))) for step in path)
    return "".join(shapes.get(step_kind, ".{}").format(selector) for step_kind, selector in steps)


def _ends_with(step_kind: str, path: list[Any]) -> bool:
    return bool(path) and equal(select(path[-1], "kind"), step_kind)


for _kind in ("Array", "Object", "Attribute"):
    TREE.add(f"is{_kind}Type", "Array", partial(_ends_with, _kind))
for _name, _kind in (("field", "Object"), ("attr", "Attribute")):
    VALUES.add(_name, "String", partial(_step, _kind, None))
    VALUES.add(_name, "Namespace String", partial(_step, _kind))
VALUES.add("index", "Number", partial(_step, "Array", None))


def _as_step(selector: Any) -> Any:
    if kind(selector) == "Number":
        return _step("Array", None, to_number(selector))
    if kind(selector) != "Object":
        return _step("Object", None, to_string(selector))
    if select(selector, "kind") is None:
        raise refuse(selector, "PathElement")
    return _step(*(select(selector, name) for name in ("kind", "namespace", "selector")))


def _fits(step: dict[str, Any], wanted: dict[str, Any]) -> bool:
    return all(equal(step[name], each) for name, each in wanted.items() if each is not None)


@VALUES.define("mask", "Any Any")
def _mask(root: Any, selector: Any) -> Callback:
    wanted = _as_step(selector)

    def masked(function: Callback) -> Any:
        def change(value: Any, path: Path) -> Any:
            if _is_leaf(value) and _fits(path[-1], wanted):
                return taking(function, 2)(value, path)
            return _children(value, path, change)

        return _children(root, [], change)

    return masked


@VALUES.define("update", "Any Any")
def _update(root: Any, selector: Any) -> Callback:
    wanted = list(map(_as_step, as_list(selector) if kind(selector) == "Array" else [selector]))

    def updated(function: Callback) -> Any:
        def change(value: Any, path: Path) -> Any:
            done = 0
            for step in path:
                if done < len(wanted) and _fits(step, wanted[done]):
                    done += 1
                elif step["kind"] != "Array" or done == len(wanted) or wanted[done]["kind"] == "Array":
                    return value
            return taking(function, 2)(value, path) if done == len(wanted) else _children(value, path, change)

        return _children(root, [], change)

    return updated
