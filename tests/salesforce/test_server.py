"""The test server, through clients that are not ours."""

import csv
import io
import subprocess
import sys

import pytest
import requests
from simple_salesforce import Salesforce, SalesforceMalformedRequest, SalesforceResourceNotFound, format_soql

from hinny.connectors import salesforce
from hinny.testing.salesforce import Server


class ToServer(requests.adapters.HTTPAdapter):
    """simple-salesforce knows only https:// and Salesforce's own hosts, so each call is pointed here."""

    def __init__(self, url):
        super().__init__()
        self.url = url

    def send(self, request, **options):
        request.url = self.url + request.path_url
        return super().send(request, **options)


def simple(server, **login):
    session = requests.Session()
    session.trust_env = False
    for scheme in ("http://", "https://"):
        session.mount(scheme, ToServer(server.url))
    login = login or {
        "consumer_key": server.client_id,
        "consumer_secret": server.client_secret,
        "domain": "t.my",
    }
    return Salesforce(session=session, **login)


def test_simple_salesforce_signs_in_and_keeps_records(server):
    login = {name: getattr(server, name) for name in ("username", "password", "security_token")}
    org = simple(server, **login)
    id = org.Contact.create({"LastName": "O'Neil"})["id"]
    assert org.Contact.update(id, {"External_Id__c": "x"}) == 204
    org.Contact.upsert("External_Id__c/x", {"Title": "Boss"})
    assert org.Contact.get_by_custom_id("External_Id__c", "x")["Title"] == "Boss"
    server.expire_sessions()
    assert org.query(format_soql("SELECT Id FROM Contact WHERE LastName = {}", "O'Neil"))["totalSize"] == 1
    assert org.api_usage["api-usage"].total == server.daily_limit
    with pytest.raises(SalesforceMalformedRequest, match="REQUIRED_FIELD_MISSING"):
        org.Contact.create({"Title": "Nobody"})
    org.Contact.delete(id)
    with pytest.raises(SalesforceResourceNotFound):
        org.Contact.get(id)


def test_simple_salesforce_pages_and_runs_bulk_jobs(monkeypatch):
    monkeypatch.setattr("simple_salesforce.bulk2.sleep", lambda seconds: None)
    with Server(page_size=2) as server:
        server.add_external_id("Contact", "Key__c")
        org = simple(server)
        records = [{"Key__c": str(n), "LastName": f"N{n}" if n else ""} for n in range(61)]
        (job,) = org.bulk2.Contact.upsert(records=records, external_id_field="Key__c")
        assert (job["numberRecordsProcessed"], job["numberRecordsFailed"]) == (61, 1)
        assert "REQUIRED_FIELD_MISSING" in org.bulk2.Contact.get_failed_records(job["job_id"])
        expected, soql = [f"N{n}" for n in range(1, 61)], "SELECT LastName FROM Contact"
        assert [row["LastName"] for row in org.query_all_iter(soql)] == expected
        pages = [csv.DictReader(io.StringIO(page)) for page in org.bulk2.Contact.query(soql)]
        assert (len(pages), [row["LastName"] for page in pages for row in page]) == (2, expected)


def test_an_empty_date_is_refused_and_assignment_rules_run_unless_turned_off(server):
    org = simple(server)
    with pytest.raises(SalesforceMalformedRequest, match="JSON_PARSER_ERROR"):
        org.Contact.create({"LastName": "A", "Birthdate": ""})
    server.add_assignment_rule("Case", Status="Assigned")
    org.Case.create({}), org.Case.create({}, headers={"Sforce-Auto-Assign": "FALSE"})
    assert [each["Status"] for each in server.records("Case")] == ["Assigned", "New"]


def test_a_body_may_come_in_chunks(server):
    org = simple(server)
    org.session.post(
        f"{org.base_url}sobjects/Contact", iter([b'{"LastName"', b': "A"}']), headers=org.headers
    )
    assert org.query("SELECT LastName FROM Contact")["records"][0]["LastName"] == "A"


def test_collections_are_held_to_the_protocol(server):
    org, one = simple(server), {"attributes": {"type": "Contact"}, "LastName": "A", "External_Id__c": "x"}
    with pytest.raises(SalesforceMalformedRequest, match="EXCEEDED_ID_LIMIT"):
        org.restful("composite/sobjects", method="POST", json={"records": [one] * 201})
    with pytest.raises(SalesforceMalformedRequest, match="INVALID_TYPE"):
        org.restful("composite/sobjects", method="POST", json={"records": [{"LastName": "A"}]})
    twice = org.restful(
        "composite/sobjects/Contact/External_Id__c", method="PATCH", json={"records": [one] * 2}
    )
    assert [each["errors"][0]["statusCode"] for each in twice] == ["DUPLICATE_VALUE"] * 2
    body = {"allOrNone": True, "records": [one, {"attributes": {"type": "Contact"}}]}
    undone, _ = org.restful("composite/sobjects", method="POST", json=body)
    assert undone["errors"][0]["statusCode"] == "ALL_OR_NONE_OPERATION_ROLLED_BACK"
    assert server.records("Contact") == []


@pytest.mark.parametrize(
    "condition",
    ["CreatedDate > '2026-01-01T00:00:00Z'", "CreatedDate > 2026-01-01", "LastName = 'a\\q'", "LastName = A"],
)
def test_soql_that_salesforce_refuses_is_refused(server, condition):
    with pytest.raises(SalesforceMalformedRequest):
        simple(server).query(f"SELECT Id FROM Contact WHERE {condition}")


def test_the_server_runs_as_a_command(tmp_path, monkeypatch):
    (tmp_path / "accounts.csv").write_text("Name,No__c\nAcme,007\n")
    options = ["--contacts", "3", "--external-id", "Account.No__c", "--load", "Account=accounts.csv"]
    command = [sys.executable, "-m", "hinny.testing.salesforce", *options]
    with subprocess.Popen(command, cwd=tmp_path, stdout=subprocess.PIPE, text=True) as process:
        try:
            for _ in range(6):
                monkeypatch.setenv(*process.stdout.readline().strip().removeprefix("export ").split("="))
            org = salesforce.Client.from_environment()
            assert org.count("SELECT COUNT() FROM Contact") == 3
            assert org.query_one("SELECT No__c FROM Account") == {"No__c": "007"}
        finally:
            process.terminate()
