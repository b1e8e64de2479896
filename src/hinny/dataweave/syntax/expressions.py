"""Operators, selectors, lambdas, `match` and `update`."""

import re

from hinny.dataweave.errors import CompileError
from hinny.dataweave.syntax import nodes as n
from hinny.dataweave.syntax.literals import DOLLARS, QUOTE
from hinny.dataweave.syntax.scanner import COLON, NAME, NUMBER, RESERVED, WORD
from hinny.dataweave.syntax.types import TypeParser

# Infix calls (`++` is one), `default`, `match` and `update` share the level below all of these.
_LEVELS = [
    ["or"],
    ["and"],
    ["==", "!=", "~="],
    ["<", "<=", ">", ">=", "is"],
    ["+", "-", "<<", ">>"],
    ["*", "/"],
]
_BINDING = {operator: level for level, operators in enumerate([*_LEVELS, ["as"]]) for operator in operators}
_OPERATOR = re.compile(r"(?:or|and|is|as)\b|[=!~<>]=|<<|>>|[<>*/]|\+(?!\+)|-(?![->])")
_INFIX = re.compile(rf"\+\+|--(?!-)|{NAME.pattern}")
_DOTS = re.compile(r"\.\.[*&@]?|\.[*&@#^]?")
_BRACKET = re.compile(r"\?(?=\s*\()|[*&@^]")
_ENDING = re.compile(r"\?|!(?!=)")
_FIELD = re.compile(r"[A-Za-z\"']")
_CASES = re.compile(r"\{\s*(?:case\b|else\b|//|/\*)")
_LAMBDA = re.compile(r"\(\s*(?:\)|//|/\*|@|\w+\s*(?:[,):]|=(?!=)|//|/\*))|<\s*[A-Z]")
_BINDER = re.compile(r"\w+\s*(?::(?!:)|(?:is|matches|if)\b|->)")
_PATTERN = re.compile(r"\[\s*(?:\w+\s*~\s*\w+\s*)?\]|\{\s*(?:\w+\s*:\s*\w+\s*~\s*\w+\s*)?\}")
_WORDS = {"true": True, "false": False, "null": None}


