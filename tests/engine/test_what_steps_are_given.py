"""No record shares a value with another, and nothing passes as done that was not."""

import itertools
import os
import subprocess
import sys
import threading
from datetime import date

import pytest

from hinny import Job, JobFailed, Retry, UsageError
from hinny.connectors import files, sql
from hinny.engine.execution import step
from hinny.model.call import current_call
from tests.crashes.place import Place
from tests.engine.helpers import Target, counts, ended


@pytest.mark.parametrize("block_size", [1, 7, 100])
@pytest.mark.parametrize("nested", [False, True])
def test_each_record_gets_its_own_copy_of_a_cached_value(block_size, nested):
    job, target = Job("j", block_size=block_size), Target()
    cache = [{"customer": n, "more": {} if nested else None} for n in range(5)]
    job.step(lambda n: cache[n % 5])

    @job.step
    def fill(row, record):
        (row["more"] if nested else row)["invoice"] = record.number

    job.aggregator(target)
    job.run(range(200))
    assert [(row["more"] or row)["invoice"] for row in target.rows] == list(range(1, 201))
    assert not any(row["more"] or "invoice" in row for row in cache)


@pytest.mark.parametrize("value", [1, [1]], ids=["flat", "nested"])
def test_a_step_that_fails_leaves_its_record_as_it_entered(value):
    job = Job("j", max_failed_records=-1)
    job.step(lambda n: {"n": value})
    job.step(lambda row: row.clear() or 1 / 0)
    assert [record.payload for record in job.run(range(3)).failures()] == [{"n": value}] * 3


def test_a_step_that_reuses_one_dict_for_its_results_gives_each_record_its_own():
    job, reused = Job("j", max_concurrency=1), {}
    job.step(lambda n: reused.update(n=n) or reused)
    assert [record.payload for record in job.run(range(3)).records()] == [{"n": n} for n in range(3)]


def test_an_aggregator_that_sorts_its_list_and_answers_is_refused():
    job = Job("j", max_failed_records=-1)

    @job.aggregator(size=3)
    def write(rows):
        rows.sort(key=lambda row: row["n"])
        return [ValueError("bad") if row["n"] == 1 else None for row in rows]

    result = ended(job, [{"n": n} for n in (3, 2, 1)])
    assert counts(result) == (0, 0, 3) and "reordered its list" in result.reason


@pytest.mark.parametrize(
    "definition",
    ["class Pay(NamedTuple):", "@dataclass(slots=True, frozen=True)\nclass Pay:"],
    ids=["tuple", "slots"],
)
def test_a_resume_is_refused_once_the_fields_of_a_stored_class_are_reordered(definition, tmp_path):
    job = f"""from dataclasses import dataclass
from typing import NamedTuple
{definition}
    payer: str
    payee: str
job = Job("j")
job.input(lambda: [Pay(payer="a", payee="b")] * 9)
job.step(lambda pay: note("payers", pay.payer))"""
    place = Place(tmp_path, job)
    assert place.run("--stop-after", "3") == 4
    file = tmp_path / "job.py"
    file.write_text(file.read_text().replace("payer: str\n    payee: str", "payee: str\n    payer: str"))
    assert place.hinny("resume", "last") == 2 and "Pay" in place.output and place.notes("payers") == ["a"] * 3


def test_a_streaming_aggregator_that_returns_early_leaves_its_records_pending():
    job = Job("j")
    job.aggregator(lambda rows: next(rows) and None, streaming=True)
    result = ended(job, range(1, 300))
    assert counts(result) == (0, 0, 299) and "after 1 of its 299" in result.reason


def test_two_sinks_may_not_share_a_file_and_a_sql_sink_does_not_stream(tmp_path):
    job = Job("j")
    job.aggregator(files.write(tmp_path / "out.csv"))
    job.aggregator(files.write(f"{tmp_path}/./out.csv"), accept_policy="only_failures")
    with pytest.raises(UsageError, match="both write"):
        job.run([])
    with pytest.raises(UsageError, match=r"sql\.replace"):
        job.aggregator(sql.insert("sqlite:///t.db", "t"), streaming=True)


def test_a_later_step_sees_the_vars_that_a_streaming_aggregator_set():
    job, seen = Job("j", block_size=2), []

    @job.aggregator(streaming=True)
    def rank(_, records):
        for place, record in enumerate(records):
            record.vars["rank"] = place

    job.step(lambda _, record: seen.append(record.vars["rank"]))
    assert job.run(range(5)).ok and sorted(seen) == list(range(5))


def test_a_bad_row_in_a_lookup_file_fails_the_load(tmp_path):
    (tmp_path / "rates.csv").write_text("code,rate\nEUR,1\nUSD,2,3\nGBP,4\n")
    (tmp_path / "tx.csv").write_text("id\n1\n")
    job = Job("j", max_failed_records=-1)
    job.input(lambda: list(files.read(tmp_path / "rates.csv")) and files.read(tmp_path / "tx.csv"))
    with pytest.raises(JobFailed, match=r"rates\.csv line 3"):
        job.run()


