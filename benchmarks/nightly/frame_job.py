import os

import polars as pl

from benchmarks.nightly.frame_work import parse, transform
from hinny import Job
from hinny.connectors import files, sql

job = Job("nightly", max_failed_records=-1)
job.input(lambda: files.read("tx.csv"))


@job.step(frame=True)
def validate(tx):
    return parse(tx).with_columns(_error=pl.when(pl.col("amount").is_null()).then(pl.lit("Not a number.")))


job.step(lambda tx: transform(tx, "_record"), frame=True, name="transform")
job.aggregator(sql.insert(os.environ.get("TARGET", "sqlite:///target.db"), "tx"), name="store")
