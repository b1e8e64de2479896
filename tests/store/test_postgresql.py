"""What only a home in a database meets: outages, frozen owners, readers, and replicas that start at once."""

import random
import signal
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from hinny import Job, UsageError
from hinny.model.errors import StoreError
from hinny.store.homes import open_home
from hinny.store.postgresql import leases
from hinny.store.postgresql.connection import Connection
from hinny.store.postgresql.home import DatabaseHome
from tests.crashes.place import Place
from tests.engine.helpers import Target, counts
from tests.servers import wait_until
from tests.servers.pgbouncer import PgBouncer
from tests.store.test_contract import create

GATED = """
from hinny.store.postgresql import leases
leases.SILENCE, leases._BEAT = float(os.environ.get("SILENCE", 15)), 0.1

job = Job("j", block_size=10, max_concurrency=1)
job.input(lambda: ({"n": n} for n in range(100)))

@job.step
def work(row):
    if row["n"] == 50:
        note("at the gate", os.getpid())
        wait_for("open")

job.aggregator(sql.insert("sqlite:///target.db", "tx"), size=10)
job.aggregator(files.write("out.csv"))
"""
EVERY_ROW = [(n,) for n in range(100)]


@pytest.fixture
def place(tmp_path, postgres_url):
    return Place(tmp_path / "place", GATED, "CREATE TABLE tx (n INTEGER)", postgres_url)


def test_a_run_waits_for_its_home_through_a_crash_of_the_server(place, postgres):
    with place.start("run", "job.py") as process:
        wait_until(lambda: place.notes("at the gate"))
        postgres.stop(crash=True)
        place.touch("open")
        assert any("Waiting up to" in line for line in process.stdout)
        postgres.start()
        assert process.wait(60) == 0, process.stdout.read()
    assert place.rows("SELECT n FROM tx") == EVERY_ROW and len(place.notes("at the gate")) == 1
    assert not (place.folder / "home").exists()


def test_a_signal_ends_the_wait_for_the_home(place, postgres):
    with place.start("run", "job.py") as process:
        wait_until(lambda: place.notes("at the gate"))
        postgres.stop()
        place.touch("open")
        assert any("Waiting up to" in line for line in process.stdout)
        process.terminate()
        assert process.wait(30) == 4
    postgres.start()
    assert place.run() == 0 and place.rows("SELECT n FROM tx") == EVERY_ROW


def test_an_owner_that_wakes_after_a_takeover_stores_and_publishes_nothing(place, monkeypatch):
    monkeypatch.setenv("SILENCE", "1.5")
    with place.start("run", "job.py") as frozen:
        # Or it could be frozen in the middle of a write, with the target's lock.
        wait_until(lambda: place.notes("at the gate") and len(place.rows("SELECT n FROM tx")) == 50)
        frozen.send_signal(signal.SIGSTOP)
        try:
            place.touch("open")
            assert place.run() == 0, place.output
            stories = place.stories()
            (place.folder / "out.csv").write_text("tomorrow's")
        finally:
            frozen.send_signal(signal.SIGCONT)
        assert frozen.wait(30) == 4 and "taken over" in frozen.stdout.read()
    assert place.rows("SELECT n FROM tx") == EVERY_ROW and place.notes("out.csv") == ["tomorrow's"]
    assert (place.result().status, place.stories()) == ("completed", stories)


def test_behind_a_transaction_pooler_a_killed_owner_is_followed_once_it_is_silent(
    place, postgres, monkeypatch
):
    monkeypatch.setenv("SILENCE", "1.5")
    with PgBouncer.running(postgres, default_pool_size=2) as pooler:
        place.home = pooler.in_front_of(place.home)
        with place.start("run", "job.py") as killed:
            wait_until(lambda: place.notes("at the gate"))
            killed.kill()
        place.touch("open")
        assert place.run() == 0, place.output
        assert place.rows("SELECT n FROM tx") == EVERY_ROW and place.result().ok
        assert place.hinny("show", "last", "--record", "51") == 0


def test_no_timer_takes_work_from_an_owner_that_is_in_touch(place, monkeypatch):
    monkeypatch.setattr(leases, "SILENCE", 1.0)
    with place.start("run", "job.py") as process, open_home(place.home) as home:
        wait_until(lambda: place.notes("at the gate"))
        assert not home.lease(home.numbered(1)).acquire(3)
        place.touch("open")
        assert process.wait(30) == 0


