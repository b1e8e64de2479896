"""Each value of each column type arrives equal, as its own database compares it, or its record fails alone.

A database's values lie in one wide table, one to a row. What arrives is read by the bare driver, put into a
twin of that table, and compared there.
"""

import json
import re
import sqlite3
from base64 import b64encode
from contextlib import closing, suppress
from datetime import timedelta
from decimal import Decimal
from fractions import Fraction
from itertools import permutations
from typing import NamedTuple

import pytest

from hinny import Job
from hinny.connectors import files, sql
from tests.sql.column_types import FAMILIES, POSTGRES_SETUP, TYPES, WHOLE


class Case(NamedTuple):
    id: int
    column: str
    type: str
    family: str
    value: str
    is_ordinary: bool

    def __repr__(self):
        return f"{self.type} {self.value[:40]}"


class Place:
    """A database, and a bare connection to it."""

    def __init__(self, request, kind):
        self.kind = kind
        if kind == "sqlite":
            path = request.getfixturevalue("tmp_path") / "types.db"
            self.url, self.driver = f"sqlite:///{path}", sqlite3.connect(path, isolation_level=None)
            self.driver.text_factory = lambda raw: raw.decode(errors="surrogateescape")
        else:
            server = request.getfixturevalue(kind)
            self.url = server.new_database()
            self.driver = server.connect(self.url, autocommit=True)
        request.addfinalizer(self.driver.close)
        if kind == "postgres":
            self.run(POSTGRES_SETUP)

    def run(self, statement, *values):
        with closing(self.driver.cursor()) as cursor:
            cursor.execute(
                statement.replace("?", "%s") if values and self.kind != "sqlite" else statement,
                *[values] * bool(values),
            )
            return list(cursor.fetchall()) if cursor.description else []

    def create(self, table, cases, type_of=lambda case: case.type):
        types = {case.column: type_of(case) for case in cases}
        self.run(f"CREATE TABLE {table} (id INTEGER, {', '.join(map(' '.join, types.items()))})")

    def fill(self):
        """Makes the tables `origin`, with the values, and `twin`."""
        values = [
            (f"c{at}", type, family, value, not nth)
            for at, (type, family, each) in enumerate(TYPES[self.kind])
            for nth, value in enumerate(each)
        ]
        cases = [Case(id, *value) for id, value in enumerate(values)]
        self.create("origin", cases)
        self.create("twin", cases)
        for case in cases:
            self.run(f"INSERT INTO origin (id, {case.column}) VALUES ({case.id}, {case.value})")
        return cases

    def text_of(self, table, case):
        """As the database spells it, or bytes."""
        spelled = {"postgres": "{}::text", "mariadb": "concat({})", "sqlite": "{}"}[self.kind]
        if self.kind == "mariadb" and table == "origin" and case.type == "FLOAT":
            spelled = "concat({} + 0e0)"
        is_bytes = case.family == "bytes" and self.kind == "postgres"
        [(value,)] = self.run(
            f"SELECT {case.column if is_bytes else spelled.format(case.column)} FROM {table} WHERE id = "
            f"{case.id}"
        )
        return value

    def is_equal(self, case):
        """Whether `twin` has the value that `origin` has."""
        a, b, is_text = f"a.{case.column}", f"b.{case.column}", case.family == "text"
        if self.kind == "sqlite":
            test = f"{a} IS {b}"
        elif self.kind == "mariadb":
            test = f"binary {a} <=> binary {b}" if is_text else f"{a} <=> {b}"
        elif case.family == "span":  # Its own equality takes a month for 30 days.
            test = f"{a} = {b} AND date_trunc('month', {a}) = date_trunc('month', {b})"
        else:  # Some types have no equality.
            cast = "::text" if is_text else "::jsonb" if case.family == "json" else ""
            test = f"{a}{cast} = {b}{cast}"
        return self.run(f"SELECT {test} FROM origin a JOIN twin b USING (id) WHERE id = {case.id}") == [(1,)]

    def takes_back(self, case, value):
        """Puts what arrived elsewhere into `twin`, and compares."""
        if (
            self.kind == "postgres"
            and isinstance(value, str)
            and re.match(r"\[(?!\d+:)", value)
            and case.type.endswith(("[]", "days"))
        ):
            spelled = f"to_jsonb({case.column}) = ?::jsonb"
            return self.run(f"SELECT {spelled} FROM origin WHERE id = {case.id}", value) == [(True,)]
        if self.kind == "postgres" and isinstance(value, int | float):
            value = repr(value)
        if self.kind == "sqlite" and case.family in ("decimal", "float"):
            value = int(Decimal(value)) if case.value in WHOLE else float(value)
        if self.kind == "sqlite" and case.family == "timestamp":
            value = value.removesuffix(".000000")
        if self.kind == "mariadb" and case.type == "YEAR":
            value = int(value)
        if self.kind == "mariadb" and case.family in ("span", "time") and "day" in value:
            days, _, *rest = value.split()
            hours, minutes, seconds = map(float, rest[0].split(":") if rest else "000")
            value = timedelta(int(days), seconds, minutes=minutes, hours=hours)
        if self.kind == "mariadb" and case.family == "json":  # Its own equality is that of text.
            documents = (value, self.text_of("origin", case))
            return (
                len({repr(json.loads(each, parse_float=Fraction, parse_int=Fraction)) for each in documents})
                == 1
            )
        if self.kind == "mariadb" and case.family == "instant":
            value = value.removesuffix("+00")
        if case.family == "boolean" and value in ("true", "false"):
            value = str(int(value == "true"))
        with suppress(Exception):
            self.run(f"INSERT INTO twin (id, {case.column}) VALUES ({case.id}, ?)", value)
        return self.is_equal(case)


