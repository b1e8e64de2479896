"""What the sinks promise on every database."""

import json
import random
from dataclasses import dataclass
from datetime import date, datetime, timedelta, timezone
from decimal import Decimal

import pytest

from hinny.connectors import sql
from hinny.model.errors import Misconfigured, UsageError
from hinny.model.record import Origin, Record, StepError
from tests.sql.targets import in_group, opened, refused, write

TX = "id INTEGER PRIMARY KEY, amount INTEGER CHECK (amount >= 0)"


def rows(*amounts):
    return [{"id": number, "amount": amount} for number, amount in enumerate(amounts)]


@pytest.mark.parametrize("amounts", [(1, -1, -2, 1), (-1, 1, 1), (1, 1, -1), (-1, -1, -1), (-1,), (1, 1)])
def test_good_rows_land_once_and_each_bad_row_has_its_own_error(target, amounts):
    target.create("tx", TX)
    answers = write(sql.insert(target.url, "tx"), rows(*amounts))
    assert refused(answers) == [at for at, amount in enumerate(amounts) if amount < 0]
    assert all(isinstance(answers[at], sql.Refused) and answers[at].code for at in refused(answers))
    assert target.column("tx", "id") == [at for at, amount in enumerate(amounts) if amount >= 0]


@pytest.mark.parametrize("how", ["insert", "upsert", "execute"])
def test_random_groups_end_as_if_written_row_by_row(target, how):
    target.create("tx", TX)
    sink = {
        "insert": sql.insert(target.url, "tx"),
        "upsert": sql.upsert(target.url, "tx", key="id"),
        "execute": sql.execute(target.url, "INSERT INTO tx VALUES (:id, :amount + 0)"),
    }[how]
    draw = random.Random(5)
    groups = [
        [
            {"id": draw.randrange(1500), "amount": -1 if draw.random() < bad else draw.randrange(99)}
            for _ in range(size)
        ]
        for size, bad in [(30, 0), (300, 0.01), (1, 1), (150, 0.5), (1200, 0.02), (40, 0)]
    ]
    table, expected = {}, []
    for at, row in enumerate(row for group in groups for row in group):
        if row["amount"] < 0 or (how != "upsert" and row["id"] in table):
            expected.append(at)
        else:
            table[row["id"]] = row["amount"]
    assert refused(write(sink, *groups)) == expected
    assert dict(target.rows("tx")) == table


def test_a_missing_parent_fails_its_row_alone(target):
    target.create("parent", "id INTEGER PRIMARY KEY")
    target.create("child", "id INTEGER, parent INTEGER, FOREIGN KEY (parent) REFERENCES parent (id)")
    target.run("INSERT INTO parent VALUES (1)")
    children = [{"id": at, "parent": parent} for at, parent in enumerate([1, 2, 1, None, 3])]
    assert refused(write(sql.insert(target.url, "child"), children)) == [1, 4]
    assert target.column("child", "id") == [0, 2, 3]


def test_a_row_too_long_for_its_column_leaves_the_others_committed(served):
    served.create("tx", "id INTEGER, memo VARCHAR(5)")
    memos = ["a", "b", "much too long", "d", "e"]
    answers = write(sql.insert(served.url, "tx"), [{"id": at, "memo": memo} for at, memo in enumerate(memos)])
    assert refused(answers) == [2]
    assert "too long" in str(answers[2]) and "memo" in str(answers[2])
    assert served.column("tx", "memo") == ["a", "b", "d", "e"]


def test_the_later_of_two_records_with_one_key_wins(target):
    target.create(
        "stock", "shop INTEGER, item VARCHAR(9), units INTEGER, note VARCHAR(9), UNIQUE (shop, item)"
    )
    target.run("INSERT INTO stock VALUES (1, 'a', 0, 'kept')")
    changes = [(1, "a", 1), (2, "a", 2), (1, "a", 3), ("2", "a", 4), (1, "b", 5)]
    payloads = [dict(zip(("shop", "item", "units"), change, strict=True)) for change in changes]
    assert write(sql.upsert(target.url, "stock", key=["shop", "item"]), payloads) == [None] * 5
    assert sorted(target.rows("stock")) == [(1, "a", 3, "kept"), (1, "b", 5, None), (2, "a", 4, None)]


