"""Java's regular expressions, translated for Python's `re`."""

import re
import sys
import unicodedata
from functools import cache, lru_cache
from itertools import groupby

from hinny.dataweave.errors import Error

_CLASSES = {
    "Lower": "a-z",
    "Upper": "A-Z",
    "ASCII": r"\x00-\x7f",
    "Alpha": "a-zA-Z",
    "Digit": "0-9",
    "Alnum": "a-zA-Z0-9",
    "Punct": r"!-/:-@\[-`{-~",
    "Graph": "!-~",
    "Print": " -~",
    "Blank": r" \t",
    "Cntrl": r"\x00-\x1f\x7f",
    "XDigit": "0-9a-fA-F",
    "Space": r" \t\n\x0b\f\r",
    "InBasicLatin": r"\x00-\x7f",
    "InCombiningDiacriticalMarks": r"\u0300-\u036f",
    "h": r" \t\xa0\u1680\u180e\u2000-\u200a\u202f\u205f\u3000",
    "v": r"\n\x0b\f\r\x85\u2028\u2029",
}
_ALIASES = {"Alphabetic": "L", "Letter": "L", "Uppercase": "Lu", "Lowercase": "Ll", "Punctuation": "P"}
_ESCAPES = {"z": r"\Z", "Z": r"(?=\n?\Z)", "R": rf"(?:\r\n|[{_CLASSES['v']}])", "e": r"\x1b"}
_PIECE = re.compile(
    r"\\Q(?P<quoted>.*?)(?:\\E|\Z)|\\(?P<p>[pP])(?:\{(?P<name>\w+)\}|(?P<letter>\w))|\\k<(?P<again>\w+)>"
    r"|\\x\{(?P<code>[0-9a-fA-F]{1,6})\}|\\.|.",
    re.S,
)
# `.` and `$` depend on these. In Java a line also ends at a carriage return.
_MODES = re.compile(r"(?<!\\)\(\?([a-zU]+)[-:)]")
_FLAGS = re.compile(r"\(\?([imsxuUd]*)(-[imsx]+)?\)")


@cache
def _category(name: str) -> str:
    """The characters of a Unicode category, as the inside of a class."""
    ranges = []
    inside = groupby(range(sys.maxunicode + 1), lambda code: unicodedata.category(chr(code)).startswith(name))
    for wanted, run in inside:
        if wanted:
            codes = list(run)
            ranges.append(f"\\U{codes[0]:08x}-\\U{codes[-1]:08x}")
    return "".join(ranges)


def _named_class(name: str, negated: bool) -> str:
    name = name if name in _CLASSES else name.removeprefix("Is")
    name = _ALIASES.get(name, name)
    inside = _CLASSES.get(name) or (_category(name) if len(name) <= 2 else "")
    if not inside:
        raise re.error(f"the class {name} is not supported")
    return f"[{'^' * negated}{inside}]"


class _Translator:
    def __init__(self, source: str) -> None:
        self.source, self.at, self.flags = source, 0, re.ASCII

    def _piece(self) -> str:
        """The next character or escape, in Python's spelling."""
        found = _PIECE.match(self.source, self.at)
        if not found:
            raise re.error("a bracket is not closed")
        self.at, text = found.end(), found[0]
        if found["quoted"] is not None:
            return re.escape(found["quoted"])
        if found["p"]:
            return _named_class(found["name"] or found["letter"], found["p"] == "P")
        if found["again"]:
            return f"(?P={found['again']})"
        if found["code"]:
            return "\\U" + found["code"].zfill(8)
        if text[1:] in ("h", "H", "v", "V"):
            return _named_class(text[1].lower(), text[1].isupper())
        return _ESCAPES.get(text[1:], text)

    def _take(self, text: str) -> bool:
        found = self.source.startswith(text, self.at)
        self.at += len(text) * found
        return found

    def _class(self) -> str:
        """After `[`. Java's classes nest and intersect, which becomes alternatives and lookaheads."""
        negated, start = self._take("^"), self.at
        unions: list[list[str]] = [[""]]
        while self.at == start or not self._take("]"):
            if self._take("&&"):
                unions.append([""])
            elif self._take("["):
                unions[-1].append(self._class())
            elif len(piece := self._piece()) > 2 and piece[0] == "[":
                unions[-1].append(piece)
            else:
                after_set = piece == "-" and unions[-1][0].lower().endswith((r"\w", r"\d", r"\s", "-"))
                unions[-1][0] += "\\" + piece if piece in ("]", "^", "&", "~", "|") or after_set else piece
        if len(unions) == 1 and len(unions[0]) == 1:
            return f"[{'^' * negated}{unions[0][0]}]"
        choices = ["|".join([f"[{own}]"] * bool(own) + nested) for own, *nested in unions]
        one = "".join(f"(?={choice})" for choice in choices)
        return f"(?:(?!{one})(?s:.))" if negated else f"(?:{one}(?s:.))"

    def translate(self) -> str:
        modes = "".join(_MODES.findall(self.source))
        signs = {".": "." if "s" in modes else r"[^\n\r\x85\u2028\u2029]"}
        signs["$"] = r"(?:(?<!\r(?=\n))" + (r"(?=[\r\n]|\Z))" if "m" in modes else r"(?=\r?\n?\Z))")
        parts: list[str] = []
        scopes: list[list[str]] = [[]]  # for each open group, the flags switched on part of the way in
        while self.at < len(self.source):
            if flags := _FLAGS.match(self.source, self.at):
                self.at = flags.end()
                if "U" in flags[1] or "u" in flags[1]:
                    self.flags = re.UNICODE
                scopes[-1].append(f"(?{re.sub('[uUd]', '', flags[1])}{flags[2] or ''}:")
                parts.append(scopes[-1][-1])
            elif self._take("["):
                parts.append(self._class())
            elif self._take("("):
                named = re.match(r"\?<[A-Za-z]", self.source[self.at : self.at + 3]) and self._take("?")
                parts.append("(?P" if named else "(")
                scopes.append([])
            elif len(scopes) > 1 and self._take(")"):
                parts.append(")" * (len(scopes.pop()) + 1))
            elif self._take("|"):
                parts.append(")" * len(scopes[-1]) + "|" + "".join(scopes[-1]))
            else:
                piece = self._piece()
                parts.append(signs.get(piece, piece))
        return "".join(parts) + ")" * len(scopes[0])


@lru_cache(maxsize=1024)
def pattern(source: str) -> re.Pattern[str]:
    translator = _Translator(source)
    try:
        return re.compile(translator.translate(), translator.flags)
    except (re.error, OverflowError, ValueError) as error:
        reason = getattr(error, "msg", error)
        raise Error(f"/{source[:100]}/ is not a valid regular expression: {reason}.") from None
