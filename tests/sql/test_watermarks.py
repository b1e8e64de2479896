"""Polls of a table and of a user's own source, against a job's state as the store would keep it."""

import pickle
import random
from collections import Counter
from datetime import UTC, date, datetime, timedelta
from decimal import Decimal
from zoneinfo import ZoneInfo

import pytest

from hinny import watermarks
from hinny.connectors import sql
from hinny.model.errors import InputError, UsageError
from hinny.model.source import Loading
from hinny.watermarks import Watermarked
from tests.sql.targets import write

TEN = datetime(2026, 1, 31, 10)
MINUTE = timedelta(minutes=1)


def poll(source, state):
    loading = Loading(dict(state))
    rows = [row for chunk in source.chunks(loading) for row in chunk.payloads()]
    assert loading.incremental
    state.update(pickle.loads(pickle.dumps(loading.state)))
    return rows


def ids(source, state):
    return [row["id"] for row in poll(source, state)]


@pytest.fixture
def add(target):
    target.create("tx", "id INTEGER, seen MOMENT")
    return lambda *rows: write(sql.insert(target.url, "tx"), [{"id": id, "seen": seen} for id, seen in rows])


def test_a_row_that_ties_with_the_watermark_arrives_once(target, add):
    source, state = sql.select(target.url, "SELECT * FROM tx", watermark="SEEN"), {}
    assert ids(source, state) == [] and state == {}
    add((5, TEN), (6, TEN), (1, TEN - MINUTE))
    assert sorted(ids(source, state)) == [1, 5, 6]
    add((2, TEN))
    assert ids(source, state) == [2]
    assert ids(source, state) == []
    assert str(watermarks.read(state)) == "2026-01-31 10:00:00"


@pytest.mark.parametrize("lookback", [None, "5m"])
@pytest.mark.parametrize("columns", ["id, seen, 7 AS more", "seen, id"])
def test_selecting_more_columns_or_another_order_repeats_no_row(target, add, columns, lookback):
    first, second = (
        sql.select(target.url, f"SELECT {each} FROM tx", watermark="seen", lookback=lookback)
        for each in ("id, seen", columns)
    )
    add((1, TEN - MINUTE), (2, TEN), (3, None))
    state = {}
    assert sorted(ids(first, state)) == [1, 2, 3]
    assert ids(second, state) == []
    add((4, TEN), (5, TEN - MINUTE))
    assert (sorted(ids(second, state)), ids(second, state)) == ([4, 5], [])


@pytest.mark.parametrize("seen", [TEN, None])
def test_a_row_that_cannot_be_told_without_a_dropped_column_refuses_the_poll_until_confirmed(
    target, add, seen
):
    first, second = (
        sql.select(target.url, f"SELECT id, seen{more} FROM tx", watermark="seen")
        for more in (", 7 AS n", "")
    )
    add((1, TEN - MINUTE), (2, seen))
    state = {}
    assert sorted(ids(first, state)) == [1, 2]
    add((3, TEN + MINUTE), (4, TEN - 2 * MINUTE))
    with pytest.raises(UsageError, match=r"no longer selects n, .* --confirm"):
        ids(second, state)
    watermarks.confirm(state)
    assert (sorted(ids(second, state)), ids(second, state)) == ([3, 4], [])


def test_lookback_catches_a_late_commit_and_repeats_nothing(target, add):
    source, state = sql.select(target.url, "SELECT * FROM tx", watermark="seen", lookback="5m"), {}
    add((1, TEN + MINUTE))
    assert ids(source, state) == [1]
    add((2, TEN), (3, TEN - 5 * MINUTE))
    assert ids(source, state) == [2]
    assert ids(source, state) == []


@pytest.mark.parametrize("start", [TEN, "2026-01-31T10:00:00", date(2026, 1, 31), TEN.replace(tzinfo=UTC)])
def test_the_first_poll_begins_at_start(target, add, start):
    add((1, TEN - timedelta(hours=11)), (2, TEN), (3, TEN + MINUTE))
    source, state = sql.select(target.url, "SELECT * FROM tx", watermark="seen", start=start), {}
    assert (ids(source, state), ids(source, state)) == ([2, 3], [])


