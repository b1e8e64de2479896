import io
from contextlib import closing, suppress
from datetime import UTC, date, datetime, time, timedelta, timezone
from decimal import Decimal
from uuid import UUID

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from hinny import formats
from hinny.formats import limits
from hinny.model.errors import BadRecord, InputError
from tests.formats.reading import outcomes, records, written


def parquet(table, **options):
    pq.write_table(table, stream := io.BytesIO(), **options)
    return stream.getvalue()


def back(*values):
    return [
        record["v"] for record in records(written([{"v": each} for each in values], "parquet"), "parquet")
    ]


@pytest.mark.parametrize(
    "value",
    [
        *("007", "", True, 2**63 - 1, 0.1, float("inf"), Decimal("-1.50"), b"\0\xff", UUID(int=5), None),
        *(date(1, 1, 1), datetime(9999, 12, 31, 1, 2, 3, 4), time(1, 2, 3, 4), timedelta(-1, 2, 3)),
        *([], [1, None], {"a": [{"b": Decimal("0.1")}]}),
    ],
    ids=repr,
)
def test_a_value_comes_back_with_its_type(value):
    assert repr(back(None, value)) == repr([None, value])


@pytest.mark.parametrize(
    ("values", "kind"),
    [
        ((1, 2.5), pa.float64()),
        ((1, Decimal("0.001"), Decimal("1E+20")), pa.decimal128(38, 3)),
        ((1, 10**40), pa.decimal256(76, 0)),
        (([], [1], [0.5]), pa.list_(pa.float64())),
        ((datetime(2026, 1, 1, tzinfo=timezone(timedelta(hours=2))),), pa.timestamp("us", "UTC")),
    ],
    ids=str,
)
def test_a_column_widens_to_hold_every_value(values, kind):
    assert back(*values) == list(values)
    data = written([{"v": value} for value in values], "parquet")
    assert pq.read_schema(io.BytesIO(data)).types == [kind]


def test_a_key_that_comes_after_many_rows_gets_its_column_in_every_row_group():
    payloads = [{"a": f"{n:10000}"} for n in range(2000)] + [{"b": {"x": 1}}, {"b": {"y": "z"}}]
    data = written(payloads, "parquet")
    assert pq.ParquetFile(io.BytesIO(data)).num_row_groups > 1
    assert records(data, "parquet")[-3:] == [
        {**payloads[1999], "b": None},
        {"a": None, "b": {"x": 1, "y": None}},
        {"a": None, "b": {"x": None, "y": "z"}},
    ]


def nested(levels):
    return [nested(levels - 1)] if levels else 1


@pytest.mark.parametrize(
    ("first", "second"),
    [
        *((1, "1"), ("1", 1), (1, True), ("a", b"a"), (0.5, Decimal(1)), (2**53 + 1, 0.5), (0.5, 2**53 + 1)),
        *((date(2026, 1, 1), datetime(2026, 1, 1, 9)), (datetime(2026, 1, 1), datetime.now(UTC))),
        *(([1], ["a"]), ({"a": 1}, [1]), (None, {}), (None, "\ud83d"), (None, Decimal("NaN")), (1, 10**76)),
        *((None, time(1, tzinfo=UTC)), (None, timedelta.max), (None, object()), (None, nested(32))),
    ],
    ids=lambda value: type(value).__name__,
)
def test_a_value_that_would_be_changed_fails_with_its_column(first, second):
    with pytest.raises(BadRecord, match="The column 'v'"):
        back(first, second)


def test_the_deepest_value_is_written():
    assert back(nested(30)) == [nested(30)]


values = st.recursive(
    st.none() | st.integers() | st.floats(allow_nan=False) | st.decimals(allow_nan=False) | st.dates(),
    lambda inner: st.lists(inner, max_size=2) | st.fixed_dictionaries({"k": inner}),
    max_leaves=3,
)


@settings(max_examples=200, derandomize=True, deadline=None)
@given(st.lists(st.fixed_dictionaries({"a": values, "b": values}), max_size=6))
def test_whatever_is_taken_comes_back_equal(payloads):
    taken = []
    with closing(formats.writer("parquet")) as writer:
        writer.start(stream := io.BytesIO())
        for payload in payloads:
            with suppress(BadRecord):
                writer.write(payload)
                taken.append(payload)
        writer.finish()
    assert records(stream.getvalue(), "parquet") == taken


def test_rows_are_numbered_across_row_groups_and_take_declared_columns():
    data = parquet(pa.table({"TX ID": [1, 2, 3], "sum": ["1.5", "x", None]}), row_group_size=2)
    assert outcomes(data, "parquet", columns={"tx_id": str, "sum": Decimal}) == [
        (1, {"tx_id": "1", "sum": Decimal("1.5")}, None),
        (2, "2\tx", "tx.parquet line 2: sum 'x' is not a number."),
        (3, {"tx_id": "3", "sum": None}, None),
    ]


def test_a_time_that_python_cannot_hold_fails_its_record_or_is_read_as_text():
    data = parquet(pa.table({"at": pa.array([1000, 1001], pa.timestamp("ns"))}))
    first, second = outcomes(data, "parquet")
    assert repr(first[1]) == repr({"at": datetime(1970, 1, 1, 0, 0, 0, 1)})
    assert "Python cannot hold this at" in second[2]
    assert records(data, "parquet", columns={"at": str})[1] == {"at": "1970-01-01 00:00:00.000001001"}


def test_maps_and_the_times_of_spark_are_read():
    tags = pa.array([[("a", 1)]], pa.map_(pa.string(), pa.int8()))
    table = pa.table({"tags": tags, "until": [datetime(9999, 12, 31)]})
    data = parquet(table, use_deprecated_int96_timestamps=True, store_schema=False)
    assert records(data, "parquet") == [{"tags": {"a": 1}, "until": datetime(9999, 12, 31)}]


@pytest.mark.parametrize("data", [b"", b"id\n1\n", parquet(pa.table({"a": [1]}))[:-9]], ids=len)
def test_what_is_not_parquet_is_refused(data):
    with pytest.raises(InputError, match="not a Parquet file"):
        records(data, "parquet")


def test_a_row_group_past_the_limit_is_refused(monkeypatch):
    monkeypatch.setattr(limits, "MAX_UNPACKED", 10_000)
    table = pa.table({"a": range(2000)})
    assert len(records(parquet(table, row_group_size=500), "parquet")) == 2000
    with pytest.raises(InputError, match="row group past the limit of 10,000 bytes"):
        records(parquet(table), "parquet")


def test_a_row_that_could_not_be_parsed_has_a_column_of_its_own():
    with closing(formats.writer("parquet")) as writer:
        writer.start(stream := io.BytesIO())
        writer.write_unparsed("1,2,3")
        writer.write({"id": 4})
        writer.finish()
    assert records(stream.getvalue(), "parquet") == [{"_raw": "1,2,3", "id": None}, {"_raw": None, "id": 4}]


def test_a_float_that_is_declared_a_decimal_gains_no_digits():
    assert records(written([{"v": 0.1}], "parquet"), "parquet", columns={"v": Decimal}) == [
        {"v": Decimal("0.1")}
    ]
