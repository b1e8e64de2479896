import json
import random
from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta, timezone
from decimal import Decimal

import pydantic
import pytest

import hinny
from hinny import Job, JobFailed, UsageError
from hinny.connectors import files, sql
from hinny.front import grouping
from tests.crashes.place import KILLED, Place
from tests.engine.helpers import Target, counts, ended, fail_if, resume, retry


@pytest.mark.parametrize("seed", range(5))
def test_rows_are_grouped_in_the_order_of_their_first_and_keep_their_lines(seed, tmp_path):
    draw = random.Random(seed).randrange
    keys = [f"o{draw(10 ** draw(1, 4))}" for _ in range(3000)]
    (path := tmp_path / "lines.csv").write_text(
        "order,n\n" + "".join(f"{key},{n}\n" for n, key in enumerate(keys))
    )
    wanted = {}
    for n, key in enumerate(keys):
        wanted.setdefault(key, []).append(n)
    records = list(Job("j").run(hinny.grouped(files.read(path), "order")).records())
    assert [[int(row["n"]) for row in record.payload] for record in records] == list(wanted.values())
    assert [[line - 2 for line in record.source.lines] for record in records] == list(wanted.values())


def test_a_group_that_spans_files_names_each_line_in_its_history_and_dead_letter(tmp_path, lite):
    (tmp_path / "a.csv").write_text("order,item\no1,x\no2,y\no1,z\n")
    (tmp_path / "b.csv").write_text("order,item\no1,w\n")
    job = Job("j", max_failed_records=-1)
    job.step(fail_if(lambda lines: len(lines) > 1))
    job.aggregator(sql.dead_letters(lite.url))
    job.run(hinny.grouped(files.read(tmp_path / "*.csv"), key=["order"]))
    assert lite.column("dead_letters", "source") == [f"{tmp_path}/a.csv lines 2, 4, {tmp_path}/b.csv line 2"]


@pytest.mark.parametrize(
    ("text", "key", "message"),
    [
        ("order,item\no1,x\no1,y,z\no2,x\n", "order", "line 3.*group is unknown"),
        ("order,item\no1,x\n", "oder", "line 2 has no key.*It has: order, item"),
        ("order,item\n1,x\nx,y\n", lambda row: int(row["order"]), "line 3 has no key. ValueError"),
        ("order,item\no1,x\n,y\n,z\n", "order", "line 3 has no key.*order, is empty"),
        ("order,item\n" + "o1,x\n" * 11, "order", "More than 10 rows"),
    ],
)
def test_a_row_whose_group_is_unknown_fails_the_load(text, key, message, tmp_path, monkeypatch):
    monkeypatch.setattr(grouping, "MOST_ROWS", 10)
    (path := tmp_path / "lines.csv").write_text(text)
    with pytest.raises(JobFailed, match=message):
        Job("j", max_failed_records=-1).run(hinny.grouped(files.read(path), key))


def test_keys_are_the_same_where_python_takes_them_as_equal():
    noon = datetime(2026, 1, 1, 12, tzinfo=UTC)
    same = [
        [1, 1.0, Decimal("1.00")],
        ["1"],
        [10],
        [0, -0.0],
        [None],
        [""],
        [noon, noon.astimezone(timezone(timedelta(hours=2)))],
        [("a", "b")],
        ["a,b"],
    ]
    keys = [key for each in same for key in each]
    assert [len(group) for group in hinny.grouped(keys, lambda key: key)] == list(map(len, same))
    with pytest.raises(UsageError, match="give a field"):
        hinny.grouped(keys, 3)


