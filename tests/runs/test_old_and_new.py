"""Old never overwrites new, and nothing replaces what is there with nothing."""

import threading

import pytest

from hinny import Job, JobFailed, UsageError, engine
from hinny.connectors import files, sql
from hinny.store.homes import open_home
from tests.engine.helpers import counts, ended, fail_if, instance_of, resume, retry, story
from tests.runs.ledger import Ledger, up_to


def rows(day, *ids):
    return [{"id": n, "day": day} for n in ids]


@pytest.fixture
def week(native, tmp_path):
    """A job that upserts and replaces, and whose ids in `job.broken` fail."""
    native.create("tx", "id INTEGER PRIMARY KEY, day VARCHAR(9)")
    native.create("latest", "id INTEGER, day VARCHAR(9)")
    job = Job("j", max_failed_records=-1)
    job.broken = set()
    job.step(fail_if(lambda row: row["id"] in job.broken))
    job.aggregator(sql.upsert(native.url, "tx", key="id"), name="upsert", size=2)
    job.aggregator(files.write(tmp_path / "out.csv"))
    job.aggregator(sql.replace(native.url, "latest"))
    return job


@pytest.mark.parametrize("how", ["retried", "resumed"])
def test_monday_goes_on_after_tuesday_and_tuesday_stays(week, native, tmp_path, how):
    week.broken = {2, 3} if how == "retried" else set()
    monday = ended(week, rows("mon", 1, 2, 3), params={"day": 1}, stop_after=1 if how == "resumed" else None)
    week.broken = set()
    week.run(rows("tue", "2", 4), params={"day": 2})
    result = (retry if how == "retried" else resume)(week, monday)
    assert (
        result.ok and result.steps["upsert"].superseded == 1 and ("upsert", "superseded") in story(result, 2)
    )
    assert native.rows("tx") == [(1, "mon"), (2, "tue"), (3, "mon"), (4, "tue")]
    assert native.rows("latest") == [(2, "tue"), (4, "tue")]
    assert (tmp_path / "out.csv").read_text().split() == ["id,day", "2,tue", "4,tue"]


def test_a_retried_record_does_not_overwrite_a_later_one_of_its_own_instance(lite):
    lite.create("tx", "id INTEGER PRIMARY KEY, day TEXT")
    job, broken = Job("j", max_failed_records=-1), ["mon"]
    job.step(fail_if(lambda row: row["day"] in broken))
    job.aggregator(sql.upsert(lite.url, "tx", key="id", rows=lambda row: [row]))
    first = job.run(rows("mon", 1) + rows("tue", 1))
    broken.clear()
    assert retry(job, first).ok and lite.rows("tx") == [(1, "tue")]


def test_if_the_later_instance_is_purged_a_retry_must_be_forced(lite):
    lite.create("tx", "id INTEGER PRIMARY KEY, day TEXT")
    job, broken = Job("j", max_failed_records=-1), ["mon"]
    job.step(fail_if(lambda row: row["day"] in broken))
    job.aggregator(sql.upsert(lite.url, "tx", key="id"))
    monday, tuesday = job.run(rows("mon", 1)), job.run(rows("tue", 1))
    broken.clear()
    with open_home() as home:
        engine.purge(home, instance_of(tuesday))
    with pytest.raises(UsageError, match=r"purged.*--force"):
        retry(job, monday)
    assert lite.rows("tx") == [(1, "tue")] and retry(job, monday, force=True).ok


def test_an_instance_whose_records_all_failed_replaces_only_the_failures_file(week, native, tmp_path):
    week.aggregator(files.write(tmp_path / "bad.csv"), accept_policy="only_failures", name="bad")
    week.run(rows("mon", 1))
    week.broken = {2}
    assert counts(week.run(rows("tue", 2))) == (0, 1, 0)
    assert native.rows("latest") == [(1, "mon")] and "mon" in (tmp_path / "out.csv").read_text()
    assert "tue" in (tmp_path / "bad.csv").read_text()


def replacing(target, *arguments, size=None, **options):
    job = Job("j", max_failed_records=-1)
    job.aggregator(sql.replace(target.url, "tx", *arguments, **options), size=size)
    return job


def test_a_replacement_keeps_the_tables_index_and_view_and_fails_a_bad_row_alone(target):
    target.create("tx", "id INTEGER PRIMARY KEY")
    target.run("CREATE VIEW seen AS SELECT id FROM tx")
    job = replacing(target)
    job.run([{"id": n} for n in (1, 2)])
    result = job.run([{"id": n} for n in (2, 3, 3, 4)])
    assert counts(result) == (3, 1, 0) and target.column("seen", "id") == [2, 3, 4]
    assert retry(job, result, mended=[(3, {"id": 5})]).ok and target.column("tx", "id") == [2, 3, 4, 5]


def test_where_replaces_one_part_by_the_jobs_params_and_refuses_rows_outside_it(native):
    native.create("tx", "id INTEGER, day VARCHAR(9)")
    job = replacing(native, "day = :day")
    for day, ids in (("mon", [1, 2]), ("tue", [3]), ("mon", [4])):
        job.run(rows(day, *ids), params={"day": day})
    with pytest.raises(JobFailed, match="1 of the new rows do not match"):
        job.run(rows("tue", 5) + rows("wed", 6), params={"day": "tue"})
    with pytest.raises(UsageError, match=":day"):
        job.run(rows("thu", 7))
    assert native.rows("tx") == [(3, "tue"), (4, "mon")]


def test_an_empty_input_empties_a_table_only_if_that_is_allowed(lite):
    replacing(lite, create=True).run(rows("mon", 1))
    with pytest.raises(JobFailed, match="allow_empty"):
        replacing(lite).run([])
    assert lite.rows("tx") == [(1, "mon")]
    assert replacing(lite, allow_empty=True).run([]).ok and lite.rows("tx") == []


def test_readers_see_the_old_rows_or_the_new_also_while_two_jobs_replace_them(pg):
    pg.create("tx", "id INTEGER, day TEXT")
    replacing(pg).run(rows("old", *range(3000)))
    jobs = [Job(day) for day in ("mon", "tue")]
    for job in jobs:
        job.aggregator(sql.replace(pg.url, "tx"), size=100)
    threads = [threading.Thread(target=job.run, args=[rows(job.name, *range(3000))]) for job in jobs]
    for thread in threads:
        thread.start()
    seen = set()
    while any(thread.is_alive() for thread in threads):
        seen.update(pg.run("SELECT count(*), count(DISTINCT day) FROM tx"))
    assert seen == {(3000, 1)} and pg.run("SELECT count(*) FROM tx WHERE day <> 'old'") == [(3000,)]


def test_a_replacement_that_is_killed_leaves_the_old_rows(tmp_path):
    write = """rows = lambda row: [row] if row["id"] < 900 or exists("again") else die()
job.aggregator(sql.replace("sqlite:///target.db", "tx", rows=rows), size=100)"""
    ledger = Ledger(tmp_path, write=write)
    ledger.execute("INSERT INTO tx VALUES (0, 0)")
    assert ledger.run() == -9 and ledger.ids() == [0]
    ledger.touch("again")
    assert [ledger.run(), ledger.run()] == [0, 0] and ledger.ids() == up_to(1000)


def test_a_poll_may_not_replace_a_whole_table(lite):
    lite.create("tx", "id INTEGER")
    lite.run("INSERT INTO tx VALUES (1)")
    with pytest.raises(UsageError, match="only what is new"):
        replacing(lite).run(sql.select(lite.url, "SELECT id FROM tx", watermark="id"))
