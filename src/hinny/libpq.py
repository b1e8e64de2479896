"""Connects to PostgreSQL, for the home and for connectors. Another machine is verified by default."""

from __future__ import annotations

import os
import re
import ssl
from configparser import ConfigParser
from pathlib import Path
from typing import Any

from hinny.masking import secrets
from hinny.model.errors import Misconfigured, needs_extra
from hinny.model.hosts import is_local

with needs_extra("postgres"):
    import psycopg as psycopg

_TLS_ADVICE = (
    "A server that is not on this machine is verified before it gets the password. Add ?sslrootcert=FILE to "
    "the URL to name its certificate authority. ?sslmode=require encrypts without verifying, and "
    "?sslmode=disable does neither; so does PGSSLMODE."
)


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


def connect(given: dict[str, Any], shown: object) -> psycopg.Connection[Any]:
    """`given` has psycopg's arguments, and `shown` names the server in an error."""
    secrets.register(os.environ.get("PGPASSWORD"), given.get("password"))
    tls = _default_tls(given)
    # Nothing is prepared, since a pooler in between may hand each transaction another session.
    fixed = {"prepare_threshold": None, "autocommit": True, "client_encoding": "utf8", **tls}
    try:
        return psycopg.connect(**{"connect_timeout": 10, **given, **fixed})
    except psycopg.OperationalError as error:
        message = secrets.scrub(" ".join(str(error).split()))
        if tls and re.search("certificate|does not support SSL", message):
            raise Misconfigured(f"Cannot connect to {shown}: {message}. {_TLS_ADVICE}") from None
        raise
