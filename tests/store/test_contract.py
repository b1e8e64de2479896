"""What every kind of home does."""

import os
import random
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

from hinny import Job, Stop, UsageError, Watermarked
from hinny.connectors import files
from hinny.engine import JobState
from hinny.model.errors import StoreError
from hinny.model.result import Status
from hinny.model.source import Chunk
from hinny.store import selections
from hinny.store.block import encode_input
from hinny.store.copying import copy_home
from hinny.store.entries import SUCCESSFUL, Position
from hinny.store.history import histories
from hinny.store.home import IdTaken
from hinny.store.homes import open_home, result_of
from hinny.store.summary import StepState, Summary
from tests.engine.helpers import counts, ended, fail_if, resume, retry, story


@pytest.fixture
def store(any_home):
    with open_home() as opened:
        yield opened


def create(store, name="one"):
    steps = [StepState(name="load"), StepState(name="work")]
    return store.create(Summary(job="j", id=name, uid="u" * 24, steps=steps), None, {"vars": b"kept"})


def add_block(log, payloads):
    return log.add_block(len(payloads), encode_input(Chunk(payloads))).number


def finish(log, number):
    block = log.block(number)
    block.set(1, selections.between(0, block.size), SUCCESSFUL)
    log.add_entry(block.entry())


def test_an_id_is_taken_once_and_numbers_rise(store):
    def attempt(name):
        try:
            instance, log, lease = create(store, name)
        except IdTaken:
            return None
        with log, lease:
            return instance.number

    with ThreadPoolExecutor(6) as pool:
        numbers = [number for number in pool.map(attempt, "aabbcc") if number]
    assert [each.number for each in store.instances()] == sorted(numbers, reverse=True)
    assert sorted(each.id for each in store.open_instances("j")) == ["a", "b", "c"]


def test_only_the_owner_sees_what_is_not_committed_and_the_next_owner_never_does(store):
    instance, log, lease = create(store)
    with lease:
        first = add_block(log, [1, 2])
        log.commit()
        # Large enough to leave the buffer.
        second = add_block(log, [os.urandom(3_000_000)])
        finish(log, first), finish(log, second)
        log.open_group(1, [(first, 1)])
        assert [position for _, position, _ in log.progress()] == [Position(2)] * 2
        with store.open_log(instance) as reader:
            assert (reader.summary.loaded, list(reader.progress()), reader.open_groups()) == (2, [], [])
            assert reader.block(first).position == Position(1)
        log.close()
        with store.open_log(instance, lease) as again:
            finish(again, add_block(again, [3]))
            again.commit()
    with store.open_log(instance) as reader:
        assert [block.chunk().values for block in reader.each_block()] == [[1, 2], [3]]
        assert [block.position for block in reader.each_block()] == [Position(1), Position(2)]
        assert reader.note("vars") == b"kept"


def test_groups_are_stored_marked_and_closed(store):
    instance, log, lease = create(store)
    with lease, log:
        kept, closed = log.open_group(1, [(0, 257)]), log.open_group(1, [(1, 1)])
        log.commit()
        log.put_group(kept._replace(marked=True))
        log.close_group(closed.number)
        log.commit()
    with store.open_log(instance) as reader:
        assert reader.open_groups() == [kept._replace(marked=True)]


def test_a_lease_excludes_threads_and_processes_and_ends_with_its_process(store):
    code = (
        "from hinny.store.homes import *; print(open_home().named_lease('x').acquire(), flush=True); input()"
    )
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with store.named_lease("x") as ours:
        assert ours.acquire() and not store.named_lease("x").acquire() and not ours.is_lost()
        assert (
            subprocess.run([sys.executable, "-c", code], input="\n", text=True, capture_output=True).stdout
            == "False\n"
        )
    with subprocess.Popen([sys.executable, "-c", code], **pipes) as other, store.named_lease("x") as ours:
        assert other.stdout.readline() == "True\n"
        assert ours.is_held() and not ours.acquire(0.1)
        other.kill()
        assert ours.acquire(5)


def test_a_live_instance_without_an_owner_is_interrupted(store):
    instance, log, lease = create(store)
    with lease, log:
        assert store.summary(instance).status == Status.LOADING
    assert store.summary(instance).status == Status.INTERRUPTED


