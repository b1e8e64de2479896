import pytest

from hinny.connectors import http
from hinny.connectors.http import blame
from hinny.model.call import Group
from hinny.model.errors import BadRecord, InputError, Misconfigured, OutcomeUnknown, Unavailable
from tests.http.calls import in_step

ROWS = [{"id": number} for number in range(7)]


def page(request, param="at"):
    start = int(request.query.get(param, 0))
    return ROWS[start : start + 3], start + 3 if start + 3 < len(ROWS) else None


def with_link_header(request):
    rows, more = page(request)
    return 200, rows, {"Link": f'</x?at=0>; rel="first", </x?at={more}>; rel="next"' if more else ""}


def with_next_field(request):
    rows, more = page(request)
    return {"data": rows, "links": {"next": more and f"?at={more}"}}


def with_cursor(request):
    rows, more = page(request, "cursor")
    return {"result": {"rows": rows}, "next_cursor": more}


@pytest.mark.parametrize(
    ("answer", "options"),
    [
        (with_link_header, {}),
        (with_next_field, {}),
        (with_next_field, {"paging": http.NextLink("links.next"), "records": "data"}),
        (with_cursor, {"paging": http.Cursor("next_cursor"), "records": "result.rows"}),
        (lambda request: page(request, "offset")[0], {"paging": http.Offset(), "params": {"limit": 100}}),
        (lambda request: ROWS[int(request.query["page"]) * 2 - 2 :][:2], {"paging": http.PageNumber()}),
    ],
)
def test_every_page_is_read_each_time(web, answer, options):
    server = web(answer)
    source = http.read(f"{server.url}/x", **options)
    assert not server.requests
    assert list(source) == list(source) == ROWS


@pytest.mark.parametrize(
    ("answer", "options", "message"),
    [
        (with_cursor, {"records": "result.rows"}, "more pages.*next_cursor"),
        (with_cursor, {"records": "result.rows", "paging": http.Cursor("nxt")}, "more pages"),
        (lambda request: {"items": ROWS, "total": 70}, {}, "more pages.*total"),
        (lambda request: {"items": ROWS, "NextToken": "x"}, {}, "more pages.*NextToken"),
        (lambda request: {"items": ROWS, "next_page_token": "x"}, {}, "more pages"),
        (lambda request: {"values": ROWS, "isLast": False}, {}, "more pages.*isLast"),
        (lambda request: {"data": ROWS, "meta": {"pagination": {"total_pages": 2}}}, {}, "more pages"),
        (lambda request: {"nodes": ROWS, "pageInfo": {"hasNextPage": True}}, {}, "more pages"),
        (lambda request: (200, ROWS, {"X-Total-Count": 70}), {}, "more pages.*X-Total-Count"),
        (lambda request: (200, ROWS, {"X-Next-Page": 2}), {}, "more pages.*X-Next-Page"),
        (with_next_field, {"records": "rows"}, "no list at 'rows'.*data, links"),
        (lambda request: ROWS, {"paging": http.Offset("skip")}, "same page again"),
        (lambda request: {"data": [], "next": "/"}, {}, "same page again"),
        (lambda request: (200, b"<html>"), {}, "not JSON"),
    ],
)
def test_a_partial_or_endless_read_is_an_error(web, answer, options, message):
    with pytest.raises(InputError, match=message):
        list(http.read(web(answer).url, "/", **options))


def test_a_page_that_says_it_is_the_only_one_is_read(web):
    page = {"data": ROWS, "total": 7, "total_pages": 1, "next": None, "next_update": "soon", "last": True}
    assert list(http.read(web(lambda request: (200, page, {"X-Next-Page": ""})).url)) == ROWS


def test_a_source_waits_out_an_outage_between_pages(web):
    server = web(lambda request: (503, {}) if len(server.requests) == 2 else with_next_field(request))
    assert list(http.read(server.url)) == ROWS


def test_a_next_link_takes_no_credentials_to_another_host(web):
    other = web(lambda request: [2])
    server = web(lambda request: {"data": [1], "next": f"{other.url}/more"})
    client = http.Client(server.url, auth=http.Bearer("t0ken!"))
    assert list(http.read(client, headers={"X-Key": "k"})) == [1, 2]
    assert not any(name in other.requests[0].headers for name in ("Authorization", "X-Key"))


def write(sink, payloads):
    with in_step(group=Group("g")):
        return sink.write(payloads, [])


def all_or_nothing(stored, status=422):
    def answer(request):
        if any(number < 0 for number in request.json):
            return status, {"error": "negative"}
        stored.extend(request.json)
        return [{"id": number} for number in request.json]

    return answer


@pytest.mark.parametrize("numbers", [[1, -2, -3, 4], [-1, 2, 3], [1, 2, -3], [-1, -2]])
def test_a_refused_group_is_split_until_the_bad_records_stand_alone(web, numbers):
    stored = []
    server = web(all_or_nothing(stored))
    outcomes = write(http.write(server.url), numbers)
    assert stored == [number for number in numbers if number > 0]
    for number, outcome in zip(numbers, outcomes, strict=True):
        assert outcome == {"id": number} if number > 0 else isinstance(outcome, http.Rejected)
    assert len({each.headers["Idempotency-Key"] for each in server.requests}) == len(server.requests)


def test_an_outage_while_splitting_repeats_nothing(web):
    stored = []
    answer = all_or_nothing(stored)
    server = web(lambda request: (503, {}) if len(server.requests) == 3 else answer(request))
    sink = http.write(server.url)
    with pytest.raises(Unavailable):
        write(sink, [1, 2, -3, 4])
    assert write(sink, [1, 2, -3, 4])[0] == {"id": 1}
    assert stored == [1, 2, 4]


def test_a_record_that_crashes_the_service_is_isolated_but_an_outage_is_not(web, monkeypatch):
    monkeypatch.setattr(blame, "GUESS_AFTER_SECONDS", 0)
    stored = []
    sink = http.write(web(all_or_nothing(stored, 500)).url)
    with pytest.raises(Unavailable):
        write(sink, [1, 2, -3, 4, 5])
    assert isinstance(write(sink, [1, 2, -3, 4, 5])[2], http.ServerError)
    assert stored == [1, 2, 4, 5]
    for _ in range(3):
        with pytest.raises(Unavailable):
            write(sink, [-1] * 5)


def test_entries_of_the_answer_fail_their_own_records(web):
    server = web(lambda request: {"out": [{"why": n == 2 and "too big"} for n in request.json["rows"]]})
    first, unsendable, second = write(
        http.write(server.url, wrap="rows", results="out", error="why"), [1, {1j}, 2]
    )
    assert first == {"why": False}
    assert isinstance(unsendable, BadRecord) and "too big" in str(second)


def test_an_answer_that_hides_partial_failure_is_no_success(web):
    (outcome,) = write(http.write(web(lambda request: (207, [{"status": 400}])).url), [1])
    assert isinstance(outcome, OutcomeUnknown)


def test_a_wrong_address_fails_no_record(web):
    with pytest.raises(Misconfigured):
        write(http.write(web(lambda request: (404, {})).url), [1, 2])
