from hinny import Job, UsageError
from hinny.engine import JobState
from hinny.store.home import Home
from hinny.store.homes import open_home
from tests.engine.helpers import Target, counts, ended, fail_if, resume, retry


def test_a_retry_whose_mended_records_break_off_still_withdraws_those_that_it_set_back():
    class Letters(Target):
        accept_policy, withdraws = "only_failures", True

        def withdraw(self, records):
            withdrawn.extend(record.number for record in records)

    def mended():
        yield from [(1, 1), (2, 2)]
        raise UsageError("The file cannot be read further.")

    job, withdrawn = Job("j", block_size=1, max_failed_records=2), []
    job.step(fail_if(lambda n: n < 0))
    job.aggregator(Letters())
    result = retry(job, ended(job, [-1, -2, -3]), mended=mended())
    assert result.status == "interrupted"
    assert counts(resume(job, result)) == (1, 2, 0)
    assert withdrawn == [1]


def test_an_open_instance_with_no_state_is_looked_at_once_and_not_at_every_poll(monkeypatch):
    job, opened, open_file = Job("j"), [], Home.open_log
    job.step(fail_if(bool))
    assert ended(job, [1]).open
    monkeypatch.setattr(Home, "open_log", lambda home, each: opened.append(each) or open_file(home, each))
    for _ in range(3):
        with open_home() as home, JobState(home.location, "j") as state:
            state.lease()
    assert len(opened) == 1
