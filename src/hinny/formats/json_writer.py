"""Writes JSON and JSON Lines."""

from dataclasses import dataclass
from typing import IO, Any

from hinny.formats.values import as_json
from hinny.formats.writer import TextWriter


@dataclass(kw_only=True)
class JsonLinesWriter(TextWriter):
    appendable = True

    def write(self, payload: Any) -> None:
        self.put(as_json(payload) + "\n")


@dataclass(kw_only=True)
class JsonWriter(TextWriter):
    """One array, with a record on each line."""

    def start(self, stream: IO[bytes]) -> None:
        super().start(stream)
        self.put("[")
        self._comma = ""

    def write(self, payload: Any) -> None:
        self.put(f"{self._comma}\n{as_json(payload)}")
        self._comma = ","

    def finish(self) -> None:
        self.put("\n]\n")
