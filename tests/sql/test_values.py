"""A value that its column would change fails its record, and one that is wrong fails no other."""

import pickle
import random
from datetime import UTC, date, datetime, time, timedelta, timezone
from decimal import Decimal
from pathlib import Path

import numpy
import pandas
import pydantic
import pytest

from hinny import Job
from hinny.connectors import files, sql
from hinny.connectors.sql.address import Address
from hinny.connectors.sql.connecting import dialect_of
from hinny.model.errors import Misconfigured
from hinny.model.tables import FlatTable
from tests.sql.targets import in_group, opened, refused, write
from tests.sql.test_watermarks import ids

#: The type, a value that it holds, and one that the server would change without a word.
CHANGED = [
    ("NUMERIC(5, 2)", "1.500", "1.005"),
    ("NUMERIC(5, 2)", 0.1 + 0.2, 1 / 3),
    ("DATE", "2026-01-31 00:00:00", "2026-01-31 09:30:00"),
    ("DATE", date(2026, 1, 31), datetime(2026, 1, 31, 9, 30)),
    ("TIME(0)", time(9, 30), time(9, 30, 0, 500)),
    ("TIME(6)", timedelta(hours=9), "2026-01-31 09:30:00"),
    ("TIME(6)", "9:30 PM", time(9, 30, tzinfo=UTC)),
    ("MOMENT", "2026-01-31 09:30:00.1234560", "2026-01-31 09:30:00.1234567"),
    ("MOMENT", pandas.Timestamp("2026-01-31"), pandas.Timestamp("2026-01-31 09:30:00.000000001")),
    ("FLOAT4", 0.1, 16777217),
    ("DOUBLE PRECISION", "0.10000000000000001", 2**53 + 1),
    ("DOUBLE PRECISION", Decimal("0.1"), Decimal("0.12345678901234567890")),
    ("BYTES", "\\x00ff", "AP8="),
]
CHANGED_BY_POSTGRES = [
    ("timestamp(0)", "2026-01-31 09:30:00", "2026-01-31 09:30:00.5"),
    ("varchar(3)", "ab ", "abc "),
    ("varchar(3)[]", ["abc"], '{"abc "}'),
    ("numeric(5, 2)[]", [1.5], [Decimal("1.005")]),
    ("date[]", [date(2026, 1, 31)], [datetime(2026, 1, 31, 9)]),
    ("interval day", "2 days", "2 days 3 hours"),
    ("timetz(0)", "09:30+02", "09:30:00.5+02"),
    ("money", Decimal("1.50"), Decimal("1.005")),
    ("name", "x" * 63, "x" * 64),
    ('"char"', "a", "ab"),
]
CHANGED_BY_MARIADB = [
    ("DATETIME", datetime(2026, 1, 31), datetime(2026, 1, 31, 9, 30, 0, 5)),
    ("DOUBLE(7, 2)", 1.5, 1.005),
    ("YEAR", 2026, 26),
    ("ENUM('a', 'b')", "b", "2"),
    ("SET('a', 'b')", "a,b", 3),
    ("BINARY(4)", b"abcd", b"ab"),
    ("VARCHAR(8)", "ab", b"ab"),
    ("BIT(16)", 5, "10"),
    ("BOOLEAN", "yes", "1.5"),
]


def check_changes(target, changes):
    target.create("v", ", ".join(f"c{at} {type}" for at, (type, _, _) in enumerate(changes)))
    rows = [{f"c{at}": value} for at, (_, *values) in enumerate(changes) for value in values]
    answers = write(sql.insert(target.url, "v"), *([row] for row in rows))
    assert [(row, answer) for row, answer in zip(rows[::2], answers[::2], strict=True) if answer] == []
    assert [str(answer).partition(":")[0] for answer in answers[1::2]] == [
        f"Column c{at}" for at in range(len(changes))
    ]


def test_a_value_that_a_server_would_change_fails_its_record(served):
    check_changes(
        served, CHANGED + (CHANGED_BY_POSTGRES if served.kind == "postgres" else CHANGED_BY_MARIADB)
    )


def test_a_value_that_sqlite_would_change_fails_its_record(lite):
    check_changes(
        lite,
        [
            ("REAL", 2**53, 2**53 + 1),
            ("STRING", "7", "007"),
            ("UUID", "1f", "1e5"),
            ("JSON", "1.50", "0." + "1" * 20),
        ],
    )


