import random
from datetime import UTC, date, datetime, timedelta
from decimal import Decimal

import pytest

from hinny.connectors import salesforce
from hinny.model.errors import BadRecord, InputError, UsageError
from hinny.model.source import Loading
from hinny.testing.salesforce import Field, Server

T = datetime(2026, 3, 1, 10, tzinfo=UTC)


def poll(source, state):
    return [row for chunk in source.chunks(Loading(state)) for row in chunk.payloads()]


def add(server, when, *names):
    server.set_time(when)
    return server.insert("Contact", [{"LastName": name} for name in names])


def test_every_page_is_read_also_of_a_subquery():
    with Server(page_size=3) as server:
        first, _ = server.insert("Account", [{"Name": "A"}, {"Name": "B"}])
        server.insert("Contact", [{"LastName": str(n), "AccountId": first} for n in range(8)])
        org, everyone = server.client(), [{"LastName": str(n)} for n in range(8)]
        assert list(salesforce.query(org, "SELECT LastName FROM Contact")) == everyone
        assert list(org.query("SELECT Name, (SELECT LastName FROM Contacts) FROM Account")) == [
            {"Name": "A", "Contacts": everyone},
            {"Name": "B", "Contacts": None},
        ]
        assert org.count("SELECT COUNT() FROM Contact") == 8


def test_a_bulk_query_gives_the_same_records_as_a_plain_one():
    with Server(page_size=1) as server:
        (account,) = server.insert("Account", [{"Name": "A", "AnnualRevenue": 1e16, "NumberOfEmployees": 3}])
        rich = {"LastName": "007", "AccountId": account, "Birthdate": date(1990, 1, 2), "Title": 'a,"b"\nü'}
        server.insert("Contact", [rich, *({"LastName": str(n)} for n in range(60))])
        soql = (
            "SELECT LastName, Title, Birthdate, HasOptedOutOfEmail, CreatedDate, Account.AnnualRevenue, "
            "Account.NumberOfEmployees, Account.Parent.Name FROM Contact"
        )
        plain, bulk = (list(server.client().query(soql, bulk=bulk)) for bulk in (False, True))
    assert len(plain) == 61
    assert repr(bulk) == repr(plain)
    assert plain[0]["Account"] == {"AnnualRevenue": Decimal(10**16), "NumberOfEmployees": 3, "Parent": None}


def test_any_text_as_a_parameter_finds_only_itself(server, org):
    chance = random.Random(3)
    pieces = ["'", "\\", '"', "\n", "%", "_", ":name", " OR Name != ", "é", "&", "+", "#", ")", "\\u0027"]
    texts = {f"<{''.join(chance.choices(pieces, k=4))}>" for _ in range(60)}
    server.insert("Account", [{"Name": text} for text in texts])
    for text in texts:
        assert org.query_one("SELECT Name FROM Account WHERE Name = :name", {"name": text}) == {"Name": text}


def test_each_kind_of_parameter_is_written_as_soql_wants_it(server, org):
    server.insert("Account", [{"Name": "A:b", "AnnualRevenue": 1e21}, {"Name": "B"}])
    soql = (
        "SELECT Name FROM Account WHERE Name IN :names AND Name != ':x' AND AnnualRevenue >= :least AND "
        "CreatedDate > :since AND CreatedDate = LAST_N_DAYS:2 AND IsDeleted = :no AND Phone = :none"
    )
    params = {"names": ["A:b", "B"], "least": 1e20, "since": datetime(2020, 1, 1), "no": False, "none": None}
    assert list(org.query(soql, params)) == [{"Name": "A:b"}]


def test_a_lookup_says_what_is_wrong(server, org):
    add(server, T, "A", "B")
    assert org.query_one("SELECT Id FROM Contact WHERE LastName = 'C'") is None
    with pytest.raises(BadRecord, match="more than one"):
        org.query_one("SELECT Id FROM Contact")
    with pytest.raises(BadRecord, match="16,000 is the most"):
        org.query("SELECT Id FROM Contact WHERE LastName IN :names", {"names": ["x" * 50] * 400})
    with pytest.raises(UsageError, match="without quotes"):
        org.query("SELECT Id FROM Contact WHERE LastName = ':name'", {"name": "A"})
    with pytest.raises(InputError, match="No such column 'Nope'"):
        list(salesforce.query(org, "SELECT Nope FROM Contact"))


