"""Several `hinny serve` on one home."""

import os
import signal
import socket
import threading
import time
from contextlib import contextmanager
from pathlib import Path

import pytest
import urllib3

from hinny import Job
from hinny.engine import Request, Settings
from hinny.model.errors import StoreError
from hinny.store.homes import open_home
from hinny.triggers import FolderTrigger, QueueTrigger, Schedule, ScheduleTrigger, Subscription, Watch
from tests.servers import free_port, wait_until
from tests.triggers.serving import Clock, health, problems, results, serving, statuses, step, write_job

TOKEN = "one-token-for-all-replicas"
JOBS = """
    def note(name, what):
        with open(f"{os.environ['COMMON']}/{name}", "a") as file:
            file.write(f"{what} {os.getpid()}\\n")

    ticks, drops = Job("ticks", max_failed_records=-1), Job("drops", block_size=1, max_concurrency=1)
    ticks.input(lambda at: [at])
    ticks.schedule(every=0.5, params=lambda at: {"at": at.isoformat()})
    ticks.step(lambda at: note("ticks", at))
    drops.watch(f"{os.environ['COMMON']}/in", archive=f"{os.environ['COMMON']}/done", settle=0, every=0.1)

    @drops.step
    def work(row):
        note("began", row["n"])
        while row["n"] == "2" and not os.path.exists(f"{os.environ['COMMON']}/open-{os.getpid()}"):
            time.sleep(0.02)

    class Rows(Sink):
        target = "the common folder"

        def write(self, payloads, records):
            for row in payloads:
                note("rows", row["n"])

    drops.aggregator(Rows(), size=10)
"""


@pytest.fixture
def shared_home(postgres_url, monkeypatch, tmp_path):
    monkeypatch.setenv("HINNY_HOME", postgres_url)
    monkeypatch.setenv("HINNY_CONSOLE_TOKEN", TOKEN)
    monkeypatch.chdir(tmp_path)
    return postgres_url


@contextmanager
def replica(name, source, *arguments):
    """In a folder of its own, as on another machine."""
    (folder := Path(name).resolve()).mkdir()
    write_job(folder, source)
    with serving(folder, "job.py", "--port", port := free_port(), *arguments, COMMON=os.getcwd()) as server:
        server.ask = lambda path, method="GET": urllib3.request(
            method,
            f"http://127.0.0.1:{port}/{path}",
            headers={"Authorization": f"Bearer {TOKEN}"},
            timeout=60,
        )
        server.until("Serving")
        yield server


def noted(name):
    """(what, process id)"""
    lines = Path(name).read_text().splitlines() if Path(name).exists() else []
    return [(line.split()[0], int(line.split()[1])) for line in lines]


def put(name, *numbers):
    Path("next").write_text("".join(f"{each}\n" for each in ("n", *numbers)))
    os.rename("next", f"in/{name}")


@pytest.mark.parametrize("fault", [signal.SIGKILL, signal.SIGSTOP], ids=["killed", "frozen"])
def test_one_replica_fires_and_the_other_takes_over_within_30_seconds(shared_home, fault):
    os.mkdir("in")
    with replica("a", JOBS) as first:
        first.until(lambda: noted("ticks") and "Started." in first.log)
        with replica("b", JOBS) as second:
            a, b = first.process.pid, second.process.pid
            second.until(lambda: second.log.count("stands by") == 2)
            assert [each.ask("readyz").status for each in (first, second)] == [200, 200]
            Path(f"open-{b}").touch()
            put("monday.csv", 1, 2, 3)
            first.until(lambda: ("2", a) in noted("began") and len(noted("ticks")) > 4)
            assert {pid for _, pid in noted("ticks") + noted("began")} == {a}

            first.process.send_signal(fault)
            at = time.monotonic()
            put("tuesday.csv", 4)
            second.until(lambda: ("3", b) in noted("began") and noted("ticks")[-1][1] == b)
            # The promise is one of time, and has twice the room that it needs.
            assert time.monotonic() - at < 30
            second.until(lambda: not os.listdir("in"))
            if fault == signal.SIGSTOP:
                Path(f"open-{a}").touch()
                first.process.send_signal(signal.SIGCONT)
                first.until(lambda: first.log.count("stands by") == 2)
                ticks = len(noted("ticks"))
                second.until(lambda: len(noted("ticks")) > ticks + 2)
                assert {pid for _, pid in noted("ticks")[ticks:]} == {b}
                first.stop()
            second.until(lambda: not problems("ticks") + problems("drops"))
            second.stop()
    assert noted("rows") == [(n, b) for n in "1234"] and statuses("drops") == ["completed"] * 2
    made = [each.params["at"] for each in results("ticks")]
    assert len(made) == len(set(made)) and sorted(os.listdir("done")) == ["monday.csv", "tuesday.csv"]
    assert not Path("home").exists()


def test_the_console_of_another_machine_shows_and_retries_and_any_shows_the_log(shared_home):
    source = """
        job = Job("sums", max_failed_records=-1)
        job.input(lambda: [1])
        job.schedule(every="1h")
        job.step(lambda n: print("in", Path.cwd().name) or 1 / (Path.cwd().name != "a"), name="divide")
    """
    with replica("a", source) as first:
        first.until("Ended as completed_with_failures")
        assert (
            first.ask("").status == 404 and b'needs_attention{job_name="sums"} 1' in first.ask("metrics").data
        )
    os.rename("a", "gone")
    with replica("b", source, "--console") as second, replica("c", source, "--console") as third:
        assert b"ZeroDivisionError" in second.ask("instances/1/records/1").data
        assert [each.ask("api/instances/1/retry", "POST").status for each in (second, third)] == [202, 409]
        third.until(lambda: not third.ask("api/instances/1").json()["action"]["is_running"])
        shown = third.ask("api/instances/1").json()
    assert shown["status"] == "completed" and "in b" in shown["action"]["log"]


