"""Several statements in one transaction."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any, TypeVar

from hinny.connectors.sql.connection import Connection, Executed
from hinny.connectors.sql.errors import Fault, Refused
from hinny.connectors.sql.plans import StatementPlanner
from hinny.connectors.sql.source import check_heading
from hinny.connectors.sql.statement import Statement, parse
from hinny.connectors.sql.transaction import write_all
from hinny.model.errors import Unavailable, UsageError

T = TypeVar("T")
_ENDING = ("begin", "start", "commit", "rollback")


class Statements:
    """What `Database.transaction` gives its function. A statement that raises is undone alone."""

    def __init__(self, connection: Connection) -> None:
        self._connection, self._address = connection, connection.address
        self._is_lost = False
        connection.savepoint(first=True)

    def check(self) -> None:
        if self._is_lost:
            raise Unavailable(f"{self._address} has ended the transaction, so nothing of it was written.")

    def _parse(self, text: str) -> Statement:
        statement = parse(text, self._address.kind)
        if statement.verb in _ENDING and self._address.kind != "oracle":
            raise UsageError("The transaction ends when its function does, and not by a statement.")
        return statement

    def _alone(self, work: Callable[[], T]) -> T:
        self.check()
        try:
            answer = work()
            self._connection.savepoint(first=False)
        except Exception as error:
            self._is_lost = True
            if self._address.fault(error) not in (Fault.OUTAGE, Fault.AGAIN):
                self._is_lost = not self._connection.undo()
            raise self._address.explain(error) from None
        return answer

    def select(self, query: str, params: Mapping[str, Any] | None = None, /) -> Iterator[dict[str, Any]]:
        """Sees what the transaction has written. The rows are fetched all at once."""
        connection, statement = self._connection, self._parse(query)

        def work() -> list[dict[str, Any]]:
            cursor = connection.run(*connection.bind(statement, params or {}))
            heading = check_heading(connection.heading(cursor))
            return [dict(zip(heading, row, strict=True)) for row in cursor.fetchall()]

        return (row for row in self._alone(work))

    def execute(
        self, statement: str, params: Mapping[str, Any] | None = None, /, *, returning: Sequence[str] = ()
    ) -> Executed:
        connection, parsed = self._connection, self._parse(statement)
        if not all(key.isidentifier() for key in returning):
            raise UsageError(f"returning= takes plain names of columns, not {returning!r}.")
        return self._alone(lambda: connection.execute(*connection.bind(parsed, params or {}), returning))

    def execute_many(self, statement: str, rows: Iterable[Any], /) -> list[int]:
        """How many rows each changed. A bad row undoes them all."""
        parsed, payloads = self._parse(statement), list(rows)

        def work() -> list[int]:
            plan = StatementPlanner(self._connection, parsed, counts=True)(payloads)
            answers = plan.refused or dict(write_all(self._connection, plan))
            if refused := next((each for each in answers.values() if isinstance(each, Refused)), None):
                raise refused
            return [int(answers.get(position, 1)) for position in range(len(payloads))]  # type: ignore[arg-type]

        return self._alone(work) if payloads else []
