"""A large block is stored by another thread while the next is read."""

import threading
import time

import pytest

from hinny import Job
from hinny.model.errors import StoreError
from hinny.store import compression
from tests.engine.helpers import ended

LARGE = "x" * 600_000


@pytest.fixture
def slow_to_store(monkeypatch):
    """Gives the threads that have stored a large block."""
    compress, threads = compression.compress, set()

    def slowly(data):
        if len(data) > len(LARGE):
            threads.add(threading.current_thread())
            time.sleep(0.03)
        return compress(data)

    monkeypatch.setattr(compression, "compress", slowly)
    return threads


def test_large_and_small_blocks_keep_their_order(slow_to_store):
    records = [(n, LARGE if n % 3 else "") for n in range(9)]
    result = Job("j", block_size=1).run(records)
    assert [each.payload for each in result.records()] == records
    assert slow_to_store and threading.current_thread() not in slow_to_store


def test_an_input_that_fails_after_a_large_block_leaves_no_record(slow_to_store):
    def rows():
        yield LARGE
        raise ValueError("The line went dead.")

    result = ended(Job("j", block_size=1), rows())
    assert "went dead" in result.load_error and result.loaded_records == 0 and not list(result.records())


def test_a_last_block_that_cannot_be_stored_is_not_passed_over(monkeypatch):
    def refuse(data):
        raise StoreError("The disk is full.")

    monkeypatch.setattr(compression, "compress", refuse)
    result = ended(Job("j", block_size=1), [LARGE])
    assert result.status == "interrupted" and "disk is full" in result.reason
