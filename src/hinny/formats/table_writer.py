"""What the writers of CSV and xlsx share: turning payloads into rows under one header."""

import pickle
import tempfile
from abc import abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import IO, Any

from hinny.formats.values import as_text, fields_of
from hinny.formats.writer import Writer
from hinny.model.errors import BadRecord, UsageError

#: As many as a sheet holds.
MAX_COLUMNS = 16_384


@dataclass(kw_only=True)
class TableWriter(Writer):
    """Without `columns`, each key of any payload is a column, so the rows wait on disk until `finish`."""

    columns: Sequence[str] | None = None
    header: bool = True

    @abstractmethod
    def make_row(self, cells: list[Any]) -> Any:
        """The cells in the form that `put_row` takes. Raises `BadRecord` if the format cannot hold them."""

    @abstractmethod
    def put_row(self, row: Any, missing: int) -> None:
        """Writes a row, and after it that many empty cells."""

    def put_header(self, row: Any) -> None:
        self.put_row(row, 0)

    def check_room(self, rows: int) -> None:
        """Raises if a file cannot have so many rows."""

    def check_columns(self) -> None:
        names = self.columns
        if names is not None and (isinstance(names, str) or not names or len(set(names)) < len(names)):
            raise UsageError("columns= is a list of different names.")
        if names and len(names) > MAX_COLUMNS:
            raise UsageError(f"columns= has more than {MAX_COLUMNS:,} names, which is the limit.")

    def start(self, stream: IO[bytes]) -> None:
        super().start(stream)
        self._keys: dict[Any, None] = dict.fromkeys(self.columns or ())
        self._header_due, self._count = self.header, 0
        self._waiting = None if self.columns else tempfile.TemporaryFile(dir=self.scratch_folder, prefix=".")  # noqa: SIM115

    def write(self, payload: Any) -> None:
        fields, keys = fields_of(payload), self._keys
        if fields is not None and (fields or keys):
            if not fields.keys() <= keys.keys():
                keys = self._widened(fields)
            cells = list(map(fields.get, keys))
        elif isinstance(payload, list | tuple) and (len(payload) == len(keys) if keys else not self.header):
            cells = list(payload)
        else:
            raise BadRecord(
                f"This {type(payload).__name__} is not a row. A row is a dict, a dataclass, or a list with "
                "one value for each of columns=."
            )
        self._add(cells)
        self._keys = keys

    def write_unparsed(self, text: str) -> None:
        """The text goes in the first column."""
        self._add([text])

    def _widened(self, fields: Mapping[Any, Any]) -> dict[Any, None]:
        new = [key for key in fields if key not in self._keys]
        if self.columns:
            raise BadRecord(
                f"The file has no column for {', '.join(map(repr, new))}. Add it, or drop the key in a step."
            )
        if len(self._keys) + len(new) > MAX_COLUMNS:
            raise BadRecord(f"The file would have more than {MAX_COLUMNS:,} columns, which is the limit.")
        self.make_row(list(map(as_text, new)))  # Raises if the header cannot hold a name.
        return self._keys | dict.fromkeys(new)

    def _add(self, cells: list[Any]) -> None:
        row = self.make_row(cells)
        self.check_room(self.header + self._count + 1)
        self._count += 1
        if self._waiting:
            pickle.dump((row, len(cells)), self._waiting)
        else:
            self._put(row, len(cells))

    def _put(self, row: Any, width: int) -> None:
        if self._header_due:
            self._put_header()
        self.put_row(row, max(len(self._keys) - width, 0))

    def _put_header(self) -> None:
        self.put_header(self.make_row(list(map(as_text, self._keys)) or ["text"]))
        self._header_due = False

    def _waiting_rows(self) -> Iterator[tuple[Any, int]]:
        if self._waiting:
            self._waiting.seek(0)
            for _ in range(self._count):
                yield pickle.load(self._waiting)

    def finish(self) -> None:
        for row, width in self._waiting_rows():
            self._put(row, width)
        if self._header_due and self._keys:
            self._put_header()
        if self._waiting:
            self._waiting.close()

    def close(self) -> None:
        if self._waiting:
            self._waiting.close()