def test_a_job_keeps_keys_and_values(store):
    store.change_state("j", {"a 1": {"n": 1}, "a 2": b"\0", "a%": "é?", "b": 2})
    store.change_state("j", {"a 1": None, "b": 3})
    assert (store.state("j", "a "), store.state_value("j", "b")) == ({"a 2": b"\0"}, 3)
    assert (store.state("j", "a%"), store.state("other"), store.jobs()) == ({"a%": "é?"}, {}, ["j"])


def test_a_cancel_outlasts_a_later_stop(store):
    instance, log, lease = create(store)
    with lease, log:
        store.ask(instance, "cancel"), store.ask(instance, "stop")
    assert store.numbered(instance.number).request == "cancel"


def test_an_instance_is_stopped_resumed_retried_and_purged(store):
    job, broken = Job("j", block_size=7, max_failed_records=-1, keep=0), {5, 30}
    job.step(fail_if(lambda n: n in broken))
    job.aggregator(lambda _: None, size=10, name="write")
    stopped = ended(job, range(50), stop_after=20)
    assert counts(stopped) == (19, 1, 30) and counts(resume(job, stopped)) == (48, 2, 0)
    assert [each.id for each in store.unsettled()] == [stopped.instance_id]
    broken.clear()
    assert retry(job, stopped).ok and not store.unsettled()
    assert story(stopped, 6) == [
        ("check", "failed"),
        ("write", "skipped"),
        ("check", "successful"),
        ("write", "successful"),
    ]
    job.run([1])
    with pytest.raises(UsageError, match="purged"):
        story(stopped, 6)


def polling_job(rows, seen):
    job = Job("j", block_size=3, max_failed_records=-1)
    job.input(lambda: Watermarked(lambda since: [row for row in rows if row["n"] >= since], "n", start=0))

    @job.step
    def work(row):
        if row["n"] == 15 and "go on" not in seen:
            raise Stop
        seen.append(1 / row["n"] and row["n"])

    return job


def test_a_home_is_copied_to_the_other_kind_and_back_and_goes_on(home, postgres_url, tmp_path, monkeypatch):
    rows, seen = [{"n": n} for n in range(10)], []
    job = polling_job(rows, seen)
    first = job.run()
    rows += [{"n": n} for n in range(10, 20)]
    second = ended(job)
    told = [story(first, 1), story(second, 2)]
    for source, target in ((home, postgres_url), (postgres_url, tmp_path / "back")):
        with open_home(source) as old, open_home(target) as new:
            assert copy_home(old, new) == copy_home(old, new) == 2
            assert [result_of(new, each).as_dict() for each in new.instances()] == [
                result_of(old, each).as_dict() for each in old.instances()
            ]
    for location in (postgres_url, tmp_path / "back"):
        monkeypatch.setenv("HINNY_HOME", str(location))
        assert [story(first, 1), story(second, 2)] == told
        later = ["go on"]
        polling_job([*rows, {"n": 20}], later).run()
        assert sorted(set(seen + later[1:])) == list(range(1, 21)) and len(seen + later[1:]) == 20
    with open_home(home) as old, open_home(postgres_url) as used, pytest.raises(UsageError, match="in use"):
        copy_home(old, used)


def test_a_running_instance_is_not_copied(store, tmp_path):
    _, log, lease = create(store)
    with lease, log, open_home(tmp_path / "new") as new, pytest.raises(UsageError, match="one is running"):
        copy_home(store, new)


def test_a_purge_leaves_no_record_behind(store):
    instance = store.find("j", Job("j").run([1]).instance_id)
    store.purge(instance)
    assert store.read(f"SELECT count(*) FROM {'block' if store.is_shared else 'small_log'}") == [(0,)]


def test_a_retry_begins_another_pass_only_for_its_own_records(store):
    job, broken = Job("j", max_failed_records=-1), {0}
    job.step(fail_if(lambda n: n in broken))
    first = job.run([0, 1])
    broken.clear()
    retry(job, first)
    with store.open_log(store.find("j", first.instance_id)) as log:
        passes = [[visit.pass_number for visit in each.visits] for each in histories(log, visits=True)]
    assert passes == [[1, 2], [1]]


