import io
import zipfile
from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal

import openpyxl
import pytest
import xlsxwriter

from hinny.connectors import files
from hinny.formats import xlsx_writer
from hinny.model.errors import InputError, Misconfigured
from tests.formats.reading import outcomes, passed_over, records, written


def workbook(change=lambda book: None, **sheets):
    book = openpyxl.Workbook()
    book.remove(book.active)
    for name, rows in sheets.items():
        sheet = book.create_sheet(name)
        for row in rows:
            sheet.append(row)
    change(book)
    stream = io.BytesIO()
    book.save(stream)
    return stream.getvalue()


TABLE = [["id", "name"], [1, "Ann"]]


@pytest.mark.parametrize("epoch", [datetime(1899, 12, 30), datetime(1904, 1, 1)])
def test_cells_keep_their_types(epoch):
    values = ["007", 5, True, date(2026, 3, 1), datetime(2026, 3, 1), time(9, 30), timedelta(hours=30), None]

    def change(book):
        book.epoch = epoch
        book["data"]["J2"].number_format = "00000"

    data = workbook(change, data=[list("abcdefghij"), [*values, 0.1 + 0.2, 123]])
    assert repr(list(records(data, "xlsx")[0].values())) == repr([*values, Decimal("0.3"), "00123"])


def test_titles_empty_rows_and_an_empty_first_column_are_passed_over():
    data = workbook(data=[["March report"], [], [None, "id", "name"], [], [None, 1, "Ann"], [None, 2]])
    assert outcomes(data, "xlsx") == [(5, {"id": 1, "name": "Ann"}, None), (6, {"id": 2, "name": None}, None)]


def test_a_header_that_comes_again_is_not_a_record():
    assert records(workbook(data=TABLE * 2), "xlsx") == [{"id": 1, "name": "Ann"}] * 2


def test_a_value_beside_the_table_is_never_dropped():
    assert records(workbook(data=[*TABLE, [2, "Bob", "vip"]]), "xlsx")[1]["column_3"] == "vip"
    late = outcomes(workbook(data=[*TABLE, *[[2, "Bob"]] * 100, [3, "Cy", "vip"]]), "xlsx")[-1]
    assert late == (
        103,
        "3\tCy\tvip",
        "tx.xlsx line 103: column 3 holds a value, but lies outside the table.",
    )


def test_a_formula_that_was_never_calculated_fails_its_row():
    assert "no stored result" in outcomes(workbook(data=[*TABLE, [3, "=A1"]]), "xlsx")[1][2]
    with xlsxwriter.Workbook(stream := io.BytesIO(), {"in_memory": True}) as book:
        book.add_worksheet().write_column(0, 0, ["sum", 5, "=A2*2"])
    assert [bool(error) for _, _, error in outcomes(stream.getvalue(), "xlsx")] == [False, True]


def test_an_error_cell_is_text_only_on_request():
    data = workbook(data=[*TABLE, [2, "#REF!"]])
    assert "column 2 holds the error #REF!" in outcomes(data, "xlsx")[1][2]
    assert records(data, "xlsx", errors_as_text=True)[1] == {"id": 2, "name": "#REF!"}


def test_a_sheet_of_notes_is_passed_over_but_a_list_is_a_table():
    data = workbook(notes=[["Exported by the shop"], ["Prices are in euros"]], data=TABLE, empty=[])
    assert records(data, "xlsx") == [{"id": 1, "name": "Ann"}]
    assert passed_over(data, "xlsx") == [(1, "sheet", "notes: Exported by the shop")]
    with pytest.raises(InputError, match="sheet="):
        records(workbook(people=[["full name"], ["Ann B Lee"]], data=TABLE), "xlsx")


def test_the_sheet_with_the_table_is_read_and_a_choice_is_left_to_the_user():
    assert records(workbook(notes=[["Read me"]], data=TABLE), "xlsx") == [{"id": 1, "name": "Ann"}]
    both = workbook(old=[["a", "b"], [1, 2]], new=TABLE)
    with pytest.raises(InputError, match=r"sheets 'old', 'new'. Pass sheet="):
        records(both, "xlsx")
    for options in ({"sheet": "NEW"}, {"sheet": 2}, {"columns": ["id"]}):
        assert records(both, "xlsx", **options) == [{"id": 1, "name": "Ann"}]
    with pytest.raises(InputError, match="no sheet 'x'"):
        records(both, "xlsx", sheet="x")


def test_long_and_rich_text_and_formula_results_are_read():
    stream, texts = io.BytesIO(), [f"{n} {hash(str(n))} é" * 1000 for n in range(250)]
    with xlsxwriter.Workbook(stream, {"in_memory": True}) as book:
        sheet = book.add_worksheet()
        sheet.write_column(0, 0, ["text", *texts])
        sheet.write_formula(251, 0, "=1+1", None, 2)
        sheet.write_rich_string(252, 0, "half ", book.add_format({"bold": True}), "bold")
    assert [record["text"] for record in records(stream.getvalue(), "xlsx")] == [*texts, 2, "half bold"]


def test_a_workbook_that_unpacks_to_far_more_than_its_size_is_refused():
    stream = io.BytesIO(workbook(data=TABLE))
    with zipfile.ZipFile(stream, "a", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("xl/padding.xml", bytes(70 * 2**20))
    with pytest.raises(InputError, match="would unpack to"):
        records(stream.getvalue(), "xlsx")


@pytest.mark.parametrize(
    "data",
    [b"", b"id,name\n", b"\xd0\xcf\x11\xe0", workbook(data=TABLE)[:-100]],
    ids=["empty", "text", "old", "cut"],
)
def test_what_is_not_a_workbook_is_refused(data):
    with pytest.raises(InputError, match="workbook"):
        records(data, "xlsx")


def test_text_is_never_a_formula_and_numbers_are_numbers_unless_they_would_lose_digits():
    texts = ["=1+1", "{=A1}", "https://example.com", "007", "<r><t>x</t></r>"]
    numbers = [-5, Decimal("-5.25"), date(2026, 3, 1), 12345678901234567, datetime(2026, 3, 1, tzinfo=UTC)]
    data = written([{"v": value} for value in texts + numbers], "xlsx")
    cells = [row[0] for row in openpyxl.load_workbook(io.BytesIO(data)).active.iter_rows(min_row=2)]
    assert [(cell.value, cell.data_type) for cell in cells] == [
        *[(text, "s") for text in texts],
        (-5, "n"),
        (-5.25, "n"),
        (datetime(2026, 3, 1), "d"),
        ("12345678901234567", "s"),
        ("2026-03-01T00:00:00+00:00", "s"),
    ]


def test_more_rows_than_a_sheet_holds_is_an_error(monkeypatch):
    assert xlsxwriter.Workbook().add_worksheet().xls_rowmax == xlsx_writer.MAX_ROWS
    monkeypatch.setattr(xlsx_writer, "MAX_ROWS", 3)
    assert len(records(written([{"a": 1}] * 2, "xlsx"), "xlsx")) == 2
    with pytest.raises(Misconfigured, match="at most 3 rows"):
        written([{"a": 1}] * 3, "xlsx")


def test_a_float_and_a_time_keep_their_last_digits(tmp_path):
    row = {"sum": 0.1 + 0.2, "large": 1e22, "at": datetime(2026, 1, 2, 3, 4, 5, 678901)}
    files.save(tmp_path / "out.xlsx", [row])
    _, cells = openpyxl.load_workbook(tmp_path / "out.xlsx").active.values
    assert cells == (0.1 + 0.2, 1e22, row["at"].isoformat())
