"""Finds a value in text, by its spelling or by the name that stands before it.

Spellings are compared flat, as their letters and digits alone and in one case. So no separator, quote or
escape that a step or a library puts in hides a value from the search.
"""

import json
import re
from bisect import bisect_left, bisect_right
from collections.abc import Callable, Collection
from itertools import accumulate, permutations
from urllib.parse import quote

MASK = "***"
#: A shorter value turns up by chance inside other words.
SHORT = 6
#: A longer one is looked for in pieces of this size, so that it is also found where it was cut or rounded.
PIECE = 8

_PUNCTUATION = bytes(code for code in range(128) if not chr(code).isalnum())
_ASCII_WORD = re.compile("([0-9]+|[A-Za-z]+)")
# These three are compiled when first used, since most programs hide no field and import this all the same.
# Chinese, Japanese and Korean put no spaces between words.
_WORD = r"(\d+|[^\W\d_\u2e80-\ud7ff]+|[^\W_])"
_NUMBER = r"\D{,4}?([\d ,.']*?)(?:[.,](\d{1,9}))?\D{,4}"
_DATE = r"(\d{4}|\d\d?)[-/.](\d\d?)[-/.](\d{4}|\d\d?)(?:[T ].*)?"
#: Each after the sign without which it cannot match.
_NAMES = [
    (":", re.compile(r"""["']([^"'\\\n]{1,64}+)\\?["'] ?: ?""")),
    ("=", re.compile(r"(?<![\w-])([\w-]{1,64}+)=")),
    ("</", re.compile(r"<([\w-]{1,64}+)>")),
]
_VALUE = re.compile(
    r"""(?<=>)([^<]+)|b?'((?:\\.|[^'\\])+)|"((?:\\.|[^"\\])+)|\\"([^"\\]+)|(?!None\b|null\b|True\b|False\b)"""
    r"""(\{[^{}]*\}|\[[^\[\]]*\]|[\w.]+\([^()]*\)|[+-]?\w[^\s,;&"')\]}]{,4096})"""
)


def flat(text: str) -> str:
    if text.isascii():
        return (
            text.lower() if text.isalnum() else text.encode().translate(None, _PUNCTUATION).decode().lower()
        )
    return "".join(re.findall(_WORD, text)).casefold()


def spellings(text: str) -> set[str]:
    """Flat. A number may lose or gain zeros, a date may change its order, and letters may be escaped."""
    found = {own := flat(text)}
    if own[:1] == "0":
        found.add(own.lstrip("0") or "0")
    if text.isascii() and text.isalnum():
        return found
    if len(text) < 40 and (date := re.fullmatch(_DATE, text)):
        for parts in permutations(map(int, date.groups())):
            found |= {"{}{}{}".format(*parts), "{:02}{:02}{:02}".format(*parts)}
    elif len(text) < 40 and (number := re.fullmatch(_NUMBER, text)) and (number[1] or number[2]):
        whole, fraction = flat(number[1]).lstrip("0") or "0", (number[2] or "").rstrip("0")
        found |= {whole + fraction, whole + fraction.ljust(2, "0") if fraction else whole}
    if not (text.isascii() and text.isprintable()):
        raw = text.encode(errors="replace")
        found |= {flat(repr(text)), flat(ascii(text)), flat(json.dumps(text)), flat(repr(raw)[1:])}
    found.add(flat(quote(text, safe="", errors="replace")))
    return found - {""}


def pieces(spelling: str) -> list[str]:
    if len(spelling) <= 2 * PIECE:
        return [spelling] if len(spelling) <= PIECE else [spelling[:PIECE], spelling[-PIECE:]]
    return [spelling[-PIECE:], *[spelling[at : at + PIECE] for at in range(0, len(spelling) - PIECE, PIECE)]]


class Index:
    """Flat spellings. However many there are, a search takes time by the length of the text alone."""

    def __init__(self, spellings: set[str]) -> None:
        self._all, self._sizes = spellings, set(map(len, spellings))

    def places(self, text: str) -> list[tuple[int, int]]:
        """In a flat text."""
        if len(known := self._all) <= 300:
            return places(text, known)
        return [
            (at, at + size)
            for size in self._sizes
            for at in range(len(text) - size + 1)
            if text[at : at + size] in known
        ]


def places(text: str, spellings: Collection[str]) -> list[tuple[int, int]]:
    found = []
    for spelling in spellings:
        at = text.find(spelling)
        while at >= 0:
            found.append((at, at + len(spelling)))
            at = text.find(spelling, at + 1)
    return found


def mask_places(text: str, found: list[tuple[int, int]]) -> str:
    """Masks the words that lie at these places of the flat text, unless a place is only a coincidence."""
    parts = _ASCII_WORD.split(text) if text.isascii() else re.split(_WORD, text)
    words = parts[1::2] if text.isascii() else [word.casefold() for word in parts[1::2]]
    ends = list(accumulate(map(len, words)))
    previous = -2
    for start, end in sorted(found):
        first, last = bisect_right(ends, start), bisect_left(ends, end)
        is_long = end - start >= (SHORT if first == last else PIECE)
        # A short one must be whole words, though zeros may stand before it.
        if is_long or (ends[last] == end and not words[first][: start - ends[first]].strip("0")):
            # The pieces of one value share a mask.
            if first > previous and not (first == previous + 1 and parts[2 * first] in ("", " ", "-")):
                parts[2 * first + 1], previous = MASK, first
            for at in range(2 * previous + 2, 2 * last + 2):
                parts[at] = ""
            previous = max(previous, last)
    return "".join(parts)


def pairs(text: str, is_wanted: Callable[[str], bool]) -> list[tuple[int, int]]:
    """Where the values lie that have a wanted name: `'name': value`, `name=value` or `<name>value`."""
    found = []
    for sign, pattern in _NAMES:
        for name in pattern.finditer(text) if sign in text else ():
            if is_wanted(name[1]) and (value := _VALUE.match(text, name.end())):
                found.append(value.span(value.lastindex or 0))
    return found


def mask_pairs(text: str, is_wanted: Callable[[str], bool]) -> str:
    kept, done = [], 0
    for start, end in sorted(pairs(text, is_wanted)):
        if start >= done:
            kept.append(text[done:start])
        done = max(done, end)
    return MASK.join([*kept, text[done:]]) if kept else text
