"""Finds the dialect for an address, and connects."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from importlib import import_module
from typing import Any

from hinny.connectors.sql.address import SCHEMES, Address
from hinny.connectors.sql.connection import Connection
from hinny.connectors.sql.errors import Fault
from hinny.masking import secrets
from hinny.model.errors import HinnyError, Misconfigured, MissingExtra, Unavailable, UsageError, needs_extra

#: For each dialect, the extra that installs what it imports.
_EXTRAS = {
    "postgresql": "postgres",
    "mysql": "mysql",
    "oracle": "oracle",
    "sqlserver": "mssql",
    "firebird": "firebird",
}


def address_of(url: Any) -> Address:
    """Refuses a mistyped scheme where the job is defined, and not at its first write."""
    address = Address(url)
    if address.kind == "general":
        try:
            dialect_of(address).check(address)
        except MissingExtra as error:
            raise UsageError(f"{SCHEMES}, not {address.scheme}://. For another database: {error}") from None
    return address


def dialect_of(address: Address) -> type[Connection]:
    with needs_extra(_EXTRAS.get(address.kind, "sqlalchemy")):
        dialect: type[Connection] = import_module(f"hinny.connectors.sql.dialects.{address.kind}").DIALECT
    return dialect


def connect(address: Address, *, create: bool = False) -> Connection:
    """`create` allows a database that is a file to be created."""
    dialect = dialect_of(address)
    try:
        return dialect.open(address, create=create)
    except HinnyError:
        raise
    except Exception as error:
        fault, _, message = dialect.diagnose(error) or (Fault.SETUP, None, str(error))
        kind = Misconfigured if fault in (Fault.SETUP, Fault.RECORD) else Unavailable
        raise kind(secrets.scrub(f"Cannot connect to {address}: {message}")) from None


@contextmanager
def connected(address: Address, *, create: bool = False) -> Iterator[Connection]:
    """A connection for the block, whose errors are explained."""
    connection = connect(address, create=create)
    try:
        yield connection
    except Exception as error:
        raise connection.explain(error) from None
    finally:
        connection.close()
