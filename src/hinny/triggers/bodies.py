"""The records in the body of a request or a message."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from io import BytesIO

from hinny import formats
from hinny.model.errors import InputError, UsageError
from hinny.model.source import Chunk, Loading, Source

# By how a media type ends.
_FORMATS = {
    "csv": "csv",
    "tab-separated-values": "tsv",
    "ndjson": "jsonl",
    "jsonl": "jsonl",
    "jsonlines": "jsonl",
    "spreadsheetml.sheet": "xlsx",
    "xml": "xml",
}
_OBJECT = re.compile(rb"(?:\xef\xbb\xbf)?(?=\s*\{)")


@dataclass(frozen=True)
class Body:
    #: What messages and origins call it.
    name: str
    data: bytes
    content_type: str | None = None
    format: str | None = None

    def chunks(self) -> Iterator[Chunk]:
        """A JSON array gives a record for each item, and an object gives one."""
        media = (self.content_type or "").partition(";")[0].strip().lower()
        told = next((format for ending, format in _FORMATS.items() if media.endswith(ending)), "json")
        format, data = formats.format_of("", self.format or told), self.data
        if not data.strip():
            raise InputError(f"{self.name} is empty.")
        if format == "json" and (start := _OBJECT.match(data)):
            data = b"[" + data[start.end() :] + b"]"
        return formats.reader(format).chunks(BytesIO(data), self.name)

    def problem(self) -> str | None:
        """Why it cannot be read as a whole."""
        try:
            for _ in self.chunks():
                pass
        except (InputError, UsageError) as error:
            return str(error)
        return None


class Bodies(Source):
    """A body that cannot be read is one failed record, whose payload is its text."""

    def __init__(self, bodies: Sequence[Body]) -> None:
        self._bodies = [(body, body.problem()) for body in bodies]
        self.problems = [problem for _, problem in self._bodies if problem]

    def chunks(self, loading: Loading) -> Iterator[Chunk]:
        for body, problem in self._bodies:
            if problem:
                yield Chunk(
                    [body.data.decode(errors="backslashreplace")], file=body.name, errors={0: problem}
                )
            else:
                yield from body.chunks()
