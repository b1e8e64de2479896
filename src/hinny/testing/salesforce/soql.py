"""Runs the everyday part of SOQL, and refuses the rest as malformed."""

from __future__ import annotations

import operator
import re
from collections.abc import Callable
from dataclasses import dataclass, field
from datetime import UTC, date, datetime, timedelta
from typing import Any

from hinny.testing.salesforce.org import Org, Row, Table, as_is, folded
from hinny.testing.salesforce.schema import ID, IDS, NUMBERS, TEXTS, Field, as_json, long_id
from hinny.testing.salesforce.wire import ApiError

_TOKEN = re.compile(
    r"""\s*('(?:[^'\\\n\r]|\\.)*'
      | \d{4}-\d\d-\d\d(?:T\d\d:\d\d:\d\d(?:\.\d{1,3})?(?:Z|[+-]\d\d:?\d\d))?(?![\w:])
      | [+-]?\d+(?:\.\d+)?(?![\w-]) | [A-Za-z][\w.]*(?::\d+)? | [<>!]= | <> | [=<>(),])""",
    re.X,
)
_ESCAPES = {"n": "\n", "r": "\r", "t": "\t", "b": "\b", "f": "\f", '"': '"', "'": "'", "\\": "\\"}
_ORDERINGS = {"<": operator.lt, "<=": operator.le, ">": operator.gt, ">=": operator.ge}

Test = Callable[[Row], bool]
#: The lookups to follow, and then the field.
Path = tuple[Field, ...]


def _malformed(message: str) -> ApiError:
    return ApiError("MALFORMED_QUERY", message)


@dataclass
class Query:
    org: Org
    table: Table
    paths: list[Path] = field(default_factory=list)
    #: Subqueries by relationship name, each with the child's field that points here.
    children: dict[str, tuple[Query, str]] = field(default_factory=dict)
    counts: bool = False
    #: The field of COUNT(field), which gives one row where COUNT() gives none, and the name of its column.
    counted: Path = ()
    alias: str = "expr0"
    where: Test | None = None
    order: list[tuple[Path, bool, bool]] = field(default_factory=list)
    limit: int | None = None
    offset: int = 0

    def value(self, row: Row | None, path: Path) -> Any:
        for lookup in path[:-1]:
            row = row and self.org.table(lookup.to).rows.get(row.get(lookup.name, ""))
        return row.get(path[-1].name, False if path[-1].type == "boolean" else None) if row else None

    def rows(self, *, deleted: bool = False, under: tuple[str, str] | None = None) -> list[Row]:
        rows = [row for row in self.table.rows.values() if deleted or not row["IsDeleted"]]
        if under:
            rows = [row for row in rows if row.get(under[0]) == under[1]]
        if self.where:
            rows = list(filter(self.where, rows))
        for path, descending, nulls_last in reversed(self.order):
            keyed = [(folded(self.value(row, path)), row) for row in rows]
            nulls = [row for key, row in keyed if key is None]
            known = sorted(
                (pair for pair in keyed if pair[0] is not None), key=lambda pair: pair[0], reverse=descending
            )
            rows = [row for _, row in known] + nulls if nulls_last else nulls + [row for _, row in known]
        return rows[self.offset :][: self.limit]

    def render(self, row: Row, base: str) -> Row:
        """The selected fields, with parents nested. Subqueries are left to the caller, who pages them."""

        def start(table: Table, of: Row) -> Row:
            return {"attributes": {"type": table.name, "url": f"{base}/sobjects/{table.name}/{of['Id']}"}}

        record = start(self.table, row)
        for path in self.paths:
            target: Any = record
            source: Any = row
            for lookup in path[:-1]:
                parent = self.org.table(lookup.to)
                source = parent.rows.get(source.get(lookup.name))
                target = target.setdefault(lookup.relationship, source and start(parent, source))
                if source is None:
                    break
            else:
                target[path[-1].name] = as_json(self.value(source, path[-1:]))
        return record


def parse(org: Org, text: str) -> Query:
    parser = _Parser(org, text)
    try:
        query = parser.query()
    except RecursionError:
        raise ApiError("QUERY_TOO_COMPLICATED", "The query is nested too deeply") from None
    parser.expect("")
    return query


