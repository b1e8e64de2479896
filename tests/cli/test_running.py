import json
import os
import pty
import signal
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import pytest

from tests.cli.command import GATED, HINNY, counts, hinny, lines, one, posted, write_job, write_ledger
from tests.servers import wait_until

pytestmark = pytest.mark.usefixtures("folder")


def test_a_clean_run_exits_0_and_one_with_failures_exits_3_and_says_what_to_type():
    write_ledger([1, 2])
    assert "2 records: 2 successful, 0 failed" in hinny("run", "job.py").stdout
    write_ledger([1, "x", "y"])
    done = hinny("run", "job.py", "--instance-id", "night", exits=3)
    rows = [line.split() for line in done.stdout.splitlines()]
    assert ["validate", "3", "1", "2", "0"] in [row[:5] for row in rows]
    assert ["2", "validate", "2", "InvalidOperation:"] in [row[:4] for row in rows]
    assert "hinny retry night" in done.stdout
    assert done.stderr.count("Traceback") == 1
    assert "records failed at" not in done.stderr


def test_json_output_holds_only_json_whoever_prints():
    write_job("""
        import atexit, subprocess, sys
        print("importing")
        atexit.register(print, "exiting")
        job = Job("noisy")
        job.input(lambda: [1])

        @job.step
        def talk(number):
            print("printing")
            os.write(1, b"writing\\n")
            subprocess.run([sys.executable, "-c", "print('child')"])
    """)
    for more in ([], ["--processes", 2]):
        done = hinny("run", "job.py", "--json", *more)
        assert json.loads(done.stdout)["ok"] is True
        assert {"importing", "printing", "writing", "child", "exiting"} <= set(done.stderr.split())


def test_past_the_limit_the_rest_stay_pending_and_an_edited_input_is_refused():
    write_ledger([1] + ["bad"] * 99, "max_failed_records=2, max_concurrency=1")
    result = one("run", "job.py", exits=1)
    assert (result["status"], counts(result)[1]) == ("failed", 3)
    before = posted()
    write_ledger([1] * 100, "max_failed_records=2, max_concurrency=1")
    refusal = hinny("run", "job.py", exits=2).stderr
    assert all(word in refusal for word in ("hinny resume", "--with", "--fresh"))
    assert posted() == before
    assert counts(one("resume", "last", "--max-failed-records", "-1", exits=3)) == (1, 99, 0)
    assert posted() == [1]


def test_the_id_of_a_completed_instance_runs_nothing_and_is_refused_with_other_params():
    write_ledger([1])
    hinny("run", "job.py", "--instance-id", "daily-01")
    assert "Nothing was run" in hinny("run", "job.py", "--instance-id", "daily-01").stderr
    assert (
        "daily-01" in hinny("run", "job.py", "--instance-id", "daily-01", "-p", "path=b.csv", exits=2).stderr
    )
    assert posted() == [1]
    assert len(lines("list")) == 1


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_lets_the_call_finish_and_says_how_to_resume(start, number):
    write_job(GATED)
    process = start("run", "job.py", "--instance-id", "night")
    wait_until(Path("began-2").exists)
    process.send_signal(number)
    assert any("Finishing" in line for line in process.stderr)
    Path("open").touch()
    assert "hinny resume night" in process.stderr.read()
    assert process.wait() == 4
    assert posted() == [1, 2]
    assert counts(one("resume", "night")) == (5, 0, 0)
    assert posted() == [1, 2, 3, 4, 5]


def test_a_second_signal_exits_at_once(start):
    write_job(GATED)
    process = start("run", "job.py")
    wait_until(Path("began-2").exists)
    process.send_signal(signal.SIGINT)
    assert any("Finishing" in line for line in process.stderr)
    process.send_signal(signal.SIGINT)
    assert process.wait() == 4
    assert one("show", "last")["status"] == "interrupted"


