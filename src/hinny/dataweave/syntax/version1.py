"""The grammar of DataWeave 1, which Mule 3 has. What it shares with version 2 is inherited."""

import re

from hinny.dataweave.runtime.values import Namespace, TypeName
from hinny.dataweave.syntax import nodes as n
from hinny.dataweave.syntax.literals import QUOTE
from hinny.dataweave.syntax.parser import Parser
from hinny.dataweave.syntax.scanner import COLON, EQUALS, NUMBER

_PREFIXES = re.compile(
    r"(?:sizeOf|typeOf|flatten|unzip|sum|avg|min|max|round|sqrt|ceil|floor|abs|trim|upper|lower|camelize"
    r"|capitalize|dasherize|underscore|pluralize|singularize|ordinalize|not)\b"
)
_INFIXES = re.compile(
    r"(?:map|mapObject|pluck|filter|reduce|groupBy|orderBy|distinctBy|zip|joinBy|splitBy|contains|startsWith"
    r"|endsWith|find|scan|match|matches|mod|pow|default|replace|with|to)\b|\.\."
)
_LEVELS = ["or", "and", "== != ~=", "< <= > >= is", "+ - ++ -- >>", "* /", "as"]
_BINDING = {operator: level for level, operators in enumerate(_LEVELS) for operator in operators.split()}
_OPERATOR = re.compile(r"(?:or|and|is|as)\b|[=!~<>]=|\+\+|--(?!-)|>>|[<>*/+]|-(?![->])")
_WITH_OPERAND = re.compile(
    rf"""\w+[ \t]+(?!{_INFIXES.pattern}|(?:or|and|is|as|when|unless|otherwise)\b)[\w$"'\[]"""
)
_DIRECTIVE = re.compile(r"%(?:dw|output|input|var|function|type|namespace)\b")
_WORD = re.compile(r"[A-Za-z_]\w*")
_HYPHENATED = re.compile(r"[A-Za-z_]\w*(?:-\w+)*")
_KEY = re.compile(rf"{_HYPHENATED.pattern}(?=\s*(?::(?!:)|@\())")
_PREFIX = re.compile(rf"""{_HYPHENATED.pattern}#(?=[\w"'(])""")
_RANGE = re.compile(r"\.\.\s*[\d($-]|\.\.\s+\w")
_LAMBDA = re.compile(r"\(\s*(?:\)|\w+\s*(?:[,)]|=(?!=)|:\w))")
_BINDER = re.compile(r"[A-Za-z_]\w*(?=\s*(?::|is\b|when\b))")
_TYPE = re.compile(r":[A-Za-z]\w*")
_URI = re.compile(r"\S+")
_WORDS = {"true": True, "false": False, "null": None}
_NAMES = "String Number Boolean Object Array Null Any Binary Regex Key Range CData Function Iterator Type"
_NAMES += " Period Date DateTime LocalDateTime Time LocalTime TimeZone"
_TYPES = {f":{name.lower()}": name for name in _NAMES.split()} | {":localdate": "Date", ":enum": "String"}
_TRAITS = (":empty", ":blank", ":even", ":odd", ":integer", ":decimal", ":leap")


def _call(at: int, name: str, *arguments: n.Node) -> n.Node:
    """The library has functions for the grammar's own use, whose names no script can spell."""
    return n.Call(at, n.Name(at, name), list(arguments))


def _as_object(node: n.Node) -> n.Node:
    """A selected value remembers its key, so the selector that gave it is looked for."""
    source = node
    while isinstance(source, n.Infix) and source.function.name in ("filter", "orderBy", "distinctBy"):
        source = source.left
    if isinstance(source, n.Select) and source.how in (".", ".*", "..", "..*", "[*") and source.operand:
        return _call(node.at, "as :object", node, source.operand, n.Constant(node.at, source.how != "."))
    return _call(node.at, "as :object", node)


def _as_in_version_2(output: n.Directive) -> n.Directive:
    """JSON's skipNullOn has the words of XML's, and an empty element gets a closing tag."""
    given = {getattr(entry.key and entry.key.name, "value", ""): entry for entry in output.properties.entries}
    at, skipped, closing = output.at, given.get("skipNullOn"), given.pop("inlineCloseOn", None)
    if "json" in output.format:
        if skipped and (word := getattr(skipped.value, "value", "")) in ("elements", "attributes"):
            skipped.value = n.Constant(at, "objects" if word == "elements" else "")
        output.properties.entries = list(given.values())
    elif "xml" in output.format and (not closing or getattr(closing.value, "value", "") == "never"):
        closing = n.Entry(at, n.Key(at, n.Constant(at, "inlineCloseOn")), n.Constant(at, "none"))
        output.properties.entries = [*given.values(), closing]
    return output


