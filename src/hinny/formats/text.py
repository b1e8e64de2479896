"""Bytes as blocks of text."""

import codecs
from collections.abc import Iterable, Iterator
from typing import IO

from hinny.formats import limits
from hinny.model.errors import InputError, UsageError

BLOCK = 2**17
_ADVICE = 'Pass encoding=, such as "cp1252", "cp1250" or "shift_jis".'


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

    match = from_bytes(sample, cp_isolation=["utf_8", "utf_16", "cp1252"], preemptive_behaviour=False).best()
    if match is None:
        raise InputError(f"{name} is not text in UTF-8, UTF-16 or Windows-1252. {_ADVICE}")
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
        if cut:
            yield rest + block[:cut]
            rest = block[cut:]
        else:
            rest += block
            if len(rest) > limits.MAX_RECORD:
                raise InputError(
                    f"{name} has a line of more than {limits.MAX_RECORD:,} characters, which is the limit."
                )
    if rest:
        yield rest


def split_lines(text: str) -> list[str]:
    """The lines without their ends. Unlike `str.splitlines`, it takes a form feed and the like for data."""
    if "\r" in text:
        text = text.replace("\r\n", "\n").replace("\r", "\n")
    lines = text.split("\n")
    if not lines[-1]:
        lines.pop()
    return lines
