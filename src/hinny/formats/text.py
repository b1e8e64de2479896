"""Bytes as blocks of text."""

import codecs
import io
from collections.abc import Iterable, Iterator
from itertools import chain
from typing import IO

from hinny.formats import limits
from hinny.model.errors import InputError, UsageError

BLOCK = 2**17
MARKS = {"\ufeff".encode(f"utf-{way}"): f"utf-{way[:2]}" for way in ("8", "32-le", "32-be", "16-le", "16-be")}
# Windows ends a file that was joined from others with Ctrl-Z.
BLANK = " \t\x1a"


def check_encoding(encoding: str | None) -> None:
    try:
        "a".encode(encoding or "utf-8")
    except (LookupError, TypeError):
        raise UsageError(f'encoding={encoding!r} is not an encoding. Give one like "utf-8".') from None


def decode(stream: IO[bytes], name: str, encoding: str | None = None) -> Iterator[str]:
    """The stream's text, strictly: in `encoding`, or else as its byte-order mark says, or else in UTF-8."""
    block = stream.read(max(BLOCK, 4))
    marked = next((kind for mark, kind in MARKS.items() if block.startswith(mark)), None)
    if encoding and marked and not codecs.lookup(encoding).name.startswith(marked):
        raise InputError(f"{name} is marked as {marked} text, which contradicts encoding={encoding!r}.")
    if not (encoding or marked) and b"\0" in block[:4]:
        raise InputError(f'{name} line 1 is not UTF-8 text. If it is UTF-16, pass encoding="utf-16-le".')
    encoding = encoding or marked or "utf-8"
    decoder, line, mark = codecs.getincrementaldecoder(encoding)(), 1, "\ufeff"
    while True:
        try:
            text = decoder.decode(block, not block)
        except UnicodeError as error:
            before = block[: getattr(error, "start", 0)].decode(encoding, "replace")
            raise InputError(
                f"{name} line {line + count_lines(before)} is not {encoding} text. Pass the file's encoding, "
                'which is encoding="cp1252" if Excel saved it in Western Europe or the Americas.'
            ) from None
        if text:
            yield text.removeprefix(mark)
            line, mark = line + (text.count("\n") or text.count("\r")), ""
        if not block:
            return
        block = stream.read(BLOCK)


def contains(text: str, word: str) -> bool:
    """A missing letter is noticed twenty times as fast as a missing word."""
    return all(letter in text for letter in word[:20]) and word in text


def count_lines(text: str) -> int:
    """How many line ends the text holds, of any of the three kinds."""
    return text.count("\n") + (text.count("\r") - text.count("\r\n") if "\r" in text else 0)


def whole_lines(blocks: Iterable[str], name: str) -> Iterator[str]:
    """The same text, cut only after line ends."""
    rest = ""
    for block in blocks:
        if len(rest) + len(block) > limits.MAX_RECORD:
            ending = "" if rest.endswith("\r") else block.partition("\n")[0].partition("\r")[0]
            if len(rest) - rest.endswith("\r") + len(ending) > limits.MAX_RECORD:
                raise InputError(f"{name} has a line past the limit of {limits.MAX_RECORD:,} characters.")
        # A "\r" at the very end may be half of a "\r\n".
        cut = max(block.rfind("\n"), block.rfind("\r", 0, -1)) + 1
        if cut or rest.endswith("\r"):
            yield rest + block[:cut]
            rest = ""
        rest += block[cut:]
    if rest:
        yield rest


def split_lines(text: str) -> list[str]:
    """The lines without their ends. Unlike `str.splitlines`, it takes a form feed and the like for data."""
    if "\r" in text and not any(mark in text for mark in "\v\f\x1c\x1d\x1e\x85\u2028\u2029"):
        return text.splitlines()
    text = io.IncrementalNewlineDecoder(None, True).decode(text, True) if "\r" in text else text
    return text.removesuffix("\n").split("\n")


def numbered_lines(stream: IO[bytes], name: str, encoding: str | None) -> Iterator[tuple[int, str]]:
    """The lines that hold something."""
    lines = chain.from_iterable(map(split_lines, whole_lines(decode(stream, name, encoding), name)))
    return ((number, text) for number, text in enumerate(lines, 1) if text.strip(BLANK))
