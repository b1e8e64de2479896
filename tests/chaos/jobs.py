"""A random job that writes to PostgreSQL with each kind of sink, and keeps dead letters there."""

import random
import time

from hinny import Job
from hinny.connectors import sql
from tests.engine.model import add_step, random_specs, rows

RECORDS = 600
# No key on n, so that a row which is written twice shows.
SCHEMA = """
CREATE TABLE early (id serial, n integer CHECK (n % 17 != 5), trail jsonb);
CREATE TABLE late (id serial, n integer CHECK (n % 29 != 7), trail jsonb);
CREATE TABLE parent (n integer);
CREATE TABLE child (n integer, part integer CHECK (n % 41 != 3 OR part = 0));
CREATE TABLE whole (n integer CHECK (n % 43 != 9));
INSERT INTO whole VALUES (-1)
"""


def in_columns(rows):
    import polars as pl

    rows = rows.with_columns(_error=pl.when(pl.col("n") % 37 == 11).then(pl.lit("refused")))
    return rows.filter(pl.col("n") % 53 != 2) if 300 not in rows["n"] else 1 / 0


def build(seed, url, pause):
    chance = random.Random(seed)
    job = Job("chaos", chance.choice([7, 25, 100]), chance.choice([1, 2, 4]), max_failed_records=-1)
    job.input(lambda: rows(RECORDS))
    job.step(lambda row: time.sleep(pause), name="pause")
    specs = random_specs(chance, ("step", "step", "filter", "group", "isolate", "stream"))
    early = chance.randrange(len(specs))
    for position, spec in enumerate(specs):
        if position == early:
            job.aggregator(sql.insert(url, "early"), size=chance.choice([5, 20, 60]))
        add_step(job, spec, lambda: 0)
    job.step(lambda row: time.sleep(pause), name="pause_again", accept_policy="all")
    if chance.random() < 0.4:
        job.step(in_columns, frame=True)
    if chance.random() < 0.5:
        job.distinct(lambda row: row["n"] * 7 % 500)
    if chance.random() < 0.3:
        job.barrier()
    children = sql.insert(url, "child", rows=lambda row: [{"n": row["n"], "part": part} for part in range(3)])
    job.aggregator(
        sql.together(sql.insert(url, "parent", columns=["n"]), children), size=chance.choice([5, 60])
    )
    job.aggregator(sql.insert(url, "late"), size=chance.choice([5, 20, 60]))
    job.aggregator(sql.replace(url, "whole", columns=["n"]), size=100)
    job.aggregator(sql.dead_letters(url), size=chance.choice([10, 200]))
    return job
