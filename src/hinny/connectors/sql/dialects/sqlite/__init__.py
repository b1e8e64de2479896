"""SQLite, through the standard library."""

from hinny.connectors.sql.dialects.sqlite.connection import SQLite

DIALECT = SQLite
