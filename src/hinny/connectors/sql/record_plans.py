"""Plans records that have several rows, in one table or more. All of a record's rows land, or none."""

from __future__ import annotations

from bisect import bisect_left
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, NamedTuple

from hinny.connectors.sql.errors import Refused
from hinny.connectors.sql.plans import Plan, Planner, Run
from hinny.masking.secrets import scrub
from hinny.model.errors import BadRecord, Misconfigured, Skip, Stop, Unavailable
from hinny.model.values import fields_of

RowsOf = Callable[[Any], Any]


class Part(NamedTuple):
    """What one sink writes of each record. Without `rows_of`, the payload is its one row."""

    name: str
    planner: Planner
    rows_of: RowsOf | None

    def rows(self, payload: Any) -> list[Any]:
        if self.rows_of is None:
            return [payload]
        try:
            rows = self.rows_of(payload)
            if fields_of(rows) is not None:
                return [rows]
            if isinstance(rows, str | bytes) or not isinstance(rows, Iterable):
                raise Refused(
                    f"rows= gave {type(rows).__name__}. It gives a list of rows, which may be empty."
                )
            return list(rows)
        except (Refused, Skip, Stop, Unavailable, Misconfigured):
            raise
        except Exception as error:  # As a refusal, the receipt can hold it.
            cause = "" if isinstance(error, BadRecord) else f"rows= raised {type(error).__name__}: "
            raise Refused(scrub(f"{cause}{error}")) from error


class RecordPlanner(Planner):
    def __init__(self, parts: Sequence[Part]) -> None:
        self._parts = parts

    def plan(self, payloads: list[Any]) -> Plan:
        refused: dict[int, Exception] = {}
        rows: dict[int, list[list[Any]]] = {}
        for position, payload in enumerate(payloads):
            try:
                rows[position] = [part.rows(payload) for part in self._parts]
            except (Refused, Skip) as error:
                refused[position] = error
        while True:
            positions = [position for position in rows if position not in refused]
            runs = list(self._runs([rows[at] for at in positions], positions, refused))
            if refused.keys().isdisjoint(positions):
                break
        run = Run(positions, lambda start, stop: self._send(runs, start, stop), has_one_row_each=False)
        return Plan([run], refused)

    def _runs(
        self, rows: list[list[list[Any]]], positions: list[int], refused: dict[int, Exception]
    ) -> Iterator[tuple[Part, Run]]:
        """Each part's runs, with the index of each row's record as its position. Notes refused records."""
        for number, part in enumerate(self._parts):
            owners = [index for index, each in enumerate(rows) for _ in each[number]]
            plan = part.planner.plan([row for each in rows for row in each[number]])
            if not plan.undoable:
                raise Misconfigured(
                    f"{part.name} writes a table without transactions, so it cannot undo part of a record."
                )
            for at, error in sorted(plan.refused.items()):
                refused.setdefault(positions[owners[at]], error)
            yield from ((part, Run([owners[at] for at in run.positions], run.send)) for run in plan.runs)

    def _send(self, runs: list[tuple[Part, Run]], start: int, stop: int) -> list[Any]:
        returned: dict[int, dict[str, Any]] = {}
        for part, run in runs:
            first, last = bisect_left(run.positions, start), bisect_left(run.positions, stop)
            for index, answer in run.answers(first, last) if first < last else ():
                if isinstance(answer, Refused):
                    raise answer  # So that the record's other rows are undone.
                if part.rows_of:
                    returned.setdefault(index, {}).setdefault(part.name, []).append(answer)
                else:
                    returned.setdefault(index, {})[part.name] = answer
        answers = list(map(returned.get, range(start, stop)))
        return answers if len(self._parts) > 1 else [each and each[self._parts[0].name] for each in answers]
