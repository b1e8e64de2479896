import csv
import io
from dataclasses import dataclass
from datetime import date
from decimal import Decimal

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.formats.reading import records, written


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
    for format in ("csv", "json", "jsonl", "xml", "xlsx"):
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