@pytest.mark.parametrize(
    ("query", "first"),
    [
        ("SELECT * FROM tx WHERE id < :top ORDER BY id DESC;", [3, 2]),
        ("SELECT * FROM tx WHERE id < :top AND id >= :watermark ORDER BY id", [2, 3]),
        ("WITH t AS (SELECT * FROM tx) SELECT id FROM t WHERE id < :top -- small ones", [2, 3]),
    ],
)
def test_a_query_keeps_its_own_conditions_and_order(target, add, query, first):
    add((1, TEN), (3, TEN), (2, TEN), (99, TEN))
    source, state = sql.select(target.url, query, {"top": 50}, watermark="id", start="2"), {}
    assert ids(source, state) == first
    add((10, TEN))
    assert ids(source, state) == [10]


def test_rows_with_no_time_or_a_mistyped_year_arrive_once_and_hide_nothing(target, add):
    source, state = sql.select(target.url, "SELECT * FROM tx", watermark="seen"), {}
    add((1, TEN), (2, None), (3, TEN.replace(year=2926)))
    assert sorted(ids(source, state)) == [1, 2, 3]
    add((4, TEN + MINUTE), (5, None))
    assert sorted(ids(source, state)) == [4, 5]
    assert ids(source, state) == []


def test_rewinding_gives_the_rows_from_that_value_again(target, add):
    source, state = sql.select(target.url, "SELECT * FROM tx", watermark="seen"), {}
    add(*((number, TEN + number * MINUTE) for number in range(3)))
    poll(source, state)
    with pytest.raises(UsageError, match="Write it like 2026-01-31 10:02"):
        watermarks.rewind(state, "yesterday")
    watermarks.rewind(state, "2026-01-31T10:01")
    assert (ids(source, state), ids(source, state)) == ([1, 2], [])
    assert watermarks.rewind(state, "none") is None and state == {}


def test_a_watermark_reached_with_other_parameters_is_not_taken_over(lite):
    lite.create("tx", "id INTEGER, shop INTEGER")
    lite.run("INSERT INTO tx VALUES (9, 1), (1, 2)")
    state = {}

    def shop(number, **options):
        return sql.select(
            lite.url, "SELECT id FROM tx WHERE shop = :n", {"n": number}, watermark="id", **options
        )

    assert ids(shop(1), state) == [9]
    with pytest.raises(UsageError, match="watermark_name="):
        poll(shop(2), state)
    assert ids(shop(2, watermark_name="two"), state) == [1]
    assert watermarks.marks(state) == {None: 9, "two": 1}


@pytest.mark.parametrize(
    ("query", "options", "message"),
    [
        ("SELECT * FROM tx LIMIT 10", {}, "cannot limit"),
        ("SELECT * FROM tx WHERE id > :watermark", {"start": 0}, ">= :watermark"),
        ("SELECT * FROM tx WHERE id >= :watermark", {}, "needs start="),
        ("SELECT 1 AS other", {}, "not among the query's columns: other"),
        ("SELECT * FROM tx", {"start": "31/01/2026"}, "2026-01-31T09:30:00"),
        ("SELECT 'a' AS id", {"lookback": 5}, "does not suit"),
    ],
)
def test_a_poll_that_would_lose_rows_is_refused(lite, query, options, message):
    lite.create("tx", "id INTEGER")
    lite.run("INSERT INTO tx VALUES (1)")
    with pytest.raises(UsageError, match=message):
        poll(sql.select(lite.url, query, watermark="id", **options), {})


def test_times_kept_as_text_are_compared_as_times(lite):
    lite.create("tx", "id INTEGER, seen TEXT")
    source, state = sql.select(lite.url, "SELECT * FROM tx", watermark="seen"), {}
    lite.run("INSERT INTO tx VALUES (1, '2026-01-31T12:00:00+02:00')")
    assert ids(source, state) == [1]
    lite.run("INSERT INTO tx VALUES (2, '2026-01-31 10:30:00Z'), (3, '2026-01-30T23:59:00-11:00')")
    assert sorted(ids(source, state)) == [2, 3]


