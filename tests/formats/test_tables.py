"""Which rows of a table are its records. Each case is tried as CSV, and as a sheet."""

import csv
import io
import random

import pytest

from hinny import Job
from hinny.connectors import files
from hinny.model.errors import InputError
from tests.formats.reading import outcomes, passed_over, records
from tests.formats.test_xlsx import workbook


@pytest.fixture(params=["csv", "xlsx"])
def saved(request):
    """Takes rows that are set apart by " / ", and gives the file and its format."""

    def save(rows):
        text = "\n".join(row.strip() for row in rows.split(" / ")) + "\n"
        is_csv = request.param == "csv"
        cells = [[cell or None for cell in row] for row in csv.reader(io.StringIO(text))]
        return text if is_csv else workbook(data=cells), request.param

    return save


@pytest.mark.parametrize(
    "rows",
    [
        "7,Ann / 8,Bob",
        "T1,5.99",
        "Ann,($12.00) / Bob,$5",
        "Ann,12% / Bob,n/a",
        "Ann,25 Mar 2026 / Bob,26 Mar 2026",
        "Ann,09:30 / Bob,10:15",
        "ann@example.com / bob@example.com",
        "Ann,https://example.com/a / Bob,",
        "SKU-1043,Nut / AB-22871,Bolt",
        "A1,Nut / A2,Bolt / A3,Pin",
        "3f2b8c1e-aaaa-4bbb-8ccc-0123456789ab,Ann",
        "Ann,Paris / Bob,Rome / Cy,Paris",
        "Ann,1990,2001 / Bob,1985,2003",
        "Ann,+49 30 1234567 / Bob,+33 1 7654321",
    ],
)
def test_a_first_record_is_not_taken_for_a_header(saved, rows):
    with pytest.raises(InputError, match="header=False"):
        records(*saved(rows))
    assert len(records(*saved(rows), header=False)) == rows.count(" / ") + 1


@pytest.mark.parametrize(
    "rows",
    [
        "name,city / Ann,Paris / Bob,Rome",
        "header1,header2 / value1,value2 / value3,value4",
        "country,2025,2026 / Peru,1.5,2.5",
        "country,1/22/26,1/23/26 / Peru,1,2",
        "pop2020,ISO3166 / 5,PE",
        "type,count / type,5",
        "name,city, / Ann,Paris, / Bob,Rome,vip / Cy,Oslo,",
        "name,amount / Ann,about 5 / Bob,6 / Cy,7",
        "name,email / Ann,none yet / Bob,b@example.com / Cy,c@example.com",
        "id,name,note / 1,Ann,x /  / 2,Bob,",
        "id,name / 1,Ann / 2,Bob / 3,",
        "name,phone / Ann,123 / Mary Ann Lee,",
        "shop,amount / Aldi,5 / Total Wine,6 / Lidl,7 / Total,9",
        "day,text,amount / 2026-03-01,Total petrol,5 / 2026-03-02,Balance,6",
    ],
)
def test_an_ordinary_table_needs_no_option(saved, rows):
    assert len(records(*saved(rows))) == len([row for row in rows.split(" / ") if row]) - 1


@pytest.mark.parametrize(
    "titles",
    ["Report", "Report / March", "Account,123 / Period,March", "Bank,Acme / Owner,Ann / ", "By:,Ann"],
)
def test_titles_are_passed_over_and_named(saved, titles):
    file = saved(f"{titles} / id,name,amount / 1,Ann,5 / 2,Bob,6")
    assert [line for line, _, _ in outcomes(*file)] == [titles.count(" / ") + n for n in (3, 4)]
    expected = [(n, "title", text) for n, text in enumerate(titles.split(" / "), 1) if text]
    assert [(n, kind, text.strip().replace("\t", ",")) for n, kind, text in passed_over(*file)] == expected


@pytest.mark.parametrize(
    "rows",
    [
        "name,city / Ann,Paris,vip / Bob,Rome,new",
        "name,city / Ann,Paris,x,vip / Bob,Rome,y,1 / Cy,Oslo,z,2",
        "name / Smith,John / Doe,Jane",
        "Sales,March / name,amount / Ann,5 / Bob,6",
        "Report / id / 1 / 2",
        "Contacts /  / name / Ann / Bob",
        "Account:,Main / name,city / Ann,Paris",
        "name,amount / Ann,5 / Bob,6 /  / kind,count,sum / all,2,11",
        "id,amount / 1,5 / 2,6 /  / Fees /  / kind,fee / late,2",
        "name,city,amount / Ann,Paris,5 / city,name,amount / Rome,Bob,6",
        "day,travel,,,sum / ,air,rail,taxi, / 2026-03-01,1,2,3,6",
    ],
)
def test_a_table_with_two_readings_is_refused(saved, rows):
    with pytest.raises(InputError, match=r"line \d.*header_line="):
        records(*saved(rows))


