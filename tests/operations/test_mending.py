import csv
import json
import random
from dataclasses import dataclass
from datetime import UTC, date, datetime
from decimal import Decimal
from enum import Enum
from pathlib import Path
from typing import NamedTuple
from uuid import UUID

import openpyxl
import pytest

from hinny import Job, UsageError
from hinny.connectors import files
from hinny.operations import export, instances
from hinny.operations.mending import mend_record, read_mended
from hinny.operations.records import Query
from hinny.operations.respelling import is_respelled
from hinny.store.homes import open_home
from tests.cli.command import hinny, one, write_job

pytestmark = pytest.mark.usefixtures("folder")

FORMATS = ["bad.csv", "bad.tsv", "bad.xlsx", "bad.jsonl", "bad.json"]


class Kind(Enum):
    DEBIT = "d"
    CREDIT = "c"


class Point(NamedTuple):
    x: int
    label: str


@dataclass(frozen=True)
class Payment:
    id: int
    amount: Decimal
    kind: Kind


class Boxed:
    def __init__(self, inside):
        self.inside = inside

    def __reduce__(self):
        return Boxed, (self.inside,)


class Slotted:
    __slots__ = ("n",)

    def __init__(self, n):
        self.n = n


def download(name="bad.csv"):
    with open_home() as home, home.open_log(instances.find(home, "last")) as file:
        export.save(file, Query(status="failed"), Path(name))


def export_failures(records, name="bad.csv", good=(), **options):
    """Fails every record but those with the numbers in `good`."""
    job = Job("job", max_failed_records=-1, **options)
    job.step(lambda payload, record: None if record.number in good else 1 / 0)
    job.run(records)
    download(name)


def read_back(name="bad.csv", **options):
    with (
        open_home() as home,
        read_mended(home, instances.find(home, "last"), Path(name), **options) as mended,
    ):
        return dict(mended)


def edit(*changes, name="bad.csv"):
    """One dict of new cells for each row."""
    if name.endswith("xlsx"):
        book = openpyxl.load_workbook(name)
        header = [cell.value for cell in book.active[1]]
        for row, cells in enumerate(changes, 2):
            for column, value in cells.items():
                book.active.cell(row, header.index(column) + 1, value)
        return book.save(name)
    if name.endswith("jsonl"):
        rows = map(json.loads, Path(name).read_text().splitlines())
        text = "".join(json.dumps(row | new) + "\n" for row, new in zip(rows, changes, strict=True))
        return Path(name).write_text(text)
    with open(name, newline="", encoding="utf-8-sig") as file:
        rows = [row | new for row, new in zip(csv.DictReader(file), changes, strict=True)]
    with open(name, "w", newline="", encoding="utf-8") as file:
        writer = csv.DictWriter(file, list(rows[0]))
        writer.writeheader()
        return writer.writerows(rows)


VALUES = [
    *(
        "",
        " ",
        "007",
        "=1+1",
        "'=1",
        "-5",
        "+49 30",
        "a,b",
        'say "x"',
        "two\nlines",
        "cr\r\nlf",
        "Zoë 名",
        "TRUE",
    ),
    *(
        None,
        True,
        0,
        -3,
        10**20,
        0.1 + 0.2,
        1e-9,
        float("inf"),
        Decimal("1.50"),
        Decimal("1E+3"),
        Decimal("NaN"),
    ),
    *(
        date(2026, 1, 5),
        datetime(2026, 1, 5),
        datetime(2026, 1, 5, 9, 30, 1, 123456),
        datetime.now(UTC),
        b"\x00\xff",
    ),
    *(
        UUID(int=5),
        Kind.DEBIT,
        Point(1, "a"),
        (1, "2"),
        [Decimal("2.0")],
        {"a": {1: date(2026, 1, 1)}},
        {1, 2},
    ),
]


@pytest.mark.parametrize("name", FORMATS)
def test_an_untouched_file_gives_every_input_back_as_it_was(name):
    chance = random.Random(1)
    keys = ["a", "b c", "_record", "__error", "value", 5]
    records = [{key: chance.choice(VALUES) for key in chance.sample(keys, 4)} for _ in range(200)]
    records += [*VALUES, Payment(1, Decimal(1), Kind.CREDIT)]
    export_failures(records, name)
    assert repr(read_back(name)) == repr(dict(enumerate(records, 1)))


