"""Kills a real process before and after each of its commits in turn, and compares with a clean run."""

import itertools

import pytest

from tests.crashes.place import KILLED, Place

# No table has a key, so a row that is written twice shows.
SCHEMA = "CREATE TABLE tx (n INTEGER CHECK (n % 9 != 4), twice INTEGER); CREATE TABLE copy (n INTEGER)"
JOB = """
job = Job("j", block_size=7, max_failed_records=LIMIT, max_concurrency=WIDTH)
job.input(lambda: ({"n": n} for n in range(1, 31)))

@job.step
def double(row):
    row["twice"] = row["n"] * 2
    if row["n"] % 10 == 3 and not exists("mended"):
        raise ValueError("bad")

job.aggregator(sql.insert("sqlite:///target.db", "tx"), name="store", size=10)
target = sql.Database("sqlite:///target.db")

@job.aggregator(size=12, isolate=True)
def copy(rows):
    if any(row["n"] == 20 for row in rows):
        raise ValueError("twenty")
    target.execute_many("INSERT INTO copy VALUES (:n)", [{"n": row["n"]} for row in rows])

job.aggregator(files.write("out.csv"))
job.aggregator(sql.dead_letters("sqlite:///target.db"))
job.on_complete(lambda result: note("reports", result.status))
"""
WHEN = pytest.mark.parametrize("when", ["before", "after"])


@pytest.fixture(params=["folder", "postgresql"])
def database(request):
    """Where the home lies."""
    return request.getfixturevalue("postgres_url") if request.param == "postgresql" else None


def new_place(folder, database=None, limit=-1, width=4):
    return Place(folder, JOB.replace("LIMIT", str(limit)).replace("WIDTH", str(width)), SCHEMA, database)


def state(place, *, stories=True):
    result = place.result()
    return {
        "tables": [place.rows(f"SELECT * FROM {table}") for table in ("tx", "copy")],
        "dead letters": place.rows("SELECT record_number, step FROM dead_letters ORDER BY 1"),
        "file": place.notes("out.csv"),
        "files": sorted(
            path.name for path in place.folder.iterdir() if path.name not in ("__pycache__", "home")
        ),
        "result": (result.status, result.open, result.successful_records, result.failed_records),
        "steps": {name: (step.successful, step.failed) for name, step in result.steps.items()},
        "errors": sorted((kind.step, kind.count) for kind in result.errors),
        "records": [story if stories else story[:2] for story in place.stories()],
        "reports": set(place.notes("reports")),
    }


def sweep(place, when, *command):
    """Yields after each kill, until the command outlives all its commits. Each starts from the same files."""
    restore = place.save()
    for commit in itertools.count(1):
        if place.hinny(*command, kill_at=(commit, when)) != KILLED:
            assert commit > 5
            return
        yield commit
        restore()


def is_closed(place):
    return any(not result.open for result in place.results())


@pytest.fixture
def clean(tmp_path):
    place = new_place(tmp_path / "clean")
    assert place.run() == 3
    assert place.rows("SELECT count(*) FROM tx") == [(25,)] and len(place.notes("out.csv")) == 1 + 24
    return place


@WHEN
def test_a_run_that_is_killed_and_repeated_ends_as_a_clean_one(when, database, clean, tmp_path):
    place, wanted = new_place(tmp_path / "place", database), state(clean)
    for commit in sweep(place, when, "run", "job.py"):
        assert is_closed(place) or place.run() == 3, place.output
        assert state(place) == wanted, commit


@WHEN
def test_so_does_one_that_is_killed_again_while_it_recovers(when, database, clean, tmp_path):
    place, wanted = new_place(tmp_path / "place", database), state(clean)
    for commit in itertools.count(6):
        assert place.run(kill_at=(commit, "before")) == KILLED
        if place.rows("SELECT count(*) FROM tx") != [(0,)]:
            break
    for commit in sweep(place, when, "run", "job.py"):
        assert is_closed(place) or place.run() == 3, place.output
        assert state(place) == wanted, commit


FRAMES = """
import polars as pl

job = Job("j", block_size=7, max_failed_records=-1)
job.input(lambda: files.read("in.csv"))
job.step(lambda rows: rows.with_columns(pl.col("n").cast(pl.Int64)), frame=True, name="parse")
job.distinct("n")
job.step(lambda rows: rows.with_columns(twice=pl.col("n") * 2).filter(pl.col("n") != 9), frame=True)
job.aggregator(sql.insert("sqlite:///target.db", "tx", columns=["n", "twice"]), name="store", size=10)
job.barrier()
job.aggregator(files.write("out.csv"))
job.aggregator(sql.dead_letters("sqlite:///target.db"))
"""


@WHEN
def test_so_does_one_with_frame_steps_a_distinct_and_a_barrier(when, tmp_path):
    clean, place = (Place(tmp_path / name, FRAMES, SCHEMA) for name in ("clean", "place"))
    for each in (clean, place):
        (each.folder / "in.csv").write_text(
            "n,memo\n" + "".join(f"{'x' if n == 5 else n % 25},m\n" for n in range(32))
        )
    assert clean.run() == 3 and len(clean.rows("SELECT * FROM tx")) == 21
    wanted = state(clean)
    for commit in sweep(place, when, "run", "job.py"):
        assert is_closed(place) or place.run() == 3, place.output
        assert state(place) == wanted, commit


@WHEN
def test_so_does_a_retry(when, database, clean, tmp_path):
    place = new_place(tmp_path / "place", database)
    place.run()
    for each in (clean, place):
        each.touch("mended")
    assert clean.hinny("retry", "last") == 3
    wanted = state(clean, stories=False)
    assert len(wanted["dead letters"]) == 4 and len(wanted["file"]) == 27
    for commit in sweep(place, when, "retry", "last"):
        assert place.hinny("retry", "last") == 3, place.output
        assert state(place, stories=False) == wanted, commit


@WHEN
def test_a_run_that_is_killed_at_its_limit_misses_no_dead_letter(when, database, tmp_path):
    place = new_place(tmp_path / "place", database, limit=0, width=1)
    for commit in sweep(place, when, "run", "job.py"):
        assert place.run() == 1, place.output
        failed = [(record.number,) for record in place.result().failures()]
        assert failed and place.rows("SELECT record_number FROM dead_letters ORDER BY 1") == failed, commit


@WHEN
def test_a_poll_that_is_killed_and_repeated_loses_and_repeats_no_row(when, database, tmp_path):
    job = """
    job = Job("j")
    job.input(lambda: sql.select("sqlite:///target.db", "SELECT n FROM source", watermark="n"))
    job.aggregator(sql.insert("sqlite:///target.db", "tx"))
    """
    schema = (
        "CREATE TABLE tx (n INTEGER); CREATE TABLE source (n INTEGER); INSERT INTO source VALUES (1), (2)"
    )
    place = Place(tmp_path / "place", job, schema, database)
    for commit in sweep(place, when, "run", "job.py"):
        assert place.run() == place.run() == 0, place.output
        assert place.rows("SELECT n FROM tx") == [(1,), (2,)], commit
