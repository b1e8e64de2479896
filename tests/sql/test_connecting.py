"""Locks, poolers, TLS and trying a connection."""

import logging
import socket
import sqlite3
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from importlib.util import find_spec
from uuid import uuid4

import pytest
import sqlalchemy
import trustme

from hinny import Job
from hinny.connectors import sql
from hinny.connectors.sql.address import Address
from hinny.connectors.sql.dialects.sqlserver import SQLServer
from hinny.connectors.sql.errors import Fault
from hinny.model.errors import Misconfigured, Unavailable
from tests.servers import free_port, missing, wait_until
from tests.servers.mariadb import running_mariadb
from tests.servers.pgbouncer import PgBouncer
from tests.servers.postgres import running_postgres
from tests.sql.targets import in_group, write

PAY = "UPDATE tx SET amount = amount + 1 WHERE id = :id"


@contextmanager
def row_lock(target):
    """Another session has changed row 2, and not yet committed."""
    target.create("tx", "id INTEGER PRIMARY KEY, amount INTEGER")
    write(sql.insert(target.url, "tx"), [{"id": id, "amount": 0} for id in (1, 2, 3)])
    if target.kind == "sqlite":
        other = sqlite3.connect(target.url.removeprefix("sqlite:///"), check_same_thread=False)
    else:
        other = target.server.connect(target.url)
    with closing(other):
        other.cursor().execute("UPDATE tx SET amount = 10 WHERE id = 2")
        yield other


def test_a_write_that_waits_for_a_lock_comes_back_and_names_the_wait(target):
    with row_lock(target) as other:
        sink, payloads = sql.execute(target.url, PAY), [{"id": id} for id in (1, 2, 3)]
        holder = r"session \d+ \(user hinny" if target.kind in ("postgres", "mariadb") else "another session"
        with pytest.raises(Unavailable, match=f"waiting for a lock that is held by {holder}") as wait:
            write(sink, payloads, group_id="g")
        other.commit()
    assert not wait.value.maybe_sent and write(sink, payloads, group_id="g") == [None] * 3
    assert target.rows("tx") == [(1, 1), (2, 11), (3, 1)]


def test_a_job_that_waits_for_a_lock_warns_and_ends_at_sigterm(pg, tmp_path):
    script = f"""
from hinny import Job
from hinny.connectors import sql
job = Job("pay")
job.input(lambda: [{{"id": id}} for id in (1, 2, 3)])
job.aggregator(sql.execute({pg.url!r}, {PAY!r}))
"""
    (tmp_path / "job.py").write_text(script)
    command = [sys.executable, "-m", "hinny", "run", tmp_path / "job.py"]
    with row_lock(pg) as other, subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as run:
        try:
            assert any("waiting for a lock" in line for line in run.stderr)
            run.terminate()
            assert run.wait(60) > 0
        finally:
            run.kill()
        other.commit()
    assert subprocess.run(command, capture_output=True).returncode == 0
    assert pg.rows("tx") == [(1, 1), (2, 11), (3, 1)]


def test_a_step_that_has_written_is_not_called_again_for_a_lock(pg, caplog):
    pg.create("log", "id INTEGER")
    job, db = Job("pay"), sql.Database(pg.url)

    @job.step
    def pay(row):
        db.execute("INSERT INTO log VALUES (:id)", row)
        db.execute(PAY, row)

    with row_lock(pg) as other:
        (release := threading.Timer(4.5, other.commit)).start()
        assert job.run([{"id": 2}]).ok
        release.join()
    assert (pg.column("log", "id"), pg.rows("tx")[1]) == ([2], (2, 11))
    assert not [each for each in caplog.records if each.levelno >= logging.WARNING]


def outage_of(url):
    with pytest.raises(Unavailable) as outage:
        sql.Database(url).one("SELECT 1")
    return str(outage.value)


def test_a_job_waits_out_an_outage_behind_pgbouncer(pg, caplog):
    pg.create("tx", "id INTEGER")
    with PgBouncer.running(pg.server, query_wait_timeout=1, server_login_retry=1) as pooler:
        url, job = pooler.in_front_of(pg.url), Job("pooled", block_size=10, max_concurrency=1)

        assert logs_in(url)  # Until the pooler has met its server, it lets no client past the login.

        def pull_the_plug(row):
            if row["id"] == 15 and not caplog.records:
                pg.server.stop()
            return True

        job.aggregator(sql.insert(url, "tx"), size=10, accept=pull_the_plug)
        with ThreadPoolExecutor(1) as pool:
            run = pool.submit(job.run, [{"id": id} for id in range(50)])
            try:
                wait_until(lambda: run.done() or "is waiting" in caplog.text)
                wait_until(lambda: "server login has been failing" in outage_of(url))
            finally:
                pg.server.start()
            assert run.result().ok
        assert [row["id"] for row in sql.select(url, "SELECT id FROM tx", watermark="id")] == [*range(50)]
        assert pg.server.run(url, "SHOW lock_timeout") == [("0",)]
        with pytest.raises(Misconfigured):
            sql.Database(url.replace(pg.server.password, "wrong-one")).one("SELECT 1")


