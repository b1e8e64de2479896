import os
import signal
import subprocess
import sys

import pytest

from hinny import Job, JobFailed, UsageError, Watermarked
from hinny.connectors import files
from tests.files.sinks import names, rows

# Kills itself at the nth time that it takes records, syncs a file or renames one.
DYING_JOB = """
import os, signal, sys
from hinny import Job
from hinny.connectors import files
from hinny.connectors.files import local, sftp, sink

url, if_exists, left = sys.argv[1], sys.argv[2], int(sys.argv[3])

def deadly(owner, name):
    real = getattr(owner, name)
    def call(*arguments):
        global left
        result = real(*arguments)
        left -= 1
        if not left:
            os.kill(os.getpid(), signal.SIGKILL)
        return result
    setattr(owner, name, call)

deadly(sink._OpenFile, "write")
deadly(sink._OpenFile, "commit")
for system in (local.LocalFiles, sftp.SftpFiles):
    deadly(system, "_rename")
deadly(sink.appending, "blocks")
job = Job("export")
job.aggregator(files.write(url, if_exists=if_exists))
job.run({"id": str(n)} for n in range(1, 151))
"""


@pytest.mark.parametrize(
    ("name", "if_exists", "remote"),
    [
        ("out.csv", "replace", False),
        ("out.csv", "append", False),
        ("out.csv", "error", False),
        ("out.xlsx", "replace", False),
        ("out.csv", "replace", True),
    ],
)
def test_a_job_that_is_killed_while_it_writes_leaves_a_whole_file(tmp_path, request, name, if_exists, remote):
    url = request.getfixturevalue("sftp_server").url if remote else str
    old = None if if_exists == "error" else rows(0)
    new = rows(*range(0 if if_exists == "append" else 1, 151))
    seen = []

    def run(folder, dies_at):
        command = [sys.executable, "-c", DYING_JOB, url(folder / name), if_exists, str(dies_at)]
        code = subprocess.run(command, env={**os.environ, "HINNY_HOME": f"{folder}-home"}).returncode
        return code, list(files.read(folder / name)) if (folder / name).exists() else None

    while True:
        folder = tmp_path / str(dies_at := len(seen) + 1)
        if old:
            files.save(folder / name, old)
        code, content = run(folder, dies_at)
        if code == 0:
            break
        assert code == -signal.SIGKILL
        assert content in (old, new)
        seen.append(content)
        assert run(folder, 0) == (0, new)
        assert os.listdir(folder) == [name]
    assert (seen[0], seen[-1]) == (old, new)


def test_bad_rows_fail_alone_and_reach_a_dead_letter_file_whatever_their_shape(folder, url):
    (folder / "tx.csv").write_text('id,amount\n1\n2,n/a\n3,"5"\n4,-1\n')
    job = Job("nightly", max_failed_records=-1)
    job.step(lambda tx: {"id": tx["id"], "cents": 100 * int(tx["amount"])}, name="convert")

    @job.step
    def check(tx):
        assert tx["cents"] > 0

    job.aggregator(files.write(url(folder / "good.csv")))
    job.aggregator(files.write(url(folder / "bad.csv")), accept_policy="only_failures")
    result = job.run(files.read(url(folder / "tx.csv")))
    assert [(r.source.line, [e.step for e in r.errors]) for r in result.failures()] == [
        (2, ["load"]),
        (3, ["convert"]),
        (5, ["check"]),
    ]
    assert (result.loaded_records, result.successful_records, result.failed_records) == (4, 1, 3)
    assert (folder / "good.csv").read_text() == "id,cents\n3,500\n"
    assert (folder / "bad.csv").read_text() == "id,amount,cents\n1,,\n2,n/a,\n4,,-100\n"


@pytest.mark.parametrize("if_exists", ["replace", "append", "error"])
def test_after_failed_records_are_tried_again_the_file_holds_all_the_rows(folder, if_exists):
    job, broken = Job("nightly"), {"2"}

    @job.step
    def check(tx):
        assert tx["id"] not in broken

    job.aggregator(files.write(folder / "out.csv", if_exists=if_exists))
    with pytest.raises(JobFailed):
        job.run(rows(1, 3, 2))
    broken.clear()
    assert job.run(rows(1, 3, 2)).ok
    assert list(files.read(folder / "out.csv")) == rows(1, 3, 2)


def test_a_missing_file_fails_the_load_and_leaves_the_output_alone(folder):
    job = Job("nightly")
    job.aggregator(files.write(folder / "out.csv"))
    with pytest.raises(JobFailed) as failure:
        job.run(files.read(folder / "*.csv"))
    assert "No file matches" in str(failure.value.result.load_error)
    assert names(folder) == []


def test_a_job_with_a_watermark_is_refused_before_it_loses_a_delta(folder):
    def run(name, **options):
        job = Job("sync")
        job.input(
            lambda: Watermarked(lambda since: [row for row in table if row["id"] >= (since or 0)], "id")
        )
        job.aggregator(files.write(folder / name, **options))
        job.run()

    table = [{"id": 1}]
    with pytest.raises(UsageError, match="would overwrite"):
        run("out.csv")
    run("out.csv", if_exists="append")
    table.append({"id": 2})
    run("out.csv", if_exists="append")
    assert (folder / "out.csv").read_text() == "id\n1\n2\n"
