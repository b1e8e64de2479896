"""Reads MEL straight into closures."""

from __future__ import annotations

import re
from collections.abc import Callable, Mapping
from decimal import Decimal
from typing import Any, NamedTuple

from hinny.model.errors import UsageError
from hinny.mule.mule3.mel import java
from hinny.mule.mule3.mel.scope import Scope
from hinny.mule.reading.property_files import unescaped
from hinny.mule.runtime import outcomes
from hinny.mule.runtime.event import Event

_TOKEN = re.compile(
    r"""(?:\s+|//[^\n]*|/\*.*?\*/)*+("(?:[^"\\]|\\.)*+"|'(?:[^'\\]|\\.)*+'|\d+(?:\.\d+)?[lLdDfFB]?|[\w$]+"""
    r"|[=!<>~+*-]=|\+\+|--|&&|\|\||\.\?|\?:|\S|\Z)",
    re.S,
)
_LEVELS = (("==", "!=", "~="), ("<", "<=", ">", ">=", "contains"), ("+", "-"), ("*", "/", "%"))
_CONSTANTS = {"null": None, "nil": None, "true": True, "false": False, "empty": java.EMPTY}
_PACKAGES = ("java", "javax", "org", "com")
_CASTS = {"int": java.whole, "long": java.whole, "double": java.number}
_KEYWORDS = ("contains", "is", "instanceof", "or", "and", "else", "in")

Get = Callable[[Scope], Any]
Functions = Mapping[str, Callable[..., Any]]


class MelSyntaxError(UsageError):
    pass


class Return(Exception):
    def __init__(self, value: Any) -> None:
        self.value = value


class Term(NamedTuple):
    get: Get
    put: Callable[[Scope, Any], None] | None = None


def _is_word(token: str) -> bool:
    return bool(re.fullmatch(r"[^\W\d][\w$]*|\$", token))


