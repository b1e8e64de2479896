import csv
import io
import random
from dataclasses import dataclass
from datetime import date, datetime
from decimal import Decimal

import numpy
import pandas
import pydantic
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from hinny.formats.safe import escape
from hinny.model.errors import BadRecord
from tests.formats.reading import records, written

FORMATS = ["csv", "tsv", "json", "jsonl", "xml", "xlsx", "parquet"]


@dataclass
class Tx:
    id: int
    amount: Decimal


def test_values_become_text():
    row = {"n": None, "b": True, "d": date(2026, 3, 1), "x": Decimal("1E+3"), "j": {"k": [1]}, "y": b"\0"}
    assert written([row]) == b'n,b,d,x,j,y\n,true,2026-03-01,1000,"{""k"": [1]}",AA==\n'


def test_keys_are_matched_to_columns_and_a_missing_one_is_empty():
    payloads = [Tx(1, Decimal("5.10")), {"amount": 6, "id": 2}, {"id": 3}, (4, 7)]
    assert written(payloads, "tsv", newline="\r\n") == b"id\tamount\r\n1\t5.10\r\n2\t6\r\n3\t\r\n4\t7\r\n"


def test_a_key_that_comes_late_gets_its_column():
    payloads = [{"a": "x\ny"}, {"b": "2"}, {"c": "3", "a": "1"}]
    assert written(payloads) == b'a,b,c\n"x\ny",,\n,2,\n1,,3\n'
    assert records(written(payloads, "xlsx"), "xlsx") == [dict.fromkeys("abc") | row for row in payloads]


def test_without_records_a_file_is_still_well_formed():
    assert written([], columns=["a", "b"]) == b"a,b\n"
    for format in FORMATS:
        assert records(written([], format), format) == []


@pytest.mark.parametrize("text", ["=1+1", "+A1", "-2+3", "@SUM(A1)", " =1", "\tx", "-1e3*A1", "＝1"])
def test_what_a_spreadsheet_would_run_stays_text(text):
    data = written([{text: text}])
    assert list(csv.reader(io.StringIO(data.decode()))) == [["'" + text]] * 2
    assert written([{"a": text}], spreadsheet_safe=False).replace(b'"', b"") == f"a\n{text}\n".encode()


@pytest.mark.parametrize("number", [-5, -1e-07, Decimal("-5.10"), "-5.10", "+4917012345", "-"])
def test_negative_numbers_stay_numbers(number):
    assert written([{"a": number}]) == f"a\n{number}\n".encode()


@settings(max_examples=150, derandomize=True, deadline=None)
@given(st.lists(st.text("'=-1a,;\"\r\n\t é_x<r>/", max_size=6), max_size=4), st.sampled_from(["csv", "tsv"]))
def test_any_text_comes_back_from_a_spreadsheet_safe_file(texts, format):
    payloads = [{"id": "x", "=v": text} for text in texts]
    assert records(written(payloads, format), format, spreadsheet_safe=True) == payloads


class Address(pydantic.BaseModel):
    city: str


class Customer(pydantic.BaseModel):
    id: int
    site: pydantic.HttpUrl
    address: Address
    pin: str = pydantic.Field(exclude=True)


OPTIONS = {"fixed": {"fields": {"id": (1, 3), "site": (4, 30), "address": (31, 50)}}}


@pytest.mark.parametrize("format", [*FORMATS, "fixed"])
def test_a_pydantic_model_is_written_as_its_fields(format):
    model = Customer(id=7, site="https://example.com/", address=Address(city="Rome"), pin="1234")
    fields = {"id": 7, "site": "https://example.com/", "address": {"city": "Rome"}}
    options = OPTIONS.get(format, {})
    assert written([model], format, **options) == written([fields], format, **options)


@pytest.mark.parametrize("format", [*FORMATS, "fixed"])
@pytest.mark.parametrize("empty", [float("nan"), numpy.float32("nan"), pandas.NaT, pandas.NA], ids=repr)
def test_an_empty_cell_of_pandas_is_written_as_an_empty_one(format, empty):
    theirs = [{"id": numpy.int64(1), "site": empty}, {"id": 2, "site": pandas.Timestamp("2026-03-01 10:00")}]
    ours = [{"id": 1, "site": None}, {"id": 2, "site": datetime(2026, 3, 1, 10)}]
    options = OPTIONS.get(format, {})
    assert written(theirs, format, **options) == written(ours, format, **options)


@settings(max_examples=200, derandomize=True, deadline=None)
@given(st.lists(st.text("'=-1.,;\"\n\t ", max_size=4), min_size=1, max_size=3), st.sampled_from(",;\t"))
def test_each_cell_is_escaped_as_it_would_be_alone(cells, delimiter):
    data = written([cells], header=False, delimiter=delimiter).decode()
    assert list(csv.reader(io.StringIO(data, newline=""), delimiter=delimiter)) == [list(map(escape, cells))]


@pytest.mark.parametrize("format", ["csv", "jsonl", "json", "xml", "xlsx"])
@pytest.mark.parametrize("value", [len, b"", "\ud83d", {"inner": [len]}], ids=ascii)
def test_a_value_that_cannot_be_written_is_refused_with_its_fields_name(format, value):
    with pytest.raises(BadRecord, match="Field 'second': "):
        written([{"first": 1, "second": value, "third": "c"}], format)


@pytest.mark.parametrize("quote_all", [False, True])
def test_random_cells_are_quoted_and_made_safe_as_if_each_were_looked_at(quote_all):
    draw = random.Random(5)
    rows = [
        {name: "".join(draw.choices("-5.=a,;\"'\n\r\t ", k=draw.randrange(4))) for name in "abc"}
        for _ in range(5000)
    ]
    _, *read = csv.reader(io.StringIO(written(rows, quote_all=quote_all).decode(), newline=""))
    assert read == [list(map(escape, row.values())) for row in rows]