def test_while_the_home_is_out_of_reach_it_is_alive_but_not_ready_and_says_so(shared_home, postgres):
    with replica("a", 'job = Job("j")\njob.input(list)\njob.schedule(every=0.2)', "--console") as server:
        paths = ("livez", "readyz", "healthz", "", "metrics")
        server.until("Ended as")
        assert [server.ask(each).status for each in paths] == [200] * 5
        postgres.stop()
        assert [server.ask(each).status for each in paths[:4]] == [200, 503, 503, 503]
        metrics = server.ask("metrics").data
        assert b"hinny_home_up 0" in metrics and b"job_name" not in metrics
        postgres.start()
        ticks = server.log.count("Ended as completed")
        server.until(lambda: server.ask("readyz").status == 200)
        server.until(lambda: server.log.count("Ended as completed") > ticks + 1)
        server.stop()


def test_a_replica_that_is_stopping_is_alive_but_not_ready(shared_home):
    os.mkdir("in")
    put("monday.csv", 2)
    with replica("a", JOBS) as server:
        server.until(lambda: noted("began"))
        server.process.terminate()
        server.until("Finishing the calls")
        assert [server.ask(each).status for each in ("livez", "readyz")] == [200, 503]


def test_it_listens_at_the_host_asked_for_and_is_not_ready_while_a_listener_lacks_its_port(tmp_path):
    def ask(path):
        return urllib3.request("GET", f"http://127.0.0.2:{port}/{path}").status

    with socket.create_server(("127.0.0.1", 0)) as other:
        write_job(tmp_path, f'job = Job("api")\njob.listen(port={other.getsockname()[1]})')
        with serving(tmp_path, "job.py", "--host", "127.0.0.2", "--port", port := free_port()) as server:
            server.until("in use")
            assert [ask(each) for each in ("livez", "readyz", "metrics")] == [200, 503, 401]
            other.close()
            server.until(lambda: ask("readyz") == 200)


def test_of_two_on_one_machine_the_second_stands_by_for_the_port_without_alarm(tmp_path):
    write_job(tmp_path, f'job = Job("api")\njob.listen(port={(port := free_port())}, token=False)')
    with serving(tmp_path, "job.py") as first:
        first.until(lambda: health("api").is_served)
        with serving(tmp_path, "job.py") as second:
            second.until("stands by")
            first.kill()
            second.until("Listening")
            assert urllib3.request("POST", f"http://127.0.0.1:{port}/api", json=[1]).status == 202
            assert problems("api") == [] and "ERROR" not in second.log


# A trigger that has lost its lease, and has not noticed yet


@pytest.fixture
def lead(shared_home, postgres):
    """Gives a trigger its lease, and returns the function that has another process take it."""

    def lead(trigger):
        trigger.clock, trigger.lease = Clock(), home.job_lease(trigger.owner, f"trigger {trigger.key}")
        assert trigger.lease.acquire()
        return lambda: postgres.run(
            shared_home, "UPDATE hinny.lease SET token = '' WHERE name LIKE 'trigger%'"
        )

    with open_home() as home:
        yield lead


def test_without_its_lease_a_schedule_fires_no_tick_and_its_flow_starts_no_instance(lead):
    began, go_on, fired = threading.Event(), threading.Event(), []

    def flow(firing):
        fired.append(began.set() or go_on.wait(60))
        firing.submit(Job("j").plan(), Request(records=[1]))

    lose = lead(trigger := ScheduleTrigger("flow", Schedule(every=60), flow, Settings()))
    trigger.step()
    began.wait(60)
    lose(), go_on.set(), trigger.close()
    with pytest.raises(StoreError, match="taken over"):
        step(trigger, 60)
    assert len(fired) == 1 and results() == [] and problems("flow") == []
    successor = ScheduleTrigger("flow", Schedule(every=60), flow, Settings())
    successor.clock = Clock()
    step(successor)
    assert statuses() == ["completed"]


def test_without_its_lease_a_watcher_moves_no_file_and_fires_no_other(lead):
    os.mkdir("in")
    fired, watch = [], Watch(url="in", archive="done", done=".done")
    lose = lead(trigger := FolderTrigger("flow", watch, lambda it: fired.append(it.data.name), Settings()))
    put("a.csv", 1), put("a.done")
    step(trigger)
    lose()
    put("b.csv", 1), put("b.done")
    step(trigger, 60), step(trigger, 60)
    assert fired == ["a.csv"] and len(os.listdir("in")) == 4 and problems("flow") == []


@pytest.mark.parametrize("when", ["before", "while it fires", "while it fails"])
def test_without_its_lease_a_listener_fires_acknowledges_and_parks_nothing(lead, broker, when):
    def fire(firing):
        fired.append(lose())
        if when == "while it fails":
            raise ValueError

    fired, subscription = [], Subscription(url=broker.url(), queue=(name := broker.new_queue()))
    lose = lead(trigger := QueueTrigger("flow", subscription, fire, Settings()))
    broker.put(name, "1")
    if when == "before":
        lose()
    with pytest.raises(StoreError, match="taken over"):
        wait_until(lambda: trigger.step() and False, seconds=20)
    trigger.close()
    wait_until(lambda: broker.waiting(name) == 1, seconds=20)
    assert len(fired) == (when != "before") and problems("flow") == []
