"""A file is written once, however its command is repeated."""

import shutil
from decimal import Decimal

import pytest

from hinny import AlreadyDone, Job, UsageError, engine, testing
from hinny.connectors import files, sql
from hinny.store.homes import open_home
from tests.engine.helpers import ended, instance_of, interrupted_once, retry
from tests.runs.ledger import INSERT, READ, Ledger, up_to


@pytest.fixture
def ledger(tmp_path):
    return Ledger(tmp_path / "place")


def bad_at(*ids):
    return lambda n: "x" if n in ids else n


@pytest.mark.parametrize("spelling", ["./tx.csv", "ABSOLUTE", "link.csv", None])
def test_after_a_kill_another_spelling_of_the_path_continues(ledger, spelling):
    (ledger.folder / "link.csv").symlink_to("tx.csv")
    ledger.kill("-p", "path=tx.csv")
    spelling = spelling and spelling.replace("ABSOLUTE", str(ledger.folder / "tx.csv"))
    assert ledger.run(*(["-p", f"path={spelling}"] if spelling else [])) == 0, ledger.output
    assert ledger.ids() == up_to(1000) and ledger.result().ok


@pytest.mark.parametrize("name", ["tx.csv", "copy.csv"])
def test_a_finished_file_is_refused_under_any_name_and_fresh_says_what_it_costs(ledger, name):
    shutil.copy(ledger.folder / "tx.csv", ledger.folder / "copy.csv")
    assert ledger.run() == 0
    assert ledger.run("-p", f"path={name}") == 2
    assert "--fresh" in ledger.output and "1,000" in ledger.output
    assert ledger.ids() == up_to(1000) and len(ledger.results()) == 1
    assert ledger.run("--fresh") == 0 and len(ledger.ids()) == 2000


@pytest.mark.parametrize("homes", [1, 2])
def test_of_two_runs_at_once_one_writes(ledger, homes):
    processes = []
    for number in range(2):
        ledger.home = str(ledger.folder / f"home{number % homes}")
        processes.append(ledger.start("run", "job.py"))
    for each in processes:
        each.communicate()
    assert sorted(each.returncode for each in processes) == [0, 2] and ledger.ids() == up_to(1000)


def test_a_scheduler_that_repeats_after_exit_3_is_sent_to_retry(tmp_path):
    ledger = Ledger(tmp_path, options="max_failed_records=5")
    ledger.write("tx.csv", up_to(1000), bad_at(7))
    assert [ledger.run(), ledger.run()] == [3, 2]
    assert ledger.advice("retry") and len(ledger.ids()) == 999


def test_the_target_remembers_a_file_for_a_new_home_until_its_table_is_emptied(ledger):
    ledger.kill()
    written, ledger.home = ledger.ids(), str(ledger.folder / "new home")
    assert ledger.run() == 2 and "this home does not have" in ledger.output and ledger.ids() == written
    ledger.execute("DELETE FROM tx")
    assert ledger.run() == 0 and ledger.ids() == up_to(1000)


@pytest.mark.parametrize("options", ["", "max_failed_records=5"], ids=["failed", "completed with failures"])
def test_a_file_that_is_mended_at_its_source_leaves_each_row_once(tmp_path, options):
    ledger = Ledger(tmp_path, options=options)
    ledger.write("tx.csv", up_to(1000), bad_at(800))
    assert ledger.run() in (1, 3)
    ledger.write("tx.csv", up_to(1000))
    assert ledger.run() == 2
    assert ledger.hinny(*ledger.advice("retry")) == 0, ledger.output
    assert ledger.rows("SELECT * FROM tx ORDER BY id") == [(n, n) for n in up_to(1000)]
    assert ledger.run() == 2 and len(ledger.ids()) == 1000


def test_a_mended_file_may_lose_and_gain_rows_but_not_change_a_written_one(tmp_path):
    ledger = Ledger(tmp_path, options="max_failed_records=5")
    ledger.write("tx.csv", up_to(1000), bad_at(3, 800))
    assert ledger.run() == 3
    ledger.write("tx.csv", up_to(1000), lambda n: n + (n == 5))
    assert ledger.hinny("retry", "last", "--with", "tx.csv") == 2 and "record 5" in ledger.output
    ledger.write("tx.csv", [n for n in up_to(1002) if n != 3])
    assert ledger.hinny("retry", "last", "--with", "tx.csv") == 0, ledger.output
    assert ledger.ids() == [n for n in up_to(1002) if n != 3]


