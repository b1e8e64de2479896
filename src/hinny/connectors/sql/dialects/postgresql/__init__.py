"""PostgreSQL, through psycopg."""

from hinny.connectors.sql.dialects.postgresql.connection import PostgreSQL

DIALECT = PostgreSQL