def test_a_new_file_behind_an_interrupted_instance_runs_after_it():
    write_job("""
        job = Job("ledger")
        job.input(lambda: files.read("tx.csv"))

        @job.step
        def post(tx):
            if not os.path.exists("up"):
                raise Misconfigured("The table is missing.")
    """)
    Path("tx.csv").write_text("id,amount\n1,1\n")
    assert "The table is missing." in hinny("run", "job.py", exits=4).stderr
    Path("up").touch()
    Path("tx.csv").write_text("id,amount\n2,2\n3,3\n")
    assert counts(one("run", "job.py")) == (2, 0, 0)
    assert [counts(each) for each in lines("list")] == [(2, 0, 0), (1, 0, 0)]


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("job = Jbo('x')", "NameError"),
        ("def broken(:", "SyntaxError"),
        ("import no_such_module", "no_such_module"),
        ("job = Job('x', block_size=0)", "block_size=0"),
        ("raise SystemExit(0)", "exits while it is loaded"),
    ],
)
def test_an_error_in_the_job_file_shows_the_users_line_and_none_of_ours(source, message):
    write_job(source)
    told = hinny("run", "job.py", exits=2).stderr
    assert "job.py line 6" in told
    assert message in told
    assert f"hinny{os.sep}" not in told
    assert "importlib" not in told
    checked = one("check", "job.py", exits=2)
    [problem] = checked["problems"]
    assert (checked["runnable"], problem["file"], problem["line"]) == (False, "job.py", 6)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["run", "absent.py"], "There is no file absent.py"),
        (["run", "job"], "Did you mean job.py?"),
        (["run", "job.py", "tx.csv"], "-p NAME=VALUE"),
        (["run", "absent.xml"], "There is no file absent.xml"),
        (["run", "job.py:other"], "It has: ledger"),
        (["run", "job.py", "-p", "pth=x"], "no param pth"),
        (["run", "job.py", "-p", "path"], "NAME=VALUE"),
        (["run", "job.py", "--flow", "x"], "--flow is for Mule"),
        (["run", ".", "--fresh"], "--fresh is for Python"),
        (["show", "last"], "no instance yet"),
        (["resume", "nothing"], "There is no instance nothing"),
        (["purge", "--older-than", "30"], "needs a unit"),
    ],
)
def test_a_wrong_call_gets_a_sentence_and_exits_2(arguments, message):
    write_ledger([1])
    told = hinny(*arguments, exits=2).stderr
    assert message in told
    assert "Traceback" not in told


@pytest.mark.parametrize("source", ['connect(password="Hunter2secret")', "API_KEY = 'Hunter2secret"])
def test_a_password_on_the_line_of_an_error_is_not_shown(source):
    write_job(source)
    told = hinny("run", "job.py", exits=2).stderr
    assert source[:7] in told
    assert "Hunter2" not in told


def test_a_job_with_only_a_trigger_is_checked_and_points_to_serve():
    write_job('job = Job("watching"); job.watch("in/*.csv", archiv="done")')
    assert "archiv" in hinny("check", "job.py", exits=2).stdout
    assert "hinny serve job.py" in hinny("run", "job.py", exits=2).stderr


def test_a_missing_input_file_fails_the_load():
    write_ledger([1])
    assert "There is no file other.csv" in hinny("run", "job.py", "-p", "path=other.csv", exits=1).stderr


def test_check_runs_nothing():
    write_ledger([1])
    assert one("check", "job.py") == {"runnable": True, "problems": [], "jobs": {"ledger": True}}
    assert (posted(), lines("list")) == ([], [])


def test_json_logs_name_the_record_and_hold_no_secret():
    write_job("""
        import logging
        job = Job("logged")
        job.input(lambda password: [1, 2])

        @job.step
        def talk(number, record):
            logging.getLogger("mine").info("signing in with %s", record.params["password"])
    """)
    done = hinny("run", "job.py", "-p", "password=hunter2222", "--log-format", "json", "--json")
    logged = [json.loads(line) for line in done.stderr.splitlines()]
    assert [(each["job"], each["step"], each["record"], each["message"]) for each in logged] == [
        ("logged", "talk", number, "signing in with ***") for number in (1, 2)
    ]
    assert logged[0]["instance"] == json.loads(done.stdout)["instance_id"]