class ExpressionParser(TypeParser):
    def __init__(self, source: str, name: str = "", at: int = 0) -> None:
        super().__init__(source, name, at)
        self._not_lambdas: set[int] = set()
        self._in_guard = False

    def block(self) -> n.Block:
        raise NotImplementedError

    def expression(self, *, guard: bool = False) -> n.Node:
        """In the guard of a case, `(a) ->` is not the start of a lambda."""
        outer, self._in_guard = self._in_guard, guard
        try:
            with self.nested():
                return self._loosest()
        finally:
            self._in_guard = outer

    def _loosest(self) -> n.Node:
        return self._infix_calls()

    def _infix_calls(self) -> n.Node:
        left = self._operators(0)
        while (word := self.sees(_INFIX)) and (word == "default" or word not in RESERVED):
            at = self.next()
            self.take(_INFIX)
            if word in ("match", "update") and self.sees(_CASES):
                left = self._match(at, left) if word == "match" else self._update(at, left)
            elif word != "default":
                left = n.Infix(at, left, n.Name(at, word), self._operators(0))
            elif isinstance(left, n.Default):
                left.choices.append(self._operators(0))
            else:
                left = n.Default(at, [left, self._operators(0)])
        return left

    def _operators(self, lowest: int) -> n.Node:
        left = self._unary()
        while _BINDING.get(operator := self.sees(_OPERATOR), -1) >= lowest:
            at = self.next()
            self.take(_OPERATOR)
            if operator in ("as", "is"):
                left = n.Cast(at, left, operator, self.type())
            else:
                left = n.Binary(at, left, operator, self._operators(_BINDING[operator] + 1))
        return left

    def _unary(self) -> n.Node:
        at = self.next()
        if self.sees("---"):
            raise self.expected("a value")
        if operator := self.take("-") or self.take("!") or self.take("not"):
            # As in Mule, `-a + 1` is `-(a + 1)`, and only the sign of a literal number binds tightly.
            tight = operator == "!" or (operator == "-" and self.sees(NUMBER))
            with self.nested():
                return n.Unary(at, self._unary() if tight else self._operators(0), operator)
        return self._selectors(self._primary())

    def _literal(self) -> n.Node | None:
        """What both versions spell alike."""
        at = self.next()
        if self.sees("{"):
            return self.object()
        if self.sees("["):
            return self.array()
        return n.Name(at, dollars) if (dollars := self.take(DOLLARS)) else self.scalar()

    def _primary(self) -> n.Node:
        at = self.next()
        if not self._in_guard and self.sees(_LAMBDA) and (function := self._lambda()):
            return function
        if literal := self._literal():
            return literal
        if namespace := self.prefix():
            name = self.enclosed() if self.sees("(") else self.field_name()
            return n.Object(at, [self.pair(name, namespace)])
        if self.sees("(") or self.sees(QUOTE):
            is_item = at == self.item_at
            value = self.enclosed() if self.sees("(") else self.string()
            if self.ends_key():
                return n.Object(at, [self.pair(value)])
            is_pair = isinstance(value, n.Object) and self.source[value.at] != "{"
            if is_pair and not is_item and self.take("if"):
                value.entries[0].condition = self._operators(0)  # type: ignore[attr-defined]
            return value
        return self._worded(at)

    def _worded(self, at: int) -> n.Node:
        word = self.sees(NAME)
        self.refuse_java()
        if word in ("if", "unless"):
            return self._conditional(at)
        if not word or (word in RESERVED and word not in (*_WORDS, "do", "using")):
            raise self.expected("a value")
        self.take(NAME)
        if word in _WORDS:
            return n.Constant(at, _WORDS[word])
        if word == "do":
            self.need("{")
            block = self.block()
            self.need("}")
            return block
        if word == "using":
            self.need("(")
            return n.Block(at, self.listed(")", self._assignment), self.expression())
        if self.ends_key():
            return n.Object(at, [self.pair(n.Constant(at, word))])
        if self.sees("`"):
            text = self.string()
            parts = text.parts if isinstance(text, n.Template) else [text]
            halves: list[n.Node] = [n.Array(at, [(part, None) for part in parts[odd::2]]) for odd in (0, 1)]
            return n.Call(at, n.Name(at, word), halves)
        return n.Name(at, word)

    def _assignment(self) -> n.Declaration:
        at, name = self.next(), self.new_name()
        self.need("=")
        return n.Declaration(at, "var", name, self.expression())

    def _conditional(self, at: int) -> n.If:
        branches = []
        while word := self.take("if") or self.take("unless"):
            test = self.enclosed()
            branches.append((test if word == "if" else n.Unary(test.at, test, "not"), self.expression()))
            self.need("else")
        return n.If(at, branches, self.expression())

    def _lambda(self) -> n.Lambda | None:
        start, at = self.at, self.next()
        if at not in self._not_lambdas:
            try:
                generics = self.generics()
                self.need("(")
                parameters = self.listed(")", self.parameter)
                if self.take(COLON):
                    self.type()
                self.need("->")
            except CompileError:
                self._not_lambdas.add(at)
            else:
                return n.Lambda(at, parameters, self.expression(), generics)
        self.at = start
        return None

    def key_name(self) -> n.Node:
        namespace, name = self.prefix(), self.field_name()
        return n.Key(name.at, name, namespace) if namespace else name

    def _selectors(self, left: n.Node) -> n.Node:
        while self._selects(left):
            at = self.next()
            operand: n.Node | None = None
            if how := self.take(_DOTS):
                optional = how in ("..", ".@", "..@", ".^", ".#")
                if not optional or (how != ".#" and _FIELD.match(self.source, self.at)):
                    operand = self.key_name()
            elif self.on_same_line() and self.take("["):
                how = "[" + self.take(_BRACKET)
                namespace, operand = self.prefix(), self.expression()
                operand = n.Key(at, operand, namespace) if namespace else operand
                self.need("]")
            elif self.on_same_line() and not isinstance(left, n.Constant) and self.take("("):
                left = n.Call(left.at, left, self.listed(")", self.expression))
                continue
            else:
                break
            left = self._selected(n.Select(at, left, how, operand, self.touch(_ENDING)))
        return left

    def _selects(self, left: n.Node) -> bool:
        """Whether a dot that follows would be a selector."""
        return True

    def _selected(self, node: n.Select) -> n.Node:
        return node

    def _match(self, at: int, left: n.Node) -> n.Node:
        self.need("{")
        cases = []
        while not self.take("}"):
            cases.append(self._case())
            self.take(",")
        return n.Match(at, left, cases)

    def _case(self) -> n.Case:
        at, names, how = self.next(), [], "else"
        test: n.Node | None = None
        if self.take("else"):
            names = [self.new_name()] if self.sees(WORD) else []
        elif self.need("case", "`case`, `else` or `}`") and (pattern := self.take(_PATTERN)):
            names = re.findall(r"\w+", pattern)
            how, test = "split" if names else "empty", n.Constant(at, "Array" if "[" in pattern else "Object")
        else:
            binder = self.sees(_BINDER)
            if binder and not binder.endswith("->") and self.sees(WORD) not in RESERVED:
                names = [self.new_name()]
                self.take(COLON)
            how = self.take("is") or self.take("matches") or self.take("if") or "equal"
            test = self.type() if how == "is" else self.expression(guard=True)
        self.need("->")
        return n.Case(at, how, names, test, self.expression())

    def _update(self, at: int, left: n.Node) -> n.Node:
        self.need("{")
        changes = []
        while not self.take("}"):
            start, names = self.next(), []
            self.need("case", "`case` or `}`")
            if self.sees(WORD) or self.sees("("):
                names = self.listed(")", self.new_name) if self.take("(") else [self.new_name()]
                self.need("at")
            path, creates = self._path()
            guard = self.expression(guard=True) if self.take("if") else None
            self.need("->")
            changes.append(n.Change(start, names, path, creates, guard, self.expression()))
            self.take(",")
        return n.Update(at, left, changes)

    def _path(self) -> tuple[list[tuple[str, n.Node]], bool]:
        path, creates = [], False
        while sign := self.take(".*") or self.take(".@") or self.take(".") or self.take("["):
            if sign == "[":
                path.append(("index", self.expression()))
                self.need("]")
            else:
                path.append(({".": "name", ".*": "all", ".@": "attribute"}[sign], self.key_name()))
            creates = bool(self.take("!")) or creates
        if not path:
            raise self.expected("a selector such as `.name`")
        return path, creates
