import pickle
import random
from dataclasses import dataclass
from datetime import date, datetime
from decimal import Decimal

import pydantic
import pytest

from hinny.connectors import salesforce
from hinny.connectors.salesforce import ingest
from hinny.model.call import Group
from hinny.model.errors import BadRecord, Misconfigured, OutcomeUnknown, Unavailable, UsageError
from hinny.model.sink import SinkContext
from hinny.testing.salesforce import Field
from tests.http.calls import in_step

KEY = "External_Id__c"
either_api = pytest.mark.parametrize("bulk", [False, True], ids=["collections", "bulk"])


def contacts(count):
    return [{KEY: f"c{n}", "LastName": f"Name {n}"} for n in range(count)]


def names(server):
    return [record["LastName"] for record in server.records("Contact")]


@either_api
def test_only_the_refused_items_fail_and_each_id_belongs_to_its_record(server, org, bulk):
    records = contacts(5)
    records[1]["Email"], records[3]["LastName"] = "not an address", None
    outcomes = org.save("upsert", "Contact", records, key=KEY, bulk=bulk)
    ids = {record[KEY]: record["Id"] for record in server.records("Contact")}
    assert [each.id for each in outcomes] == [ids["c0"], None, ids["c2"], None, ids["c4"]]
    assert [each.created for each in outcomes] == [True, False, True, False, True]
    assert (outcomes[1].error.code, outcomes[1].error.fields) == ("INVALID_EMAIL_ADDRESS", ("Email",))
    assert str(outcomes[3].error) == "REQUIRED_FIELD_MISSING: Required fields are missing: [LastName]"
    assert pickle.loads(pickle.dumps(outcomes[1].error)).code == "INVALID_EMAIL_ADDRESS"
    assert server.calls["collections"] == (0 if bulk else 1)


@either_api
def test_of_one_key_twice_the_later_record_wins(server, org, bulk):
    chance = random.Random(7)
    records = [
        {KEY: chance.choice("kK") + str(chance.randrange(150)), "LastName": str(n)} for n in range(450)
    ]
    server.lock_rows(20)
    assert all(each.success for each in org.save("upsert", "Contact", records, key=KEY, bulk=bulk))
    latest = {record[KEY].lower(): record["LastName"] for record in records}
    assert {record[KEY].lower(): record["LastName"] for record in server.records("Contact")} == latest


@either_api
def test_values_arrive_as_they_were_given(server, org, bulk):
    server.define("Contact", Seen__c="datetime", Balance__c="currency")
    (account,) = server.insert("Account", [{"Name": "Acme", KEY: "a1"}])
    old = {"Title": "Boss", "Phone": "1", "Fax": "2"}
    server.insert("Contact", [{**each, **old} for each in contacts(2)])
    new = {
        "Description": 'a "b", ü\nc',
        "Birthdate": date(1990, 2, 1),
        "Seen__c": datetime.fromisoformat("2026-01-02T03:04:05+02:00"),
        "Balance__c": Decimal("1E+3"),
        "HasOptedOutOfEmail": True,
        "Account": {KEY: "a1"},
    }
    records = [{KEY: "c0", "Phone": None, "Fax": "", **new}, {KEY.lower(): "c1", "Title": "#N/A"}]
    assert [each.created for each in org.save("upsert", "Contact", records, key=KEY, bulk=bulk)] == [
        False
    ] * 2
    first, second = server.records("Contact")
    assert [first[name] for name in (*old, *list(new)[:-1], "AccountId")] == [
        *(
            "Boss",
            None,
            None,
            'a "b", ü\nc',
            "1990-02-01",
            "2026-01-02T01:04:05.000+0000",
            1000,
            True,
            account,
        )
    ]
    assert [second[name] for name in old] == ["#N/A", "1", "2"]


@either_api
def test_update_and_delete_go_by_id_and_can_be_repeated(server, org, bulk):
    first, second = server.insert("Contact", contacts(2))
    changes = [{"Id": first, "LastName": "A"}, {"id": first[:15], "LastName": "B"}, {"LastName": "C"}]
    assert [each.success for each in org.save("update", "Contact", changes, bulk=bulk)] == [True, True, False]
    for _ in range(2):
        outcomes = org.save("delete", "Contact", [{"Id": second, "Other": 1}, f"{first},{second}"], bulk=bulk)
        assert (outcomes[0].id, outcomes[1].error.code) == (second, "MALFORMED_ID")
    assert names(server) == ["B"]


@either_api
def test_a_field_or_object_that_the_org_lacks_is_the_jobs_fault(server, org, bulk):
    with pytest.raises(Misconfigured, match="Nope__c"):
        org.save("upsert", "Contact", [{**each, "Nope__c": 1} for each in contacts(9)], key=KEY, bulk=bulk)
    with pytest.raises(Misconfigured, match="Nope__c"):
        org.save("upsert", "Nope__c", contacts(1), key=KEY, bulk=bulk)
    with pytest.raises(Misconfigured, match="LastName"):
        org.save("upsert", "Contact", contacts(1), key="LastName", bulk=bulk)
    assert server.calls["collections"] <= 3


