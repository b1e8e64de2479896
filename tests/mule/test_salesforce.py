"""Salesforce's queries, searches and bulk jobs, against the stand-in."""

from urllib.parse import quote

import pytest

from hinny.testing.salesforce.wire import json_reply
from tests.mule.apps import LOG, aggregator, job, log, payload, step, transform, variable

CONFIG = (
    '<salesforce:sfdc-config name="sf"><salesforce:basic-connection username="%s" password="%s" '
    'securityToken="%s" url="http://127.0.0.1:1"/></salesforce:sfdc-config>'
)
SETTING = "hinny.salesforce.sf.url"


@pytest.fixture
def org(salesforce_server):
    return salesforce_server


@pytest.fixture
def run(apps, org):
    config = CONFIG % (org.username, org.password, org.security_token)
    return lambda body: apps.run(body, config, properties={SETTING: org.url})


def query(text, params="{}", element="query", holder="salesforce-query"):
    return (
        f'<salesforce:{element} config-ref="sf"><salesforce:{holder}>{text}</salesforce:{holder}>'
        f"<salesforce:parameters>#[{params}]</salesforce:parameters></salesforce:{element}>"
    )


def bulk(element, more):
    return f'<salesforce:{element} config-ref="sf" {more}/>'


def test_another_org_may_come_with_its_login_in_the_url_or_the_environment(apps, org, monkeypatch):
    org.insert("Account", [{"Name": "a"}])
    body, config = query("SELECT Name FROM Account") + log("#[payload.Name]"), CONFIG % ("x", "y", "z")
    url = org.url.replace("//", f"//{quote(org.username)}:{org.password}{org.security_token}@")
    assert apps.says(body, config, properties={SETTING: url}) == ["[a]"]
    for name, value in org.environment.items():
        monkeypatch.setenv(name, value)
    assert apps.says(body, config, properties={SETTING: org.url}) == ["[a]"]


def test_fields_come_in_the_order_of_javas_hash_map(apps, org, run):
    org.insert("Account", [{"Name": "a"}])
    run(query("SELECT Name, LastModifiedDate, BillingCity FROM Account") + log("#[namesOf(payload[0])]"))
    assert apps.logged == ["[LastModifiedDate, BillingCity, Id, type, Name]"]


def test_values_are_text_and_a_record_has_an_id_and_a_type(apps, org, run):
    org.insert("Account", [{"Name": "a", "NumberOfEmployees": 5, "AnnualRevenue": 139_000_000}])
    run(
        query("SELECT NumberOfEmployees, AnnualRevenue, IsDeleted, Phone FROM Account")
        + log("#[output json indent=false --- payload[0]]")
    )
    assert apps.logged == [
        (
            '{"IsDeleted": "false","Phone": null,"NumberOfEmployees": "5",'
            '"Id": null,"type": "Account","AnnualRevenue": "1.39E8"}'
        )
    ]


@pytest.mark.parametrize(
    ("condition", "value", "found"),
    [
        ("CreatedDate > :v", "(now() - |PT2H|) as String", 3),
        ("Name = ':v'", '"O\'Neil"', 1),
        ("Name = ':v'", '"O\\\\\'Neil"', 1),
        ("Name IN (':v')", '["O\'Neil", "b"] joinBy "\',\'"', 2),
        ("Name = ':v'", "\"x' OR Name != 'x\"", 0),
        ("Name IN (':v')", "\"x') OR Name NOT IN ('x\"", 0),
    ],
)
def test_a_parameter_means_what_it_does_in_mule_but_stays_in_its_string(
    apps, org, run, condition, value, found
):
    org.insert("Account", [{"Name": name} for name in ("O'Neil", "b", "c")])
    run(query(f"SELECT Id FROM Account WHERE {condition}", f"{{v: {value}}}") + log("#[sizeOf(payload)]"))
    assert apps.logged == [str(found)]


def test_a_search_gives_records_with_their_types(apps, org, run):
    asked = []

    def search(request, base):
        asked.append(request.query["q"])
        return json_reply({"searchRecords": [{"attributes": {"type": "Lead"}, "Id": "00Q1", "Age__c": 3}]})

    org._routes.insert(0, ("query", "GET", "search", search))
    find = query("FIND { :what } RETURNING Lead(Id)", "{what: '\"a\" OR b}'}", "search", "search-string")
    run(find + log("#[payload.searchRecords.record]"))
    assert (asked, apps.logged) == (
        ['FIND { "a" OR b\\} } RETURNING Lead(Id)'],
        ["[{Age__c=3, Id=00Q1, type=Lead}]"],
    )


