"""Single statements from steps and aggregators, on pooled connections."""

from __future__ import annotations

import os
import re
import threading
import weakref
from collections.abc import Callable, Generator, Iterable, Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from itertools import islice
from typing import Any, Self, TypeVar

from hinny.connectors.sql import receipts
from hinny.connectors.sql.address import Address
from hinny.connectors.sql.connection import Connection, Executed
from hinny.connectors.sql.errors import Fault, Refused
from hinny.connectors.sql.plans import StatementPlanner
from hinny.connectors.sql.reads import Reads, digest
from hinny.connectors.sql.receipts import Receipt
from hinny.connectors.sql.source import check_fetch_size, check_heading
from hinny.connectors.sql.statement import Statement, parse
from hinny.connectors.sql.statements import Statements
from hinny.connectors.sql.transaction import GroupWriter, transact, write_all
from hinny.connectors.sql.values import as_mapping
from hinny.model.errors import BadRecord, Unavailable, UsageError
from hinny.model.result import Result

T = TypeVar("T")


def _close_all(idle: list[Connection], owner: int) -> None:
    # A forked child must not hang up its parent's connections.
    while os.getpid() == owner:
        try:
            idle.pop().close()
        except IndexError:
            return


def _params(params: Any, named: dict[str, Any]) -> Mapping[Any, Any]:
    fields = {} if params is None else as_mapping(params)
    if fields is None:
        raise UsageError(f"Parameters are a dict with a value for each :name, not a {type(params).__name__}.")
    return {**fields, **named} if named else fields


