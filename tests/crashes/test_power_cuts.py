"""Cuts the power after each sync in turn. Unlike a kill, that loses whatever was written and not synced."""

import os
import shutil
import sqlite3
import subprocess
import sys
from contextlib import closing
from pathlib import Path

import pytest

from hinny.model.errors import StoreError
from tests.crashes.place import ROOT, Place
from tests.servers import missing

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="it replaces fsync with LD_PRELOAD")

JOB = """
job = Job("j", block_size=7, max_failed_records=-1)
job.input(lambda: files.read("in.csv"))
job.step(lambda row: {"n": int(row["n"])})
job.aggregator(sql.insert("sqlite:///target.db", "tx"), size=10)
job.aggregator(files.write("out/new/all.csv"))
job.aggregator(files.write("log.csv", if_exists="append"))
job.aggregator(sql.dead_letters("sqlite:///letters.db"))
"""
ROWS = [n for n in range(30) if n != 5]
WANTED = [ROWS, ROWS, [99, *ROWS], [(6,)]]


@pytest.fixture(scope="module")
def library(tmp_path_factory):
    if not shutil.which("gcc"):
        missing("gcc")
    path = tmp_path_factory.mktemp("syncs") / "syncs.so"
    subprocess.run(["gcc", "-shared", "-fPIC", "-o", path, Path(__file__).with_name("syncs.c")], check=True)
    return path


def state(place):
    with closing(sqlite3.connect(place.folder / "letters.db")) as letters:
        has_table = letters.execute("SELECT 1 FROM sqlite_master").fetchall()
        dead = has_table and letters.execute("SELECT record_number FROM dead_letters").fetchall()
    written = ([*map(int, place.notes(name)[1:])] for name in ("out/new/all.csv", "log.csv"))
    return [[n for (n,) in place.rows("SELECT n FROM tx")], *written, dead]


def endings(tmp_path, library, journal, unsynced="^$"):
    """For each power cut, the last first: how things stand once the command is repeated, if it must be."""
    place = Place(tmp_path / "place", JOB, f"PRAGMA journal_mode = {journal}; CREATE TABLE tx (n INTEGER)")
    (place.folder / "in.csv").write_text("n,m\n" + "".join(f"{'x' if n == 5 else n},m\n" for n in range(30)))
    (place.folder / "log.csv").write_text("n\n99\n")
    place.home = str(place.folder / "state" / "home")
    command = [sys.executable, "-m", "tests.crashes.power", tmp_path / "images", unsynced, "run", "job.py"]
    environment = {
        **os.environ,
        "HINNY_HOME": place.home,
        "PYTHONPATH": str(ROOT),
        "LD_PRELOAD": str(library),
    }
    assert subprocess.run(command, cwd=place.folder, env=environment, capture_output=True).returncode == 3
    assert state(place) == WANTED
    for place_from_end, image in enumerate(sorted((tmp_path / "images").iterdir(), reverse=True)):
        shutil.rmtree(place.folder)
        shutil.copytree(image, place.folder)
        # Once the command has ended, nobody knows to repeat it.
        if place_from_end and all(each.open for each in place.results()):
            place.run()
        yield image.name, state(place)


@pytest.mark.parametrize("journal", ["wal", "delete"])
def test_nothing_is_lost_or_doubled(journal, tmp_path, library):
    cuts = dict(endings(tmp_path, library, journal))
    assert len(cuts) > 20 and [name for name, found in cuts.items() if found != WANTED] == []


@pytest.mark.parametrize(
    "unsynced",
    [r"/instances/.", r"/catalog\.db", r"/target\.db", r"/out/new/.", r"/out/new$", r"/out$", r"/state$"],
    ids=["log", "catalog", "target", "file", "its folder", "a new folder", "the home's folder"],
)
def test_without_any_one_kind_of_sync_something_is(unsynced, tmp_path, library):
    try:
        is_whole = all(found == WANTED for _, found in endings(tmp_path, library, "wal", unsynced))
    except (StoreError, sqlite3.DatabaseError):
        is_whole = False
    assert not is_whole
