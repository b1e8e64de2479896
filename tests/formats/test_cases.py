"""Small files of kinds that were once read wrongly, with no word of it."""

from pathlib import Path

import pytest

from hinny.model.errors import InputError
from tests.formats.reading import outcomes, records

CASES = Path(__file__).parent / "cases"


def case(name):
    return (CASES / name).read_bytes(), name.rpartition(".")[2]


@pytest.mark.parametrize(
    ("name", "message", "options", "first"),
    [
        ("headerless-dollars.csv", "header=False", {"header": False}, "DEBIT"),
        ("semicolon-after-preamble.csv", "header_line=4", {"header_line": 4}, "27/02/2026"),
        ("one-bad-byte.csv", "line 4 .*encoding=", {"encoding": "cp1252"}, "1"),
        ("czech.csv", "line 2 .*encoding=", {"encoding": "cp1250"}, "1"),
        ("one-column-sheet.xlsx", "sheet=", {"sheet": "Emails"}, "u0@example.com"),
    ],
)
def test_a_doubtful_file_is_refused_with_the_option_that_settles_it(name, message, options, first):
    with pytest.raises(InputError, match=message):
        records(*case(name))
    assert next(iter(records(*case(name), **options)[0].values())) == first


def test_a_short_header_is_not_taken_for_a_title():
    with pytest.raises(InputError, match="header_line=1 or header_line=2"):
        records(*case("header-one-short.csv"))
    assert [bool(error) for _, _, error in outcomes(*case("header-one-short.csv"), header_line=1)] == [
        True
    ] * 3


@pytest.mark.parametrize(
    ("name", "count", "last"),
    [
        ("company-named-total.csv", 3, {"company": "Total", "revenue": "260"}),
        ("repeated-names.csv", 1, {"Cur.": "BTC", "Cur._2": "EUR"}),
        ("unnamed-last-column.csv", 3, {"Amount": "100.00", "column_4": "CR"}),
        ("inline-with-value.xlsx", 1, {"code": "12"}),
        ("one-entry-feed.xml", 1, {"id": "1", "title": "Only post"}),
        ("plain-rss.xml", 3, {"title": "Post 2"}),
    ],
)
def test_a_file_with_one_reading_needs_no_option(name, count, last):
    found = records(*case(name))
    assert len(found) == count and last.items() <= found[-1].items()


@pytest.mark.parametrize(
    ("name", "failed", "message"),
    [
        ("total-row.csv", [False, False, True], "footer=1"),
        ("text-formula-no-result.xlsx", [True], "no stored result"),
        ("error-cell.xlsx", [False, True, True], "#DIV/0!"),
    ],
)
def test_a_row_that_is_no_sound_record_fails(name, failed, message):
    errors = [error for _, _, error in outcomes(*case(name))]
    assert list(map(bool, errors)) == failed and message in errors[-1]
