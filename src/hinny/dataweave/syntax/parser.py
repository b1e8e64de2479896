"""Whole scripts and modules: the header, then the body."""

import re

from hinny.dataweave.errors import CompileError
from hinny.dataweave.runtime.values import Namespace
from hinny.dataweave.syntax import nodes as n
from hinny.dataweave.syntax.expressions import ExpressionParser
from hinny.dataweave.syntax.scanner import COLON, EQUALS, NAME, WORD

_VERSION = re.compile(r"[0-9]+(?:\.[0-9]+)*")
_MIME = re.compile(r"[A-Za-z*][\w.+*]*(?:-[\w.+]+)*(?:/[\w.+*]+(?:-[\w.+]+)*)?")
_MIME_PARAMETER = re.compile(r";\s*[\w-]+=[\w-]+")
_PROPERTY = re.compile(r"\w+\s*=(?!=)")
_URI = re.compile(r"\S+")
_STARTS = ("var", "fun", "ns", "type", "import", "input", "output")
_LOOSE = re.compile(r"""[\[\]]|"(?:[^"\\]|\\.)*+"|'(?:[^'\\]|\\.)*+'""", re.S)


class Parser(ExpressionParser):
    def block(self) -> n.Block:
        block, start = n.Block(self.next()), self.at
        self._header(block)
        if not self.take("---") and self.at != start:
            raise self.expected("`---` between the header and the body")
        block.body = self.expression()
        return block

    def module(self) -> n.Block:
        block = n.Block(self.next())
        self._header(block)
        if self.take("---"):
            block.body = self.expression()
        return block

    def whole(self, block: n.Block) -> n.Block:
        if self.next() < len(self.source):
            raise self.expected("a declaration" if block.body is None else "an operator or the end")
        return block

    def _header(self, block: n.Block) -> None:
        while True:
            self.annotations()
            at = self.next()
            if self.take("%dw"):
                if not self.need(_VERSION, "a version such as 2.0").startswith("2"):
                    raise self.error("This must be DataWeave 2. Only a whole script can be of version 1.", at)
                continue
            word = self.sees(NAME)
            if word not in _STARTS:
                return
            self.take(NAME)
            if word == "import":
                block.imports.append(self._import(at))
            elif word == "output":
                if self.take(COLON):
                    self.type()
                block.output = self._directive()
            elif word == "input":
                name = self.new_name()
                if self.take(COLON):
                    self.type()
                block.inputs[name] = (
                    None if self.sees("---") or self.sees(WORD) in _STARTS else self._directive()
                )
            else:
                block.declarations.append(self._declaration(at, word))

    def _directive(self) -> n.Directive:
        at = self.next()
        mime = self.need(_MIME, "a MIME type such as application/json")
        properties: list[n.Entry] = []

        def add(name: str, value: n.Node) -> None:
            properties.append(n.Entry(value.at, n.Key(value.at, n.Constant(value.at, name)), value))

        while parameter := self.take(_MIME_PARAMETER):
            name, _, value = parameter[1:].strip().partition("=")
            add("encoding" if name == "charset" else name, n.Constant(at, value))
        format = self.need(_MIME, "a format such as json") if self.take("with") else mime
        self.take(",")
        while self.sees(_PROPERTY):
            name = self.need(WORD, "the name of a property")
            self.take(EQUALS)
            add(name, self._operators(0))
            self.take(",")
        return n.Directive(at, mime, format, n.Object(at, properties))

    def _import(self, at: int) -> n.Import:
        names: list[tuple[str, str]] = []
        while not names or self.take(","):
            self.refuse_java()
            name = self.take("*") or self.need(NAME, "a name to import")
            names.append((name, self.new_name() if self.take("as") else name.rpartition("::")[2]))
        if self.take("from"):
            self.refuse_java()
            return n.Import(at, self.need(NAME, "the name of a module"), names)
        if len(names) > 1 or names[0][0] == "*":
            raise self.expected("`from`")
        return n.Import(at, names[0][0], [], names[0][1])

    def _declaration(self, at: int, word: str) -> n.Declaration:
        name = self.new_name()
        if word == "ns":
            return n.Declaration(at, word, name, n.Constant(at, Namespace(name, self.need(_URI, "a URI"))))
        generics = self.generics()
        parameters = self.listed(")", self.parameter) if word == "fun" and self.need("(") else []
        if word != "type" and self.take(COLON):
            self.type()
        self.need("=")
        if word == "type":
            return n.Declaration(at, word, name, self.type(), generics)
        value = self.expression()
        return n.Declaration(
            at, word, name, n.Lambda(at, parameters, value, generics) if word == "fun" else value
        )


def expression_end(text: str, start: int = 0) -> int:
    """The index of the `]` that closes the `#[` at `start`."""
    parser = Parser(text, at=start + 2)
    try:
        parser.block()
        if parser.sees("]"):
            return parser.next()
    except (CompileError, RecursionError):
        pass
    # What does not parse ends where its brackets balance. Compiling it then tells what is wrong.
    if (end := closing_bracket(text, start)) is None:
        raise parser.error("This `#[` is never closed.", start)
    return end


def closing_bracket(text: str, start: int) -> int | None:
    """Where the brackets outside strings first balance."""
    depth = 0
    for found in _LOOSE.finditer(text, start):
        depth += {"[": 1, "]": -1}.get(found[0], 0)
        if not depth:
            return found.start()
    return None
