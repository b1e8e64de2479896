import csv
import io
from unittest import mock

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from hinny.formats import limits, text, tokens
from hinny.model.errors import InputError, UsageError
from tests.formats.reading import chunks, outcomes, records, written

CLEAN = "id,name,amount\n007,Zoë Müller,5.99\n008,José,€12\n"
RECORDS = [
    {"id": "007", "name": "Zoë Müller", "amount": "5.99"},
    {"id": "008", "name": "José", "amount": "€12"},
]
SAVED = {
    "clean": CLEAN,
    "mark before a quoted header": '\ufeff"id"' + CLEAN[2:],
    "crlf": CLEAN.replace("\n", "\r\n"),
    "cr": CLEAN.replace("\n", "\r"),
    "no last line end": CLEAN[:-1],
    "semicolons": CLEAN.replace(",", ";"),
    "tabs": CLEAN.replace(",", "\t"),
    "bars": CLEAN.replace(",", "|"),
    "excel's hint": "sep=;\r\n" + CLEAN.replace(",", ";"),
    "hint of an unusual separator": "\ufeffsep=^\n" + CLEAN.replace(",", "^"),
    "utf-32": CLEAN.encode("utf-32"),
    "utf-16": CLEAN.replace(",", "\t").encode("utf-16"),
    "utf-16, big end first": ("\ufeff" + CLEAN).encode("utf-16-be"),
    "empty rows": "\n\n" + CLEAN.replace("\n", "\n\n,,\n  \n"),
    "title": "Transactions\n" + CLEAN,
    "title and a gap": "Transactions, March 2026\n\n" + CLEAN,
    "title saved by a spreadsheet": "Transactions,,\n,,\n" + CLEAN,
    "title with a comma above semicolons": "Transactions, March\n\n" + CLEAN.replace(",", ";"),
    "details above": "Account:,12345678\nPeriod:,March\n\n" + CLEAN,
    "details right above": "Account,12345678\nPeriod,March\n" + CLEAN,
    "two files joined": CLEAN.replace("008", "id,name,amount\n008"),
    "two files joined on Windows": CLEAN.replace("008", "\ufeffid,name,amount\n008") + "\x1a",
    "comments above": "# exported\n# by the bank\n" + CLEAN,
    "separator ends every line": CLEAN.replace("\n", ",\n"),
    "separator ends every record": CLEAN.replace("\n", ",\n").replace("amount,", "amount"),
    "separator ends the header": CLEAN.replace("amount", "amount,"),
    "empty first column": "," + CLEAN.replace("\n", "\n,"),
    "space after each separator": CLEAN.replace(",", ", "),
    "all quoted": '"' + CLEAN.replace(",", '","').replace("\n", '"\n"')[:-1],
}


@pytest.mark.parametrize("saved", SAVED.values(), ids=SAVED)
def test_a_file_as_people_save_it_gives_the_clean_files_records(saved):
    assert records(saved) == RECORDS


def test_values_stay_as_written():
    assert outcomes('a,b,c\n1,"two\r\nlines",3\n#4, x ,006\n1,12",5.99\nx\x0cy,\u2028,\x85\n') == [
        (2, {"a": "1", "b": "two\r\nlines", "c": "3"}, None),
        (4, {"a": "#4", "b": " x ", "c": "006"}, None),
        (5, {"a": "1", "b": '12"', "c": "5.99"}, None),
        (6, {"a": "x\x0cy", "b": "\u2028", "c": "\x85"}, None),
    ]


@pytest.mark.parametrize("quote", ["", '"'])
def test_rows_of_the_wrong_width_fail_alone_with_their_line_and_text(quote):
    advice = "but the header has 3. If the file uses another separator, pass delimiter=."
    assert outcomes(f"a,b,c\n1,2,3\n{quote}4{quote},5\n6,7,8,\n9,10,11\n") == [
        (2, {"a": "1", "b": "2", "c": "3"}, None),
        (3, f"{quote}4{quote},5", f"tx.csv line 3: 2 fields, {advice}"),
        (4, "6,7,8,", f"tx.csv line 4: 4 fields, {advice}"),
        (5, {"a": "9", "b": "10", "c": "11"}, None),
    ]


@pytest.mark.parametrize(
    "data",
    ["a,b\n1,2,3,4\n5,6,7,8\n", "name\nSmith, John\nDoe, Jane\n", "amount\n1,5\n2,5\n", "a,b\n1,2,3\n1,2,\n"],
)
def test_a_header_is_not_taken_for_a_title_because_its_rows_are_too_wide(data):
    line, payload, error = outcomes(data)[0]
    assert (line, payload) == (2, data.split("\n")[1])
    assert error


@pytest.mark.parametrize("later", ["d", '"d"'])
def test_a_quote_that_never_closes_fails_its_line_and_swallows_no_other(later):
    found = outcomes(f'id,name\n1,a\n2,"b\n3,c\n4,{later}\n')
    assert [payload for _, payload, _ in found] == [
        {"id": "1", "name": "a"},
        '2,"b',
        {"id": "3", "name": "c"},
        {"id": "4", "name": "d"},
    ]
    assert found[1][2].startswith("tx.csv line 3: a quote opens here and is never closed.")


