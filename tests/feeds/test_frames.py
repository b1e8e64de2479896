"""A frame step keeps every guarantee that a plain one has."""

import csv
import json
import random
from datetime import UTC, date, datetime
from decimal import Decimal
from random import Random

import polars as pl
import pytest

from hinny import Job, Retry, Unavailable, UsageError
from hinny.connectors import files, sql
from hinny.frames import FrameTable
from hinny.model.sink import SinkContext
from tests.crashes.place import Place
from tests.engine.helpers import Target, counts, ended, retry, story
from tests.sql.targets import opened

MEMOS = [
    "",
    " a ",
    "é😀",
    'say "hi"',
    "a,b",
    "two\nlines",
    "tab\there",
    "back\\slash",
    "\\N",
    "=1+1",
    "#x",
    "NULL",
    "nul\0",
]


def write_file(path, draw):
    memos = draw.choice([MEMOS, ["", " a ", "é😀", "#x", "NULL", "\\N"]])
    rows = [
        {
            "id": str(draw.randrange(600)),
            "cents": draw.choice(["x", "-5", "0", *["7", "12345678901"] * 9]),
            "day": "2026-12-30",
            "memo": draw.choice(memos),
        }
        for _ in range(draw.choice([1, 40, 300]))
    ]
    if path.suffix == ".parquet":
        return files.save(path, rows)
    with open(path, "w", newline="", encoding="utf-8") as file:
        out = csv.DictWriter(file, rows[0])
        out.writeheader()
        for row in rows:
            out.writerow(row)
            if draw.random() < 0.01:
                file.write("one,cell,too,many,here\r\n")
    return None


def plain_parse(row):
    return {**row, "id": int(row["id"]), "cents": int(row["cents"]), "day": date.fromisoformat(row["day"])}


def plain_check(row):
    if row["cents"] < 0:
        raise ValueError
    return row["cents"] != 0


def frame_parse(rows):
    return rows.with_columns(pl.col("id", "cents").cast(pl.Int64), pl.col("day").str.to_date("%Y-%m-%d"))


def frame_check(rows):
    return (
        rows.with_columns(_error=pl.when(pl.col("cents") < 0).then(pl.lit("negative")))
        .filter(pl.col("cents") != 0)
        .reverse()
    )


@pytest.mark.parametrize("seed", range(12))
def test_a_job_written_both_ways_gives_the_same_rows_counts_and_failures(seed, native, tmp_path):
    draw = random.Random(seed)
    write_file(path := tmp_path / f"in.{draw.choice(['csv', 'csv', 'parquet'])}", draw)
    block_size, outcomes = draw.choice([None, 1, 16]), []
    for name, as_frames in (
        ("plain", (False, False)),
        ("framed", draw.choice([(True, True), (True, True), (True, False), (False, True)])),
    ):
        native.create(name, "id INTEGER PRIMARY KEY, cents INTEGER, day DATE, memo VARCHAR(8)")
        job = Job(name, block_size, max_failed_records=-1)
        job.step(frame_parse if as_frames[0] else plain_parse, frame=as_frames[0], name="parse")
        job.step(frame_check, frame=True, name="check") if as_frames[1] else job.filter(
            plain_check, name="check"
        )
        job.aggregator(sql.insert(native.url, name), name="store")
        for ending in ("csv", "parquet"):
            job.aggregator(files.write(tmp_path / f"{name}.{ending}"), name=ending)
        result = job.run(files.read(path))
        written = tmp_path / f"{name}.csv"
        outcomes.append(
            {
                "rows": native.rows(name),
                "steps": {step: (it.successful, it.failed, it.filtered) for step, it in result.steps.items()},
                "records": [
                    (it.status, it.source, it.input, it.payload, [error.step for error in it.errors])
                    for it in result.records()
                ],
                "files": written.exists()
                and [written.read_bytes(), list(files.read(written.with_suffix(".parquet")))],
            }
        )
    assert outcomes[0] == outcomes[1]