@pytest.mark.parametrize("name", ["bad.csv", "bad.xlsx", "bad.jsonl"])
def test_changed_cells_get_the_types_of_the_input(name):
    row = {"n": 1, "sum": Decimal(1), "f": 0.5, "ok": True, "day": date(2026, 1, 1), "text": "a"}
    row |= {"at": datetime(2026, 1, 1, tzinfo=UTC), "in": {"d": Decimal(1), "p": Point(1, "a")}, "gap": 7}
    export_failures([row, {**row, "gap": None, "n": "one"}], name, good=[1])
    nested = {"d": "2.5", "p": [2, "a"]}
    cells = {"n": 2, "sum": "2.50", "f": 1.25, "ok": "false", "day": "31/12/2026", "text": 5, "gap": "8"}
    edit(
        {**cells, "at": "2026-02-03 04:05", "in": nested if "json" in name else json.dumps(nested)}, name=name
    )
    expected = {
        "n": 2,
        "sum": Decimal("2.50"),
        "f": 1.25,
        "ok": False,
        "day": date(2026, 12, 31),
        "text": "5",
    }
    expected |= {
        "at": datetime(2026, 2, 3, 4, 5, tzinfo=UTC),
        "in": {"d": Decimal("2.5"), "p": Point(2, "a")},
    }
    assert repr(read_back(name)) == repr({2: {**expected, "gap": 8}})


def test_objects_and_bare_values_come_back_as_what_they_were():
    export_failures([Payment(1, Decimal(1), Kind.DEBIT)])
    edit({"amount": "2.5", "kind": "c"})
    assert read_back() == {1: Payment(1, Decimal("2.5"), Kind.CREDIT)}
    export_failures([Boxed({"n": 1}), Boxed("<a/>"), Slotted(1)])
    edit({"n": "2"}, {"value": "<b/>"}, {"n": "3"})
    first, second, third = read_back().values()
    assert (first.inside, second.inside, third.n) == ({"n": 2}, "<b/>", 3)
    export_failures([5])
    edit({"value": "6"})
    assert read_back() == {1: 6}


def test_a_file_that_a_spreadsheet_saved_loses_nothing(caplog):
    row = {"zip": "01067", "card": "4111111111111111", "day": "2026-01-05", "fee": "1.50", "who": "Zoë Łuk"}
    export_failures([{**row, "amount": "x"}, {**row, "amount": "y"}])
    header, first, second = csv.reader(Path("bad.csv").read_text("utf-8-sig").splitlines())
    damaged = ["1067", "4,11111E+15", "05.01.2026", "1,5", "Zoë ?uk"]
    rows = [header, [*damaged, "2", *second[6:]], [""] * 9, [*damaged, "1", *first[6:]]]
    Path("bad.csv").write_bytes("".join(";".join(each) + "\r\n" for each in rows).encode("cp1252"))
    assert read_back() == {1: {**row, "amount": "1"}, 2: {**row, "amount": "2"}}
    assert "10 cells" in caplog.text
    assert read_back(exact=True)[1]["zip"] == "1067"


@pytest.mark.parametrize(
    ("written", "cell"),
    [
        *[("007", "7"), ("+4930", "4930"), ("12.00", "12"), ("12,50", "12,5"), ("12E3", "1.20E+04")],
        *[("4111111111111111", "4111111111111110"), ("0.1234567891234", "0.123456789"), ("true", "TRUE")],
        *[("2026-01-05", "1/5/2026"), ("2026-01-05", "5-Jan-26"), ("2026-01-05 09:30:15", "1/5/2026 9:30")],
        *[("05/01/2026", "5/1/26"), ("1-2", "2-Jan"), ("09:05", "9:05"), ("a\r\nb", "a\nb"), ("é", "Ã©")],
    ],
)
def test_what_a_spreadsheet_does_is_recognised(written, cell):
    assert is_respelled(written, cell)


