"""Connects through psycopg. A server on another machine is verified unless the user says otherwise."""

from __future__ import annotations

import os
import re
import ssl
from configparser import ConfigParser
from pathlib import Path
from typing import Any

import psycopg

from hinny.connectors.sql.address import Address, is_local
from hinny.connectors.sql.dialects.postgresql.reading import ADAPTERS
from hinny.masking import secrets
from hinny.model.errors import Misconfigured

KEEPALIVES = {"keepalives_idle": 30, "keepalives_interval": 10, "keepalives_count": 3}
_TLS_ADVICE = (
    "A server that is not on this machine is verified before it gets the password. Add ?sslrootcert=FILE to "
    "the URL to name its certificate authority. ?sslmode=require encrypts without verifying, and "
    "?sslmode=disable does neither; so does PGSSLMODE."
)


def _arguments(address: Address) -> dict[str, Any]:
    login = {"user": address.user, "password": address.password, "host": address.host, "port": address.port}
    return {
        "connect_timeout": 10,
        "fallback_application_name": "hinny",
        **KEEPALIVES,
        **{name: value for name, value in {**login, "dbname": address.database}.items() if value},
        **address.options,
        "client_encoding": "utf8",
    }


def _default_tls(given: dict[str, Any]) -> dict[str, Any]:
    """What to add so that the server is verified. Nothing, if it is local or the user has chosen."""
    service = given.get("service") or os.environ.get("PGSERVICE")
    services = ConfigParser(interpolation=None, strict=False)
    if service:
        folder = os.environ.get("PGSYSCONFDIR", "/etc/postgresql-common")
        services.read(
            [f"{folder}/pg_service.conf", os.environ.get("PGSERVICEFILE") or Path.home() / ".pg_service.conf"]
        )
    known = {**(services[service] if service and service in services else {}), **given}

    def setting(name: str) -> str:
        return str(known.get(name) or os.environ.get(f"PG{name.upper()}", ""))

    is_known = not service or service in services
    if setting("sslmode") or (
        is_known and all(map(is_local, f"{setting('host')},{setting('hostaddr')}".split(",")))
    ):
        return {}
    folder = os.path.join(os.environ["APPDATA"], "postgresql") if os.name == "nt" else "~/.postgresql"
    if setting("sslrootcert") or os.path.exists(os.path.expanduser(f"{folder}/root.crt")):
        return {"sslmode": "verify-full"}
    # The OpenSSL in psycopg's wheel does not know where this system keeps its authorities.
    authorities = ssl.get_default_verify_paths().cafile or "system" * (psycopg.pq.version() >= 160000)
    return {"sslmode": "verify-full", "sslrootcert": authorities or None}


def log_in(address: Address) -> Any:
    secrets.register(os.environ.get("PGPASSWORD"))
    tls = _default_tls(given := _arguments(address))
    # Nothing is prepared, since a pooler in between may hand each transaction another session.
    given |= {"prepare_threshold": None, "cursor_factory": psycopg.RawCursor, "context": ADAPTERS, **tls}
    try:
        return psycopg.connect(autocommit=True, **given)
    except psycopg.OperationalError as error:
        message = secrets.scrub(" ".join(str(error).split()))
        if tls and re.search("certificate|does not support SSL", message):
            raise Misconfigured(f"Cannot connect to {address}: {message}. {_TLS_ADVICE}") from None
        raise