def test_many_rows_at_one_time_are_not_repeated_and_add_no_state(lite):
    numbers = "WITH RECURSIVE n(id) AS (SELECT 1 UNION ALL SELECT id + 1 FROM n LIMIT 200000)"
    lite.run(f"CREATE TABLE tx AS {numbers} SELECT id, '2026-01-31 10:00:00' AS seen FROM n")
    source, state = sql.select(lite.url, "SELECT * FROM tx", watermark="seen"), {}
    assert len(poll(source, state)) == 200_000
    first = dict(state)
    assert poll(source, state) == poll(source, state) == []
    assert state == first and len(pickle.dumps(state)) < 200_000 * 9


def own_source(rows, **options):
    """Gives more than is asked for, as a source may."""
    return Watermarked(lambda since: rows, "at", **options)


SPELLINGS = {
    "number": (lambda n: n, 5),
    "decimal": (Decimal, 5),
    "digits": (str, 5),
    "date": (lambda n: TEN.date() - timedelta(days=900 - n), "5d"),
    "text": (lambda n: (TEN + n * MINUTE).isoformat() + ".000+0000", "5m"),
    # Across the hour that Berlin repeats.
    "zoned": (
        lambda n: (datetime(2025, 10, 26, 0, 40, tzinfo=UTC) + n * MINUTE).astimezone(
            ZoneInfo("Europe/Berlin")
        ),
        "5m",
    ),
}


@pytest.mark.parametrize("late", [0, 5])
@pytest.mark.parametrize("spelling", SPELLINGS)
def test_random_polls_give_every_row_exactly_once(spelling, late):
    spell, lookback = SPELLINGS[spelling]
    draw, table, state, given, now = random.Random(3), [], {}, Counter(), 8

    def fetch(since):
        rows = [
            row
            for row in table
            if since is None or watermarks.position(row["at"]) >= watermarks.position(since)
        ]
        return draw.sample(rows, len(rows))

    source = Watermarked(fetch, "at", lookback=lookback if late else None)
    for _ in range(120):
        now += draw.randrange(2)
        table += [
            {"id": draw.randrange(3), "at": spell(now - draw.randint(0, late))}
            for _ in range(draw.randrange(4))
        ]
        given.update(map(repr, poll(source, state)))
        assert given == Counter(map(repr, table))


def test_a_source_that_raises_part_way_moves_nothing():
    def fetch(since):
        yield {"at": 1}
        raise ConnectionError

    loading = Loading()
    with pytest.raises(ConnectionError):
        list(Watermarked(fetch, "at").chunks(loading))
    assert loading.state == {}


def test_a_zoned_time_some_hours_ahead_does_not_hide_the_present():
    now, state = datetime.now(UTC), {}
    rows = [{"id": 1, "at": now + timedelta(hours=3)}]
    assert ids(own_source(rows), state) == [1]
    rows.append({"id": 2, "at": now})
    assert ids(own_source(rows), state) == [2]


def test_two_sources_cannot_share_a_watermark():
    loading = Loading()
    list(own_source([{"at": 1}]).chunks(loading))
    list(own_source([{"at": 2}], name="other").chunks(loading))
    with pytest.raises(UsageError, match="name of its own"):
        list(own_source([]).chunks(loading))
    with pytest.raises(UsageError, match="Say which"):
        watermarks.rewind(loading.state, "1", "third")


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        ([{"when": 1}], "no field 'at'.*has when"),
        ([{"at": 1}, {"at": TEN}], "cannot compare"),
        ([{"at": "31/01/2026"}], "does not sort"),
        ([{"at": [1]}], "cannot be a watermark"),
    ],
)
def test_values_that_cannot_be_ordered_fail_the_load(rows, message):
    with pytest.raises(InputError, match=message):
        poll(own_source(rows), {})
