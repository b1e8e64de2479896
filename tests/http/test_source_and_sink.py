import pytest

from hinny.connectors import http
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
        (with_link_header, {"paging": http.Cursor("token")}, "more pages.*next link"),
        (lambda request: {**with_next_field(request), "total": 70}, {}, "gave 7 records"),
        (with_next_field, {"records": "rows"}, "no list at 'rows'.*data, links"),
        (lambda request: ROWS, {"paging": http.Offset("skip")}, "same page again"),
        (lambda request: {"data": [], "next": "/"}, {}, "same page again"),
        (lambda request: (200, b"<html>"), {}, "not JSON"),
    ],
)
def test_a_partial_or_endless_read_is_an_error(web, answer, options, message):
    with pytest.raises(InputError, match=message):
        list(http.read(web(answer).url, "/", **options))


def with_field(name):
    def answer(request):
        rows, more = page(request, "cursor")
        return {"data": rows, "meta": {name: str(more)} if more else {}}

    return answer


@pytest.mark.parametrize(
    ("name", "paging"),
    [
        ("after", http.Cursor("meta.afer")),
        ("after", http.Cursor("after")),
        ("after", http.Cursor("mta.after")),
        ("after", http.Cursor("next")),
        ("after", None),
        ("resume_from", http.Cursor("meta.resumeFrom")),
        ("forward", http.NextLink("meta.foward")),
    ],
)
def test_a_misspelt_cursor_is_an_error_that_names_the_likely_one(web, name, paging):
    server = web(with_field(name))
    with pytest.raises(InputError, match=f"more pages, to judge by its 'meta.{name}'"):
        list(http.read(server.url, paging=paging))
    assert list(http.read(server.url, paging=http.Cursor(f"meta.{name}"))) == ROWS


@pytest.mark.parametrize(
    ("rest", "paging"),
    [
        ({"kind": "list", "request_id": "a1"}, http.Cursor("nextPageToken")),
        ({"paging": {"cursors": {"after": "x"}}}, http.NextLink("paging.next")),
        ({"pageInfo": {"endCursor": "x", "hasNextPage": False}}, None),
    ],
)
def test_an_only_page_may_leave_its_cursor_out(web, rest, paging):
    assert list(http.read(web(lambda request: {"data": ROWS, **rest}).url, paging=paging)) == ROWS


def test_a_later_page_that_has_more_but_no_cursor_is_an_error(web):
    server = web(lambda r: {"data": [r.query], "has_more": True, **({} if r.query else {"after": "x"})})
    with pytest.raises(InputError, match="has_more"):
        list(http.read(server.url, paging=http.Cursor("after")))


@pytest.mark.parametrize("field", ["id", "data.-1.id"])
@pytest.mark.parametrize("tells", [False, True])
def test_the_cursor_may_be_the_last_records_id(web, field, tells):
    def answer(request):
        rows = ROWS[int(request.query.get("after", -1)) + 1 :]
        return {"data": rows[:3], **({"has_more": len(rows) > 3} if tells else {})}

    server = web(answer)
    assert list(http.read(server.url, paging=http.Cursor(field, param="after"))) == ROWS
    assert len(server.requests) == (3 if tells else 4)


def test_a_last_record_without_an_id_does_not_end_the_read(web):
    server = web(lambda request: [{"name": "no id"}] if request.query else ROWS)
    with pytest.raises(InputError, match="last record"):
        list(http.read(server.url, paging=http.Cursor("id")))


