import time

import pytest

from hinny import Job, Misconfigured, Retry, Skip, Unavailable, current_group
from hinny.connectors import files
from tests.engine.helpers import Gauge, Target, counts, ended, fail_if, resume, retry


@pytest.mark.parametrize("block_size", [1, 7, 50, 100, 1000])
def test_groups_are_full_and_in_order_whatever_the_block_size(block_size):
    job, groups = Job("j", block_size=block_size), []
    job.step(lambda n: time.sleep(0.01 if n % 31 == 0 else 0))
    job.aggregator(groups.append, size=50)
    job.run(range(120))
    assert groups == [list(range(50)), list(range(50, 100)), list(range(100, 120))]


def test_groups_are_full_when_few_records_are_accepted():
    job, groups, later = Job("j"), [], []
    job.aggregator(groups.append, size=4, accept=lambda n: n % 10_000 == 0)
    job.aggregator(lambda group: later.extend(group), size=5000)
    job.run(range(100_000))
    assert [len(group) for group in groups] == [4, 4, 2]
    assert later == list(range(100_000))


def test_each_entry_of_the_answer_decides_its_record():
    job = Job("j", max_failed_records=-1)

    @job.aggregator(size=4)
    def answer(rows, records):
        for row, record in zip(rows, records, strict=True):
            row["seen"] = record.vars["n"] = record.number
        return [None, ValueError("no"), "new", Skip]

    records = list(ended(job, [{}, {}, {}, {}]).records())
    assert [record.status for record in records] == ["successful", "failed", "successful", "filtered"]
    assert [record.payload for record in records[:3]] == [{"seen": 1}, {}, "new"]
    assert [record.vars for record in records[:3]] == [{"n": 1}, {}, {"n": 3}]


@pytest.mark.parametrize("options", [{"size": 2}, {"streaming": True}])
@pytest.mark.parametrize("answer", [7, "ab", [None], {0: None, 1: None}])
def test_any_other_answer_interrupts_and_fails_no_record(answer, options):
    job = Job("j")
    job.aggregator(lambda group: answer, name="store", **options)
    result = ended(job, [1, 2])
    assert (result.status, counts(result)) == ("interrupted", (0, 0, 2))
    assert "store" in result.reason and "one entry for each record" in result.reason


def test_a_function_that_raises_fails_its_group():
    job = Job("j", max_failed_records=-1)
    job.aggregator(fail_if(lambda group: 4 in group), size=3)
    assert [record.payload for record in ended(job, range(8)).failures()] == [3, 4, 5]


@pytest.mark.parametrize("bad", [{1, 2}, {0}, {3}, {0, 1, 2, 3}])
def test_isolation_lands_good_rows_once_and_gives_each_bad_one_its_error(bad):
    job, earlier, landed = Job("j", block_size=3, max_failed_records=-1), [], []
    job.step(lambda n: earlier.append(n) or {"n": n, "calls": 0})

    @job.aggregator(size=4, isolate=True)
    def all_or_nothing(rows):
        for row in rows:
            row["calls"] += 1
            if row["n"] in bad:
                raise ValueError(row["n"])
        landed.extend(rows)

    result = ended(job, range(4))
    assert landed == [{"n": n, "calls": 1} for n in range(4) if n not in bad]
    assert [record.errors[0].message for record in result.failures()] == [str(n) for n in sorted(bad)]
    assert sorted(earlier) == [0, 1, 2, 3]


def test_a_sinks_answers_belong_to_their_records():
    job, ids = Job("j", max_failed_records=-1), {}
    job.step(fail_if(lambda n: n == 2))
    target = job.aggregator(Target(lambda n: ValueError("refused") if n == 4 else f"id-{n}"))
    job.step(lambda n, record: ids.update({n: record.vars["target"]}))
    result = ended(job, [1, 2, 3, 4, 5])
    assert [(record.number, record.errors[0].step) for record in result.failures()] == [
        (2, "check"),
        (4, "target"),
    ]
    assert ids == {1: "id-1", 3: "id-3", 5: "id-5"}
    assert target.calls == ["open", "commit"]


def test_only_the_entries_that_ask_for_it_are_sent_again():
    job, calls = Job("j", max_failed_records=-1), []

    @job.aggregator(size=4, retry=Retry(2, delay=0, on=OSError))
    def send(group):
        calls.append(group.copy())
        errors = {1: OSError(), 2: ValueError(), 3: Unavailable() if len(calls) == 1 else None}
        return [errors.get(n) for n in group]

    result = ended(job, range(4))
    assert calls[:2] == [[0, 1, 2, 3], [1, 3]]
    assert [record.payload for record in result.failures()] == [1, 2]


