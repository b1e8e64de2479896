"""Writes JSON Lines, and JSON as one array with a record on each line."""

from typing import Any

from hinny.formats.values import as_json
from hinny.formats.writer import TextWriter


class JsonLinesWriter(TextWriter):
    appendable = True

    def add(self, payload: Any) -> None:
        self.put(as_json(payload) + "\n")


class JsonWriter(TextWriter):
    _before = "["

    def add(self, payload: Any) -> None:
        self.put(f"{self._before}\n{as_json(payload)}")
        self._before = ","

    def finish(self) -> None:
        self.put(f"{self._before.strip(',')}\n]\n")