class Database:
    """A database for steps to use. It connects when first used, and any number of threads may share it.

    Inside an aggregator each write has a receipt, and so happens once. Elsewhere it simply runs.
    """

    def __init__(self, url: str, *, pool_size: int = 10, receipts: bool = True) -> None:
        if isinstance(pool_size, bool) or not isinstance(pool_size, int) or pool_size < 1:
            raise UsageError(f"pool_size={pool_size!r}: give a whole number from 1 up.")
        self._address, self._pool_size, self._receipts = Address(url), pool_size, receipts
        self._start_pool()

    def _start_pool(self) -> None:
        self._idle: list[Connection] = []
        self._slots = threading.BoundedSemaphore(self._pool_size)
        self._process = os.getpid()
        weakref.finalize(self, _close_all, self._idle, self._process)

    def __repr__(self) -> str:
        return f"<Database {self._address}>"

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def close(self) -> None:
        """Closes the idle connections. A later call connects again."""
        _close_all(self._idle, self._process)

    def _start(
        self, work: Callable[[Connection], T], *, create: bool = False, streams: bool = False
    ) -> tuple[Connection, T]:
        """Does `work` on a connection, which is then the caller's to put back."""
        while True:
            try:
                connection, reused = self._idle.pop(), True
            except IndexError:
                connection, reused = self._address.connect(create=create), False
            try:
                return connection, work(connection)
            except Exception as error:
                explained = self._address.explain(error)
                if isinstance(explained, BadRecord) and not streams:
                    self._idle.append(connection)
                    raise explained from None
                connection.close()
                if not isinstance(explained, Unavailable):
                    raise explained from None
                self.close()
                # The server may just have dropped a connection that lay idle.
                if not reused or explained.maybe_sent:
                    raise explained from None
            except BaseException:
                connection.close()
                raise

    def _use(self, work: Callable[[Connection], T], *, create: bool = False) -> T:
        if self._process != os.getpid():
            self._start_pool()
        with self._slots:
            connection, answer = self._start(work, create=create)
            self._idle.append(connection)
            return answer

    def _query(self, text: str) -> Statement:
        statement = parse(text, self._address.kind)
        if statement.verb in ("insert", "update", "delete", "merge", "replace"):
            raise UsageError(f"Use execute() for {statement.verb.upper()}. Its result has the returned rows.")
        return statement

    def _reads(self) -> Reads | None:
        return Reads.current(self._address.label) if self._receipts else None

    @contextmanager
    def _receipt(self, statement: Statement, values: object) -> Iterator[Receipt | None]:
        """Surrounds a write."""
        reads = self._reads()
        if reads is None or (receipt := Receipt.next()) is None:
            yield None
            return
        # If a repeat takes another branch, its statement must not pass for the one first made in its place.
        yield reads.attach(receipt.part(digest(statement.text)), values)
        reads.wrote()

    def _find_receipt(self, receipt_id: str) -> list[Any]:
        def work(connection: Connection) -> list[Any]:
            if not connection.has_receipts and not connection.describe(None, receipts.TABLE):
                return []
            try:
                return receipts.find(connection, receipt_id)
            except Exception as error:
                if self._address.fault(error) is not Fault.SETUP:
                    raise
                return []  # A user who may only read has written none.

        return self._use(work)

    def one(self, query: str, params: Any = None, /, **named: Any) -> dict[str, Any] | None:
        """The query's row, or None if it has none. More than one is the record's failure."""
        statement, values, reads = self._query(query), _params(params, named), self._reads()

        def work(connection: Connection) -> list[dict[str, Any]]:
            heading, rows = connection.first_rows(*connection.bind(statement, values), 2)
            return [dict(zip(check_heading(heading), row, strict=True)) for row in rows]

        if reads is None or (rows := reads.earlier(query, self._find_receipt)) is None:
            rows = self._use(work)
            if reads:
                reads.note(query, rows)
        if len(rows) > 1:
            raise Refused("The lookup found more than one row. Narrow it, or use select().")
        return rows[0] if rows else None

    def select(
        self, query: str, params: Any = None, /, *, fetch_size: int = 1000, **named: Any
    ) -> Iterator[dict[str, Any]]:
        """Streams the query's rows. It takes none of the pool's slots, so its reader may make other calls."""
        rows = self._stream(self._query(query), _params(params, named), check_fetch_size(fetch_size))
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

        if self._process != os.getpid():
            self._start_pool()
        connection, ((heading, rows), pages) = self._start(work, streams=True)
        finished = False
        try:
            check_heading(heading)
            while rows:
                yield from (dict(zip(heading, row, strict=True)) for row in rows)
                _, rows = next(pages, (heading, []))
            finished = next(pages, None) is None
        except Exception as error:
            raise self._address.explain(error) from None
        finally:
            if finished and len(self._idle) < self._pool_size:
                self._idle.append(connection)
            else:
                connection.close()

    def execute(
        self, statement: str, params: Any = None, /, *, returning: str | Sequence[str] = (), **named: Any
    ) -> Executed:
        """Runs and commits one statement. `returning` names the generated columns wanted from an insert."""
        parsed, values = parse(statement, self._address.kind), _params(params, named)
        keys = [returning] if isinstance(returning, str) else list(returning)
        if not all(isinstance(key, str) and re.fullmatch(r"\w+", key) for key in keys):
            raise UsageError(f"returning= takes plain names of columns, not {returning!r}.")
        if parsed.verb in ("commit", "rollback", "start") or parsed.outline.strip() == "begin":
            raise UsageError("Each call is a transaction of its own, so it cannot begin or end one.")

        def work(connection: Connection) -> Executed:
            # A definition has no parameters, and its colons, as in a trigger's :new, are its own.
            as_written = not values and (not parsed.names or parsed.verb in ("create", "alter"))
            text, bound = (parsed.as_written(), None) if as_written else connection.bind(parsed, values)

            def run() -> tuple[Any, ...]:
                executed = connection.execute(text, bound, keys)
                return executed.affected_rows, executed.generated_keys, executed.rows

            if not re.match(rf"\s*(?:{connection.standalone})\b", parsed.outline, re.S):
                return Executed(*transact(connection, receipt, run))
            return Executed(*self._run_alone(connection, receipt, run))

        with self._receipt(parsed, values) as receipt:
            return self._use(work, create=True)

    def _run_alone(self, connection: Connection, receipt: Receipt | None, run: Callable[[], Any]) -> Any:
        """For a statement that no transaction can hold. Its receipt follows it, before any later write."""
        if receipt:
            receipts.prepare(connection)
            if earlier := receipts.find(connection, receipt.id):
                return earlier[0]
        try:
            outcome = run()
        except Exception as error:
            raise self._address.explain(error, maybe_sent=True) from None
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
            planner = StatementPlanner(connection, parsed, counts=True)
            if isolate:
                return GroupWriter(connection).write(payloads, planner, receipt) or [None] * len(payloads)

            def all_or_nothing() -> list[tuple[int, Any]]:
                answers = list(plan.refused.items()) or write_all(connection, plan)
                for _, answer in answers:
                    if isinstance(answer, Refused):
                        raise answer
                return answers

            plan = planner(payloads)
            answers = dict(transact(connection, receipt, all_or_nothing) or ())
            return list(map(answers.get, range(len(payloads))))

        with self._receipt(parsed, payloads) as receipt:
            return [1 if answer is None else answer for answer in self._use(work)]

    def transaction(self, work: Callable[[Statements], T], /) -> T:
        """Calls `work` with what runs statements. They are committed if it returns, and undone if it raises.

        In an aggregator one receipt covers them all: a repeat gets the earlier answer, and no call of `work`.
        """

        def run(connection: Connection) -> T:
            answer = work(statements := Statements(connection))
            statements.check()
            return answer

        with self._receipt(parse("transaction", self._address.kind), None) as receipt:
            answer: T = self._use(lambda each: transact(each, receipt, lambda: run(each)), create=True)
            return answer

    def prune_receipts(self, result: Result) -> int:
        """Deletes the receipts of an instance that can no longer repeat a group, and returns how many.

        An instance that can still be resumed keeps them all, so this is safe to call from any `on_complete`.
        """
        if not result.status.is_completed and (result.open or result.status.is_live):
            return 0
        statement = parse(
            f"DELETE FROM {receipts.TABLE} WHERE job = :job AND instance_id = :id", self._address.kind
        )

        def work(connection: Connection) -> int:
            if not connection.describe(None, receipts.TABLE):
                return 0
            bound = connection.bind(statement, {"job": result.job, "id": result.instance_id})
            return int(transact(connection, None, lambda: connection.execute(*bound, ()).affected_rows))

        return self._use(work)
