from datetime import datetime

import openpyxl
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

from hinny import Job, UsageError, for_each, grouped, testing

NOON = datetime(2026, 1, 1, 12)
ROWS = [
    {"id": n, "rate": n / 2 if n % 2 else None, "name": "é" * n or None, "at": NOON if n else None}
    for n in range(1500)
]


@pytest.mark.parametrize(
    "make",
    [
        pd.DataFrame,
        lambda rows: pd.DataFrame(rows).set_index("id"),
        pl.DataFrame,
        pl.LazyFrame,
        pa.Table.from_pylist,
    ],
    ids=["pandas", "pandas with an index", "polars", "lazy", "arrow"],
)
def test_a_table_gives_its_rows_with_empty_cells_as_none(make):
    job = Job("j")
    job.input(lambda: make(ROWS))
    for result in (job.run(), job.run(make(ROWS)), testing.run(job, make(ROWS))):
        assert repr([record.payload for record in result.records()]) == repr(ROWS)
    assert len(list(grouped(make(ROWS), lambda row: row["at"]))) == 2
    assert for_each(make(ROWS), lambda row: row["id"]) == len(ROWS)


def test_what_only_shares_a_name_with_a_table_is_iterated_over():
    class Cursor(list):
        column_names = ("id",)  # As MySQL's own driver has it.

    assert Job("j").run(Cursor([(1,), (2,)])).loaded_records == 2
    (sheet := openpyxl.Workbook().active).append([1, 2])
    assert for_each(sheet, lambda cells: cells[1].value) == 1


def test_two_columns_of_one_name_are_refused():
    with pytest.raises(UsageError, match="two columns named a"):
        Job("j").run(pd.DataFrame([[1, 2]], columns=["a", "a"]))