def test_an_upsert_never_overwrites_a_row_that_has_another_key(target):
    target.create("people", "id INTEGER PRIMARY KEY, email VARCHAR(20) UNIQUE, name VARCHAR(20)")
    target.run("INSERT INTO people VALUES (1, 'a@x', 'first')")
    payloads = [{"id": 2, "email": "a@x", "name": "second"}, {"id": 1, "email": "a@x", "name": "renamed"}]
    answers = write(sql.upsert(target.url, "people", key="id"), payloads)
    assert refused(answers) == [0] and "unique" in str(answers[0]).lower()
    assert target.rows("people") == [(1, "a@x", "renamed")]


def test_an_upsert_refuses_a_record_without_its_key(target):
    target.create("tx", TX)
    payloads = [
        {"id": 1, "amount": 1},
        {"id": None, "amount": 2},
        {"id": "", "amount": 3},
        {"amount": 4},
        {"id": 1},
    ]
    assert refused(write(sql.upsert(target.url, "tx", key="ID"), payloads)) == [1, 2, 3]
    assert target.rows("tx") == [(1, 1)]


def test_an_upsert_by_a_key_that_is_not_unique_is_a_mistake_in_the_job(target):
    if target.kind in ("oracle", "firebird"):
        pytest.skip("its upsert needs no unique key")
    target.create("tx", TX)
    with pytest.raises(Misconfigured, match=r"(?i)unique"):
        write(sql.upsert(target.url, "tx", key="amount"), rows(1, 2))


def test_generated_ids_belong_to_their_own_rows(target):
    target.create("tx", "id NUMBERED, name VARCHAR(9) UNIQUE, amount INTEGER DEFAULT 7 CHECK (amount >= 0)")
    payloads = [{"name": "a"}, {"name": "b", "amount": -1}, {"name": "c"}]
    first, bad, third = write(sql.insert(target.url, "tx", returning="id"), payloads)
    assert target.rows("tx", "id, name") == [(first, "a"), (third, "c")] and isinstance(bad, sql.Refused)
    sink = sql.upsert(target.url, "tx", key="name", returning=["id", "amount"])
    old, new = write(sink, [{"name": "c"}, {"name": "d", "amount": 1}])
    assert old == {"id": third, "amount": 7}
    assert target.rows("tx", "id, name")[-1] == (new["id"], "d")


def test_keys_match_columns_in_any_case_and_order(target):
    @dataclass
    class Row:
        id: int
        amount: int

    target.create("tx", TX)
    payloads = [{"ID": 1, "Amount": 5}, {"amount": 6, "id": 2}, {"id": 3}, Row(4, 8)]
    assert write(sql.insert(target.url, "TX"), payloads) == [None] * 4
    assert target.rows("tx") == [(1, 5), (2, 6), (3, None), (4, 8)]


def test_a_key_with_no_column_fails_its_record(target):
    target.create("tx", TX)
    answers = write(
        sql.insert(target.url, "tx"), [{"id": 1}, {"id": 2, "amonut": 1}, "text", {}, {"id": 3, "ID": 4}]
    )
    assert refused(answers) == [1, 2, 3, 4]
    assert "no column 'amonut'" in str(answers[1])
    assert target.column("tx", "id") == [1]


def test_names_that_fit_no_record_are_a_mistake_in_the_job_unless_they_have_fitted_before(target):
    target.create("tx", TX)
    sink, notes = sql.insert(target.url, "tx"), {}
    with opened(sink, notes=notes) as first:
        with pytest.raises(Misconfigured, match="no column 'amonut'"):
            first.write([{"amonut": 1}], [])
        first.write([{"id": 1}], [])
    with opened(sink, notes=notes) as resumed:
        assert refused(resumed.write([{"amonut": 1}], [])) == [0]


def test_a_missing_table_fails_no_record(target):
    target.create("other", TX)
    with pytest.raises(Misconfigured, match="has no table tx"):
        write(sql.insert(target.url, "tx"), rows(1))
    with pytest.raises(Misconfigured, match=r"(?i)tx|table"):
        write(sql.execute(target.url, "UPDATE tx SET amount = :amount"), rows(1))


