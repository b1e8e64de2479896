"""What the writers of all formats share. A writer's fields are its options."""

import codecs
import io
from abc import ABC, abstractmethod
from contextlib import ExitStack, closing
from dataclasses import dataclass, replace
from typing import IO, Any, ClassVar, cast

from hinny.model.errors import BadRecord
from hinny.model.values import naming_its_field


@dataclass(kw_only=True)
class Writer(ABC):
    """Call `start`, `write` for each payload and `finish`, and in any case `close`. The stream stays open."""

    #: One file's records can follow another's.
    appendable: ClassVar[bool] = False

    #: Where a writer that needs temporary files makes its folder for them, and how that folder's name starts.
    scratch_folder = cast("str | None", None)
    scratch_prefix = "hinny-"

    def start(self, stream: IO[bytes]) -> None:
        self.stream, self.cleanup = stream, ExitStack()

    def write(self, payload: Any) -> None:
        """Raises `BadRecord`, having written nothing, for a payload that the format cannot hold."""
        try:
            self.add(payload)
        except BadRecord as error:
            with closing(trying := replace(self)):
                trying.start(io.BytesIO())
                raise naming_its_field(error, payload, trying.add) from None

    @abstractmethod
    def add(self, payload: Any) -> None: ...

    def write_unparsed(self, text: str) -> None:
        """Writes the raw text of a row that could not be read."""
        self.write(text)

    def finish(self) -> None:  # noqa: B027
        """Writes what follows the last record."""

    def close(self) -> None:
        """Removes the writer's temporary files."""
        self.cleanup.close()


@dataclass(kw_only=True)
class TextWriter(Writer):
    encoding: str = "utf-8"

    def start(self, stream: IO[bytes]) -> None:
        super().start(stream)
        self._encoder = codecs.getincrementalencoder(self.encoding)()
        #: Bytes that come before the first record: a byte-order mark, a header.
        self.head_size = self.stream.write(self._encoder.encode(""))

    def put(self, text: str) -> int:
        return self.stream.write(self._encoder.encode(self.encodable(text)))

    def encodable(self, text: str) -> str:
        try:
            return text if text.isascii() or text.encode(self.encoding) else ""
        except UnicodeEncodeError as error:
            raise BadRecord(f"{error.object[error.start]!r} cannot be written in {self.encoding}.") from None