class Parser1(Parser):
    reserved = frozenset({*_WORDS, "when", "unless", "otherwise", "using", "as", "is", "and", "or"})
    prefix_pattern = _PREFIX

    def __init__(self, source: str, name: str = "") -> None:
        super().__init__(source, name)
        #: A name that the script declares, such as `sum`, is an operator only before an operand.
        self._declared: set[str] = set()
        self._types = dict(_TYPES)
        self._without_otherwise: set[int] = set()

    # The header

    def block(self) -> n.Block:
        block, start = n.Block(self.next(), version=1), self.at
        while word := self.take(_DIRECTIVE)[1:]:
            at = self.next()
            if word == "dw":
                self.need(NUMBER, "a version such as 1.0")
            elif word == "output":
                block.output = _as_in_version_2(self._directive())
            elif word == "input":
                name = self.new_name()
                block.inputs[name] = self._directive()
            else:
                block.declarations.append(self._declaration(at, word))
        if not self.take("---") and self.at != start:
            raise self.expected("`---` between the header and the body")
        block.body = self._pairs()
        return block

    def _declaration(self, at: int, word: str) -> n.Declaration:
        if word == "namespace":
            name = self.need(_HYPHENATED, "a prefix")
            return n.Declaration(at, "ns", name, n.Constant(at, Namespace(name, self.need(_URI, "a URI"))))
        name = self.new_name()
        parameters = self.listed(")", self.parameter) if word == "function" and self.need("(") else []
        self.take(EQUALS)
        if word == "type":
            definition = self.type()
            self._types[f":{name}"] = "Object" if definition.value == "Object" else f":{name}"
            return n.Declaration(at, word, f":{name}", definition)
        value = self.expression()
        if word == "function":
            return n.Declaration(at, "fun", name, n.Lambda(at, parameters, value))
        return n.Declaration(at, word, name, value)

    def new_name(self) -> str:
        if self.sees(_WORD) in self.reserved:
            return super().new_name()
        self._declared.add(name := self.need(_WORD, "a name"))
        return name

    def parameter(self) -> n.Parameter:
        parameter = n.Parameter(self.next(), self.new_name())
        parameter.type = self.type() if self.sees(_TYPE) else None
        parameter.default = self.expression() if self.take(EQUALS) else None
        return parameter

    def type(self) -> n.TypeNode:
        at, name = self.next(), self.need(_TYPE, "a type such as :string")
        if name not in self._types:
            raise self.error(f"There is no type `{name}`.", at)
        return n.TypeNode(at, "name", self._types[name], schema=self.object() if self.sees("{") else None)

    # Expressions

    def _loosest(self) -> n.Node:
        """`a when b otherwise c`. A `when` that has no `otherwise` is left for the item or the pair."""
        at, branches, value = self.next(), [], self._infix_calls()
        while (before := self.at) not in self._without_otherwise and (test := self._condition()):
            if not self.take("otherwise"):
                self._without_otherwise.add(before)
                self.at = before
                break
            branches.append((test, value))
            value = self._infix_calls()
        return n.If(at, branches, value) if branches else value

    def _condition(self) -> n.Node | None:
        if not (word := self.take("when") or self.take("unless")):
            return None
        test = self._infix_calls()
        return test if word == "when" else n.Unary(test.at, test, "not")

    def _infix_calls(self) -> n.Node:
        left = self._operators(0)
        while word := self.sees(_INFIXES):
            at = self.next()
            self.take(_INFIXES)
            if word == "match" and self.sees("{"):
                left = self._match(at, left)
            elif word != "default":
                left = _as_object(left) if word in ("mapObject", "pluck") else left
                is_chain = word == "zip" and isinstance(left, n.Infix) and left.function.name[:3] == word
                name = "zip again" if is_chain else "to" if word == ".." else word
                left = n.Infix(at, left, n.Name(at, name), self._operators(0))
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
            if operator == "is":
                left = self._is(left)
            elif operator == "as":
                left = self._as(at, left, self.type())
            elif operator in ("++", "--", "-"):
                left = n.Infix(at, left, n.Name(at, operator), self._operators(_BINDING[operator] + 1))
            else:
                left = n.Binary(at, left, operator, self._operators(_BINDING[operator] + 1))
        return left

    def _is(self, left: n.Node) -> n.Node:
        at = self.next()
        if self.sees(_TYPE) in _TRAITS and self.sees(_TYPE) not in self._types:
            return _call(at, f"is {self.take(_TYPE)}", left)
        return n.Cast(at, left, "is", self.type())

    def _as(self, at: int, left: n.Node, wanted: n.TypeNode) -> n.Node:
        if wanted.value == "Object":
            return _as_object(left)
        if wanted.value == "Array" or (wanted.value == "String" and not wanted.schema):
            return _call(at, f"as :{wanted.value.lower()}", left)
        return n.Cast(at, left, "as", wanted)

    def _unary(self) -> n.Node:
        at = self.next()
        if self.sees("---"):
            raise self.expected("a value")
        if operator := self.take("-") or self.take("!"):
            with self.nested():
                return n.Unary(at, self._unary(), operator)
        word = self.sees(_PREFIXES)
        if not word or self.sees(_KEY) or (word in self._declared and not self.sees(_WITH_OPERAND)):
            return self._selectors(self._primary())
        # Such an operator takes all that is to its right.
        self.take(_PREFIXES)
        operand = self.expression(guard=self._in_guard)
        return n.Unary(at, operand, word) if word == "not" else _call(at, word, operand)

    def _primary(self) -> n.Node:
        at = self.next()
        if not self._in_guard and self.sees(_LAMBDA) and (function := self._lambda()):
            return function
        if literal := self._literal():
            return literal
        if name := self.take(_TYPE):
            return n.Constant(at, TypeName(name))
        if self.sees(_PREFIX) or self.sees(_KEY):
            return n.Object(at, [self.entry()])
        if self.sees("(") or self.sees(QUOTE):
            value = self.enclosed() if self.sees("(") else self.string()
            return n.Object(at, [self.pair(value)]) if self.ends_key() else value
        if (word := self.sees(_WORD)) in self.reserved - {*_WORDS, "using"} or not self.take(_WORD):
            raise self.expected("a value")
        if word == "using":
            self.need("(")
            return n.Block(at, self.listed(")", self._assignment), self.expression())
        if word in ("now", "random") and word not in self._declared and not self.sees("("):
            return _call(at, word)
        return n.Constant(at, _WORDS[word]) if word in _WORDS else n.Name(at, word)

    def _pairs(self) -> n.Node:
        """An expression. Where nothing else could be meant, several pairs need no braces either."""
        value = self.expression()
        while isinstance(value, n.Object) and self.source[value.at] != "{" and self.take(","):
            value.entries.append(self.entry())
        return value

    def enclosed(self) -> n.Node:
        self.need("(")
        inside = self._pairs()
        self.need(")")
        return inside

    def _selects(self, left: n.Node) -> bool:
        is_number = isinstance(left, n.Constant) and not isinstance(left.value, str)
        return not self.sees(_RANGE) and not (is_number and self.sees(".."))

    def _selected(self, node: n.Select) -> n.Node:
        if (
            node.how == "[?"
            and isinstance(node.left, n.Select)
            and node.left.how == ".*"
            and node.left.operand
        ):
            return _call(node.at, "with key", node, node.left.operand)
        return node

    def _case(self) -> n.Case:
        at, names, how = self.next(), [], "else"
        test: n.Node | None = None
        if not self.take("default"):
            if self.sees(_BINDER):
                names = [self.new_name()]
                self.take(COLON)
            if self.take("when"):
                how, test = "if", self.expression(guard=True)
            elif self.take("is") or self.sees(_TYPE):
                how, test = "if", self._is(n.Name(at, names[0] if names else "$"))
            else:
                how, test = "matches" if self.sees("/") else "equal", self.expression(guard=True)
        self.need("->")
        return n.Case(at, how, names, test, self.expression())

    # Keys, objects and arrays

    def field_name(self) -> n.Node:
        at = self.next()
        if self.sees(QUOTE):
            return self.string()
        has_hyphens = self.sees(_KEY) or self.source[at - 1] in "@#"
        return n.Constant(at, self.need(_HYPHENATED if has_hyphens else _WORD, "the name of a field"))

    def entry(self) -> n.Entry:
        with self.nested():
            at, namespace = self.next(), self.prefix()
            if namespace or self.sees(_KEY) or self.sees(QUOTE):
                return self.pair(self.enclosed() if self.sees("(") else self.field_name(), namespace)
            value = self.expression()
            if isinstance(value, n.Object) and len(value.entries) == 1 and not value.entries[0].condition:
                return n.Entry(at, value.entries[0].key, value.entries[0].value, self._condition())
            if isinstance(value, n.Select) and value.how in (".*", "..", "..*") and value.operand:
                value = _call(at, "with key", value, value.operand)
            return n.Entry(at, None, value, self._condition())

    def array(self) -> n.Node:
        at = self.next()
        self.need("[")
        items = self.listed("]", lambda: (self.expression(), self._condition()))
        first = items[0][0] if len(items) == 1 else None
        is_range = isinstance(first, n.Infix) and self.source.startswith("..", first.at)
        return first if first and is_range else n.Array(at, items)