class _Parser:
    def __init__(self, org: Org, text: str) -> None:
        self.org, self.tokens, self.at = org, [], 0
        position, text = 0, text.rstrip()
        while position < len(text):
            match = _TOKEN.match(text, position)
            if not match:
                raise _malformed(f"unexpected token: {text[position:].split()[0]}")
            self.tokens.append(match[1])
            position = match.end()

    def peek(self, ahead: int = 0) -> str:
        return str(self.tokens[self.at + ahead]) if self.at + ahead < len(self.tokens) else ""

    def next(self) -> str:
        self.at += 1
        return self.peek(-1)

    def take(self, *words: str) -> bool:
        found = all(self.peek(ahead).upper() == word for ahead, word in enumerate(words))
        self.at += len(words) if found else 0
        return found

    def expect(self, *words: str) -> None:
        if not self.take(*words):
            raise _malformed(f"unexpected token: '{self.peek() or '<EOF>'}'")

    def query(self, parent: Table | None = None) -> Query:
        self.expect("SELECT")
        selection, depth = self.at, 0
        while self.peek() and (depth or self.peek().upper() != "FROM"):
            depth += {"(": 1, ")": -1}.get(self.next(), 0)
        self.expect("FROM")
        name = self.next()
        query = Query(self.org, self._child(parent, name)[0] if parent else self.org.table(name))
        rest, self.at = self.at, selection
        self._selection(query)
        self.expect("FROM")
        self.at = rest
        if self.take("WHERE"):
            query.where = self._condition(query)
        if self.take("ORDER", "BY"):
            while not query.order or self.take(","):
                path = self._path(query)
                descending = not self.take("ASC") and self.take("DESC")
                query.order.append(
                    (path, descending, not self.take("NULLS", "FIRST") and self.take("NULLS", "LAST"))
                )
        query.limit = self._whole_number() if self.take("LIMIT") else None
        query.offset = self._whole_number() if self.take("OFFSET") else 0
        if query.offset > 2000:
            raise ApiError("NUMBER_OUTSIDE_VALID_RANGE", "Maximum SOQL offset allowed is 2000")
        return query

    def _selection(self, query: Query) -> None:
        query.counts = self.take("COUNT", "(")
        if query.counts and not self.take(")"):
            query.counted = self._path(query)
            self.expect(")")
            query.alias = query.alias if self.peek().upper() == "FROM" else self.next()
        while not query.counts:
            if self.take("("):
                child = self.query(query.table)
                self.expect(")")
                name = _plural(child.table.name)
                query.children[name] = (child, self._child(query.table, name)[1])
            elif (path := self._path(query)) in query.paths:
                raise _malformed(f"duplicate field selected: {path[-1].name}")
            else:
                query.paths.append(path)
            if not self.take(","):
                return

    def _child(self, parent: Table, name: str) -> tuple[Table, str]:
        for table in self.org.tables.values():
            lookups = [each.name for each in table.relationships.values() if each.to == parent.name]
            if lookups and _plural(table.name).lower() == name.lower():
                return table, lookups[0]
        raise ApiError("INVALID_TYPE", f"Didn't understand relationship '{name}' in FROM part of query call.")

    def _whole_number(self) -> int:
        if not self.peek().isdigit():
            self.expect("a number")
        return int(self.next())

    def _path(self, query: Query) -> Path:
        if self.peek(1) == "(":
            raise _malformed(f"This test server does not know the function {self.peek()}()")
        if not self.peek()[:1].isalpha() or self.peek().upper() == "FROM":
            self.expect("a field")
        *lookups, name = self.next().split(".")
        table, path = query.table, []
        for position, step in enumerate(lookups):
            if lookup := table.relationships.get(step.lower()):
                path.append(lookup)
                table = self.org.table(lookup.to)
            elif position or step.lower() != table.name.lower():
                raise ApiError("INVALID_FIELD", f"Didn't understand relationship '{step}' in field path.")
        if name.lower() not in table.fields:
            raise ApiError("INVALID_FIELD", f"No such column '{name}' on entity '{table.name}'.")
        return (*path, table.field(name))

    def _condition(self, query: Query) -> Test:
        """Salesforce has no precedence between AND and OR: mixing them takes parentheses."""
        tests, joiner = [self._term(query)], self.peek().upper()
        while joiner in ("AND", "OR") and self.take(joiner):
            tests.append(self._term(query))
        combine = any if joiner == "OR" else all
        return tests[0] if len(tests) == 1 else lambda row: combine(test(row) for test in tests)

    def _term(self, query: Query) -> Test:
        if self.take("NOT"):
            inner = self._term(query)
            return lambda row: not inner(row)
        if self.take("("):
            inner = self._condition(query)
            self.expect(")")
            return inner
        path = self._path(query)
        test = self._comparison(path[-1])
        same = as_is if path[-1].type in IDS else folded
        return lambda row: test(same(query.value(row, path)))

    def _comparison(self, field: Field) -> Callable[[Any], bool]:
        if (excluded := self.take("NOT", "IN")) or self.take("IN"):
            members = self._members(field)
            return lambda value: (value in members) != excluded
        if self.take("LIKE"):
            if field.type not in TEXTS or not self.peek().startswith("'"):
                raise ApiError("INVALID_QUERY_FILTER_OPERATOR", f"invalid operator on {field.type} field")
            pattern = re.compile(_unescape(self.next(), like=True), re.I | re.S)
            return lambda value: value is not None and pattern.fullmatch(value) is not None
        sign = self.next()
        if sign not in ("=", "!=", "<>", *_ORDERINGS):
            raise _malformed(f"unexpected token: '{sign}'")
        first, last = self._days(field) or (self._literal(field),) * 2
        if sign in _ORDERINGS:
            bound = first if sign in ("<", ">=") else last
            return lambda value: value is not None and bound is not None and _ORDERINGS[sign](value, bound)
        if first is None:
            return lambda value: (value is None) == (sign == "=")
        return lambda value: (value is not None and first <= value <= last) == (sign == "=")

    def _members(self, field: Field) -> set[Any]:
        self.expect("(")
        if self.peek().upper() == "SELECT":
            inner = self.query()
            if field.type not in IDS or len(inner.paths) != 1:
                raise _malformed("A semi-join compares an id with one id field")
            members = {inner.value(row, inner.paths[0]) for row in inner.rows()}
        else:
            members = {self._literal(field)}
            while self.take(","):
                members.add(self._literal(field))
        self.expect(")")
        return members

    def _days(self, field: Field) -> tuple[Any, Any] | None:
        """The first and the last value of a span such as TODAY."""
        word, _, count = self.peek().upper().partition(":")
        days = int(count) if count.isdigit() else 0
        spans = {"TODAY": (0, 0), "YESTERDAY": (-1, -1), "TOMORROW": (1, 1)}
        span = ({"LAST_N_DAYS": (-days, 0), "NEXT_N_DAYS": (1, days)} if count else spans).get(word)
        if span is None or field.type not in ("date", "datetime"):
            return None
        self.next()
        midnight = self.org.clock().astimezone(UTC).replace(hour=0, minute=0, second=0, microsecond=0)
        first, last = midnight + timedelta(span[0]), midnight + timedelta(span[1] + 1, -1)
        return (first.date(), last.date()) if field.type == "date" else (first, last)

    def _literal(self, field: Field) -> Any:
        token = self.next()
        if token.lower() == "null" or (token == "''" and field.type in (*TEXTS, *IDS)):
            return None
        if token.startswith("'") and field.type in TEXTS:
            return _unescape(token).lower()
        if token.startswith("'") and field.type in IDS:
            if not ID.fullmatch(token[1:-1]):
                raise ApiError("INVALID_QUERY_FILTER_OPERATOR", f"invalid ID field: {token[1:-1]}")
            return long_id(token[1:-1])
        if field.type == "boolean" and token.lower() in ("true", "false"):
            return token.lower() == "true"
        if not token or token in "(),":
            raise _malformed(f"unexpected token: '{token or '<EOF>'}'")
        try:
            if field.type in NUMBERS and not token[0].isalpha():
                return float(token)
            if field.type == "datetime" and "T" in token:
                return datetime.fromisoformat(token)
            if field.type == "date" and token.count("-") == 2:
                return date.fromisoformat(token)
        except ValueError:
            pass
        quotes = "should be" if field.type in (*TEXTS, *IDS) else "should not be"
        raise ApiError(
            "INVALID_FIELD",
            f"value of filter criterion for field '{field.name}' must be of type {field.type} and {quotes} "
            "enclosed in quotes",
        )


def _plural(name: str) -> str:
    return f"{name[:-3]}s__r" if name.endswith("__c") else f"{name}s"


def _unescape(token: str, *, like: bool = False) -> str:
    """The text of a string literal or, for LIKE, a regular expression."""

    def replace(match: re.Match[str]) -> str:
        piece = match[0]
        if not piece.startswith("\\"):
            return {"%": ".*", "_": "."}.get(piece[0], re.escape(piece)) if like else piece
        if len(piece) == 6:
            char = chr(int(piece[2:], 16))
        elif not (char := piece[1] if like and piece[1] in "%_" else _ESCAPES.get(piece[1].lower(), "")):
            raise _malformed(f"Invalid string literal {token}. Illegal character sequence '{piece}'")
        return re.escape(char) if like else char

    return re.sub(r"\\u[0-9a-fA-F]{4}|\\.|%+|.", replace, token[1:-1])
