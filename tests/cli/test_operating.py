import csv
import os
from pathlib import Path

import pytest

from tests.cli.command import GATED, counts, hinny, lines, one, posted, write_job, write_ledger
from tests.servers import wait_until

pytestmark = pytest.mark.usefixtures("folder")


def test_a_records_story_has_its_line_its_input_and_each_step():
    write_ledger([1, "x", 3])
    hinny("run", "job.py", exits=3)
    story = one("show", "last", "--record", 2)
    assert (story["source"], story["input"]) == ({"file": "tx.csv", "line": 3}, {"id": "2", "amount": "x"})
    assert [(each["step"], each["outcome"], each["attempts"]) for each in story["steps"]] == [
        ("validate", "failed", 1),
        ("post", "skipped", 0),
    ]
    assert story["steps"][0]["error"]["type"] == "InvalidOperation"
    assert "tx.csv line 3" in hinny("show", "last", "--record", 2).stdout
    assert "numbered 1 to 3" in hinny("show", "last", "--record", 4, exits=2).stderr


def test_records_are_chosen_by_status_and_value():
    write_ledger([7, "x", 7, 77])
    hinny("run", "job.py", exits=3)
    assert [each["number"] for each in lines("records", "last", "--where", "amount=7")] == [1, 3]
    assert [each["number"] for each in lines("records", "last", "--status", "successful", "--limit", 2)] == [
        1,
        3,
    ]
    assert [each["number"] for each in lines("failures", "last")] == [2]
    assert "no field Amount, but: id, amount" in hinny("records", "last", "--where", "Amount=7").stderr


def test_an_id_that_two_jobs_share_needs_the_jobs_name():
    write_job("""
        first, second = Job("a"), Job("b")
        first.input(lambda: [1])
        second.input(lambda: [1, 2])
    """)
    assert "job.py:a" in hinny("run", "job.py", exits=2).stderr
    hinny("run", "job.py:a", "--instance-id", "daily")
    hinny("run", "job.py:b", "--instance-id", "daily")
    assert "a/daily, b/daily" in hinny("show", "daily", exits=2).stderr
    assert [one("show", name)["job"] for name in ("a/daily", "a/last", "last")] == ["a", "a", "b"]


def test_a_damaged_instance_is_named_and_the_others_list_and_resume(home):
    write_job("""
        job = Job("halting")
        job.input(lambda day: [day + os.urandom(9000).hex()])

        @job.step
        def work(number):
            if not os.path.exists("go"):
                raise Stop("Not yet.")
    """)
    for day in ("mon", "tue"):
        hinny("run", "job.py", "-p", f"day={day}", "--instance-id", day, exits=4)
    [damaged] = home.glob("instances/*-mon.db")
    damaged.write_bytes(b"not a database" * 1000)
    assert [(each["instance_id"], each["status"]) for each in lines("list")] == [
        ("tue", "stopped"),
        ("mon", "damaged"),
    ]
    assert damaged.name in hinny("list").stderr
    for command in ("show", "resume", "failures"):
        assert damaged.name in hinny(command, "mon", exits=1).stderr
    Path("go").touch()
    assert one("resume", "tue")["ok"]
    assert one("cancel", "mon")["status"] == "cancelled"
    [closed] = home.glob("instances/*-tue.db")
    closed.write_bytes(b"not a database" * 1000)
    assert lines("list")[0]["status"] == "damaged"
    assert closed.name in hinny("show", "tue", exits=1).stderr
    hinny("purge", "tue", "--force")
    assert one("show", "tue")["ok"]


def test_a_running_instance_is_read_stopped_resumed_from_elsewhere(start, tmp_path):
    write_job(GATED)
    process = start("run", "job.py")
    wait_until(Path("began-2").exists)
    assert one("show", "last")["status"] == "running"
    assert "another process" in hinny("resume", "last", exits=2).stderr
    assert "It has been asked" in hinny("stop", "last", "--wait", 1).stderr
    Path("open").touch()
    assert process.wait() == 4
    assert one("show", "last")["status"] == "stopped"
    relative = {**os.environ, "HINNY_HOME": "home"}
    assert one("resume", "last", "--processes", 2, cwd=tmp_path, env=relative)["ok"]
    assert posted() == [1, 2, 3, 4, 5]


def test_a_secret_param_is_given_again_and_an_unknown_outcome_is_retried_only_on_request():
    write_job("""
        job = Job("mail", max_failed_records=-1)
        job.input(lambda token: [1])

        @job.step(at_most_once=True)
        def send(number, record):
            if not os.path.exists("up"):
                raise OutcomeUnknown("The reply was lost.")
            Path("sent").write_text(record.params["token"])
    """)
    hinny("run", "job.py", "-p", "token=s3cr3t-value", exits=3)
    Path("up").touch()
    assert "--include-unknown" in hinny("retry", "last", exits=3).stderr
    assert not Path("sent").exists()
    hinny("retry", "last", "--include-unknown", "-p", "token=s3cr3t-value")
    assert Path("sent").read_text() == "s3cr3t-value"


