"""What the writers of all formats share. A writer's fields are its options."""

import codecs
import json
import tempfile
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import IO, Any, ClassVar, cast

from hinny.formats.text import check_encoding
from hinny.formats.values import as_text, fields_of
from hinny.model.errors import BadRecord, UsageError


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
            raise BadRecord(f"{error.object[error.start]!r} cannot be written in {self.encoding}.") from None


@dataclass(kw_only=True)
class TableWriter(Writer):
    """Without `columns`, the keys of the first payload are the columns."""

    columns: Sequence[str] | None = None
    header: bool = True

    @abstractmethod
    def put_row(self, cells: list[Any], header: list[str] | None) -> None:
        """Writes the header, if one is given, and a row, if it has cells; or raises and writes neither."""

    def check_columns(self) -> None:
        names = self.columns
        if names is not None and (isinstance(names, str) or not names or len(set(names)) < len(names)):
            raise UsageError("columns= is a list of different names.")

    def start(self, stream: IO[bytes]) -> None:
        super().start(stream)
        self._keys: dict[Any, None] = dict.fromkeys(self.columns or ())
        self._header_due = self.header
        self._early: IO[str] | None = None

    def write(self, payload: Any) -> None:
        fields = fields_of(payload)
        keys = self._keys or dict.fromkeys(fields or ())
        if fields is not None and keys:
            if not fields.keys() <= keys.keys():
                extra = ", ".join(repr(key) for key in fields if key not in keys)
                raise BadRecord(
                    f"The file has no column for {extra}. Name all its columns with columns=, or drop the "
                    "key in a step."
                )
            cells = list(map(fields.get, keys))
        elif isinstance(payload, list | tuple) and (len(payload) == len(keys) if keys else not self.header):
            cells = list(payload)
        else:
            raise BadRecord(
                f"This {type(payload).__name__} is not a row. A row is a dict, a dataclass, or a list with "
                "one value for each of columns=."
            )
        self._put(cells, keys)

    def _put(self, cells: list[Any], keys: dict[Any, None]) -> None:
        self.put_row(cells, list(map(as_text, keys)) if self._header_due else None)
        self._keys, self._header_due = keys, False

    def write_unparsed(self, text: str) -> None:
        """The text goes in the first column. Until the columns are known, it waits on disk."""
        if self._keys:
            self._put([text] + [None] * (len(self._keys) - 1), self._keys)
        else:
            self._early = self._early or tempfile.TemporaryFile("w+")  # noqa: SIM115
            print(json.dumps(text), file=self._early)

    def finish(self) -> None:
        if self._early:
            self._keys = self._keys or {"text": None}
            self._early.seek(0)
            for line in self._early:
                self.write_unparsed(json.loads(line))
        if self._header_due and self._keys:
            self._put([], self._keys)

    def close(self) -> None:
        if self._early:
            self._early.close()
