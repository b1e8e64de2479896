import sqlite3
import subprocess
import sys
import threading
from contextlib import closing
from datetime import datetime
from pathlib import Path
from zoneinfo import ZoneInfo

from tests.triggers.serving import health, miss_a_run, results, serving, statuses

EXAMPLE = Path(__file__).parents[2] / "examples" / "transactions_to_salesforce"
NAME = "transactions_to_salesforce"


def test_each_high_value_transaction_is_one_case_though_serve_is_killed(tmp_path, salesforce_server, smtp):
    subprocess.run([sys.executable, EXAMPLE / "prepare.py"], cwd=tmp_path, check=True)
    org, in_a_call, go_on = salesforce_server, threading.Event(), threading.Event()

    def hold_the_third_call(case):
        if case["Transaction_Id__c"] == "1503":
            in_a_call.set()
            go_on.wait(60)

    org.add_external_id("Case", "Transaction_Id__c")
    org.add_rule("Case", hold_the_third_call)
    settings = {**org.environment, "SMTP_URL": smtp.url}

    with serving(tmp_path, EXAMPLE / "job.py", **settings) as server:
        next_run = server.until(lambda: health(NAME).next_run)
        server.stop()
    # 03:00 on the night that has no 02:00.
    assert f"{datetime.fromtimestamp(next_run, ZoneInfo('Europe/Berlin')):%H:%M}" in ("02:00", "03:00")

    miss_a_run(NAME)
    with serving(tmp_path, EXAMPLE / "job.py", **settings) as server:
        server.until(in_a_call.is_set)
    go_on.set()
    assert statuses() == ["interrupted"]

    with serving(tmp_path, EXAMPLE / "job.py", **settings) as server:
        server.until("Ended as completed_with_failures")
        server.stop()

    unknown = [n for n in range(1, 3001) if n % 250 == 0]
    high = [n for n in range(3, 3001, 3) if n not in unknown]
    refused = [n for n in high if n % 100 == 7]
    cases = org.records("Case")
    assert [int(case["Transaction_Id__c"]) for case in cases] == [n for n in high if n not in refused]
    assert cases[0]["Subject"] == "Review 10,003.00 from Customer 3"
    # Five calls of up to 200. The third is made again, and so is any just before it that was not yet noted.
    assert 6 <= org.calls["collections"] <= 8
    with closing(sqlite3.connect(tmp_path / "bank.db")) as db:
        dead = dict(db.execute("SELECT record_number, step FROM dead_letters"))
    assert dead == dict.fromkeys(unknown, "enrich") | dict.fromkeys(refused, "open_case")
    [result] = results()
    assert (result.loaded_records, result.failed_records, result.pending_records) == (3000, 22, 0)
    [message] = smtp.messages
    assert "22" in message["Subject"] and "3,000" in message.get_body(("plain",)).get_content()