class Parser:
    def __init__(self, source: str, functions: Functions) -> None:
        self._functions = functions
        #: The arguments of each call of dw().
        self.scripts: list[tuple[str, ...]] = []
        self._tokens, self._at = [*filter(None, _TOKEN.findall(source)), "", "", ""], 0
        #: The names that it looks up, whether it changes anything, and whether it asks for failures.
        self.names: set[str] = set()
        self.changes = self.sees_failures = False

    def _peek(self, ahead: int = 0) -> str:
        return self._tokens[min(self._at + ahead, len(self._tokens) - 1)]

    def _next(self) -> str:
        token, self._at = self._peek(), self._at + 1
        return token

    def _take(self, *tokens: str) -> str:
        return self._next() if self._peek() in tokens else ""

    def _unexpected(self, wanted: str) -> MelSyntaxError:
        return MelSyntaxError(
            f"Expected {wanted}, but found {f'`{self._peek()}`' if self._peek() else 'the end'}."
        )

    def _need(self, token: str) -> None:
        if not self._take(token):
            raise self._unexpected(f"`{token}`")

    def _word(self) -> str:
        if not _is_word(self._peek()):
            raise self._unexpected("a name")
        return self._next()

    # Statements

    def program(self) -> Term:
        term = self._statements("")
        if self._peek():
            raise self._unexpected("the end")
        return term

    def _statements(self, closing: str) -> Term:
        terms = []
        while self._peek() not in (closing, ""):
            if not self._take(";"):
                terms.append(self._statement())
        gets = [term.get for term in terms]
        return terms[0] if len(terms) == 1 else Term(lambda scope: [None, *(get(scope) for get in gets)][-1])

    def _block(self) -> Get:
        if not self._take("{"):
            return self._statement().get
        term = self._statements("}")
        self._need("}")
        return term.get

    def _statement(self) -> Term:
        if self._take("import"):
            self._class_name()
            return Term(lambda scope: None)
        if self._take("return"):
            value = self._expression().get

            def leave(scope: Scope) -> None:
                raise Return(value(scope))

            return Term(leave)
        if self._take("if"):
            condition, then = self._bracketed(), self._block()
            self._at += self._peek() == ";" and self._peek(1) == "else"
            otherwise = self._block() if self._take("else") else lambda scope: None
            return Term(lambda scope: then(scope) if java.truth(condition(scope)) else otherwise(scope))
        if self._take("for", "foreach"):
            return self._loop()
        if self._take("while"):
            return _repeated(self._bracketed(), self._block())
        self._skip_type("=")
        return self._expression()

    def _skip_type(self, after: str) -> None:
        """Of a declaration, such as `int count =`."""
        ahead = 0
        while _is_word(self._peek(ahead)) and self._peek(ahead + 1) == ".":
            ahead += 2
        if _is_word(self._peek(ahead)) and _is_word(self._peek(ahead + 1)) and self._peek(ahead + 2) == after:
            self._at += ahead + 1

    def definition(self) -> tuple[list[str], Get]:
        """The parameters and body of a `def`."""
        _, parameters = self._word(), []
        self._need("(")
        while not self._take(")"):
            self._at += _is_word(self._peek(1))
            parameters.append(self._word())
            self._take(",")
        return parameters, self._block()

    def _loop(self) -> Term:
        self._need("(")
        self._skip_type(":")
        if self._peek(1) != ":":
            first = self._statement().get
            self._need(";")
            condition = self._expression().get
            self._need(";")
            step = self._expression().get
            self._need(")")
            turn = self._block()
            loop = _repeated(condition, lambda scope: (turn(scope), step(scope))).get
            return Term(lambda scope: (first(scope), loop(scope))[1])
        name = self._word()
        self._need(":")
        items = self._expression().get
        self._need(")")
        body = self._block()

        def run(scope: Scope) -> None:
            for item in list(items(scope)):
                scope.names[name] = item
                body(scope)

        return Term(run)

    # Expressions

    def _bracketed(self) -> Get:
        self._need("(")
        term = self._expression()
        self._need(")")
        return term.get

    def _expression(self) -> Term:
        left = self._conditional()
        if not (sign := self._take("=", "+=", "-=", "*=", "++", "--")):
            return left
        right = (_constant(1) if sign in ("++", "--") else self._expression()).get
        (get, put), self.changes = left, True
        if put is None:
            raise MelSyntaxError(f"Nothing can be assigned to what is left of `{sign}`.")

        def assign(scope: Scope) -> Any:
            value = right(scope) if sign == "=" else java.OPERATORS[sign[0]](get(scope), right(scope))
            put(scope, value)
            return value

        return Term(assign)

    def _conditional(self) -> Term:
        term = self._either()
        first = term.get
        if self._take("?:", "or"):
            other = self._conditional().get
            return Term(lambda scope: other(scope) if java.is_empty(value := first(scope)) else value)
        if not self._take("?"):
            return term
        then = self._expression().get
        self._need(":")
        other = self._expression().get
        return Term(lambda scope: then(scope) if java.truth(first(scope)) else other(scope))

    def _either(self) -> Term:
        return self._logical(("||",), any, lambda: self._logical(("&&", "and"), all, self._binary))

    def _logical(
        self, signs: tuple[str, ...], join: Callable[[Any], bool], operand: Callable[[], Term]
    ) -> Term:
        terms = [operand()]
        while self._take(*signs):
            terms.append(operand())
        if len(terms) == 1:
            return terms[0]
        return Term(lambda scope: join(java.truth(each.get(scope)) for each in terms))

    def _binary(self, level: int = 0) -> Term:
        if level == len(_LEVELS):
            return self._unary()
        term = self._binary(level + 1)
        while True:
            if level == 1 and self._take("is", "instanceof"):
                if (name := self._class_name()) not in java.TYPES:
                    raise MelSyntaxError(f"The Java class {name} is not supported.")
                term = _applied(java.TYPES[name], term.get)
            elif sign := self._take(*_LEVELS[level]):
                term = _applied(java.OPERATORS[sign], term.get, self._binary(level + 1).get)
            else:
                return term

    def _unary(self) -> Term:
        if self._take("!"):
            return _applied(lambda value: not java.truth(value), self._unary().get)
        if self._take("-"):
            return _applied(lambda value: -java.number(value), self._unary().get)
        if self._peek() == "(" and self._peek(2) == ")" and self._peek(1) in (*_CASTS, *java.TYPES):
            cast, self._at = _CASTS.get(self._peek(1), lambda value: value), self._at + 3
            return _applied(cast, self._unary().get)
        term = self._primary()
        while sign := self._take(".", ".?", "["):
            term = self._member(term.get, sign)
        return term

    def _member(self, owner: Get, sign: str) -> Term:
        key: Get
        if sign == "[":
            key = self._expression().get
            self._need("]")
        else:
            name = self._next()[1:-1] if self._peek()[:1] in ("'", '"') else self._word()
            if self._peek() == "(":
                return self._method(owner, name, is_optional=sign == ".?")
            key = lambda scope: name  # noqa: E731

        def get(scope: Scope) -> Any:
            value = owner(scope)
            return None if value is None and sign == ".?" else java.select(value, key(scope))

        return Term(get, lambda scope, value: owner(scope).__setitem__(key(scope), value))

    def _method(self, owner: Get, name: str, *, is_optional: bool) -> Term:
        if (method := java.METHODS.get(name) or java.getter(name)) is None:
            raise MelSyntaxError(f"The Java method {name}() is not supported.")
        self.changes |= name in java.CHANGING
        arguments = self._class_argument() if name in ("causedBy", "causedExactlyBy") else self._arguments()

        def call(scope: Scope) -> Any:
            if (value := owner(scope)) is None and not is_optional:
                raise TypeError(f"{name}() is called on null")
            return None if value is None else method(value, *(each(scope) for each in arguments))

        return Term(call)

    def _arguments(self) -> list[Get]:
        self._need("(")
        found: list[Get] = []
        while not self._take(")"):
            if found:
                self._need(",")
            found.append(self._expression().get)
        return found

    def _class_argument(self) -> list[Get]:
        self._need("(")
        name = self._class_name()
        self._at += 2 * (self._peek() == "." and self._peek(1) == "class")
        self._need(")")
        return [_constant(name).get]

    def _class_name(self) -> str:
        """Without its package."""
        name = self._word()
        while name[0].islower() and self._take("."):
            name = self._take("*") or self._word()
        return name

    def _function(self, name: str) -> Term:
        if name in self._functions:
            start, arguments = self._at, self._arguments()
            if name == "dw":
                written = self._tokens[start + 1 : self._at - 1 : 2]
                are_texts = len(written) == len(arguments) and all(each[0] in "'\"" for each in written)
                if not are_texts or len(written) > 2:
                    raise MelSyntaxError("dw() takes a script and a media type, each written out as text.")
                self.scripts.append(tuple(unescaped(each[1:-1]) for each in written))
            else:
                self.names.add(name)
                self.changes = True
            return _applied(
                lambda *given: self._functions[name](*given), lambda scope: scope.event, *arguments
            )
        if name in outcomes.FUNCTIONS:
            self.sees_failures = True
            return _applied(outcomes.FUNCTIONS[name], lambda scope: scope.event.failures, *self._arguments())
        if name.startswith("failedOn"):
            self.names.add(outcomes.RESULT)
            return _applied(
                lambda result: result[name], lambda scope: scope.get(outcomes.RESULT), *self._arguments()
            )
        if name not in java.FUNCTIONS:
            raise MelSyntaxError(f"{name}() is not supported.")
        return _applied(java.FUNCTIONS[name], *self._arguments())

    def _primary(self) -> Term:
        token = self._peek()
        if token == "(":
            return Term(self._bracketed())
        if token in ("[", "{"):
            return self._collection("]" if self._next() == "[" else "}")
        if self._take("new"):
            return self._function(f"new {self._class_name()}")
        if token in _CONSTANTS:
            return _constant(_CONSTANTS[self._next()])
        if len(token) > 1 and token[0] in "'\"":
            return _constant(unescaped(self._next()[1:-1]))
        if token[:1].isdigit():
            digits = self._next().rstrip("lLdDfFB")
            return _constant(Decimal(digits) if "." in digits else int(digits))
        if not _is_word(token) or token in _KEYWORDS:
            raise self._unexpected("a value")
        if self._peek(1) == "(":
            return self._function(self._next())
        is_static = (
            token[0].isupper()
            and self._peek(1) == "."
            and any(each.startswith(f"{token}.") for each in (*java.FUNCTIONS, *java.CONSTANTS))
        )
        if is_static or (token in _PACKAGES and self._peek(1) == ".") or token in java.TYPES:
            name = self._class_name()
            if not self._take("."):
                return _constant(name)
            name = f"{name}.{self._word()}"
            return _constant(java.CONSTANTS[name]) if name in java.CONSTANTS else self._function(name)
        self.names.add(name := self._next())
        return Term(lambda scope: scope.get(name), lambda scope, value: scope.put(name, value))

    def _collection(self, closing: str) -> Term:
        items: list[Get] = []
        keys: list[Get] = []
        is_map = bool(self._take(":"))
        while not self._take(closing):
            if items:
                self._need(",")
            items.append(self._expression().get)
            if self._take(":"):
                keys.append(items.pop())
                items.append(self._expression().get)
        if keys and len(keys) != len(items):
            raise MelSyntaxError("A map needs a key for each value.")
        if keys or is_map:
            return Term(
                lambda scope: {key(scope): item(scope) for key, item in zip(keys, items, strict=True)}
            )
        return Term(lambda scope: [item(scope) for item in items])


def _repeated(condition: Get, body: Get) -> Term:
    def run(scope: Scope) -> None:
        while java.truth(condition(scope)):
            body(scope)

    return Term(run)


def _defined(parameters: list[str], body: Get, constants: Mapping[str, Any]) -> Callable[..., Any]:
    def call(event: Event, *arguments: Any) -> Any:
        try:
            return body(Scope(event, {**constants, **dict(zip(parameters, arguments, strict=True))}))
        except Return as returned:
            return returned.value

    return call


def definitions(source: str, known: Functions, constants: Mapping[str, Any]) -> Functions:
    """The functions that the text defines. Each may call itself and those before it."""
    found = dict(known)
    for text in re.split(r"\b(?:def|function)\s+(?=\w+\s*\()", source)[1:]:
        name = text.partition("(")[0].strip()
        found[name] = NotImplemented  # Until its body has been read.
        try:
            found[name] = _defined(*Parser(text, found).definition(), constants)
        except MelSyntaxError:
            del found[name]
    return found


def _constant(value: Any) -> Term:
    return Term(lambda scope: value)


def _applied(function: Callable[..., Any], *arguments: Get) -> Term:
    return Term(lambda scope: function(*[each(scope) for each in arguments]))