def test_text_stays_text(target):
    target.create("tx", "id INTEGER, memo VARCHAR(60)")
    memos = [
        "'); DROP TABLE tx; --",
        "a\tb",
        "a\nb\r\n",
        "\\N",
        "\\.",
        "%s :id $1 ? 100%",
        "é 漢 🐴",
        "007",
        None,
    ]
    payloads = [{"id": at, "memo": memo} for at, memo in enumerate(memos)]
    assert not refused(write(sql.insert(target.url, "tx"), payloads))
    assert not refused(write(sql.execute(target.url, "INSERT INTO tx VALUES (:id + 100, :memo)"), payloads))
    assert [memo for _, memo in target.rows("tx")] == memos * 2


def test_values_arrive_whole_whether_typed_or_as_text(target):
    target.create("v", "id INTEGER, amount DECIMAL(12, 2), born DATE, seen MOMENT")
    seen = datetime(2026, 1, 31, 9, 30, 0, 123400 if target.kind == "firebird" else 123456)
    typed = {"id": 1, "amount": Decimal("12.30"), "born": date(2026, 1, 31), "seen": seen}
    text = {"id": "2", "amount": "12.30", "born": "2026-01-31", "seen": str(seen)}
    empty = {"id": "3", "amount": "", "born": "", "seen": ""}
    assert not refused(write(sql.insert(target.url, "v"), [typed], [text], [empty], [typed, text, empty]))
    found = list(sql.select(target.url, "SELECT * FROM v ORDER BY id"))
    for row in found[:4]:
        assert Decimal(str(row["amount"])) == Decimal("12.3")
        assert (str(row["born"])[:10], str(row["seen"])) == ("2026-01-31", str(seen))
    assert found[4:] == [{"id": 3, "amount": None, "born": None, "seen": None}] * 2


def test_bytes_and_json_arrive_whole(target):
    target.create("v", "raw_data BYTES, doc VARCHAR(99)")
    write(sql.insert(target.url, "v"), [{"raw_data": bytes(range(256)), "doc": {"a": [1, Decimal("0.10")]}}])
    [row] = sql.select(target.url, "SELECT * FROM v")
    assert (row["raw_data"], json.loads(row["doc"])) == (bytes(range(256)), {"a": [1, 0.1]})


def test_a_value_that_does_not_suit_its_column_fails_alone(target):
    target.create("v", "id INTEGER, amount INTEGER, memo VARCHAR(9)")
    bad = [
        ("n/a", ""),
        (10**200, ""),
        (float("nan"), ""),
        (object(), ""),
        (1, "\ud800"),
        ("1_0", ""),
        ([1], ""),
    ]
    payloads = [
        {"id": at, "amount": amount, "memo": memo} for at, (amount, memo) in enumerate([*bad, (1, "")])
    ]
    answers = write(sql.insert(target.url, "v"), payloads, *([payload] for payload in payloads))
    assert refused(answers) == [at for at in range(16) if at not in (7, 15)]
    assert str(answers[0]) == "Column amount: 'n/a' is not a number."
    assert target.column("v", "id") == [7, 7]


def test_a_server_is_never_left_to_guess_a_date_or_to_round_a_whole_number(served):
    served.create("v", "seen MOMENT, units INTEGER")
    zoned = datetime(2026, 1, 31, 12, tzinfo=timezone(timedelta(hours=2)))
    moments = ["01/02/2026", "2026-02-30", "0000-00-00", zoned, zoned.isoformat()]
    groups = [*([{"seen": each}] for each in moments), [{"units": "1.5"}], [{"units": 1.5}]]
    assert refused(write(sql.insert(served.url, "v"), *groups)) == [0, 1, 2, 5, 6]
    assert served.column("v", "seen") == [datetime(2026, 1, 31, 10)] * 2