def test_a_record_that_groupby_made_gets_a_line_of_its_own_rows(tmp_path):
    (path := tmp_path / "tx.csv").write_text("order,item\n" + "".join(f"o{n // 2},i{n}\n" for n in range(8)))
    job = Job("j")
    job.input(
        lambda: (list(rows) for _, rows in itertools.groupby(files.read(path), lambda row: row["order"]))
    )
    assert [(record.source.line - 2) // 2 for record in job.run().records()] == [0, 1, 2, 3]


def test_params_hold_the_inputs_defaults_and_lengths_of_time_are_text():
    job, seen = Job("j", outage_wait="1h30m"), []
    job.input(lambda day="mon", region="eu": [1])
    job.step(lambda _, record: seen.append(dict(record.params)))
    job.run(params={"region": "us"})
    assert seen == [{"day": "mon", "region": "us"}] and job.plan().outage_wait == 5400
    assert Retry(attempts=2, delay="5s") == Retry(attempts=2, delay=5)


@pytest.mark.parametrize("wrap", [lambda it: it, lambda it: {"value": it}], ids=["bare", "in a flat dict"])
def test_a_value_that_cannot_be_stored_fails_its_record_at_its_step(wrap):
    job = Job("j", max_failed_records=-1)
    job.step(lambda n: wrap(threading.Lock() if n == 1 else n), name="make")
    job.step(lambda _: 0)
    assert [(kind.step, kind.record) for kind in job.run(range(3)).errors] == [("make", 2)]


@pytest.mark.skipif(sys.platform != "linux", reason="it reads /proc")
def test_large_records_are_bounded_by_bytes(tmp_path):
    job = """
    job = Job("j")
    job.input(lambda: ({"n": n, "blob": os.urandom(5_000_000)} for n in range(40)))
    job.step(lambda row: {**row, "n": -row["n"]})
    job.aggregator(lambda rows: None, size=200)
    job.on_complete(lambda _: note("peak", open("/proc/self/status").read().split("VmHWM:")[1].split()[0]))
    """
    place = Place(tmp_path, job)
    assert place.run() == 0 and int(place.notes("peak")[0]) < 300_000


def test_a_thousand_submits_wait_their_turn_in_few_descriptors_and_little_room(tmp_path):
    job = """
    import resource
    resource.setrlimit(resource.RLIMIT_NOFILE, (128, 128))
    job = Job("j")
    job.step(lambda n: wait_for("go") or note("order", n))
    if __name__ == "__main__":
        handles = [job.submit([n]) for n in range(1000)]
        note("go", "")
        assert all(handle.wait().ok for handle in handles)
    """
    place = Place(tmp_path, job)
    environment = {**os.environ, "HINNY_HOME": place.home}
    subprocess.run([sys.executable, "job.py"], cwd=tmp_path, env=environment, check=True)
    assert place.notes("order") == list(map(str, range(1000)))
    assert sum(path.stat().st_size for path in (tmp_path / "home").rglob("*")) < 1000 * 10_000


@pytest.mark.parametrize("later", [[], bytearray(), {}], ids=repr)
def test_a_changeable_value_among_flat_results_is_shared_by_no_two_records(later):
    job, target = Job("j", max_concurrency=1), Target()
    job.step(lambda n: {"at": date(2026, 1, 31), "held": later if n > 2 else None})
    job.aggregator(target)
    job.run(range(6))
    assert len({id(row["held"]) for row in target.rows[3:]} - {id(later)}) == 3


def test_a_record_after_a_failed_one_is_not_taken_for_it():
    job, numbers = Job("j", max_failed_records=-1), []

    @job.step
    def look(n):
        numbers.append(current_call.get().record.number)
        return {"n": 1 / (n % 2)}

    assert counts(job.run(range(6))) == (3, 3, 0) and numbers == [1, 2, 3, 4, 5, 6]


@pytest.mark.parametrize("options", [{"retry": Retry(attempts=2, delay=0)}, {"unavailable_on": KeyError}])
def test_an_error_about_a_value_is_tried_again_where_the_step_says_so(options):
    job, errors = Job("j"), [KeyError("cold cache")]

    @job.step(**options)
    def look(n):
        if errors:
            raise errors.pop()

    assert counts(job.run([1])) == (1, 0, 0)


@pytest.mark.parametrize("first", [2, 30_050])
def test_a_buffer_that_a_step_fills_again_and_again_gives_each_record_what_it_held(first, monkeypatch):
    monkeypatch.setattr(step, "_QUICK", 1)
    job, target, buffer, calls = Job("j", max_concurrency=1, block_size=100), Target(), bytearray(), []
    job.step(lambda n: {"n": n})

    @job.step
    def fill(row):
        calls.append(n := row.pop("n"))
        buffer[:] = b"%d" % n
        return {"held": buffer if n >= first else None}

    job.step(lambda row: int(row["held"] or -1))
    job.aggregator(target, size=5000)
    job.run(range(first + 300))
    assert target.rows == [-1] * first + list(range(first, first + 300))
    assert len(calls) <= first + 300 + (100 if first > 2 else 0)
