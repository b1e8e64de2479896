from datetime import UTC, date, datetime, time, timedelta, timezone
from decimal import Decimal
from uuid import UUID

import pytest

from hinny.model.errors import InputError, UsageError
from tests.formats.reading import outcomes, records, written


def converted(kind, *cells, **options):
    data = "id;v\n" + "".join(f"x;{cell}\n" for cell in cells)
    return [record["v"] for record in records(data, columns={"v": kind}, **options)]


def test_headers_match_whatever_their_case_and_spacing_and_other_columns_stay():
    data = "Export,of,today\n TX ID ,Booked-At,Memo\n007,2026-03-01,hi\n"
    assert records(data, columns={"tx_id": str, "booked_at": date}) == [
        {"tx_id": "007", "booked_at": date(2026, 3, 1), "Memo": "hi"}
    ]
    assert records("TX ID\n007\n", columns=["tx_id"]) == [{"tx_id": "007"}]


@pytest.mark.parametrize(
    ("kind", "cell", "expected"),
    [
        *[
            (Decimal, cell, Decimal("-1234.50"))
            for cell in ["-1234.50", "-1,234.50", "-1.234,50", "−1\u00a0234,50", "(1'234.50)", " 1234,50- "]
        ],
        (Decimal, "12,34,567.00", Decimal("1234567.00")),
        (Decimal, "0,125", Decimal("0.125")),
        (Decimal, "1234.567", Decimal("1234.567")),
        (Decimal, "1.5E+3", Decimal("1.5E+3")),
        (int, "1,234,567", 1234567),
        (int, "１２.0", 12),
        (int | None, "", None),
        (float, ",5", 0.5),
        (bool, "Yes", True),
        (bool, "FALSE", False),
        (str, "", ""),
        *[
            (date, cell, date(2026, 3, 25))
            for cell in [
                *["2026-03-25", "20260325", "2026/3/25", "25/03/2026", "3/25/26", "25.03.2026", "25-Mar-26"],
                *["25 March 2026", "Mar 25th, 2026", "Wed, 25 Mar 2026", "2026-03-25 00:00:00"],
            ]
        ],
        (date, "01.02.2026", date(2026, 2, 1)),
        (date, "02/02/2026", date(2026, 2, 2)),
        (datetime, "3/25/2026 12:05 AM", datetime(2026, 3, 25, 0, 5)),
        (datetime, "2026-03-25 17:06:23.5 UTC", datetime(2026, 3, 25, 17, 6, 23, 500000, UTC)),
        (
            datetime,
            "2026-03-25T17:06+0530",
            datetime(2026, 3, 25, 17, 6, 0, 0, timezone(timedelta(hours=5.5))),
        ),
        (time, "5:30 pm", time(17, 30)),
        (UUID, "0" * 32, UUID(int=0)),
    ],
)
def test_usual_spellings_convert(kind, cell, expected):
    assert repr(converted(kind, cell)) == repr([expected])


@pytest.mark.parametrize(
    ("kind", "cell"),
    [
        *[
            (Decimal, cell)
            for cell in ["n/a", "NaN", "1,2,3", "1.2.3", "$5", "1_000", "5²", "--5", "-", "1 2"]
        ],
        (int, "1.5"),
        (bool, "maybe"),
        *[(date, cell) for cell in ["2026-02-30", "13/13/2026", "46083", "2026-03-25 10:00", "5 Foo 2026"]],
        (time, "13:00 pm"),
        (UUID, "x"),
    ],
)
@pytest.mark.parametrize("quote", ["", '"'])
def test_a_value_that_does_not_convert_fails_its_record_with_the_raw_text(kind, cell, quote):
    row = f"{quote}x{quote};{cell}"
    first, second = outcomes(f"id;v\r\n{row}\r\ny;\r\n", columns={"v": kind})
    assert first[:2] == (2, row)
    assert first[2].startswith(f"tx.csv line 2: v {cell!r} ")
    assert second == (3, {"id": "y", "v": None}, None)


