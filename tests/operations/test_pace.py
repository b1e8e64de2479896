import random

import pytest

from hinny.operations.pace import pace
from hinny.store.summary import Summary


def watch(done_by, seconds, total):
    """What a page would show each second, from the samples that an instance keeps."""
    summary, shown = Summary(job="j", id="i"), []
    for tick in range(seconds * 4):
        summary.elapsed, summary.successful = tick / 4, done_by(tick / 4)
        summary.sample()
        now = [summary.elapsed + 0.01, summary.successful]
        if tick % 4 == 0 and (found := pace([*summary.samples, now], total - summary.successful)):
            shown.append((tick / 4, *found))
    return shown


@pytest.mark.parametrize(("block", "every"), [(1, 0.5), (100, 7), (400, 13), (100, 45)])
def test_a_steady_job_that_is_counted_by_the_block_has_a_steady_rate_and_time_left(block, every):
    dice = random.Random(block)
    ends = [every * (n + dice.uniform(-0.02, 0.02)) for n in range(1, round(900 / every) + 1)]
    shown = watch(lambda now: block * sum(each <= now for each in ends), 600, block * len(ends))
    assert len(shown) > 500
    for now, rate, left in shown[2:]:
        assert rate == pytest.approx(block / every, rel=0.15)
        assert left == pytest.approx(900 - now, rel=0.15)


def test_the_rate_follows_a_job_that_slows_down_or_stalls():
    slowed = watch(lambda now: int(100 * min(now, 200) + 10 * max(now - 200, 0)), 300, 10**6)
    stalled = watch(lambda now: int(100 * min(now, 200)), 500, 10**6)
    assert slowed[-1][1] == pytest.approx(10, rel=0.1) and stalled[-1][1] < 25


def test_a_retry_is_measured_from_where_it_set_the_count_back():
    assert pace([[0, 0], [1, 1000], [2, 900], [4, 910], [6, 920]], 80) == (5, 16)