@pytest.mark.parametrize("how", ["source", "failures"])
def test_a_failed_order_is_mended_and_written_whole(tmp_path, how):
    job = """
    job = Job("j", max_failed_records=-1)
    job.input(lambda path="lines.csv": grouped(files.read(path), "id"))
    url = "sqlite:///target.db"
    orders = sql.insert(url, "orders", rows=lambda lines: lines[:1], columns=["id"])
    job.aggregator(sql.together(orders, sql.insert(url, "lines", rows=list)))
    """
    place = Place(
        tmp_path, job, "CREATE TABLE orders (id TEXT); CREATE TABLE lines (id TEXT, n INTEGER CHECK (n < 90))"
    )
    (tmp_path / "lines.csv").write_text("id,n\na,1\nb,2\na,99\nb,4\n")
    assert place.run() == 3 and place.rows("SELECT * FROM lines") == [("b", 2), ("b", 4)]
    assert place.hinny("show", "last", "--record", "1") == 0 and "lines 2, 4" in place.output
    assert place.hinny("failures", "last", "--json") == 0 and json.loads(place.output)["number"] == 1
    mended = tmp_path / ("lines.csv" if how == "source" else "bad.csv")
    if how == "failures":
        place.hinny("failures", "last", "--output", mended)
    mended.write_text(mended.read_text().replace(",99", ",3").replace('"99"', '"3"'))
    assert place.hinny("retry", "last", "--with", mended) == 0, place.output
    assert place.rows("SELECT * FROM lines ORDER BY n") == [("a", 1), ("b", 2), ("a", 3), ("b", 4)]
    assert place.rows("SELECT * FROM orders") == [("b",), ("a",)]


@pytest.mark.parametrize("options", [[], ["--processes", "2"]], ids=["threads", "processes"])
def test_distinct_keeps_the_first_of_each_key_across_a_kill(tmp_path, options):
    job = """
    job = Job("j")
    job.input(lambda: ({"n": n, "key": n * 7 % 1900} for n in range(5000)))
    job.step(lambda row: None)
    job.distinct("key")
    job.aggregator(sql.insert("sqlite:///target.db", "tx"))

    @job.aggregator(size=100)
    def once(rows):
        if rows[0]["n"] == 1000 and not exists("killed"):
            note("killed", ""), die()
    """
    place = Place(tmp_path, job, "CREATE TABLE tx (n, key)")
    assert [place.run(*options), place.run(*options)] == [KILLED, 0]
    assert (
        place.rows("SELECT n FROM tx") == [(n,) for n in range(1900)]
        and place.result().filtered_records == 3100
    )


def test_distinct_judges_a_retried_record_by_the_key_that_it_then_has():
    job, target, broken = Job("j", max_failed_records=-1), Target(), {"early", "late"}
    job.step(fail_if(lambda row: row["fails"] == "early" and broken), name="early")
    job.distinct(["id"])
    job.step(fail_if(lambda row: row["fails"] == "late" and broken), name="late")
    job.aggregator(target)
    rows = [(1, "early"), (1, ""), (2, "late"), (2, ""), (3, "late")]
    first = job.run([*({"id": n, "fails": where} for n, where in rows), {"fails": ""}])
    assert counts(first) == (2, 4, 0) and "no field 'id'" in list(first.failures())[-1].errors[0].message
    broken.clear()
    retry(job, first, mended=[(5, {"id": 1, "fails": ""})])
    assert counts(retry(job, first, from_start=True)) == (5, 1, 0)
    assert [row["id"] for row in target.rows] == [1, 2]


def test_records_with_an_empty_key_fail_and_are_not_dropped_as_duplicates():
    job = Job("j", max_failed_records=-1)
    job.distinct(["id", "part"])
    rows = [(None, ""), (None, ""), (0, None), (0, None)]
    result = job.run([{"id": n, "part": part} for n, part in rows])
    assert [record.status for record in result.records()] == ["failed", "failed", "successful", "filtered"]


def test_a_barrier_holds_every_record_back_until_all_have_arrived():
    job, calls = Job("j", block_size=5), []
    job.step(lambda n: calls.append("before") or 1 / (n - 99))
    job.barrier()
    job.step(lambda _: calls.append("after"))
    failed = ended(job, range(100))
    assert failed.status == "failed" and "after" not in calls
    assert counts(resume(job, failed)) == (99, 1, 0) and calls == sorted(calls, reverse=True)


def test_keys_that_only_look_alike_are_not_taken_for_one():
    @dataclass(frozen=True)
    class Card:
        number: str = field(repr=False)

    def through(make):
        (job := Job("j", max_failed_records=-1)).distinct(make)
        return [record.status for record in job.run(["1", "2", "1"]).records()]

    assert through(Card) == ["successful", "successful", "filtered"]
    assert through(pydantic.SecretStr) == ["failed"] * 3