def test_deleted_records_come_only_when_asked_for(server, org):
    org.delete(add(server, T, "A")[0])
    assert list(org.query("SELECT LastName FROM Contact")) == []
    assert list(org.query("SELECT LastName FROM Contact", include_deleted=True)) == [{"LastName": "A"}]


def test_a_source_waits_out_a_short_outage(server, org):
    add(server, T, "A")
    server.fail_next()
    assert list(salesforce.query(org, "SELECT LastName FROM Contact")) == [{"LastName": "A"}]


@pytest.mark.parametrize("bulk", [False, True])
@pytest.mark.parametrize(
    "soql",
    [
        "SELECT LastName FROM Contact",
        "select LastName, systemmodstamp\nfrom Contact order by LastName",
        "SELECT LastName, Contact.SystemModstamp FROM Contact",
        "SELECT LastName FROM Contact WHERE LastName != ' limit ' OR Title = 'ü' ORDER BY LastName",
        "SELECT LastName FROM Contact WHERE SystemModstamp >= :watermark",
    ],
)
def test_a_watermark_loses_and_repeats_nothing(server, org, soql, bulk):
    source, state = salesforce.query(org, soql, watermark="SystemModstamp", start="2026-01-01", bulk=bulk), {}

    def new():
        return [row["LastName"] for row in poll(source, state)]

    add(server, T - timedelta(days=100), "before the start")
    first, _ = add(server, T, "A", "B")
    assert new() == ["A", "B"]
    add(server, T, "tie")
    assert new() == ["tie"]
    add(server, T - timedelta(minutes=1), "committed late")
    assert new() == ["committed late"]
    assert new() == []
    server.set_time(T + timedelta(hours=1))
    server.update("Contact", [{"Id": first, "LastName": "A2"}])
    assert (new(), new()) == (["A2"], [])
    assert state["watermark"] == "2026-03-01T11:00:00.000+0000"


def test_a_record_that_changes_during_a_long_query_hides_no_other():
    with Server(page_size=1) as server:
        first, second = add(server, T, "A", "B")
        source = salesforce.query(server.client(), "SELECT LastName FROM Contact", watermark="SystemModstamp")
        chunks = source.chunks(Loading(state := {}))
        assert next(chunks).values == [{"LastName": "A"}]
        for minutes, id, name in ((1, first, "A2"), (60, second, "B2")):
            server.set_time(T + timedelta(minutes=minutes))
            server.update("Contact", [{"Id": id, "LastName": name}])
        assert [chunk.values for chunk in chunks] == [[{"LastName": "B2"}]]
        assert (poll(source, state), poll(source, state)) == ([{"LastName": "A2"}], [])


@pytest.mark.parametrize("field", ["SystemModstamp", "Seen__c"])
@pytest.mark.parametrize(("lookback", "expected"), [(None, [{"LastName": "late"}]), (0, [])])
def test_a_record_that_commits_within_15_minutes_is_found(server, org, field, lookback, expected):
    server.define("Contact", Seen__c="datetime")
    source, state = (
        salesforce.query(org, "SELECT LastName FROM Contact", watermark=field, lookback=lookback),
        {},
    )
    server.set_time(T)
    server.insert("Contact", [{"LastName": "early", "Seen__c": T}])
    poll(source, state)
    written = T - timedelta(minutes=14)
    server.insert("Contact", [{"LastName": "late", "Seen__c": written, "LastModifiedDate": written}])
    assert poll(source, state) == expected


def test_a_watermark_belongs_to_its_org_however_it_signs_in(server, org):
    def polled(client):
        return poll(
            salesforce.query(client, "SELECT LastName FROM Contact", watermark="SystemModstamp"), state
        )

    add(server, T, "A")
    state, login = {}, {name: getattr(server, name) for name in ("username", "password", "security_token")}
    assert (polled(org), polled(salesforce.Client(server.url, **login))) == ([{"LastName": "A"}], [])
    with Server() as other, pytest.raises(UsageError, match="another server"):
        polled(other.client())


def test_an_org_whose_records_all_lie_below_the_watermark_is_reported(server, org, caplog):
    source, state = salesforce.query(org, "SELECT LastName FROM Contact", watermark="SystemModstamp"), {}
    add(server, T - timedelta(days=1), "old")
    (newest,) = add(server, T, "new")
    poll(source, state)
    org.delete(newest)
    assert poll(source, state) == [] and "lies below the watermark" in caplog.text