@pytest.mark.parametrize(
    ("written", "cell"),
    [
        *[
            ("7", "007"),
            ("12,50", "12.50"),
            ("1.5", "1.50"),
            ("12.34", "12.3"),
            ("-5", "5"),
        ],
        *[
            ("05/01/2026", "2026-01-05"),
            ("2026-01-05", "2026-05-01"),
            ("2026-01-05", "1/6/2026"),
        ],
        *[
            ("1926-01-05", "1/5/2026"),
            ("05/01/1926", "05/01/2026"),
            ("eur", "EUR"),
        ],
        *[("05/01/2026", "01/05/2026"), ("123456789012", "123456789010"), ("$5.00", "5"), ("1-2", "1-3")],
    ],
)
def test_what_a_person_does_is_a_change(written, cell):
    assert not is_respelled(written, cell)


def test_a_respelling_that_makes_a_cell_like_the_good_ones_is_a_mend():
    export_failures([{"count": "3", "day": "1/6/2026"}, {"count": "12.0", "day": "2026-01-05"}], good=[1])
    edit({"count": "12", "day": "1/5/2026"})
    assert read_back() == {2: {"count": "12", "day": "1/5/2026"}}


def test_rows_that_could_not_be_parsed_get_the_types_of_their_neighbours(caplog):
    Path("in.csv").write_text("id;sum\n01;1.5\n02;x\n03;1;2\n04;4;4\n05;5;5\n")
    export_failures(files.read("in.csv", columns={"sum": Decimal}), good=[1])
    edit({"id": "2", "sum": "2.5"}, {"id": "03", "sum": "3"}, {"_raw": "04;4"}, {})
    assert read_back() == {
        2: {"id": "02", "sum": Decimal("2.5")},
        3: {"id": "03", "sum": Decimal(3)},
        4: {"id": "04", "sum": Decimal(4)},
    }
    assert "Passed over 1 row" in caplog.text


@pytest.mark.parametrize(
    "source",
    [
        lambda: ({**row, "b": int(row["b"]) * 100} for row in files.read("in.csv")),
        lambda: files.read("in.csv", columns={"a": str, "b": lambda text: int(text) * 100}),
    ],
)
def test_a_row_that_the_input_would_have_reshaped_is_mended_in_its_columns_only(source):
    Path("in.csv").write_text("a,b\n1,2\n3\n")
    export_failures(source(), good=[1])
    edit({"_raw": "3,4"})
    with pytest.raises(UsageError, match="_raw cannot be taken"):
        read_back()
    edit({"a": "3"})
    with pytest.raises(UsageError, match="b is empty"):
        read_back()
    edit({"b": "400"})
    assert read_back() == {2: {"a": "3", "b": 400}}


def test_a_step_named_load_is_not_taken_for_the_loading():
    job = Job("job", max_failed_records=-1)
    job.step(lambda row: 1 / 0, name="load")
    Path("in.csv").write_text("a,b\n4,5\n6\n")
    result = job.run(files.read("in.csv"))
    assert {name: counts.failed for name, counts in result.steps.items()} == {"load (input)": 1, "load": 1}
    with open_home() as home, home.open_log(instance := instances.find(home, "last")) as file:
        export.save(file, Query(status="failed"), Path("bad.csv"))
        assert instances.standing(home, instance).unparsed == 1
    assert (
        Path("bad.csv").read_text("utf-8-sig").startswith("a,b,_record,_error,_raw,_instance\n4,5,1,load: ")
    )


def test_a_broken_json_line_is_mended_in_its_raw_text():
    Path("in.jsonl").write_text('{"id": 1, "tags": ["a"]}\n{"id": 2, "tags": ["b"\n')
    export_failures(files.read("in.jsonl"), "bad.jsonl", good=[1])
    edit({"_raw": '{"id": 2, "tags": ["b", "c"]}'}, name="bad.jsonl")
    assert read_back("bad.jsonl") == {2: {"id": 2, "tags": ["b", "c"]}}