def test_a_file_that_has_grown_is_refused_and_one_with_other_rows_is_not(ledger):
    assert ledger.run() == 0
    ledger.write("tx.csv", up_to(1100))
    assert ledger.run() == 2 and "upsert" in ledger.output and "--fresh" in ledger.output
    ledger.write("tx.csv", range(1001, 1101))
    assert ledger.run() == 0 and ledger.ids() == up_to(1100)


@pytest.mark.parametrize(
    "between",
    ["DELETE FROM tx", "DROP TABLE hinny_receipts"],
    ids=["the table is emptied", "the database is new"],
)
def test_a_file_whose_rows_are_gone_loads_again(ledger, between):
    assert ledger.run() == 0
    ledger.execute(between)
    assert ledger.run() == 0, ledger.output


@pytest.mark.parametrize(
    ("changes", "rows"),
    [
        ({"options": 'same_input="run"'}, 20),
        ({"rows": 0}, 0),
        ({"write": INSERT.replace('"tx")', '"tx", key="id")').replace("insert", "upsert")}, 10),
    ],
    ids=["it is meant", "it is empty", "it is upserted"],
)
def test_a_file_is_repeated_where_that_does_no_harm(tmp_path, changes, rows):
    key = " PRIMARY KEY" * ("write" in changes)
    ledger = Ledger(
        tmp_path, **{"rows": 10, "schema": f"CREATE TABLE tx (id INTEGER{key}, amount)", **changes}
    )
    assert [ledger.run(), ledger.run()] == [0, 0] and len(ledger.ids()) == rows


def test_other_params_make_it_another_load(tmp_path):
    ledger = Ledger(tmp_path, read=READ.replace("lambda ", "lambda region, "), rows=10)
    assert [ledger.run("-p", f"region={each}") for each in ("eu", "us", "eu")] == [0, 0, 2]


def test_the_rule_holds_on_every_database_and_is_off_in_tests(target, tmp_path, monkeypatch):
    target.create("tx", "id INTEGER")
    (path := tmp_path / "tx.csv").write_text("id\n1\n2\n")
    job = Job("j")
    job.aggregator(sql.insert(target.url, "tx"))
    with sql.Database(target.url) as database:
        database.prune_receipts(job.run(files.read(path)))
    monkeypatch.setenv("HINNY_HOME", str(tmp_path / "second home"))
    with pytest.raises(UsageError, match="The target remembers"):
        job.run(files.read(path))
    assert target.column("tx", "id") == [1, 2]
    assert testing.run(job, files.read(path)).ok and testing.run(job, files.read(path)).ok


def test_a_late_file_loads_under_its_id_once_it_is_there(ledger):
    (ledger.folder / "tx.csv").rename(ledger.folder / "late")
    assert ledger.run("--instance-id", "D") == 1
    (ledger.folder / "late").rename(ledger.folder / "tx.csv")
    assert [ledger.run("--instance-id", "D") for _ in range(2)] == [0, 0] and ledger.ids() == up_to(1000)


def test_the_id_of_a_completed_instance_gives_its_result():
    job = Job("j", max_failed_records=1)
    job.step(lambda n: 1 / n)
    job.run([0, 1], instance_id="D")
    with pytest.raises(AlreadyDone) as caught:
        job.run([2], instance_id="D")
    assert isinstance(caught.value, UsageError) and caught.value.result.failed_records == 1


def test_a_file_that_was_edited_after_a_kill_is_taken_as_mended(ledger):
    ledger.kill()
    ledger.write("tx.csv", up_to(1000), lambda n: n + (n == 999))
    assert ledger.run() == 2
    assert ledger.hinny(*ledger.advice("retry")) == 0, ledger.output
    assert ledger.rows("SELECT * FROM tx ORDER BY id") == [(n, n + (n == 999)) for n in up_to(1000)]


def test_one_that_was_killed_before_it_wrote_gives_way_to_its_edited_file(ledger):
    (ledger.folder / "die at").write_text("1")
    assert ledger.run("--instance-id", "first") < 0
    ledger.write("tx.csv", up_to(1000), lambda n: n + (n == 999))
    assert ledger.run() == 0 and "set aside" in ledger.output
    assert ledger.hinny("resume", "first") == 2 and ledger.ids() == up_to(1000)


@pytest.mark.parametrize(("rows", "good"), [(2, 1), (1000, 400), (1000, 3)])
def test_a_mended_file_is_known_however_few_of_its_rows_were_good(tmp_path, rows, good):
    ledger = Ledger(tmp_path, options="max_failed_records=-1")
    ledger.write("tx.csv", up_to(rows), lambda n: n if n <= good else "x")
    assert ledger.run() == 3
    ledger.write("tx.csv", up_to(rows))
    assert ledger.run() == 2
    assert ledger.hinny(*ledger.advice("retry")) == 0 and ledger.ids() == up_to(rows)