def test_a_job_may_let_the_database_round(served):
    served.create("v", "amount NUMERIC(5, 2), born DATE")
    assert write(
        sql.insert(served.url, "v", exact=False), [{"amount": 1 / 3, "born": "2026-01-31 09:30"}]
    ) == [None]
    assert served.rows("v") == [(Decimal("0.33"), date(2026, 1, 31))]


@pytest.mark.parametrize("how", ["insert", "execute"])
def test_nan_reaches_no_sum_and_no_text(target, how):
    target.create("v", "amount DOUBLE PRECISION, memo VARCHAR(9)")
    statement = "INSERT INTO v VALUES (:amount, :memo)"
    sink = sql.insert(target.url, "v") if how == "insert" else sql.execute(target.url, statement)
    rows = [
        (float("nan"), "a"),
        (1.0, numpy.nan),
        (numpy.float32("nan"), "a"),
        (pandas.NA, pandas.NaT),
        (numpy.float32(2.5), "b"),
    ]
    payloads = [{"amount": amount, "memo": memo} for amount, memo in rows]
    assert refused(write(sink, payloads, payloads[:1])) == [0, 1, 2, 5]
    assert refused(write(sql.insert(target.url, "v"), [{"amount": "nan"}])) == [0]
    assert target.run("SELECT sum(amount), min(memo), count(*) FROM v") == [(2.5, "b", 2)]


def test_the_numbers_in_json_lines_stay_numbers(pg, tmp_path):
    pg.create("v", "id int, j jsonb")
    document = '{"price": 19.99, "qty": 2, "geo": [51.5, -0.12345678901234567890]}'
    Path(path := tmp_path / "nested.jsonl").write_text(f'{{"id": 1, "j": {document}}}\n')
    job = Job("nested")
    job.aggregator(sql.insert(pg.url, "v"))
    assert job.run(files.read(path)).ok
    assert pg.run(f"SELECT j = '{document}' FROM v") == [(True,)]


def test_postgres_values_act_as_the_plain_ones_and_go_through_a_statement_whole(pg):
    pg.create("v", "doc jsonb, other jsonb, span interval, ratio float8")
    query = """SELECT '"123"'::jsonb AS doc, 'null'::jsonb AS other, interval '1 mon' AS span,
        'NaN'::float8 AS ratio"""
    [row] = pickle.loads(pickle.dumps(list(sql.select(pg.url, query))))
    assert (row["doc"], bool(row["other"]), row["span"] * 2) == ("123", False, timedelta(60))
    assert write(sql.execute(pg.url, "INSERT INTO v VALUES (:doc, :other, :span, :ratio)"), [row]) == [None]
    assert pg.rows("v", "doc::text, other::text, span::text, ratio::text") == [
        ('"123"', "null", "1 mon", "NaN")
    ]


@pytest.mark.parametrize("sink", [sql.insert, lambda url, table: sql.upsert(url, table, key="id")])
def test_whatever_a_postgres_type_says_of_a_value_fails_its_record_and_names_its_column(pg, sink):
    wrong = {
        "jsonpath": "$.[",
        "tsquery": "a &",
        "regclass": "absent",
        "jsonb": "[" * 200_000,
        "int2": 10**6,
        "varchar(2)": "abc",
        "numeric(3, 1)": 100,
        "int[]": "{a}",
        "xml": "<",
        "inet": "a",
        "bit(2)": "101",
    }
    pg.create("v", "id int PRIMARY KEY, " + ", ".join(f"c{at} {type}" for at, type in enumerate(wrong)))
    empty = {f"c{at}": None for at in range(len(wrong))}
    rows = [{"id": at, **empty, f"c{at}": value} for at, value in enumerate(wrong.values())]
    *answers, good = write(sink(pg.url, "v"), [*rows, {"id": 99, **empty}])
    assert [str(answer).partition(":")[0] for answer in answers] == [f"Column {name}" for name in empty]
    assert good is None and pg.column("v", "id") == [99]


def test_a_value_that_no_driver_can_send_fails_its_record_in_a_statement_too(target):
    target.create("v", "id INTEGER, memo VARCHAR(9)")
    memos = [10**5000, "\ud800", object(), [[object()]]]
    if target.kind == "mariadb":  # In UTC it is before the year 1.
        memos.append(datetime.min.replace(tzinfo=timezone(timedelta(hours=5))))
    sink = sql.execute(target.url, "INSERT INTO v VALUES (1, :memo)")
    assert refused(write(sink, [{"memo": each} for each in (*memos, "a")])) == [*range(len(memos))]


