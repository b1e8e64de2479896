"""What the writers of all formats share. A writer's fields are its options."""

import codecs
from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import IO, Any, ClassVar, cast

from hinny.formats.text import check_encoding
from hinny.model.errors import BadRecord


@dataclass(kw_only=True)
class Writer(ABC):
    """Call `start`, `write` for each payload and `finish`, and in any case `close`. The stream stays open."""

    #: One file's records can follow another's.
    appendable: ClassVar[bool] = False

    #: Where a writer that needs temporary files makes its folder for them, and how that folder's name starts.
    scratch_folder = cast("str | None", None)
    scratch_prefix = "hinny-"

    def start(self, stream: IO[bytes]) -> None:
        self.stream = stream

    @abstractmethod
    def write(self, payload: Any) -> None:
        """Raises `BadRecord`, having written nothing, for a payload that the format cannot hold."""

    def write_unparsed(self, text: str) -> None:
        """Writes the raw text of a row that could not be read."""
        self.write(text)

    def finish(self) -> None:  # noqa: B027
        """Writes what follows the last record."""

    def close(self) -> None:  # noqa: B027
        """Removes the writer's temporary files."""


@dataclass(kw_only=True)
class TextWriter(Writer):
    encoding: str = "utf-8"

    def __post_init__(self) -> None:
        check_encoding(self.encoding)

    def start(self, stream: IO[bytes]) -> None:
        super().start(stream)
        self._encoder = codecs.getincrementalencoder(self.encoding)()
        #: Bytes that come before the first record: a byte-order mark, a header.
        self.head_size = stream.write(self._encoder.encode(""))

    def put(self, text: str) -> int:
        try:
            return self.stream.write(self._encoder.encode(text))
        except UnicodeEncodeError as error:
            raise self.unfit(error) from None

    def unfit(self, error: UnicodeEncodeError) -> BadRecord:
        return BadRecord(f"{error.object[error.start]!r} cannot be written in {self.encoding}.")
