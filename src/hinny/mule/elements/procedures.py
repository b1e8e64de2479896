"""Calls of stored procedures and functions, as JDBC writes them and Mule reports them."""

from __future__ import annotations

import re
from collections.abc import Mapping
from datetime import date, datetime
from decimal import Decimal
from typing import Any

from hinny.model.errors import Misconfigured
from hinny.mule.elements.jdbc import as_row

_CALL = re.compile(r"\s*(\{)?\s*(?::(\w+)\s*=\s*)?call\s+([^\s(};]+)\s*(?:\((.*)\))?[\s;}]*", re.I | re.S)
_IS_FUNCTION = "SELECT 1 FROM pg_proc WHERE proname = :name AND prokind = 'f'"
#: By a word in JDBC's name for it. Oracle must be told an output's type.
_TYPES = {"CURSOR": list, "INT": int, "NUM": Decimal, "DECIMAL": Decimal, "DOUBLE": float, "FLOAT": float}
_TYPES |= {"TIMESTAMP": datetime, "DATE": date, "BINARY": bytes, "BLOB": bytes, "BOOLEAN": bool}


def call(
    database: Any, url: str, text: str, values: Mapping[str, Any], outputs: Mapping[str, str]
) -> dict[str, Any]:
    """`outputs` has the JDBC type of each OUT and INOUT parameter. Only the latter have `values`."""
    if not (found := _CALL.fullmatch(text)):
        raise Misconfigured("A stored procedure is called as {call name(:a, :b)}, or {:r = call name(:a)}.")
    is_escape, returned, name, arguments = found.groups("")
    is_postgres = url.startswith("postgres")
    bare = name.rpartition(".")[2]
    # PostgreSQL's driver takes the braces for a call of a function.
    if returned or (
        is_postgres
        and is_escape
        and list(database.select(_IS_FUNCTION, {"name": bare[1:-1] if '"' in bare else bare.lower()}))
    ):
        given = [each for each in arguments.split(",") if each.strip()[1:] not in outputs.keys() - values]
        query = f"SELECT {'* FROM ' * is_postgres}{name}({','.join(given)})"
        rows = database.execute(query + " FROM dual" * url.startswith("oracle"), values).rows
        names = [each for each in re.findall(r":(\w+)", text) if each in outputs]
        if not names:
            return {"resultSet1": list(map(as_row, rows))}
        return dict.fromkeys(names) | dict(zip(names, as_row(rows[0]).values() if rows else (), strict=False))
    types = {
        key: next((type for word, type in _TYPES.items() if word in kind.upper()), None)
        for key, kind in outputs.items()
    }
    done = database.call(f"{name}({arguments})", values, out=types)
    sets = [list(map(as_row, rows)) for rows in done.result_sets]
    cursors = [key for key in re.findall(r":(\w+)", arguments) if types.get(key) is list]
    result: dict[str, Any] = {f"resultSet{at}": rows for at, rows in enumerate(sets[len(cursors) :], 1)}
    if url.startswith(("mysql", "mariadb")):
        result["updateCount1"] = done.affected_rows
    return {**result, **as_row(done.outputs), **dict(zip(cursors, sets, strict=False))}