@pytest.mark.parametrize("ending", ["csv", "parquet"])
def test_no_object_is_made_for_a_record_from_a_file_to_postgresql_and_files(
    ending, pg, tmp_path, monkeypatch
):
    files.save(
        path := tmp_path / f"in.{ending}",
        ({"id": str(n), "cents": "5", "day": "2026-12-30", "memo": "m"} for n in range(30_000)),
    )
    pg.create("tx", "id INTEGER, cents BIGINT, day DATE, memo TEXT")
    job, sizes = Job("j"), []
    job.step(lambda rows: sizes.append(len(rows)) or frame_parse(rows), frame=True)
    job.aggregator(sql.insert(pg.url, "tx"))
    job.aggregator(files.write(tmp_path / "out.csv"))
    job.aggregator(files.write(tmp_path / "out.parquet"))
    column = FrameTable.column
    monkeypatch.setattr(
        FrameTable, "column", lambda table, name: column(table, name) if len(table) <= 1 else 1 / 0
    )
    assert job.run(files.read(path)).ok and sorted(sizes) == [10_000, 20_000]
    assert pg.run("SELECT count(*), sum(cents) FROM tx") == [(30_000, 150_000)]
    assert [len(list(files.read(tmp_path / f"out.{each}"))) for each in ("csv", "parquet")] == [30_000] * 2


VALUES = {
    pl.String: ["a ", "12", "1.5", "2026-01-02", "\\.", "", "true", None],
    pl.Int64: [0, -7, 40_000, 2**40, None],
    pl.Float64: [0.1, 2.0, 1e300, float("nan"), float("inf")],
    pl.Decimal(20, 3): [Decimal("1.5"), Decimal("2"), Decimal("0.125")],
    pl.Boolean: [True, False, None],
    pl.Date: [date(2026, 1, 2), date.min, None],
    pl.Datetime("us"): [datetime(2026, 1, 2), datetime(2026, 1, 2, 3, 4, 5, 6)],
    pl.Datetime("us", "UTC"): [datetime(2026, 1, 2, 3, tzinfo=UTC)],
    pl.List(pl.Int64): [[1, 2], []],
}


@pytest.mark.parametrize(
    "column",
    [
        "text",
        "varchar(1)",
        "char(2)",
        "smallint",
        "bigint",
        "numeric",
        "numeric(9, 1)",
        "float8",
        "real",
        "boolean",
        "date",
        "timestamp",
        "timestamp(0)",
        "timestamptz",
        "jsonb",
        "int[]",
    ],
)
def test_postgresql_stores_or_refuses_a_frames_value_as_it_would_a_dicts(column, pg):
    for name in ("of_dicts", "of_frames"):
        pg.create(name, f"n int, v {column}")
    with opened(sql.insert(pg.url, "of_dicts")) as one, opened(sql.insert(pg.url, "of_frames")) as other:
        for dtype, values in VALUES.items():
            for some in (values, *([each] for each in values)):
                table = FrameTable(pl.DataFrame({"n": range(len(some)), "v": pl.Series(some, dtype=dtype)}))
                answers = (one.write(list(table), ()), other.write(table, ()))
                assert len({tuple(map(bool, each or ())) for each in answers}) == 1, (dtype, some)
    assert pg.run("SELECT n, v::text FROM of_dicts") == pg.run("SELECT n, v::text FROM of_frames")


def framed(function, **options):
    job = Job("j", max_failed_records=-1)
    job.step(function, frame=True, name="frame", **options)
    return job


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda rows: None, "returns a Polars DataFrame"),
        (lambda rows: rows.select("n"), "must keep the column _record"),
        (lambda rows: pl.concat([rows, rows]), "may not repeat a row"),
        (lambda rows: rows.with_columns(pl.col("_record") + 1), "nor add one"),
        (lambda rows: rows.with_columns(_error=pl.lit(True)), "holds text"),
    ],
)
def test_a_frame_that_loses_track_of_its_records_interrupts_and_fails_none(function, message):
    result = ended(framed(function), [{"n": n} for n in range(3)])
    assert counts(result) == (0, 0, 3) and message in result.reason


def test_options_that_are_about_one_record_are_refused():
    with pytest.raises(UsageError, match="takes no accept="):
        framed(lambda rows: rows, accept=bool)


