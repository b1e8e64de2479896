"""The jobs of bench_engine.py. Workers load them from this file."""

import asyncio
import os
import time

from hinny import Job

WAIT = 0.05


def numbers(count: int):
    return range(count)


def new_job(name: str, step, **options) -> Job:
    job = Job(name)
    job.input(numbers)
    job.step(step, **options)
    return job


async def wait_on_loop(_: int) -> None:
    await asyncio.sleep(WAIT)


def compute(number: int) -> int:
    """About a millisecond of pure Python."""
    return sum(each * each % 7 for each in range(number, number + 12_000))


plain = new_job("plain", lambda _: time.sleep(WAIT), concurrency=64)
asynchronous = new_job("asynchronous", wait_on_loop, concurrency=1000)
busy = new_job("busy", compute)
idle = new_job("idle", lambda _: None)


def three_steps(name, function, **options):
    job = Job(name)
    job.input(lambda count=0: ({"n": n, "text": "a row"} for n in range(count)))
    for step in "abc":
        job.step(function, name=step, **options)
    return job


bare_steps = three_steps("bare_steps", lambda row: {**row, "n": row["n"] + 1})
with_record = three_steps("with_record", lambda row, record: {**row, "n": record.number})
with_accept = three_steps(
    "with_accept", lambda row: {**row, "n": row["n"] + 1}, accept=lambda row: row["n"] >= 0
)

large = Job("large")
large.input(lambda: ({"n": n, "content": os.urandom(5_000_000)} for n in range(250)))
large.step(lambda row: {**row, "n": -row["n"]})
large.aggregator(lambda rows: None, size=200)
