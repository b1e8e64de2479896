"""The Database connector."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator, Mapping
from contextlib import closing
from itertools import islice
from typing import Any

from hinny.connectors import sql
from hinny.connectors.sql.statement import parse
from hinny.engine import Halted, JobState
from hinny.front.triggers import Schedule
from hinny.model.errors import StoreError
from hinny.model.result import Result
from hinny.model.source import Loading
from hinny.mule.compiler.compiler import Compiler, located
from hinny.mule.compiler.expressions import PAYLOAD
from hinny.mule.compiler.table import ERROR_TYPES, mule4
from hinny.mule.elements import jdbc, procedures
from hinny.mule.elements.scheduler import strategy_of
from hinny.mule.reading.markup import Node
from hinny.mule.running.starter import Launch, Scheduled, Starter
from hinny.mule.runtime.documents import Document
from hinny.mule.runtime.errors import MuleError, failure
from hinny.mule.runtime.event import AnyCase, Event, Expression, Processor
from hinny.mule.runtime.records import rows_of, single_valued
from hinny.mule.runtime.spools import hold_items, in_groups
from hinny.mule.runtime.visit import Visit, log, pause
from hinny.watermarks import Watermark

_CONNECTIONS = [
    f"{kind}-connection" for kind in ("generic", "my-sql", "oracle", "mssql", "derby", "data-source")
]
_NAME = re.compile(r'[\w$."`\[\]]+')
_ROWS_IN_A_CALL = 2000
#: JDBC's count for a statement that failed.
_NOT_WRITTEN = -3


def _classify(error: Exception) -> str:
    text = str(error).lower()
    if "cannot connect" in text:
        return "CONNECTIVITY"
    is_syntax = re.search(
        r"syntax|no such (table|column)|does(n't| not) exist|has no (table|column)|unknown column", text
    )
    return "BAD_SQL_SYNTAX" if is_syntax else "QUERY_EXECUTION"


ERROR_TYPES["db"] = "DB", _classify


@mule4.config("db:config")
def _config(compiler: Compiler, node: Node) -> sql.Database:
    node.drop("data-types")
    return jdbc.database(compiler, node, node.need_child(*_CONNECTIONS))


class Operation:
    """What the operations of both versions share."""

    def __init__(self, compiler: Compiler, node: Node, *configs: str) -> None:
        self.node, self._database = node, compiler.config(node, *configs)
        self.url = jdbc.url_of(compiler, self._database)
        self._as_row = jdbc.as_row if self.url.startswith("postgres") else AnyCase
        # Values are converted to the types that the columns have.
        node.drop("parameter-types")
        node.ignore("queryTimeout", "queryTimeoutUnit", "fetchSize", "streaming")
        action = node.choice(
            "transactionalAction", ("JOIN_IF_POSSIBLE", "ALWAYS_JOIN", "NOT_SUPPORTED"), "JOIN_IF_POSSIBLE"
        )
        self._joins, self._must_join = action != "NOT_SUPPORTED", action == "ALWAYS_JOIN"
        compiler.usage.databases += [self._database] * self._joins

    def database(self, event: Event) -> Any:
        if self._joins and event.transaction and event.transaction[0] is self._database:
            return event.transaction[1]
        if self._must_join:
            raise failure("MULE:TRANSACTION", "ALWAYS_JOIN needs a transaction, and none is active.")
        return self._database

    def select(self, event: Event, query: str, params: Mapping[str, Any], most: int) -> Any:
        with closing(self.database(event).select(query, params)) as rows:
            return hold_items(map(self._as_row, islice(rows, most or None)))

    def execute_script(self, event: Event, script: str) -> list[int]:
        return [self.database(event).execute(each).affected_rows for each in _statements_in(script)]

    def execute_many(self, event: Event, statement: str, rows: Any) -> list[int]:
        """In an aggregator, a bad row fails its own record and the others are written."""
        database, members = self.database(event), event.members
        if not members or members.is_guarded or not members.are(rows):
            counts: list[int] = database.execute_many(statement, rows)
            return counts
        counts = [_NOT_WRITTEN] * len(rows)
        is_whole = type(rows) is list and len(rows) <= _ROWS_IN_A_CALL and not members.outcomes
        groups = (zip(*group, strict=True) for group in in_groups(members.standing(rows), _ROWS_IN_A_CALL))
        for positions, chosen in [(range(len(rows)), rows)] if is_whole else groups:
            answers = database.execute_many(statement, chosen, isolate=True)
            for position, answer in zip(positions, answers, strict=True):
                if type(answer) is int:
                    counts[position] = answer
                else:
                    members.fail(position, located(answer, self.node))
        return counts


def _statement(compiler: Compiler, node: Node) -> Callable[[Event], str]:
    if not (text := node.child_text("sql")):
        raise node.refusal(f"<{node.tag}> needs a statement in <db:sql>.")
    return compiler.expressions.text(node, text)


def _parameters(compiler: Compiler, node: Node, *others: str) -> Callable[[Event], Mapping[str, Any]]:
    text, written = node.child_text("input-parameters"), node.child_text("sql") or ""
    if "#[" not in written:
        needed = [name for name in parse(written, "postgresql").names if name not in others]
        compiler.expressions.check_fields(node, text, needed, "input-parameters")
    return compiler.expressions.fields(node, text)


@mule4.processor("db:select", "db:query-single")
def _select(compiler: Compiler, node: Node) -> Processor:
    operation, query = Operation(compiler, node, "db:config"), _statement(compiler, node)
    params = _parameters(compiler, node)
    most = compiler.expressions.number(node, "maxRows", 0)

    def run(event: Event) -> None:
        if node.name == "select":
            event.set_message(operation.select(event, query(event), params(event), max(most(event), 0)))
        else:
            event.set_message(next(iter(operation.select(event, query(event), params(event), 1)), {}))

    return run


@mule4.processor("db:insert", "db:update", "db:delete", "db:execute-ddl")
def _execute(compiler: Compiler, node: Node) -> Processor:
    operation, statement = Operation(compiler, node, "db:config"), _statement(compiler, node)
    params = _parameters(compiler, node)
    named = node.child("auto-generated-keys-column-names")
    keys = [each.need("value") for each in named.all("auto-generated-keys-column-name")] if named else []
    wants_keys = node.flag("autoGenerateKeys")

    def run(event: Event) -> None:
        done = operation.database(event).execute(statement(event), params(event), returning=keys)
        if node.name in ("delete", "execute-ddl"):
            event.set_message(done.affected_rows)
            return
        generated = {
            "GENERATED_KEY" if key == "insert_id" else key: value
            for key, value in done.generated_keys.items()
        }
        event.set_message(
            {"affectedRows": done.affected_rows, "generatedKeys": generated if wants_keys else {}}
        )

    return run


@mule4.processor("db:bulk-insert", "db:bulk-update", "db:bulk-delete")
def _bulk(compiler: Compiler, node: Node) -> Processor:
    operation, statement = Operation(compiler, node, "db:config"), _statement(compiler, node)
    rows = compiler.expressions.rows(node, node.child_text("bulk-input-parameters"))

    def run(event: Event) -> None:
        event.set_message(operation.execute_many(event, statement(event), rows_of(rows(event))))

    if rows is PAYLOAD and "#[" not in (node.child_text("sql") or ""):
        compiler.together[run] = lambda *them: operation.database(Event()).execute_together(
            statement(Event()), *them
        )
    return run


@mule4.processor("db:stored-procedure")
def _procedure(compiler: Compiler, node: Node) -> Processor:
    operation, statement = Operation(compiler, node, "db:config"), _statement(compiler, node)
    outputs: dict[str, str] = {}
    both: dict[str, Expression] = {}
    for holder in node.all("output-parameters"):
        for each in holder.all("output-parameter"):
            outputs[each.need("key")] = each.fixed("type") + each.fixed("customType")
    for holder in node.all("in-out-parameters"):
        for each in holder.all("in-out-parameter"):
            both[each.need("key")] = compiler.expressions.plain(each, each.need("value"))
    params = _parameters(compiler, node, *outputs, *both)
    outputs = dict.fromkeys(both, "") | outputs

    def run(event: Event) -> None:
        values = {**params(event), **single_valued({name: value(event) for name, value in both.items()})}
        event.set_message(
            procedures.call(operation.database(event), operation.url, statement(event), values, outputs)
        )

    return run


def _statements_in(script: str) -> Iterator[str]:
    outline, start = parse(script, "postgresql").outline, 0
    for end in [*(found.start() for found in re.finditer(";", outline)), len(outline)]:
        if outline[start:end].strip():
            yield script[start:end]
        start = end + 1


@mule4.processor("db:execute-script")
def _script(compiler: Compiler, node: Node) -> Processor:
    operation, file = Operation(compiler, node, "db:config"), node.fixed("file")
    text = compiler.properties.get(f"file::{file}") if file else None
    script = _statement(compiler, node) if text is None else lambda event: str(text)

    return lambda event: event.set_message(operation.execute_script(event, script(event)))


class _OnTableRow(Scheduled):
    def __init__(self, schedule: Schedule, operation: Operation, table: str, column: str) -> None:
        super().__init__(schedule)
        self._operation, self._table, self._column = operation, table, column

    def _select(self, rest: str = "", mark: Any = None) -> Any:
        return self._operation.select(Event(), f"SELECT * FROM {self._table} {rest}", {"mark": mark}, 0)

    def _fire(self, flow: Launch, row: Any) -> None:
        """A row on which the flow fails holds up no other, and does not come again."""
        pause()
        try:
            flow.run(Event(row))
        except MuleError as error:
            if error.fault:
                raise
            log.error("%s", error)
            Visit.current().errors.append(error)
            flow.reports.note(f"failed-{self._table}", f"The flow failed on a row of {self._table}.", error)

    def _poll(self, flow: Launch, state: JobState) -> None:
        """If an outage or a signal cuts it short, the mark still passes the rows that are done."""
        column, cut_short = self._column, None
        asking, noting = (Watermark(column).poll(Loading(state)) for _ in range(2))
        where = "" if asking.since is None else f"WHERE {column} >= :mark OR {column} IS NULL"
        rows = self._select(f"{where} ORDER BY {column}", asking.since)
        for row, is_new in zip(rows, [asking.is_new(row[column], row) for row in rows], strict=True):
            if is_new and not cut_short:
                try:
                    self._fire(flow, row)
                except (MuleError, Halted) as error:
                    cut_short = error
            if not (is_new and cut_short):
                noting.is_new(row[column], row)
        noting.finish()
        state.save()
        if cut_short:
            raise cut_short

    def once(self, flow: Launch, payload: Document | None) -> list[Result]:
        if payload is not None:
            return super().once(flow, payload)
        try:
            with JobState(flow.keys.home, flow.owner) as state:
                if self._column:
                    self._poll(flow, state)
                else:
                    for row in self._select():
                        self._fire(flow, row)
        except StoreError:
            raise
        except Exception as error:
            raise located(error, self._operation.node) from None
        return []


@mule4.source("db:listener")
def _listener(compiler: Compiler, node: Node) -> Starter:
    node.ignore("idColumn", "primaryNodeOnly")
    table, column = node.need("table"), node.fixed("watermarkColumn")
    if not all(_NAME.fullmatch(name) for name in (table, column) if name):
        raise node.refusal("table and watermarkColumn take plain names.")
    operation = Operation(compiler, node, "db:config")
    compiler.usage.is_unordered = True
    return _OnTableRow(strategy_of(node), operation, table, column)
