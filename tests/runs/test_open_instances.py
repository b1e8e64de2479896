"""What `run`, `resume` and `retry` do while an instance is open."""

import shutil

import pytest

from hinny import Job, JobFailed, Unavailable
from hinny.connectors import sql
from hinny.engine.lifecycle import targets
from hinny.model.errors import StoreError
from tests.crashes.place import KILLED, Place
from tests.engine.helpers import ended, resume
from tests.runs.ledger import INSERT, READ, Ledger, up_to
from tests.servers import wait_until

EMPTY = 'sql.Database("sqlite:///target.db").execute("DELETE FROM tx")'


def test_a_job_that_empties_its_table_in_its_input_is_refused_after_a_kill(tmp_path):
    ledger = Ledger(tmp_path, read=f'job.input(lambda: {EMPTY} and files.read("tx.csv"))')
    ledger.kill()
    assert ledger.run() == 2 and "emptied" in ledger.output and "--fresh" in ledger.output
    assert ledger.run("--fresh") == 0 and ledger.ids() == up_to(1000)


def test_a_table_that_is_emptied_in_on_start_is_not_emptied_again(tmp_path):
    ledger = Ledger(tmp_path, read=f"{READ}\njob.on_start(lambda result: {EMPTY})")
    ledger.execute("INSERT INTO tx VALUES (0, 0)")
    ledger.kill()
    assert ledger.run() == 0 and ledger.ids() == up_to(1000)


@pytest.mark.parametrize(("drained", "arguments"), [(True, []), (False, ["--force"])])
def test_a_table_that_a_consumer_empties_gets_the_rest(tmp_path, drained, arguments):
    ledger = Ledger(tmp_path, write=INSERT.replace('"tx"', f'"tx", drained={drained}'))
    ledger.kill()
    consumed = ledger.ids()
    ledger.execute("DELETE FROM tx")
    assert ledger.hinny("resume", "last", *arguments) == 0 and consumed + ledger.ids() == up_to(1000)


def test_rows_that_an_input_has_claimed_are_set_aside_and_can_be_written(tmp_path):
    claim = "UPDATE outbox SET taken = 1 WHERE NOT taken RETURNING id, amount"
    read = f'job.input(lambda: sql.Database("sqlite:///target.db").execute("{claim}").rows)'
    ledger = Ledger(
        tmp_path, read, schema="CREATE TABLE tx (id, amount); CREATE TABLE outbox (id, amount, taken)"
    )

    def arrive(ids):
        ledger.execute(f"INSERT INTO outbox VALUES {', '.join(f'({n}, 1, 0)' for n in ids)}")

    arrive(up_to(1000))
    ledger.kill()
    arrive(range(1001, 1501))
    assert ledger.run() == 4 and "set aside" in ledger.output and ledger.ids() == up_to(1000)
    aside = ledger.advice("resume")
    arrive([1501])
    assert ledger.run() == 0, ledger.output
    assert ledger.hinny(*aside) == 0 and ledger.ids() == up_to(1501)


def test_a_new_input_that_adds_nothing_runs_after_the_interrupted_instance():
    job, seen = Job("j", outage_wait=0), []

    @job.step
    def work(n):
        if n == 2 and "up" not in seen:
            raise Unavailable
        seen.append(n)

    ended(job, range(4))
    seen.append("up")
    assert job.run([7, 8]).ok and seen == [0, 1, "up", 2, 3, 7, 8]


@pytest.mark.parametrize("same_file", [True, False])
def test_no_row_of_staging_reaches_production_through_a_shared_home(tmp_path, same_file):
    staging, production = Ledger(tmp_path / "staging"), Ledger(tmp_path / "production")
    production.home = staging.home
    if not same_file:
        production.write("tx.csv", range(5001, 5011))
    staging.kill()
    assert production.run() == (2 if same_file else 0)
    assert "staging" in production.output and production.ids() == (
        [] if same_file else list(range(5001, 5011))
    )
    assert staging.run() == 0 and staging.ids() == up_to(1000)


def test_nor_where_only_the_sinks_url_differs(tmp_path, monkeypatch):
    ledger = Ledger(tmp_path, write=INSERT.replace('"sqlite:///target.db"', 'os.environ["URL"]'))
    shutil.copy(tmp_path / "target.db", tmp_path / "production.db")
    monkeypatch.setenv("URL", "sqlite:///target.db")
    ledger.kill()
    monkeypatch.setenv("URL", "sqlite:///production.db")
    for command in (["run", "job.py"], ["resume", "last"], ["retry", "last"]):
        assert ledger.hinny(*command) == 2 and "production.db" in ledger.output
    # A database that holds its receipts is its target, whatever it is called.
    shutil.copy(tmp_path / "target.db", tmp_path / "production.db")
    assert ledger.run() == 0, ledger.output


def test_nor_where_only_a_secret_param_differs(tmp_path):
    ledger = Ledger(tmp_path, read='job.input(lambda api_token: files.read("tx.csv"))')
    ledger.kill("-p", "api_token=of-staging")
    assert ledger.run("-p", "api_token=of-production") == 2 and "secret param api_token" in ledger.output
    assert ledger.hinny("resume", "last", "-p", "api_token=of-production") == 2
    assert ledger.run("-p", "api_token=of-staging") == 0 and ledger.ids() == up_to(1000)