@either_api
def test_an_empty_cell_clears_its_field_whatever_the_type(server, org, bulk):
    server.define("Contact", Seen__c="datetime")
    (account,) = server.insert("Account", [{"Name": "Acme", KEY: "a1"}])
    old = {"Birthdate": "1990-01-02", "Seen__c": "2026-01-02T03:04:05Z", "AccountId": account}
    server.insert("Contact", [contacts(1)[0] | old])
    empty = {KEY: "c0", "Birthdate": "", "Seen__c": " ", f"Account.{KEY}": ""}
    assert org.save("upsert", "Contact", [empty], key=KEY, bulk=bulk)[0].success
    assert [server.records("Contact")[0][name] for name in old] == [None] * 3


@either_api
def test_a_dotted_column_is_a_lookup_and_a_long_text_arrives_whole(server, org, bulk):
    server.define("Contact", Notes__c=Field("textarea", 10**6))
    (account,) = server.insert("Account", [{"Name": "Acme", KEY: "a1"}])
    records = [each | {f"Account.{KEY}": "a1"} for each in contacts(2)]
    records[1]["Notes__c"] = "é" * 140_000
    assert all(each.success for each in org.save("upsert", "Contact", records, key=KEY, bulk=bulk))
    stored = [(each["AccountId"], each["Notes__c"]) for each in server.records("Contact")]
    assert stored == [(account, None), (account, "é" * 140_000)]


@either_api
def test_a_model_clears_no_field_that_it_was_not_given_and_nan_fails_its_record(server, org, bulk):
    class Account(pydantic.BaseModel):
        External_Id__c: str
        Type: str = "Customer"
        Phone: str | None = None
        Fax: str | None = None
        AnnualRevenue: float = 1

    server.insert("Account", [{KEY: "a", "Name": "A", "Phone": "1", "Fax": "2"}])
    models = [Account(External_Id__c="a", Fax=None), Account(External_Id__c="a", AnnualRevenue="nan")]
    _, second = salesforce.upsert(org, "Account", key=KEY, bulk=bulk).write(models, [])
    (stored,) = server.records("Account")
    assert [stored[name] for name in ("Type", "Phone", "Fax", "AnnualRevenue")] == ["Customer", "1", None, 1]
    assert "AnnualRevenue is nan" in str(second)


@either_api
@pytest.mark.parametrize(("rules", "status"), [(False, "New"), ("01QHn0000000001", "Assigned")])
def test_assignment_rules_run_only_when_they_are_asked_for(server, bulk, rules, status):
    server.add_assignment_rule("Case", Status="Assigned")
    org = server.client(assignment_rules=rules)
    org.create("Case", {KEY: "a"})
    org.save("upsert", "Case", [{KEY: "b"}], key=KEY, bulk=bulk)
    assert [each["Status"] for each in server.records("Case")] == [status] * 2


def test_bulk_cannot_run_the_active_assignment_rule_without_its_id(server):
    with pytest.raises(UsageError, match="Id"):
        salesforce.upsert(server.client(assignment_rules=True), "Case", key=KEY, bulk=True)


def test_only_an_error_that_a_record_may_have_caused_is_in_doubt(server, org):
    def in_doubt(status, code, **options):
        server.fail_next(status, code)
        with in_step(), pytest.raises(Unavailable) as raised:
            org.save("upsert", "Contact", contacts(1), key=KEY, **options)
        return getattr(raised.value, "maybe_outage", False)

    assert in_doubt(500, "UNKNOWN_EXCEPTION")
    assert not in_doubt(503, "SERVER_UNAVAILABLE")
    assert not in_doubt(500, "UNKNOWN_EXCEPTION", bulk=True)


def test_a_value_that_spoils_the_whole_call_fails_alone(server, org):
    records = contacts(200)
    records[7]["Birthdate"], records[90]["Stray"], records[150]["Title"] = "31/12/1990", 1, object()
    records[199] = "text"
    outcomes = org.save("create", "Contact", records)
    assert [at for at, each in enumerate(outcomes) if each.error] == [7, 90, 150, 199]
    assert len(names(server)) == len(set(names(server))) == 196
    assert server.calls["collections"] < 20


def test_a_column_in_the_wrong_spelling_costs_few_calls(server, org):
    records = [{**each, "Birthdate": f"{n % 28 + 1}/12/1990"} for n, each in enumerate(contacts(200))]
    records[5]["Birthdate"] = "1990-12-06"
    outcomes = org.save("upsert", "Contact", records, key=KEY)
    assert [at for at, each in enumerate(outcomes) if each.success] == [5]
    assert "like 2026-01-31, not '1/12/1990'" in str(outcomes[0].error)
    assert server.calls["collections"] == 2


def test_records_go_200_to_a_call_and_are_left_unchanged(server, org):
    records = contacts(401)
    org.save("create", "Contact", records)
    assert (server.calls, records) == ({"collections": 3}, contacts(401))