def test_an_owner_that_is_frozen_in_the_middle_of_a_write_does_not_hold_its_lease(postgres_url, monkeypatch):
    monkeypatch.setattr(leases, "_BEAT", 600)
    frozen, other = DatabaseHome(postgres_url), DatabaseHome(postgres_url)
    lease, has_locked, is_taken = frozen.named_lease("x"), threading.Event(), threading.Event()

    class Freezing:
        def __iter__(self):
            has_locked.set()
            is_taken.wait(30)
            return iter(("INSERT INTO job_state VALUES ('j', 'late', '')", ()))

    with ThreadPoolExecutor(1) as pool, other.named_lease("x") as taken:
        assert lease.acquire()
        writing = pool.submit(frozen.execute, Freezing(), lease=lease)
        has_locked.wait(30)
        monkeypatch.setattr(leases, "SILENCE", 0.0)
        assert taken.acquire() and not writing.done()
        is_taken.set()
        with pytest.raises(StoreError, match="taken over"):
            writing.result()
        assert other.jobs() == []
    frozen.disconnect(), other.disconnect()


@pytest.mark.parametrize("seed", range(3))
def test_a_statement_whose_answer_is_lost_takes_effect_once(seed, postgres_url, monkeypatch):
    execute, draw, lost = Connection._execute, random.Random(seed).random, []

    def losing(self, sql, parameters):
        rows = execute(self, sql, parameters)
        if self._waits() and draw() < 0.3:
            lost.append(sql)
            self._connection.close()
            self._connection.execute("SELECT 1")
        return rows

    monkeypatch.setenv("HINNY_HOME", postgres_url)
    monkeypatch.setattr(Connection, "_execute", losing)
    job, target = Job("j", block_size=5), Target()
    job.aggregator(target, size=7)
    result = job.run(range(100))
    assert (counts(result), target.rows) == ((100, 0, 0), list(range(100))) and lost
    assert [record.payload for record in result.records()] == list(range(100))


def test_a_home_that_has_lost_commits_interrupts_the_run(place, postgres, postgres_url):
    with place.start("run", "job.py") as process:
        wait_until(lambda: place.notes("at the gate"))
        postgres.run(postgres_url, f"UPDATE {place.home.rpartition('=')[2]}.log SET writes = writes - 2")
        place.touch("open")
        assert process.wait(30) == 4 and "lost its last commits" in process.stdout.read()


def test_replicas_that_start_together_make_one_schema(postgres_url):
    with ThreadPoolExecutor(6) as pool:
        homes = list(pool.map(DatabaseHome, [postgres_url] * 6))
    assert [home.read("SELECT number FROM format") for home in homes] == [[(2,)]] * 6
    homes[0].execute(("UPDATE format SET number = 99", ()))
    for home in homes:
        home.disconnect()
    with pytest.raises(StoreError, match="newer hinny"):
        open_home(postgres_url)


def test_a_reader_with_the_manuals_grants_can_look_and_not_act(tmp_path, postgres, postgres_url):
    place = Place(
        tmp_path / "place",
        'job = Job("j", max_failed_records=-1); job.input(lambda: [0]); job.step(lambda n: 1 / n)',
    )
    place.home, reader = postgres_url, f"reader_{postgres.new_name()}"
    assert place.run() == 3
    postgres.run(
        postgres_url,
        f"CREATE ROLE {reader} LOGIN PASSWORD 'only-to-look'; GRANT USAGE ON SCHEMA hinny TO {reader};"
        f"GRANT SELECT ON ALL TABLES IN SCHEMA hinny TO {reader}",
    )
    place.home = postgres_url.replace(f"{postgres.user}:{postgres.password}", f"{reader}:only-to-look")
    assert place.hinny("show", "last", "--record", "1") == 0 and "ZeroDivisionError" in place.output
    assert place.hinny("retry", "last") == 1
    assert "permission denied" in place.output and "only-to-look" not in place.output


@pytest.mark.parametrize(
    ("url", "error", "message"),
    [
        ("postgresql://app:p@ss/word@127.0.0.1:1/db", UsageError, "%40"),
        ("postgresql://app:hidden-word@127.0.0.1:1/db?schema=A-b", UsageError, "small letters"),
        (
            "postgresql://app:hidden-word@127.0.0.1:1/db",
            StoreError,
            r"app:\*\*\*@127.0.0.1:1/db cannot be used",
        ),
        ("mysql://app:hidden-word@127.0.0.1:1/db", UsageError, "a folder or a postgresql"),
    ],
)
def test_a_wrong_url_is_explained_without_its_password(url, error, message):
    with pytest.raises(error, match=message) as caught:
        open_home(url)
    assert "hidden-word" not in str(caught.value) and "ss/word" not in str(caught.value)


def test_a_log_that_has_lost_its_last_commits_takes_no_more(postgres, postgres_url):
    with open_home(postgres_url) as home:
        _, log, lease = create(home)
        with log, lease:
            log.commit()
            postgres.run(postgres_url, "UPDATE hinny.log SET writes = writes - 1")
            with pytest.raises(StoreError, match="lost its last commits"):
                log.commit()