def test_values_that_share_no_column_type_arrive_unchanged_or_fail_alone():
    rows = [
        {"v": value}
        for value in (1, "a", 2.5, Decimal("1.5"), True, [1], 2**70, date(2026, 1, 1), None, object)
    ]
    result = framed(lambda rows: rows.lazy()).run([*rows, 7])
    assert [record.payload for record in result.records()] == [*rows, 7]
    assert [record.number for record in result.failures()] == [10, 11]


def test_an_outage_is_waited_out_a_retry_is_made_and_a_500_for_one_row_fails_it_alone():
    errors, calls = [Unavailable(), OSError()], []

    def call(rows):
        calls.append(len(rows))
        if errors:
            raise errors.pop(0)
        if 7 in rows["n"]:
            raise ConnectionResetError
        return rows

    job = Job("j", 4, 1, -1, outage_wait=2)
    job.step(call, frame=True, retry=Retry(attempts=2, delay=0, on=OSError))
    assert [record.number for record in job.run([{"n": n} for n in range(12)]).failures()] == [8]
    assert calls[:3] == [4, 4, 4]


def test_a_retry_gets_the_columns_types_and_vars_pass_through():
    job, target, broken = Job("j", max_failed_records=-1), Target(), [True]
    job.step(lambda row, record: record.vars.update(seen=row["n"]))
    job.step(
        lambda rows: rows.with_columns(name=pl.when(pl.col("n") > 0).then(pl.lit("x"))),
        frame=True,
        name="name",
    )

    @job.step(frame=True)
    def upper(rows):
        return rows.with_columns(
            pl.col("name").str.to_uppercase(), _error=pl.when(pl.col("n") < len(broken)).then(pl.lit("no"))
        )

    job.step(lambda row, record: {**row, **record.vars}, name="merge")
    job.aggregator(target)
    first = job.run([{"n": 0}, {"n": 1}])
    broken.clear()
    assert retry(job, first).ok and target.rows == [
        {"n": 1, "name": "X", "seen": 1},
        {"n": 0, "name": None, "seen": 0},
    ]
    assert [outcome for step, outcome in story(first, 1) if step == "upper"] == ["failed", "successful"]


@pytest.mark.parametrize("workers", ["processes", "dask"])
def test_a_frame_job_is_shown_hidden_and_mended_on_workers(workers, tmp_path, request):
    options = (
        ["--processes", "2"]
        if workers == "processes"
        else ["--dask", request.getfixturevalue("dask_cluster").address]
    )
    job = """
    import polars as pl
    job = Job("j", block_size=10, max_failed_records=-1, redact=["card"])
    job.input(lambda: files.read("in.csv"))
    job.step(lambda rows: rows.with_columns(pl.col("n", "card").cast(pl.Int64)), frame=True)
    job.aggregator(sql.insert("sqlite:///target.db", "tx"))
    """
    place = Place(tmp_path, job, "CREATE TABLE tx (n, card)")
    cards = "".join(f"{'x' if n == 5 else n},4111222233{'oops' if n == 7 else n}\n" for n in range(40))
    (tmp_path / "in.csv").write_text("n,card\n" + cards)
    assert place.run(*options) == 3 and "4111222233" not in place.output
    for number in ("1", "8"):
        assert place.hinny("show", "last", "--record", number) == 0 and "4111222233" not in place.output
    place.hinny("failures", "last", "--output", "bad.csv")
    (tmp_path / "bad.csv").write_text((tmp_path / "bad.csv").read_text().replace("\nx,", "\n5,"))
    assert place.hinny("retry", "last", "--with", "bad.csv", *options) == 3
    assert place.rows("SELECT count(*), max(n = 5 AND card = 41112222335) FROM tx") == [(39, 1)]


def test_a_frames_error_hides_a_value_of_another_row_under_another_name():
    job = Job("j", max_failed_records=-1, redact=["card"])
    job.step(lambda rows: rows.with_columns(card=pl.format("41112222333344{}", "n")), frame=True, name="add")
    job.step(lambda rows: rows.rename({"card": "pan"}), frame=True, name="rename")
    job.step(lambda rows: rows.with_columns(_error=pl.format("as {}", pl.col("pan").shift(1))), frame=True)
    result = job.run({"n": n} for n in range(10, 20))
    assert [record.errors[0].message for record in result.failures()] == ["as ***"] * 9


