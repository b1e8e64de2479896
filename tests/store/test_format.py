"""Each format_1 folder holds a job and the home that it left, as SQL. Later versions must open them."""

import shutil
import sqlite3
from contextlib import closing
from datetime import datetime
from decimal import Decimal
from pathlib import Path

import pytest

from hinny import engine
from hinny.job import load_job
from hinny.model.errors import StoreError
from hinny.store.history import histories
from hinny.store.home import FORMAT
from hinny.store.homes import open_home
from hinny.store.sqlite.database import Database
from tests.crashes.place import Place


@pytest.fixture
def place(tmp_path, monkeypatch, request):
    saved = Path(__file__).with_name(getattr(request, "param", "format_1"))
    place = Place(tmp_path, "")
    monkeypatch.chdir(tmp_path)
    shutil.copy(saved / "job.py", tmp_path / "old_job.py")
    (tmp_path / "home" / "locks").mkdir(parents=True)
    for dump in saved.rglob("*.sql"):
        path = tmp_path / dump.relative_to(saved).with_suffix(".db")
        path.parent.mkdir(exist_ok=True)
        with closing(sqlite3.connect(path)) as database:
            database.executescript(dump.read_text().replace("FOLDER", str(tmp_path)))
    return place


def test_it_is_listed_and_shown(place):
    assert [(each.instance_id, each.status, each.failed_records) for each in place.results()] == [
        ("first", "completed_with_failures", 1),
        ("second", "interrupted", 1),
    ]
    assert place.hinny("show", "first", "--record", "3") == 0
    assert "InvalidOperation" in place.output and "dead_letters" in place.output
    with open_home() as home, home.open_log(home.with_id("first")[0]) as file:
        payload = next(histories(file)).payload
    assert payload == {"id": 1, "amount": Decimal("1.25"), "at": datetime(2026, 12, 1)}


def test_it_is_resumed_retried_and_polled_on_from_its_watermark(place):
    place.touch("go on")
    assert place.hinny("resume", "second") == 3, place.output
    assert place.rows("SELECT id FROM tx") == [(n,) for n in range(1, 21) if n not in (3, 13)]
    place.touch("mended")
    assert place.hinny("retry", "first") == 0, place.output
    assert place.rows("SELECT record_number, instance_id FROM dead_letters") == [(8, "second")]
    request = engine.Request(params={"highest": 22})
    result = engine.run(load_job("old_job.py").plan(), request, engine.Settings())
    assert [record.payload["id"] for record in result.records()] == [21, 22]


@pytest.mark.parametrize("place", ["format_1_file"], indirect=True)
def test_its_file_is_continued_and_then_not_loaded_again(place):
    place.touch("go on")
    (place.folder / "tx.csv").write_text("id\n1\n2\n3\n")
    assert place.hinny("run", "old_job.py") == 0, place.output
    assert place.hinny("run", "old_job.py") == 2 and "--fresh" in place.output
    assert place.rows("SELECT id FROM tx") == [("1",), ("2",), ("3",)] and place.result().instance_id == "old"


@pytest.mark.parametrize("name", ["catalog.db", "instances/2-second.db"])
def test_a_file_from_a_newer_version_is_refused(name, place):
    with closing(sqlite3.connect(place.folder / "home" / name)) as database:
        database.execute(f"PRAGMA user_version = {FORMAT + 1}")
    assert place.hinny("resume", "second") != 0
    assert "written by a newer hinny" in place.output and "Traceback" not in place.output


def test_a_block_whose_bytes_have_changed_is_reported_and_not_read(place):
    with closing(sqlite3.connect(place.folder / "home/instances/1-first.db")) as database, database:
        [(stored,)] = database.execute("SELECT input FROM block WHERE number = 0")
        database.execute("UPDATE block SET input = ? WHERE number = 0", (stored.replace(b"1.25", b"9.25"),))
    with pytest.raises(StoreError, match=r"1-first\.db is damaged"):
        list(place.results()[0].records())


def test_a_block_that_is_too_big_is_not_called_damage(tmp_path):
    with closing(Database(tmp_path / "a.db", [["CREATE TABLE t (x)"]], page_size=4096)) as database:
        database._connection.setlimit(sqlite3.SQLITE_LIMIT_LENGTH, 1000)
        with pytest.raises(StoreError, match="Lower block_size"):
            database.write("INSERT INTO t VALUES (?)", [bytes(2000)])
