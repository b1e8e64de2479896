"""One behaviour on threads, on worker processes and on a Dask cluster, also when any of them is killed."""

import os
import signal

import pytest

from tests.crashes.place import KILLED, ROOT, Place
from tests.engine.model import Modelled, expected, observed, random_job, rows
from tests.servers import wait_until
from tests.servers.dask import running_dask

TX = "CREATE TABLE tx (n INTEGER)"
STORE = 'job.aggregator(sql.insert("sqlite:///target.db", "tx"))\n'
TRIVIAL = "job = Job('j')\njob.input(lambda: [1])\njob.step(str)"


@pytest.fixture(params=["threads", "processes", "dask"])
def where(request):
    if request.param == "dask":
        return ["--dask", request.getfixturevalue("dask_cluster").address]
    return ["--processes", "2"] if request.param == "processes" else []


ELSEWHERE = pytest.mark.parametrize("where", ["processes", "dask"], indirect=True)


@pytest.mark.parametrize("seed", [3, 11, 19, 26, 34, 45])
def test_a_random_job_and_its_retry_end_as_the_model_does(seed, where, tmp_path):
    (tmp_path / "random_jobs.py").write_text((ROOT / "tests/engine/model.py").read_text())
    job = f"""
    from random_jobs import random_job, rows
    job = random_job({seed}, lambda: int(exists("mended")))[0]
    job.input(lambda: rows(90))
    """
    place, specs = Place(tmp_path, job), random_job(seed)[1]
    records = [Modelled(row).go(specs, 0) for row in rows(90)]
    assert place.run(*where) in (0, 3), place.output
    assert observed(place.result()) == expected(specs, records)
    place.touch("mended")
    for record in records:
        record.retry(specs, 1)
    assert place.hinny("retry", "last", *where) in (0, 3), place.output
    assert observed(place.result()) == expected(specs, records)


def test_classes_resources_params_and_async_steps_work(where, tmp_path):
    job = """
    import asyncio, dataclasses
    job = Job("j", block_size=5)

    @dataclasses.dataclass
    class Money:
        cents: int

    job.input(lambda factor=1: map(Money, range(40)))

    @job.resource
    def connection():
        note("opened", os.getpid())
        yield
        note("closed", os.getpid())

    job.step(lambda money, record, connection: Money(money.cents * int(record.params["factor"])))

    @job.step(concurrency=8)
    async def pause(money):
        await asyncio.sleep(0.01)

    @job.aggregator(size=40)
    def total(group):
        note("sums", sum(each.cents for each in group if type(each) is Money))

    job.on_complete(lambda result: note("coordinator", os.getpid()))
    """
    place = Place(tmp_path, job)
    assert place.run("-p", "factor=3", *where) == 0, place.output
    assert place.notes("sums") == [str(3 * sum(range(40)))]
    assert sorted(place.notes("opened")) == sorted(place.notes("closed")) != []
    assert set(place.notes("opened")).isdisjoint(place.notes("coordinator")) == bool(where)


def test_at_the_limit_the_rest_stay_pending_and_dead_letters_are_whole(where, tmp_path):
    job = """
    job = Job("j", max_failed_records=2)
    job.input(lambda: range(5000))
    job.step(lambda n: 1 / 0)
    job.step(lambda n, record: note("dead", record.number), accept_policy="only_failures")
    """
    place = Place(tmp_path, job)
    assert place.run(*where) == 1
    assert place.output.count("Traceback") == 1
    result = place.result()
    assert 3 <= result.failed_records <= 12
    assert sorted(map(int, place.notes("dead"))) == [record.number for record in result.failures()]


@pytest.mark.parametrize(("error", "status"), [("Stop", "stopped"), ("Unavailable", "interrupted")])
def test_a_step_halts_the_instance_and_it_resumes(error, status, where, tmp_path):
    job = f"""
job = Job("j", outage_wait=0)
job.input(lambda: ({{"n": n}} for n in range(1000)))

@job.step
def work(row):
    if row["n"] == 450 and not exists("mended"):
        raise {error}("not now")
    note("done", row["n"])
"""
    place = Place(tmp_path, job + STORE, TX)
    assert (place.run(*where), place.result().status) == (4, status)
    place.touch("mended")
    assert place.hinny("resume", "last", *where) == 0
    assert sorted(map(int, place.notes("done"))) == list(range(1000))
    assert place.rows("SELECT n FROM tx") == [(n,) for n in range(1000)]


