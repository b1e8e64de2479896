"""The connector inside real jobs."""

import signal
import subprocess
import sys
import threading
from datetime import datetime
from pathlib import Path

import pytest

from hinny import Job, JobFailed, Unavailable, UsageError, Watermarked
from hinny.connectors import files, sql
from tests.sql.proxy import losing_replies
from tests.sql.targets import write

# No key, so that a duplicate would show.
TX = "id INTEGER CHECK (id >= 0)"


def child(*arguments):
    script = Path(__file__).with_name("child.py")
    return subprocess.run([sys.executable, script, *map(str, arguments)], capture_output=True, text=True)


def numbers(count):
    return [{"id": number} for number in range(1, count + 1)]


def test_failures_and_generated_ids_go_to_the_right_records(target):
    target.create("tx", f"serial_no NUMBERED, {TX}")
    job, checked, serials = Job("ids", max_failed_records=-1), [], {}

    @job.step
    def check(row):
        checked.append(row["id"])
        if row["id"] == 2:
            raise ValueError("two")

    job.aggregator(sql.insert(target.url, "tx", returning="serial_no"))
    job.step(lambda row, record: serials.update({record.vars["insert_tx"]: row["id"]}), name="collect")
    result = job.run([{"id": number} for number in (1, 2, 3, -4, 5)])
    assert [(each.number, each.errors[-1].step) for each in result.failures()] == [
        (2, "check"),
        (4, "insert_tx"),
    ]
    assert dict(target.rows("tx")) == serials and sorted(serials.values()) == [1, 3, 5]
    assert len(checked) == 5


def test_a_kill_after_each_commit_in_turn_repeats_no_write(target):
    target.create("tx", TX)
    target.create("log", "id INTEGER")
    target.create("total", "n INTEGER")
    target.run("INSERT INTO total VALUES (0)")
    # A repeated write commits nothing, so each run dies one write further on.
    for _ in range(6):
        assert child("killed_after_commit", target.url, 1).returncode == -signal.SIGKILL
    run = child("killed_after_commit", target.url, 0)
    good = [number for number in range(1, 21) if number % 8]
    assert run.stdout.split() == ["18", "8", "16"], run.stderr
    assert target.column("tx", "id") == target.column("log", "id") == good
    assert target.column("total", "n") == [18]
    assert target.column("dead_letters", "record_number") == [8, 16]


def test_lost_replies_repeat_no_write(served):
    served.create("tx", TX)
    served.create("log", "id INTEGER")
    with losing_replies(served, 1, 3, 4, 6) as url, sql.Database(url) as db:
        job = Job("replies", max_failed_records=-1)
        job.aggregator(sql.insert(url, "tx"), size=10)

        @job.aggregator(size=10)
        def audit(rows):
            db.execute_many("INSERT INTO log (id) VALUES (:id)", rows)

        result = job.run([{"id": -1}, *numbers(30)])
    assert [record.number for record in result.failures()] == [1]
    assert served.column("tx", "id") == served.column("log", "id") == [*range(1, 31)]


def test_a_database_that_crashes_and_comes_back_fails_no_record(served):
    served.create("tx", TX)
    job, comeback = Job("outage", block_size=10, max_concurrency=1), threading.Timer(0.3, served.server.start)

    def pull_the_plug(row):
        if row["id"] == 15 and served.server.process and comeback.ident is None:
            served.server.stop(crash=True)
            comeback.start()
        return True

    job.aggregator(sql.insert(served.url, "tx"), size=10, accept=pull_the_plug)
    try:
        assert job.run(numbers(50)).ok
    finally:
        comeback.join()
    assert served.column("tx", "id") == [*range(1, 51)]


def test_a_missing_table_interrupts_and_the_same_call_continues_once_it_is_there(target):
    target.create("other", TX)
    job = Job("missing")
    job.aggregator(sql.insert(target.url, "tx"))
    with pytest.raises(JobFailed, match="has no table tx") as stopped:
        job.run(numbers(3))
    first = stopped.value.result
    assert (first.status, first.pending_records) == ("interrupted", 3)
    target.create("tx", TX)
    assert job.run(numbers(3)).instance_id == first.instance_id
    assert target.column("tx", "id") == [1, 2, 3]


