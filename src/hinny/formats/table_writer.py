"""What the writers of tables share: turning payloads into rows under one header."""

import pickle
import tempfile
from abc import abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import IO, Any

from hinny.formats import limits
from hinny.formats.values import as_text
from hinny.formats.writer import Writer
from hinny.model.errors import BadRecord, UsageError
from hinny.model.values import fields_of

#: As many as a sheet holds.
MAX_COLUMNS = 16_384


@dataclass(kw_only=True)
class TableWriter(Writer):
    """Each key of any payload may be a column, so the rows wait on disk until `finish`."""

    columns: Sequence[str] | None = None
    header: bool = True

    def __post_init__(self) -> None:
        names = self.columns
        if names is not None and (type(names) is str or not 0 < len(set(names)) == len(names) <= MAX_COLUMNS):
            raise UsageError(f"columns= is a list of up to {MAX_COLUMNS:,} different names.")

    @abstractmethod
    def make_row(self, cells: list[Any], keys: Mapping[Any, None]) -> tuple[Any, int]:
        """The row as `put_table` takes it, and its size. Raises `BadRecord` if the format cannot hold it."""

    @abstractmethod
    def put_table(self, names: list[str], batches: Iterator[tuple[list[Any], int]]) -> None:
        """Each batch is some rows, and the number of empty cells that they lack at their end."""

    def start(self, stream: IO[bytes]) -> None:
        super().start(stream)
        self.keys: dict[Any, None] = dict.fromkeys(self.columns or ())
        self._rows, self._names = list[Any](), list[Any]()
        self._size = self._width = self._batches = self.count = 0
        waiting = tempfile.TemporaryFile(dir=self.scratch_folder, prefix=".")  # noqa: SIM115
        self._waiting = self.cleanup.enter_context(waiting)

    def add(self, payload: Any) -> None:
        fields, keys = payload if type(payload) is dict else fields_of(payload), self.keys
        if fields and [*fields] == self._names:
            self._add([*fields.values()], keys)
        elif fields is not None and (fields or keys):
            keys = keys if fields.keys() <= keys.keys() else self._widened(fields)
            self._add(list(map(fields.get, keys)), keys)
            self._names = [*keys]
        elif isinstance(payload, list | tuple) and (len(payload) == len(keys) if keys else not self.header):
            self._add(list(payload), keys)
        else:
            kinds = "a dict, a dataclass, a pydantic model, or a list with one value for each of columns="
            raise BadRecord(f"This {type(payload).__name__} is not a row. A row is {kinds}.")

    def write_unparsed(self, text: str) -> None:
        """The text goes in the first column."""
        self._add([text], self.keys)

    def _widened(self, fields: Mapping[Any, Any]) -> dict[Any, None]:
        new = [key for key in fields if key not in self.keys]
        if self.columns:
            listed = ", ".join(map(repr, new))
            raise BadRecord(f"The file has no column for {listed}. Add it, or drop the key in a step.")
        if len(self.keys) + len(new) > MAX_COLUMNS:
            raise BadRecord(f"The file would have more than {MAX_COLUMNS:,} columns, which is the limit.")
        self.make_row(list(map(as_text, new)), {})  # Raises if the header cannot hold a name.
        return self.keys | dict.fromkeys(new)

    def _add(self, cells: list[Any], keys: dict[Any, None]) -> None:
        row, size = self.make_row(cells, keys)
        if len(cells) != self._width or self._size > limits.CHUNK_SIZE:
            self._spill()
        self._rows.append(row)
        self.keys, self._width, self.count = keys, len(cells), self.count + 1
        self._size += size + 100

    def add_batch(self, rows: Any) -> None:
        """Rows that have all the columns, and are as `put_table` takes them."""
        self._spill()
        self._rows, self._width, self.count = rows, len(self.keys), self.count + len(rows)
        self._spill()

    def _spill(self) -> None:
        if self._rows:
            pickle.dump((self._rows, self._width), self._waiting)
            self._rows, self._size, self._batches = [], 0, self._batches + 1

    def finish(self) -> None:
        self._spill()
        self._waiting.seek(0)
        batches = (pickle.load(self._waiting) for _ in range(self._batches))
        names = list(map(as_text, self.keys)) or ["text"] * bool(self.count)
        self.put_table(names, ((rows, max(len(self.keys) - width, 0)) for rows, width in batches))