@pytest.mark.parametrize(
    "footer",
    [
        "Total,x,11",
        "Total,,99",
        "Grand total,x,99",
        "Summe,x,11",
        ",,11",
        "Closing balance,,500",
        "End of report,,",
        "Source: the shop,,",
        "Total,,11 /  / Prices do not include tax,,",
    ],
)
def test_rows_after_the_records_fail_until_they_are_counted(saved, footer):
    file, count = saved(f"name,city,amount / Ann,Paris,5 / Bob,Rome,6 / {footer}"), 1 + (" / " in footer)
    errors = [error for _, _, error in outcomes(*file)]
    assert list(map(bool, errors)) == [False] * 2 + [True] * count
    assert f"footer={count}" in errors[2]
    assert len(records(*file, footer=count)) == 2
    assert [kind for _, kind, _ in passed_over(*file, footer=count)] == ["footer"] * count
    assert len(records(*file, footer=0)) == 2 + count


def test_a_trailer_among_figures_fails(saved):
    assert "footer=1" in outcomes(*saved("id,name,amount / 1,Ann,5 / 2,Bob,6 / TRAILER,2,"))[2][2]


@pytest.mark.parametrize(("extra", "failed"), [(0, [40_002]), (10**8, [])])
def test_a_long_files_last_row_is_a_total_only_if_it_adds_up(extra, failed):
    data = "shop;amount\n" + "".join(f"Shop {n % 7};{n},50\n" for n in range(40_000))
    total = sum(range(40_000)) + 20_000 + extra
    assert [line for line, _, error in outcomes(f"{data}Total;{total},00\n") if error] == failed


def test_a_subtotal_fails_wherever_it_stands():
    rows = "1,Ann,5\n" * 60_000
    found = outcomes(f"id,name,amount\n{rows}North total,,9\n{rows}", footer=1)
    assert [line for line, _, error in found if error] == [60_002]


def test_in_a_table_whose_records_say_total_one_with_an_empty_cell_is_a_record():
    rows = "Peru,Men,5\nTotal,Men,6\n" * 100
    assert len(records(f"land,group,count\n{rows}Total,Women,\n{rows}")) == 401


def test_each_kind_of_passed_line_is_named():
    data = "sep=;\nMarch\n\nid;kg\n;(kg)\n1;5\nid;kg\n2;6\nend;2\n"
    expected = [(1, "separator", "sep=;"), (2, "title", "March"), (5, "header", ";(kg)")]
    assert passed_over(data, subheader=1, footer=1) == [
        *expected,
        (7, "header", "id;kg"),
        (9, "footer", "end;2"),
    ]
    assert passed_over(data, header_line=4, subheader=1, footer=0) == expected


def test_passed_lines_are_bounded_and_leave_room_for_the_footer():
    passed = passed_over("x" * 5000 + "\n" + "id,name\n1,Ann\n" * 300 + "end\n", footer=1)
    assert (len(passed), len(passed[0][2]), passed[-1][1]) == (53, 2000, "footer")
    assert "not listed" in passed[-2][2]


def test_the_result_names_the_passed_lines_of_at_most_so_many_files(tmp_path):
    for n in range(30):
        (tmp_path / f"{n:02}.csv").write_text("id,name\n1,Ann\n" * 41)
    (job := Job("titles")).step(dict)
    passed = job.run(files.read(tmp_path / "*.csv")).passed_over
    assert passed[0] == (str(tmp_path / "00.csv"), 3, "header", "id,name")
    assert len(passed) == 1001 and "not listed" in passed[-1].text


def test_whatever_surrounds_a_table_no_wrong_record_succeeds():
    chance, refused = random.Random(3), 0
    columns = {
        "id": lambda: str(chance.randrange(10**4)),
        "name": lambda: chance.choice(["Ann Lee", "Bob", "Cy; Jr", "Di, Sr"]),
        "amount": lambda: f"{chance.randrange(10**5)},{chance.randrange(10, 99)}",
        "day": lambda: f"{chance.randrange(10, 28)}.03.2026",
    }
    for _ in range(500):
        names = chance.sample(list(columns), chance.randint(2, 4))
        body = [[columns[name]() for name in names] for _ in range(chance.randint(3, 8))]
        above = chance.choice([[], [], [["Report"]], [["Report"], []], [["Account", "123"], []], [["A, B"]]])
        below = chance.choice([[], [], [["End of report"]], [[], ["Total:"]]])
        rows = [*above, *[names] * chance.choice([0, 1, 1, 1]), *body, *below]
        if chance.random() < 0.5:
            rows = [row + [""] * (len(names) - len(row)) for row in rows]
        csv.writer(stream := io.StringIO(), delimiter=chance.choice(",;\t|")).writerows(rows)
        try:
            good = [payload for _, payload, error in outcomes(stream.getvalue()) if not error]
        except InputError:
            refused += names in rows
        else:
            expected = [dict(zip(names, row, strict=True)) for row in body if names in rows]
            assert good == expected, stream.getvalue()
    assert refused < 40
