"""Expressions. Each becomes a few statements, so that long chains stay flat and `default` costs nothing."""

from collections.abc import Callable, Iterable
from dataclasses import replace
from functools import partial
from typing import Any

from hinny.dataweave.compiler.code import Variable
from hinny.dataweave.compiler.functions import FunctionCompiler
from hinny.dataweave.compiler.names import fixed_object
from hinny.dataweave.errors import Recoverable
from hinny.dataweave.runtime import building, coercion, operators, selectors, types
from hinny.dataweave.runtime.functions import ABSENT, Growth
from hinny.dataweave.runtime.values import NotedNull, make_object
from hinny.dataweave.syntax import nodes as n

_NULLS = frozenset({type(None), NotedNull})
_FINDERS: dict[str, Callable[..., Any]] = {
    "": selectors.find,
    "*": selectors.find_all,
    "&": selectors.find_pairs,
    "@": selectors.find_attribute,
    "^": selectors.find_metadata,
}
_WHOLE: dict[str, Callable[..., Any]] = {
    "": selectors.descendants,
    "@": selectors.find_attributes,
    "^": selectors.find_schema,
    "#": selectors.find_namespace,
}
# Only a host that knows where a value came from can answer these.
_OF_THE_SOURCE = ("raw", "mimeType", "mediaType", "contentLength")
# Their errors come after `default` has had its turn.
_LAZY_IN_MULE = ("map", "filter", "flatMap", "mapObject", "filterObject", "pluck", "distinctBy")
# Writes the lines of a test and gives its Python condition, then the expression that it leads to.
Branch = tuple[Callable[[], str], n.Node]


def _is_small(change: n.Change) -> bool:
    """It needs neither a guard nor its position. It is compiled twice, so it must hold no other update."""
    inside = list(n.walk(change.body))
    return not (change.guard or change.names[1:]) and not any(
        isinstance(each, n.Update) or getattr(each, "name", "") == "$$" for each in inside
    )


