"""An error that may be the service's fault or the record's is judged by the step's other calls."""

from dataclasses import replace

import pytest

from hinny.mule.elements import batch
from tests.mule.apps import DB, aggregator, counts, job, payload, statement, step
from tests.servers.web import Web

pytestmark = pytest.mark.parametrize("fault", [(502, {}), Web.HANG_UP], ids=["502", "lost connection"])


@pytest.fixture
def run(apps, web, monkeypatch):
    def run(answer, wait=60, records="1 to 5", wrap=str):
        plan = batch.Plan
        monkeypatch.setattr(batch, "Plan", lambda **given: replace(plan(**given), outage_wait=wait))
        server = web(answer)
        call = (
            payload("output application/json --- payload")
            + f'<http:request method="POST" url="{server.url}"/>'
        )
        [result] = apps.run(payload(records) + job(step("a", wrap(call))), DB)
        return result

    return run


def test_a_record_that_alone_gets_it_fails_with_the_type_that_mule_has_for_it(run, fault):
    result = run(lambda request: fault if request.json == 3 else {})
    expected = "HTTP:CONNECTIVITY" if fault is Web.HANG_UP else "HTTP:BAD_GATEWAY"
    assert [(each.number, each.errors[0].type) for each in result.failures()] == [(3, expected)]
    assert counts(result) == (4, 1, 0)


def test_so_does_a_group_and_what_it_had_written_is_not_written_again(run, fault, apps):
    apps.sql("CREATE TABLE t (n)")
    insert = statement('insert target="done"', "INSERT INTO t VALUES (:n)", "{n: sizeOf(payload)}")
    result = run(
        lambda request: fault if 3 in request.json else {},
        wrap=lambda it: aggregator(insert + it, 'size="2"'),
    )
    assert [each.number for each in result.failures()] == [3, 4]
    assert apps.sql("SELECT sum(n) FROM t") == [(5,)]


def test_while_every_call_gets_it_no_record_fails(run, fault):
    faults = iter([fault] * 6)
    assert counts(run(lambda request: next(faults, {}))) == (5, 0, 0)


def test_an_outage_that_lasts_interrupts_the_instance(run, fault):
    result = run(lambda request: fault, wait=0.2, records="1 to 500")
    assert (result.status, counts(result)) == ("interrupted", (0, 0, 500))


def test_one_record_cannot_hold_the_job_up_for_good(run, fault):
    assert counts(run(lambda request: fault, wait=0.2, records="[1]")) == (0, 1, 0)