def test_a_job_that_sets_up_its_own_logging_keeps_it():
    write_job("""
        import logging
        logging.basicConfig(filename="own.log", level="INFO")
        job = Job("logged")
        job.input(lambda password: [1])
        job.step(lambda number, record: logging.info("with %s", record.params["password"]))
    """)
    hinny("run", "job.py", "-p", "password=hunter2222")
    assert Path("own.log").read_text() == "INFO:root:with ***\n"


def on_a_terminal(*arguments):
    ours, theirs = pty.openpty()
    environment = {**os.environ, "TERM": "xterm", "COLUMNS": "120"}
    with subprocess.Popen([*HINNY, *arguments], stdout=theirs, stderr=theirs, env=environment):
        os.close(theirs)
        shown = b""
        with suppress(OSError):
            while more := os.read(ours, 65536):
                shown += more
    os.close(ours)
    return shown.decode()


def test_a_terminal_gets_a_progress_bar_and_data_stays_text_on_it():
    write_job("""
        job = Job("[red]bar", max_failed_records=-1, block_size=1, max_concurrency=1)
        job.input(lambda: [{"note": "\\x1b]0;title\\x07[bold]x[/bold]"}] * 30)

        @job.step
        def slow(row):
            time.sleep(0.05)
            raise ValueError(row["note"])
    """)
    shown = on_a_terminal("run", "job.py")
    assert "/30" in shown
    assert " left" in shown
    for text in (shown, on_a_terminal("show", "last", "--record", "1"), on_a_terminal("failures", "last")):
        assert "\x1b]0" not in text
        assert "\\x1b]0;title\\x07[bold]x[/bold]" in text


def test_the_bar_leaves_no_trace_in_what_a_step_prints_or_logs():
    write_job("""
        import logging
        job = Job("bar", block_size=1, max_concurrency=1)
        job.input(lambda: [1, 2])

        @job.step
        def talk(number):
            time.sleep(0.4)
            print("began", end=" ", flush=True)
            time.sleep(0.4)
            print(number)
            logging.warning("logged")
    """)
    shown, screen = on_a_terminal("run", "job.py"), []
    for line in shown.split("\n"):
        screen.append("")
        for text in line.split("\r"):
            screen[-1] = (text + screen[-1][len(text) :]).rstrip()
    assert "0/2" in shown and not any("/2 " in line for line in screen)
    assert {"began 1", "began 2"} <= set(screen) and sum(line.endswith("logged") for line in screen) == 2


def test_a_run_off_a_terminal_imports_nothing_heavy():
    write_job("""
        import sys
        job = Job("light")
        job.input(lambda: [1])
        job.on_complete(lambda result: print("modules:", *sys.modules))
    """)
    modules = set(hinny("run", "job.py").stdout.splitlines()[0].split())
    assert "hinny.cli.run" in modules
    assert not modules & {
        "sqlalchemy",
        "starlette",
        "hinny.mule",
        "hinny.dataweave",
        "hinny.cli.read",
    }


def test_init_writes_a_job_that_runs_and_passes_its_tests_and_overwrites_nothing():
    hinny("init")
    assert "6 orders are in shop.db." in hinny("run", "job.py").stdout
    assert one("show", "last", "--record", 3)["status"] == "successful"
    subprocess.run([sys.executable, "-m", "pytest", "-q", "-p", "no:cacheprovider"], check=True)
    assert len(lines("list")) == 1
    Path("job.py").write_text("mine")
    Path("orders.csv").unlink()
    assert "job.py" in hinny("init", exits=2).stderr
    assert (Path("job.py").read_text(), Path("orders.csv").exists()) == ("mine", False)


def test_the_version_and_the_help_are_printed():
    assert hinny("--version").stdout.startswith("hinny 0.")
    assert "weave" in hinny("--help").stdout