@pytest.mark.parametrize("second", [",kg,cm", "Nr,Gewicht,Länge", ",$,", "Nr,(kg),", "--,------,---"])
@pytest.mark.parametrize("format", ["csv", "xlsx"])
def test_a_row_of_units_or_a_second_header_is_not_taken_for_a_record(second, format):
    rows = [
        dict(zip(("id", "weight", "length"), row.split(","), strict=True))
        for row in (second, "1,2,3", "4,5,6")
    ]
    data = written(rows, format, **({"spreadsheet_safe": False} if format == "csv" else {}))
    (line, _, error), *others = outcomes(data, format)
    assert (line, [payload for _, payload, _ in others]) == (2, rows[1:])
    assert "subheader=1" in error
    assert records(data, format, subheader=1) == rows[1:]
    assert len(records(data, format, subheader=0)) == 3


@pytest.mark.parametrize("first", ["Ann,oops,", "Ann,n/a,n/a", "Ann,oops,7", "Ann,,"])
def test_a_first_record_with_a_bad_value_is_still_a_record(first):
    assert len(records(f"name,weight,length\n{first}\nBo,2,3\nCy,5,6\n")) == 3


def test_an_open_quote_is_given_up_at_the_size_limit(monkeypatch):
    monkeypatch.setattr(limits, "MAX_RECORD", 200_000)
    found = outcomes('id,name\n1,"a\n' + "2,bbbbbbbbbbbbbbbbbbbbbbb\n" * 30_000)
    assert [line for line, _, error in found if error] == [2]
    assert len(found) == 30_001


def test_quotes_that_keep_reopening_are_refused_before_the_work_explodes(monkeypatch):
    monkeypatch.setattr(limits, "MAX_RECORD", 50_000)
    with pytest.raises(InputError, match="quotes keep opening"):
        records("a,b\n" + 'x","y\n' * 5000)