def test_a_rate_holds_for_the_whole_job(where, tmp_path):
    job = """
    job = Job("j", block_size=2)
    job.input(lambda: range(41))
    job.step(lambda n: note("times", time.time()), rate="100/s")
    job.on_complete(lambda result: note("began", result.started_at))
    """
    place = Place(tmp_path, job)
    assert place.run(*where) == 0
    assert max(map(float, place.notes("times"))) - float(place.notes("began")[0]) >= 0.4


def test_a_step_that_turns_out_to_send_mail_sends_each_once(where, tmp_path, smtp):
    job = f"""
    from hinny.connectors import mail
    mailer = mail.Mailer({smtp.url!r}, sender="batch@example.com")
    job = Job("j", block_size=3)
    job.input(lambda: range(12))
    job.step(lambda n: mailer.send(to="someone@example.com", subject=str(n), text="Hello"))
    """
    place = Place(tmp_path, job)
    assert place.run(*where) == 0, place.output
    assert sorted(int(message["Subject"]) for message in smtp.messages) == list(range(12))


HELD = """
job = Job("j")
job.input(lambda: ({"n": n} for n in range(3000)))

@job.step
def work(row):
    if row["n"] == 1550 and not exists("go on"):
        note("held", os.getpid())
        wait_for("go on")
"""


def is_alive(pid):
    try:
        os.kill(pid, 0)
        with open(f"/proc/{pid}/stat") as stat:
            return ") Z " not in stat.read()
    except ProcessLookupError:
        return False
    except FileNotFoundError:
        return not os.path.isdir("/proc/self")


def held(place):
    return int(wait_until(lambda: place.notes("held"))[0])


def every_row_is_there_once(place):
    return place.rows("SELECT n FROM tx") == [(n,) for n in range(3000)] and place.result().ok


@ELSEWHERE
def test_a_worker_that_is_killed_costs_only_its_blocks(where, tmp_path):
    place = Place(tmp_path, HELD + STORE, TX)
    with place.start("run", "job.py", *where) as process:
        os.kill(held(place), signal.SIGKILL)
        place.touch("go on")
        assert process.wait() == 0
    assert every_row_is_there_once(place)


@ELSEWHERE
def test_a_coordinator_that_is_killed_leaves_no_worker_process_and_no_row_twice(where, tmp_path):
    place = Place(tmp_path, HELD + STORE, TX)
    with place.start("run", "job.py", *where) as process:
        worker = held(place)
        wait_until(lambda: place.rows("SELECT count(*) FROM tx") != [(0,)])
        process.kill()
    assert process.returncode == KILLED
    if "--processes" in where:
        wait_until(lambda: not is_alive(worker))
    place.touch("go on")
    assert place.run(*where) == 0
    assert every_row_is_there_once(place)


def test_a_scheduler_that_is_killed_is_waited_for(dask_cluster, tmp_path):
    place = Place(tmp_path, HELD + STORE, TX)
    with place.start("run", "job.py", "--dask", dask_cluster.address) as process:
        held(place)
        dask_cluster.stop()
        place.touch("go on")
        dask_cluster.start()
        assert process.wait() == 0, process.stdout.read()
    assert every_row_is_there_once(place)


def test_a_scheduler_that_stays_away_interrupts_the_instance(dask_cluster, tmp_path):
    place = Place(tmp_path, HELD.replace('"j"', '"j", outage_wait=8') + STORE, TX)
    # Once this has run the workers are up, so the short wait is not spent on their start.
    assert Place(tmp_path / "warm", TRIVIAL).run("--dask", dask_cluster.address) == 0
    with place.start("run", "job.py", "--dask", dask_cluster.address) as process:
        held(place)
        dask_cluster.stop()
        output = process.communicate()[0]
    assert (process.returncode, place.result().failed_records) == (4, 0)
    assert "is unavailable" in output and "Traceback" not in output
    place.touch("go on")
    assert place.run() == 0
    assert every_row_is_there_once(place)


