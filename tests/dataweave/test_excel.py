import io
from datetime import date, datetime
from decimal import Decimal

import pytest
from openpyxl import Workbook

from hinny import dataweave


def workbook(*rows):
    book = Workbook()
    book.active.title = "People"
    for row in rows:
        book.active.append(row)
    book.create_sheet("Empty")
    book.save(stream := io.BytesIO())
    return stream.getvalue()


def test_a_workbook_is_an_array_of_rows_for_each_sheet():
    data = workbook(["id", "born", "owes"], [1, date(2020, 2, 1), 1.1], [], [2])
    assert dataweave.read(data, "application/xlsx") == {
        "People": [
            {"id": 1, "born": datetime(2020, 2, 1), "owes": Decimal("1.1")},
            {"id": 2, "born": "", "owes": ""},
        ],
        "Empty": [],
    }
    assert len(dataweave.read(data, "application/xlsx; ignoreEmptyLine=false")["People"]) == 3


def test_a_table_may_start_anywhere_and_have_no_header():
    data = workbook(["Title"], [None, "a", "b"], ["note", 1, 2])
    assert dataweave.read(data, "application/xlsx", {"tableOffset": "B2"})["People"] == [{"a": 1, "b": 2}]
    bare = dataweave.read(data, "application/xlsx", {"tableOffset": "B3", "header": False})
    assert bare["People"] == [{"B": 1, "C": 2}]


@pytest.mark.parametrize(
    ("data", "properties", "message"),
    [
        (b"id,name", {}, "not an xlsx workbook"),
        (workbook(["a"], ["=1+1"]), {}, r"\(People\) row 2: the formula"),
        (workbook(["a"]), {"tableOffset": "2B"}, "a cell such as B3"),
    ],
    ids=["text", "formula", "offset"],
)
def test_what_cannot_be_read_is_named(data, properties, message):
    with pytest.raises(dataweave.Error, match=message):
        dataweave.read(data, "application/xlsx", properties)