def test_a_lock_is_an_outage_behind_pgbouncer_too(pg):
    with PgBouncer.running(pg.server) as pooler, row_lock(pg), pytest.raises(Unavailable, match="for a lock"):
        write(sql.execute(pooler.in_front_of(pg.url), PAY), [{"id": 2}])


OPTIONS = {
    "postgres": ("sslrootcert", "sslmode=require", "sslmode=disable"),
    "mariadb": ("ssl_ca", "ssl_verify_cert=false", "ssl_disabled=true"),
}


def logs_in(url):
    return list(sql.select(url, "SELECT 1 AS n")) == [{"n": 1}]


def test_a_server_elsewhere_that_has_no_tls_gets_no_password(served, far_away, monkeypatch):
    url, (_, unverified, without) = far_away(served.url), OPTIONS[served.kind]
    with pytest.raises(Misconfigured, match=without):
        logs_in(url)
    with pytest.raises(Misconfigured, match="SSL"):
        logs_in(f"{url}?{unverified}")
    assert logs_in(f"{url}?{without}") and logs_in(far_away(served.url, "localhost"))
    monkeypatch.setenv("PGSSLMODE", "disable")
    assert served.kind != "postgres" or logs_in(url)


@pytest.mark.parametrize("kind", OPTIONS)
def test_a_server_elsewhere_is_verified_by_its_authority_and_its_name(kind, far_away, tmp_path, monkeypatch):
    authority, file, (named, unverified, _) = trustme.CA(), tmp_path / "ca.pem", OPTIONS[kind]
    authority.cert_pem.write_to_path(file)
    running = running_postgres if kind == "postgres" else running_mariadb
    with running(certificate=authority.issue_cert("db.test")) as server:
        url = far_away(server.url())
        with pytest.raises(Misconfigured, match=f"(?i)certificate.*{named}=FILE"):
            logs_in(url)
        with pytest.raises(Misconfigured, match=r"(?i)certificate"):
            logs_in(f"{far_away(server.url(), 'other.test')}?{named}={file}")
        assert logs_in(f"{url}?{named}={file}") and logs_in(f"{url}?{unverified}")
        monkeypatch.setenv("SSL_CERT_FILE", str(file))
        assert logs_in(url)


def test_a_server_elsewhere_that_hinny_cannot_verify_needs_the_urls_word():
    with pytest.raises(Misconfigured, match="tls=driver"):
        SQLServer.options(Address("mssql+pymssql://u:p@db.test/x"))
    assert SQLServer.options(Address("mssql+pymssql://u:p@db.test/x?tls=driver")) == {}
    assert SQLServer.options(Address("mssql://u:p@db.test/x"))["Encrypt"] == "yes"
    assert "Encrypt" not in SQLServer.options(Address("mssql://u:p@db.test/x?encrypt=no"))


@pytest.mark.parametrize(
    ("cause", "fault"),
    [
        (Exception(245, b"Conversion failed when converting"), Fault.RECORD),
        (Exception(1222, b"Lock request time out period exceeded."), Fault.LOCKED),
        (Exception((18456, b"Login failed for user. Connection refused")), Fault.SETUP),
        (Exception("42000", "[42000] [SQL Server]frozen (50000) (SQLExecDirectW)"), Fault.RECORD),
        (Exception("40001", "[40001] [SQL Server]deadlocked (1205) (SQLExecDirectW)"), Fault.AGAIN),
        (
            Exception("42S02", "[42S02] [SQL Server]Invalid object name 'tx'. (208) (SQLExecDirectW)"),
            Fault.SETUP,
        ),
        (Exception("08S01", "[08S01] Communication link failure (0) (SQLExecDirectW)"), Fault.OUTAGE),
    ],
)
def test_sql_servers_errors_are_told_apart_from_either_driver(cause, fault):
    assert SQLServer.diagnose(sqlalchemy.exc.OperationalError("", (), cause)).fault is fault


def test_a_sql_server_that_is_down_is_an_outage():
    if not find_spec("pymssql"):
        missing("pymssql")
    with socket.socket() as reserved, pytest.raises(Unavailable):
        reserved.bind(("127.0.0.1", port := free_port()))
        sql.Database(f"mssql+pymssql://u:hunter22@127.0.0.1:{port}/x").probe()