@pytest.mark.parametrize(
    ("data", "message"),
    [
        ('a,"b\n1,2\n', "line 1: a quote opens"),
        ("a,b|c\n1,2|3\n", "could be the separator. Pass delimiter="),
        ("Report,2026-03-01\nid,name\n1,a\n", "may be a title.*header_line=2"),
        ("Report\n\nid\n1\n2\n", "may be a title.*header_line=3"),
        ("March report\n\nemail\nann@example.com\n", "may be a title.*header_line=3"),
        ("<html><body>Not found</body></html>\n", "a web page"),
        ('{"a": 1, "b": 2}\n', "holds JSON"),
        ("PK\x03\x04\x14\0\0", "xlsx workbook"),
        ("T1,5.99\nT2,6.99\n", "pass header=False"),
        ("1,Ann\n2,Bob\n", "pass header=False"),
        ("Who,,Sums,\nid,name,net,gross\n1,a,2,3\n", "header_line=1 or header_line=2"),
        ("name\n、東京\n".encode("cp932"), "encoding="),
        ("name\nAnn\n".encode("utf-16-le"), "encoding="),
        (("name\nJosé\n" + "Ann\n" * 50_000).encode() + "José\n".encode("cp1252"), "encoding="),
        ("," * 100_001 + "x\n", "100,000 columns"),
        ("a\n" + "x" * (limits.MAX_RECORD + 2**18), "16,777,216 characters"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_what_cannot_be_read_with_certainty_is_refused_with_its_cause(data, message):
    with pytest.raises(InputError, match=message):
        records(data)


@pytest.mark.parametrize("end", ["\n", "\r\n", "\r"])
def test_a_byte_that_is_not_utf_8_is_refused_with_its_line_however_late_it_comes(end):
    data = ("name\n" + "Ann\n" * 100_000 + "€5 José\nBo\n").replace("\n", end).encode("cp1252")
    with pytest.raises(InputError, match=r'line 100002 is not utf-8 text.*encoding="cp1252"'):
        records(data)
    assert records(data, encoding="cp1252")[-2] == {"name": "€5 José"}


def test_an_encoding_that_contradicts_the_files_mark_is_refused():
    with pytest.raises(InputError, match="marked as utf-8"):
        records(CLEAN.encode("utf-8-sig"), encoding="cp1252")
    assert records(CLEAN.encode("utf-8-sig"), encoding="UTF8") == RECORDS


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16"])
@pytest.mark.parametrize("shift", range(4))
def test_a_character_across_two_blocks_does_not_confuse_the_encoding(encoding, shift):
    value = "x" * shift + "😀" * 40_000
    assert records(f"name\n{value}\n".encode(encoding)) == [{"name": value}]


@pytest.mark.parametrize(
    ("data", "options", "expected"),
    [
        ("name\nGyőr\n".encode("cp1250"), {"encoding": "cp1250"}, [{"name": "Győr"}]),
        ("a,b|c\n1,2|3\n", {"delimiter": "|"}, [{"a,b": "1,2", "c": "3"}]),
        ("a;b\n1,5;2,5\n", {}, [{"a": "1,5", "b": "2,5"}]),
        ('a,b\n"1,2\n', {"quote": None}, [{"a": '"1', "b": "2"}]),
        ('a,b\n"x\\"y",2\n', {"escape": "\\"}, [{"a": 'x"y', "b": "2"}]),
        ('"junk\nx,y\na,b\n1,2\n', {"header_line": 3}, [{"a": "1", "b": "2"}]),
        ("1,2\n", {"header": False}, [{"column_1": "1", "column_2": "2"}]),
        ("1;2;\n", {"header": False, "columns": ["a", "b"]}, [{"a": "1", "b": "2"}]),
        (",a\n0,x\n", {}, [{"column_1": "0", "a": "x"}]),
        ("name,2025,2026\nx,1,2\n", {}, [{"name": "x", "2025": "1", "2026": "2"}]),
        ("a,b\n1,2\nTRAILER\nend,1\n\n", {"footer": 2}, [{"a": "1", "b": "2"}]),
        ("a,b,c\nTotal,,3\n", {"footer": 0}, [{"a": "Total", "b": "", "c": "3"}]),
        ("a,b\na,b\n", {"header_line": 1}, [{"a": "a", "b": "b"}]),
        ("# Made: today\nname\n# No: 1\n", {"header_line": 2}, [{"name": "# No: 1"}]),
        ("a,a_2,a\n1,2,3\n", {}, [{"a": "1", "a_2": "2", "a_3": "3"}]),
        ("1,5;2,5\n", {"header": False}, [{"column_1": "1,5", "column_2": "2,5"}]),
        ("Item;Price, EUR\nNut;1,5\n", {}, [{"Item": "Nut", "Price, EUR": "1,5"}]),
        ("id,tags\n1,a;b;c\n2,d;e;f\n", {"footer": 1}, [{"id": "1", "tags": "a;b;c"}]),
        ("id,_id\n1,2\n", {"columns": {"_id": int}}, [{"id": "1", "_id": 2}]),
        ("Statement\nday,text,amount\n", {}, []),
        ("a,b\n", {}, []),
        ("", {}, []),
        ("\n,,\n", {}, []),
    ],
)
def test_options_and_unusual_tables(data, options, expected):
    assert records(data, **options) == expected


def test_a_footer_may_span_chunks(monkeypatch):
    monkeypatch.setattr(text, "BLOCK", 8)
    data = "n\n" + "".join(f"{n}\n" for n in range(300))
    assert records(data, footer=25) == [{"n": str(n)} for n in range(275)]


@pytest.mark.parametrize(
    "options",
    [{"delimeter": ";"}, {"delimiter": ";;"}, {"encoding": "utf-9"}, {"header": 2}, {"decimal": ","}],
)
def test_a_wrong_option_is_refused(options):
    with pytest.raises(UsageError, match=next(iter(options))):
        records(CLEAN, **options)


def test_plain_rows_come_in_the_cheapest_form():
    (chunk,) = chunks("a,b\r\n1,2\r\n3,4\r\n")
    assert (chunk.values, chunk.separator, chunk.lines) == (["1,2", "3,4"], ",", range(2, 4))


def test_rows_with_quotes_come_in_the_cheapest_form_too():
    (chunk,) = chunks('a,b\n1,2\n"3,""x""",4\n5,6"\n')
    assert [value.split(chunk.separator) for value in chunk.values] == [
        ["1", "2"],
        ['3,"x"', "4"],
        ["5", '6"'],
    ]


@settings(max_examples=300, derandomize=True, deadline=None)
@given(
    st.text('a,,\n\n\r ""é\0\x1f\f', max_size=60),
    st.sampled_from(["x", "x,y", "x,y,z", "x,y,"]),
    st.integers(1, 9),
)
def test_neither_the_plain_path_nor_the_size_of_blocks_changes_the_outcome(body, header, block):
    data = f"{header}\n" + f"{header}\n" * 100 + body
    options = {"delimiter": ",", "encoding": "utf-8", "header_line": 1, "footer": 0}
    usual = outcomes(data, **options)
    with mock.patch.object(tokens, "_line_by_line", return_value=None):
        assert outcomes(data, **options) == usual
    with mock.patch.object(text, "BLOCK", block):
        assert outcomes(data, **options) == usual


@settings(max_examples=200, derandomize=True, deadline=None)
@given(
    st.lists(st.lists(st.text('ab,;\t|"\r\n ', max_size=5), min_size=3, max_size=3)), st.sampled_from(",;\t|")
)
def test_what_the_csv_module_writes_is_read_back_without_options(rows, delimiter):
    stream = io.StringIO()
    csv.writer(stream, delimiter=delimiter).writerows([["x", "y", "z"], *rows])
    assert records(stream.getvalue()) == [dict(zip("xyz", row, strict=True)) for row in rows if any(row)]