def numbered(past_the_end, rows=ROWS, first=1, **facts):
    def answer(request):
        start = (int(request.query["page"]) - first) * 3
        if start >= len(rows) and past_the_end != "last page":
            return past_the_end, {"data": []}
        return {"data": rows[min(start, (len(rows) - 1) // 3 * 3) :][:3], **facts}

    return answer


@pytest.mark.parametrize(
    ("past_the_end", "rows", "facts"),
    [
        *[(404, ROWS, {}), (400, ROWS, {}), (404, ROWS, {"count": 3}), (404, ROWS, {"total": 3})],
        *[(500, ROWS, {"total": 7}), (500, ROWS, {"meta": {"total_pages": 3}}), (500, ROWS, {"count": 7})],
        *[("last page", ROWS, {"total": 7}), ("last page", ROWS[:2], {"total": 2})],
    ],
)
def test_numbered_pages_end_at_a_refusal_or_at_the_stated_total(web, past_the_end, rows, facts):
    server = web(numbered(past_the_end, rows, **facts))
    assert list(http.read(server.url, paging=http.PageNumber(), patience=0)) == rows


@pytest.mark.parametrize(
    ("answer", "message"),
    [
        (numbered(400, total=70), "answered 400"),
        (numbered(404, has_more=True), "answered 404"),
        (numbered(404, []), "answered 404"),
        (numbered(200, total=70), "gave 7 records, but says that it has 70"),
        (numbered(200, first=0, total=7), "gave 4 records.*start="),
        (numbered("last page", ROWS[:3], count=3), "same page again"),
    ],
)
def test_numbered_pages_that_end_too_soon_are_an_error(web, answer, message):
    with pytest.raises(InputError, match=message):
        list(http.read(web(answer).url, paging=http.PageNumber()))


def test_a_total_that_is_an_estimate_can_be_ignored(web):
    assert (
        list(http.read(web(numbered(400, total=70)).url, paging=http.PageNumber(), trust_total=False)) == ROWS
    )


def test_a_page_that_says_it_is_the_only_one_is_read(web):
    page = {"data": ROWS, "total": 7, "total_pages": 1, "next": None, "next_update": "soon", "last": True}
    assert list(http.read(web(lambda request: (200, page, {"X-Next-Page": ""})).url)) == ROWS


@pytest.mark.parametrize("status", [500, 503])
def test_a_source_waits_out_an_outage_between_pages(web, status):
    server = web(lambda request: (status, {}) if len(server.requests) in (2, 5) else with_next_field(request))
    assert list(http.read(server.url)) == ROWS
    with pytest.raises(Unavailable):
        list(http.read(server.url, patience=0))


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


@pytest.mark.parametrize("status", [500, 503])
def test_an_outage_while_splitting_repeats_nothing(web, status):
    stored = []
    answer = all_or_nothing(stored)
    server = web(lambda request: (status, {}) if len(server.requests) == 3 else answer(request))
    sink = http.write(server.url)
    with pytest.raises(Unavailable):
        write(sink, [1, 2, -3, 4])
    assert write(sink, [1, 2, -3, 4])[0] == {"id": 1}
    assert stored == [1, 2, 4]
    assert len({each.headers["Idempotency-Key"] for each in server.requests[2:4]}) == 1


def test_a_group_that_may_have_been_stored_is_sent_again_whole_and_with_its_key(web):
    server = web(lambda request: (500, {}))
    sink = http.write(server.url)
    for _ in range(3):
        with pytest.raises(http.ServerError) as raised:
            write(sink, [1, 2, 3])
        assert raised.value.maybe_outage and raised.value.maybe_sent
    assert [(each.json, each.headers["Idempotency-Key"]) for each in server.requests] == [
        ([1, 2, 3], "g-1")
    ] * 3


def test_a_part_of_a_split_group_that_keeps_getting_500_holds_up_no_other(web):
    stored = []
    answer = all_or_nothing(stored)
    sink = http.write(web(lambda request: (500, {}) if request.json == [3] else answer(request)).url)
    with pytest.raises(Unavailable):
        write(sink, [1, 2, 3, -4])
    outcomes = write(sink, [1, 2, 3, -4])
    assert ([getattr(each, "maybe_outage", None) for each in outcomes], stored) == (
        [None, None, True, False],
        [1, 2],
    )


def shuffled(request):
    """Answers in reverse, with ids as text, and refuses the record with the id 1."""
    return [{"id": str(row["id"]), "error": row["id"] == 1 and "no"} for row in reversed(request.json)]


def test_answers_are_tied_to_their_records_by_a_field(web):
    outcomes = write(http.write(web(shuffled).url, match="id"), [*ROWS[1:4], {"name": "no id"}])
    assert [str(each) for each in outcomes] == [
        "The service refused the record: no",
        *(str({"id": id, "error": False}) for id in "23"),
        "The record has no id, by which match= finds its answer.",
    ]


def test_a_record_that_the_answer_leaves_out_is_in_doubt(web):
    sink = http.write(web(lambda request: [{"id": 2}, {"id": 0}]).url, match="id")
    first, second, third = write(sink, ROWS[:3])
    assert (first, type(second), third) == ({"id": 0}, OutcomeUnknown, {"id": 2})


def test_answers_in_another_order_are_not_tied_by_position(web):
    outcomes = write(http.write(web(shuffled).url), ROWS[1:4])
    assert all(isinstance(each, OutcomeUnknown) and 'match="id"' in str(each) for each in outcomes)


def test_ids_in_their_order_outweigh_a_field_that_the_service_has_changed(web):
    entries = [{"id": 1, "flag": False}, {"id": 2, "flag": True}]
    sink = http.write(web(lambda request: entries).url)
    assert write(sink, [{"id": 1, "flag": True}, {"id": 2, "flag": False}]) == entries


def test_ids_that_the_service_gives_out_itself_are_no_sign_of_another_order(web):
    entries = [{"id": id} for id in (2, 3, 4)]
    assert write(http.write(web(lambda request: entries).url), ROWS[1:4]) == entries


def test_entries_of_the_answer_fail_their_own_records(web):
    server = web(lambda request: {"out": [{"why": n == 2 and "too big"} for n in request.json["rows"]]})
    first, unsendable, second = write(
        http.write(server.url, wrap="rows", results="out", error="why"), [1, {1j}, 2]
    )
    assert first == {"why": False}
    assert isinstance(unsendable, BadRecord) and "too big" in str(second)


@pytest.mark.parametrize(
    "answer",
    [
        (207, [{"status": 400}]),
        {"errors": True},
        {"out": [{"error": "no"}]},
        [{"error": "no"}],
        {"failed": 1},
    ],
)
def test_an_answer_that_hides_partial_failure_is_no_success(web, answer):
    outcomes = write(http.write(web(lambda request: answer).url), [1, 2])
    assert [type(each) for each in outcomes] == [OutcomeUnknown] * 2
    assert write(http.write(web(lambda request: {"errors": [], "failed": 0}).url), [1]) == [None]


def test_a_wrong_address_fails_no_record(web):
    with pytest.raises(Misconfigured):
        write(http.write(web(lambda request: (404, {})).url), [1, 2])


@pytest.mark.parametrize("paging", [http.PageNumber("at", start=0), http.Offset("at")])
def test_an_empty_page_that_speaks_of_more_is_not_taken_for_the_end(web, paging):
    service = web(lambda request: {"data": ROWS[:1] if request.query["at"] == "0" else [], "has_more": True})
    with pytest.raises(InputError, match="has_more"):
        list(http.read(service.url, paging=paging))
    assert list(http.read(service.url, paging=paging, trust_total=False)) == ROWS[:1]


def test_a_group_is_not_halved_while_the_service_is_still_at_work_on_its_key(web):
    service = web(lambda request: service.HANG_UP if len(service.requests) == 1 else (409, {}))
    sink = http.write(service.url)
    with in_step(group=Group("g")), pytest.raises(Unavailable):
        sink.write(ROWS, [])
    with in_step(group=Group("g", maybe_sent=True)):
        assert [type(each) for each in sink.write(ROWS, [])] == [OutcomeUnknown] * len(ROWS)
    assert {each.headers["Idempotency-Key"] for each in service.requests} == {"g-1"}