def test_a_hidden_field_inside_a_changed_value_keeps_its_value():
    export_failures([{"payer": {"card": "41110001", "age": 1}, "memo": "by 41110001"}], redact=["card"])
    edit({"payer": '{"card": "***", "age": 2}'})
    assert read_back() == {1: {"payer": {"card": "41110001", "age": 2}, "memo": "by 41110001"}}
    edit({"memo": "paid by ***"})
    with pytest.raises(UsageError, match="still holds"):
        read_back()


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"_instance": "job/other"}, "line 2 is from job/other, not from job/job-"),
        ({"_record": "9"}, "has no record '9'"),
        ({"_record": ""}, "has no record ''"),
        ({"_record": "2"}, "record 2 is in the file twice"),
        ({"n": "1.5"}, "line 2: n '1.5' is not a whole number"),
        ({"sum": "1,234"}, "could be 1234 or 1.234"),
        ({"day": "01/02/2026"}, "could be 2026-01-02 or 2026-02-01"),
        ({"n": "1.23457E+15"}, "may have dropped digits"),
    ],
)
def test_a_file_that_does_not_fit_is_refused_with_its_line(changes, message):
    export_failures([{"n": 1, "sum": Decimal(1), "day": date(2026, 3, 4)}] * 2)
    edit({"_note": "mine", **changes}, {})
    with pytest.raises(UsageError, match=message):
        read_back()


@pytest.mark.parametrize("changes", [{"sum": "1,234"}, {"day": "01/02/2034"}, {"n": "1.234E+15"}])
def test_a_refusal_does_not_repeat_what_was_typed_for_a_hidden_field(changes):
    export_failures([{"n": 1, "sum": Decimal(1), "day": date(2026, 3, 4)}] * 2, redact=list(changes))
    edit(changes, {})
    with pytest.raises(UsageError, match=f"line 2: {min(changes)}") as refusal:
        read_back()
    assert "34" not in str(refusal.value).partition("line 2")[2]


def test_an_added_column_is_a_note_and_a_renamed_one_is_refused(caplog):
    export_failures([{"id": "1", "unit price": "x"}])
    edit({"unit price": "5", "Remarks": "asked Sales"})
    assert read_back() == {1: {"id": "1", "unit price": "5"}}
    assert "Remarks" in caplog.text
    assert read_back(exact=True)[1]["Remarks"] == "asked Sales"
    text = Path("bad.csv").read_text()
    Path("bad.csv").write_text(text.replace("unit price", "Unit_Price"))
    assert read_back()[1]["unit price"] == "5"
    Path("bad.csv").write_text(text.replace("unit price", "cost"))
    with pytest.raises(UsageError, match="no field cost, and the file no column unit price"):
        read_back()


def test_the_input_file_is_not_taken_for_a_mended_one():
    export_failures([{"id": "1", "sum": "x"}])
    Path("bad.csv").write_text("id,sum\n1,5\n")
    with pytest.raises(UsageError, match="no column _record"):
        read_back()


def test_a_formula_is_exported_as_text():
    export_failures([{"memo": "=cmd()"}], "bad.xlsx")
    assert openpyxl.load_workbook("bad.xlsx").active["A2"].data_type == "s"
    export_failures([{"memo": "=cmd()"}])
    assert Path("bad.csv").read_text().splitlines()[1].startswith("'=cmd()")


def save_as_excel_does(encoding, name="bad.csv"):
    Path(name).write_bytes(Path(name).read_text("utf-8-sig").encode(encoding, "replace"))


def test_a_download_is_marked_as_utf_8_so_that_excel_keeps_it_so():
    export_failures([{"who": "Zoe"}])
    assert Path("bad.csv").read_bytes().startswith(b"\xef\xbb\xbfwho,")
    edit({"who": "Zoë 名"})
    save_as_excel_does("utf-8-sig")
    assert read_back() == {1: {"who": "Zoë 名"}}


@pytest.mark.parametrize(
    ("encoding", "column", "known", "typed"),
    [
        ("cp1252", "Größe", "Peña Ólafur Þór", "Françoise €"),
        ("cp1250", "Jméno", "Dvořák", "Černý"),
        ("cp1251", "Имя", "Иван", "Пётр"),
        ("cp932", "名前", "表示", "東京"),
        ("mac_roman", "Größe", "Müller", "José"),
    ],
)
def test_a_file_in_the_machines_code_page_shows_it_by_what_was_written(encoding, column, known, typed):
    row = {column: known, "other": "Łódź 😀", "new": "x"}
    export_failures([row])
    edit({"new": typed})
    save_as_excel_does(encoding)
    assert read_back() == {1: {**row, "new": typed}}