def test_the_record_that_kills_worker_processes_is_failed_alone_in_one_run(tmp_path):
    job = """
job = Job("j", max_failed_records=-1)
job.input(lambda: ({"n": n} for n in range(1, 2001)))
job.step(lambda row: os._exit(70) if row["n"] == 777 else print("at", row["n"]))
"""
    place = Place(tmp_path, job + STORE, TX)
    assert place.run("--processes", "2") == 3
    assert [record.number for record in place.result().failures()] == [777]
    assert place.rows("SELECT n FROM tx") == [(n,) for n in range(1, 2001) if n != 777]
    assert "at 2000" in place.output


@ELSEWHERE
def test_a_job_that_a_worker_cannot_load_interrupts_with_the_cause(where, tmp_path):
    job = """
    if exists("loaded"):
        raise KeyError("NO_SUCH_SETTING")
    note("loaded", "once")
    job = Job("j")
    job.input(lambda: range(500))
    job.step(str)
    """
    place = Place(tmp_path, job)
    assert place.run(*where) == 4
    assert "cannot load the job" in place.output and "NO_SUCH_SETTING" in place.output


def test_a_cluster_runs_the_jobs_present_code(dask_cluster, tmp_path):
    place = Place(tmp_path, "import rules\njob = Job('j')\njob.input(lambda: [1])\njob.step(rules.apply)")
    for answer in ("first", "the second"):
        (tmp_path / "rules.py").write_text(f"def apply(n): return {answer!r}")
        assert place.run("--dask", dask_cluster.address) == 0
        assert [record.payload for record in place.results()[-1].records()] == [answer]


def test_a_scheduler_beyond_loopback_needs_tls():
    from hinny import UsageError
    from hinny.engine.runners.address import checked

    with pytest.raises(UsageError, match="needs TLS"):
        checked("tcp://scheduler.example:8786")
    assert checked("tls://scheduler.example:8786") == "tls://scheduler.example:8786"


def test_a_cluster_is_reached_over_tls(tmp_path, certificates, monkeypatch):
    place = Place(tmp_path, TRIVIAL)
    files = {"CA_FILE": "ca_file", "CLIENT__CERT": "cert_file", "CLIENT__KEY": "key_file"}
    with running_dask(tmp_path, workers=1, tls=certificates) as cluster:
        assert place.run("--dask", cluster.address) == 4
        for setting, file in files.items():
            monkeypatch.setenv(f"DASK_DISTRIBUTED__COMM__TLS__{setting}", str(getattr(certificates, file)))
        assert place.run("--dask", cluster.address) == 0, place.output


SPREAD = """
job = Job("j", max_failed_records=-1)
job.input(lambda: ({"n": n} for n in range(2000)))
job.on_start(lambda result: note("coordinator", os.getpid()))

from hinny.connectors.sql.sinks import TableSink
write = getattr(TableSink.write, "real", TableSink.write)

def write_and_die(self, payloads, records):
    answers = write(self, payloads, records)
    if {"n": 1050} in payloads and not exists("killed"):
        note("killed", os.getpid())  # Between the target's commit and the home's.
        os.kill(int(open(VICTIM).read().split()[-1]) if VICTIM else os.getpid(), signal.SIGKILL)
    return answers

write_and_die.real, TableSink.write = write, write_and_die
job.aggregator(sql.insert(URL, "tx"), size=100, concurrency=2)
"""


@ELSEWHERE
@pytest.mark.parametrize("victim", ["worker", "coordinator"])
def test_a_sink_with_concurrency_writes_from_the_workers_exactly_once(
    where, victim, tmp_path, postgres, postgres_url
):
    postgres.run(postgres_url, "CREATE TABLE tx (n INTEGER CHECK (n % 500 <> 7))")
    pid_file = str(tmp_path / "coordinator") if victim == "coordinator" else None
    place = Place(tmp_path, f"URL, VICTIM = {postgres_url!r}, {pid_file!r}" + SPREAD)
    if victim == "coordinator":
        assert place.run(*where) == KILLED, place.output
    assert place.run(*where) == 3, place.output
    assert [] != place.notes("killed") != place.notes("coordinator")
    stored = postgres.run(postgres_url, "SELECT n FROM tx ORDER BY n")
    assert stored == [(n,) for n in range(2000) if n % 500 != 7]
    assert [record.number for record in place.result().failures()] == [8, 508, 1008, 1508]
