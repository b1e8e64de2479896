"""The catalog of a home in PostgreSQL."""

from __future__ import annotations

import os
import re
from collections.abc import Iterable, Mapping, Sequence
from contextlib import ExitStack
from typing import Any

from hinny.libpq import psycopg
from hinny.masking import secrets
from hinny.model.errors import UsageError
from hinny.store.home import Home, IdTaken, Instance, Statement
from hinny.store.lease import Lease
from hinny.store.log import Changes, InstanceLog
from hinny.store.postgresql.connection import Connection
from hinny.store.postgresql.leases import Holder, RowLease, taken_over
from hinny.store.postgresql.log import TABLES, TableLog
from hinny.store.postgresql.schema import TAKE_TURN, Execute, migrate
from hinny.store.summary import Summary

_SCHEMA = re.compile(r"(?<=[?&])schema=([^&]*)&?")
# In turn, so that instances appear in the order of their numbers.
_CREATE = f"""WITH new AS (
        INSERT INTO instance (job, id, params, created_at, parent) SELECT ?, ?, ?, ?, ? FROM ({TAKE_TURN}) t
        ON CONFLICT DO NOTHING RETURNING number),
    leased AS (INSERT INTO lease SELECT 'instance ' || number, ?, ? FROM new),
    logged AS (INSERT INTO log SELECT number FROM new)
    INSERT INTO note SELECT * FROM new, unnest(?::text[], ?::bytea[])"""


def _read_url(url: str) -> tuple[dict[str, Any], str]:
    """psycopg's arguments, and the schema."""
    schema = found[1] if (found := _SCHEMA.search(url)) else "hinny"
    if not re.fullmatch(r"[a-z_][a-z0-9_]{0,62}", schema):
        raise UsageError(f"The home's schema={schema} must be small letters, digits and underscores.")
    try:
        rest = _SCHEMA.sub("", url).rstrip("?&").partition("://")[2]
        arguments: dict[str, Any] = psycopg.conninfo.conninfo_to_dict(f"postgresql://{rest}")
    except psycopg.Error:
        arguments = {}
    # Neither message may quote the URL, whose password cannot be told from the rest.
    if not arguments or "@" in f"{arguments.get('host')}{arguments.get('dbname')}":
        raise UsageError(
            "The home's URL cannot be read. Write postgresql://user:password@host:5432/database, with any "
            "@, / or % in the password as %40, %2F or %25."
        )
    secrets.register(arguments.get("password"))
    return arguments, schema


class DatabaseHome(Home):
    is_shared = True

    def __init__(self, url: str) -> None:
        arguments, self._schema = _read_url(url)
        self.location, self._shown = url, secrets.scrub(url)
        self._holder = Holder(
            lambda name, waits: Connection(
                {**arguments, "application_name": name}, self._schema, str(self), waits
            )
        )
        self._connection = self._holder.connection
        try:
            migrate(self._connection, self._schema, self._shown)
        except BaseException:
            self._holder.close()
            raise

    def __str__(self) -> str:
        return self._shown

    def disconnect(self) -> None:
        self._holder.close()

    def read(self, sql: str, parameters: Sequence[Any] = ()) -> list[Any]:
        return self._connection.query(sql, parameters)

    def execute(self, *statements: Statement, lease: Lease | None = None) -> None:
        def work(execute: Execute) -> None:
            query = "SELECT 1 FROM lease WHERE name = ? AND token = ? FOR SHARE"
            if isinstance(lease, RowLease) and not execute(query, [lease.name, lease.token]):
                raise taken_over(lease)
            for statement in statements:
                execute(*statement)

        self._connection.transaction(work)

    def named_lease(self, name: str) -> RowLease:
        return RowLease(self._holder, name)

    def create(
        self, summary: Summary, parent: int | None, notes: Mapping[str, bytes]
    ) -> tuple[Instance, InstanceLog, Lease]:
        self._holder.begin()
        notes = {**notes, "summary": summary.encode().encode()}
        with ExitStack() as undo:
            lease = undo.enter_context(RowLease(self._holder, "", os.urandom(12).hex()))
            held = [self._holder.id, lease.token]
            self.read(_CREATE, [*self._new_row(summary, parent), *held, list(notes), list(notes.values())])
            instance = self.find(summary.job, summary.id)
            lease.name = f"instance {instance and instance.number}"
            if instance is None or lease.is_lost():
                raise IdTaken(summary.job, summary.id)
            undo.pop_all()
        return instance, self._log(instance, lease, summary), lease

    def _log(self, instance: Instance, lease: Lease | None, new: Summary | None = None) -> TableLog:
        assert isinstance(lease, RowLease | None)
        return TableLog(self._connection, instance.number, f"The log of {instance.id} in {self}", lease, new)

    def _open_log(self, instance: Instance, lease: Lease | None) -> InstanceLog:
        return self._log(instance, lease)

    def _delete_log(self, instance: Instance) -> None:
        self.execute(*((f"DELETE FROM {table} WHERE instance = ?", [instance.number]) for table in TABLES))

    def put_log(self, instance: Instance, lease: Lease, contents: Iterable[Changes]) -> None:
        self._delete_log(instance)
        self.execute(("INSERT INTO log VALUES (?) ON CONFLICT DO NOTHING", [instance.number]))
        log = self._log(instance, lease, Summary(job=instance.job, id=instance.id))
        for changes in contents:
            log.write(changes, commit=True)

    def number_after(self, number: int) -> None:
        sequence = f"""pg_get_serial_sequence('"{self._schema}".instance', 'number')"""
        self.read(f"SELECT setval({sequence}, greatest(?, nextval({sequence})))", [number])