def test_a_target_that_was_restored_from_a_backup_is_refused(tmp_path):
    ledger = Ledger(tmp_path)
    ledger.execute(f"INSERT INTO tx VALUES {', '.join(['(0, 0)'] * 2000)}")
    shutil.copy(tmp_path / "target.db", tmp_path / "backup")
    ledger.kill()
    shutil.copy(tmp_path / "backup", tmp_path / "target.db")
    assert ledger.run() == 2 and "restored" in ledger.output and set(ledger.ids()) == {0}


def test_of_a_home_and_its_copy_only_one_goes_on(tmp_path):
    ledger = Ledger(tmp_path)
    ledger.kill()
    copy = str(shutil.copytree(ledger.home, tmp_path / "copy"))
    assert ledger.hinny("resume", "last") == 0
    ledger.home = copy
    assert ledger.hinny("resume", "last") == 2 and "copy of this home" in ledger.output
    assert ledger.ids() == up_to(1000)


def test_an_owner_that_wakes_too_late_does_not_claim_its_successors_turn(target, monkeypatch):
    target.create("tx", "id INTEGER")
    job = Job("j")
    job.aggregator(sql.insert(target.url, "tx"), size=10)
    stopped, ask, late = ended(job, [{"id": n} for n in range(50)], stop_after=20), targets._ask, []

    def frozen(run, number, question):
        if getattr(question, "func", None) is not targets._claim_takeover:
            return ask(run, number, question)
        # A successor stores its takeover, and the thread that asks gets its answer only afterwards.
        late.append(lambda: ask_directly(run, number, question))
        run.summary.takeovers += 1
        run.log.commit()
        run.summary.takeovers -= 1
        raise StoreError("Another has taken over.")

    def ask_directly(run, number, question):
        with run.context.steps[number].sink.ledger(run.context.sink_context(number)) as ledger:
            return question(ledger)

    monkeypatch.setattr(targets, "_ask", frozen)
    assert "taken over" in resume(job, stopped).reason and late[0]()
    turns = [key for (key,) in target.run("SELECT id FROM hinny_receipts") if key.startswith("turn-")]
    assert [key.rpartition("-")[2] for key in turns] == ["1"]


def test_every_database_tells_that_its_table_was_emptied(target):
    target.create("tx", "id INTEGER")
    job = Job("j")
    job.aggregator(sql.insert(target.url, "tx"), size=10)
    rows = [{"id": n} for n in range(50)]
    ended(job, rows, stop_after=20)
    target.run("DELETE FROM tx WHERE id = 3")
    with pytest.raises(Exception, match="fewer rows"):
        job.run(rows)
    target.run("INSERT INTO tx VALUES (3)")
    assert job.run(rows).ok and target.column("tx", "id") == list(range(50))


def test_a_job_whose_file_has_moved_is_given_with_file(tmp_path):
    ledger = Ledger(tmp_path)
    ledger.kill()
    (tmp_path / "job.py").rename(tmp_path / "moved.py")
    assert ledger.hinny("resume", "last") == 2 and "--file" in ledger.output
    assert ledger.hinny("resume", "last", "--file", "moved.py") == 0 and ledger.ids() == up_to(1000)


def test_changed_steps_are_taken_only_from_the_start(tmp_path):
    ledger = Ledger(tmp_path)
    ledger.kill()
    written, job = ledger.ids(), tmp_path / "job.py"
    job.write_text(
        job.read_text().replace("job.aggregator", "job.step(lambda r: {**r, 'amount': 0})\njob.aggregator")
    )
    assert ledger.run() == 2
    assert ledger.hinny(*ledger.advice("retry")) == 0, ledger.output
    assert ledger.ids() == up_to(1000) and ledger.rows("SELECT id FROM tx WHERE amount") == [
        (n,) for n in written
    ]


@pytest.mark.parametrize("verb", ["cancel", "stop"])
def test_a_request_that_was_accepted_during_a_hung_call_holds_after_a_kill(tmp_path, verb):
    job = """
    job = Job("j", max_concurrency=1)
    job.input(lambda day: [day] * 3)
    job.step(lambda day: note("calls", day) or day == "mon" and wait_for("never"))
    """
    place = Place(tmp_path, job)
    with place.start("run", "job.py", "-p", "day=mon") as process:
        wait_until(lambda: place.notes("calls"))
        place.hinny(verb, "last", "--wait", "0s")
        process.kill()
    assert process.returncode == KILLED and place.run("-p", "day=tue") == 0
    assert place.notes("calls") == ["mon", "tue", "tue", "tue"]
    assert place.results()[0].status == {"cancel": "cancelled", "stop": "stopped"}[verb]


def test_on_start_can_check_a_control_total_and_fail_with_nothing_written():
    job, seen = Job("j"), []
    job.step(seen.append, name="write")

    @job.on_start
    def check(result):
        if sum(record.payload for record in result.records()) != 6:
            raise ValueError("the total is wrong")

    with pytest.raises(JobFailed, match="the total is wrong") as caught:
        job.run([1, 2])
    assert (caught.value.result.status, seen) == ("failed", [])
    assert job.run([1, 2, 3], fresh=True).ok and seen == [1, 2, 3]


def test_a_hook_that_has_returned_is_not_called_again(tmp_path):
    job = """
    job = Job("j")
    job.input(lambda: [1])
    job.on_complete(lambda _: note("calls", "first"))
    job.on_complete(lambda _: note("calls", "second") or len(open("calls").readlines()) > 2 or die())
    """
    place = Place(tmp_path, job)
    assert [place.run(), place.run()] == [KILLED, 0] and place.notes("calls") == ["first", "second", "second"]