def test_a_statement_runs_for_each_payload_and_ignores_other_fields(target):
    target.create("tx", TX)
    write(sql.insert(target.url, "tx"), rows(5, 5, 5))
    sink = sql.execute(target.url, "UPDATE tx SET amount = amount - :paid WHERE id = :id;")
    answers = write(
        sink, [{"ID": 0, "paid": 1, "more": 1}, {"id": 1, "paid": 9}, {"id": 2}, {"id": 0, "paid": 1}]
    )
    assert refused(answers) == [1, 2] and answers[0] is None
    assert target.rows("tx") == [(0, 3), (1, 5), (2, 5)]


def failed(number, message):
    errors = [StepError("validate", "ValueError", message, 1769851800.0)]
    return Record(number=number, source=Origin("tx.csv", number + 1), errors=errors)


def test_dead_letters_keep_one_row_for_a_record_until_it_is_withdrawn(target):
    sink = sql.dead_letters(target.url)
    with opened(sink) as letters, in_group():
        payloads = [{"amount": Decimal("1.50")}, "raw\0\ud800", {"x": float("nan")}]
        assert not letters.write(payloads, [failed(1, "first"), failed(2, "nul \0"), failed(3, "nan")])
        assert not letters.write(payloads[:1], [failed(1, "see postgresql://u:hunter22@db/x")])
    with opened(sink, instance_id="other") as letters:
        letters.write([{}], [failed(2, "other")])
    with opened(sink) as letters:
        letters.withdraw([failed(2, ""), failed(3, ""), failed(9, "")])
    first, other = sql.select(target.url, "SELECT * FROM dead_letters ORDER BY record_number")
    assert datetime.fromisoformat(str(first.pop("failed_at"))).year == 2026
    assert first == {
        "job": "job",
        "instance_id": "instance",
        "record_number": 1,
        "source": "tx.csv line 2",
        "step": "validate",
        "error_type": "ValueError",
        "error": "see postgresql://u:***@db/x",
        "payload": '{"amount": "1.50"}',
    }
    assert other["instance_id"] == "other"


def test_sinks_have_distinct_default_names():
    url = "sqlite:///x.db"
    sinks = [
        sql.insert(url, "tx"),
        sql.insert(url, "audit"),
        sql.upsert(url, "tx", key="id"),
        sql.execute(url, "/* why */ UPDATE tx SET a = :a"),
        sql.execute(url, "DELETE FROM tx WHERE a = :a"),
        sql.dead_letters(url),
    ]
    names = ["insert_tx", "insert_audit", "upsert_tx", "update_tx", "delete_tx", "dead_letters"]
    assert [sink.name for sink in sinks] == names


@pytest.mark.parametrize(
    ("define", "message"),
    [
        (lambda url: sql.insert(url, "a.b.c"), "not a table's name"),
        (lambda url: sql.upsert(url, "tx", key=[]), "key= takes"),
        (lambda url: sql.insert(url, "tx", returning=3), "returning= takes"),
        (lambda url: sql.execute(url, "DELETE FROM tx WHERE a = ?"), "no :name parameter"),
        (lambda url: sql.execute(url, " -- nothing"), "empty"),
        (lambda url: sql.select(url, "SELECT :a"), "params="),
        (lambda url: sql.select(url, "SELECT 1", fetch_size=0), "fetch_size"),
        (lambda url: sql.select(url, "SELECT 1", lookback="5m"), "need watermark="),
        (lambda url: sql.Database(url, pool_size=0), "pool_size"),
    ],
)
def test_a_wrong_definition_is_refused_before_anything_connects(define, message):
    with pytest.raises(UsageError, match=message):
        define("sqlite:///absent.db")


def test_once_names_have_fitted_a_group_of_strays_fails_only_its_records(lite):
    lite.create("tx", "id INTEGER")
    assert refused(write(sql.insert(lite.url, "tx"), [{"id": 1}], [{"stray": 2}])) == [1]


def test_sqlite_blames_its_row_id_only_for_a_value_that_is_none(lite):
    lite.create("tx", "id NUMBERED, name TEXT UNIQUE")
    rows = [{"id": 1, "name": "a"}, {"id": 2, "name": "a"}, {"id": 2.5, "name": "b"}]
    _, repeated, fraction = map(str, write(sql.insert(lite.url, "tx"), rows))
    assert "tx.name" in repeated and "Column id" not in repeated and "Column id" in fraction