def test_each_record_is_found_among_blocks_of_any_sizes(store):
    _, log, lease = create(store)
    draw, blocks = random.Random(1), []
    with log, lease:
        for size in (draw.choice([1, 2, 7, 60]) for _ in range(25)):
            blocks += [add_block(log, [0] * size)] * size
        log.commit()
        for record in draw.sample(range(1, len(blocks) + 1), 150):
            assert log.block_of(record) == blocks[record - 1]


def test_a_job_without_steps_counts_a_row_that_cannot_be_parsed(any_home, tmp_path):
    (path := tmp_path / "in.csv").write_text("a,b\n1,2\n3,4,5\n6,7\n")
    assert counts(ended(Job("j", max_failed_records=-1), files.read(path))) == (2, 1, 0)


def test_a_change_of_state_takes_the_lease_even_if_nothing_was_read(store):
    with JobState(None, "j") as state:
        state["cursor"] = 1
        assert store.job_lease("j", "state").is_held()


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_forked_child_has_a_home_of_its_own_and_none_of_its_parents_leases(home):
    with open_home() as ours, ours.job_lease("j", "work") as lease:
        assert lease.acquire()
        told, tell = os.pipe()
        if not (child := os.fork()):
            os.read(told, 1)
            os._exit(0 if open_home().job_lease("j", "work").acquire() else 1)
    os.write(tell, b"released")
    os.close(told), os.close(tell)
    assert os.waitpid(child, 0)[1] == 0


@pytest.mark.parametrize(("holds_a_file", "mode"), [(False, 0o700), (True, 0o755)])
def test_a_folder_that_becomes_a_home_is_made_private_unless_it_is_in_use(home, holds_a_file, mode):
    home.mkdir()
    home.chmod(0o755)
    if holds_a_file:
        (home / "notes.txt").touch()
    open_home().close()
    assert (home.stat().st_mode & 0o777, (home / "instances").stat().st_mode & 0o777) == (mode, 0o700)


def test_a_log_file_takes_no_commit_once_sqlite_has_undone_a_part_of_it(home):
    with open_home() as store:
        _, log, lease = create(store)
        with log, lease:
            log.block(add_block(log, [1]))
            # As SQLite does by itself when a read finds the disk too full to make room in its cache.
            log._db.read("ROLLBACK")
            with pytest.raises(StoreError, match="undone"):
                log.commit()


@pytest.mark.parametrize("moment", ["numbered", "open_log"])
def test_an_instance_that_is_dropped_while_it_is_read_is_cancelled_and_not_damaged(
    store, monkeypatch, moment
):
    instance, log, lease = create(store)

    def after_dropping(*arguments):
        monkeypatch.delitem(vars(store), moment)
        with lease:
            log.close()
            store.discard(instance, lease)
        return getattr(store, moment)(*arguments)

    monkeypatch.setitem(vars(store), moment, after_dropping)
    result = result_of(store, instance)
    assert (result.status, result.open, result.loaded_records) == (Status.CANCELLED, False, 0)
    assert list(result.records()) == []


@pytest.mark.parametrize("how", ["dropped", "purged"])
def test_a_reader_who_comes_too_late_is_told_so_and_not_that_the_disk_is_at_fault(store, how):
    instance, log, lease = create(store)
    with lease:
        log.close()
        store.discard(instance, lease) if how == "dropped" else store.purge(instance)
    with pytest.raises(StoreError, match=f"one was {how}"):
        store.open_log(instance)


def test_the_files_that_a_late_reader_left_of_a_discarded_instance_go_with_the_next(tmp_path):
    with open_home(tmp_path / "home") as store:
        kept, kept_log, kept_lease = create(store, "kept")
        for name in "ab":
            instance, log, lease = create(store, name)
            with lease:
                log.close()
                store.discard(instance, lease)
            # SQLite makes it for a reader that had opened the file just before.
            (stray := store.file_path(instance).with_suffix(".db-shm")).touch()
        with kept_lease, kept_log:
            own = [store.file_path(kept).name + ending for ending in ("", "-shm", "-wal")]
            assert sorted(os.listdir(stray.parent)) == [*own, stray.name]
