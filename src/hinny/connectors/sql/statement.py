"""A user's SQL, with its `:name` parameters found and its strings and comments left alone."""

from __future__ import annotations

import re
from collections.abc import Callable, Mapping
from functools import lru_cache
from itertools import pairwise
from typing import Any

from hinny.connectors.sql.errors import NoSuchName, Refused
from hinny.connectors.sql.tables import unquoted
from hinny.model.errors import UsageError

_COMMENT = r"--[^\n]*|/\*.*?\*/"
_STRING = r"'[^']*'"
_ESCAPED_STRING = r"'(?:[^'\\]|\\.)*'"
#: The comments and the strings of each database that has more than the standard ones.
_LEXICON = {
    "sqlserver": (_COMMENT, rf"{_STRING}|\[[^\]]*\]"),
    "postgresql": (_COMMENT, rf"\b[eE]{_ESCAPED_STRING}|{_STRING}|(?<!\w)\$(?P<tag>\w*)\$.*?\$(?P=tag)\$"),
    "mysql": (r"(?:--\s|#)[^\n]*|/\*.*?\*/", rf'{_ESCAPED_STRING}|"(?:[^"\\]|\\.)*"'),
    "oracle": (
        _COMMENT,
        rf"\b[nN]?[qQ]'(?:\[.*?\]|\{{.*?\}}|\(.*?\)|<.*?>|(?P<tag>\S).*?(?P=tag))'|{_STRING}",
    ),
}
_NAME = r'(?:\w+|"[^"]+"|`[^`]+`)'
_PLAIN_INSERT = re.compile(
    rf"insert\s+into\s+({_NAME}(?:\.{_NAME})?)\s*\((\s*{_NAME}(?:\s*,\s*{_NAME})*)\s*\)"
    r"\s*values\s*\(\s*:\w+(?:\s*,\s*:\w+)*\s*\)",
    re.I,
)
_CHANGES = ("insert", "update", "delete", "merge", "replace")
_IN_BEFORE = re.compile(r"\bin\s*(\(?)\s*$", re.I)
_CONDITION_BEFORE = re.compile(r"(?:\(|\b(?:and|or|not|where|when|having|on))\s*$", re.I)
_IS_NULL_AFTER = re.compile(r"\s+is\s+(?:not\s+)?null\b", re.I)


class Statement:
    def __init__(self, text: str, database: str) -> None:
        comments, strings = _LEXICON.get(database, (_COMMENT, _STRING))
        tokens = re.compile(
            rf'(?P<comment>{comments})|(?P<string>{strings})|"[^"]*"|`[^`]*`'
            r"|(?P<colon>\\:)|(?<![:\w]):(?P<name>[^\W\d]\w*)",
            re.S,
        )

        def blank(match: re.Match[str]) -> str:
            return (" " if match["comment"] else "_") * len(match[0]) if not match["name"] else match[0]

        #: The text with comments and quoted parts blanked, position for position.
        self.outline = tokens.sub(blank, text).lower().rstrip()
        self.verb = next(iter(re.findall(r"\w+", self.outline[:2000])), "")
        is_block = database == "oracle" and re.search(r"\bend\b[\w\s]*;$", self.outline)
        if not (is_block and self.verb in ("begin", "declare", "create")):
            self.outline = self.outline.rstrip("; \t\r\n")
        self.text = text[: len(self.outline)]
        if not self.verb:
            raise UsageError("The SQL statement is empty.")
        #: The verb, or after WITH that of the main statement.
        self.action = self.verb
        if self.verb == "with":
            changes = (verb for verb in _CHANGES if self.has_clause(rf"(?<=\))\s*{verb}(?!\s*\()"))
            self.action = next(changes, "select")
        self.names: list[str] = []
        #: The text around the parameters.
        self.pieces = [""]
        done = 0
        for match in tokens.finditer(self.text):
            if match["name"] or match["colon"]:
                self.pieces[-1] += self.text[done : match.start()] + (":" if match["colon"] else "")
                done = match.end()
            if match["name"]:
                self.names.append(match["name"])
                self.pieces.append("")
        self.pieces[-1] += self.text[done:]
        self._after_in = [_IN_BEFORE.search(piece[-80:]) for piece in self.pieces[:-1]]
        self._only_tested = [
            bool(_CONDITION_BEFORE.search(before[-80:]) and _IS_NULL_AFTER.match(after))
            for before, after in pairwise(self.pieces)
        ]

    @property
    def changes_rows(self) -> bool:
        return self.action in _CHANGES

    def as_written(self) -> str:
        names = [f":{name}" for name in self.names]
        return "".join(piece + name for piece, name in zip(self.pieces, [*names, ""], strict=True))

    def title(self) -> str:
        """The verb and what it acts on, such as update_accounts."""
        words = re.findall(r"\w+(?:\.\w+)?", self.text[self.outline.index(self.verb) :][:200].lower())
        filler = ("into", "from", "or", "ignore", "replace", "only")
        return "_".join([self.verb, *[word for word in words[1:] if word not in filler][:1]])

    def has_clause(self, pattern: str) -> bool:
        """Whether the words occur outside all brackets."""
        return any(
            self.outline.count("(", 0, match.start()) == self.outline.count(")", 0, match.start())
            for match in re.finditer(rf"(?<![\w.:])(?:{pattern})\b", self.outline)
        )

    def plain_insert(self) -> tuple[str, list[str]] | None:
        """The table and the column for each parameter, if the statement does no more than fill columns."""
        match = _PLAIN_INSERT.fullmatch(self.text.strip())
        columns = [unquoted(name) for name in re.findall(_NAME, match[2])] if match else []
        return (match[1], columns) if match and len(set(columns)) == len(self.names) == len(columns) else None

    def values(self, params: Mapping[Any, Any]) -> list[Any]:
        """The value for each parameter in turn. Keys match whatever their case, and may be more."""
        return [params[name] if name in params else _whatever_its_case(name, params) for name in self.names]

    def bind(
        self, params: Mapping[Any, Any], placeholder: Callable[[int], str], percent: str
    ) -> tuple[str, list[Any]]:
        """The text in a driver's style, and its values. A list after IN becomes a parameter for each item."""
        bound: list[Any] = []
        parts = []
        places = zip(self.pieces, self._after_in, self._only_tested, self.values(params), strict=False)
        for piece, after_in, only_tested, value in places:
            if only_tested:  # In ":name IS NULL", PostgreSQL cannot tell the parameter's type.
                parts += [piece.replace("%", percent), "NULL" if value is None else "1"]
                continue
            expands = after_in is not None and isinstance(value, list | tuple | set | frozenset)
            items = list(value) if expands else [value]
            if not items and re.search(r"\bnot[\s(]+(\S+\s+)?in\s*\(?\s*$", piece[-80:], re.I):
                raise Refused("NOT IN was given an empty list, which SQL cannot express.")
            marks = ", ".join(map(placeholder, range(len(bound), len(bound) + len(items)))) or "NULL"
            bound += items
            parts += [
                piece.replace("%", percent),
                f"({marks})" if expands and after_in and not after_in[1] else marks,
            ]
        return "".join(parts) + self.pieces[-1].replace("%", percent), bound


def _whatever_its_case(name: str, params: Mapping[Any, Any]) -> Any:
    keys = [key for key in params if str(key).lower() == name.lower()]
    if len(keys) != 1:
        given = ", ".join(map(str, params)) or "none"
        raise NoSuchName(f"The statement needs one value for :{name}. The names given are: {given}.")
    return params[keys[0]]


parse = lru_cache(maxsize=256)(Statement)
