import json
import random
import sqlite3
import subprocess
import sys
import threading
from contextlib import closing
from types import SimpleNamespace

import pytest
import urllib3

from hinny import Job, JobFailed, Misconfigured, Watermarked
from hinny.engine import Request, Settings
from hinny.operations import targets
from hinny.operations.serve import Server
from hinny.triggers import Schedule, ScheduleTrigger
from tests.servers import free_port, wait_until
from tests.triggers.serving import health, hinny, miss_a_run, results, serving, state, statuses, write_job

HELD = """
    job = Job("held", block_size=1, max_concurrency=1)
    job.input(lambda: range(3))

    @job.step
    def work(n):
        Path(f"began-{n}").touch()
        while n == 1 and not Path("go-on").exists():
            time.sleep(0.02)
        with open("done", "a") as done:
            done.write(str(n))
"""


def test_sigterm_lets_the_call_under_way_finish_and_the_next_start_resumes_the_rest(tmp_path):
    write_job(tmp_path, HELD + '    job.schedule(every="1h")')
    with serving(tmp_path, "job.py") as server:
        server.until(lambda: (tmp_path / "began-1").exists() and health("held").next_run)
        server.process.terminate()
        server.until("Finishing the calls under way")
        (tmp_path / "go-on").touch()
        assert server.process.wait(60) == 0
    assert statuses() == ["interrupted"] and (tmp_path / "done").read_text() == "01"
    with serving(tmp_path, "job.py") as server:
        server.until("Ended as completed")
        server.stop()
    assert statuses() == ["completed"] and (tmp_path / "done").read_text() == "012"


def test_a_tick_that_was_killed_is_resumed_and_not_made_again(tmp_path):
    write_job(tmp_path, HELD + '    job.schedule(every="1h")')
    with serving(tmp_path, "job.py") as server:
        server.until((tmp_path / "began-1").exists)
    (tmp_path / "go-on").touch()
    with serving(tmp_path, "job.py") as server:
        server.until(lambda: statuses() == ["completed"] and not any(owed for _, owed in schedules("held")))
        server.stop()
    assert statuses() == ["completed"]


def schedules(job):
    return [value for key, value in state(job).items() if key.startswith("schedule ")]


def test_an_instance_that_began_in_another_folder_is_resumed_there(tmp_path):
    write_job(tmp_path, HELD + '    job.schedule(every="1h", start_delay="1h")')
    (elsewhere := tmp_path / "elsewhere").mkdir()
    with subprocess.Popen([sys.executable, "-m", "hinny", "run", "../job.py"], cwd=elsewhere) as run:
        wait_until((elsewhere / "began-1").exists)
        run.kill()
    (elsewhere / "go-on").touch()
    with serving(tmp_path, "job.py") as server:
        server.until("Ended as completed")
        server.stop()
    assert (elsewhere / "done").read_text().endswith("12") and not (tmp_path / "done").exists()


def test_two_processes_make_a_missed_run_once(tmp_path):
    write_job(tmp_path, 'job = Job("yearly")\njob.input(lambda: [1])\njob.schedule(cron="0 2 29 2 *")')
    with serving(tmp_path, "job.py") as server:
        server.until("The next run is")
    miss_a_run("yearly")
    with serving(tmp_path, "job.py") as one, serving(tmp_path, "job.py") as other:
        one.until(lambda: "stands by" in one.log + other.log and "Ended as" in one.log + other.log)
        leader, standby = (other, one) if "stands by" in one.log else (one, other)
        leader.stop()
        standby.until(lambda: "The next run is" in standby.log and health("yearly").is_served)
        standby.stop()
    assert statuses() == ["completed"]


def test_one_jobs_trouble_ends_nothing_and_json_logs_say_where_it_was(tmp_path):
    write_job(tmp_path, "import no_such_module", "broken.py")
    write_job(
        tmp_path,
        f"""
        failing, exiting, lost, well = Job("failing"), Job("exiting"), Job("lost"), Job("well")
        failing.input(lambda: [1, 0])
        failing.step(lambda n: 1 / n, name="divide")
        failing.schedule(every=0.3)
        exiting.input(lambda: exit(1))
        exiting.schedule(every=0.3)
        lost.watch("no-such-folder")
        well.listen(port={(port := free_port())}, token=False)
        """,
    )
    with serving(tmp_path, "broken.py", "job.py", "--log-format", "json") as server:
        server.until(lambda: statuses("failing").count("failed") >= 2 and "Listening" in server.log)
        for trouble in ("no_such_module", "There is no folder", "SystemExit"):
            server.until(trouble)
        assert urllib3.request("POST", f"http://127.0.0.1:{port}/well", json=[1]).status == 202
        server.until(lambda: statuses("well") == ["completed"])
        server.stop()
    line = next(each for each in server.lines() if "ZeroDivisionError" in each["message"])
    assert (line["job"], line["instance"], line["record"]) == (
        "failing",
        results("failing")[0].instance_id,
        2,
    )


def test_with_nothing_to_serve_the_command_says_why_and_exits_2(tmp_path):
    write_job(tmp_path, 'job = Job("idle")')
    write_job(tmp_path, 'job = Job("wrong")\njob.schedule(cron="0 25 * * *")', "wrong.py")
    for file, cause in (("job.py", "no trigger"), ("wrong.py", "hour 25"), ("none.py", "no file")):
        ended = hinny("serve", file, cwd=tmp_path)
        assert ended.returncode == 2 and cause in ended.stderr and "Traceback" not in ended.stderr


