"""An error that may be the target's fault fails its record only while other calls succeed."""

import errno
import socket
import sqlite3
import time

import pytest

from hinny import Job, OutcomeUnknown, Sink, Unavailable
from hinny.connectors import files, http
from tests.crashes.place import KILLED, Place
from tests.engine.helpers import counts, ended, resume


class ServerError(Exception):
    status_code = 500


@pytest.mark.parametrize(
    "shape", [{}, {"concurrency": 4}, {"size": 10}], ids=["plain", "concurrent", "groups"]
)
def test_a_client_that_is_refused_for_every_record_is_an_outage(tmp_path, shape):
    job, down = Job("j", max_failed_records=-1, outage_wait=0.5), [True]
    (export := tmp_path / "out.csv").write_text("yesterday")

    def call(_):
        if down:
            raise ConnectionRefusedError

    (job.aggregator if "size" in shape else job.step)(call, **shape)
    job.aggregator(files.write(export))
    result = ended(job, [{"n": n} for n in range(500)])
    assert (result.status, counts(result), export.read_text()) == ("interrupted", (0, 0, 500), "yesterday")
    down.clear()
    assert resume(job, result).ok


@pytest.mark.parametrize(
    "shape", [{}, {"concurrency": 4}, {"size": 10}], ids=["plain", "concurrent", "groups"]
)
def test_a_server_that_answers_500_for_a_while_fails_no_record(shape):
    job, calls = Job("j", block_size=20), []

    def call(_):
        calls.append(time.monotonic())
        if len(calls) > 3 and calls[-1] < calls[3] + 1:
            raise ServerError

    (job.aggregator if "size" in shape else job.step)(call, **shape)
    assert job.run(range(200)).ok


@pytest.mark.parametrize("bad", [{0}, {50, 51, 52}, {99}], ids=["first", "neighbours", "last"])
def test_a_record_that_always_gets_a_500_fails_alone(bad):
    job = Job("j", max_failed_records=-1, outage_wait=2, block_size=30)

    @job.step
    def call(n):
        if n in bad:
            raise ServerError

    assert {record.payload for record in job.run(range(100)).failures()} == bad


def test_a_sinks_group_that_is_to_blame_is_split():
    class Picky(Sink):
        def write(self, payloads, records):
            if 13 in payloads:
                raise ServerError

    job = Job("j", max_failed_records=-1, outage_wait=2)
    job.aggregator(Picky(), size=8)
    assert [record.payload for record in job.run(range(40)).failures()] == [13]


@pytest.mark.parametrize("shape", [{}, {"size": 1}], ids=["records", "groups"])
def test_an_outage_costs_an_at_most_once_step_few_records(shape):
    job = Job("j", max_failed_records=-1, outage_wait=1, max_concurrency=1)

    def send(_):
        raise ServerError

    (job.aggregator if shape else job.step)(send, at_most_once=True, **shape)
    result = ended(job, range(500))
    assert result.status == "interrupted" and 2 <= result.failed_records < 10
    assert {kind.type for kind in result.errors} == {OutcomeUnknown.__name__}


class NoSuchHost(socket.gaierror):
    pass


@pytest.mark.parametrize(
    "error", [socket.gaierror(), NoSuchHost(), OSError(errno.EHOSTUNREACH, "No route")], ids=repr
)
def test_a_host_that_was_never_reached_costs_an_at_most_once_step_no_record(error):
    job = Job("j", max_failed_records=-1, outage_wait=0.2)

    @job.step(at_most_once=True)
    def send(_):
        raise error

    result = ended(job, range(50))
    assert (result.status, counts(result)) == ("interrupted", (0, 0, 50))


def test_an_at_most_once_step_that_has_written_is_not_called_again_for_another_connectors_outage(web):
    web = web(lambda request: {})
    job, api = Job("j", max_failed_records=-1), http.Client(web.url)

    @job.step(at_most_once=True)
    def charge(row):
        api.post("/charges", json=row)
        raise Unavailable("The database is down.", maybe_sent=False)

    assert job.run([1]).errors[0].type == "OutcomeUnknown" and len(web.requests) == 1


def test_a_resource_is_committed_before_its_records_are_done_and_a_failed_call_is_undone_alone(tmp_path, pg):
    pg.create("tx", "n INTEGER PRIMARY KEY CHECK (n <> 77)")
    job = f"""
    import psycopg
    job = Job("j", max_failed_records=-1, max_concurrency=1)
    job.input(lambda: range(1000))

    @job.resource
    def connection():
        with psycopg.connect({pg.url!r}) as opened:
            yield opened

    @job.step
    def write(n, connection):
        if n == 650 and not exists("again"):
            time.sleep(0.3), die()
        connection.execute("INSERT INTO tx VALUES (%s) ON CONFLICT DO NOTHING", [n])
        if n == 5:
            raise ValueError
    """
    place = Place(tmp_path, job)
    assert place.run() == KILLED
    assert {each.payload for each in place.result().records("successful")} <= set(pg.column("tx", "n"))
    place.touch("again")
    assert place.run() == 3 and pg.column("tx", "n") == [n for n in range(1000) if n not in (5, 77)]


def test_a_commit_that_fails_is_its_records_failure(tmp_path):
    job = Job("j", max_failed_records=-1, max_concurrency=1)

    @job.resource
    def connection():
        opened = sqlite3.connect(tmp_path / "t.db")
        opened.executescript(
            "PRAGMA foreign_keys = ON; CREATE TABLE p (id PRIMARY KEY); INSERT INTO p VALUES (1), (3);"
            "CREATE TABLE c (id REFERENCES p DEFERRABLE INITIALLY DEFERRED)"
        )
        yield opened
        opened.close()

    job.step(lambda n, connection: connection.execute("INSERT INTO c VALUES (?)", [n]) and None)
    assert [record.payload for record in job.run([1, 2, 3]).failures()] == [2]