def test_a_time_that_python_lacks_is_loaded_once_and_moves_no_watermark(served):
    served.create("tx", "id INTEGER, seen MOMENT")
    odd = "infinity" if served.kind == "postgres" else "0000-00-00"
    served.run(f"INSERT INTO tx VALUES (1, '{odd}'), (2, '2026-01-31')")
    source, state = sql.select(served.url, "SELECT * FROM tx", watermark="seen"), {}
    assert (sorted(ids(source, state)), ids(source, state), state["watermark"]) == (
        [1, 2],
        [],
        datetime(2026, 1, 31),
    )


def test_mariadb_keeps_an_id_of_zero(maria):
    maria.create("v", "id NUMBERED")
    assert write(sql.insert(maria.url, "v"), [{"id": 0}, {"id": 1}, {"id": None}]) == [None] * 3
    assert maria.column("v", "id") == [0, 1, 2]


def test_mariadb_does_not_merge_two_keys_that_share_the_prefix_of_an_index(maria):
    maria.create("v", "code VARCHAR(20), n INTEGER, UNIQUE (code(3))")
    rows = [{"code": code, "n": n} for n, code in enumerate(["abc-1", "abc-2", "abc-1"])]
    assert refused(write(sql.upsert(maria.url, "v", key="code"), rows)) == [1]
    assert maria.rows("v") == [("abc-1", 2)]


@pytest.mark.parametrize("condition", ["name = :name", "name IN (:name, 'x', 'y', 'z')", "name LIKE :name"])
def test_mariadb_fails_the_record_whose_emoji_a_column_cannot_be_compared_with(maria, condition):
    maria.create("v", "name VARCHAR(9) CHARACTER SET utf8mb3, n INTEGER")
    maria.run("INSERT INTO v VALUES ('a', 0)")
    sink = sql.execute(maria.url, f"UPDATE v SET n = n + 1 WHERE {condition}")
    assert refused(write(sink, [{"name": "a"}, {"name": "🐴"}, {"name": "a"}])) == [1]
    assert maria.rows("v") == [("a", 2)]


def test_a_mariadb_timestamp_keeps_its_moment_in_a_database_of_another_zone(maria, pg):
    maria.create("v", "id INTEGER, seen TIMESTAMP(6) NULL")
    maria.run("INSERT INTO v VALUES (2, from_unixtime(1769851800.5)), (1, NULL)")
    pg.create("v", "id int, seen timestamptz")
    source = sql.select(maria.url + "?init_command=SET time_zone='-05:00'", "SELECT * FROM v ORDER BY id")
    rows = pickle.loads(pickle.dumps(list(source)))
    assert rows == [{"id": 1, "seen": None}, {"id": 2, "seen": datetime(2026, 1, 31, 4, 30, 0, 500000)}]
    write(sql.insert(pg.url, "v"), rows)
    assert pg.run("SELECT extract(epoch FROM max(seen)) FROM v") == [(Decimal("1769851800.5"),)]


@pytest.mark.parametrize("sink", [sql.insert, lambda url, table: sql.upsert(url, table, key="id")])
def test_the_applications_next_insert_works_after_ids_were_loaded(native, sink):
    native.create("v", "id NUMBERED, n INTEGER CHECK (n >= 0)")
    write(
        sink(native.url, "v"),
        [{"id": "40", "n": 0}, {"id": 1, "n": 0}],
        [{"id": 2, "n": 0}, {"id": 3, "n": -1}],
    )
    native.run("INSERT INTO v (n) VALUES (7)")
    assert native.run("SELECT id FROM v WHERE n = 7") == [(41,)]


def test_a_sequence_that_the_table_does_not_own_is_advanced_and_never_set_back(pg):
    pg.run("""CREATE SEQUENCE "it's" START 100""")
    pg.create("v", """id int DEFAULT nextval('"it''s"')""")
    for loaded in (5, 500):
        write(sql.insert(pg.url, "v"), [{"id": loaded}])
        pg.run("INSERT INTO v DEFAULT VALUES")
    assert pg.column("v", "id") == [5, 100, 500, 501]


