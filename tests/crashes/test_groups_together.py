"""A SQLite table takes the groups that wait in line in one transaction."""

import pytest

from tests.crashes.place import KILLED, Place

JOB = """
from hinny.connectors.sql.transaction import GroupWriter

job, together = Job("j", max_failed_records=-1), GroupWriter.write_together
job.input(lambda: ({{"n": n}} for n in range(12_000)))
job.aggregator(sql.insert("sqlite:///target.db", "tx"), size=100)

def watched(*arguments):
    written = together(*arguments)
    is_first = not exists("together")
    note("together", written)
    if is_first:
        {afterwards}
    return written

GroupWriter.write_together = watched
"""


@pytest.mark.parametrize(
    ("afterwards", "killed"),
    [("pass", False), ("raise OSError('the reply was lost')", False), ("die()", True)],
)
def test_each_row_is_written_once_whatever_follows_the_commit(tmp_path, afterwards, killed):
    place = Place(tmp_path, JOB.format(afterwards=afterwards), "CREATE TABLE tx (n INTEGER)")
    if killed:
        assert place.run() == KILLED
    assert place.run() == 0, place.output
    assert place.notes("together")[0] == "True"
    assert place.rows("SELECT n FROM tx") == [(n,) for n in range(12_000)]
    assert place.result().successful_records == 12_000


def test_a_bad_row_among_them_fails_alone(tmp_path):
    place = Place(tmp_path, JOB.format(afterwards="pass"), "CREATE TABLE tx (n INTEGER CHECK (n != 7000))")
    place.run()
    assert "False" in place.notes("together")
    assert place.rows("SELECT n FROM tx") == [(n,) for n in range(12_000) if n != 7000]
    assert [record.payload for record in place.result().failures()] == [{"n": 7000}]
