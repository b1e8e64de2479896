import json
from decimal import Decimal
from unittest import mock

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from hinny.formats import limits, text
from hinny.model.errors import InputError
from tests.formats.reading import outcomes, records, written

TWO = [{"id": 1}, {"id": 2}]


@pytest.mark.parametrize(
    ("data", "options"),
    [
        (json.dumps(TWO), {}),
        (json.dumps(TWO).encode("utf-8-sig"), {}),
        (json.dumps(TWO, indent=2).encode("utf-16"), {}),
        ('{"id": 1}\n{"id": 2}\n', {}),
        (json.dumps({"count": 2, "tags": ["a"], "errors": [], "data": {"odd.key": TWO}}), {}),
        (json.dumps({"other": [{}], "data": {"items": TWO}}), {"record_path": "data.items"}),
        (json.dumps([{"lines": TWO[:1]}, {}, {"lines": TWO[1:]}]), {"record_path": "lines"}),
    ],
)
def test_the_records_of_a_json_file_are_found(data, options):
    assert records(data, "json", **options) == TWO


def test_an_object_without_a_list_of_objects_is_one_record():
    assert records('{"id": 1, "tags": ["a"]}', "json") == [{"id": 1, "tags": ["a"]}]
    assert records('{"lines": [{}]}', "json", record_path=".") == [{"lines": [{}]}]


@pytest.mark.parametrize("data", ["[]", '{"data": []}', '{"count": 0, "items": []}'])
def test_an_empty_list_has_no_records(data):
    assert records(data, "json") == []


def test_records_know_their_line_and_numbers_are_exact():
    assert outcomes('[\n  {"a": 0.10},\n\n  {"a":\n 123456789012345678901234567890}\n]', "json") == [
        (2, {"a": Decimal("0.10")}, None),
        (4, {"a": 123456789012345678901234567890}, None),
    ]


@pytest.mark.parametrize(
    ("data", "options", "message"),
    [
        ('{"data": {"rows": []}}', {"record_path": "data.items"}, "matches nothing. 'data' has: rows."),
        ('{"data": null}', {"record_path": "data"}, "single value"),
        ('{"a": [{}], "b": [{}]}', {}, "Pass record_path='a' or 'b'"),
        ('{"name": "Ann", "tags": []}', {}, "Pass record_path='tags', or '.'"),
        ('{"id": 1, "lines": [{"n": 1}]}', {}, "Pass record_path='lines', or '.'"),
        ('[{"id": 1},\n{"id": 2}', {}, "line 2: not JSON"),
        ('[{"id": 1},\n{"id": }]', {}, "line 2: not JSON"),
        ('[{"id": 1}]]', {}, "not JSON"),
        ("", {}, "is empty"),
        ("[" * 100_000, {}, "100 levels"),
        ('{"a":' * 100_000, {}, "100 levels"),
        ('["' + "x" * (limits.MAX_RECORD + 1) + '"]', {}, "16,777,216 characters"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_a_json_file_that_cannot_be_read_says_why(data, options, message):
    with pytest.raises(InputError, match=message):
        records(data, "json", **options)


@pytest.mark.parametrize(
    ("bad", "message"),
    [
        ('{"a": 1, "a": 2}', "two fields are named 'a'"),
        ("[" * 101 + "]" * 101, "100 levels"),
        ("1" * 5000, "digits"),
    ],
    ids=["twice", "deep", "long"],
)
@pytest.mark.parametrize(("format", "frame"), [("json", "[1,\n%s,\n3]"), ("jsonl", "1\n%s\n3")])
def test_a_well_formed_but_unfit_record_fails_alone(bad, message, format, frame):
    first, second, third = outcomes(frame % bad, format)
    assert (first, second[:2], third) == ((1, 1, None), (2, bad), (3, 3, None))
    assert message in second[2]


def test_a_broken_json_line_fails_alone():
    assert outcomes('{"a": "\u2028"}\r\n\n{"a": \n[1]\n', "jsonl") == [
        (1, {"a": "\u2028"}, None),
        (3, '{"a": ', "tx.jsonl line 3: not JSON: Expecting value at column 7."),
        (4, [1], None),
    ]


@pytest.mark.parametrize("indent", [None, 2])
def test_an_array_is_read_though_its_file_is_called_jsonl(indent):
    assert records(json.dumps(TWO, indent=indent), "jsonl") == TWO


values = st.recursive(
    st.none()
    | st.booleans()
    | st.integers()
    | st.decimals(allow_nan=False, allow_infinity=False)
    | st.text(),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text(max_size=3), inner, max_size=3),
    max_leaves=8,
)


@settings(max_examples=100, derandomize=True, deadline=None)
@given(st.lists(values.map(lambda value: {"v": value}), max_size=4), st.integers(1, 40))
def test_what_is_written_is_json_and_comes_back_whatever_the_size_of_blocks(payloads, block):
    assert json.loads(written(payloads, "json"), parse_float=Decimal) == payloads
    with mock.patch.object(text, "BLOCK", block):
        for format in ("json", "jsonl"):
            assert records(written(payloads, format), format, encoding="utf-8") == payloads


@pytest.mark.parametrize(
    "data",
    [
        {"order_id": 7, "items": TWO},
        {"customer": "Ann", "lines": TWO},
        {"invoiceNumber": "7", "rows": TWO},
        {"orders": [], "links": TWO},
    ],
    ids=str,
)
def test_a_list_that_may_be_a_part_of_one_record_is_not_taken_for_the_records(data):
    with pytest.raises(InputError, match="record_path="):
        records(json.dumps(data), "json")


@pytest.mark.parametrize(
    "data",
    [
        {"totalSize": 2, "done": True, "records": TWO},
        {"type": "FeatureCollection", "features": TWO},
        {"exported_at": "today", "meta": {"by": "shop"}, "customers": TWO},
    ],
    ids=str,
)
def test_what_only_describes_a_list_does_not_hide_it(data):
    assert records(json.dumps(data), "json") == TWO


def test_a_number_out_of_range_fails_alone():
    for format, data in [("json", "[1e99999999999999999999, 2]"), ("jsonl", "1e99999999999999999999\n2")]:
        first, second = outcomes(data, format)
        assert "out of range" in first[2] and second[1:] == (2, None)