def test_an_ambiguous_value_names_the_option_that_settles_it():
    with pytest.raises(
        InputError, match=r"line 2: v '01/02/2026' could be 2026-02-01 or 2026-01-02.*day_first"
    ):
        converted(date, "01/02/2026")
    with pytest.raises(InputError, match=r"could be 1.234 or 1234. Pass decimal="):
        converted(Decimal, "1.234")
    with pytest.raises(InputError, match="decimal="):
        records('id,v\nx,"1,234"\n', columns={"v": Decimal})
    assert converted(date, "01/02/2026", day_first=False) == [date(2026, 1, 2)]
    assert converted(Decimal, "1.234", decimal=",") == [1234]


def test_the_rest_of_a_column_settles_an_ambiguous_value():
    assert converted(date, "01/02/2026", "25/02/2026")[0] == date(2026, 2, 1)
    assert converted(Decimal, "1.234", "5,50")[0] == 1234
    assert records("id,v\nx,1.234\n", columns={"v": Decimal})[0]["v"] == Decimal("1.234")


def test_another_column_settles_an_ambiguous_value():
    columns = {"n": int, "sum": Decimal, "day": date, "due": date}
    assert records("n;sum;day;due\n1.200;5,50;01/02/2026;25/02/2026\n", columns=columns) == [
        {"n": 1200, "sum": Decimal("5.50"), "day": date(2026, 2, 1), "due": date(2026, 2, 25)}
    ]
    with pytest.raises(InputError, match="decimal="):
        records('a,b\n1.234,"5,50"\n', columns={"a": Decimal, "b": Decimal})


@pytest.mark.parametrize("kind", [Decimal, float, int])
@pytest.mark.parametrize("word", ["NaN", "Infinity"])
def test_a_declared_number_in_json_is_finite(kind, word):
    assert outcomes(f'{{"v": {word}}}', "jsonl", columns={"v": kind})[0][2].endswith("number.")


def test_a_column_that_contradicts_itself_much_later_is_refused():
    with pytest.raises(InputError, match="day_first="):
        converted(date, "01/02/2026", "25/02/2026", *["2026-01-01"] * 20_000, "02/25/2026")


def test_a_value_against_the_given_convention_fails():
    assert outcomes("id;v\nx;1,5\n", columns={"v": Decimal}, decimal=".")[0][2].endswith("is not a number.")


@pytest.mark.parametrize(
    ("data", "format", "message"),
    [
        ("id,sum\n", "csv", "has no column 'amount'. It has: id, sum."),
        ("Amount,AMOUNT\n1,2\n", "csv", "'Amount' and 'AMOUNT' have one name"),
        ('{"sum": 1}\n', "jsonl", "has no column 'amount'"),
    ],
)
def test_a_declared_column_must_be_there_once(data, format, message):
    with pytest.raises(InputError, match=message):
        records(data, format, columns=["amount"])


def test_columns_convert_json_and_xml_too():
    columns = {"id": str, "amount": Decimal}
    assert outcomes(
        '{"ID": 7, "Amount": "5,50"}\n{"id": 8}\n{"amount": true}\n', "jsonl", columns=columns
    ) == [
        (1, {"id": "7", "amount": Decimal("5.50")}, None),
        (2, {"id": "8", "amount": None}, None),
        (3, '{"amount": true}', "tx.jsonl line 3: amount True is not a number."),
    ]
    bad = "<t><id>8</id><amount>a&amp;b</amount></t>"
    found = outcomes(f"<a><t><Id>7</Id><amount>5</amount></t>{bad}</a>", "xml", columns=columns)
    assert [payload for _, payload, _ in found] == [{"id": "7", "amount": 5}, bad]


@pytest.mark.parametrize("columns", ["amount", [], {"a": "int"}, {"a": int | str}, ["a b", "A_B"]])
def test_wrong_columns_are_refused(columns):
    with pytest.raises(UsageError, match="columns="):
        records("a\n", columns=columns)


def test_a_nested_value_and_an_empty_one_come_back_from_a_cell_if_they_are_declared():
    rows = [{"tags": ["a", 1], "more": {"k": None}, "note": None}, {"tags": [], "more": None, "note": "007"}]
    assert records(written(rows), columns={"tags": list, "more": dict, "note": str | None}) == rows
