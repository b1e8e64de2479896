"""Records of several rows, tables that are made from the rows, and lookups."""

import random
from dataclasses import dataclass
from datetime import UTC, date, datetime, time
from decimal import Decimal

import pytest

from hinny import Job, Skip, UsageError
from hinny.connectors import sql
from hinny.connectors.sql.connecting import dialect_of
from hinny.model.errors import Misconfigured
from tests.sql.targets import refused, write


@pytest.fixture
def orders(target):
    target.create("orders", "id INTEGER PRIMARY KEY")
    target.create("items", "order_id INTEGER REFERENCES orders (id), units INTEGER CHECK (units > 0)")
    return sql.together(
        sql.insert(target.url, "orders", columns=["id"]),
        sql.insert(
            target.url,
            "items",
            rows=lambda order: ({"order_id": order["id"], "units": n} for n in order["units"]),
        ),
    )


def test_random_orders_are_in_both_tables_whole_and_once_or_in_neither(target, orders):
    draw, kept, expected = random.Random(11), {}, []
    groups = [
        [
            {
                "id": draw.randrange(400),
                "units": draw.choices([1, 2, 0, "x"], [60, 60, 1, 1], k=draw.randrange(5)),
            }
            for _ in range(size)
        ]
        for size in (1, 40, 150, 3)
    ]
    for at, order in enumerate(order for group in groups for order in group):
        if order["id"] in kept or {0, "x"} & set(order["units"]):
            expected.append(at)
        else:
            kept[order["id"]] = order["units"]
    for _ in range(2):
        answers = [
            each for at, group in enumerate(groups) for each in write(orders, group, group_id=f"g{at}")
        ]
        assert refused(answers) == expected
    assert target.column("orders", "id") == sorted(kept)
    assert sorted(target.rows("items")) == sorted((id, n) for id, units in kept.items() for n in units)


def test_a_function_that_cannot_give_a_records_rows_fails_that_record_also_in_a_repeat(target):
    def rows(payload):
        if payload == "skip":
            raise Skip("not today")
        return {"none": None, "one": {"id": 1}, "empty": []}[payload]

    target.create("tx", "id INTEGER")
    for _ in range(2):
        answers = write(
            sql.insert(target.url, "tx", rows=rows), ["none", "one", "absent", "empty", "skip"], group_id="g"
        )
        assert [type(each) for each in answers] == [sql.Refused, type(None), sql.Refused, type(None), Skip]
    assert "KeyError: 'absent'" in str(answers[2]) and target.rows("tx") == [(1,)]


def test_an_update_that_finds_no_row_undoes_the_rest_of_its_record(target):
    target.create("stock", "item INTEGER, units INTEGER")
    target.create("sold", "id NUMBERED, item INTEGER")
    target.run("INSERT INTO stock VALUES (1, 5)")
    take = sql.execute(target.url, "UPDATE stock SET units = units - 1 WHERE item = :item", rows=list)
    sink = sql.together(sql.insert(target.url, "sold", rows=list, returning="id"), take)
    good, bad = write(sink, [[{"item": 1}, {"item": 1}], [{"item": 1}, {"item": 9}]])
    assert good == {"insert_sold": target.column("sold", "id")} and "matched no row" in str(bad)
    assert target.rows("stock") == [(1, 3)]


@pytest.mark.parametrize(
    "statement", ["UPDATE tx SET n = n WHERE id = :id", "/* old */ DELETE FROM tx WHERE id = :id"]
)
def test_a_statement_that_matches_no_row_fails_its_record_unless_the_job_means_it(target, statement):
    target.create("tx", "id INTEGER, n INTEGER")
    write(sql.insert(target.url, "tx"), [{"id": 1, "n": 0}, {"id": 3, "n": 0}, {"id": 3, "n": 0}])
    payloads = [{"id": 1}, {"id": 2}, {"id": 3}]
    answers = write(sql.execute(target.url, statement), payloads)
    assert refused(answers) == [1] and "allow_no_rows=True" in str(answers[1])
    assert write(sql.execute(target.url, statement, allow_no_rows=True), payloads) == [None] * 3