def test_only_locked_rows_are_sent_again_and_a_lasting_lock_is_an_outage(server, org):
    server.lock_rows(2)
    assert all(each.success for each in org.save("create", "Contact", contacts(5)))
    assert len(names(server)) == 5
    server.lock_rows(100)
    with pytest.raises(Unavailable, match="UNABLE_TO_LOCK_ROW"):
        org.create("Contact", {"LastName": "Late"})


def test_single_calls_return_the_id_or_raise(server, org):
    @dataclass
    class Contact:
        LastName: str

    id = org.create("Contact", Contact("One"))
    assert org.update("Contact", {"Id": id, KEY: "x"}) == id
    assert org.upsert("Contact", {KEY: "x", "LastName": "Two"}, key=KEY) == id
    assert names(server) == ["Two"]
    org.delete(id)
    with pytest.raises(BadRecord, match="ENTITY_IS_DELETED"):
        org.update("Contact", {"Id": id, "LastName": "Three"})


def test_a_create_in_a_step_stays_marked_only_if_it_may_have_happened(server, org):
    with in_step() as call:
        with pytest.raises(salesforce.Refused):
            org.create("Contact", {})
        server.fail_next()
        with pytest.raises(Unavailable):
            org.create("Contact", {"LastName": "A"})
        assert call.marks == 0
        server.lose_next_reply()
        with pytest.raises(OutcomeUnknown):
            org.create("Contact", {"LastName": "B"})
        org.create("Contact", {"LastName": "C"})
    assert (call.marks, names(server)) == (2, ["B", "C"])


def test_after_a_lost_reply_no_create_is_sent_until_salesforce_answers_again(server, web):
    def answer(request):
        if "oauth2" in request.path:
            return {"access_token": "a-session", "instance_url": gateway.url}
        return (502, b"Bad Gateway") if len(gateway.requests) > 2 else []

    gateway = web(answer)
    org = salesforce.Client(gateway.url, client_id="id", client_secret="secret")
    with pytest.raises(OutcomeUnknown):
        org.create("Contact", {"LastName": "A"})
    with pytest.raises(Unavailable) as outage:
        org.create("Contact", {"LastName": "B"})
    assert not outage.value.maybe_sent and not hasattr(outage.value, "maybe_outage")
    assert sum("composite" in request.path for request in gateway.requests) == 1


def test_a_group_of_creates_that_the_quota_cuts_short_goes_on_where_it_was(server, org):
    context, records = SinkContext(), contacts(4)
    records[3]["Email"] = "bad"
    server.lock_rows(1)
    server.daily_limit = 1
    with in_step(group=Group("g")):
        with pytest.raises(salesforce.QuotaExhausted) as outage:
            salesforce.create(org, "Contact").open(context).write(records, [])
        server.daily_limit = 10
        answers = salesforce.create(org, "Contact").open(context).write(records, [])
    ids = {record[KEY]: record["Id"] for record in server.records("Contact")}
    assert (answers[:3], answers[3].code) == ([ids["c0"], ids["c1"], ids["c2"]], "INVALID_EMAIL_ADDRESS")
    assert not outage.value.maybe_sent
    assert context.notes == {}


def test_a_plain_create_that_the_quota_cuts_short_keeps_its_ids(server, org):
    server.daily_limit = 1
    outcomes = org.save("create", "Contact", contacts(201))
    assert [each.success for each in outcomes] == [True] * 200 + [False]
    assert "was not sent" in str(outcomes[200].error)


def test_a_bulk_job_begun_before_an_outage_ends_before_the_next_begins(server, org):
    context = SinkContext()
    sink = salesforce.upsert(org, "Contact", key=KEY, bulk=True).open(context)
    server.daily_limit = 3
    with in_step(group=Group("g")):
        with pytest.raises(salesforce.QuotaExhausted):
            sink.write(contacts(3), [])
        first, server.daily_limit = context.notes["g"], 100
        assert sorted(sink.write(contacts(3), [])) == [each["Id"] for each in server.records("Contact")]
    assert org.request("GET", f"jobs/ingest/{first}")["state"] == "JobComplete"
    assert context.notes == {}


def test_a_large_bulk_group_is_split_between_jobs(server, org, monkeypatch):
    monkeypatch.setattr(ingest, "MAX_UPLOAD_BYTES", 100)
    assert all(each.created for each in org.save("upsert", "Contact", contacts(10), key=KEY, bulk=True))
    assert server.calls == {"bulk": 14}


@pytest.mark.parametrize(
    "wrong",
    [
        lambda org: salesforce.upsert(org, "Contact/../limits", key=KEY),
        lambda org: salesforce.upsert(org, "Contact", key="a?b"),
        lambda org: salesforce.create("https://example.test", "Contact"),
        lambda org: salesforce.delete(org, bulk=True),
        lambda org: org.save("create", "Contact", [], bulk=True),
        lambda org: org.save("create", "Contact", {"LastName": "A"}),
        lambda org: org.save("merge", "Contact", []),
    ],
)
def test_a_wrong_definition_is_refused(org, wrong):
    with pytest.raises(UsageError):
        wrong(org)
