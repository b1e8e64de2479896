import csv
import subprocess
import sys
import textwrap
from datetime import UTC, datetime

import pytest

from hinny import Job, JobFailed, Retry, Unavailable
from hinny.connectors import files, salesforce

KEY = "External_Id__c"


def cases(count):
    return [{KEY: f"t{n}", "Subject": f"Case {n}"} for n in range(1, count + 1)]


def subjects(server):
    return sorted(record["Subject"] for record in server.records("Case"))


def test_later_steps_get_the_id_of_each_record_that_was_created(server, org):
    job, records, seen = Job("cases", max_failed_records=-1), cases(5), {}
    records[3]["SuppliedEmail"] = "not an address"

    @job.step
    def check(case):
        assert case[KEY] != "t2"

    job.aggregator(salesforce.create(org, "Case"), name="case")
    job.step(lambda case, record: seen.update({case[KEY]: record.vars["case"]}))
    result = job.run(records)
    assert [(each.number, each.errors[0].step) for each in result.failures()] == [(2, "check"), (4, "case")]
    assert seen == {record[KEY]: record["Id"] for record in server.records("Case")}
    assert sorted(seen) == ["t1", "t3", "t5"]


@pytest.mark.parametrize("bulk", [False, True])
def test_the_later_of_two_records_with_one_key_wins(server, org, bulk):
    job = Job("cases")
    job.aggregator(salesforce.upsert(org, "Case", key=KEY, bulk=bulk))
    assert job.run([{KEY: f"t{n % 2}", "Subject": str(n)} for n in range(6)]).ok
    assert subjects(server) == ["4", "5"]


def test_a_session_that_expires_mid_job_is_renewed_once(server, org):
    server.add_rule("Case", lambda case: server.expire_sessions() if case[KEY] == "t150" else None)
    job = Job("cases")
    job.aggregator(salesforce.create(org, "Case"))
    assert job.run(cases(600)).ok
    assert (server.logins, len(subjects(server)), server.calls) == (2, 600, {"collections": 3})


@pytest.mark.parametrize("locks", [0, 3])
@pytest.mark.parametrize("way", ["create", "upsert", "step"])
def test_an_exhausted_quota_interrupts_the_instance_and_fails_no_record(server, org, way, locks):
    job = Job("cases")
    if way == "step":
        job.step(lambda case: org.create("Case", case))
    else:
        job.aggregator(
            getattr(salesforce, way)(org, "Case", **({"key": KEY} if way == "upsert" else {})), size=10
        )
    server.daily_limit = 1
    server.lock_rows(locks)
    with pytest.raises(JobFailed, match="quota") as interrupted:
        job.run(cases(25))
    assert (interrupted.value.result.status, interrupted.value.result.failed_records) == ("interrupted", 0)
    server.daily_limit = 1000
    assert job.run(cases(25)).ok
    assert subjects(server) == sorted(case["Subject"] for case in cases(25))


def test_a_lost_reply_repeats_an_upsert_but_never_a_create(server, org):
    upserts, creates = Job("upserts"), Job("creates", max_failed_records=-1)
    upserts.aggregator(salesforce.upsert(org, "Case", key=KEY))
    creates.aggregator(salesforce.create(org, "Contact"), size=2, retry=Retry(delay=0))
    server.lose_next_reply()
    assert upserts.run(cases(3)).ok
    server.lose_next_reply()
    result = creates.run([{"LastName": name} for name in "abc"])
    assert [(each.number, each.errors[0].type) for each in result.failures()] == [
        (n, "OutcomeUnknown") for n in (1, 2)
    ]
    assert (len(subjects(server)), len(server.records("Contact"))) == (3, 3)


def test_a_process_killed_during_a_create_does_not_create_again(server, tmp_path, monkeypatch):
    script = """
        from hinny import Job
        from hinny.connectors import salesforce

        job = Job("cases", max_failed_records=-1)
        job.aggregator(salesforce.create(salesforce.Client.from_environment(), "Case"), size=10)
        result = job.run({"Subject": str(n)} for n in range(30))
        print([each.number for each in result.failures() if each.errors[0].type == "OutcomeUnknown"])
    """
    (tmp_path / "job.py").write_text(textwrap.dedent(script))
    for name, value in server.environment.items():
        monkeypatch.setenv(name, value)
    server.add_rule("Case", lambda case: first.kill() if case["Subject"] == "15" else None)
    first = subprocess.Popen([sys.executable, "job.py"], cwd=tmp_path)
    assert first.wait() < 0
    again = subprocess.run(
        [sys.executable, "job.py"], cwd=tmp_path, capture_output=True, text=True, check=True
    )
    assert again.stdout.strip() == str(list(range(11, 21)))
    assert subjects(server) == sorted(map(str, range(30)))


def test_each_run_writes_only_the_contacts_changed_since_the_last(server, org, tmp_path):
    job = Job("contacts")
    job.input(lambda: salesforce.query(org, "SELECT Id, LastName FROM Contact", watermark="SystemModstamp"))
    job.aggregator(files.write(str(tmp_path / "{instance_id}.csv")))

    def run():
        with open(tmp_path / f"{job.run().instance_id}.csv", encoding="utf-8-sig") as file:
            return [row["LastName"] for row in csv.DictReader(file)]

    server.set_time(datetime(2026, 3, 1, tzinfo=UTC))
    server.insert("Contact", [{"LastName": "A"}, {"LastName": "B"}])
    assert run() == ["A", "B"]
    server.insert("Contact", [{"LastName": "C"}])
    assert run() == ["C"]
    assert job.run().loaded_records == 0


@pytest.mark.parametrize("way", ["create", "upsert"])
def test_rows_that_stay_locked_are_waited_for_and_written_once(server, org, way):
    job, key = Job("locked"), {"key": "External_Id__c"} if way == "upsert" else {}
    job.aggregator(getattr(salesforce, way)(org, "Contact", **key))
    server.lock_rows(14)
    assert job.run([{"External_Id__c": name, "LastName": name} for name in "abc"]).ok
    assert sorted(each["LastName"] for each in server.records("Contact")) == list("abc")


@pytest.mark.parametrize("way", ["upsert", "request"])
def test_an_at_most_once_step_that_has_written_is_not_called_again_after_an_outage(server, org, way):
    job, calls = Job("cases", max_failed_records=-1), []

    @job.step(at_most_once=True)
    def write(case):
        calls.append(case)
        if way == "upsert":
            org.upsert("Case", case, key=KEY)
        else:
            org.request("POST", "composite/sobjects", {"records": [{"attributes": {"type": "Case"}, **case}]})
        if len(calls) == 1:
            raise Unavailable("Another service is down.")

    job.run(cases(1))
    assert (len(calls), subjects(server)) == (1, ["Case 1"])
