"""Connects through psycopg."""

from __future__ import annotations

from typing import Any

import psycopg

from hinny import libpq
from hinny.connectors.sql.address import Address
from hinny.connectors.sql.dialects.postgresql.reading import ADAPTERS

KEEPALIVES = {"keepalives_idle": 30, "keepalives_interval": 10, "keepalives_count": 3}


def _arguments(address: Address) -> dict[str, Any]:
    login = {"user": address.user, "password": address.password, "host": address.host, "port": address.port}
    return {
        "fallback_application_name": "hinny",
        **KEEPALIVES,
        **{name: value for name, value in {**login, "dbname": address.database}.items() if value},
        **address.options,
    }


def log_in(address: Address) -> Any:
    return libpq.connect(
        {**_arguments(address), "cursor_factory": psycopg.RawCursor, "context": ADAPTERS}, address
    )
