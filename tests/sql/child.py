"""Jobs for a process of its own: child.py NAME URL ARGUMENT."""

import itertools
import os
import re
import signal
import sys
from pathlib import Path

from hinny import Job
from hinny.connectors import sql
from hinny.connectors.sql.address import Address
from hinny.connectors.sql.connecting import dialect_of


def killed_after_commit(url, fatal):
    """Dies once the database has taken a commit, before the engine can hear of it."""
    dialect = dialect_of(Address(url))
    commit, commits = dialect.commit, itertools.count(1)

    def commit_and_die(connection):
        commit(connection)
        if next(commits) == int(fatal):
            os.kill(os.getpid(), signal.SIGKILL)

    dialect.commit = commit_and_die
    job, db = Job("killed", block_size=7, max_failed_records=-1), sql.Database(url)
    job.aggregator(sql.insert(url, "tx"), size=10)

    @job.aggregator(size=10)
    def audit(rows):
        db.execute_many("INSERT INTO log (id) VALUES (:id)", rows)
        db.execute("UPDATE total SET n = n + :n", n=len(rows))

    job.aggregator(sql.dead_letters(url))
    result = job.run({"id": -n if n % 8 == 0 else n} for n in range(1, 21))
    print(result.successful_records, *(record.number for record in result.failures()))


def copy_within(url, rows):
    """Prints the peak of its memory, in kilobytes."""
    job = Job("copy")
    job.step(lambda row: {"id": row["id"]}, name="narrow")
    job.aggregator(sql.insert(url, "tx"), size=5000)
    query = "SELECT id, repeat('x', 1000) AS wide FROM origin WHERE id <= :rows"
    job.run(sql.select(url, query, {"rows": int(rows)}))
    # Not getrusage, whose peak starts from that of the parent.
    print(re.search(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[1])


if __name__ == "__main__":
    globals()[sys.argv[1]](*sys.argv[2:])
