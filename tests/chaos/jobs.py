"""A random job that writes to PostgreSQL at two places, and keeps dead letters there."""

import random
import time

from hinny import Job
from hinny.connectors import sql
from tests.engine.model import add_step, random_specs, rows

RECORDS = 600
# No key on n, so that a row which is written twice shows.
SCHEMA = """
CREATE TABLE early (id serial, n integer CHECK (n % 17 != 5), trail jsonb);
CREATE TABLE late (id serial, n integer CHECK (n % 29 != 7), trail jsonb)
"""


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
    job.aggregator(sql.insert(url, "late"), size=chance.choice([5, 20, 60]))
    job.aggregator(sql.dead_letters(url), size=chance.choice([10, 200]))
    return job