def test_a_firebird_that_crashes_is_an_outage_and_a_wrong_login_is_not(firebird):
    url = firebird.new_database()
    with pytest.raises(Misconfigured):
        sql.Database(url.replace(firebird.password, "wrong-one")).probe()
    with sql.Database(url) as db:
        db.execute("CREATE TABLE tx (id INTEGER)")
        firebird.stop(crash=True)
        with pytest.raises(Unavailable), in_group("g"):
            db.execute("INSERT INTO tx VALUES (1)")
        firebird.start()
        for _ in range(2):
            with in_group("g"):
                db.execute("INSERT INTO tx VALUES (1)")
    assert firebird.run(url, "SELECT id FROM tx") == [(1,)]


def test_the_four_dialects_need_no_sqlalchemy(pg, maria, lite):
    urls = [pg.url.replace("://", "+psycopg2://"), maria.url + "?connect_timeout=5&charset=utf8mb4", lite.url]
    script = f"""
import sys
sys.modules["sqlalchemy"] = None
from hinny.connectors import sql
from hinny.connectors.sql.dialects.oracle import login
for url in {urls}:
    sql.Database(url).execute("CREATE TABLE tx (id INTEGER)")
login(sql.select("oracle://app@localhost/XE", "SELECT 1").address)
sql.Database("db2://host/name")
"""
    run = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert "UsageError" in run.stderr and "not db2://" in run.stderr and "hinny[sqlalchemy]" in run.stderr


def test_a_probe_reaches_each_source_and_sink_and_writes_nothing(target):
    target.create("tx", "id INTEGER PRIMARY KEY, amount INTEGER NOT NULL")
    target.run("INSERT INTO tx VALUES (1, 0)")
    url = target.url
    found = {
        "the query": sql.select(url, "SELECT * FROM tx WHERE id > :id ORDER BY id", {"id": 0}),
        "watermark on id": sql.select(url, "SELECT * FROM tx", watermark="ID"),
        "the table tx, with id, amount": sql.upsert(url, "tx", key="id"),
        "the table made will be created": sql.insert(url, "made", create=True),
        f"amount; {'logged in' if target.kind == 'firebird' else 'the statement update_tx'}": sql.together(
            sql.insert(url, "tx"), sql.execute(url, PAY)
        ),
        "dead_letters will be created": sql.dead_letters(url),
        "the table tx": sql.lookup(url, "tx", on="id", into="tx"),
    }
    assert [text for text, each in found.items() if text not in each.probe()] == []
    if target.kind in ("sqlite", "postgres"):
        sql.select(url, "UPDATE tx SET amount = 9 RETURNING id").probe()
    assert target.rows("tx") == [(1, 0)]
    for wrong in (
        sql.select(url, "SELECT * FROM made"),
        sql.select(url, "SELECT * FROM hinny_receipts"),
        sql.select(url, "SELECT * FROM dead_letters"),
        sql.select(url, "SELECT * FROM tx", watermark="absent"),
        sql.insert(url, "tx", columns=["absent"]),
        sql.lookup(url, "tx", on="absent", into="tx"),
        *[sql.execute(url, "UPDATE tx SET absent = :id")] * (target.kind != "firebird"),
    ):
        with pytest.raises(Misconfigured):
            wrong.probe()


def test_a_probe_creates_no_file(tmp_path):
    assert "will be created" in sql.insert(f"sqlite:///{tmp_path}/new.db", "tx", create=True).probe()
    for sink in (
        sql.insert(f"sqlite:///{tmp_path}/new.db", "tx"),
        sql.dead_letters(f"sqlite:///{tmp_path}/no/new.db"),
    ):
        with pytest.raises(Misconfigured):
            sink.probe()
    assert not (tmp_path / "new.db").exists()


def test_a_probe_finds_a_missing_grant_and_a_server_that_is_down(served):
    served.create("tx", "id INTEGER")
    name = "u" + uuid4().hex[:8]
    user, clause = (
        (name, "PASSWORD") if served.kind == "postgres" else (f"{name}@'127.0.0.1'", "IDENTIFIED BY")
    )
    served.run(f"CREATE USER {user} {clause} 'open-sesame'")
    served.run(f"GRANT SELECT ON tx TO {user}")
    with pytest.raises(Misconfigured, match="denied"):
        sql.insert(served.url.replace(f"hinny:{served.server.password}", f"{name}:open-sesame"), "tx").probe()
    served.server.stop()
    with pytest.raises(Unavailable):
        sql.insert(served.url, "tx").probe()
