"""Cache and Idempotent Message Validator."""

import time

from hinny.engine import Notes
from tests.mule.apps import FAIL, LOG, counts, handled, job, log, payload, step, variable, when

STRATEGY = (
    '<ee:object-store-caching-strategy name="c" keyGenerationExpression="#[payload.k]">'
    '<os:private-object-store alias="kept" %s/></ee:object-store-caching-strategy>'
)
WORK = log("worked") + payload("payload.n")
CACHED = f'<ee:cache cachingStrategy-ref="c">{WORK}</ee:cache>'


def test_records_with_one_payload_share_one_call(apps, web):
    server = web(lambda request: (200, {"rate": 2}))
    cache = f'<ee:cache><http:request url="{server.url}"/></ee:cache>' + log(
        "#[payload.rate] #[attributes.statusCode]"
    )
    said = apps.says(payload("(1 to 40) map ($ mod 2)") + job(step("s", cache), more='blockSize="1"'))
    assert said == ["2 200"] * 40 and len(server.requests) == 2


def test_a_strategy_gives_the_key_and_a_store_that_outlives_the_run(apps):
    bodies = [payload(f"{{k: 'a', n: {n}}}") + CACHED + LOG for n in (1, 2, 3)]
    bodies[2] = '<ee:invalidate-cache cachingStrategy-ref="c"/>' + bodies[2]
    assert [apps.says(body, STRATEGY % "") for body in bodies] == [["worked", "1"], ["1"], ["worked", "3"]]


def test_an_entry_expires_or_is_invalidated_by_its_key(apps):
    one, strategy = payload("{k: 'a', n: 1}"), STRATEGY % 'entryTtl="200" entryTtlUnit="MILLISECONDS"'
    forget = one + '<ee:invalidate-key cachingStrategy-ref="c"/>'
    assert apps.says(one + CACHED + forget + CACHED, strategy) == ["worked"] * 2
    time.sleep(0.21)
    assert apps.says(one + CACHED, strategy) == ["worked"]


def test_neither_an_error_nor_a_filtered_message_is_cached(apps):
    body = log("#[payload]") + when("payload == 1", FAIL)
    cache = handled(f'<ee:cache filterExpression="#[payload != 2]">{body}</ee:cache>', "")
    assert apps.says(payload("[1, 1, 2, 2, 3, 3]") + f"<foreach>{cache}</foreach>") == list("11223")


def test_a_repeated_id_fails_its_record(apps):
    [result] = apps.run(
        payload("[1, 2, 1]") + job(step("s", '<idempotent-message-validator idExpression="#[payload]"/>'))
    )
    assert [(each.number, each.errors[0].type) for each in result.failures()] == [
        (3, "MULE:DUPLICATE_MESSAGE")
    ]


def test_a_record_that_is_tried_again_is_no_duplicate_of_itself_but_the_next_run_is(apps, web):
    answers = iter([503, 200])
    server = web(lambda request: (next(answers), {}))
    body = '<idempotent-message-validator idExpression="#[payload]" objectStore="seen"/>'
    body = payload("[1]") + job(step("s", f'{body}<http:request url="{server.url}"/>'))
    results = [apps.run(body, '<os:object-store name="seen"/>')[0] for _ in range(2)]
    assert list(map(counts, results)) == [(1, 0, 0), (0, 1, 0)] and len(server.requests) == 2


def test_a_handler_takes_the_duplicate_in_a_flow(apps):
    check = handled(
        '<idempotent-message-validator idExpression="#[vars.id]"/>' + LOG,
        log("again"),
        more='type="DUPLICATE_MESSAGE"',
    )
    body = payload("['a', 'b', 'a']") + f"<foreach>{variable('id', 'payload')}{check}</foreach>"
    assert apps.says(body) == ["a", "b", "again"]


def test_expired_entries_leave_the_home(apps):
    store = '<os:object-store name="s" entryTtl="1" entryTtlUnit="MILLISECONDS"/>'
    for key in "ab":
        apps.run(payload("1") + f'<os:store objectStore="s" key="{key}"/>', store)
    assert list(Notes(None, "app").under("store ")) == ["store s\nb"]