def test_a_dead_letter_is_withdrawn_when_its_record_succeeds(target):
    target.create("tx", TX)
    job, frozen = Job("letters", max_concurrency=1), {2}

    @job.step
    def check(row):
        if row["id"] in frozen:
            raise ValueError("frozen")

    job.aggregator(sql.insert(target.url, "tx"))
    job.aggregator(sql.dead_letters(target.url))
    with pytest.raises(JobFailed):
        job.run(numbers(3))
    assert target.rows("dead_letters", "record_number, step, error") == [(2, "check", "frozen")]
    frozen.clear()
    assert job.run(numbers(3)).ok
    assert (target.rows("dead_letters"), target.column("tx", "id")) == ([], [1, 2, 3])


def test_receipts_can_be_pruned_as_a_job_completes(lite):
    lite.create("tx", TX)
    job, pruned = Job("tidy"), []
    job.aggregator(sql.insert(lite.url, "tx"), size=2)
    job.on_complete(lambda result: pruned.append(sql.Database(lite.url).prune_receipts(result)))
    job.run(numbers(5))
    assert (pruned, lite.rows("hinny_receipts")) == ([3], [])


@pytest.mark.skipif(sys.platform != "linux", reason="reads the peak of memory from /proc")
def test_a_large_result_is_copied_within_its_database_in_flat_memory(served):
    series = "generate_series(1, 150000) AS seq" if served.kind == "postgres" else "seq_1_to_150000"
    served.run(f"CREATE TABLE origin AS SELECT seq AS id FROM {series}")
    served.create("tx", TX)
    small, large = (int(child("copy_within", served.url, rows).stdout) for rows in (30_000, 150_000))
    assert large - small < 40_000  # Holding the result would add 120 MB.
    assert served.run("SELECT count(*), count(DISTINCT id) FROM tx") == [(180_000, 150_000)]


def test_each_poll_writes_only_what_is_new_to_a_file_of_its_own(target, tmp_path):
    target.create("tx", "id INTEGER, seen MOMENT")

    def add(*ids):
        write(sql.insert(target.url, "tx"), [{"id": id, "seen": datetime(2026, 1, 31)} for id in ids])

    def sync(name):
        job = Job("sync")
        job.input(lambda: sql.select(target.url, "SELECT * FROM tx", watermark="seen"))
        job.aggregator(files.write(tmp_path / name))
        return job.run()

    add(5, 6)
    with pytest.raises(UsageError, match="if_exists"):
        sync("delta.csv")
    assert sync("delta-{instance_id}.csv").loaded_records == 2
    add(2)
    assert [sync("delta-{instance_id}.csv").loaded_records for _ in range(2)] == [1, 0]
    deltas = [sorted(row["id"] for row in files.read(path)) for path in tmp_path.glob("delta*.csv")]
    assert sorted(deltas) == [["2"], ["5", "6"]]


def test_a_failed_load_or_a_trial_moves_no_watermark():
    job, asked, broken = Job("own"), [], [True]

    def fetch(since):
        asked.append(since)
        yield from numbers(3)
        if broken:
            raise ConnectionError("gone")

    @job.input
    def rows():
        for row in Watermarked(fetch, "id", lookback=0):
            yield {**row, "wrapped": True}

    job.step(lambda row: None, name="nothing")
    with pytest.raises(JobFailed):
        job.run()
    broken.clear()
    assert [job.run(limit=5).loaded_records, job.run().loaded_records, job.run().loaded_records] == [3, 3, 0]
    assert asked == [None, None, None, 3]


def test_an_at_most_once_step_that_has_written_is_not_called_again_after_an_outage(tmp_path):
    job, down = Job("payments", max_failed_records=-1), [Unavailable("Another service is down.")]
    with sql.Database(f"sqlite:///{tmp_path}/paid.db") as database:
        database.execute("CREATE TABLE paid (id INTEGER)")

        @job.step(at_most_once=True)
        def pay(order):
            database.execute("INSERT INTO paid VALUES (:id)", order)
            if down:
                raise down.pop()

        job.run([{"id": 1}])
        assert list(database.select("SELECT id FROM paid")) == [{"id": 1}]