def test_a_watermark_of_the_first_version_goes_on_and_repeats_nothing(server, org):
    add(server, T - timedelta(minutes=10), "A")
    add(server, T, "B")
    source = salesforce.query(org, "SELECT LastName FROM Contact", watermark="SystemModstamp")
    state = {
        "watermark": "2026-03-01T10:00:00.000+0000",
        "ties:watermark": bytes.fromhex("205ae7abdbf99a01"),
        "source:watermark": bytes.fromhex("e7b3d100fd0eaa96"),
    }
    assert poll(source, state) == []
    add(server, T + timedelta(minutes=1), "C")
    assert (poll(source, state), poll(source, state)) == ([{"LastName": "C"}], [])


@pytest.mark.parametrize("selection", ["COUNT()", "COUNT(Id)", "count( Id ) n", "Id"])
def test_every_way_to_count_gives_the_number(server, org, selection):
    add(server, T, "A", "B", "C")
    assert org.count(f"SELECT {selection} FROM Contact") == 3


def test_a_count_is_no_empty_result(server, org):
    add(server, T, "A", "B")
    assert list(salesforce.query(org, "SELECT COUNT(Id) FROM Contact")) == [{"expr0": 2}]
    with pytest.raises(UsageError, match="count"):
        org.query_one("SELECT COUNT( ) FROM Contact")


def test_a_bulk_query_reads_a_long_cell_and_tells_an_empty_parent_from_none(server, org):
    server.define("Contact", Notes__c=Field("textarea", 10**6))
    (account,) = server.insert("Account", [{"Name": "A"}])
    server.insert(
        "Contact", [{"LastName": "A", "AccountId": account, "Notes__c": "x" * 200_000}, {"LastName": "B"}]
    )
    soql = "SELECT Notes__c, Contact.Account.Phone, Account.Parent.Id FROM Contact"
    assert list(org.query(soql, bulk=True)) == list(org.query(soql))
    assert [row["Account"] for row in org.query(soql, bulk=True)] == [{"Phone": None, "Parent": None}, None]


def test_a_poll_asks_only_for_recent_records_and_adds_no_field():
    with Server(page_size=2) as server:
        add(server, T - timedelta(days=1), *"abcdefgh")
        add(server, T, "i")
        source = salesforce.query(server.client(), "SELECT LastName FROM Contact", watermark="SystemModstamp")
        state = {}
        assert poll(source, state)[0] == {"LastName": "a"}
        server.calls.clear()
        assert (poll(source, state), server.calls) == ([], {"query": 1})


def test_a_watermark_can_follow_a_date_or_a_number(server, org):
    server.define("Contact", Serial__c="double")
    for field, old, new in (("Birthdate", date(2000, 1, 1), date(2000, 1, 2)), ("Serial__c", 9, 10)):
        source, state = salesforce.query(org, "SELECT LastName FROM Contact", watermark=field), {}
        server.insert("Contact", [{"LastName": "old", field: old}])
        poll(source, state)
        server.insert("Contact", [{"LastName": "new", field: new}])
        assert (poll(source, state), poll(source, state)) == ([{"LastName": "new"}], [])


@pytest.mark.parametrize(
    ("soql", "options"),
    [
        ("SELECT Id FROM Contact LIMIT 5", {"watermark": "SystemModstamp"}),
        (
            "SELECT Id FROM Contact WHERE Title = 'ü' AND CreatedDate > :watermark",
            {"watermark": "CreatedDate"},
        ),
        ("SELECT Id FROM Contact", {"start": "2026-01-01"}),
        ("SELECT Id FROM Contact WHERE Id = :id", {}),
        ("SELECT Id FROM Contact WHERE Id IN :ids", {"params": {"ids": []}}),
        ("SELECT COUNT() FROM Contact", {}),
        ("Contact", {}),
    ],
)
def test_a_query_that_cannot_work_is_refused_when_it_is_defined(org, soql, options):
    with pytest.raises(UsageError):
        salesforce.query(org, soql, **options)


def test_a_late_record_that_seems_at_first_to_be_a_loaded_one_changed_is_delivered(server, org):
    server.define("Contact", Serial__c="double")
    source = salesforce.query(org, "SELECT LastName FROM Contact ORDER BY LastName", watermark="Serial__c")
    server.insert("Contact", [{"LastName": name, "Serial__c": n} for n, name in enumerate("BC")])
    poll(source, state := {})
    server.insert("Contact", [{"LastName": "A", "Serial__c": 0}])
    assert (poll(source, state), poll(source, state)) == ([{"LastName": "A"}], [])