def carry(source, sink):
    """Runs a job, which must complete, and returns the error of each id that failed."""
    job = Job("carry", max_failed_records=-1)
    job.aggregator(sink)
    result = job.run(source)
    assert result.status.is_completed
    failures = list(result.failures())
    return {int(each.input["id"]): each.errors[-1].message for each in failures}


def everything(place):
    return sql.select(place.url, "SELECT * FROM origin ORDER BY id")


def check(cases, errors, is_equal, may_fail):
    assert [case for case in cases if case.id not in errors and not is_equal(case)] == []
    failed = [case for case in cases if case.id in errors]
    assert {
        case: errors[case.id] for case in failed if not re.search(rf"\b{case.column}\b", errors[case.id])
    } == {}
    assert {case: errors[case.id] for case in failed if not may_fail(case)} == {}


@pytest.mark.parametrize("kind", TYPES)
def test_to_the_same_database(request, kind):
    place = Place(request, kind)
    cases = place.fill()
    errors = carry(everything(place), sql.insert(place.url, "twin"))
    # No date, no number, no UTF-8, and no bytes: each is refused wherever it comes from.
    strays = r"'0000-00-00|'2026-01-00|'n/a'|CAST|'text'|7$"
    check(cases, errors, place.is_equal, lambda case: re.match(strays, case.value))


@pytest.mark.parametrize(("kind", "other_kind"), list(permutations(TYPES, 2)))
def test_to_another_database(request, kind, other_kind):
    place, other = Place(request, kind), Place(request, other_kind)
    cases = place.fill()
    other.create("arrived", cases, lambda case: FAMILIES[case.family][[*TYPES].index(other_kind)])
    errors = carry(everything(place), sql.insert(other.url, "arrived"))

    def is_equal(case):
        value = other.text_of("arrived", case)
        if case.type in ("", "ANY"):  # Text holds a number of SQLite's as its digits.
            return value == str(place.text_of("origin", case))
        return place.takes_back(case, value)

    check(cases, errors, is_equal, lambda case: not case.is_ordinary)


@pytest.mark.parametrize("kind", TYPES)
def test_in_from_the_databases_own_text(request, kind):
    place = Place(request, kind)
    cases = [case for case in place.fill() if case.type not in ("", "ANY")]
    spelled = {case: place.text_of("origin", case) for case in cases}
    rows = [
        {
            "id": case.id,
            case.column: "\\x" + text.hex()
            if isinstance(text, bytes) and case.family == "bytes"
            else text
            if isinstance(text, bytes)
            else str(text),
        }
        for case, text in spelled.items()
    ]
    errors = carry(rows, sql.insert(place.url, "twin"))
    check(cases, errors, place.is_equal, lambda case: not case.is_ordinary or case.type.startswith("BIT"))


def is_unclear_in(suffix, case):
    """What the file could not tell from another value, and so refuses."""
    is_json = (
        case.type in ("json", "jsonb") and suffix == "jsonl" and case.value[1:-1] in ("null", '"123"', '""')
    )
    is_in_a_list = case.type == "jsonb[]" and "null" in case.value
    is_empty = case.family == "bytes" and case.value in ("''", "x''") and case.type != "BINARY(4)"
    return is_json or is_in_a_list or is_empty


@pytest.mark.parametrize("suffix", ["csv", "jsonl"])
@pytest.mark.parametrize("kind", TYPES)
def test_out_to_a_file_and_back(request, kind, suffix, tmp_path):
    place, path = Place(request, kind), tmp_path / f"values.{suffix}"
    cases = place.fill()
    unwritten = carry(everything(place), files.write(path))
    options = {"spreadsheet_safe": True} if suffix == "csv" else {}
    errors = carry(files.read(path, **options), sql.insert(place.url, "twin"))

    def is_equal(case):
        if case.type in ("", "ANY") or case.value == "x'00ff'":
            # In SQLite a column may hold any type, and so does not turn a file's text back.
            value = place.text_of("origin", case)
            spelled = b64encode(value).decode() if isinstance(value, bytes) else str(value)
            return str(place.text_of("twin", case)) == spelled
        return place.is_equal(case)

    check(cases, errors | unwritten, is_equal, lambda case: not case.is_ordinary or case.family == "bytes")
    unfit = "CAST|" + (r"NaN|Infinity|9e999" if suffix == "jsonl" else r"\{.*(NaN|Infinity)")
    refused = [case for case in cases if case.id in unwritten and not re.search(unfit, case.value)]
    assert refused == [case for case in cases if is_unclear_in(suffix, case)]
