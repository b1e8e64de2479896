"""Strings, numbers, dates and regular expressions, keys, objects and arrays."""

import re
from typing import Any

from hinny.dataweave.errors import OVERRUNS, Error
from hinny.dataweave.runtime import decimals, regex, temporal
from hinny.dataweave.runtime.values import Regex
from hinny.dataweave.syntax import nodes as n
from hinny.dataweave.syntax.scanner import COLON, NUMBER, RESERVED, WORD, Scanner

QUOTE = re.compile("[\"'`]")
DOLLARS = re.compile(r"\$+")
_ESCAPES = {"n": "\n", "t": "\t", "r": "\r", "b": "\b", "f": "\f", **{sign: sign for sign in "\\/$\"'`"}}
_TEXT = re.compile(r"\\u[0-9a-fA-F]{4}|\\.|[^\\$\"'`]+|[\"'`]", re.S)
_REGEX = re.compile(r"/(?:[^/\\\n]|\\.)++/")
_TEMPORAL = re.compile(r"\|[^|\n]+\|")
_ATTRIBUTES = re.compile(r"@\(")
_KEY_END = re.compile(r":(?!:)|@\(")


class LiteralParser(Scanner):
    #: Where the latest item of an array began. A condition after it is the item's, and not a pair's.
    item_at = -1
    #: The prefix of a namespace, with its `#`.
    prefix_pattern = re.compile(r"[A-Za-z]\w*#(?=[\w\"'(])", re.A)

    def expression(self) -> n.Node:
        raise NotImplementedError

    def enclosed(self) -> n.Node:
        self.need("(")
        inside = self.expression()
        self.need(")")
        return inside

    def string(self) -> n.Node:
        start, quote = self.next(), self.need(QUOTE, "a string")
        parts: list[n.Node] = []
        pieces: list[str] = []
        while True:
            at = self.at
            piece = self.touch(_TEXT) or self.touch(DOLLARS)
            if not piece:
                raise self.error("This string is never closed.", start)
            if piece == quote or piece[0] == "$":
                # Joins the halves of a character that is written as two \u escapes.
                text = "".join(pieces).encode("utf-16", "surrogatepass").decode("utf-16", "replace")
                parts.append(n.Constant(start, text))
                pieces = []
                if piece == quote:
                    return parts[0] if len(parts) == 1 else n.Template(start, parts)
                if piece == "$" and self.source.startswith("(", self.at):
                    parts.append(self.enclosed())
                else:
                    parts.append(n.Name(at, (piece == "$" and self.touch(WORD)) or piece))
            elif piece[0] == "\\":
                pieces.append(chr(int(piece[2:], 16)) if len(piece) == 6 else _ESCAPES.get(piece[1], piece))
            else:
                pieces.append(piece)

    def scalar(self) -> n.Constant | None:
        """A number, a regular expression, or a date, time, period or zone."""
        at = self.next()
        value: Any
        try:
            if text := self.take(NUMBER):
                value = decimals.parse(text)
            elif text := self.take(_REGEX):
                value = Regex(text[1:-1].replace("\\/", "/"))
                regex.pattern(value.source)
            elif text := self.take(_TEMPORAL)[1:-1]:
                parsers = temporal.parse_iso, temporal.parse_period, temporal.parse_zone
                value = next((found for parse in parsers if (found := parse(text)) is not None), None)
            else:
                return None
        except Error as error:
            raise self.error(str(error), at) from None
        except OVERRUNS:
            raise self.error("This is out of range.", at) from None
        if value is None:
            raise self.error("This is not a date, a time, a period or a time zone.", at)
        return n.Constant(at, value)

    def prefix(self) -> n.Node | None:
        at = self.next()
        return n.Name(at, found[:-1]) if (found := self.take(self.prefix_pattern)) else None

    def field_name(self) -> n.Node:
        at = self.next()
        if (word := self.sees(WORD)) in RESERVED:
            raise self.error(f'`{word}` is a reserved word. As the name of a field, write it "{word}".', at)
        if self.sees(QUOTE):
            return self.string()
        return n.Constant(
            at, self.need(WORD, "the name of a field (in quotes, unless it starts with a letter)")
        )

    def ends_key(self) -> bool:
        return bool(self.sees(_KEY_END))

    def pair(self, name: n.Node, namespace: n.Node | None = None) -> n.Entry:
        """What follows the name of a key."""
        attributes = n.Object(self.at, self.listed(")", self.entry)) if self.take(_ATTRIBUTES) else None
        self.need(COLON, "`:`")
        return n.Entry(name.at, n.Key(name.at, name, namespace, attributes), self.expression())

    def entry(self) -> n.Entry:
        with self.nested():
            at, namespace = self.next(), self.prefix()
            if not self.sees("("):
                name = self.field_name()
            else:
                name = self.enclosed()
                if not namespace and not self.ends_key():
                    if not (isinstance(name, n.Object) and len(name.entries) == 1 and self.take("if")):
                        return n.Entry(at, None, name)
                    inner = name.entries[0]
                    return n.Entry(at, inner.key, inner.value, self.expression())
        return self.pair(name, namespace)

    def object(self) -> n.Object:
        at = self.next()
        self.need("{")
        return n.Object(at, self.listed("}", self.entry))

    def array(self) -> n.Node:
        at = self.next()
        self.need("[")
        items: list[tuple[n.Node, n.Node | None]] = []
        while not self.take("]"):
            self.item_at = self.next()
            item = self.expression()
            if not items and self.take("~"):
                joined = n.Binary(at, item, "~", self.expression())
                self.need("]")
                return joined
            items.append((item, self.expression() if self.take("if") else None))
            if not self.take(",") and not self.sees("]"):
                raise self.expected("`,` or `]`")
        return n.Array(at, items)
