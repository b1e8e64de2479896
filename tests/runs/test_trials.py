"""A trial leaves nothing behind, and a dose is the real thing."""

import os
import re

import pytest

from hinny import Job
from hinny.connectors import files, http, sql
from tests.engine.helpers import Target, counts, ended, resume
from tests.runs.ledger import INSERT, Ledger, up_to


def test_a_limit_touches_no_table_file_or_hook_and_does_not_count_as_a_load(tmp_path):
    write = f"""{INSERT}
job.aggregator(files.write("out.csv"))
job.aggregator(sql.replace("sqlite:///target.db", "latest", create=True))
job.aggregator(sql.dead_letters("sqlite:///letters.db"))
job.on_start(lambda _: note("hooks", "start"))
job.on_complete(lambda _: note("hooks", "complete"))"""
    ledger = Ledger(tmp_path, write=write)
    (tmp_path / "out.csv").write_text("yesterday")
    before = (tmp_path / "target.db").read_bytes()
    assert ledger.run("--limit", "10") == 0 and "your own steps ran for real" in ledger.output
    folder = re.search(r"Its files are in (\S+)\.", ledger.output)[1]
    assert len(list(files.read(os.path.join(folder, "out.csv")))) == 10
    assert (tmp_path / "target.db").read_bytes() == before and ledger.notes("out.csv") == ["yesterday"]
    assert not ledger.notes("hooks") and not (tmp_path / "letters.db").exists()
    assert ledger.run() == 0 and ledger.ids() == up_to(1000)


def test_sql_writes_are_tried_and_rolled_back_on_every_database(target):
    target.create("tx", "id INTEGER PRIMARY KEY")
    target.run("INSERT INTO tx VALUES (2)")
    job, database = Job("j", max_failed_records=-1, max_concurrency=1), sql.Database(target.url)
    job.step(lambda row: database.execute("INSERT INTO tx VALUES (:n)", n=row["id"] + 10) and None)
    job.aggregator(sql.insert(target.url, "tx"))
    job.aggregator(sql.replace(target.url, "tx"))
    with database:
        result = job.run([{"id": n} for n in (1, 2, 3)], trial=True)
    assert (counts(result), result.trial, target.column("tx", "id")) == ((2, 1, 0), True, [2])


def test_other_sinks_at_most_once_steps_and_connectors_in_steps_only_count(tmp_path, web):
    web = web(lambda request: {})
    job, seen, target, api = Job("j"), [], Target(), http.Client(web.url)
    (kept := tmp_path / "kept.csv").write_text("id\n1\n")

    @job.step
    def own(row, record):
        seen.append(record.trial)
        api.post("/charges", json=row)
        files.save(tmp_path / "saved.csv", [row])
        files.move(kept, tmp_path / "moved.csv")
        files.delete(kept)

    job.step(seen.append, name="charge", at_most_once=True)
    job.aggregator(target)
    job.aggregator(http.write(api, "/rows"))
    result = job.run([{"id": 1}], trial=True)
    assert (counts(result), seen, target.rows, web.requests) == ((1, 0, 0), [True], [], [])
    assert [path.name for path in tmp_path.glob("*.csv")] == ["kept.csv"]


def test_a_trial_moves_no_watermark(lite):
    lite.create("source", "id INTEGER")
    lite.run("INSERT INTO source VALUES (1), (2)")
    job = Job("j")
    job.input(lambda: sql.select(lite.url, "SELECT id FROM source", watermark="id"))
    assert [job.run(trial=trial).loaded_records for trial in (True, False, False)] == [2, 2, 0]


def test_stop_after_takes_the_next_records_to_their_end():
    job, paid, target = Job("j", block_size=7), [], Target()
    job.step(paid.append, name="pay", concurrency=3)
    job.aggregator(target, size=20)
    first = ended(job, range(60), stop_after=10)
    assert (first.status, sorted(paid), target.rows) == ("stopped", list(range(10)), list(range(10)))
    assert counts(resume(job, first, stop_after=25)) == (35, 0, 25) and len(paid) == 35
    assert resume(job, first, stop_after=25).ok and target.rows == list(range(60))


@pytest.mark.parametrize("start", [Job.run, lambda job, rows: job.submit(rows).wait()], ids=["run", "submit"])
def test_a_job_that_a_trial_starts_is_a_trial_too(tmp_path, start):
    outer, inner, results = Job("outer"), Job("inner"), []
    inner.aggregator(files.write(tmp_path / "out.csv", if_exists="append"))
    outer.step(lambda row: results.append(start(inner, [row])))
    outer.run([{"id": 1}], trial=True)
    assert not (tmp_path / "out.csv").exists()
    outer.run([{"id": 1}])
    assert list(files.read(tmp_path / "out.csv")) == [{"id": "1"}]
    assert [each.trial for each in results] == [True, False]