@pytest.mark.parametrize(
    "sink", [sql.insert, lambda url, table, **options: sql.upsert(url, table, "id", **options)]
)
def test_ids_go_into_a_column_that_is_generated_always_only_when_the_job_says_so(pg, sink):
    pg.create("v", "id int GENERATED ALWAYS AS IDENTITY PRIMARY KEY, n int")
    with pytest.raises(Misconfigured, match="override_identity=True"):
        write(sink(pg.url, "v"), [{"id": 9, "n": 1}])
    assert write(sink(pg.url, "v", override_identity=True), [{"id": 9, "n": 1}]) == [None]
    pg.run("INSERT INTO v (n) VALUES (2)")
    assert pg.rows("v") == [(9, 1), (10, 2)]


def test_a_pydantic_model_is_a_row(target):
    class Tag(pydantic.BaseModel):
        weight: Decimal

    class Page(pydantic.BaseModel):
        id: int
        url: pydantic.HttpUrl
        tag: Tag

    target.create("v", "id INTEGER, url VARCHAR(40), tag VARCHAR(40)")
    write(sql.insert(target.url, "v"), [Page(id=1, url="https://example.com/", tag=Tag(weight="0.10"))])
    assert target.rows("v") == [(1, "https://example.com/", '{"weight": 0.10}')]


COLUMNS = [
    "TEXT",
    "VARCHAR(4)",
    "INTEGER",
    "BIGINT",
    "NUMERIC(9, 2)",
    "DOUBLE PRECISION",
    "BOOLEAN",
    "DATE",
    "MOMENT",
    "JSON",
    "BYTES",
]
POOLS = [
    ["a", "", "None", "\\N", "a\tb", "a\nb", "\r", "%s", "abcd ", "é🐴", "\0", "\ud800", "007", "1\n2", "\n"],
    [
        "1",
        "-0",
        "007",
        "",
        "1.5",
        "1.50",
        "1.505",
        "9" * 15,
        "9" * 19,
        "0.1234567890123456789",
        "1\n",
        "1e5",
        "-",
        "true",
    ],
    [
        "2026-01-31",
        "",
        "2026-02-30",
        "2026-01-31 09:30",
        "2026-01-31T09:30:00.5",
        "2026-01-31 24:00",
        "2026-01-31 09:30:60",
        "20260131",
    ],
    [0, 1, -1, 2**31, 2**53 + 1, 2**63 - 1, -(2**63), 2**63, 10**5000, True],
    [0.0, 1.0, 0.1, 1.005, 1e22, 1e-7, 5e-324, 1.7e308, float("inf"), float("nan")],
]


def test_the_short_way_stores_and_refuses_just_what_the_general_way_does(native, monkeypatch):
    draw, columns = random.Random(native.kind), [*COLUMNS, *["", "STRING"] * (native.kind == "sqlite")]
    groups = []
    for at in range(len(columns)):
        for pool in POOLS:
            picks = [[value] for value in pool] + [draw.choices([*pool, None], k=3) for _ in range(4)]
            groups += [
                [{"id": (len(groups) + n) * 3 + k, f"c{at}": value} for k, value in enumerate(each)]
                for n, each in enumerate(picks)
            ]
    dialect, shortcuts = dialect_of(Address(native.url)), []
    convert_all = dialect.convert_all

    def outcome(table, way):
        monkeypatch.setattr(dialect, "convert_all", way)
        native.create(table, "id INTEGER, " + ", ".join(f"c{at} {type}" for at, type in enumerate(columns)))
        return refused(write(sql.insert(native.url, table, receipts=False), *groups)), list(
            map(repr, native.rows(table))
        )

    def short_way(connection, values, column):
        shortcuts.append(column.name != "id" and convert_all(connection, values, column))
        return convert_all(connection, values, column)

    assert outcome("short", short_way) == outcome("general", lambda *_: None)
    assert sum(map(bool, shortcuts)) > 50


def test_a_flat_list_of_values_is_written_as_its_rows_would_be(target):
    target.create("v", "id INTEGER CHECK (id >= 0), memo VARCHAR(9)")
    values = [1, "a", "x", "b", -3, None, "4", "d"]
    with opened(sql.insert(target.url, "v")) as sink:
        for _ in range(2):
            with in_group("g"):
                assert refused(sink.write(FlatTable(("ID", "memo"), values), ())) == [1, 2]
    assert (target.rows("v"), values[2::4]) == ([(1, "a"), (4, "d")], ["x", "4"])
