"""Declarations, functions and calls."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from hinny.dataweave import library
from hinny.dataweave.compiler.code import Variable
from hinny.dataweave.compiler.names import Alias, Names
from hinny.dataweave.runtime import functions, types
from hinny.dataweave.runtime.functions import ABSENT, Declared, Recursive, Signature, TailCall
from hinny.dataweave.runtime.operators import OPERATORS
from hinny.dataweave.runtime.overloads import Builtin
from hinny.dataweave.runtime.values import Function
from hinny.dataweave.syntax import nodes as n

DOLLARS = ("$", "$$", "$$$")
# Their callback takes nothing, so a `$` in it is that of the function around them.
_THUNKS = ("onNull", "orElse", "orElseTry")


def _tail_calls(node: n.Node | None) -> Iterator[n.Node]:
    match node:
        case n.If():
            for branch in (*(body for _, body in node.branches), node.otherwise):
                yield from _tail_calls(branch)
        case n.Match():
            for case in node.cases:
                yield from _tail_calls(case.body)
        case n.Block():
            yield from _tail_calls(node.body)
        case n.Call():
            yield node


def _growths(callback: n.Node) -> Iterator[tuple[n.Node, tuple[Builtin, n.Node]]]:
    """Where a callback of `reduce` only adds to its accumulator: the operator, and what is added."""
    name, pending = "$$", [callback]
    if isinstance(callback, n.Lambda):
        name, pending = "".join(each.name for each in callback.parameters[1:2]), [callback.body]
    while pending:
        match node := pending.pop():
            case n.If():
                pending += [node.otherwise, *(body for _, body in node.branches)]
            case (
                n.Infix(left=n.Name(name=left), function=n.Name(name="++" as sign), right=added)
                | n.Binary(left=n.Name(name=left), operator="+" | "<<" as sign, right=added)
            ) if left == name and not any(isinstance(x, n.Name) and x.name == name for x in n.walk(added)):
                yield node, (OPERATORS.get(sign) or library.CORE[sign], added)


class FunctionCompiler(Names):
    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        self._tail_calls: dict[n.Node, Variable] = {}
        self.growths: dict[n.Node, tuple[Builtin, n.Node]] = {}

    def value(self, node: n.Node) -> str:
        """Writes the lines that work the node out, and gives the name that then holds its value."""
        raise NotImplementedError

    def declare(self, block: n.Block) -> None:
        """Functions come first, so that they can call one another and every variable can call them."""
        for node in block.imports:
            self.take_in(node)
        own = self.scope.maps[0]
        taken: set[str] = set()
        overloads: dict[str, list[n.Lambda]] = {}
        variables = []
        for each in block.declarations:
            if each.name in taken and not (each.word == "fun" and each.name in overloads):
                raise self.error(each, f"`{each.name}` is declared twice.")
            taken.add(each.name)
            if isinstance(each.value, n.TypeNode):
                own[each.name] = Alias(each.value, each.generics, self.scope)
            elif each.word == "ns" and isinstance(each.value, n.Constant):
                own[each.name] = each.value.value
            elif each.word == "fun" and isinstance(each.value, n.Lambda):
                overloads.setdefault(each.name, []).append(each.value)
                self.bind(each.name)
            else:
                variable = self.bind(each.name, self.code.assign(self.code.constant(ABSENT)))
                variable.ready = False
                variables.append((variable, each.value))
        for name, lambdas in overloads.items():
            own[name].takes_callback = any(map(self._takes_callback, lambdas))
            own[name].arities = frozenset(len(each.parameters) for each in lambdas)
        for name, lambdas in overloads.items():
            self.code.line(f"{own[name].code} = {self._declared(name, lambdas)}")
        for variable, value in variables:
            self.code.line(f"{variable.code} = {self.value(value)}")
            variable.ready = True
            variable.takes_callback = isinstance(value, n.Lambda) and self._takes_callback(value)
            self.code.hold(variable)

    def _takes_callback(self, node: n.Lambda) -> bool:
        wanted = self._types(node)[1:2]
        return any(each is not None and each.name == "Function" for each in wanted)

    def _types(self, node: n.Lambda) -> list[types.Type | None]:
        scope = self.scope.new_child(dict.fromkeys(node.generics, types.Basic("Any")))
        found = [each.type and self.resolve_type(each.type, scope) for each in node.parameters]
        return [each if isinstance(each, types.Type) and each.name != "Any" else None for each in found]

    @contextmanager
    def function(self, names: Sequence[str], defaults: Sequence[str] = ()) -> Iterator[tuple[str, int]]:
        """The inside of a `def`. Gives its name and the place of its heading."""
        name = self.code.name()
        self.code.depth += 1
        with self.inner_scope():
            variables = [self.bind(each) for each in names]
            endings = [""] * (len(names) - len(defaults)) + [f"={default}" for default in defaults]
            parameters = ", ".join(each.code + end for each, end in zip(variables, endings, strict=True))
            with self.code.under(f"def {name}({parameters})") as place:
                for variable in variables:
                    self.code.hold(variable)
                yield name, place
        self.code.depth -= 1

    def _body(self, node: n.Lambda, defaults: Sequence[str] = ()) -> str:
        """Without `defaults`, a parameter that is left out arrives as ABSENT."""
        with self.function([each.name for each in node.parameters], defaults) as (name, _):
            self.scope.update(dict.fromkeys(node.generics, types.Basic("Any")))
            for each in node.parameters:
                if each.default and not defaults:
                    variable = self.scope[each.name]
                    with self.code.under(f"if {variable.code} is {self.code.constant(ABSENT)}"):
                        self.code.line(f"{variable.code} = {self.value(each.default)}")
                        self.code.hold(variable)
            self.code.line(f"return {self.value(node.body)}")
        return name

    def _declared(self, name: str, lambdas: list[n.Lambda]) -> str:
        recursive = any(isinstance(x, n.Name) and x.name == name for each in lambdas for x in n.walk(each))
        signatures = [
            Signature(tuple(self._types(each)), tuple(p.default is not None for p in each.parameters))
            for each in lambdas
        ]
        if recursive:
            for each in lambdas:
                for call in _tail_calls(each.body):
                    self._tail_calls[call] = self.scope.maps[0][name]
        bodies = [self._body(each) for each in lambdas]
        if len(lambdas) == 1 and not (recursive or any(signatures[0].types) or any(signatures[0].optional)):
            return bodies[0]
        constants = map(self.code.constant, (name, signatures))
        return self.code.call(Recursive if recursive else Declared, *constants, *bodies)

    def lambda_(self, node: n.Lambda) -> str:
        defaults = [each.default for each in node.parameters if each.default]
        if not all(each.default for each in node.parameters[len(node.parameters) - len(defaults) :]):
            return self._declared("", [node])
        # `reduce` starts from the default of its callback, so that is worked out with the lambda itself.
        return self._body(node, [self.value(default) for default in defaults])

    def callback(self, node: n.Node, dollars: Sequence[str] = DOLLARS) -> str:
        """A lambda, or else a function of as many of `$`, `$$` and `$$$` as the expression uses."""
        if isinstance(node, n.Lambda):
            if node.parameters:
                return self.lambda_(node)
            node = node.body
        with self.function(dollars) as (name, place):
            self.code.line(f"return {self.value(node)}")
            variables = [self.scope[each] for each in dollars]
            count = max((number for number, each in enumerate(variables, 1) if each.uses), default=0)
            parameters = ", ".join(each.code for each in variables[:count]) or "_=None"
            self.code.reword(place, f"def {name}({parameters})")
        return name

    def infix(self, node: n.Infix, left: str) -> str:
        meaning = self.meaning(node.function, called=True)
        if meaning is self.around.core["reduce"]:
            self.growths.update(_growths(node.right))
        if not getattr(meaning, "takes_callback", False):
            right = self.value(node.right)
        else:
            right = self.callback(node.right, () if getattr(meaning, "name", "") in _THUNKS else DOLLARS)
            if not isinstance(meaning, Builtin):
                # It may want fewer arguments than the script's own function gives it.
                self.code.line(f"{right}.lenient = True")
        return self._apply(node.function, meaning, [left, right])

    def call(self, node: n.Call) -> str:
        if not isinstance(node.function, n.Name):
            return self.code.call(functions.call, *map(self.value, [node.function, *node.arguments]))
        meaning = self.meaning(node.function, called=True)
        arguments = [self.value(each) for each in node.arguments]
        if node in self._tail_calls and self._tail_calls[node] is meaning:
            return self.code.call(TailCall, f"({''.join(f'{each},' for each in arguments)})")
        return self._apply(node.function, meaning, arguments)

    def _apply(self, name: n.Name, meaning: Any, arguments: list[str]) -> str:
        if isinstance(meaning, Variable) and len(arguments) in meaning.arities:
            return self.code.assign(f"{self.use(name, meaning)}({', '.join(arguments)})")
        if not isinstance(meaning, Function):
            return self.code.call(functions.call, self.use(name, meaning), *arguments)
        if len(arguments) not in meaning.arities:
            counts = " or ".join(map(str, sorted(meaning.arities)[:4]))
            counts += " argument" if counts == "1" else " arguments"
            raise self.error(name, f"`{name.name}` takes {counts}, but is given {len(arguments)}.")
        if isinstance(meaning, Builtin) and arguments:
            return self.builtin(meaning, *arguments)
        return self.code.call(meaning, *arguments)

    def builtin(self, function: Builtin, *arguments: str) -> str:
        classes = ", ".join(f"type({each})" for each in arguments)
        general = f"{self.code.constant(function.table)}[{classes}]({', '.join(arguments)})"
        if function.shortcut and len(arguments) == 2:
            cls, operator = function.shortcut
            unsure = [each for each in arguments if type(self.code.values.get(each)) is not cls]
            test = " and ".join(f"type({each}) is {cls.__name__}" for each in unsure) or "True"
            return self.code.assign(f"{arguments[0]} {operator} {arguments[1]} if {test} else {general}")
        return self.code.assign(general)
