"""A default watermark loses no row to a slow transaction, a wrong clock or another server."""

import pickle
import random
import sqlite3
import threading
import time
import tracemalloc
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from dataclasses import replace
from datetime import UTC, date, datetime, timedelta
from uuid import uuid4
from zoneinfo import ZoneInfo

import psycopg
import pytest
from click.testing import CliRunner

from hinny import Job, JobFailed, UsageError, Watermarked, watermarks
from hinny.cli.operate import cancel
from hinny.cli.watermark import watermark as command
from hinny.connectors import sql
from hinny.engine.lifecycle import large_state
from hinny.model.errors import InputError
from hinny.model.source import Loading
from hinny.store.homes import open_home
from hinny.watermarks import Clock, Watermark, window
from tests.servers import wait_until
from tests.servers.mariadb import running_mariadb
from tests.servers.postgres import running_postgres
from tests.sql.targets import Target, write
from tests.sql.test_watermarks import MINUTE, TEN, ids, own_source, poll
from tests.sql.watermarks_0_1 import STORED

NOW = {"sqlite": "strftime('%Y-%m-%d %H:%M:%f', 'now')", "postgres": "now()", "mariadb": "now(6)"}


def utc_now():
    now = datetime.now(UTC)
    return now.replace(tzinfo=None, microsecond=now.microsecond // 1000 * 1000)


@pytest.mark.parametrize("column", ["id", "seen"])
@pytest.mark.parametrize("own", [False, True], ids=["select", "Watermarked"])
def test_four_writers_and_twenty_polls_lose_and_repeat_no_row(target, db, column, own):
    target.create("tx", "id NUMBERED, seen MOMENT")
    is_done, state, given = threading.Event(), {}, []
    source = sql.select(target.url, "SELECT * FROM tx", watermark=column)
    if own:

        def fetch(since):
            return list(db.select(f"SELECT * FROM tx WHERE :at IS NULL OR {column} >= :at", at=since))

        source = Watermarked(fetch, column)

    def writer(seed):
        draw = random.Random(seed)

        def slowly(tx):
            tx.execute(f"INSERT INTO tx (seen) VALUES ({NOW.get(target.kind, 'localtimestamp')})")
            time.sleep(draw.uniform(0, 0.1))

        while not is_done.wait(0.01):
            db.transaction(slowly)

    with ThreadPoolExecutor(4) as pool:
        writers = pool.map(writer, range(4))
        try:
            for _ in range(20):
                time.sleep(0.02)
                given += ids(source, state)
        finally:
            is_done.set()
        list(writers)
    assert sorted(given + ids(source, state)) == target.column("tx", "id") != []


@pytest.mark.parametrize("column", ["id", "seen"])
@pytest.mark.parametrize(("lookback", "late"), [(None, [1]), (0, [])])
def test_a_row_that_commits_after_a_later_one_arrives_unless_the_job_opts_out(target, column, lookback, late):
    target.create("tx", "id INTEGER, seen MOMENT")
    source, state = sql.select(target.url, "SELECT * FROM tx", watermark=column, lookback=lookback), {}
    write(sql.insert(target.url, "tx"), [{"id": 5000, "seen": utc_now()}])
    assert ids(source, state) == [5000]
    write(sql.insert(target.url, "tx"), [{"id": 1, "seen": utc_now() - 14 * MINUTE}])
    assert (ids(source, state), ids(source, state)) == (late, [])


@pytest.mark.parametrize("ahead", [timedelta(hours=3), timedelta(seconds=90)])
def test_a_row_ahead_of_the_clock_hides_no_other(target, ahead):
    target.create("tx", "id INTEGER, seen MOMENT")
    source, state = sql.select(target.url, "SELECT * FROM tx", watermark="seen", lookback=0), {}
    write(sql.insert(target.url, "tx"), [{"id": 0, "seen": utc_now() + ahead}])
    assert ids(source, state) == [0]
    write(sql.insert(target.url, "tx"), [{"id": n, "seen": utc_now()} for n in range(1, 101)])
    assert (sorted(ids(source, state)), ids(source, state)) == ([*range(1, 101)], [])


def test_the_clock_of_a_server_west_of_greenwich_is_the_one_that_counts(served):
    served.create("tx", "id INTEGER, seen MOMENT")
    zone = (
        "options=-ctimezone%3DEtc/GMT%2B8"
        if served.kind == "postgres"
        else "init_command=SET time_zone='-8:00'"
    )
    source, state = sql.select(f"{served.url}?{zone}", "SELECT * FROM tx", watermark="seen"), {}
    for number, hours in [(1, 5), (2, 8)]:
        write(sql.insert(served.url, "tx"), [{"id": number, "seen": utc_now() - timedelta(hours=hours)}])
        assert ids(source, state) == [number]


NEW_YORK = ZoneInfo("America/New_York")
#: What a writer puts in the column, from the time and the number of its write.
COLUMNS = {
    "id": lambda at, number: number,
    "sparse id": lambda at, number: number * 10**9,
    "text id": lambda at, number: f"T{number:06}",
    "batch": lambda at, number: number // 7,
    "seconds": lambda at, number: at.timestamp(),
    "instant": lambda at, number: at,
    "local": lambda at, number: at.astimezone(NEW_YORK).replace(tzinfo=None),
    "text": lambda at, number: at.isoformat(timespec="minutes"),
    "date": lambda at, number: at.date(),
}


@pytest.mark.parametrize("day", [date(2025, 3, 8), date(2025, 11, 1)], ids=["clocks go on", "clocks go back"])
@pytest.mark.parametrize("column", COLUMNS)
def test_days_of_slow_writers_and_random_polls_give_each_row_once_and_read_few_again(
    column, day, monkeypatch
):
    monkeypatch.setattr(window, "MOST_TOLD_APART", 8)
    draw, now = random.Random(column), datetime(day.year, day.month, day.day, 20, tzinfo=UTC)
    written, state, given = [], {}, Counter()
    for _ in range(250):
        for _ in range(draw.randrange(8)):
            now += draw.randrange(1, 150) * MINUTE / 60
            row = {"n": len(written), "at": COLUMNS[column](now, len(written))}
            written.append((now + draw.choice([0, 0, 1, 14.9]) * MINUTE, row))
        offsets = tuple((now + timedelta(days)).astimezone(NEW_YORK).utcoffset() for days in (-1, 0, 1))
        one = Watermark("at", lookback=None).poll(Loading(state), clock=Clock(now, offsets))
        visible = [row for committed, row in written if committed <= now]
        rows = [
            row
            for row in draw.sample(visible, len(visible))
            if one.since is None or watermarks.position(row["at"]) >= watermarks.position(one.since)
        ]
        given.update(row["n"] for row in one.new_rows([row["at"] for row in rows], rows) + one.finish())
        assert given == Counter(row["n"] for row in visible)
        state = pickle.loads(pickle.dumps(state))
    assert (
        len(rows) < (800 if column == "date" else 300 if column in ("local", "text") else 60) < len(written)
    )


@pytest.fixture
def minutes_later(monkeypatch):
    """Moves the clock that a poll of PostgreSQL reads, and leaves its open transactions as they are."""
    from hinny.connectors.sql.dialects.postgresql import PostgreSQL

    read, ahead = PostgreSQL.clock, [timedelta(0)]

    def clock(connection):
        real = read(connection)
        by, oldest = sum(ahead, timedelta(0)), real.oldest_transaction
        is_standby = connection.rows("SELECT pg_is_in_recovery()") == [(True,)]
        return replace(
            real, now=real.now + by, oldest_transaction=oldest + by if is_standby and oldest else oldest
        )

    monkeypatch.setattr(PostgreSQL, "clock", clock)
    return lambda minutes: ahead.append(minutes * MINUTE)


@pytest.mark.parametrize("column", ["id", "seen"])
@pytest.mark.parametrize("reader", ["owner", "another user"])
def test_postgres_loses_no_row_however_long_its_transaction_took(pg, minutes_later, column, reader):
    pg.create("tx", "id serial, seen timestamptz DEFAULT now()")
    url, name = pg.url, "u" + uuid4().hex[:8]
    if reader != "owner":
        pg.run(f"CREATE USER {name} PASSWORD 'open-sesame'; GRANT SELECT ON tx TO {name}")
        url = url.replace(f"hinny:{pg.server.password}", f"{name}:open-sesame")
    source, state = sql.select(url, "SELECT * FROM tx", watermark=column), {}

    def an_hour_on(hours):
        minutes_later(60)
        pg.run(f"INSERT INTO tx (seen) VALUES (now() + interval '{hours} hours')")
        return ids(source, state)

    assert an_hour_on(0) == [1]
    with psycopg.connect(pg.url) as slow:
        slow.execute("INSERT INTO tx (seen) VALUES (now() + interval '1 hour')")
        assert [an_hour_on(2), an_hour_on(3), an_hour_on(4)] == [[3], [4], [5]]
    assert [an_hour_on(5), an_hour_on(6)] == [[2, 6], [7]]
    floor = Watermark(column, name=None).poll(
        Loading({key: state[key] for key in state if "source" not in key})
    )
    assert floor.since >= 6 if column == "id" else floor.since > datetime.now(UTC) + timedelta(hours=5)


def test_a_standby_waits_for_the_transactions_of_its_primary(pg, minutes_later):
    pg.create("tx", "id serial")
    with closing(pg.server.connect(pg.url)) as slow, running_postgres(primary=pg.server) as standby:
        url, state = standby.url(pg.url.rpartition("/")[2]), {}
        slow.execute("INSERT INTO tx DEFAULT VALUES")

        def an_hour_on():
            minutes_later(60)
            pg.run("INSERT INTO tx DEFAULT VALUES")
            wait_until(
                lambda: standby.run(url, "SELECT count(*) FROM tx") == pg.run("SELECT count(*) FROM tx")
            )
            return ids(sql.select(url, "SELECT * FROM tx", watermark="id"), state)

        assert [an_hour_on(), an_hour_on(), an_hour_on()] == [[2], [3], [4]]
        slow.commit()
        assert an_hour_on() == [1, 5]


def test_a_change_to_an_old_row_is_no_new_id_but_a_second_row_with_its_number_is():
    rows, state = [{"id": n, "at": n} for n in (1, 2, 3)], {}
    assert ids(own_source(rows), state) == [1, 2, 3]
    rows[0]["paid"] = True
    assert ids(own_source(rows), state) == []
    rows.insert(0, {"id": 4, "at": 2})
    assert (ids(own_source(rows), state), ids(own_source(rows), state)) == ([4], [])


def test_a_second_row_with_an_id_that_has_no_digest_is_refused(monkeypatch):
    monkeypatch.setattr(window, "MOST_TOLD_APART", 2)
    rows, state = [{"id": n, "at": n} for n in range(9)], {}
    poll(own_source(rows), state)
    with pytest.raises(InputError, match=r"at = 5 .*--set 5"):
        poll(own_source([{"id": 99, "at": 5}, *rows]), state)


def test_opting_out_after_a_poll_repeats_no_row(monkeypatch):
    monkeypatch.setattr(window, "MOST_TOLD_APART", 2)
    rows, state = [{"id": n, "at": n} for n in range(9)], {}
    poll(own_source(rows), state)
    assert [ids(own_source(rows, lookback=each), state) for each in (0, 5, None)] == [[], [], []]


@pytest.mark.parametrize(("column", "bytes_a_row"), [("id", 1.5), ("seen", 8.5)])
def test_a_first_poll_of_many_recent_rows_takes_a_few_bytes_for_each(lite, column, bytes_a_row):
    count = 150_000
    numbers = f"WITH RECURSIVE n(id) AS (SELECT 1 UNION ALL SELECT id + 1 FROM n LIMIT {count})"
    seen = "strftime('%Y-%m-%d %H:%M:%f', 'now', ((id - 200000) / 1000.0) || ' seconds')"
    lite.run(f"CREATE TABLE tx AS {numbers} SELECT id, {seen} AS seen FROM n")
    with closing(sqlite3.connect(lite.url.removeprefix("sqlite:///"))) as driver, driver:
        late = driver.execute("DELETE FROM tx WHERE id = 70000 RETURNING *").fetchall()
    source, loading = sql.select(lite.url, "SELECT * FROM tx", watermark=column), Loading()
    tracemalloc.start()
    assert sum(len(chunk.values) for chunk in source.chunks(loading)) == count - 1
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert len(pickle.dumps(loading.state)) < count * bytes_a_row and peak < count * 20
    lite.run(f"INSERT INTO tx VALUES {late[0]}")
    assert ids(source, loading.state) == [70000]


def test_a_window_past_the_limit_is_refused(monkeypatch):
    monkeypatch.setattr(window, "MOST_DIGESTS", 2000)
    with pytest.raises(InputError, match="more than 2,000 rows"):
        poll(own_source([{"at": TEN}] * 4000), {})


@pytest.mark.parametrize("column", ["id", "seen"])
def test_a_source_that_has_fallen_below_the_watermark_is_reported(target, column, caplog):
    target.create("tx", "id INTEGER, seen MOMENT")
    source, state = sql.select(target.url, "SELECT * FROM tx", watermark=column, lookback=0), {}
    write(sql.insert(target.url, "tx"), [{"id": 1, "seen": TEN}, {"id": 300, "seen": TEN + 90 * MINUTE}])
    poll(source, state)
    assert poll(source, state) == [] and not caplog.records
    target.run("DELETE FROM tx WHERE id = 300")
    assert poll(source, state) == []
    assert f"highest {column}, {1 if column == 'id' else TEN}, lies below the watermark" in caplog.text


@pytest.mark.parametrize(("left", "warning"), [([{"at": 1}], "lies below"), ([], "gave no row")])
def test_so_is_a_source_of_ones_own(left, warning, caplog):
    state = {}
    poll(own_source([{"at": 9}], lookback=0), state)
    assert poll(own_source(left, lookback=0), state) == [] and warning in caplog.text


def polling_job(source):
    job = Job("sync")
    job.input(source)
    job.step(lambda row: None, name="nothing")
    return job


def test_a_database_of_the_same_name_on_another_server_is_refused_until_it_is_confirmed(native, tmp_path):
    def check(other):
        for each, top in [(native, 900), (other, 300)]:
            each.create("tx", "id INTEGER")
            each.run(f"INSERT INTO tx VALUES ({top})")
        job = polling_job(lambda url: sql.select(url, "SELECT * FROM tx", watermark="id"))
        assert job.run(params={"url": native.url}).loaded_records == 1
        assert job.run(params={"url": native.url.replace("127.0.0.1", "localhost")}).loaded_records == 0
        with pytest.raises(UsageError, match="another server"):
            job.run(params={"url": other.url})
        other.run("INSERT INTO tx VALUES (900)")
        assert CliRunner().invoke(command, ["sync", "--confirm"]).exit_code == 0
        assert [each.payload for each in job.run(params={"url": other.url}).records()] == [{"id": 300}]

    if native.kind == "sqlite":
        (tmp_path / "us").mkdir()
        return check(Target("sqlite", f"sqlite:///{tmp_path}/us/test.db"))
    name = native.url.rpartition("/")[2]
    with (running_postgres if native.kind == "postgres" else running_mariadb)() as server:
        server.run(server.url(), f"CREATE DATABASE {name}")
        return check(Target(native.kind, server.url(name), server))


def test_a_source_of_ones_own_belongs_to_the_jobs_params_but_not_to_its_passwords():
    regions = {"eu": [{"id": 900}], "us": [{"id": 300}]}

    def rows(region, token="", named=False):
        return Watermarked(lambda since: regions[region], "id", name=region if named else None)

    job = polling_job(rows)
    assert job.run(params={"region": "eu", "token": "first-token"}).loaded_records == 1
    assert job.run(params={"region": "eu", "token": "second-token"}).loaded_records == 0
    with pytest.raises(UsageError, match=r"another server or params.*name="):
        job.run(params={"region": "us"})
    assert job.run(params={"region": "us", "named": True}).loaded_records == 1


def first_rows(target):
    types = {"postgres": "jsonb, span interval", "mariadb": "JSON, span TIME", "sqlite": "TEXT, span TEXT"}
    target.create("tx", f"id INTEGER, seen MOMENT, doc {types[target.kind]}")
    docs = ['{"a": [0.10, 12345678901234567890.5]}', '"123"', "null", "[1]", "1.5"]
    spans = (
        ["1 mon 2 days", "-3 hours", "1 year", "0", "1 day"]
        if target.kind == "postgres"
        else ["10:00:00"] * 5
    )
    seen = ["'2026-01-31 09:58:00'", *["'2026-01-31 10:00:00'"] * 3, "NULL"]
    for row in zip((10, 20, 30, 40, 15), seen, docs, spans, strict=True):
        target.run("INSERT INTO tx VALUES ({}, {}, '{}', '{}')".format(*row))


@pytest.mark.parametrize(("column", "lookback"), [("id", None), ("seen", None), ("seen", "5m")])
def test_a_watermark_of_the_first_version_goes_on_with_no_row_repeated(native, column, lookback):
    first_rows(native)
    state = dict(STORED[native.kind, column, lookback])
    if native.kind != "sqlite":  # It holds the name of the database.
        del state["source:watermark"]
    source = sql.select(native.url, "SELECT * FROM tx", watermark=column, lookback=lookback)
    assert [ids(source, state), ids(source, state)] == [[], []]
    for number, minute in [(60, 3), (50, 1)]:
        write(sql.insert(native.url, "tx"), [{"id": number, "seen": TEN + minute * MINUTE}])
        assert [ids(source, state), ids(source, state)] == [[number], []]
    assert "owner:watermark" in state


def test_a_stored_watermark_that_is_ahead_of_the_clock_is_reported(caplog):
    ahead = utc_now() + timedelta(hours=20)
    poll(own_source([{"at": ahead}]), {"watermark": ahead})
    assert "ahead of the source's clock" in caplog.text


def test_a_row_that_is_edited_is_not_loaded_again_by_the_time_it_was_created(target):
    target.create("tx", "id INTEGER, paid INTEGER, seen MOMENT")
    source, state = sql.select(target.url, "SELECT * FROM tx", watermark="seen"), {}
    now = utc_now().replace(microsecond=0)
    times = [now - 3 * MINUTE, now - 3 * MINUTE, now - 2 * MINUTE, now - MINUTE / 7 // 1000 * 1000]
    write(sql.insert(target.url, "tx"), [{"id": n, "paid": 0, "seen": at} for n, at in enumerate(times)])
    assert sorted(ids(source, state)) == [0, 1, 2, 3]
    for number in (4, 5):
        target.run("UPDATE tx SET paid = paid + 1")
        write(sql.insert(target.url, "tx"), [{"id": number, "paid": 0, "seen": times[0]}])
        assert (ids(source, state), ids(source, state)) == ([number], [])


@pytest.mark.parametrize("at", [TEN, TEN.date(), 1_769_853_600])
def test_a_second_change_in_the_newest_tick_is_loaded(at):
    rows, state = [{"id": 1, "at": at, "version": 1}], {}
    poll(own_source(rows), state)
    rows[0]["version"] = 2
    assert (poll(own_source(rows), state), poll(own_source(rows), state)) == (rows, [])


def test_the_newest_id_is_no_tick():
    rows, state = [{"paid": False, "id": 1}], {}
    assert ids(Watermarked(lambda since: rows, "id"), state) == [1]
    rows[0]["paid"] = True
    assert ids(Watermarked(lambda since: rows, "id"), state) == []


def test_a_late_row_is_not_taken_for_one_that_has_left_its_tick():
    rows, state = [{"id": 1, "at": TEN}, {"id": 2, "at": TEN + MINUTE}], {}
    poll(own_source(rows), state)
    rows[0]["at"] = TEN + 2 * MINUTE
    rows.append({"id": 3, "at": TEN})
    assert ids(own_source(rows), state) == [1, 3]


def test_a_lookback_that_the_user_gave_brings_the_changes_within_it():
    rows, state = [{"id": 1, "at": TEN}, {"id": 2, "at": TEN + MINUTE}], {}
    poll(own_source(rows, lookback="1h"), state)
    rows[0]["paid"] = True
    assert ids(own_source(rows, lookback="1h"), state) == [1]


def test_more_edits_than_are_held_repeat_no_row_and_a_twin_among_them_is_refused(monkeypatch):
    monkeypatch.setattr(window, "MOST_TOLD_APART", 2)
    rows, state = [{"id": n, "at": TEN + n * MINUTE} for n in range(9)], {}
    poll(own_source(rows), state)
    edited = [row | {"paid": True} for row in rows[:8]] + rows[8:]
    assert ids(own_source(edited), state) == []
    with pytest.raises(InputError, match="--set 2026-01-31T10:02:00"):
        poll(own_source([*edited, rows[5] | {"paid": False}]), state)


KEYS = {
    "id last": lambda n: {"note": "", "id": n},
    "one field": lambda n: {"number": n},
    "tenant": lambda n: {"tenant": 1, "number": n},
    "lines": lambda n: {"order": n // 3, "line": n % 3},
}


@pytest.mark.parametrize("zone", [UTC, NEW_YORK], ids=str)
@pytest.mark.parametrize("column", ["created", "updated"])
@pytest.mark.parametrize("key", KEYS)
def test_edits_and_slow_writers_in_whole_seconds_lose_and_repeat_no_row(key, column, zone):
    """The column is in UTC, and the database's session perhaps is not."""
    draw, now = random.Random(key), datetime(2026, 1, 31, 10)
    table, pending, state, given, seen, count = {}, [], {}, Counter(), set(), 0
    for _ in range(40):
        now += draw.randrange(1, 3) * MINUTE / 60
        newest = max((row[column] for row in table.values()), default=None)
        for number in draw.sample(sorted(table), min(len(table), 3)):
            row = table[number]
            if column == "updated" or row[column] < newest:
                table[number] = row | {"version": row["version"] + 1, "updated": now}
        for _ in range(draw.randrange(2, 5)):
            count += 1
            row = KEYS[key](count) | {"created": now, "updated": now, "version": 0, "n": count}
            pending.append((now + draw.choice([0, 0, 0.05]) * MINUTE, row))
        table |= {row["n"]: row for committed, row in pending if committed <= now}
        pending = [each for each in pending if each[0] > now]
        clock = Clock(now.replace(tzinfo=UTC), (now.replace(tzinfo=zone).utcoffset(),))
        one = Watermark(column, lookback=None).poll(Loading(state), clock=clock)
        rows = sorted(table.values(), key=lambda row: row[column])
        new = one.new_rows([row[column] for row in rows], rows) + one.finish()
        given.update((row["n"], row[column]) for row in new)
        seen |= {(row["n"], row[column]) for row in rows}
        assert given == Counter(seen)


def test_a_large_memory_is_stored_once_in_pieces_and_cancelling_puts_the_earlier_one_back(monkeypatch):
    monkeypatch.setattr(large_state, "PIECE_BYTES", 2000)
    rows = [{"id": n, "at": TEN} for n in range(1000)]
    job = Job("sync", max_failed_records=0)
    job.input(lambda: own_source(rows))
    job.step(lambda row: 1 / (row["id"] + 1), name="invert")

    def stored_bytes():
        with open_home() as home:
            sizes = [len(value) for (value,) in home.read("SELECT value FROM job_state")]
        assert max(sizes) < 2100
        return sum(sizes)

    assert job.run().loaded_records == 1000
    first = stored_bytes()
    rows.append({"id": -1, "at": TEN})
    with pytest.raises(JobFailed):
        job.run()
    assert CliRunner().invoke(cancel, ["last"]).exit_code == 0
    rows[-1]["id"] = 1000
    assert [job.run().loaded_records, job.run().loaded_records] == [1, 0]
    assert 8000 < stored_bytes() < first * 1.1