def test_a_bulk_job_has_a_state_and_results(apps, run):
    body = transform("[{Name: 'a, b', Phone: '1'}, {Name: null, Phone: '2'}]", "csv")
    body += bulk("create-job-bulk-api-v2", 'objectType="Account" operation="insert"') + variable(
        "id", "payload.id"
    )
    body += bulk("get-job-state-bulk-api-v2", 'id="#[vars.id]"') + log(
        "#[payload.state] #[payload.numberRecordsFailed]"
    )
    body += bulk("retrieve-job-successful-results-bulk-v2", 'id="#[vars.id]"') + log(
        "#[payload.created] #[payload.originalFields]"
    )
    body += bulk("retrieve-job-failed-results-bulk-v2", 'id="#[vars.id]"') + log(
        "#[payload[0].errorMessage[0 to 21]] #[payload.originalFields.Phone]"
    )
    run(body)
    assert apps.logged == ["JobComplete 1", "[true] [{Name=a, b, Phone=1}]", "REQUIRED_FIELD_MISSING [2]"]


def test_in_bulk_csv_na_is_null_an_empty_cell_changes_nothing_and_a_dotted_name_is_a_lookup(apps, org, run):
    [account] = org.insert("Account", [{"Name": "a", "External_Id__c": "A1"}])
    org.insert("Contact", [{"LastName": "x", "Phone": "1", "Title": "Dr", "External_Id__c": "C1"}])
    apps.file("in.txt", "External_Id__c;Phone;Title;Account.External_Id__c\nC1;#N/A;;A1\n")
    how = (
        'objectType="Contact" operation="upsert" '
        'externalIdFieldName="External_Id__c" columnDelimiter="SEMICOLON"'
    )
    run('<file:read path="in.txt"/>' + bulk("create-job-bulk-api-v2", how))
    [contact] = org.records("Contact")
    assert (contact["Phone"], contact["Title"], contact["AccountId"]) == (None, "Dr", account)


def test_a_row_that_a_bulk_job_refuses_fails_its_record(org, run):
    create = transform("payload", "csv") + bulk(
        "create-job-bulk-api-v2", 'objectType="Account" operation="insert"'
    )
    rows = "[{Name: '', Phone: '1'}, {Name: 'b', Phone: '2'}, {Name: 'c', Phone: '3'}]"
    [result] = run(payload(rows) + job(step("s", aggregator(create))))
    assert [each.number for each in result.failures()] == [1] and len(org.records("Account")) == 2


def test_a_query_job_gives_its_rows(apps, org, run):
    org.insert("Account", [{"Name": "a"}])
    body = bulk("create-query-job-bulk-api-v2", 'query="SELECT Name FROM Account"')
    body += bulk("get-query-job-info-bulk-api-v2", 'id="#[payload.id]"') + log("#[payload.state]")
    run(body + bulk("get-query-job-results-bulk-api-v2", 'id="#[payload.id]"') + LOG)
    assert apps.logged == ["JobComplete", "[{Name=a}]"]


def test_mule_3_may_write_its_records_out_and_a_refusal_outside_a_commit_is_logged(apps, org, caplog):
    config = (
        f'<sfdc:config name="sf" username="{org.username}" '
        f'password="{org.password}{org.security_token}" url="{org.soap_url}"/>'
    )
    one = '<sfdc:object><sfdc:object key="Name">#[payload]</sfdc:object></sfdc:object>'
    many = (
        '<sfdc:objects><sfdc:object><sfdc:inner-object key="Phone">1</sfdc:inner-object>'
        "</sfdc:object></sfdc:objects>"
    )
    body = payload("'a'") + f'<sfdc:create-single config-ref="sf" type="Account">{one}</sfdc:create-single>'
    body += f'<sfdc:create config-ref="sf" type="Account">{many}</sfdc:create>' + log("#[payload[0].success]")
    assert apps.says(body, config, version=3) == ["false"] and "refused 1 of 1" in caplog.text
    assert [each["Name"] for each in org.records("Account")] == ["a"]