def edit_job(ledger, old, new):
    text = (job := ledger.folder / "job.py").read_text()
    assert old in text
    job.write_text(text.replace(old, new))


@pytest.mark.parametrize("how", [(), ("--with", "tx.csv")])
@pytest.mark.parametrize("bad", [up_to(1000), [7, 800]], ids=["all", "two"])
def test_records_that_a_later_file_has_brought_mended_are_not_retried(tmp_path, bad, how):
    ledger = Ledger(tmp_path, options="max_failed_records=-1")
    ledger.write("tx.csv", up_to(1000), lambda n: f"${n}" if n in bad else n)
    assert ledger.run("--instance-id", "first") == 3
    ledger.write("tx.csv", bad)
    assert ledger.run() == 0 and ledger.ids() == up_to(1000)
    edit_job(ledger, 'int(row["amount"])', 'int(row["amount"].strip("$"))')
    ledger.write("tx.csv", up_to(1000))
    assert ledger.hinny("retry", "first", *how) == 2 and "--force" in ledger.output
    assert ledger.hinny(*ledger.advice("dismiss")) == 0 and ledger.ids() == up_to(1000)


def test_records_are_retried_after_a_later_file_with_other_rows(tmp_path):
    ledger = Ledger(tmp_path, options="max_failed_records=-1")
    for first in (0, 1000):
        ledger.write("tx.csv", range(first + 1, first + 1001), lambda n: "$5" if n % 1000 == 7 else 5)
        assert ledger.run("--instance-id", f"from-{first}") == 3
    edit_job(ledger, 'int(row["amount"])', 'int(row["amount"].strip("$"))')
    assert [ledger.hinny("retry", f"from-{first}") for first in (1000, 0)] == [0, 0]
    assert ledger.ids() == up_to(2000)


def test_a_file_that_is_now_read_in_another_way_mends_its_failed_records(tmp_path):
    ledger = Ledger(tmp_path, options="max_failed_records=-1")
    ledger.write("tx.csv", up_to(300), lambda n: '"1,000"' if n == 7 else n)
    assert ledger.run() == 3
    edit_job(ledger, "files.read(path)", 'files.read(path, columns={"amount": int}, decimal=".")')
    assert ledger.hinny("retry", "last", "--with", "tx.csv") == 0, ledger.output
    assert ledger.ids() == up_to(300) and ledger.rows("SELECT amount FROM tx WHERE id = 7") == [(1000,)]


TOTAL = """
job.input(lambda path="tx.csv": files.read(path, footer=1))
@job.on_start
def check_total(result):
    total = sum(int(record.payload["amount"]) for record in result.records())
    assert result.passed_over[0].text == f"TOTAL,{total}"
"""


@pytest.mark.parametrize(
    ("again", "ids"),
    [
        ("1,10\n2,10\nTOTAL,99", []),
        ("1,10\n2,5\nTOTAL,15", [1, 2]),
        ("1,10\n2,6\n3,4\nTOTAL,20", [1, 2, 3]),
    ],
)
def test_a_file_that_is_sent_again_is_checked_against_its_own_total(tmp_path, again, ids):
    ledger = Ledger(tmp_path, read=TOTAL)
    (tmp_path / "tx.csv").write_text("id,amount\n1,10\n2,5\nTOTAL,20\n")
    assert ledger.run() == 1
    (tmp_path / "tx.csv").write_text(f"id,amount\n{again}\n")
    assert ledger.run() == 2
    assert ledger.hinny(*ledger.advice("retry")) == (0 if ids else 1), ledger.output
    assert ledger.ids() == ids


def test_a_step_that_misnamed_a_column_is_mended_by_a_retry_from_the_start(ledger):
    edit_job(ledger, '"amount": int', '"amont": int')
    assert ledger.run() == 4 and "retry" in ledger.output and "--from-start" in ledger.output
    edit_job(ledger, '"amont": int', '"amount": int')
    assert ledger.hinny("retry", "last", "--from-start") == 0, ledger.output
    assert ledger.ids() == up_to(1000)


def test_force_does_not_write_a_finished_file_again(ledger):
    assert [ledger.run(), ledger.run("--force")] == [0, 2] and ledger.ids() == up_to(1000)


