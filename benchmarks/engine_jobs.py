"""The jobs of bench_engine.py. Workers load them from this file."""

import asyncio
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