def test_letters_that_nothing_in_the_file_explains_need_the_encoding():
    export_failures([{"who": "Dvorak", "n": "x"}])
    edit({"who": "Dvořák", "_note": "à faire"})
    save_as_excel_does("cp1250")
    with pytest.raises(UsageError, match=r"line 2: .*--encoding"):
        read_back()
    assert read_back(encoding="cp1250") == {1: {"who": "Dvořák", "n": "x"}}


@pytest.mark.parametrize("name", FORMATS)
def test_half_an_emoji_is_downloaded_and_kept(name):
    row = {"id": 1, "text": "hi \ud83d", "in": {"\ude00": ["\ud83d"]}, "\ud83d": "x"}
    job = Job("job", max_failed_records=-1)

    @job.step
    def check(payload):
        raise ValueError(str(payload if isinstance(payload, str) else payload["text"]))

    job.run([row, "\ud83d"])
    download(name)
    assert read_back(name) == {1: row, 2: "\ud83d"}


def test_a_title_and_columns_named_like_ours_do_not_hide_the_header():
    export_failures([{"record": "1", "Instance": "2026", "7": "Total"}])
    Path("bad.csv").write_text("To mend\n\n" + Path("bad.csv").read_text("utf-8-sig").replace("Total", "x"))
    assert read_back() == {1: {"record": "1", "Instance": "2026", "7": "x"}}


def mend_and_fail(*changes, name="bad.csv", exits=3):
    """Gives what was said, and the record's input afterwards."""
    if changes:
        edit(*changes, name=name)
    said = hinny("retry", "last", "--with", name, exits=exits).stderr
    return said, one("show", "last", "--record", 1)["mended_input"]


@pytest.mark.parametrize("line", ["x,y,z", "x,y"], ids=["parsed", "not parsed"])
def test_a_second_mend_keeps_the_first_or_refuses(line):
    write_job("""
        job = Job("job", max_failed_records=-1)
        job.input(lambda: files.read("in.csv"))
        job.step(lambda row: 1 / 0, name="check")
    """)
    Path("in.csv").write_text(f"a,b,c\n{line}\n")
    hinny("run", "job.py", exits=3)
    download("first.csv")
    download("copy.csv")
    mend_and_fail({"a": "1", "b": "y", "c": "z"}, name="first.csv")
    download("second.csv")
    said, now = mend_and_fail({"b": "2"}, name="copy.csv")
    assert now == {"a": "1", "b": "2", "c": "z"} and "Kept an earlier mend" in said
    said, now = mend_and_fail({"c": "3"}, name="second.csv", exits=2)
    assert now == {"a": "1", "b": "2", "c": "z"} and "Download it again" in said
    download("third.csv")
    assert mend_and_fail({"a": "x"}, name="third.csv")[1] == {"a": "x", "b": "2", "c": "z"}


def mend(number, changes):
    with open_home() as home:
        return mend_record(home, instances.find(home, "last"), number, changes)


def test_one_record_is_mended_from_the_text_of_its_changed_fields():
    row = {"zip": "01067", "sum": Decimal(1), "card": "41110001"}
    export_failures([row, row], good=[1], redact=["card"])
    assert mend(2, {"zip": "1067", "sum": "2.50", "card": "***"}) == {
        **row,
        "zip": "1067",
        "sum": Decimal("2.5"),
    }
    for number, changes, message in [
        (2, {"sum": "x"}, "Record 2: sum is not a number"),
        (2, {"summ": "1"}, "no field summ"),
        (1, {}, "no failed record 1"),
        (9, {}, "no failed record 9"),
    ]:
        with pytest.raises(UsageError, match=message):
            mend(number, changes)


def test_one_row_that_could_not_be_parsed_is_mended_in_its_fields_or_its_text():
    Path("in.csv").write_text("id,sum\n1,5\n2\n")
    export_failures(files.read("in.csv", columns={"sum": int}), good=[1])
    assert mend(2, {"_raw": "2,6"}) == mend(2, {"id": "2", "sum": "6"}) == {"id": "2", "sum": 6}
    with pytest.raises(UsageError, match="could not be parsed"):
        mend(2, {})
