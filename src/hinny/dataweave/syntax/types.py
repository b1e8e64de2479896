"""Types, and the parameters of functions."""

import re

from hinny.dataweave.syntax import nodes as n
from hinny.dataweave.syntax.literals import QUOTE, LiteralParser
from hinny.dataweave.syntax.scanner import COLON, EQUALS, NAME, NUMBER, RESERVED, WORD

_UNION = re.compile(r"\|(?![-}|])")
_ARGUMENTS = re.compile(r"<(?![<=:])")
_DOT = re.compile(r"\.(?=[A-Za-z\"'])")
_OPENING = re.compile(r"\{-?\|?")
_LABEL = re.compile(r"\w+\??\s*:(?!:)")
_ANNOTATION = re.compile(r"@[A-Za-z][\w:]*")


class TypeParser(LiteralParser):
    def type(self) -> n.TypeNode:
        with self.nested():
            at, members = self.next(), [self._intersection()]
            while self.take(_UNION):
                members.append(self._intersection())
        return members[0] if len(members) == 1 else n.TypeNode(at, "|", parts=members)

    def _intersection(self) -> n.TypeNode:
        at, members = self.next(), [self._single()]
        while self.take("&"):
            members.append(self._single())
        return members[0] if len(members) == 1 else n.TypeNode(at, "&", parts=members)

    def _single(self) -> n.TypeNode:
        at = self.next()
        if self.take("("):
            inside = self.listed(")", self._labelled)
            if self.take("->"):
                self.type()
                return n.TypeNode(at, "name", "Function")
            if len(inside) != 1:
                raise self.expected("`->`")
            found = inside[0]
        elif opening := self.take(_OPENING):
            fields = self.listed(opening[:0:-1] + "}", self._field)
            found = n.TypeNode(at, "closed" if "|" in opening else "object", parts=fields)
        elif self.sees(QUOTE) or self.sees(NUMBER):
            literal = self.scalar() or self.string()
            if not isinstance(literal, n.Constant):
                raise self.error("A type cannot hold an interpolation.", at)
            return n.TypeNode(at, "literal", literal.value)
        elif word := self.take("true") or self.take("false"):
            return n.TypeNode(at, "literal", word == "true")
        elif self.take("?"):
            return n.TypeNode(at, "name", "Any")
        else:
            if self.sees(NAME) in RESERVED:
                raise self.expected("a type")
            found = n.TypeNode(at, "name", self.need(NAME, "a type"))
            if self.touch(_ARGUMENTS):
                found.parts = self.listed(">", self.type)
        while self.touch(_DOT):
            found = n.TypeNode(at, ".", self._field_label(), [found])
        if self.sees("{"):
            found.schema = self.object()
        return found

    def _labelled(self) -> n.TypeNode:
        self.take(_LABEL)
        return self.type()

    def _field_label(self) -> str:
        prefix, name = self.prefix(), self.field_name()
        return (f"{prefix.name}#" if isinstance(prefix, n.Name) else "") + getattr(name, "value", "")

    def _field(self) -> n.TypeNode:
        at, name = self.next(), None
        if self.take("("):
            self.type()
            self.need(")")
        elif not self.take("_"):
            name = self._field_label()
        if self.take("@("):
            with self.nested():
                self.listed(")", self._field)
        self.take("*")
        optional = self.take("?")
        self.need(COLON, "`:`")
        return n.TypeNode(at, "optional" if optional else "field", name, [self.type()])

    def generics(self) -> list[str]:
        def one() -> str:
            name = self.need(WORD, "the name of a type")
            if self.take("<:"):
                self.type()
            return name

        return self.listed(">", one) if self.take("<") else []

    def annotations(self) -> None:
        """They are hints to Mule's compiler, and change no result."""
        while self.take(_ANNOTATION):
            if self.take("("):
                self.listed(")", lambda: (self.need(WORD, "a name"), self.need("="), self.expression()))

    def parameter(self) -> n.Parameter:
        self.annotations()
        parameter = n.Parameter(self.next(), self.new_name())
        if self.take(COLON):
            parameter.type = self.type()
        if self.take(EQUALS):
            parameter.default = self.expression()
        return parameter
