from decimal import Decimal

import pytest

from hinny.model.errors import BadRecord, UsageError
from tests.formats.reading import outcomes, passed_over, records, written

FIELDS = {"ref": (1, 4), "name": (5, 10), "cents": (11, 15)}
LINES = "R001Zoë   00150\nR002Bo Lee  -20\nR003Cy    00300\n"
RECORDS = [
    {"ref": "R001", "name": "Zoë", "cents": "00150"},
    {"ref": "R002", "name": "Bo Lee", "cents": "-20"},
    {"ref": "R003", "name": "Cy", "cents": "00300"},
]


def failed(data, fields=FIELDS, **options):
    return [line for line, _, error in outcomes(data, "fixed", fields=fields, **options) if error]


@pytest.mark.parametrize("end", ["\n", "\r\n", "\n\n", "   \n", "filler\n"])
def test_fields_are_cut_by_position_and_lose_their_padding(end):
    assert records(LINES.replace("\n", end) + "\x1a", "fixed", fields=FIELDS) == RECORDS


def test_columns_give_fields_their_types():
    found = records(LINES.encode("cp1252"), "fixed", fields=FIELDS, encoding="cp1252", columns={"cents": int})
    assert [record["cents"] for record in found] == [150, -20, 300]


def test_a_header_and_a_trailer_are_passed_over_with_their_text():
    data, options = f"HDR 20260301\n{LINES}TRL 3  430 \n", {"fields": FIELDS, "header": 1, "footer": 1}
    assert records(data, "fixed", **options) == RECORDS
    assert passed_over(data, "fixed", **options) == [
        (1, "header", "HDR 20260301"),
        (5, "footer", "TRL 3  430 "),
    ]


@pytest.mark.parametrize("width", [0, 15])
def test_a_header_and_a_trailer_that_were_not_counted_fail(width):
    assert failed(f"{'HDR 2026':{width}}\n{LINES}{'TRL 3':{width}}\n") == [1, 5]


@pytest.mark.parametrize("line", ["R004Di    003", "R004Dianne Y00300", "R004"])
def test_a_line_that_is_cut_short_or_shifted_fails_alone(line):
    assert failed(f"{LINES}{line}\n{LINES}") == [4]
    assert failed(f"{LINES}{line}\n{LINES}", ragged=True) == []


def test_text_may_end_early_only_in_a_file_that_has_lost_its_padding():
    fields = {"ref": (1, 4), "name": (5, 10)}
    assert failed("R001Ann\nR002Bo Lee\nR003Connie\n", fields) == []
    assert failed("R001Ann\nR002Bo    \nR003Connie\n", fields) == [1]


def test_text_is_written_to_the_left_and_numbers_to_the_right():
    payloads = [{"ref": "R1", "name": "Zoë", "cents": Decimal("-1.5")}, {"cents": 7}]
    assert written(payloads, "fixed", fields=FIELDS).decode() == f"R1  Zoë    -1.5\n{7:15}\n"


@pytest.mark.parametrize("payload", [{"name": "Barbara"}, {"name": "a\nb"}, {"city": "Rome"}, "text"])
def test_a_value_is_never_cut_or_dropped_to_fit(payload):
    with pytest.raises(BadRecord):
        written([payload], "fixed", fields=FIELDS)


@pytest.mark.parametrize("fields", [{}, {"a": (0, 3)}, {"a": (4, 3)}, {"a": 3}, {"a": ("1", "3")}, [(1, 3)]])
def test_wrong_fields_are_refused(fields):
    with pytest.raises(UsageError, match="fields="):
        records(LINES, "fixed", fields=fields)