@pytest.mark.parametrize("kind", ["lite", "pg"])
def test_so_does_one_that_begins_with_with(request, kind):
    target = request.getfixturevalue(kind)
    target.create("tx", "id INTEGER")
    target.run("INSERT INTO tx VALUES (1)")
    statement = (
        "WITH given AS (SELECT :id + 0 AS id)\nUPDATE tx SET id = id WHERE id IN (SELECT id FROM given)"
    )
    assert refused(write(sql.execute(target.url, statement), [{"id": 1}, {"id": 2}])) == [1]


def test_columns_picks_fields_and_needs_each(target):
    target.create("tx", "id INTEGER, memo VARCHAR(9) DEFAULT 'kept'")
    sink = sql.insert(target.url, "tx", columns=["id"])
    assert refused(write(sink, [{"id": 1, "memo": "x", "more": 0}], [{"ID": 2}, {"memo": "x"}])) == [2]
    assert target.rows("tx") == [(1, "kept"), (2, "kept")]
    with pytest.raises(Misconfigured, match="no field 'id'"):
        write(sink, [{"ident": 1}])


@pytest.mark.parametrize(
    ("define", "message"),
    [
        (lambda url: sql.together(), "takes sinks"),
        (lambda url: sql.together(sql.insert(url, "a"), sql.dead_letters(url)), "takes sinks"),
        (lambda url: sql.together(sql.insert(url, "a"), sql.insert(url + "2", "b")), "one URL"),
        (lambda url: sql.insert(url, "a", rows="lines"), "takes a function"),
        (lambda url: sql.insert(url, "a", columns=[]), "columns= takes"),
        (lambda url: sql.lookup(url, "a", on="id", into="a", missing="ignore"), "missing="),
    ],
)
def test_a_wrong_definition_is_refused_before_anything_connects(define, message):
    with pytest.raises(UsageError, match=message):
        define("sqlite:///absent.db")


def test_a_table_that_is_created_holds_the_values_that_it_was_made_from(target):
    row = {
        "id": 2**40,
        "code": "007",
        "amount": Decimal("12.35"),
        "ratio": 0.1,
        "paid": True,
        "born": date(2026, 1, 31),
        "opens": time(9, 30),
        "seen": datetime(2026, 1, 31, 9, 30, 0, 1200),
        "raw data": b"\0\xff",
        "order": None,
    }
    target.tables.append("made")
    first = [{"id": 1, "ratio": 2, "amount": 3}, "no row", row]
    later = [{"id": 2, "order": "text", "code": "é" * 900}, {"id": "n/a"}, {"id": 3, "new": 0}]
    answers = write(sql.insert(target.url, "made", create=True), first, later)
    assert refused(answers) == [1, 4, 5]
    *others, found = sql.select(target.url, "SELECT * FROM made ORDER BY id")
    spelled = {name: str(value) for name, value in row.items()}
    assert [
        name
        for name in row
        if found[name] != row[name] and str(found[name]).removeprefix("0") != spelled[name].removeprefix("0")
    ] == []
    assert [each["id"] for each in others] == [1, 2] and others[1]["code"] == "é" * 900


def test_a_created_table_has_the_upserts_key(target):
    target.tables.append("made")
    rows = [{"Code": code, "n": n, "more": 0} for n, code in enumerate(["a", "A", "a"])]
    for _ in range(2):
        assert not refused(
            write(sql.upsert(target.url, "made", "code", columns=["Code", "n"], create=True), rows)
        )
    assert sorted(target.rows("made")) == [("A", 1), ("a", 2)]
    with pytest.raises(Misconfigured, match="no 'id'"):
        write(sql.upsert(target.url, "other", "id", create=True), rows)