def test_the_last_of_very_many_files_is_known_again(tmp_path, lite):
    for n in range(1001):
        (tmp_path / f"{n:04}.csv").write_text(f"id\n{n}\n")
    (job := Job("j")).input(lambda path: files.read(tmp_path / path))
    job.aggregator(sql.insert(lite.url, "tx", create=True))
    job.run(params={"path": str(tmp_path / "*.csv")})
    with pytest.raises(UsageError, match="same content"):
        job.run(params={"path": str(tmp_path / "1000.csv")})


def test_a_mend_that_changes_only_a_values_type_is_taken():
    job = Job("j", max_failed_records=-1)
    job.step(lambda row: 1 / 0 if type(row["n"]) is not int else None)
    assert retry(job, job.run([{"n": True}, {"n": 2.0}]), mended=[(1, {"n": 1}), (2, {"n": 2})]).ok


def test_long_keys_do_not_supersede_each_other(lite):
    lite.create("tx", "id TEXT PRIMARY KEY")
    job, ids = Job("j", max_failed_records=-1), [Decimal(10**30 + n) for n in (1, 2)]
    broken = ids[:1]
    job.step(lambda row: 1 / 0 if row["id"] in broken else None)
    job.aggregator(sql.upsert(lite.url, "tx", key="id"))
    first = job.run([{"id": each} for each in ids])
    broken.clear()
    assert retry(job, first).ok and lite.column("tx", "id") == list(map(str, ids))


def test_a_spent_input_that_a_sink_refuses_is_set_aside(lite):
    lite.create("tx", "id INTEGER")
    (job := Job("j")).aggregator(sql.replace(lite.url, "tx", where="id = :missing"))
    with pytest.raises(UsageError, match=r"missing.*\(3 records\) is set aside"):
        job.run({"id": n} for n in range(3))


def test_an_interrupted_copy_of_a_file_that_was_loaded_since_is_set_aside_and_holds_up_nothing(tmp_path):
    job, path, url = Job("j"), tmp_path / "tx.csv", f"sqlite:///{tmp_path}/target.db"
    job.input(lambda: files.read(path))
    interrupted_once(job)
    job.aggregator(sql.insert(url, "tx", create=True))
    path.write_text("id,name\n1,a\n2,b\n")
    copy = ended(job)
    assert job.submit().wait().ok
    path.write_text("id,name\n3,c\n4,d\n")
    assert job.run().ok
    assert [str(row["id"]) for row in sql.select(url, "SELECT id FROM tx")] == ["1", "2", "3", "4"]
    with open_home() as home:
        assert home.summary(instance_of(copy)).set_aside


def checked_job(tmp_path):
    job, url = Job("j"), f"sqlite:///{tmp_path}/target.db"
    job.input(lambda path: files.read(path))
    job.step(lambda row: {name: int(value) for name, value in row.items()})
    job.aggregator(sql.insert(url, "tx", create=True))
    return job, lambda: sorted(row["id"] for row in sql.select(url, "SELECT id FROM tx"))


def write_rows(path, ids, bad=()):
    path.write_text("id,amount\n" + "".join(f"{n},{'x' if n in bad else n}\n" for n in ids))
    return {"path": str(path)}


def test_a_half_mended_copy_is_refused_once_its_original_has_been_mended_and_written(tmp_path):
    (job, ids), path = checked_job(tmp_path), tmp_path / "tx.csv"
    original = ended(job, params=write_rows(path, range(30), bad=(4, 6)))
    # As a kill leaves it that comes between loading the file and refusing it.
    with pytest.MonkeyPatch.context() as patch, pytest.raises(UsageError):
        patch.setattr("hinny.engine.lifecycle.run.Run.discard", lambda _: None)
        job.run(params=write_rows(path, range(30), bad=(6,)))
    write_rows(path, range(30))
    assert retry(job, original, source=job.plan().input).ok
    with open_home() as home:
        [copy] = home.open_instances("j")
    with pytest.raises(UsageError, match=f"hinny cancel {copy.id}"):
        engine.resume(job.plan(), copy, engine.Settings())
    assert ids() == list(range(30))


def test_an_earlier_instances_file_is_not_taken_for_a_mended_one(tmp_path):
    (job, ids), monday = checked_job(tmp_path), write_rows(tmp_path / "monday.csv", range(5))
    first = job.run(params=monday)
    tuesday = ended(job, params=write_rows(tmp_path / "tuesday.csv", range(5, 10), bad=range(5, 10)))
    with pytest.raises(UsageError, match=first.instance_id):
        retry(job, tuesday, source=lambda _: job.plan().input(monday))
    assert ids() == list(range(5))
