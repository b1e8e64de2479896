"""Columns that SQLite cuts into rows itself land exactly as values that are bound one by one do."""

import random
import sqlite3
from contextlib import closing
from datetime import date
from decimal import Decimal

import pytest

from hinny import Job
from hinny.connectors import sql
from hinny.connectors.sql.dialects.sqlite import lines
from hinny.engine.execution.copies import as_table
from hinny.front.job_files import load_job
from tests.sql.targets import write

TEXTS = [
    "",
    " ",
    "a",
    "ab",
    "é",
    "ÿ",
    "日本語",
    "😀",
    "\0",
    "a\0b",
    "'); --",
    ":lines0",
    "%s",
    "\r",
    "007",
    "1e3",
]
KINDS = {
    "texts": TEXTS,
    "of one width": ["ab", "cd", "é", "\0\0"],
    "of one width on average": ["a", "abc"],
    "empty": [""],
    "nearly too long": ["x" * 255, "é" * 127, ""],
    "too long": ["x" * 256, "é" * 128, "y"],
    "with line breaks": ["a\nb", "\n", "c"],
    "not encodable": ["\udcff", "a", "b", "c"],
    "whole": [0, -1, 42, 2**63 - 1, -(2**63) + 1],
    "huge": [-(2**63), 2**63, 1],
    "numerals": ["1", "22", "-3"],
    "others": [0.1, True, b"x", Decimal("1.50"), 3],
    "dates": [date(2026, 1, 2), date(1999, 12, 31)],
}
TYPES = ["TEXT", "TEXT", "TEXT", "INTEGER", "INTEGER", "REAL", "NUMERIC", "BLOB", "DATE", "JSON", ""]


@pytest.fixture
def queries(monkeypatch):
    """What `lines.query` has answered."""
    answers, query = [], lines.query
    monkeypatch.setattr(lines, "query", lambda *given: answers.append(query(*given)) or answers[-1])
    return answers


@pytest.mark.parametrize("upserts", [False, True])
def test_random_columns_land_as_their_rows_would(lite, queries, upserts):
    draw = random.Random(11)
    sink = sql.upsert(lite.url, "t", key="k") if upserts else sql.insert(lite.url, "t")
    lite.run("PRAGMA journal_mode = WAL")
    for _ in range(400):
        count, width = draw.choice([1, 2, 7, 30]), draw.randint(1, 3)
        declared = ", ".join(f"c{at} {draw.choice(TYPES)}" for at in range(width))
        choices = [draw.choice(list(KINDS.values())) + [None] * (draw.random() < 0.3) for _ in range(width)]
        keys = [draw.choice([*range(300), None]) for _ in range(count)]
        rows = [{"k": key, **{f"c{at}": draw.choice(it) for at, it in enumerate(choices)}} for key in keys]
        ends = []
        for payloads in (rows, as_table(rows)):
            lite.create("t", f"k INTEGER UNIQUE, {declared}")
            ends.append(repr((write(sink, payloads), lite.run("SELECT rowid, * FROM t"))))
            lite.run("DROP TABLE t")
        assert ends[0] == ends[1], (declared, rows)
    assert min(sum(map(bool, queries)), queries.count(None)) > 30, "Both ways are to be taken."


def test_a_database_in_utf_16_gets_the_same_text(lite):
    with closing(sqlite3.connect(lite.url.removeprefix("sqlite:///"))) as driver:
        driver.executescript("PRAGMA encoding = 'UTF-16le'; CREATE TABLE t (a TEXT)")
    write(sql.insert(lite.url, "t"), as_table([{"a": "one"}, {"a": "été"}]))
    assert lite.column("t", "a") == ["one", "été"]


def test_the_widest_table_is_written(lite):
    names = [f"c{at}" for at in range(1500)]
    lite.create("t", ", ".join(f"{name} TEXT" for name in names))
    write(sql.insert(lite.url, "t"), as_table([dict.fromkeys(names, text) for text in ("a", "bcd")]))
    assert lite.rows("t") == [("a",) * 1500, ("bcd",) * 1500]


def test_a_job_writes_by_lines_in_order_and_fails_a_bad_row_alone(lite, queries):
    lite.create("place", "n INTEGER CHECK (n != 1234), name TEXT")
    job = Job("lines", max_failed_records=-1)
    job.step(lambda n: {"n": n, "name": f"name {n}" if n % 7 else None})
    job.aggregator(sql.insert(lite.url, "place"), size=200)
    assert job.run(range(3000)).failed_records == 1
    assert lite.run("SELECT * FROM place") == [
        (n, f"name {n}" if n % 7 else None) for n in range(3000) if n != 1234
    ]
    assert any(queries)


def test_with_workers_the_values_are_bound_since_no_step_waits_for_that(lite, queries, tmp_path):
    lite.create("t", "n INTEGER")
    (tmp_path / "job.py").write_text(
        "from hinny import Job\nfrom hinny.connectors import sql\njob = Job('bound')\n"
        f"job.step(lambda n: {{'n': n}})\njob.aggregator(sql.insert({lite.url!r}, 't'))\n"
    )
    job = load_job(tmp_path / "job.py")
    job.run(range(500), processes=2)
    assert (lite.column("t", "n"), queries) == ([*range(500)], [])
