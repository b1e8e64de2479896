"""Single statements from steps and aggregators, on pooled connections."""

from __future__ import annotations

import os
import re
from collections.abc import Callable, Generator, Iterable, Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from itertools import islice
from typing import Any, Self, TypeVar

from hinny.connectors.sql.connecting import address_of
from hinny.connectors.sql.connection import Connection, Executed, as_dicts, check_heading
from hinny.connectors.sql.errors import Fault, Refused
from hinny.connectors.sql.pool import Pool, note_write_without_receipt
from hinny.connectors.sql.reads import Reads, digest
from hinny.connectors.sql.receipts import RECEIPTS, Receipt, find_outcome, prepare_receipts
from hinny.connectors.sql.source import check_fetch_size
from hinny.connectors.sql.statement import Statement, parse
from hinny.connectors.sql.statements import (
    Outputs,
    Statements,
    call,
    counting_planner,
    execute,
    parameters,
    parse_call,
    parse_write,
)
from hinny.connectors.sql.transaction import GroupWriter, transact
from hinny.model.call import is_trial
from hinny.model.errors import UsageError
from hinny.model.result import Result
from hinny.model.tables import Table

T = TypeVar("T")


class Database:
    """A database for steps to use. It connects when first used, and any number of threads may share it.

    Inside an aggregator each write has a receipt, and so happens once. Elsewhere it simply runs.
    """

    def __init__(self, url: str, *, pool_size: int = 10, receipts: bool = True) -> None:
        self._address, self._receipts = address_of(url), receipts
        self._pool = Pool(self._address, pool_size)

    def __repr__(self) -> str:
        return f"<Database {self._address}>"

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def close(self) -> None:
        """Closes the idle connections. A later call connects again."""
        self._pool.close()

    def probe(self) -> str:
        """Tries the login. Raises `Misconfigured` or `Unavailable`."""
        if self._address.kind == "sqlite" and not os.path.exists(self._address.path):
            return f"{self._address}: there is no such file yet"
        return self._pool.use(lambda connection: f"{self._address}: logged in")

    def _query(self, text: str) -> Statement:
        statement = parse(text, self._address.kind)
        if statement.changes_rows and statement.verb != "with":
            raise UsageError(
                f"Use execute() for {statement.action.upper()}. Its result has the returned rows."
            )
        return statement

    def _reads(self) -> Reads | None:
        return Reads.current(self._address.label) if self._receipts else None

    @contextmanager
    def _receipt(self, statement: Statement, values: object) -> Iterator[Receipt | None]:
        """Surrounds a write."""
        reads = self._reads()
        if reads is None or (receipt := Receipt.next()) is None:
            yield None
            note_write_without_receipt()
            return
        # If a repeat takes another branch, its statement must not pass for the one first made in its place.
        yield reads.attach(receipt.part(digest(statement.text)), values)
        reads.wrote()

    def _find_receipt(self, receipt_id: str) -> list[Any]:
        def work(connection: Connection) -> list[Any]:
            if not connection.has_receipts and not connection.describe(None, RECEIPTS):
                return []
            try:
                return find_outcome(connection, receipt_id)
            except Exception as error:
                if connection.fault(error) is not Fault.SETUP:
                    raise
                return []  # A user who may only read has written none.

        return self._pool.use(work)

    def one(self, query: str, params: Any = None, /, **named: Any) -> dict[str, Any] | None:
        """The query's row, or None if it has none. More than one is the record's failure."""
        statement, values, reads = self._query(query), parameters(params, named), self._reads()

        def work(connection: Connection) -> list[dict[str, Any]]:
            heading, rows = connection.first_rows(*connection.bind(statement, values), 2)
            return as_dicts(check_heading(heading), rows)

        if reads is None or (rows := reads.earlier(query, self._find_receipt)) is None:
            rows = self._pool.use(work)
            if reads:
                reads.note(query, rows)
        if len(rows) > 1:
            raise Refused("The lookup found more than one row. Narrow it, or use select().")
        return rows[0] if rows else None

    def select(
        self, query: str, params: Any = None, /, *, fetch_size: int = 1000, **named: Any
    ) -> Iterator[dict[str, Any]]:
        """Streams the query's rows. It takes none of the pool's slots, so its reader may make other calls."""
        rows = self._stream(self._query(query), parameters(params, named), check_fetch_size(fetch_size))
        return self._remembered(query, rows, reads) if (reads := self._reads()) else rows

    def _remembered(
        self, query: str, rows: Generator[dict[str, Any]], reads: Reads
    ) -> Iterator[dict[str, Any]]:
        if (earlier := reads.earlier(query, self._find_receipt)) is not None:
            yield from earlier
            return
        with closing(rows):
            first = list(islice(rows, max(reads.room, 0) + 1))
            reads.note(query, first)
            yield from first
            yield from rows

    def _stream(
        self, statement: Statement, params: Mapping[Any, Any], size: int
    ) -> Generator[dict[str, Any]]:
        def work(connection: Connection) -> Any:
            pages = connection.pages(*connection.bind(statement, params), size)
            return next(pages), pages

        connection, ((heading, rows), pages) = self._pool.take(work)
        finished = False
        try:
            check_heading(heading)
            while rows:
                yield from as_dicts(heading, rows)
                _, rows = next(pages, (heading, []))
            finished = next(pages, None) is None
        except Exception as error:
            raise connection.explain(error) from None
        finally:
            if finished:
                self._pool.give_back(connection)
            else:
                connection.close()

    def execute(
        self, statement: str, params: Any = None, /, *, returning: str | Sequence[str] = (), **named: Any
    ) -> Executed:
        """Runs and commits one statement. `returning` names the generated columns wanted from an insert."""
        parsed, values = parse_write(statement, self._address.kind), parameters(params, named)
        return self._write(parsed, values, lambda connection: execute(connection, parsed, values, returning))

    def call(self, procedure: str, params: Any = None, /, *, out: Outputs = (), **named: Any) -> Executed:
        """Calls a procedure, written like `close_day(:day, :total)`. `out` names its OUT parameters."""
        parsed, values = parse_call(procedure, self._address.kind), parameters(params, named)
        return self._write(parsed, values, lambda connection: call(connection, parsed, values, out))

    def _write(self, statement: Statement, values: object, run: Callable[[Connection], Executed]) -> Executed:
        def work(connection: Connection) -> Executed:
            def outcome() -> list[Any]:
                return list(vars(run(connection)).values())

            if re.match(rf"\s*(?:{connection.standalone})\b", statement.outline, re.S):
                return Executed(*self._run_alone(connection, receipt, outcome))
            return Executed(*transact(connection, receipt, outcome))

        with self._receipt(statement, values) as receipt:
            return self._pool.use(work, create=True)

    def _run_alone(self, connection: Connection, receipt: Receipt | None, run: Callable[[], Any]) -> Any:
        """For a statement that no transaction can hold. Its receipt follows it, before any later write."""
        if is_trial():
            return ()  # It could not be undone.
        if receipt:
            prepare_receipts(connection)
            if earlier := find_outcome(connection, receipt.id):
                return earlier[0]
        connection.limit_lock_waits(False)  # Given up half way, it could leave its work half done.
        try:
            outcome = run()
        except Exception as error:
            raise connection.explain(error, maybe_sent=True) from None
        return transact(connection, receipt, lambda: outcome) if receipt else outcome

    def execute_many(self, statement: str, rows: Iterable[Any], /, *, isolate: bool = False) -> list[Any]:
        """Runs the statement for each row in one transaction, and returns how many rows each changed.

        A bad row raises `Refused`, and nothing is written. With `isolate`, the others are written, and the
        bad row's entry is its `Refused`.
        """
        parsed, payloads = parse(statement, self._address.kind), list(rows)
        if not payloads:
            return []

        def work(connection: Connection) -> list[Any]:
            planner = counting_planner(connection, parsed)
            if isolate:
                answers = GroupWriter(connection).write(
                    len(payloads), lambda a, b: planner(payloads[a:b]), receipt
                )
                return answers or [None] * len(payloads)
            counts = dict(transact(connection, receipt, planner(payloads).send_all_or_none) or ())
            return list(map(counts.get, range(len(payloads))))

        with self._receipt(parsed, payloads) as receipt:
            return [1 if answer is None else answer for answer in self._pool.use(work)]

    def execute_together(self, statement: str, groups: Sequence[Any], rows: Table) -> bool:
        """For a sink's `write_together`: does what one `execute_many` for each group would, or nothing."""
        parsed = parse(statement, self._address.kind)

        def work(connection: Connection) -> bool:
            plan = counting_planner(connection, parsed).plan_at_once(rows)
            if plan is None or not plan.undoable:
                return False
            prepare_receipts(connection)
            receipts = [each and each.part(digest(parsed.text)) for each in map(Receipt.next, groups)]
            return GroupWriter(connection).write_together(plan, receipts)

        # Only on these does a commit cost more than a small group's rows.
        return self._receipts and self._address.kind in ("sqlite", "postgresql") and self._pool.use(work)

    def transaction(self, work: Callable[[Statements], T], /) -> T:
        """Calls `work` with what runs statements. They are committed if it returns, and undone if it raises.

        In an aggregator one receipt covers them all: a repeat gets the earlier answer, and no call of `work`.
        """

        def run(connection: Connection) -> T:
            answer = work(statements := Statements(connection))
            statements.check()
            return answer

        with self._receipt(parse("transaction", self._address.kind), None) as receipt:
            answer: T = self._pool.use(lambda each: transact(each, receipt, lambda: run(each)), create=True)
            return answer

    def prune_receipts(self, result: Result) -> int:
        """Deletes the receipts of an instance that can no longer repeat a group, and returns how many.

        An instance that can still be resumed keeps them all, so this is safe to call from any `on_complete`.
        """
        if not result.status.is_completed and (result.open or result.status.is_live):
            return 0
        statement = parse(
            f"DELETE FROM {RECEIPTS} WHERE job = :job AND instance_id = :id", self._address.kind
        )

        def work(connection: Connection) -> int:
            if not connection.describe(None, RECEIPTS):
                return 0
            bound = connection.bind(statement, {"job": result.job, "id": result.instance_id})
            return int(transact(connection, None, lambda: connection.execute(*bound, ()).affected_rows))

        return self._pool.use(work)