def test_a_row_that_ties_with_the_watermark_comes_once_and_rewinding_repeats_it(tmp_path):
    write_job(
        tmp_path,
        """
        from hinny.connectors import sql
        job = Job("orders")
        job.input(lambda: sql.select("sqlite:///shop.db", "SELECT * FROM orders", watermark="at"))
        job.aggregator(files.write("out/{instance_id}.jsonl"))
        job.schedule(every=0.2)
        """,
    )

    def deltas():
        paths = [tmp_path / "out" / f"{each.instance_id}.jsonl" for each in results() if each.ok]
        return [sorted(json.loads(line)["id"] for line in path.read_text().splitlines()) for path in paths]

    def polled(count):
        server.until(lambda: statuses().count("completed") == count)
        empty_polls = server.log.count("nothing new")
        server.until(lambda: server.log.count("nothing new") > empty_polls)

    with closing(sqlite3.connect(tmp_path / "shop.db", isolation_level=None)) as db:
        db.execute("CREATE TABLE orders (id INTEGER, at TIMESTAMP)")
        db.execute("INSERT INTO orders VALUES (5, :t), (6, :t)", {"t": "2026-01-31 10:00:00"})
        with serving(tmp_path, "job.py") as server:
            polled(1)
            db.execute("INSERT INTO orders VALUES (2, '2026-01-31 10:00:00')")
            polled(2)
            mark = hinny("watermark", "orders").stdout.strip()
            assert mark.replace("T", " ") == "2026-01-31 10:00:00"
            assert hinny("watermark", "orders", "--set", mark).returncode == 0
            polled(3)
            server.stop()
    assert deltas() == [[5, 6], [2], [2, 5, 6]]


def test_the_watermark_command_names_what_is_wrong_and_takes_a_file_before_the_first_run(tmp_path):
    write_job(tmp_path, 'job = Job("new")')
    unknown = hinny("watermark", "new", "--set", "7")
    assert unknown.returncode == 2 and "give its file" in unknown.stderr
    assert hinny("watermark", tmp_path / "job.py", "--set", "7").stdout == "7\n"
    wrong = hinny("watermark", "new", "--set", "2026-01-31")
    assert wrong.returncode == 2 and "like 7" in wrong.stderr
    assert json.loads(hinny("watermark", "new", "--json").stdout) == {
        "job": "new",
        "name": None,
        "watermark": 7,
    }
    removed = hinny("watermark", "new", "--set", "none")
    assert (removed.returncode, removed.stdout) == (0, "") and "no watermark" in removed.stderr


def test_cancelling_does_not_undo_an_operators_rewinding():
    job, rows = Job("feed"), [{"id": 5}]
    job.input(lambda: Watermarked(lambda since: rows, "id"))
    job.step(lambda row: 1 / (row["id"] - 6))
    job.run()
    rows.append({"id": 6})
    with pytest.raises(JobFailed):
        job.run()
    hinny("watermark", "feed", "--set", "1")
    hinny("cancel", "last")
    assert statuses() == ["completed", "cancelled"] and state("feed")["watermark"] == 1


def test_an_application_has_its_problems_logged_its_flows_fired_and_its_instances_resumed(
    monkeypatch, caplog
):
    job, faults = Job("batch"), [Misconfigured("There is no table.")]

    @job.step
    def store(row):
        if faults:
            raise faults.pop()

    def services(settings):
        def flow(firing):
            firing.submit(job.plan(), Request(records=[1, 2]))

        return [ScheduleTrigger("app/flow", Schedule(every="1h"), flow, settings, jobs=["batch"])]

    problem = SimpleNamespace(file="app.xml", line=7, message="The flow other is refused.")
    app = SimpleNamespace(problems=[problem], plans=lambda: [job.plan()], services=services)
    monkeypatch.setattr(targets, "load_application", lambda *_, **__: app)
    server, stopping = Server(Settings()), threading.Event()
    server.add("app.xml")
    (thread := threading.Thread(target=server.run, args=(stopping,))).start()
    try:
        wait_until(lambda: statuses() == ["completed"] and health("batch").next_run)
    finally:
        stopping.set()
        thread.join()
    assert "app.xml line 7: The flow other" in caplog.text and not faults


def test_each_file_is_stored_and_archived_once_wherever_serve_is_killed(tmp_path):
    write_job(
        tmp_path,
        """
        from hinny.connectors import sql
        job = Job("drops")
        job.watch("in", archive="done", errors="bad", settle=0.05, every=0.05)
        job.aggregator(sql.insert("sqlite:///shop.db", "tx"))
        """,
    )
    (inbox := tmp_path / "in").mkdir()
    for n in range(60):
        (inbox / f"{n}.csv").write_text(f"n\n{2 * n}\n{2 * n + 1}\n")
    dice = random.Random(7)
    with closing(sqlite3.connect(tmp_path / "shop.db", isolation_level=None)) as db:
        db.execute("CREATE TABLE tx (n INTEGER)")
        for _ in range(4):
            goal = min(len(results()) + dice.randrange(1, 10), 60)
            with serving(tmp_path, "job.py") as server:
                server.until(lambda goal=goal: len(results()) >= goal)
        with serving(tmp_path, "job.py") as server:
            server.until(lambda: not any(inbox.iterdir()))
        assert [n for (n,) in db.execute("SELECT n FROM tx ORDER BY n")] == list(range(120))
    assert len(list((tmp_path / "done").iterdir())) == 60


def test_the_console_can_be_served_beside_the_jobs(tmp_path):
    write_job(tmp_path, 'job = Job("hourly")\njob.input(lambda: [1])\njob.schedule(every="1h")')
    with serving(tmp_path, "job.py", "--console", "--port", "0") as server:
        server.until("Ended as completed")
        address = server.log.partition("The console is at ")[2].split()[0]
        assert urllib3.request("GET", address, redirect=False).status < 400
        assert urllib3.request("GET", address.partition("?")[0], redirect=False).status >= 400
        server.stop()
