import contextlib
import re
import subprocess
import sys

import pytest

from hinny import Job, Retry, UsageError, for_each
from hinny.connectors import files
from hinny.job import load_job
from tests.engine.helpers import Target


def step(payload):
    pass


async def async_step(payload):
    pass


def generator(payload):
    yield payload


@pytest.mark.parametrize(
    ("define", "message"),
    [
        (lambda job: Job(""), "needs a name"),
        (lambda job: Job("j", block_size=0), "block_size=0"),
        (lambda job: Job("j", max_failed_records="many"), "max_failed_records='many'"),
        (lambda job: Job("j", max_failed_records="101%"), "max_failed_records='101%'"),
        (lambda job: Job("j", scheduling_strategy="fair"), "ordered_sequential, round_robin"),
        (lambda job: job.step(step, retries=3), "no option retries"),
        (lambda job: job.step("name"), "pass name="),
        (lambda job: job.step(step, retry=3), "Retry(attempts=...)"),
        (lambda job: job.step(step, retry=Retry(0)), "from 1 up"),
        (lambda job: job.step(step, rate="fast"), "not a rate"),
        (lambda job: job.step(step, accept_policy="ALL"), "no_failures, only_failures, all"),
        (lambda job: job.step(step, accept=async_step), "plain function"),
        (lambda job: job.step(generator), "yields"),
        (lambda job: job.step(lambda: None), "first parameter"),
        (lambda job: job.step(lambda payload, db: None), "parameter db that nothing fills"),
        (lambda job: job.step(files.write("out.csv")), "job.aggregator"),
        (lambda job: [job.step(step), job.step(step)], "two steps named step"),
        (lambda job: job.aggregator(step), "needs size="),
        (lambda job: job.aggregator(step, size=2, streaming=True), "not both"),
        (lambda job: job.aggregator(lambda group, record: None, size=2), "`records`"),
        (lambda job: job.resource(step), "must yield"),
        (lambda job: job.resource(generator), "parameter that nothing fills"),
        (lambda job: job.resource(contextlib.contextmanager(generator)), "no @contextmanager"),
        (lambda job: job.on_complete(lambda: None), "one parameter, the Result"),
        (lambda job: job.on_complete(lambda result, db: None), "one parameter, the Result"),
        (lambda job: job.aggregator(size=2), "job.aggregator(size=...) was given no function"),
        (lambda job: setattr(job, "max_failed_records", 5), "Job(..., max_failed_records=...)"),
        (lambda job: job.input(files.read("rows.csv")), "job.input(lambda: ...)"),
        (lambda job: [job.input(lambda: None), job.run()], "returned None"),
        (lambda job: job.run(), "has no input"),
        (lambda job: job.run("rows.csv"), "files.read(path)"),
        (lambda job: job.run([1], instance_id="a/b"), "no slash"),
        (lambda job: job.run([1], processes=2), "top level"),
    ],
)
def test_a_mistake_is_named(define, message):
    job = Job("j")
    with pytest.raises(UsageError, match=re.escape(message)):
        define(job)
        job.plan()


def test_defining_a_step_returns_the_function():
    job, sink = Job("j"), Target()
    assert job.step(step) is step and job.filter(name="f")(step) is step and job.aggregator(sink) is sink


def test_a_step_may_be_called_load():
    job = Job("j")
    job.step(step, name="load")
    assert job.run([1, 2]).steps["load"].successful == 2


def test_a_condition_is_described_by_its_text():
    job = Job("j")
    job.step(step, accept=lambda tx: tx["amount"] > 10_000)
    assert job.plan().steps[0].accept.text == 'tx["amount"] > 10_000'


def test_loading_a_file_does_not_run_its_job(tmp_path):
    path = tmp_path / "unguarded.py"
    path.write_text(
        "from hinny import Job\nnightly = Job('a')\nnightly.step(lambda n: 1 / 0)\nnightly.run([1])"
    )
    assert load_job(path) is load_job(path, "a") is load_job(path, "nightly")


def test_a_file_that_runs_its_job_is_told_what_goes_unused(tmp_path, caplog):
    path = tmp_path / "two_unguarded.py"
    path.write_text("from hinny import Job\na = Job('a')\na.run(limit=5)\nb = Job('b')")
    with pytest.raises(UsageError, match="only up to its first run"):
        load_job(path, "b")
    assert "does not use its limit" in caplog.text


def test_a_param_under_a_wrong_name_does_not_load_the_default():
    job = Job("j")
    job.input(lambda path="default.csv": [path])
    job.aggregator(Target())
    job.step(lambda payload, record: None)
    job.on_complete(lambda result: None)
    with pytest.raises(UsageError, match=r"no param file\. It takes: path"):
        job.run(params={"file": "mine.csv"})
    assert job.run(params={"path": "mine.csv", "label": "x"}).params["label"] == "x"


def test_a_step_may_read_a_param_that_the_input_does_not_take():
    job = Job("j")
    job.input(lambda path="default.csv": [path])
    job.step(lambda path, record: [record.params[name] for name in ["region"]])
    assert [record.payload for record in job.run(params={"region": "EU"}).records()] == [["EU"]]
    with pytest.raises(UsageError, match="no param pth"):
        job.run(params={"region": "EU", "pth": "mine.csv"})


@pytest.mark.parametrize(
    ("rest", "is_told"),
    [
        ("", True),
        ("job.run([1]); other = Job('k')", False),
        ("if __name__ == '__main__': pass", False),
        ("1 / 0", False),
    ],
)
def test_a_script_that_only_defines_a_job_says_how_to_run_it(tmp_path, rest, is_told):
    (tmp_path / "job.py").write_text(f"from hinny import Job\njob = Job('j')\n{rest}")
    ran = subprocess.run([sys.executable, "job.py"], cwd=tmp_path, capture_output=True, text=True)
    assert ("hinny run job.py" in ran.stderr) == is_told


def test_for_each_counts_from_one_and_batches():
    calls = []
    assert for_each("abc", lambda item, counter: calls.append((counter, item))) == 3
    for_each(iter("abc"), calls.append, batch_size=2)
    assert calls == [(1, "a"), (2, "b"), (3, "c"), ["a", "b"], ["c"]]


def test_for_each_stops_at_the_first_error_and_names_its_position():
    seen = []
    with pytest.raises(ZeroDivisionError) as caught:
        for_each([1, 0, 2], lambda n: seen.append(1 / n))
    assert (seen, caught.value.__notes__) == ([1], ["for_each stopped at item 2 of 3."])
