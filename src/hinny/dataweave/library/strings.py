"""dw::core::Strings."""

import re
from collections.abc import Callable
from functools import partial
from itertools import groupby
from typing import Any

from hinny.dataweave.errors import Error
from hinny.dataweave.library import inflection
from hinny.dataweave.library.core_collections import results
from hinny.dataweave.runtime import decimals
from hinny.dataweave.runtime.coercion import to_boolean, to_string
from hinny.dataweave.runtime.functions import Callback
from hinny.dataweave.runtime.overloads import Module
from hinny.dataweave.runtime.regex import pattern

MAX_REPEATED = 100_000_000
MODULE = Module()
# Nearly all of these answer null with null.
add = partial(MODULE.add, null=None)
define = partial(MODULE.define, null=None)


@define("repeat", "String Number")
def _repeat(text: str, times: Any) -> str:
    if len(text) * times > MAX_REPEATED:
        raise Error(f"The text would be longer than {MAX_REPEATED:,} characters, which is the limit.")
    return text * int(times)


def _snake(text: str) -> str:
    text = re.sub(r"([a-z0-9])([A-Z])", r"\1_\2", re.sub(r"(?<=[A-Z])(?=[A-Z][a-z])", "_", text))
    return re.sub(r"[\s-]", "_", text).lower()


@define("capitalize", "String")
def _capitalize(text: str) -> str:
    # As in Mule, a letter beyond ASCII ends a word.
    return re.sub(r"(?a)\b\w|^\W", lambda found: found[0].upper(), _snake(text).replace("_", " "))


@define("camelize", "String")
def _camelize(text: str) -> str:
    joined = "".join(word[:1].upper() + word[1:] for word in text.split("_"))
    return joined[:1].lower() + joined[1:]


@define("ordinalize", "Number")
def _ordinalize(number: Any) -> str:
    last = 0 if 11 <= abs(int(number)) % 100 <= 13 else abs(int(number)) % 10
    return decimals.text(number) + {1: "st", 2: "nd", 3: "rd"}.get(last, "th")


add("underscore", "String", _snake)
add("dasherize", "String", lambda text: _snake(text).replace("_", "-"))
add("pluralize", "String", inflection.plural)
add("singularize", "String", inflection.singular)
add(
    "leftPad", "String Number String?", lambda text, size, pad=" ": _repeat(pad, int(size) - len(text)) + text
)
add(
    "rightPad",
    "String Number String?",
    lambda text, size, pad=" ": text + _repeat(pad, int(size) - len(text)),
)
add("appendIfMissing", "String String", lambda text, end: text.removesuffix(end) + end)
add("prependIfMissing", "String String", lambda text, start: start + text.removeprefix(start))
add("wrapWith", "String String", lambda text, mark: mark + text + mark)
add("remove", "String String", lambda text, part: text.replace(part, ""))
add("replaceAll", "String String String", str.replace)
add("reverse", "String", lambda text: text[::-1])
add("first", "String Number", lambda text, size: text[: max(0, int(size))])
add("last", "String Number", lambda text, size: text[max(0, len(text) - int(size)) :])
add("substring", "String Number Number", lambda text, start, end: text[max(0, int(start)) : max(0, int(end))])
add("substringAfter", "String String", lambda text, mark: text.partition(mark)[2] if mark else text)
add("substringBefore", "String String", lambda text, mark: text[: max(0, text.find(mark))])
add(
    "substringAfterLast", "String String", lambda t, mark: t.rpartition(mark)[2] if mark and mark in t else ""
)
add("substringBeforeLast", "String String", lambda t, mark: t.rpartition(mark)[0] if mark else t[:-1])
add("words", "String", str.split)
add("lines", "String", lambda text: re.split(r"\r\n|[\r\n]", text.rstrip("\r\n")))
add("collapse", "String", lambda text: ["".join(run) for _, run in groupby(text)])
add("countMatches", "String String", str.count)
MODULE.add("countMatches", "String Regex", lambda text, wanted: len(pattern(wanted.source).findall(text)))
add("mapString", "String Function", lambda text, f: "".join(map(to_string, results(text, f))))
add("countCharactersBy", "String Function", lambda text, f: sum(map(to_boolean, results(text, f))))
MODULE.add("everyCharacter", "String Function", lambda t, f: all(map(to_boolean, results(t, f))), null=True)
MODULE.add("someCharacter", "String Function", lambda t, f: any(map(to_boolean, results(t, f))), null=False)

_TESTS: dict[str, Callable[[str], bool]] = {
    "isAlpha": str.isalpha,
    "isAlphanumeric": str.isalnum,
    "isNumeric": str.isdecimal,
    "isLowerCase": lambda text: bool(text) and all(map(str.islower, text)),
    "isUpperCase": lambda text: bool(text) and all(map(str.isupper, text)),
    "isWhitespace": lambda text: not text or text.isspace(),
}
for _name, _test in _TESTS.items():
    MODULE.add(_name, "String", _test, null=False)


@define("wrapIfMissing", "String String")
def _wrap_if_missing(text: str, mark: str) -> str:
    return (mark + text.removeprefix(mark)).removesuffix(mark) + mark


@define("unwrap", "String String")
def _unwrap(text: str, mark: str) -> str:
    wrapped = len(text) >= 2 * len(mark) and text.startswith(mark) and text.endswith(mark)
    return text[len(mark) : len(text) - len(mark)] if wrapped else text


@define("withMaxSize", "String Number")
def _with_max_size(text: str, size: Any) -> str:
    if size < 0:
        raise Error(f"`withMaxSize` takes a size of 0 or more, but is given {decimals.text(size)}.")
    return text[: int(size) or None]


@define("substringEvery", "String Number")
def _substring_every(text: str, size: Any) -> list[str]:
    return [text[at : at + int(size)] for at in range(0, len(text), int(size))] if size >= 1 else []


@define("substringBy", "String Function")
def _substring_by(text: str, test: Callback) -> list[str]:
    cuts = [at for at, answer in enumerate(results(text, test)) if to_boolean(answer)]
    return [text[start + 1 : end] for start, end in zip([-1, *cuts], [*cuts, len(text)], strict=True)]


@define("charCodeAt", "String Number")
def _code_at(text: str, index: Any) -> int:
    if not 0 <= index < len(text):
        raise Error(f"A text of {len(text)} characters has none at {decimals.text(index)}.")
    return ord(text[int(index)])


add("charCode", "String", lambda text: _code_at(text, 0))
add("fromCharCode", "Number", lambda code: chr(int(code) % 0x10000))


@define("hammingDistance", "String String")
def _hamming(left: str, right: str) -> int | None:
    return sum(map(str.__ne__, left, right)) if len(left) == len(right) else None


@define("levenshteinDistance", "String String")
def _levenshtein(left: str, right: str) -> int:
    above = list(range(len(right) + 1))
    for number, one in enumerate(left, 1):
        row = [number]
        for at, other in enumerate(right):
            row.append(min(row[at] + 1, above[at + 1] + 1, above[at] + (one != other)))
        above = row
    return above[-1]