def test_a_sink_that_goes_away_gets_every_row_once():
    class Flaky(Target):
        outages = 3

        def write(self, payloads, records):
            answers = super().write(payloads, records)
            if 150 in payloads and self.outages:
                self.outages -= 1
                raise Unavailable("the reply was lost")
            return answers

    job = Job("j")
    target = job.aggregator(Flaky(), size=100)
    assert job.run(range(400)).ok
    assert target.rows == list(range(400))
    assert target.calls == ["open", "abort"] * 3 + ["open", "commit"]


def test_a_group_that_was_interrupted_is_sent_again_with_its_id():
    class LosesReply(Target):
        down = True

        def write(self, payloads, records):
            answers = super().write(payloads, records)
            if 150 in payloads and self.down:
                raise Unavailable
            return answers

    job = Job("j", outage_wait=0)
    target = job.aggregator(LosesReply(), size=70)
    result = ended(job, range(400))
    assert (result.status, counts(result)) == ("interrupted", (140, 0, 260))
    target.down = False
    assert resume(job, result).ok
    assert target.rows == list(range(400))


@pytest.mark.parametrize("concurrency", [None, 3])
def test_groups_run_one_at_a_time_unless_told(concurrency):
    job, gauge = Job("j"), Gauge(concurrency or 1)
    job.aggregator(gauge, size=10, concurrency=concurrency)
    assert job.run(range(300)).ok
    assert gauge.peak == (concurrency or 1)


def test_an_async_aggregator_is_awaited():
    job = Job("j")

    @job.aggregator(size=2)
    async def double(group):
        return [n * 2 for n in group]

    assert [record.payload for record in job.run([1, 2, 3]).records()] == [2, 4, 6]


def test_a_streaming_aggregator_runs_once_in_order_and_later_steps_wait():
    job, events = Job("j", block_size=7, max_failed_records=-1), []
    job.step(fail_if(lambda row: row["n"] == 5))

    @job.aggregator(streaming=True)
    def number(rows):
        assert iter(rows) is rows
        for place, row in enumerate(rows):
            row["place"] = place
            events.append(row["n"])

    job.step(lambda row: events.append("later"))
    result = ended(job, ({"n": n} for n in range(30)))
    assert events == [n for n in range(30) if n != 5] + ["later"] * 29
    assert [record.payload["place"] for record in result.records("successful")] == list(range(29))


def test_a_streaming_aggregator_that_raises_fails_its_records_and_can_be_retried():
    job, runs = Job("j", block_size=2, max_failed_records=-1), []

    @job.aggregator(streaming=True)
    def export(rows):
        runs.append([row.pop("n") for row in rows])
        if len(runs) == 1:
            raise OSError("no")

    job.step(print)
    result = ended(job, [{"n": n} for n in range(5)])
    assert counts(result) == (0, 5, 0)
    assert retry(job, result).ok
    assert runs == [list(range(5))] * 2


def test_a_streaming_aggregator_may_answer_for_each_record():
    job = Job("j", block_size=2, max_failed_records=-1)
    job.aggregator(lambda items: [ValueError() if n == 3 else n * 2 for n in items], streaming=True)
    assert [(r.status, r.payload) for r in ended(job, [1, 2, 3]).records()] == [
        ("successful", 2),
        ("successful", 4),
        ("failed", 3),
    ]


def test_a_file_appears_only_once_nothing_is_pending_before_it(tmp_path):
    job = Job("j", max_concurrency=1)
    job.step(fail_if(lambda row: row["n"] == 2))
    job.aggregator(files.write(tmp_path / "good.jsonl"))
    job.aggregator(files.write(tmp_path / "bad.jsonl"), accept_policy="only_failures")
    result = ended(job, [{"n": n} for n in range(5)])
    assert result.status == "failed"
    assert not (tmp_path / "good.jsonl").exists()
    assert list(files.read(tmp_path / "bad.jsonl")) == [{"n": 2}]
    assert counts(resume(job, result)) == (4, 1, 0)
    assert [row["n"] for row in files.read(tmp_path / "good.jsonl")] == [0, 1, 3, 4]
    assert list(files.read(tmp_path / "bad.jsonl")) == [{"n": 2}]


def test_a_group_is_maybe_sent_only_from_its_second_attempt_on():
    job, seen = Job("j"), []

    @job.aggregator(size=2, retry=Retry(2, delay=0))
    def send(rows):
        seen.append(current_group().maybe_sent)
        if len(seen) == 1:
            raise ValueError

    assert job.run(range(4)).ok and seen == [False, True, False]


def test_a_retried_record_does_not_take_later_ones_past_a_group_that_was_left_open():
    job, is_mended, sent = Job("j", max_failed_records=-1), [], []
    job.step(fail_if(lambda n: n == 0 and not is_mended))

    @job.aggregator(size=3)
    def send(rows):
        if not is_mended:
            raise Misconfigured("Not yet.")
        sent.append(rows)

    result = ended(job, range(9))
    is_mended.append(True)
    assert retry(job, result).ok and sent == [[1, 2, 3], [0, 4, 5], [6, 7, 8]]