def test_purge_keeps_failed_and_pending_records_unless_forced(home):
    write_ledger([1])
    hinny("run", "job.py", "--instance-id", "good")
    write_ledger(["x"])
    hinny("run", "job.py", "--instance-id", "bad", exits=3)
    write_ledger(["x"], "")
    hinny("run", "job.py", "--instance-id", "open", exits=1)

    def kept():
        return {each["instance_id"] for each in lines("list") if not each["purged"]}

    hinny("purge")
    hinny("purge", "--older-than", "0s", "--dry-run")
    assert kept() == {"good", "bad", "open"}
    hinny("purge", "--older-than", "0s")
    assert "--force" in hinny("purge", "bad", exits=2).stderr
    assert kept() == {"bad", "open"}
    hinny("purge", "--older-than", "0s", "--force")
    assert kept() == {"open"}
    assert counts(one("show", "bad")) == (0, 1, 0)
    assert "purged" in hinny("retry", "bad", exits=2).stderr


def test_failures_are_written_mended_and_retried():
    write_ledger([1, "x", "3,extra", 4])
    hinny("run", "job.py", exits=3)
    hinny("failures", "last", "--output", "bad.csv")
    with open("bad.csv", newline="", encoding="utf-8-sig") as file:
        rows = list(csv.DictReader(file))
    assert [(row["id"], row["amount"], row["_record"], row["_raw"]) for row in rows] == [
        ("2", "x", "2", ""),
        ("", "", "3", "3,3,extra"),
    ]
    Path("bad.csv").write_text(
        Path("bad.csv").read_text().replace("2,x,", "2,2,").replace("3,3,extra", "3,3")
    )
    assert counts(one("retry", "last", "--with", "bad.csv")) == (4, 0, 0)
    assert posted() == [1, 2, 3, 4]
    story = one("show", "last", "--record", 2)
    assert (story["input"]["amount"], story["mended_input"]["amount"]) == ("x", "2")
    assert "not failed now" in hinny("retry", "last", "--with", "bad.csv").stderr
    assert posted() == [1, 2, 3, 4]


def test_after_a_retry_an_errors_example_is_a_record_that_still_fails():
    write_ledger(["x", "y"])
    hinny("run", "job.py", exits=3)
    hinny("failures", "last", "--output", "bad.csv", "--limit", 1)
    Path("bad.csv").write_text(Path("bad.csv").read_text().replace("1,x,", "1,1,"))
    for result in (one("retry", "last", "--with", "bad.csv", exits=3), one("show", "last")):
        assert [(each["count"], each["record"]) for each in result["errors"]] == [(1, 2)]


def test_a_hidden_value_is_not_in_the_reason_for_a_stop():
    write_job("""
        job = Job("cards", redact=["card"])
        job.input(lambda: [{"card": "41110001"}])

        @job.step
        def charge(tx):
            raise Stop(f"{tx['card']} is stolen")
    """)
    for done in (hinny("run", "job.py", exits=4), hinny("show", "last")):
        assert "*** is stolen" in done.stdout + done.stderr


def test_hidden_fields_are_in_no_output_and_survive_a_mend():
    write_job("""
        job = Job("cards", max_failed_records=-1, redact=["card"], audit_payloads=True)
        job.input(lambda: files.read("tx.csv"))

        @job.step
        def note(tx, record):
            record.vars["copy"] = f"paid by {tx['card']}"
            return {**tx, "again": tx["card"]}

        @job.step
        def charge(tx):
            if tx["amount"] == "skip":
                raise Skip(f"{tx['card']} is on hold")
            if not tx["amount"].isdigit():
                raise ValueError(f"cannot charge {tx['card']}")
            Path("charged").write_text(tx["card"])
    """)
    Path("tx.csv").write_text("card,amount\n41110001,x\n41110002,skip\n41110003,1,2\n")
    told = [hinny("run", "job.py", exits=3), hinny("retry", "last", "--json", exits=3)]
    told += [hinny("show", "last"), hinny("records", "last"), hinny("records", "last", "--json")]
    told += [hinny("show", "last", "--record", number) for number in (1, 2, 3)]
    hinny("failures", "last", "-o", "bad.csv")
    hinny("show", "last", "--html", "page.html")
    for text in [*(each.stdout + each.stderr for each in told), *map(Path.read_text, Path().glob("[bp]a*"))]:
        assert "4111000" not in text
    assert lines("records", "last", "--where", "card=41110001") == []
    Path("bad.csv").write_text(Path("bad.csv").read_text().replace("***,x,", "***,5,"))
    hinny("retry", "last", "--with", "bad.csv", exits=3)
    assert Path("charged").read_text() == "41110001"


def test_an_age_that_may_be_months_purges_nothing():
    assert "months" in hinny("purge", "--older-than", "6M", exits=2).stderr
