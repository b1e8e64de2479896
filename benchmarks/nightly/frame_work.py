"""The nightly steps in Polars. Run by itself, it is Polars alone: no checkpoint, history or resume."""

import os

import polars as pl


def parse(tx):
    amount = pl.col("amount").cast(pl.Decimal(18, 2), strict=False)
    return tx.with_columns(amount, pl.col("booked_at").str.to_datetime("%Y-%m-%dT%H:%M:%S"))


def transform(tx, *kept):
    return tx.select(
        *kept,
        id="tx_id",
        cif="cif",
        kind=pl.col("kind").str.to_lowercase(),
        cents=(pl.col("amount") * 100).cast(pl.Int64),
        day=pl.col("booked_at").dt.date().cast(pl.String),
        memo=pl.col("memo").str.strip_chars(),
    )


if __name__ == "__main__":
    if "TARGET" in os.environ:
        from adbc_driver_postgresql import dbapi
    else:
        from adbc_driver_sqlite import dbapi

    rows = transform(parse(pl.scan_csv("tx.csv", infer_schema=False)).drop_nulls("amount")).collect()
    with dbapi.connect(os.environ.get("TARGET", "target.db")) as target, target.cursor() as cursor:
        cursor.adbc_ingest("tx", rows.to_arrow(compat_level=pl.CompatLevel.oldest()), mode="append")
        target.commit()
