"""The statements that a step makes, on one connection: alone, or several in one transaction."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any, TypeVar

from hinny.connectors.sql.connection import Connection, Executed, Output, as_dicts, check_heading
from hinny.connectors.sql.errors import Fault
from hinny.connectors.sql.statement import Statement, parse
from hinny.connectors.sql.statement_plans import StatementPlanner
from hinny.connectors.sql.values import standard
from hinny.model.errors import Unavailable, UsageError
from hinny.model.values import fields_of

T = TypeVar("T")
Outputs = str | Sequence[str] | Mapping[str, type | None]
# As SQL or JDBC writes a call, or the procedure alone.
_CALL = re.compile(r"\s*\{?\s*(?:call\s+)?(.*?)[\s;]*\}?\s*", re.I | re.S)


def parameters(params: Any, named: Mapping[str, Any]) -> Mapping[Any, Any]:
    fields = {} if params is None else fields_of(params)
    if fields is None:
        raise UsageError(f"Parameters are a dict with a value for each :name, not a {type(params).__name__}.")
    return {**fields, **named} if named else fields


def parse_write(text: str, database: str) -> Statement:
    statement = parse(text, database)
    if statement.verb in ("commit", "rollback", "start") or re.fullmatch(
        r"\s*begin(\s+(work|tran\w*|deferred|immediate|exclusive|isolation\b.*))*", statement.outline, re.S
    ):
        raise UsageError("hinny begins and ends each transaction. For several statements, use transaction().")
    return statement


def parse_call(text: str, database: str) -> Statement:
    match = _CALL.fullmatch(text)
    assert match
    return parse(match[1] if "(" in match[1] else f"{match[1]}()", database)


def execute(
    connection: Connection, statement: Statement, params: Mapping[Any, Any], returning: str | Sequence[str]
) -> Executed:
    keys = [returning] if isinstance(returning, str) else list(returning)
    if not all(isinstance(key, str) and re.fullmatch(r"\w+", key) for key in keys):
        raise UsageError(f"returning= takes plain names of columns, not {returning!r}.")
    # A definition has no parameters, and its colons, as in a trigger's :new, are its own.
    if not params and (not statement.names or statement.verb in ("create", "alter")):
        return connection.execute(statement.as_written(), None, keys)
    return connection.execute(*connection.bind(statement, params), keys)


def call(connection: Connection, statement: Statement, params: Mapping[Any, Any], out: Outputs) -> Executed:
    types = out if isinstance(out, Mapping) else dict.fromkeys([out] if isinstance(out, str) else out)
    if strays := [name for name in types if statement.names.count(name) != 1]:
        raise UsageError(
            f"out= names {strays[0]}, so the call must have :{strays[0]} once among its arguments."
        )
    outputs = {
        name: Output(name, connection.adapt(standard(params.get(name))), type) for name, type in types.items()
    }
    return connection.call(*connection.bind(statement, {**params, **outputs}))


def counting_planner(connection: Connection, statement: Statement) -> StatementPlanner:
    """A row's answer is the number of rows that it changed, unless that is one."""
    return StatementPlanner(connection, statement, int, exact=False)


class Statements:
    """What `Database.transaction` gives its function. A statement that raises is undone alone."""

    def __init__(self, connection: Connection) -> None:
        self._connection, self._database = connection, connection.address.kind
        self._is_lost = False
        connection.savepoint(first=True)

    def check(self) -> None:
        if self._is_lost:
            raise Unavailable(
                f"{self._connection.address} has ended the transaction, so nothing of it was written."
            )

    def _alone(self, work: Callable[[Connection], T]) -> T:
        self.check()
        connection = self._connection
        try:
            answer = work(connection)
            connection.savepoint(first=False)
        except Exception as error:
            self._is_lost = True
            if connection.fault(error) in (None, Fault.RECORD, Fault.SETUP):
                self._is_lost = not connection.undo()
            raise connection.explain(error) from None
        return answer

    def select(self, query: str, params: Any = None, /, **named: Any) -> Iterator[dict[str, Any]]:
        """Sees what the transaction has written. The rows are fetched all at once."""
        statement, values = parse_write(query, self._database), parameters(params, named)

        def work(connection: Connection) -> list[dict[str, Any]]:
            cursor = connection.run(*connection.bind(statement, values))
            return as_dicts(check_heading(connection.heading(cursor)), cursor.fetchall())

        return (row for row in self._alone(work))

    def execute(
        self, statement: str, params: Any = None, /, *, returning: str | Sequence[str] = (), **named: Any
    ) -> Executed:
        parsed, values = parse_write(statement, self._database), parameters(params, named)
        return self._alone(lambda connection: execute(connection, parsed, values, returning))

    def call(self, procedure: str, params: Any = None, /, *, out: Outputs = (), **named: Any) -> Executed:
        parsed, values = parse_call(procedure, self._database), parameters(params, named)
        return self._alone(lambda connection: call(connection, parsed, values, out))

    def execute_many(self, statement: str, rows: Iterable[Any], /) -> list[int]:
        """How many rows each changed. A bad row undoes them all."""
        parsed, payloads = parse_write(statement, self._database), list(rows)
        if not payloads:
            return []
        counts = dict(self._alone(lambda each: counting_planner(each, parsed)(payloads).send_all_or_none()))
        return [counts.get(position, 1) for position in range(len(payloads))]