class Compiler(FunctionCompiler):
    def value(self, node: n.Node) -> str:
        chain: list[n.Chained] = []
        while isinstance(node, n.Chained):
            chain.append(node)
            node = node.left
        value = self._start(node)
        while chain:
            link = chain.pop()
            value = self._link(link, value, chain[-1] if chain else None)
        return value

    def _start(self, node: n.Node) -> str:
        match node:
            case n.Constant():
                return self.code.constant(node.value)
            case n.Name():
                return self.use(node, self.meaning(node))
            case n.Template():
                texts = [self._as(coercion.to_string, self.value(part)) for part in node.parts]
                return self.code.assign(f"''.join(({', '.join(texts)}))")
            case n.Array():
                return self._array(node)
            case n.Object():
                return self._object(node)
            case n.Key():
                return self._key(node)
            case n.Default():
                return self._default(node)
            case n.If():
                branches = [(partial(self._if_test, test), body) for test, body in node.branches]
                return self._first_of([*branches, (lambda: "True", node.otherwise)])
            case n.Call():
                return self.call(node)
            case n.Lambda():
                return self.lambda_(node)
        assert isinstance(node, n.Block) and node.body
        with self.inner_scope():
            self.declare(node)
            return self.value(node.body)

    def _link(self, node: n.Chained, left: str, following: n.Node | None) -> str:
        if node in self.growths:
            operator, added = self.growths[node]
            return self.code.call(Growth, self.code.constant(operator), self.value(added))
        match node:
            case n.Unary():
                return self.builtin(operators.negate if node.operator == "-" else operators.invert, left)
            case n.Binary():
                return self._binary(node, left)
            case n.Infix():
                return self.infix(node, left)
            case n.Select():
                return self._select(node, left, following)
            case n.Cast():
                return self._cast(node, left)
            case n.Match():
                return self._match(node, left)
        assert isinstance(node, n.Update)
        return self._update(node, left)

    def _as(self, coerce: Callable[..., str], value: str) -> str:
        if type(self.code.values.get(value)) is str:
            return value
        return self.code.assign(f"{value} if type({value}) is str else {self.code.calling(coerce, value)}")

    def _truth(self, value: str, coerce: Callable[[Any], bool] = coercion.to_boolean) -> str:
        return f"({value} is True or {value} is not False and {self.code.calling(coerce, value)})"

    def _if_test(self, test: n.Node) -> str:
        return self._truth(self.value(test), operators.condition)

    def _binary(self, node: n.Binary, left: str) -> str:
        code, operator = self.code, node.operator
        if operator in ("and", "or"):
            result = code.assign(self._truth(left))
            with code.under(f"if {result}" if operator == "and" else f"if not {result}"):
                code.line(f"{result} = {self._truth(self.value(node.right))}")
            return result
        right = self.value(node.right)
        if operator == "~=":
            return code.call(operators.similar, left, right)
        if operator not in ("==", "!="):
            return self.builtin(operators.OPERATORS[operator], left, right)
        test, known = code.calling(operators.equal, left, right), type(code.values.get(right, ABSENT))
        if known is type(None):
            test = f"type({left}) in {code.constant(_NULLS)}"
        elif known in (str, int):
            test = f"{left} == {right} if type({left}) is {known.__name__} else {test}"
        return code.assign(test if operator == "==" else f"not ({test})")

    def _default(self, node: n.Default) -> str:
        code, result = self.code, self.code.assign("None")
        for number, choice in enumerate(node.choices, 1):
            with code.under(f"if type({result}) in {code.constant(_NULLS)}" if number > 1 else "if True"):
                lazy = isinstance(choice, n.Infix) and choice.function.name in _LAZY_IN_MULE
                if number == len(node.choices) or (lazy and self.around.version == 2):
                    code.line(f"{result} = {self.value(choice)}")
                    continue
                with code.under("try"):
                    code.line(f"{result} = {self.value(choice)}")
                code.line(f"except {code.constant(Recoverable)}: pass")
        return result

    def _first_of(self, branches: Iterable[Branch]) -> str:
        """The value of the first branch whose test holds, or ABSENT."""
        absent = self.code.constant(ABSENT)
        result = self.code.assign(absent)
        for number, (test, body) in enumerate(branches):
            undecided = f"if {result} is {absent}" if number else "if True"
            with self.inner_scope(), self.code.under(undecided), self.code.under(f"if {test()}"):
                self.code.line(f"{result} = {self.value(body)}")
        return result

    def _match(self, node: n.Match, left: str) -> str:
        subject = Variable(self.code.assign(left), self.code.depth, uses=2)
        self.code.hold(subject)
        result = self._first_of((partial(self._fits, case, subject.code), case.body) for case in node.cases)
        self.code.line(
            f"if {result} is {self.code.constant(ABSENT)}: {self.code.calling(building.no_match, left)}"
        )
        return result

    def _fits(self, case: n.Case, subject: str) -> str:
        code = self.code
        if case.test and case.how == "matches":
            groups = code.call(building.regex_groups, subject, self.value(case.test))
            for name in case.names or ["$"]:
                self.bind(name, groups)
            return groups
        if case.test and case.how == "split":
            parts = code.call(building.head_and_tail, subject, self.value(case.test))
            for number, name in enumerate(case.names):
                self.bind(name, code.assign(f"{parts} and {parts}[{number}]"))
            return parts
        for name in case.names or ["$"]:
            self.bind(name, subject)
        if case.test is None:
            return "True"
        if isinstance(case.test, n.TypeNode):
            return code.calling(self.resolve_type(case.test).admits, subject)
        test = self.value(case.test)
        if case.how == "if":
            return self._truth(test)
        return code.calling(building.is_empty_of if case.how == "empty" else operators.similar, subject, test)

    def _update(self, node: n.Update, left: str) -> str:
        code = self.code
        names = [getattr(change.path[0][1], "value", None) for change in node.changes]
        is_usual = len(set(names)) == len(names) and all(
            [how for how, _ in change.path] == ["name"] and type(name) is str and _is_small(change)
            for name, change in zip(names, node.changes, strict=True)
        )
        if not is_usual:
            return self._general_update(node, left)
        # The usual update replaces fields that are there, which needs no functions.
        result, keys = code.name(), list(map(code.constant, names))
        with code.under(f"if type({left}) is dict{''.join(f' and {key} in {left}' for key in keys)}"):
            code.line(f"{result} = {left}.copy()")
            for key, change in zip(keys, node.changes, strict=True):
                with self.inner_scope():
                    code.hold(self.bind([*change.names, "$"][0], code.assign(f"{left}[{key}]")))
                    code.line(f"{result}[{key}] = {self.value(change.body)}")
        with code.under("else"):
            code.line(f"{result} = {self._general_update(node, left)}")
        return result

    def _general_update(self, node: n.Update, left: str) -> str:
        code, cases = self.code, []
        for change in node.changes:
            path = "".join(f"({code.constant(how)}, {self.value(operand)})," for how, operand in change.path)
            guard = self._of_case(change, change.guard, self._truth) if change.guard else "None"
            compute = self._of_case(change, change.body, str)
            cases.append(code.calling(building.Case, f"({path})", str(change.creates), guard, compute))
        return code.call(building.update, left, *cases)

    def _of_case(self, case: n.Change, body: n.Node, finish: Callable[[str], str]) -> str:
        """A function of a value and its position."""
        with self.function([*case.names, ""][:2] if case.names else ["$", "$$"]) as (name, _):
            self.code.line(f"return {finish(self.value(body))}")
        return name

    def _cast(self, node: n.Cast, left: str) -> str:
        wanted, schema = node.type, None
        if node.operator == "is":
            return self.code.call(self.resolve_type(wanted).admits, left)
        if wanted.schema and fixed_object(wanted.schema) is None:
            schema, wanted = self.value(wanted.schema), replace(wanted, schema=None)
        target = self.resolve_type(wanted)
        if schema or not isinstance(target, types.Basic):
            return self.code.call(target.coerce, left, schema or "None")
        if target.name == "String" and list(target.schema) == ["format"]:
            return self.code.call(coercion.formatting(target.schema), left)
        if target.schema:
            return self.code.call(coercion.COERCIONS[target.name], left, self.code.constant(target.schema))
        return self.code.call(coercion.COERCIONS[target.name], left)

    def _select(self, node: n.Select, left: str, following: n.Node | None) -> str:
        code, sign = self.code, node.how.lstrip(".[")
        if node.operand and sign == "?":
            return self._ending(
                node, code.call(selectors.find_where, left, self.callback(node.operand)), left
            )
        if node.how.startswith("..") and (node.operand or sign):
            left = code.call(selectors.self_and_descendants, left)
        if node.operand is None:
            return self._ending(node, code.call(_WHOLE[sign], left), left)
        operand = self.value(node.operand)
        name = code.values.get(operand)
        if sign == "^" and name in _OF_THE_SOURCE:
            if f"^{name}" not in self.around.functions:
                raise self.error(node, f"The selector `.^{name}` is not supported.")
            return code.call(self.around.functions[f"^{name}"], left)
        if node.how == "[" and type(name) is not str:
            return self._ending(node, code.call(selectors.find_at, left, operand), operand)
        if node.how[0] == "[":
            operand = self._as(building.dynamic_key, operand)
        if isinstance(following, n.Select) and following.how in (".@", "[@", ".#") and sign in ("", "*"):
            return code.call(selectors.carrying_key, left, operand, str(sign == "*"))
        if not sign and not node.ending and type(name) is str:
            general = code.calling(selectors.select, left, operand)
            return code.assign(f"{left}.get({operand}) if type({left}) is dict else {general}")
        return self._ending(node, code.call(_FINDERS[sign], left, operand), operand)

    def _ending(self, node: n.Select, found: str, operand: str) -> str:
        if node.ending == "!":
            return self.code.call(selectors.required, found, operand)
        present = f"{found} is not {self.code.constant(selectors.MISSING)}"
        return self.code.assign(present if node.ending else f"{found} if {present} else None")

    def _array(self, node: n.Array) -> str:
        if not any(condition for _, condition in node.items):
            return self.code.assign(f"[{', '.join([self.value(item) for item, _ in node.items])}]")
        result = self.code.assign("[]")
        for item, condition in node.items:
            with self._only_if(condition):
                self.code.line(f"{result}.append({self.value(item)})")
        return result

    def _only_if(self, condition: n.Node | None) -> Any:
        return self.code.under(f"if {self._truth(self.value(condition)) if condition else True}")

    def _key(self, node: n.Key) -> str:
        name = self._as(building.dynamic_key, self.value(node.name))
        if not node.namespace and not node.attributes:
            return name
        extras = [self.value(each) if each else "None" for each in (node.namespace, node.attributes)]
        return self.code.call(building.full_key, name, *extras)

    def _object(self, node: n.Object) -> str:
        code = self.code
        keys = [entry.key for entry in node.entries if entry.key]
        names = {key.name.value for key in keys if isinstance(key.name, n.Constant)}
        distinct = len(names) == len(node.entries) and all(type(name) is str for name in names)
        if not any(entry.condition for entry in node.entries) and len(keys) == len(node.entries):
            pairs = [(self._key(key), self.value(e.value)) for key, e in zip(keys, node.entries, strict=True)]
            if distinct or len(pairs) == 1:
                return code.assign(f"{{{', '.join(f'{key}: {value}' for key, value in pairs)}}}")
            return code.call(make_object, f"[{', '.join(f'({key}, {value})' for key, value in pairs)}]")
        result = code.assign("{}" if distinct else "[]")
        for entry in node.entries:
            with self._only_if(entry.condition):
                if entry.key is None:
                    code.line(f"{result}.append({code.calling(building.spread, self.value(entry.value))})")
                    continue
                key, value = self._key(entry.key), self.value(entry.value)
                code.line(
                    f"{result}[{key}] = {value}" if distinct else f"{result}.append((({key}, {value}),))"
                )
        return result if distinct else code.call(building.join_parts, f"*{result}")
