"""A failures file that is opened, mended and saved in a real spreadsheet."""

import shutil
import subprocess
from datetime import UTC, date, datetime, time
from decimal import Decimal
from pathlib import Path

import pytest

from tests.operations.test_mending import VALUES, edit, export_failures, read_back
from tests.servers import missing

pytestmark = pytest.mark.usefixtures("folder")

TEXTS = [
    *(
        "+4930",
        "12.00",
        "12,50",
        "1,234",
        "1,234.50",
        "12E3",
        "1e-09",
        ".5",
        "5.",
        "-0",
        " 1",
        "(5.00)",
        "5.00-",
    ),
    *("4111111111111111", "41111111111111112222", "0.1234567891234567891", "5%", "$5.5", "true", "a\rb"),
    *("2026-01-05", "2026-01-05 09:30:15", "2026-01-05T09:30:15.123456", "05/01/2026", "01.02.2026"),
    *("1-2", "1/2", "Jan 5", "09:05", "#N/A", "Zoë Łuk 😀", "Müller Peña", "\ud83d"),
]
TYPED = [Decimal("1234.50"), 1 / 3, 2**60, time(9, 5), date(1926, 1, 5), datetime(2026, 1, 5, 9, tzinfo=UTC)]
CSV = "csv:Text - txt - csv (StarCalc):"


@pytest.fixture(scope="module")
def libreoffice(tmp_path_factory):
    program = shutil.which("soffice") or missing("LibreOffice")
    profile = f"-env:UserInstallation={tmp_path_factory.mktemp('profile').as_uri()}"

    def save(name, opened_with, saved_as):
        opening = [f"--infilter=CSV:{opened_with}"] if opened_with else []
        command = [
            program,
            profile,
            "--headless",
            *opening,
            "--convert-to",
            saved_as,
            "--outdir",
            "saved",
            name,
        ]
        subprocess.run(command, check=True, capture_output=True)
        return next(Path("saved").iterdir())

    return save


# The numbers are the separator, the quote, the encoding (76 is UTF-8, and 1 Windows-1252) and the first line.
# After them come the language, and whether quoted cells are text and dates are looked for.
@pytest.mark.parametrize(
    ("name", "opened_with", "saved_as"),
    [
        pytest.param("bad.xlsx", None, "xlsx", id="a workbook"),
        pytest.param("bad.xlsx", None, CSV + "44,34,76", id="a workbook as CSV"),
        pytest.param("bad.csv", None, "csv", id="CSV"),
        pytest.param("bad.csv", None, "xlsx", id="CSV as a workbook"),
        pytest.param("bad.csv", "44,34,76,1,,1033,false,true", CSV + "44,34,76", id="CSV, looking for dates"),
        pytest.param("bad.csv", "44,34,76,1,,1031,false,true", CSV + "59,34,1", id="CSV in German"),
    ],
)
def test_only_the_mended_cell_changes(libreoffice, name, opened_with, saved_as):
    records = [{"v": value, "sum": "x"} for value in [*VALUES, *TEXTS, *TYPED]]
    export_failures(records, name)
    edit(*[{"sum": "5"}] * len(records), name=name)
    if name.endswith("csv"):
        Path(name).write_bytes(b"\xef\xbb\xbf" + Path(name).read_bytes())
    mended = read_back(libreoffice(name, opened_with, saved_as))
    assert list(map(repr, mended.values())) == [repr({**record, "sum": "5"}) for record in records]
