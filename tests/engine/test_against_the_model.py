import itertools

import pytest

from hinny.engine.scheduling import cache
from tests.engine.helpers import ended, resume, retry
from tests.engine.model import Modelled, expected, observed, random_job, rows


@pytest.fixture(params=["roomy", "cramped"])
def memory(request, monkeypatch):
    """With no room, every block and group takes the way over the disk."""
    if request.param == "cramped":
        monkeypatch.setattr(cache, "_MOST_BYTES", 0)


@pytest.mark.parametrize("seed", range(60))
def test_a_random_job_and_its_retry_end_as_the_model_does(seed, memory):
    salt = [0]
    job, specs, count = random_job(seed, lambda: salt[0])
    records = [Modelled(row).go(specs, 0) for row in rows(count)]
    result = ended(job, rows(count))
    assert observed(result) == expected(specs, records)
    salt[0] = 1
    for record in records:
        record.retry(specs, 1)
    assert observed(retry(job, result)) == expected(specs, records)


def is_overtaken(pair):
    """At the limit, failed records pass such a streaming step on their way to a failure step."""
    return (pair[0].kind, pair[0].policy, pair[1].policy) == ("stream", "all", "only_failures")


@pytest.mark.parametrize("seed", range(60, 120))
def test_a_random_job_that_keeps_stopping_at_its_limit_ends_as_the_model_does(seed):
    job, specs, count = random_job(seed, max_failed_records=3)
    if any(map(is_overtaken, itertools.combinations(specs, 2))):
        job, specs, count = random_job(
            seed, kinds=("step", "filter", "group", "isolate"), max_failed_records=3
        )
    result = ended(job, rows(count))
    while result.open:
        assert result.status == "failed"
        result = resume(job, result)
    assert observed(result) == expected(specs, [Modelled(row).go(specs, 0) for row in rows(count)])
