"""The records in the body of a request or a message."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from email.message import Message
from io import BytesIO

from hinny import formats
from hinny.formats.text import MARKS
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
    "parquet": "parquet",
    "xml": "xml",
}


@dataclass(frozen=True)
class Body:
    #: What messages and origins call it.
    name: str
    data: bytes
    content_type: str | None = None
    format: str | None = None

    def chunks(self, loading: Loading | None = None) -> Iterator[Chunk]:
        """A JSON array gives a record for each item, and an object gives one."""
        header = Message()
        header["content-type"] = self.content_type or ""
        media, charset = header.get_content_type(), header.get_content_charset()
        told = next((format for ending, format in _FORMATS.items() if media.endswith(ending)), "json")
        format = formats.format_of("", self.format or told)
        if not self.data.strip():
            raise InputError(f"{self.name} is empty.")
        options = {"record_path": "."} if format == "json" else {}
        # Senders add a charset by habit, so a byte-order mark goes first.
        if charset and format not in ("xlsx", "parquet") and not self.data.startswith(tuple(MARKS)):
            options["encoding"] = charset
        return formats.reader(format, **options).chunks(BytesIO(self.data), self.name, loading)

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
                yield from body.chunks(loading)