IN_FILES = VALUES | {
    pl.String: ["a", "", None, "=1+1", "-3", "-x", " +", "'=", 'say "é"', "a;b", "two\nlines", "1,5", "\t"],
    pl.Float64: [0.1, 0.0, -2.0, 1234.5678, 1e15, 1e-4, None],
    pl.Float32: [0.1, 1e30, 1e-7, float("nan"), float("inf")],
    pl.UInt64: [1, 2**63 + 1],
    pl.Decimal(30, 12): [Decimal(0), Decimal("-0.000000001"), Decimal(10**15), None],
    pl.Date: [date(2026, 1, 2), date(33, 1, 2), date.max, None],
    pl.Datetime("ns"): [datetime(2026, 1, 2, 3, 4, 5, 600)],
    pl.Datetime("ms", "Europe/Berlin"): [datetime(2026, 7, 2, 3, tzinfo=UTC), None],
    pl.Categorical: ["a", "b"],
    pl.Binary: [b"a", b""],
    pl.Null: [None],
}
FILES = {
    "a.csv": {},
    "b.csv": {"delimiter": "|", "quote_all": True, "spreadsheet_safe": False, "newline": "\r\n"},
    "c.tsv": {"encoding": "ascii"},
    "d.parquet": {},
}


def random_frame(random, rows=12):
    dtypes = random.sample(list(IN_FILES), random.choice([1, 2, 4]))
    some = {
        dtype: random.sample(IN_FILES[dtype], random.randint(1, len(IN_FILES[dtype]))) for dtype in dtypes
    }
    return pl.DataFrame(
        [pl.Series(f"c{n}", random.choices(some[it], k=rows), it) for n, it in enumerate(dtypes)]
    )


@pytest.mark.parametrize("seed", range(60))
def test_a_frame_gives_the_file_that_its_rows_give(seed, tmp_path):
    random = Random(seed)
    frames = [random_frame(random) for _ in range(random.choice([1, 2]))]
    for name, options in FILES.items():
        outcomes = []
        for way in (FrameTable, pl.DataFrame.to_dicts):
            sink = files.write(path := tmp_path / name, **options).open(SinkContext())
            errors = [list(map(str, sink.write(way(frame), ()) or ())) for frame in frames]
            sink.commit()
            outcomes.append(
                (errors, repr(pl.read_parquet(path).rows()) if "parq" in name else path.read_bytes())
            )
        assert outcomes[0] == outcomes[1]


@pytest.mark.parametrize("seed", range(30))
def test_a_parquet_file_gives_a_frame_step_the_records_that_it_gives_a_plain_one(seed, tmp_path):
    frame = random_frame(Random(seed), 30)
    if seed % 5 == 0:
        frame = frame.with_columns(far=pl.Series([1, 10**7, 1] * 10).cast(pl.Date))
    frame.write_parquet(path := tmp_path / "in.parquet", row_group_size=7)
    outcomes = []
    for is_frame in (True, False):
        job = Job("j", max_failed_records=-1, block_size=8)
        job.step(lambda same: same, frame=is_frame)
        records = job.run(files.read(path)).records()
        outcomes.append([(it.source, it.status, json.dumps(it.input, default=str)) for it in records])
    assert outcomes[0] == outcomes[1]


def test_a_frame_goes_through_the_rules_of_a_postgresql_table(pg):
    pg.run("CREATE TABLE tx (n int); CREATE TABLE kept (n int)")
    pg.run("CREATE RULE keep AS ON INSERT TO tx DO INSTEAD INSERT INTO kept VALUES (new.n)")
    job = Job("j")
    job.step(lambda frame: frame, frame=True)
    job.aggregator(sql.insert(pg.url, "tx"))
    assert job.run([{"n": 1}, {"n": 2}]).ok
    assert (pg.rows("tx"), pg.rows("kept")) == ([], [(1,), (2,)])