def test_postgres_gets_columns_for_documents_and_zones(pg):
    row = {"doc": {"a": [1]}, "seen": datetime(2026, 1, 31, tzinfo=UTC)}
    write(sql.insert(pg.url, "made", create=True), [row])
    assert list(sql.select(pg.url, "SELECT * FROM made")) == [row]


@pytest.fixture
def prices(target):
    target.create("prices", "item INTEGER, shop VARCHAR(9), cents INTEGER")
    rows = [(1, "a", 100), (2, "a", 200), (2, "b", 250)]
    write(
        sql.insert(target.url, "prices"),
        [dict(zip(("item", "shop", "cents"), row, strict=True)) for row in rows],
    )


def test_a_lookup_puts_each_records_row_in_its_payload_and_fails_the_others_alone(target, prices):
    job, seen = Job("priced", max_failed_records=-1), []
    job.aggregator(lookup := sql.lookup(target.url, "prices", on="item", into="price"), size=lookup.size)
    job.step(seen.append)
    items = ["1", 9, 2, None, "n/a", 2**40, 1]
    result = job.run([*({"item": item} for item in items), {"other": 1}])
    assert seen == [{"item": item, "price": {"item": 1, "shop": "a", "cents": 100}} for item in ("1", 1)]
    assert seen[0]["price"] is not seen[1]["price"]
    errors = {each.number: each.errors[-1] for each in result.failures()}
    assert [*errors] == [2, 3, 4, 5, 6, 8] and errors[2].step == "lookup_prices"
    assert "no row with item = 9" in errors[2].message and "more than one" in errors[3].message


def test_a_lookup_by_two_columns_may_skip_or_keep_a_record_without_a_row(target, prices):
    @dataclass(frozen=True)
    class Line:
        sku: int
        shop: str
        price: dict | None = None

    def look(missing, payloads):
        return sql.lookup(
            target.url, "prices", on={"sku": "item", "shop": "SHOP"}, into="price", missing=missing
        )(payloads)

    found, absent = look("none", [Line(2, "b"), Line(1, "b")])
    assert (found.price["cents"], absent) == (250, Line(1, "b"))
    whole, short = look(
        "skip", [[{"sku": 1, "shop": "a"}, {"sku": 2, "shop": "a"}], [Line(1, "a"), Line(1, "b")]]
    )
    assert [line["price"]["cents"] for line in whole] == [100, 200] and isinstance(short, Skip)


def test_a_lookup_takes_a_group_of_any_size_in_few_queries(target, monkeypatch):
    target.create("squares", "n INTEGER PRIMARY KEY, square INTEGER")
    write(sql.insert(target.url, "squares"), [{"n": n, "square": n * n} for n in range(1000)])
    lookup = sql.lookup(target.url, "squares", on="n", into="row")
    assert [each["row"]["square"] for each in lookup([{"n": n} for n in range(1000)])] == [
        n * n for n in range(1000)
    ]
    dialect, queries = dialect_of(lookup.address), []
    pages = dialect.pages
    monkeypatch.setattr(dialect, "pages", lambda *arguments: queries.append(1) or pages(*arguments))
    lookup([{"n": n} for n in range(lookup.size)])
    assert len(queries) == 1


def test_a_lookup_matches_as_its_database_does(native):
    ignoring_case = {
        "sqlite": "TEXT COLLATE NOCASE",
        "postgres": "char(5)",
        "mariadb": "VARCHAR(5) CHARACTER SET utf8mb3",
    }
    native.create("codes", f"code {ignoring_case[native.kind]}, n INTEGER")
    native.run("INSERT INTO codes VALUES ('ab', 1)")
    codes = ["ab", "🐴", "ab " if native.kind == "postgres" else "AB"]
    first, horse, other = sql.lookup(native.url, "codes", on="code", into="row")(
        [{"code": each} for each in codes]
    )
    assert first["row"]["n"] == other["row"]["n"] == 1 and isinstance(horse, sql.Refused)
