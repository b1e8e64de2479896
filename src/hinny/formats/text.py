"""Bytes as blocks of text."""

import codecs
import logging
import math
from collections.abc import Iterable, Iterator
from typing import IO

from hinny.formats import limits
from hinny.model.errors import InputError, UsageError

log = logging.getLogger("hinny.files")

BLOCK = 2**17
_USUAL = ["utf_16", "utf_8", "cp1252"]
_ADVICE = 'Pass encoding=, such as "cp1252", "cp1250", "utf-16-le" or "shift_jis".'
_OTHER_BREAKS = "\v\f\x1c\x1d\x1e\x85\u2028\u2029"


def check_encoding(encoding: str | None) -> None:
    try:
        "a".encode(encoding or "utf-8")
    except (LookupError, TypeError):
        raise UsageError(f'encoding={encoding!r} is not an encoding. Give one like "utf-8".') from None


def decode(stream: IO[bytes], name: str, encoding: str | None = None) -> Iterator[str]:
    """The stream's text, without a byte-order mark. A byte that does not fit is an `InputError`."""
    decoder = codecs.getincrementaldecoder(encoding)() if encoding else None
    first = True
    while True:
        block = stream.read(BLOCK)
        # Plain ASCII says nothing about the encoding, so the first block that is not plain decides.
        if decoder is None and not (block.isascii() and b"\0" not in block):
            block = _to_whole_character(block, stream)
            encoding = _encoding_of(block, name)
            decoder = codecs.getincrementaldecoder(encoding)()
        try:
            text = decoder.decode(block, not block) if decoder else block.decode()
        except UnicodeError as error:
            raise InputError(f"{name} is not {encoding} text throughout ({error}). {_ADVICE}") from None
        if text:
            yield text.removeprefix("\ufeff") if first else text
            first = False
        if not block:
            return


def _to_whole_character(block: bytes, stream: IO[bytes]) -> bytes:
    sample = bytearray(block)
    while not sample[-2:].isascii() and len(sample) < 8 * BLOCK and (more := stream.read(2)):
        sample += more
    return bytes(sample)


def _encoding_of(sample: bytes, name: str) -> str:
    from charset_normalizer import from_bytes

    # Its own ranking can put cp1252 before valid UTF-8 ("€5" does it), so every match is kept, in our order.
    matches = from_bytes(sample, cp_isolation=_USUAL, threshold=math.inf, preemptive_behaviour=False)
    match = min(matches, key=lambda match: _USUAL.index(match.encoding), default=None)
    if match is None or "\0" in str(match)[:4]:
        raise InputError(f"{name} is not text in UTF-8, Windows-1252, or UTF-16 with its mark. {_ADVICE}")
    if match.encoding == "cp1252":
        log.warning("%s is not UTF-8, so it is read as Windows-1252. To settle that, pass encoding=.", name)
    return match.encoding


def count_lines(text: str) -> int:
    """How many line ends the text holds, of any of the three kinds."""
    return text.count("\n") + (text.count("\r") - text.count("\r\n") if "\r" in text else 0)


def whole_lines(blocks: Iterable[str], name: str) -> Iterator[str]:
    """The same text, cut only after line ends."""
    rest = ""
    for block in blocks:
        # A "\r" at the very end may be half of a "\r\n".
        cut = max(block.rfind("\n"), block.rfind("\r", 0, -1)) + 1
        if len(rest) + len(block) > limits.MAX_RECORD:
            ending = "" if rest.endswith("\r") else block.partition("\n")[0].partition("\r")[0]
            if len(rest) - rest.endswith("\r") + len(ending) > limits.MAX_RECORD:
                raise InputError(
                    f"{name} has a line of more than {limits.MAX_RECORD:,} characters, which is the limit."
                )
        if cut:
            yield rest + block[:cut]
            rest = block[cut:]
        elif rest.endswith("\r"):
            yield rest
            rest = block
        else:
            rest += block
    if rest:
        yield rest


def split_lines(text: str) -> list[str]:
    """The lines without their ends. Unlike `str.splitlines`, it takes a form feed and the like for data."""
    if not any(mark in text for mark in _OTHER_BREAKS):
        return text.splitlines()
    lines = text.replace("\r\n", "\n").replace("\r", "\n").split("\n")
    if not lines[-1]:
        lines.pop()
    return lines
